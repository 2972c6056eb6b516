"""`before_substep` runs before each physics substep."""

import math
from dataclasses import replace

import pytest
import torch

from core.scenes import config, started
from support import close
from unilab_core import DirectRLEnv, DirectRLEnvCfg, UserError
from unilab_core.managers import ActionTerm, FeedbackAction


class Idle(FeedbackAction):
    size = 0

    def __init__(self, runtime):
        pass

    def apply(self, action):
        pass


class Still(DirectRLEnv):
    def act(self, action):
        pass

    def observe(self):
        return self.scene["gantry"].joints().pos

    def reward(self, action, terminated):
        return torch.zeros(self.num_envs)


def running(cls):
    """An environment with four substeps, and the instance of `cls` in it."""
    if issubclass(cls, DirectRLEnv):
        env = started(
            DirectRLEnvCfg(scene=config().scene, action_size=0, substeps=4), env_class=cls
        )
        return env, env
    env = started(config(actions={"it": ActionTerm(cls)}))
    return env, env.runtime.action("it", cls)


@pytest.mark.parametrize("base", [Idle, Still])
def test_it_runs_once_for_each_substep(base):
    calls = []
    mixin = type("Mixin", (), {"before_substep": lambda self: calls.append(self)})
    env, instance = running(type("Mixed", (mixin, base), {}))
    env.step(torch.zeros(3, 0))
    assert calls == [instance] * 4


@pytest.mark.parametrize("base", [Idle, Still])
def test_a_method_named_substep_is_refused(base):
    with pytest.raises(UserError, match="before_substep"):
        running(type("Misnamed", (base,), {"substep": lambda self: None}))


def test_a_feedback_action_needs_it():
    with pytest.raises(UserError, match=r"abstract.*before_substep"):
        running(Idle)


def test_a_direct_task_without_it_steps_in_one_call(monkeypatch):
    scene = config().scene
    del scene.sensors["brief"]
    env, calls = (
        started(DirectRLEnvCfg(scene=scene, action_size=0, substeps=4), env_class=Still),
        [],
    )
    monkeypatch.setattr(env.scene.backend, "step", calls.append)
    env.step(torch.zeros(3, 0))
    assert calls == [4]


class Ramp(Idle):
    """Pushes the gantry along x with 1 N more than its velocity. The last env blows up once."""

    reads_only_coordinates = True

    def __init__(self, runtime):
        self._slide = runtime.scene["gantry"].joints("x")
        self._faults = iter([0, math.nan, 0, 0])

    def before_substep(self):
        self._slide.set_effort(self._slide.vel + torch.tensor([[1], [1], [next(self._faults)]]))


def test_reading_only_coordinates_leaves_the_whole_state_current_after_the_step():
    cfg = config(actions={"it": ActionTerm(Ramp)})
    env = started(replace(cfg, scene=replace(cfg.scene, sensors={})), auto_reset=False)
    state = env.step(torch.zeros(3, 0))
    speeds = [(1 + 0.005 / 2) ** substep - 1 for substep in range(1, 5)]  # of 2 kg
    bridge = env.scene["gantry"].bodies("bridge")
    close(bridge.lin_vel_w[:2, 0, 0], [speeds[-1]] * 2, 1e-7)
    close(bridge.pos_w[:2, 0, 0], [0.005 * sum(speeds)] * 2, 1e-8)
    assert state.info["diverged"].tolist() == [False, False, True]
