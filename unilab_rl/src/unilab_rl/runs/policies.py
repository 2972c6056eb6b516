"""Deterministic policies, and their place in a checkpoint."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core import ArrayRLEnv, UserError
from unilab_core.errors import located
from unilab_core.masks import select
from unilab_core.runs import Run
from unilab_rl.config import AlgoCfg, algorithm_named
from unilab_rl.contracts import TaskShape
from unilab_rl.networks import group_of, state_size_of
from unilab_rl.runs.checkpoints import read_checkpoint
from unilab_rl.runs.meaning import Meaning


class NetworkPolicy:
    """An algorithm's `policy`, as a function of the observation groups on any device."""

    def __init__(
        self, network: nn.Module, observation_sizes: Mapping[str, int], action_size: int
    ) -> None:
        self.network, self.group = network, group_of(network)
        self._observation_size, self._action_size = observation_sizes[self.group], action_size
        self._state: Tensor | None = None

    @torch.no_grad()
    def __call__(self, obs: Mapping[str, Tensor]) -> Tensor:
        inputs = torch.as_tensor(obs[self.group], dtype=torch.float32)
        _require_size("observations", self._observation_size, inputs.shape[-1])
        seen = inputs.to(_device_of(self.network))
        with _evaluating(self.network):
            if size := state_size_of(self.network):
                state = seen.new_zeros(len(seen), size) if self._state is None else self._state
                action, self._state = self.network(seen, state)
            else:
                action = self.network(seen)
        return action.to(inputs.device)

    def forget(self, worlds: Tensor | None = None) -> None:
        """As `RecurrentPolicy.forget`."""
        if worlds is None or self._state is None:
            self._state = None
        else:
            self._state = select(torch.as_tensor(worlds, device=self._state.device), 0, self._state)

    def require_sizes(self, observation_sizes: Mapping[str, int], action_size: int) -> None:
        if self.group not in observation_sizes:
            raise UserError(f"The policy sees the group {self.group!r}, which this config lacks.")
        _require_size("observations", self._observation_size, observation_sizes[self.group])
        _require_size("actions", self._action_size, action_size)


class SavedPolicy(NetworkPolicy):
    """A checkpoint's, which knows what it learned with."""

    def __init__(self, checkpoint: Mapping[str, Any]) -> None:
        super().__init__(*_rebuilt(checkpoint["policy"]))
        self._meaning = Meaning.in_checkpoint(checkpoint)
        self.environment_steps: int = checkpoint["clocks"]["environment_steps"]

    def check_against(self, run: Run, env: ArrayRLEnv, exactly: bool = False) -> None:
        """As `Meaning.require_to_act`. Sizes are known even where no more was recorded."""
        self._meaning.require_to_act(run, env, self.group, exactly)
        self.require_sizes(env.observation_sizes, env.action_size)


def policy_record(cfg: AlgoCfg, shape: TaskShape, network: nn.Module) -> dict[str, Any]:
    """All that it takes to build the network again."""
    return {
        "algo": cfg.model_dump(mode="json"),
        "shape": asdict(shape),
        "weights": network.state_dict(),
    }


def policy_from_record(record: Mapping[str, Any]) -> NetworkPolicy:
    return NetworkPolicy(*_rebuilt(record))


def load_policy(checkpoint: Path) -> SavedPolicy:
    saved = read_checkpoint(checkpoint)
    with located(str(checkpoint)):
        return SavedPolicy(saved)


def _rebuilt(record: Mapping[str, Any]) -> tuple[nn.Module, Mapping[str, int], int]:
    algorithm, shape = algorithm_named(record["algo"]["name"]), TaskShape(**record["shape"])
    network = algorithm.new_policy(algorithm.config.parse(record["algo"], "algo."), shape).eval()
    try:
        network.load_state_dict(record["weights"])
    except RuntimeError as error:
        raise UserError(f"The policy is not built as it was when saved: {error}") from error
    return network, shape.observation_sizes, shape.action_size


def _device_of(network: nn.Module) -> torch.device:
    devices = (tensor.device for tensor in chain(network.parameters(), network.buffers()))
    return next(devices, torch.device("cpu"))


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    in_training = [module for module in network.modules() if module.training]
    for module in in_training:
        module.training = False
    try:
        yield
    finally:
        for module in in_training:
            module.training = True


def _require_size(kind: str, then: int, now: int) -> None:
    if then != now:
        raise UserError(f"The policy was trained on {then} {kind}, and this config gives {now}.")
