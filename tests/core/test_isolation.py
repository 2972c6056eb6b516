"""Whatever happens in one env, the others go on as they would have."""

import math
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from core.scenes import ROBOT, TOY, config, observing, started
from unilab_core import ArrayRLEnv, DirectRLEnv, DirectRLEnvCfg, EnvCfg, ManagerBasedEnv, make, mdp
from unilab_core.envs import StepOutcome
from unilab_core.managers import (
    Command,
    EventTerm,
    ObservationTerm,
    RewardTerm,
    Stateful,
    Term,
    TerminationTerm,
)
from unilab_core.masks import assign, select

NUM_ENVS = 3


class Lag(Stateful):
    """The first value of the action three steps ago. Each subclass keeps its past another way."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.allocate()

    def __call__(self):
        return self.push(self.runtime.actions.current[:, 0])

    def allocate(self):
        self.past = torch.zeros(NUM_ENVS, 4)

    def push(self, value):
        self.past = torch.cat([self.past[:, 1:], value[:, None]], 1)
        return self.past[:, 0]

    def reset(self, mask):
        assign(self.past, mask, 0)


class InPlace(Lag):
    def push(self, value):
        self.past[:, :-1], self.past[:, -1] = self.past[:, 1:].clone(), value
        return self.past[:, 0]


class Ring(Lag):
    def allocate(self):
        self.ring = SimpleNamespace(past=np.zeros((4, NUM_ENVS), np.float32), index=0)

    def push(self, value):
        ring = self.ring
        ring.past[ring.index % 4] = value.numpy()
        ring.index += 1
        return torch.tensor(ring.past[ring.index % 4])

    def reset(self, mask):
        self.ring.past[:, mask.numpy()] = 0


class Queue(Lag):
    def allocate(self):
        self.past = deque([torch.zeros(NUM_ENVS)] * 4, maxlen=4)

    def push(self, value):
        self.past.append(value)
        return self.past[-4]

    def reset(self, mask):
        for index in range(-4, 0):
            self.past[index] = select(mask, 0, self.past[index])


class Growing(Queue):
    def allocate(self):
        self.past = [torch.zeros(NUM_ENVS)] * 4


class Plain:
    """It does not derive from `Stateful`."""

    __init__, __call__ = Lag.__init__, Lag.__call__
    allocate, push, reset = Lag.allocate, Lag.push, Lag.reset


@pytest.mark.parametrize("term", [Lag, InPlace, Ring, Queue, Growing, Plain])
def test_a_lag_of_three_steps_stays_three_while_another_env_resets(term):
    env, seen = started(config(observations=observing(lag=ObservationTerm(term)))), []
    for step in range(1, 10):
        seen.append(env.step(torch.full((NUM_ENVS, 2), step / 10)).obs["actor"][:, 0])
        if step == 4:
            env.reset([0])
    restarted, *others = (10 * torch.stack(seen, 1)).round().tolist()
    assert others == [[0, 0, 0, 1, 2, 3, 4, 5, 6]] * 2
    assert restarted == [0, 0, 0, 1, 0, 0, 0, 5, 6]


class Calls(Stateful):
    def __init__(self, runtime):
        self.count = torch.zeros(NUM_ENVS)

    def __call__(self):
        return self.count.add_(1)

    def reset(self, mask):
        assign(self.count, mask, 0)


def test_a_term_sees_a_new_episodes_first_moment_once():
    env = started(config(observations=observing(calls=ObservationTerm(Calls))))
    env.step(torch.zeros(NUM_ENVS, 2))
    assert env.reset([1]).obs["actor"][:, 0].tolist() == [2, 1, 2]
    assert env.step(torch.zeros(NUM_ENVS, 2)).obs["actor"][:, 0].tolist() == [3, 2, 3]


class SharedCount(Stateful):
    def __init__(self, runtime):
        self.num_envs, self.counts = runtime.num_envs, torch.zeros(4)

    def __call__(self):
        return self.counts.add_(1).expand(self.num_envs, 4)


@pytest.mark.parametrize("num_envs", [3, 4, 5])
def test_a_shared_statistic_advances_once_a_step_whatever_its_length(num_envs):
    cfg = config(observations=observing(counts=ObservationTerm(SharedCount)))
    env = ManagerBasedEnv(cfg, EnvCfg(num_envs=num_envs))
    env.reset()
    for resetting in (0, 2, 0):
        env.step(torch.zeros(num_envs, 2))
        env.reset([resetting])
    assert env.step(torch.zeros(num_envs, 2))["actor"].tolist() == [[1 + 4] * 4] * num_envs


def test_what_a_program_writes_between_a_step_and_a_reset_is_kept():
    env = started(config(observations=observing(calls=ObservationTerm(Calls))))
    env.step(torch.zeros(NUM_ENVS, 2))
    env.runtime.stateful["observations.actor.calls"].count[2] = 50
    env.reset([1])
    assert env.step(torch.zeros(NUM_ENVS, 2)).obs["actor"][:, 0].tolist() == [3, 2, 52]


class Drift(Calls):
    def __init__(self, runtime):
        self.runtime, self.count = runtime, torch.zeros(NUM_ENVS)

    def __call__(self):
        return self.count.add_(self.runtime.uniform(-1, 1))


class DrawsWhenDue(Command):
    def __init__(self, runtime):
        self.runtime, self.value = runtime, torch.zeros(NUM_ENVS)

    def advance(self):
        if (due := self.runtime.actions.current[:, 0] > 0).any():
            self.value = select(due, self.runtime.uniform(0, 1), self.value)


BUSY = {
    "commands": {
        "due": Term(DrawsWhenDue),
        "go": Term(mdp.VelocityCommand, {"hold_seconds": (0.02, 0.1)}),
    },
    "events": {
        "start": EventTerm(mdp.reset_joints, {**ROBOT, "pos": (-1, 1)}),
        "mass": EventTerm(mdp.randomize_mass, {**TOY, "scale": (0.5, 2)}),
        "push": EventTerm(mdp.push, {**TOY, "x": (-1, 1)}, when=(0.02, 0.1)),
        "spin": EventTerm(mdp.push, {**TOY, "yaw": (-1, 1)}, when=(0.02, 0.1)),
    },
    "observations": observing(
        pos=ObservationTerm(mdp.joint_pos, ROBOT, noise=0.1, history=3, delay=1),
        speed=ObservationTerm(mdp.root_lin_vel_b, TOY),
        go=ObservationTerm(mdp.command, {"name": "go"}),
        due=ObservationTerm(mdp.command, {"name": "due"}),
        lag=ObservationTerm(InPlace, noise=0.1),
        drift=ObservationTerm(Drift),
    ),
}


def with_terms():
    ends = {"full": TerminationTerm(lambda runtime: runtime.actions.current[:, 0] == 1)}
    rewards = {"calls": RewardTerm(Calls, weight=1)}
    return started(config(**BUSY, terminations=ends, rewards=rewards))


def without_episodes():
    return started(config(**BUSY), env_class=ManagerBasedEnv)


class Direct(DirectRLEnv):
    def __init__(self):
        super().__init__(DirectRLEnvCfg(scene=config().scene, action_size=2), EnvCfg(num_envs=3))
        self.reset()

    def setup(self):
        self.joints, self.past = self.scene["gantry"].joints(), torch.zeros(NUM_ENVS, 3, 2)

    def act(self, action):
        self.full = action[:, 0] == 1
        self.joints.set_effort(action + self.uniform(-1, 1, 2))

    def observe(self):
        self.past = torch.cat([self.past[:, 1:], self.joints.vel[:, None]], 1)
        return self.past + self.uniform(-1, 1, 1, 1)

    def reward(self, action, terminated):
        return self.past.sum((1, 2))

    def terminate(self):
        return self.full

    def restart(self, mask):
        self.joints.write_vel(self.uniform(-1, 1, 2), mask)
        assign(self.past, mask, 0)


class Walk(ArrayRLEnv):
    """A random walk that fills one buffer with its observations."""

    def __init__(self):
        sizes = {"observation_sizes": {"actor": 2}, "action_size": 2}
        super().__init__(EnvCfg(num_envs=3), rng=torch.Generator(), step_dt=1, **sizes)
        self.pos, self.seen = torch.zeros(2, NUM_ENVS, 2)
        self.reset()

    def _step_worlds(self, action):
        self.pos += action + torch.rand(NUM_ENVS, 2, generator=self.rng)
        return StepOutcome({"actor": self.seen.copy_(self.pos)}, self.pos.sum(1), action[:, 0] == 1)

    def _reset_worlds(self, mask):
        assign(self.pos, mask, torch.rand(NUM_ENVS, 2, generator=self.rng))
        return {"actor": self.seen.copy_(select(mask, self.pos, 0 * self.pos))}


def others_of(result):
    if isinstance(result, dict):
        return result["actor"][1:]
    outcomes = result.reward[:, None], result.done[:, None]
    return torch.cat([result.obs["actor"], result.final_obs["actor"], *outcomes], 1)[1:]


MISHAPS = st.lists(st.sampled_from([0.3, 1.0, math.nan, "reset", "seed"]), min_size=6, max_size=10)


@pytest.mark.filterwarnings("ignore:Envs .0. diverged")
@pytest.mark.parametrize("build", [with_terms, without_episodes, Direct, Walk])
@settings(max_examples=8)
@given(MISHAPS)
def test_nothing_that_happens_in_one_env_changes_a_bit_of_another(build, mishaps):
    with build() as env, build() as twin:
        for step, mishap in enumerate(mishaps):
            action = torch.full((NUM_ENVS, 2), (-0.5, -0.2, 0.4)[step % 3])
            expected = others_of(twin.step(action))
            if isinstance(mishap, str):
                env.reset([0], seed=7 if mishap == "seed" else None)
            else:
                action[0] = mishap
            assert torch.equal(others_of(env.step(action)), expected)


@pytest.mark.parametrize(
    ("task", "overrides"),
    [("cartpole_direct", {}), ("quadruped_velocity", {}), ("chord_bimanual", {"task.plan": False})],
)
def test_the_built_in_tasks_keep_their_envs_apart(task, overrides):
    env, twin = (make(task, {"env.num_envs": NUM_ENVS, **overrides}) for _ in range(2))
    env.reset()
    twin.reset()
    for step in range(4):
        action = torch.zeros(NUM_ENVS, env.action_size)
        expected = others_of(twin.step(action))
        action[0] = math.nan if step == 1 else 1
        assert torch.equal(others_of(env.step(action)), expected)


def test_a_checkpoint_from_before_step_seeds_were_saved_loads():
    env, saved = started(config(), seed=1), started(config(), seed=2).state_dict()
    del saved["step_draws"]
    env.load_state_dict(saved)
    assert torch.equal(env.rng.get_state(), saved["rng"])
    assert env.state_dict()["step_draws"] == [1, 0]


def noise_of(env):
    return torch.stack([env.step(torch.zeros(NUM_ENVS, 2)).obs["actor"] for _ in range(3)])


def test_noise_is_fresh_each_step_repeats_with_a_seed_and_goes_on_from_a_checkpoint():
    noisy = config(observations=observing(noise=ObservationTerm(mdp.last_action, noise=1)))
    env, resumed = started(noisy, seed=1), started(noisy, seed=2)
    first = noise_of(env)
    resumed.load_state_dict(env.state_dict())
    second = noise_of(env)
    assert torch.cat([first, second]).unique().numel() == 36
    assert torch.equal(noise_of(resumed), second)
    resumed.reset(seed=1)
    assert torch.equal(noise_of(resumed), first)
