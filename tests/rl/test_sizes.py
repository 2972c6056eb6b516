import resource
from pathlib import Path

import pytest
import torch

from support import refusal, run
from toy_tasks import Toy
from unilab_core import UserError
from unilab_core.tasks import configure
from unilab_rl import train
from unilab_rl.cli import train as train_command
from unilab_rl.collection.room import require_room_to_collect
from unilab_rl.config import TrainSetup
from unilab_rl.machine import memory, memory_limits

GB = 10**9


def lay_out_cgroups(monkeypatch, membership, files):
    for name, contents in {"membership": membership, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(contents)
    monkeypatch.setattr(memory_limits, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(memory_limits, "_CGROUPS", Path())


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"memory.max": "5000\n", "memory.stat": "anon 2000\nfile 900\n"}),
        (
            "0::/job/step\n",
            {"job/step/memory.max": "max\n", "job/memory.max": "3000\n", "memory.max": "9000\n"},
        ),
        (
            "4:memory:/outside\n1:cpu:/\n0::/\n",
            {"memory/memory.limit_in_bytes": "5000\n", "memory/memory.stat": "total_rss 2000\n"},
        ),
    ],
)
def test_the_tightest_cgroup_bounds_free_memory(monkeypatch, membership, files):
    lay_out_cgroups(monkeypatch, membership, files)
    assert memory_limits.free_memory() == 3000


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        # 2 critics × 2 blocks × 8 × 8192² weights, each held 6 times in 4 bytes.
        (["algo.critic.width=8192", "algo.critic.blocks=2"], "critic needs at least 51.5 GB"),
        (["algo.actor.width=8192", "algo.actor.blocks=2"], "actor needs at least 25.8 GB"),
        (["algo.batch_size=1e12"], "Lower algo.batch_size (1,000,000,000,000)"),
        (["algo.critic.atoms=1e8"], "algo.critic.atoms (100,000,000)"),
        (["replay.capacity=1e9"], "Replay needs at least 24.0 GB"),  # 2 int64s and 2 floats
        (["replay.capacity=1e18"], "replay.capacity: Input should be less"),
        (["algo.max_noise_hold=1e12"], "algo.max_noise_hold: Input should be less"),
        (["eval.episodes=1e9"], "eval.episodes: Input should be less than or equal to 1000000"),
    ],
)
def test_a_size_that_cannot_fit_is_refused_before_the_run_is_made(
    monkeypatch, capsys, overrides, message
):
    lay_out_cgroups(monkeypatch, "0::/\n", {"memory.max": str(GB)})
    assert message in refusal(train_command.main, capsys, "--task", "toy", *overrides)
    assert not Path("runs").exists()


def test_parts_that_fit_singly_are_refused_together(monkeypatch):
    lay_out_cgroups(monkeypatch, "0::/\n", {"memory.max": str(GB)})
    # 588 MB of replay, at 58.8 bytes each, and 403 MB of critics.
    large = {"replay.capacity": 10**7, "algo.critic": {"width": 1024, "blocks": 1}}
    with pytest.raises(UserError, match=r"Replay needs about 588 MB.* in all, where 900 MB"):
        train("toy", large)


def test_scratch_that_worlds_take_of_a_gpu_as_they_step_is_counted(monkeypatch):
    free, step = [10 * GB], Toy.step

    def step_with_scratch(env, action):
        if env.steps == 1:
            free[0] -= 10**7 + 2 * 10**6 * env.num_envs
        return step(env, action)

    def check(worlds):
        free[0] = 10 * GB
        keys = {"env.backend": "newton", "env.num_envs": worlds}
        require_room_to_collect(configure(TrainSetup, "toy", overrides=keys))

    monkeypatch.setattr(Toy, "step", step_with_scratch)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free[0], 10 * GB))
    check(2_000)
    # Training and evaluation each have the worlds, at 2 MB each, and 90% of 10 GB may be used.
    with pytest.raises(UserError, match=r"16\.4 GB of GPU memory, in 2 copies.* to 2,250 or less"):
        check(4_096)


@pytest.mark.slow
def test_worlds_past_a_limit_on_address_space_are_refused_and_a_few_train():
    def limited(*overrides):
        brief = ["train.total_steps=8", "eval.episodes=1", "eval.max_steps=2", *overrides]
        return run(
            "unilab-train",
            *["--task", "cartpole", *brief],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (8 * GB, 8 * GB)),
        )

    many = limited("env.num_envs=65536")
    assert many.returncode == 2
    assert "65,536 worlds need about" in many.stderr
    assert limited("env.num_envs=64").returncode == 0


def test_an_allocation_that_fails_all_the_same_gets_a_message():
    with pytest.raises(UserError, match="Memory ran out"), memory.explaining_exhaustion():
        torch.empty(2**58)
    with pytest.raises(RuntimeError, match="negative"), memory.explaining_exhaustion():
        torch.empty(-1)
