"""Data-parallel training, in two real gloo processes."""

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

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("rl_distributed")]
SAVES_ITS_STATE = """
import torch
from unilab_core.tasks import configure
from unilab_rl.collection import open_collector
from unilab_rl.config import TrainSetup
from unilab_rl.distributed import process_group
from unilab_rl.training import loop
from unilab_rl.training.state import TrainingState

def trained(task, iterations, *overrides):
    setup = configure(TrainSetup, task, overrides=overrides)
    trainer = TrainingState(setup, open_collector(setup, ranks), ranks)
    loop.begin(trainer)
    for _ in range(iterations):
        loop.iterate(trainer)
    return trainer

with process_group() as ranks:
    trainer = trained("toy", 20, "replay.reward=toy_weights")
    actions = trainer.algorithm.sample(8, torch.Generator()).action
    torch.save((trainer.state_dict(), actions), f"flash_sac_{ranks.index}.pt")
    for name, more in {"ppo": [], "distill": ["algo.teacher=teacher"]}.items():
        trainer = trained("cue", 16, f"algo.name={name}", "algo.actor.recurrent=true", *more)
        learned = trainer.algorithm.state_dict()
        learned.pop("teacher", None)
        torch.save((learned, trainer.algorithm.replay["obs"]), f"{name}_{ranks.index}.pt")
"""


@pytest.fixture(autouse=True, scope="module")
def _on_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
        yield


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(*arguments):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return succeed("torchrun", "--nproc-per-node=2", *address, *arguments)


@contextmanager
def started(*arguments, cwd, **environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": cwd}
    with subprocess.Popen(command(*arguments), env=os.environ | environment, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def two_ranks(*arguments, cwd=None):
    """Start the processes that `torchrun` would, without the cost of its own."""
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with ExitStack() as stack:
        yield [
            stack.enter_context(started(*arguments, cwd=cwd, RANK=str(i), **shared)) for i in (0, 1)
        ]


def output_of(ranks):
    printed = "".join(rank.communicate(timeout=120)[0] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0], printed
    return printed


@pytest.fixture(scope="module")
def saved_by_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    train("cue", ["algo.name=ppo", "train.total_steps=512"], run_dir=folder / "teacher")
    with two_ranks("python", "-c", SAVES_ITS_STATE, cwd=folder) as ranks:
        output_of(ranks)
    return lambda name: [torch.load(folder / f"{name}_{rank}.pt") for rank in (0, 1)]


def test_ranks_with_their_own_experience_agree_on_all_that_is_learned(saved_by_ranks):
    (first, actions), (second, other_actions) = saved_by_ranks("flash_sac")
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
    with two_ranks("unilab-train", "--resume", "run", "train.total_steps=400") as ranks:
        assert output_of(ranks).count("with its replay") == 1
    assert (summary("run")["iterations"], summary("run")["updates"]) == (50, 44)
    assert [steps for steps, _ in curves("run")["Reward/total"]] == list(range(40, 401, 40))
    with pytest.raises(UserError, match="had 2 rank"):
        resume("run")


@pytest.mark.parametrize("victim", [0, 1])
def test_the_death_of_one_rank_ends_the_other(victim):
    endless = ["unilab-train", "--task", "toy", "--run-dir", "run", "train.total_steps=1000000000"]
    with two_ranks(*endless) as ranks:
        wait_for(Path("run/summary.json").exists)
        ranks[victim].kill()
        assert "Another rank has stopped" in ranks[1 - victim].communicate(timeout=60)[0]


def test_ppo_and_a_student_learn_the_same_weights_on_ranks_with_different_envs(saved_by_ranks):
    for name in ("ppo", "distill"):
        (first, seen), (second, seen_too) = saved_by_ranks(name)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert not torch.equal(seen, seen_too)
        assert first["policy"]["normalizer.count"] == 16 * 32 * 2
        assert first["policy"]["layers.head.weight"].any()
