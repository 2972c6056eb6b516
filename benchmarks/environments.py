"""How near an environment comes to the speed of its physics, and to another's."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch

from benchmarks.learning import DATA, GO1
from benchmarks.measure import peer, report
from unilab_core import make

_ENVS, _SECONDS = 64, 4


class _Clock:
    """Adds up the time spent in a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.seconds = function, 0.0

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        start = time.perf_counter()
        self._function(*args, **kwargs)
        self.seconds += time.perf_counter() - start


def _against_physics(
    label: str, task: str, keys: list[str], repeats: int, envs: int = _ENVS
) -> float:
    """Small random actions, with resets as they fall. Returns the steps per second.

    Bare physics is the time inside the backend's `step`, in the very same steps. That includes
    its float32 copy of the state, so the share of MuJoCo's own call is given too.
    """
    torch.set_num_threads(1)
    with closing(make(task, [*keys, f"env.num_envs={envs}"])) as env:
        backend = env.scene.backend
        backend.step = physics = _Clock(backend.step)
        backend._batch.step = mujoco = _Clock(backend._batch.step)  # noqa: SLF001
        actions = 0.1 * torch.randn(100, envs, env.action_size)
        env.reset()
        if env.max_episode_steps:
            env.shorten_episodes(torch.randint(env.max_episode_steps, (envs,)))
        for action in actions:
            env.step(action)
        rates, ratios, shares = [], [], []
        for _ in range(repeats):
            physics.seconds = mujoco.seconds = steps = 0
            start = time.perf_counter()
            while (elapsed := time.perf_counter() - start) < _SECONDS:
                env.step(actions[steps % len(actions)])
                steps += 1
            rates.append(envs * steps / elapsed)
            ratios.append(physics.seconds / elapsed)
            shares.append(mujoco.seconds / elapsed)
    rate = report(label, rates, "steps/s")
    report("  against its bare physics", ratios)
    report("  against MuJoCo's own call", shares)
    return rate


def environment(repeats: int) -> None:
    _against_physics(
        "CHORD", "chord_bimanual", ["task.plan=false", "task.reference=lift_and_turn"], repeats
    )


def go1_environment(repeats: int) -> None:
    """Both have 64 envs on flat ground, and take four substeps for each action."""
    if not DATA:
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return
    on_one_core = _against_physics(
        "Go1, one thread", "legged_velocity", [*GO1, "env.threads=1"], repeats
    )
    ours = _against_physics("Go1", "legged_velocity", [*GO1], repeats)
    samples = (peer("mjlab_go1.py", _ENVS, home=".venv-mjlab") for _ in range(repeats))
    theirs = report("mjlab 1.6.1", samples, "steps/s")
    print(f"  ratio {ours / theirs:.1f}, and {on_one_core / theirs:.1f} with one thread")


def g1_environment(repeats: int) -> None:
    """The peer takes three substeps for each action. Ours takes two to train, and four to score."""
    if not DATA:
        print("  Skipped: UNILAB_TEST_DATA is not set.")
        return
    vendor, envs = f"{DATA}/robots/unitree_g1", 256
    for mode in ("train", "eval"):
        keys = ["task.robot=g1", f"task.robot_model={vendor}", f"env.mode={mode}"]
        _against_physics(f"G1, env.mode={mode}", "legged_velocity", keys, repeats, envs)
    for sim in ("mujoco", "motrix"):
        arguments = "unilab_g1.py", sim, envs, vendor
        samples = (peer(*arguments, home=".venv-unilab") for _ in range(repeats))
        report(f"unilab 1.5.2, on {sim}", samples, "steps/s")


BENCHMARKS = {each.__name__: each for each in (environment, go1_environment, g1_environment)}
