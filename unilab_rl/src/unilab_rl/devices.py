"""Choosing a torch device, and what differs between devices: precision, compiling and seeding."""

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

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def is_cpu(name: str) -> bool:
    """Return whether a value of `train.device` means the CPU, without initialising any device."""
    return not torch.cuda.is_available() if name == "auto" else name.partition(":")[0] == "cpu"


def find_device(name: str) -> torch.device:
    """Initialise and return the device that a value of `train.device` names."""
    if name == "auto":
        name = "cpu" if is_cpu(name) else "cuda"
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, NotImplementedError) as error:
        choices = ["cpu", "auto", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise UserError(
            f"train.device={name} is not available here. Choices: {', '.join(choices)}."
        ) from error


def set_threads(count: int) -> None:
    """Set torch's CPU threads, unless `count` is 0. Idle ones spin, which slows the physics."""
    if count:
        torch.set_num_threads(count)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor on `device`. A copy to a GPU goes through pinned memory, without a sync."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def statistics_to_device(statistics: ModuleT, device: torch.device) -> ModuleT:
    """Move a module of float64 running sums to `device`. MPS has no float64, so it gets float32."""
    return (statistics.float() if device.type == "mps" else statistics).to(device)


def restore_generator(generator: torch.Generator, state: Tensor) -> None:
    """Restore a generator. A state from another kind of device seeds a new stream instead."""
    if state.shape == generator.get_state().shape:
        generator.set_state(state.clone())
    else:
        generator.manual_seed(zlib.crc32(state.numpy().tobytes()))


def fastest_precision(device: torch.device) -> str:
    """Return `bf16` if the hardware has it, and otherwise `fp32`, which beats emulating it."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    has_bf16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bf16" if has_bf16 else "fp32"


def can_compile(device: torch.device) -> bool:
    """Return whether `torch.compile` can work, which on a CPU takes a C++ compiler."""
    compiler = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    return device.type != "cpu" or shutil.which(compiler) is not None


def separate_compile_cache() -> None:
    """Give each kind of CPU its own compile cache, since code compiled for another one crashes."""
    kind = f"cpu_{digest_of(dict(torch.cpu.get_capabilities()))[:12]}"
    default = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    if (folder := Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", default))).name != kind:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / kind)
