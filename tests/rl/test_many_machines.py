"""Two real gloo processes."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import torch

from support import command, curves, succeed, summary, wait_for
from unilab_core import UserError
from unilab_rl import resume, train

pytestmark = pytest.mark.slow
SAVES_ITS_STATE = """
import torch
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_rl.machine.ranks import joined_ranks
from unilab_rl.collection.choosing import open_collector
from unilab_rl.training import loop
from unilab_rl.training.state import TrainingState

setup = configure(TrainSetup, "toy", overrides=["replay.reward=toy_weights"])
with joined_ranks() as ranks:
    trainer = TrainingState(setup, open_collector(setup, ranks), ranks)
    loop.begin(trainer)
    for _ in range(20):
        loop.iterate(trainer)
    actions = trainer.algorithm.batcher.sample(8, torch.Generator()).action
    torch.save((trainer.state_dict(), actions), f"{ranks.index}.pt")
"""


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(*arguments):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return succeed("torchrun", "--nproc-per-node=2", *address, *arguments)


@contextmanager
def started(*arguments, **environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command(*arguments), env=os.environ | environment, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_ranks_with_their_own_experience_agree_on_all_that_is_learned():
    Path("script.py").write_text(SAVES_ITS_STATE)
    torchrun("script.py")
    (first, actions), (second, other_actions) = (torch.load(f"{rank}.pt") for rank in (0, 1))
    assert not torch.equal(actions, other_actions)
    assert (
        first["clocks"]
        == second["clocks"]
        == {"environment_steps": 160, "iterations": 20, "updates": 14}
    )
    first, second = first["algorithm"], second["algorithm"]
    assert first["memory"]["scale"]["count"] == 160
    for state in (first, second):
        del state["learner"]["rng"]
    for part in ("learner", "memory"):
        torch.testing.assert_close(first[part], second[part], rtol=0, atol=0)


def test_torchrun_trains_and_resumes_with_one_log():
    trainer = command("unilab-train")[0]
    torchrun(trainer, "--task", "toy", "--run-dir", "run", "train.log_every=40")
    assert (
        torchrun(trainer, "--resume", "run", "train.total_steps=400").count("with its replay") == 1
    )
    assert (summary("run")["iterations"], summary("run")["updates"]) == (50, 44)
    assert [steps for steps, _ in curves("run")["Reward/total"]] == list(range(40, 401, 40))
    with pytest.raises(UserError, match="had 2 rank"):
        resume("run")


@pytest.mark.parametrize("victim", [0, 1])
def test_the_death_of_one_rank_ends_the_other(victim):
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    endless = ["unilab-train", "--task", "toy", "--run-dir", "run", "train.total_steps=1000000000"]
    with ExitStack() as stack:
        ranks = [stack.enter_context(started(*endless, RANK=str(i), **shared)) for i in (0, 1)]
        wait_for(Path("run/summary.json").exists)
        ranks[victim].kill()
        assert "Another rank has stopped" in ranks[1 - victim].communicate(timeout=60)[0]


LEARNS_AND_SAVES = """
import torch
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_rl.machine.ranks import joined_ranks
from unilab_rl.collection.choosing import open_collector
from unilab_rl.training import loop
from unilab_rl.training.state import TrainingState

with joined_ranks() as ranks:
    for name, more in {"ppo": [], "distill": ["algo.teacher=teacher"]}.items():
        typed = [f"algo.name={name}", "algo.actor.recurrent=true", *more]
        setup = configure(TrainSetup, "cue", overrides=typed)
        trainer = TrainingState(setup, open_collector(setup, ranks), ranks)
        loop.begin(trainer)
        for _ in range(16):
            loop.iterate(trainer)
        learned = trainer.algorithm.state_dict()
        learned.pop("teacher", None)
        torch.save((learned, trainer.algorithm.replay["obs"]), f"{name}_{ranks.index}.pt")
"""


def test_ppo_and_a_student_learn_the_same_weights_on_ranks_that_see_different_worlds():
    train("cue", ["algo.name=ppo", "train.total_steps=512"], run_dir="teacher")
    Path("script.py").write_text(LEARNS_AND_SAVES)
    torchrun("script.py")
    for name in ("ppo", "distill"):
        (first, seen), (second, seen_too) = (torch.load(f"{name}_{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert not torch.equal(seen, seen_too)
        assert first["policy"]["normalizer.count"] == 16 * 32 * 2
        assert first["policy"]["layers.head.weight"].any()
