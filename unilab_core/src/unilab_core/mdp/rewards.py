"""Reward terms. Each returns (num_envs,); costs are positive and take a negative weight."""

from torch import Tensor

from unilab_core.managers import ManagerRuntime


def terminated(runtime: ManagerRuntime) -> Tensor:
    """1 in the step in which an episode fails; 0 otherwise, time-outs included."""
    return runtime.terminations.terminated.float()
