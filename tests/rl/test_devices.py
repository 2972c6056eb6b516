"""What other systems and devices need, as far as a Linux machine with no GPU can show it."""

import os
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rl.test_flash_sac import batch, learner
from support import close, refusal
from unilab_core import UserError
from unilab_core.sim import cores
from unilab_rl import memory, train
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.learner import Batch, CudaGraphed, Learner, Sizes
from unilab_rl.algorithms.flash_sac.rewards import RewardRelabeler, RewardScale
from unilab_rl.cli import train as train_command
from unilab_rl.devices import statistics_to_device
from unilab_rl.distributed import exclusive_gpu

GB = 10**9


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
    scale = statistics_to_device(RewardScale(2, 0.5, 5), mps)
    relabeler = statistics_to_device(RewardRelabeler(torch.matmul, 1, 2, 0.5), mps)
    with WithoutFloat64():
        scale.update(torch.tensor([1.0, 3.0]), going)
        relabeler.update(torch.tensor([[1.0], [3.0]]), going)
        relabeler.set_weights(torch.tensor([2.0]), scale, new_stage=True)
        divisor = scale.divisor
    close(divisor, 2)  # the std of 2 and 6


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
    graphed = CudaGraphed(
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
    ours = Learner(cfg, Sizes(5, 6, 2), 10, meta, torch.Generator())
    given = Batch(*(part.to(meta) for part in batch()))
    losses = ours.update(given, 0, torch.zeros(2, 32, 2, device=meta))
    assert {loss.device for loss in losses.values()} == {meta}


def test_ranks_that_share_a_gpu_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    ranks = SimpleNamespace(gather=lambda own: [own, own, ("elsewhere", "a")])
    with pytest.raises(UserError, match="3 ranks would learn on 2 GPU"):
        exclusive_gpu(torch.device("cuda:0"), ranks).__enter__()


def lay_out_cgroups(monkeypatch, membership, files):
    for name, contents in {"membership": membership, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(contents)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(memory, "_CGROUP_ROOT", Path())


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
    assert memory.free_host_bytes() == 3000


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        # 2 critics × 2 blocks × 8 × 8192² weights, each held 6 times in 4 bytes.
        (["algo.critic.width=8192", "algo.critic.blocks=2"], "critic needs at least 51.5 GB"),
        (["algo.actor.width=8192", "algo.actor.blocks=2"], "actor needs at least 25.8 GB"),
        (["algo.batch_size=1e12"], "Lower algo.batch_size (1,000,000,000,000) or"),
        (["algo.critic.atoms=1e8"], "or algo.critic.atoms (100,000,000)"),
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


def test_an_allocation_that_fails_gets_a_message():
    with pytest.raises(UserError, match="Memory ran out"), memory.explain_out_of_memory():
        torch.empty(2**58)
    with pytest.raises(RuntimeError, match="negative"), memory.explain_out_of_memory():
        torch.empty(-1)
