"""An env that goes non-finite never gains by it, and never goes unnoticed."""

import math

import numpy as np
import pytest
import torch

from core.scenes import config, observing, started
from support import BACKENDS, close
from unilab_core import DirectRLEnv, DirectRLEnvCfg, EnvCfg, ManagerBasedEnv, make, mdp
from unilab_core.envs import GymnasiumEnv, GymnasiumVectorEnv
from unilab_core.managers import MetricTerm, ObservationTerm, RewardTerm, TerminationTerm

ZERO = torch.zeros(3, 2)
BLOWN = torch.tensor([[0, 0], [math.nan, 0], [0, 0]])
FALLING = {
    "alive": RewardTerm(mdp.alive, weight=8),
    "fall": RewardTerm(mdp.terminated, weight=-600),
    "size": RewardTerm(mdp.action_size, weight=-1),
}


def one(runtime):
    return torch.ones(runtime.num_envs)


def root_of_action(runtime):
    """NaN for a negative action, with sound physics."""
    return runtime.actions.current[:, 0].sqrt()


@pytest.mark.parametrize("backend", BACKENDS)
def test_diverging_costs_what_a_fall_does_and_earns_nothing(backend):
    rewards = FALLING | {"bonus": RewardTerm(one, weight=50)}
    state = started(config(rewards=rewards), backend=backend).step(BLOWN)
    close(state.reward, [0.02 * 58, -12, 0.02 * 58])
    close([term[1] for term in state.info["reward_terms"].values()], [0, 1, 0, 0])


@pytest.mark.parametrize(
    "changes",
    [
        {"rewards": FALLING | {"root": RewardTerm(root_of_action, weight=1)}},
        {"rewards": FALLING, "observations": observing(root=ObservationTerm(root_of_action))},
    ],
)
def test_a_nan_that_shows_only_in_a_term_is_charged_as_a_fall_too(changes):
    metrics = {"upright": MetricTerm(mdp.alive, if_diverged=-1)}
    state = started(config(**changes, metrics=metrics)).step(torch.tensor([[-1.0, 0]] * 3))
    close(state.reward, [-12.02] * 3)
    close(state.info["metrics"]["upright"], [-1] * 3)


def test_diverging_is_no_better_than_the_worst_failure_seen():
    full = {"full": TerminationTerm(lambda runtime: runtime.actions.current[:, 0] == 1)}
    env = started(config(rewards=FALLING, terminations=full))
    close(env.step(torch.tensor([[1.0, 1], [0, 0], [0, 0]])).reward[0], -12.04)
    close(env.step(BLOWN).reward[1], -12.04)
    env.reset(seed=0)
    close(env.step(BLOWN).reward[1], -12)


def test_where_every_step_costs_diverging_costs_a_whole_episode():
    rewards = {"time": RewardTerm(one, weight=-50), "size": FALLING["size"]}
    state = started(config(rewards=rewards, episode_seconds=4)).step(BLOWN)
    close(state.reward, [-1, -1 - 200, -1], 1e-3)
    terms = torch.stack(list(state.info["reward_terms"].values()))
    close(0.02 * state.info["reward_weights"] @ terms, state.reward, 1e-3)


class Direct(DirectRLEnv):
    def act(self, action):
        self.scene["gantry"].joints().set_effort(action)

    def observe(self):
        return self.scene["gantry"].joints().pos

    def reward(self, action, terminated):
        return torch.where(terminated, -12, 1) - action.square().sum(1)

    def score(self):
        return {"success_rate": torch.ones(3), "error": 10 * self.episode_steps}


def test_a_direct_task_sees_divergence_as_its_own_failure():
    env = Direct(DirectRLEnvCfg(scene=config().scene, action_size=2), EnvCfg(num_envs=3))
    env.reset()
    env.step(ZERO)
    state = env.step(BLOWN)
    assert state.reward.tolist() == [1, -12, 1]
    assert state.info["metrics"]["success_rate"].tolist() == [1, 0, 1]
    assert state.info["metrics"]["error"].tolist() == [20, 10, 20]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_class_without_episodes_marks_and_announces_a_diverged_env(backend):
    env = started(config(), env_class=ManagerBasedEnv, backend=backend)
    with pytest.warns(RuntimeWarning, match=r"Envs \[1\] diverged"):
        env.step(BLOWN)
    env.step(ZERO)
    assert env.diverged.tolist() == [False, True, False]
    env.reset(env.diverged)
    env.step(ZERO)
    assert not env.diverged.any()


def test_gymnasiums_users_are_told_of_divergence():
    single = GymnasiumEnv(started(config(), num_envs=1))
    assert not single.step(np.zeros(2))[4]["diverged"]
    assert single.step(np.full(2, np.nan))[4]["diverged"]
    info = GymnasiumVectorEnv(started(config())).step(BLOWN.numpy())[4]
    assert info["final_info"]["diverged"].tolist() == [False, True, False]


def test_a_diverged_hand_scores_worse_than_leaving_the_object_alone():
    with make("chord_bimanual", {"env.num_envs": 1, "env.mode": "eval", "task.plan": False}) as env:
        env.reset()
        scores = env.step(torch.full((1, env.action_size), math.nan)).info["metrics"]
    close(scores["mppe_cm"], scores["still_mppe_cm"] + 100, 1e-3)
    assert scores["hand_error_cm"] > 100
    assert scores["success_rate"] == 0


def test_a_non_finite_value_is_traced_to_its_first_source():
    terms = {
        "rewards": {"root": RewardTerm(root_of_action, weight=1), "one": RewardTerm(one, weight=1)},
        "observations": observing(pos=ObservationTerm(mdp.joint_pos, {"entity": "gantry"})),
    }
    state = started(config(**terms)).step(torch.tensor([[-1.0, 0], [math.nan, 0], [1, 0]]))
    sources = {name: mask.tolist() for name, mask in state.info["non_finite"].items() if mask.any()}
    assert sources == {"rewards.root": [True, False, False], "action": [False, True, False]}


def test_a_blow_up_writes_nothing_into_the_working_directory(tmp_path):
    env = started(config())
    env.scene["gantry"].joints().write_vel(torch.tensor([1e30, 0]))
    assert env.step(ZERO).info["non_finite"]["physics"].all()
    assert not list(tmp_path.iterdir())
