import pytest
import torch

from core.scenes import ROBOT, config, observing, started
from unilab_core import UserError, mdp
from unilab_core.managers import ActionTerm, ObservationTerm

NUM_ENVS = 24


def count_up(env, steps):
    """The actions 0.1, 0.2 and so on. Returns the last observations."""
    for step in range(1, steps + 1):
        env.step(torch.full((NUM_ENVS, 2), step / 10))
    return env.state.obs["actor"]


def observed(delay, **shaping):
    return ObservationTerm(mdp.last_action, delay=delay, scale=10, **shaping)


def pushed(delay):
    return {"push": ActionTerm(mdp.JointEffortAction, {**ROBOT, "scale": 10.0}, delay=delay)}


def efforts(env):
    return env.scene.backend.control.joint_effort[:, 0].round()


def test_observations_of_one_range_share_a_lag_that_takes_both_ends():
    terms = observing(a=observed((1, 3), history=2), b=observed((1, 3)), c=observed((0, 1)))
    env = started(config(observations=terms), num_envs=NUM_ENVS)
    older, newer, shared, other = count_up(env, 6)[:, ::2].round().T
    assert set((6 - newer).tolist()) == {1, 2, 3}
    assert torch.equal(older, newer - 1)
    assert torch.equal(shared, newer)
    assert set((6 - other).tolist()) == {0, 1}
    assert env.describe()["observations"]["actor"][0]["delay"] == [1, 3]


def test_a_delayed_action_is_zero_until_it_arrives_and_last_action_is_the_policys():
    cfg = config(actions=pushed(2), observations=observing(last=observed(0)))
    env = started(cfg, num_envs=NUM_ENVS)
    for _ in range(2):
        for steps, effort in ((1, 0), (2, 0), (3, 1), (5, 3)):
            env.reset()
            assert (count_up(env, steps).round() == steps).all()
            assert (efforts(env) == effort).all()
    assert env.describe()["actions"][0]["delay"] == 2
    assert "delay" not in started(config()).describe()["actions"][0]


def test_a_reset_samples_new_lags_in_its_envs_alone():
    cfg = config(actions=pushed((0, 2)), observations=observing(last=observed((0, 2))))
    env = started(cfg, num_envs=NUM_ENVS)
    before = torch.stack([count_up(env, 4)[:, 0].round(), efforts(env)])
    assert set(before[1].tolist()) == {2, 3, 4}
    env.reset(range(12))
    env.step(torch.full((NUM_ENVS, 2), 0.5))
    assert torch.equal(efforts(env)[12:], before[1, 12:] + 1)
    assert set(efforts(env)[:12].tolist()) == {0, 5}
    after = torch.stack([count_up(env, 4)[:, 0].round(), efforts(env)])
    assert torch.equal(after[:, 12:], before[:, 12:])
    assert (after[:, :12] != before[:, :12]).any(1).all()


@pytest.mark.parametrize("delay", [-1, 0.5, (2, 1), (0, 1.5), (0, 1, 2), "2"])
def test_a_wrong_delay_names_its_term(delay):
    with pytest.raises(UserError, match=r"actions\.push: delay must be"):
        started(config(actions=pushed(delay)))
