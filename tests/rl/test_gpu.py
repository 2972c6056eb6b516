"""The CUDA path. `make gpu` runs these, and then its benchmarks."""

from contextlib import contextmanager

import pytest
import torch

from rl.test_flash_sac import GroupedActor, batch, fast_and_slow
from support import close
from unilab_core import make, plugins
from unilab_rl import evaluate, resume, train
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.learner import Batch, Learner, Sizes

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")]


def learner(device, precision="fp32", **changes):
    cfg = FlashSacCfg.parse({"actor": {"width": 8}, "critic": {"width": 16}, **changes})
    torch.manual_seed(0)
    rng, on_gpu = torch.Generator(device).manual_seed(0), device == "cuda"
    return Learner(cfg, Sizes(5, 6, 2), 20, torch.device(device), rng, precision, cuda_graph=on_gpu)


def on(device, index):
    noise = torch.randn(2, 32, 2, generator=torch.Generator().manual_seed(index))
    return (
        Batch(*(part.to(device) for part in batch(index))),
        index,
        noise.to(device),
    )


@contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.05), ("fp16", 0.05)]
)
def test_graphed_updates_agree_with_the_cpu(precision, tolerance):
    cpu, gpu = learner("cpu"), learner("cuda", precision)
    for index in range(20):
        expected = cpu.update(*on("cpu", index))["critic"]
        close(gpu.update(*on("cuda", index))["critic"].cpu(), expected, tolerance)


def test_the_schedule_and_multipliers_take_effect_under_graph_replay():
    with plugins.registered(GroupedActor(fast_and_slow)):
        gpu = learner("cuda", actor={"name": "biases"}, actor_every=1, final_lr_ratio=0)
    for index in range(20):
        gpu.update(*on("cuda", index))
    fast, slow = (bias.detach().cpu() for bias in (gpu.actor.fast, gpu.actor.slow))
    close(slow, 0.1 * fast, 1e-6)
    gpu.update(*on("cuda", 20))  # the schedule has reached zero
    assert fast.any()
    assert torch.equal(gpu.actor.fast.cpu(), fast)


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_an_update_never_waits_for_the_device(optimizer):
    gpu = learner("cuda", "fp16", optimizer=optimizer)
    inputs = [on("cuda", index) for index in range(24)]
    for given in inputs[:8]:
        gpu.update(*given)
    with no_waiting():
        losses = [gpu.update(*given)["critic"] for given in inputs[8:]]
    assert losses[-1].isfinite()


@pytest.mark.newton
def test_a_newton_step_never_waits_for_the_device():
    env = make("chord_bimanual", {"env.backend": "newton"})
    action = torch.zeros(env.num_envs, env.action_size, device="cuda")
    env.reset()
    env.step(action)
    with no_waiting():
        state = env.step(action)
    assert state.reward.isfinite().all()


def test_a_run_moves_between_devices():
    train("toy", {"train.device": "cuda"}, run_dir="run")
    for steps, device in ((300, "cpu"), (400, "cuda")):
        scores = resume("run", {"train.total_steps": steps, "train.device": device})["trained"]
    assert evaluate("run")["mean_return"] == pytest.approx(scores["mean_return"], abs=1e-3)
