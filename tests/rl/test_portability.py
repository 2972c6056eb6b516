"""What other systems and devices need, as far as a Linux machine with no GPU can show it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rl.test_learner import batch, learner
from support import close, command, summary, wait_for
from unilab_core import UserError, cores
from unilab_rl import train
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.graphs import Graphed
from unilab_rl.algorithms.flash_sac.learner import Batch, Learner, Sizes
from unilab_rl.algorithms.flash_sac.relabel import Relabeller
from unilab_rl.algorithms.flash_sac.reward_scale import RewardScale
from unilab_rl.machine.hardware import statistics_on
from unilab_rl.machine.ranks import on_own_gpu

UNGUARDED = """
import multiprocessing
from unilab_rl import train

def job(folder):
    train("toy", {"train.collector": "process"}, run_dir=folder)

print("the script begins", flush=True)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(job, ["in_a_pool"])
job("plain")
multiprocessing.set_start_method("forkserver")
"""


@pytest.mark.slow
def test_the_collector_runs_nothing_of_the_users_script_or_working_folder():
    Path("code").mkdir()
    Path("code/script.py").write_text(UNGUARDED)
    Path("signal.py").write_text("raise SystemExit('the working folder was imported')")
    printed = subprocess.check_output([sys.executable, "code/script.py"], text=True, timeout=120)
    assert printed.count("the script begins") == 1
    assert [summary(run)["environment_steps"] for run in ("in_a_pool", "plain")] == [200, 200]


@pytest.mark.slow
def test_ctrl_c_reaches_the_whole_job_and_the_run_still_saves():
    endless = ["train.total_steps=1000000000", "train.collector=process"]
    line = command("unilab-train", "--task", "toy", "--run-dir", "run", *endless)
    with subprocess.Popen(line, stderr=subprocess.PIPE, process_group=0) as job:
        try:
            wait_for(Path("run/summary.json").exists)
        finally:
            os.killpg(job.pid, signal.SIGINT)
        assert b"Traceback" not in job.communicate(timeout=60)[1]
    assert summary("run")["stopped_by"] == "SIGINT"


def test_auto_says_what_it_chose(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    keys = {"train.device": "auto", "train.precision": "auto", "train.total_steps": 20}
    train("toy", keys, run_dir="run")
    printed = capsys.readouterr().out
    assert "Learning on cpu, with physics from mujoco" in printed
    assert "train.precision=auto chose fp32" in printed


@pytest.mark.parametrize(("quota", "expected"), [("max 100000", 3), ("250000 100000", 2)])
def test_only_the_allowed_cores_count(monkeypatch, quota, expected):
    Path("cpu.max").write_text(quota)
    monkeypatch.setattr(cores, "_CONTAINER_LIMIT", Path("cpu.max"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {4, 5, 9}, raising=False)
    assert cores.usable_cores() == expected


class WithoutFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        dtypes = [getattr(leaf, "dtype", None) for leaf in tree_leaves(result)]
        assert torch.float64 not in dtypes, operation
        return result


def test_reward_statistics_for_mps_use_no_float64(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, device: module)
    mps, going = torch.device("mps"), torch.zeros(2, dtype=torch.bool)
    scale = statistics_on(mps, RewardScale(2, 0.5, 5))
    relabeller = statistics_on(mps, Relabeller(torch.matmul, 1, 2, 0.5))
    with WithoutFloat64():
        scale.observe(torch.tensor([1.0, 3.0]), going)
        relabeller.observe(torch.tensor([[1.0], [3.0]]), going)
        relabeller.follow(torch.tensor([2.0]), scale, new_stage=True)
        divisor = scale.divisor
    close(divisor, 2)  # the deviation of 2 and 6


def test_a_graph_is_warmed_up_and_captured_on_the_same_buffers_and_device(monkeypatch):
    current, seen = ["cuda:0"], []

    @contextmanager
    def device(chosen):
        current.append(str(chosen))
        yield
        current.pop()

    def stand_in(*args):
        return SimpleNamespace(wait_stream=id, replay=list)

    for name in ("Stream", "CUDAGraph", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, stand_in)
    for name in ("stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, lambda *args, **options: nullcontext())
    monkeypatch.setattr(torch.cuda, "device", device)
    graphed = Graphed(
        lambda x: seen.append((x.data_ptr(), x.stride(), current[-1], x.sum().item())),
        torch.device("cuda:1"),
    )
    for value in range(5):
        graphed(torch.full((4, 6), value)[:, :5])
    assert seen == [(seen[0][0], (5, 1), "cuda:1", total) for total in (0, 20, 40, 60)]


@pytest.mark.slow
def test_the_losses_compile_whole_and_only_once(monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    torch.compiler.reset()
    ours = learner("bf16", compiled=True, guidance=0.5)
    for index in range(8):
        ours.update(batch(index), index)
    assert len(graphs) == 2


def test_an_update_makes_no_tensor_on_another_device(monkeypatch):
    """Tensors on `meta` hold no values, and refuse to be mixed with the host's."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **options: nullcontext())
    meta, cfg = torch.device("meta"), FlashSacCfg.parse({"guidance": 0.5})
    ours = Learner(cfg, Sizes(5, 6, 2), 10, meta, 0, rng=torch.Generator())
    given = Batch(*(part.to(meta) for part in vars(batch()).values()))
    losses = ours.update(given, 0, torch.zeros(2, 32, 2, device=meta))
    assert {loss.device for loss in losses.values()} == {meta}


def test_ranks_that_share_a_gpu_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    ranks = SimpleNamespace(gather=lambda own: [own, own, ("elsewhere", "a")])
    with pytest.raises(UserError, match="3 ranks would learn on 2 GPU"):
        on_own_gpu(torch.device("cuda:0"), ranks).__enter__()
