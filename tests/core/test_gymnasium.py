"""Gymnasium's spaces and rates, as `FromGymnasium` takes them."""

import json
import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from unilab_core import EnvCfg, UserError, make
from unilab_core.envs import FromGymnasium

UNIT = Box(-1, 1, (1,))


class Recorder(gymnasium.Env):
    metadata = {"render_fps": None}

    def __init__(self, actions=UNIT, observations=UNIT):
        self.action_space, self.observation_space = actions, observations

    def reset(self, *, seed=None, options=None):
        return self.observation_space.high, {}

    def step(self, action):
        assert isinstance(action, np.ndarray)
        assert action in self.action_space
        self.action = action
        return self.observation_space.low, np.ones(1), np.False_, False, {}


def wrapped(**spaces):
    copies = [Recorder(**spaces) for _ in range(3)]
    return FromGymnasium(iter(copies).__next__, EnvCfg(num_envs=3)), copies


@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0,)])
@pytest.mark.parametrize(
    ("dtype", "low", "between", "high"),
    [
        (np.float32, -2, 1, 2),
        (np.float32, 3, 3, 3),
        (np.float16, -60_000, 30_000, 60_000),
        (np.float32, -(2.0**127), 2.0**126, 2.0**127),
        (np.float64, -(2.0**1023), 2.0**1022, 2.0**1023),
        (np.float64, -(2.0**80), -(2.0**78), 1),
        (np.int8, -128, 63, 127),
        (np.uint8, 0, 4, 5),
        (np.int64, -9, -2, 0),
        (np.bool_, 0, 1, 1),
    ],
)
def test_actions_span_any_bounded_box(shape, dtype, low, between, high):
    env, copies = wrapped(actions=Box(low, high, shape, dtype))
    env.reset()
    state = env.step(torch.tensor([[-1], [0.5], [1]]).expand(3, math.prod(shape)))
    for each, expected in zip(copies, (low, between, high), strict=True):
        assert np.array_equal(each.action, np.full(shape, expected, dtype))
    assert state.reward.tolist() == [1, 1, 1]
    assert json.loads(json.dumps(env.describe()))["actions"][0]["size"] == math.prod(shape)


@pytest.mark.parametrize("shape", [(), (2, 1, 3)])
@pytest.mark.parametrize("dtype", [bool, np.uint16, np.uint64, np.float16, np.longdouble])
def test_observations_of_any_shape_and_type_become_rows(shape, dtype):
    env, _ = wrapped(observations=Box(0, 1, shape, dtype))
    assert env.reset().obs["actor"].tolist() == [[1] * math.prod(shape)] * 3
    assert env.step(torch.zeros(3, 1)).obs["actor"].tolist() == [[0] * math.prod(shape)] * 3


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ({"actions": Box(-np.inf, np.inf, (1,))}, "bounded Box actions"),
        ({"actions": Box(0, np.float32([1, np.inf]))}, "bounded Box actions"),
        ({"actions": Box(-np.inf, 0, (1,), np.int32)}, "bounded Box actions"),
        ({"actions": Box(0, 2**63 - 1, (1,), np.int64)}, r"within ±2\^53"),
        ({"observations": Box(0, 1, (0,))}, "nothing to observe"),
    ],
)
def test_a_box_that_cannot_be_mapped_is_refused(spaces, message):
    with pytest.raises(UserError, match=message):
        wrapped(**spaces)


def test_a_nan_action_is_a_divergence_even_if_the_environment_would_ignore_it():
    env, _ = wrapped(actions=Box(0, 5, (1,), np.uint8))
    env.reset()
    assert env.step(torch.tensor([[0], [math.nan], [0]])).reward.tolist() == [1, 0, 1]
    assert env.state.info["diverged"].tolist() == [False, True, False]


def test_envs_cannot_share_one_environment():
    only = Recorder()
    with pytest.raises(UserError, match="a new environment at each call"):
        FromGymnasium(lambda: only, EnvCfg(num_envs=2))


class Twice(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def test_the_control_rate_is_the_true_one_or_unknown():
    assert make("gymnasium", {"task.id": "Pendulum-v1"}).describe()["control_hz"] == 20
    for unknown in (
        FromGymnasium(Recorder),
        FromGymnasium(lambda: Twice(gymnasium.make("Pendulum-v1"))),
        make("gymnasium", {"task.id": "MountainCarContinuous-v0"}),
    ):
        assert unknown.describe()["control_hz"] is None


def test_solver_settings_that_a_gymnasium_task_cannot_use_get_a_notice(capsys):
    make("gymnasium", ["task.id=Pendulum-v1", "env.sim.iterations=3"]).close()
    assert "env.sim is not used" in capsys.readouterr().err
