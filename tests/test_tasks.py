"""What holds for every installed task, and the Gymnasium adapters."""

import runpy
import sys
from importlib.metadata import entry_points

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from support import ROOT, close
from unilab_core import ArrayRLEnv, UserError, make
from unilab_core.envs import GymnasiumEnv, GymnasiumVectorEnv
from unilab_rl import train

TASKS = sorted(entry_points(group="unilab.tasks").names - {"toy"})
QUICK = {"chord_bimanual": {"task.reference": "fold_in_air"}}
"""The overrides that spare a task its slow preparation."""


def rollout(task, seed, steps=4):
    """Return the actor's observations, having checked that later steps did not overwrite them."""
    rng, seen = np.random.default_rng(0), []
    with make(task, {"env.num_envs": 3, "seed": seed, **QUICK.get(task, {})}) as env:
        assert env.action_space.is_bounded()
        for step in range(steps):
            result = env.step(rng.uniform(-1, 1, (3, env.action_size))) if step else env.reset()
            obs = result.obs if isinstance(env, ArrayRLEnv) else result
            assert {name: group[0].numpy() for name, group in obs.items()} in env.observation_space
            seen.append((obs["actor"], obs["actor"].clone()))
    kept, copies = map(torch.stack, zip(*seen, strict=True))
    assert kept.isfinite().all()
    assert torch.equal(kept, copies)
    return kept


@pytest.mark.parametrize("task", TASKS)
def test_a_task_has_valid_shapes_bounds_seeding_and_observations(task):
    first, again, other = (rollout(task, seed) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_cartpole_is_the_same_written_either_way():
    terms, direct = (make(task, {"env.num_envs": 2}) for task in ("cartpole", "cartpole_direct"))
    assert torch.equal(terms.reset().obs["actor"], direct.reset().obs["actor"])
    for action in np.random.default_rng(0).uniform(-1, 1, (220, 2, 1)):
        a, b = terms.step(action), direct.step(action)
        assert torch.equal(a.obs["actor"], b.obs["actor"])
        assert torch.equal(a.done, b.done)
        close(a.reward, b.reward, 1e-7)


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("task", sorted(set(TASKS) - {"cartpole_collect"}))
def test_gymnasiums_checker_accepts_a_task(task):
    env = make(task, {"env.num_envs": 1, **QUICK.get(task, {})})
    check_env(GymnasiumEnv(env), skip_render_check=True)


def test_the_vector_env_reports_final_observations_to_gymnasiums_wrappers():
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(GymnasiumVectorEnv(make("toy")))
    env.reset(seed=0)
    for _ in range(5):
        obs, _, _, truncated, info = env.step(np.full((4, 1), 0.5))
    assert truncated.all()
    close(obs[2], [2, 0, 0])
    close(info["final_obs"][2], [2, 5, 0.5])
    close(info["episode"]["r"], 2.5)


def test_a_gymnasium_environment_keeps_its_dynamics_and_bounds():
    env, theirs = make("gymnasium"), gymnasium.make("Pendulum-v1").unwrapped
    cosine, sine, speed = env.reset().obs["actor"][0].tolist()
    theirs.state = np.array([np.arctan2(sine, cosine), speed])
    expected, reward, *_ = theirs.step(np.array([-2.0]))
    state = env.step(-np.ones((1, 1)))
    close(state.obs["actor"][0], expected)
    close(state.reward, reward)


def test_a_gymnasium_environment_trains_and_a_discrete_one_is_refused():
    short = [
        "train.total_steps=60",
        "train.warmup_steps=50",
        "algo.batch_size=8",
        "eval.episodes=1",
    ]
    assert train("gymnasium", short, run_dir="run")["updates"] == 11
    with pytest.raises(UserError, match="bounded Box actions"):
        make("gymnasium", {"task.id": "CartPole-v1"})


def test_the_data_collection_example_records_a_swinging_pole(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["collect_data.py", "data.npz"])
    runpy.run_path(ROOT / "examples/collect_data.py", run_name="__main__")
    cosines = np.load("data.npz")["observations"][..., 2]
    assert cosines.shape == (200, 8)
    assert np.ptp(cosines) > 1


def test_gymnasiums_observation_wrappers_take_resets_on_the_next_step():
    env = GymnasiumVectorEnv(make("toy", {"env.num_envs": 2}), autoreset_mode="NextStep")
    env = gymnasium.wrappers.vector.TransformObservation(env, lambda obs: 2 * obs)
    env.reset()
    steps = [env.step(np.zeros((2, 1), np.float32)) for _ in range(7)]
    assert [obs[0, 1] / 2 for obs, *_ in steps] == [1, 2, 3, 4, 5, 0, 1]
    assert [bool(truncated[0]) for *_, truncated, _ in steps] == [0, 0, 0, 0, 1, 0, 0]
    assert steps[5][1].tolist() == [0, 0]
