import math

import numpy as np
import pytest
import torch

from core.scenes import ROBOT, TOY, config, observing, started
from support import BACKENDS, close
from unilab_core import ArrayRLEnv, ManagerBasedEnv, UserError, mdp
from unilab_core.managers import (
    EventTerm,
    MetricTerm,
    ObservationTerm,
    RewardTerm,
    Term,
    TerminationTerm,
)

PUSH = torch.tensor([[1.0, 0.5], [0, 0], [-0.5, 1]])
BUSY = {
    "commands": {"go": Term(mdp.VelocityCommand, {"hold_seconds": (0.04, 0.1)})},
    "events": {"start": EventTerm(mdp.reset_joints, {**ROBOT, "pos": (-1, 1)})},
    "observations": observing(
        pos=ObservationTerm(mdp.joint_pos, ROBOT, noise=0.01, history=3, delay=1),
        go=ObservationTerm(mdp.command, {"name": "go"}),
    ),
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_final_observation_is_that_of_a_twin_which_never_reset(backend):
    limited, endless = (started(config(episode_seconds=s), backend=backend) for s in (0.06, None))
    for _ in range(3):
        state, twin = limited.step(PUSH), endless.step(PUSH)
    assert state.truncated.all()
    close(state.final_obs["actor"], twin.obs["actor"])
    # Twelve semi-implicit substeps at 5 m/s²: 10 N on both slides' 2 kg, and 5 N on the second.
    close(state.final_obs["actor"][0], [5 * 0.005**2 * 78] * 2)
    assert not state.obs["actor"].any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_reset_inside_a_step_leaves_no_old_pose_or_force(backend):
    def lift(runtime, mask):
        runtime.scene["ball"].root.write_pose_w(torch.tensor([1, 2, 0.11]), torch.eye(4)[0], mask)

    seen = observing(
        pos=ObservationTerm(lambda runtime: runtime.scene["ball"].bodies().pos_w),
        force=ObservationTerm(lambda runtime: runtime.scene.sensor("touch").force_w),
    )
    landed = {"landed": TerminationTerm(mdp.any_contact, {"sensor": "touch"})}
    env = started(
        config(observations=seen, events={"lift": EventTerm(lift)}, terminations=landed),
        backend=backend,
    )
    state = next(state for _ in range(10) if (state := env.step(PUSH)).done.all())
    assert (state.final_obs["actor"][:, 5] > 1).all()
    close(state.obs["actor"], [[1, 2, 0.11, 0, 0, 0]] * 3)


def test_a_failure_at_the_time_limit_is_no_time_out():
    beyond = {"beyond": TerminationTerm(mdp.joint_beyond, {**ROBOT, "limit": 1e-4})}
    state = started(config(episode_seconds=0.02, terminations=beyond)).step(PUSH)
    assert state.terminated.tolist() == [True, False, True]
    assert state.truncated.tolist() == [False, True, False]


def test_without_auto_reset_a_finished_env_stays_until_it_is_reset():
    env = started(config(episode_seconds=0.02), auto_reset=False)
    ended = env.step(PUSH)
    assert ended.obs["actor"][0].all()
    state = env.reset([0])
    assert state.done.tolist() == [False, True, True]
    assert not state.obs["actor"][0].any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_resetting_one_env_leaves_the_others_as_they_were(backend):
    quiet = {
        **BUSY,
        "commands": {"go": Term(mdp.VelocityCommand)},
        "observations": observing(
            pos=ObservationTerm(mdp.joint_pos, ROBOT, history=3, delay=2),
            go=ObservationTerm(mdp.command, {"name": "go"}),
            last=ObservationTerm(mdp.last_action),
        ),
    }
    env, twin = (started(config(**quiet), backend=backend) for _ in range(2))
    for step in range(8):
        if step == 3:
            env.reset([0])
        ours, theirs = (each.step(PUSH).obs["actor"] for each in (env, twin))
        close(ours[1:], theirs[1:], 1e-6)
    assert not torch.equal(ours[0], theirs[0])


def test_a_delay_is_exact_however_often_observations_are_read():
    env = started(
        config(
            observations=observing(
                last=ObservationTerm(mdp.last_action, delay=2, history=2, scale=10)
            )
        )
    )
    seen = []
    for step in range(1, 6):
        env.step(torch.full((3, 2), step / 10))
        env.reset([])
        seen.append(env.state.obs["actor"][0, ::2].round().tolist())
    assert seen == [[0, 0], [0, 0], [0, 1], [1, 2], [2, 3]]


def test_rewards_are_published_unweighted_and_before_dt():
    rewards = {
        "size": RewardTerm(mdp.action_size, weight=-2),
        "alive": RewardTerm(mdp.alive, weight=3),
    }
    state = started(config(rewards=rewards)).step(PUSH)
    close(state.info["reward_terms"]["size"], [1.25, 0, 1.25])
    close(state.reward, [0.02 * 0.5, 0.02 * 3, 0.02 * 0.5])


def test_metrics_sum_up_an_episode():
    metrics = {
        how: MetricTerm(mdp.action_size, reduce=how) for how in ("mean", "min", "max", "last")
    }
    env = started(config(metrics=metrics))
    for size in (0.1, 0.9, 0.5):
        scores = env.step(torch.tensor([[math.sqrt(size), 0]] * 3)).info["metrics"]
    close([scores[how][0] for how in metrics], [0.5, 0.1, 0.9, 0.5])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_nan_env_fails_alone_and_recovers(backend):
    env = started(
        config(rewards={"speed": RewardTerm(mdp.joint_speed, ROBOT, weight=1)}), backend=backend
    )
    state = env.step(PUSH * torch.tensor([[1], [math.nan], [1]]))
    assert state.info["diverged"].tolist() == state.terminated.tolist() == [False, True, False]
    for each in (state, env.step(PUSH)):
        assert all(
            v.isfinite().all() for v in (each.reward, each.obs["actor"], each.final_obs["actor"])
        )
    assert not env.state.terminated.any()


def test_both_manager_classes_observe_the_same_bits():
    pushes = {"push": EventTerm(mdp.push, {**TOY, "x": (-1, 1)}, when=(0.02, 0.1))}
    cfg = config(**{**BUSY, "events": BUSY["events"] | pushes})
    with_episodes, without = started(cfg, 4), started(cfg, 4, ManagerBasedEnv)
    for step in range(12):
        assert torch.equal(
            with_episodes.step(PUSH).obs["actor"], without.step(PUSH.numpy())["actor"]
        )
        if step == 5:
            assert torch.equal(with_episodes.reset([2]).obs["actor"], without.reset([2])["actor"])


def test_the_class_without_rewards_has_no_episodes_and_refuses_them():
    env = started(config(), env_class=ManagerBasedEnv)
    assert not isinstance(env, ArrayRLEnv)
    assert not any(hasattr(env, name) for name in ("episode_steps", "auto_reset", "reset_to"))
    assert not any(hasattr(env.runtime, name) for name in ("step", "reset"))
    with pytest.raises(UserError, match="Use ManagerRLEnv"):
        ManagerBasedEnv(config(rewards={"alive": RewardTerm(mdp.alive, weight=1)}))


def test_a_numpy_action_is_clamped_and_applied_and_the_callers_array_is_left_alone():
    action = np.array([[3, -0.5], [0, 0], [-1, 0.25]], dtype=np.float32)
    obs = started(config()).step(action).obs["actor"]
    # Four semi-implicit substeps move a dt² × (1 + 2 + 3 + 4). At 10 N, x moves 2 kg and y 1 kg.
    close(obs.numpy(), np.array([[5, -5], [0, 0], [-5, 2.5]]) * 0.005**2 * 10, 1e-6)
    assert action[0].tolist() == [3, -0.5]


def test_a_term_marked_as_a_time_out_truncates_and_is_no_failure():
    beyond = TerminationTerm(mdp.joint_beyond, {**ROBOT, "limit": 1e-4}, time_out=True)
    failed = RewardTerm(mdp.terminated, weight=-1)
    state = started(config(terminations={"beyond": beyond}, rewards={"failed": failed})).step(PUSH)
    assert state.truncated.tolist() == [True, False, True]
    assert not state.terminated.any()
    assert not state.reward.any()


def test_resetting_one_env_keeps_where_the_others_episodes_ended():
    env = started(config(episode_seconds=0.02))
    env.step(PUSH)
    state = env.reset([0])
    assert state.truncated.tolist() == [False, True, True]
    close(state.final_obs["actor"], np.array([[0, 0], [0, 0], [-2.5, 10]]) * 0.005**2 * 10, 1e-6)


def test_an_episodes_history_starts_with_its_first_value_repeated():
    height = ObservationTerm(mdp.root_height, TOY, history=3, delay=1)
    env = started(config(observations=observing(height=height)))
    close(env.state.obs["actor"], [[0.1] * 3] * 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"rewards": {"r": RewardTerm(mdp.joint_pos, ROBOT, weight=1)}},
            r"rewards.r: must return shape \(3,\)",
        ),
        (
            {"rewards": {"r": RewardTerm(mdp.tilt, {"entty": "ball"}, weight=1)}},
            "Its parameters: entity",
        ),
        ({"events": {"e": EventTerm(mdp.push, {"entity": "bal"})}}, "Did you mean 'ball'"),
        ({"curriculum_publishers": ["none"]}, "Unknown curriculum publisher"),
    ],
)
def test_a_mistaken_term_is_named_when_the_environment_is_built(changes, message):
    with pytest.raises(UserError, match=message):
        started(config(**changes))
