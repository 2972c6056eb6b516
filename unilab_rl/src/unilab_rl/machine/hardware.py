"""Devices, threads and memory."""

import getpass
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_core.files import digest_of
from unilab_rl.machine.memory_limits import free_address_space, free_memory

USABLE_SHARE = 0.9
"""Of what is free, the most that a run plans to take."""
Statistics = TypeVar("Statistics", bound=nn.Module)


def names_the_cpu(name: str) -> bool:
    """Whether `train.device` does, which is told without starting any device."""
    return not torch.cuda.is_available() if name == "auto" else name.partition(":")[0] == "cpu"


def find_device(name: str) -> torch.device:
    """Starts it, or refuses it."""
    if name == "auto":
        name = "cpu" if names_the_cpu(name) else "cuda"
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, NotImplementedError) as error:
        choices = ["cpu", "auto", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise UserError(
            f"train.device={name} is not available here. Choices: {', '.join(choices)}."
        ) from error


def statistics_on(device: torch.device, statistics: Statistics) -> Statistics:
    """Running sums stay in float64 wherever there is one. Apple's GPUs have none."""
    return (statistics.float() if device.type == "mps" else statistics).to(device)


def sent_to(device: torch.device, tensor: Tensor) -> Tensor:
    """From the host to a GPU it goes through pinned memory, so that the host need not wait."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def use_threads(count: int) -> None:
    """Torch's idle threads spin, so on a few cores more than one slows the physics."""
    if count:
        torch.set_num_threads(count)


def can_compile(device: torch.device) -> bool:
    compiler = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    return device.type != "cpu" or shutil.which(compiler) is not None


def keep_compiled_code_apart() -> None:
    """Torch would reuse code that it compiled for another kind of CPU, and that crashes."""
    kind = f"cpu_{digest_of(dict(torch.cpu.get_capabilities()))[:12]}"
    usual = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    if (folder := Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", usual))).name != kind:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / kind)


def fastest_precision(device: torch.device) -> str:
    """Without bf16 in the hardware it is emulated, many times slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    has_bf16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bf16" if has_bf16 else "fp32"


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return int(min(free_memory(), free_address_space()))


def restore_generator(generator: torch.Generator, state: Tensor) -> None:
    """A state saved on another kind of device cannot be continued, so it seeds a new stream."""
    if state.shape == generator.get_state().shape:
        generator.set_state(state.clone())
    else:
        generator.manual_seed(zlib.crc32(state.numpy().tobytes()))
