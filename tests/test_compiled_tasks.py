"""With `env.compile`, every shipped task does what it does without."""

import math
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from devices import with_graphs
from support import NEWTON
from unilab_core import make

UNPLANNED = {"task.plan": False}
TASKS = {
    "cartpole": ("cartpole", "default", {}),
    "direct": ("cartpole_direct", "default", {}),
    "chord": ("chord_bimanual", "default", UNPLANNED),
}
SLOW_TASKS = {
    "quadruped": ("quadruped_velocity", "default", {}),
    "rough": ("legged_velocity", "default", {"task.terrain": "rough"}),
    "tracking": ("motion_tracking", "default", {}),
    "planned": ("chord_bimanual", "default", {}),
    "hard": ("chord_bimanual", "hard", {**UNPLANNED, "task.reference": "two_objects"}),
    "assisted": ("chord_bimanual", "assisted", {"task.reference": "open_lid"}),
    "scored": ("chord_bimanual", "default", {"env.mode": "eval", "task.disturbance": 1}),
    "tracked": ("chord_bimanual", "default", {"task.interface": "grasp", "task.tracker": {}}),
}
CASES = [
    *(pytest.param(*case, nullcontext, id=name) for name, case in TASKS.items()),
    *(
        pytest.param(*case, player, id=f"{name}-{player.__name__}", marks=pytest.mark.slow)
        for name, case in (TASKS | SLOW_TASKS).items()
        for player in ([with_graphs] if name in TASKS else [nullcontext, with_graphs])
    ),
    pytest.param(
        "cartpole", "default", {"env.backend": "newton"}, with_graphs, id="newton", marks=NEWTON
    ),
]


def time_out_one_by_one(env):
    if env.max_episode_steps:
        env.shorten_episodes(env.max_episode_steps - 2 - torch.arange(env.num_envs))


@pytest.mark.parametrize(("task", "preset", "keys", "player"), CASES)
def test_steps_resets_divergence_and_curricula_agree(task, preset, keys, player):
    with player():
        ours, plain = (
            make(task, {**keys, "env.num_envs": 3, "env.compile": compiled}, preset=preset)
            for compiled in (True, False)
        )
        rng, states = torch.Generator().manual_seed(0), {ours: [], plain: []}
        actions = 0.1 * torch.randn(9, 3, ours.action_size, generator=rng)
        actions[[3, 5, 6], [0, 1, 2]] = math.nan
        for env, kept in states.items():
            env.reset(seed=0)
            time_out_one_by_one(env)
            for step, action in enumerate(actions):
                env.update_curriculum(10**8 * (step > 6))
                kept.append(vars(env.step(action)))
    assert sum(state["terminated"].sum() for state in states[plain]) >= 3
    for actual, expected in zip(states[ours], states[plain], strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, equal_nan=True)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_graphs_agree_and_never_wait():
    pytest.importorskip("newton")
    keys = {**UNPLANNED, "env.backend": "newton"}
    ours, plain = (make("chord_bimanual", {**keys, "env.compile": on}) for on in (True, False))
    action = torch.full((64, ours.action_size), 0.1, device=ours.device)
    for env in (ours, plain):
        env.reset(seed=0)
    for _ in range(8):
        actual, expected = ours.step(action), plain.step(action)
        # The solver's sums have no fixed order, and a few contacts magnify that.
        assert (actual.obs["critic"] - expected.obs["critic"]).abs().amax(1).median() < 0.01
    torch.cuda.set_sync_debug_mode("error")
    try:
        ours.step(action)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_smooth_curriculum_and_inference_mode_leave_a_step_compiled():
    with torch.inference_mode():
        env = make("quadruped_velocity", {"env.num_envs": 2, "env.compile": True})
        env.reset(seed=0)
        for step in range(20):  # if a recording did not last, `true` would raise
            env.update_curriculum(1000 * step)
            state = env.step(torch.zeros(2, env.action_size))
    assert state.reward.isfinite().all()


@pytest.mark.parametrize(("task", "keys"), [("cartpole", {}), ("chord_bimanual", UNPLANNED)])
def test_many_evaluations_leave_a_step_compiled(task, keys):
    env = make(task, {**keys, "env.num_envs": 2, "env.mode": "eval", "env.compile": True})
    for _ in range(15):
        env.reset(seed=1)
        for _ in range(2):
            state = env.step(torch.zeros(2, env.action_size))
    assert state.reward.isfinite().all()


def test_a_seed_repeats_a_compiled_rollout_exactly():
    env = make("chord_bimanual", {**UNPLANNED, "env.num_envs": 2, "env.compile": True})
    action, rollouts = torch.full((2, env.action_size), 0.2), []
    for _ in range(2):
        env.reset(seed=3)
        rollouts.append(torch.stack([env.step(action).obs["critic"] for _ in range(4)]))
    assert torch.equal(*rollouts)


class Counted(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations += 1
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("keys", [UNPLANNED, pytest.param({}, marks=pytest.mark.slow)])
def test_a_chord_step_is_at_most_200_operations_with_its_views_and_resets(keys):
    env = make("chord_bimanual", keys)
    env.reset(seed=0)
    action = torch.zeros(64, env.action_size)
    for _ in range(3):  # the first steps with a reset are recorded
        while not env.step(action).done.any():
            pass
    counts = {}
    while len(counts) < 2:
        with Counted() as counted:
            state = env.step(action)
        counts["reset" if state.done.any() else "plain"] = counted.operations
    assert max(counts.values()) <= 200, counts
