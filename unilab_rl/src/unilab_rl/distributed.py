"""Data-parallel training across the processes that `torchrun` starts."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from unilab_core import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class TorchRanks:
    """The `Ranks` contract over `torch.distributed`, with two more collectives for the trainer."""

    index: int = 0
    count: int = 1

    def average(self, tensors: Sequence[Tensor]) -> None:
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.count
            _run_collective(distributed.all_reduce, flat)
            for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(mean.view_as(tensor))

    def concatenate(self, tensor: Tensor) -> Tensor:
        if self.count == 1:
            return tensor
        parts = [torch.empty_like(tensor) for _ in range(self.count)]
        _run_collective(distributed.all_gather, parts, tensor.contiguous())
        return torch.cat(parts)

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's `value`, in rank order."""
        values = [value] * self.count
        if self.count > 1:
            _run_collective(distributed.all_gather_object, values, value)
        return values

    def broadcast(self, value: T) -> T:
        """Return the `value` of rank 0 on every rank."""
        holder = [value]
        if self.count > 1:
            _run_collective(distributed.broadcast_object_list, holder, 0)
        return holder[0]


SINGLE_PROCESS = TorchRanks()


@contextmanager
def process_group() -> Iterator[TorchRanks]:
    """Join the other ranks, if `torchrun` started any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield SINGLE_PROCESS
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield TorchRanks(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


@contextmanager
def exclusive_gpu(device: torch.device, ranks: TorchRanks) -> Iterator[None]:
    """Make the learner's GPU the current one, which Newton uses too. Ranks may not share it."""
    if device.type != "cuda":
        yield
        return
    gpus = ranks.gather((socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)))
    if len(set(gpus)) < len(gpus):
        raise UserError(
            f"{len(gpus)} ranks would learn on {len(set(gpus))} GPU(s), and NCCL cannot share one. "
            "Start one rank for each GPU, with train.device=cuda and no index."
        )
    with torch.cuda.device(device):
        yield


def _run_collective(collective: Callable[..., object], *arguments: object) -> None:
    try:
        collective(*arguments)
    except RuntimeError as error:
        raise UserError(f"Another rank has stopped. Resume the run to go on. ({error})") from error
