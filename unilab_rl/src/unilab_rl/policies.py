"""Deterministic policies: running a network as one, and saving and loading it."""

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
from unilab_rl.checkpoints import read_checkpoint
from unilab_rl.config import AlgoCfg, find_algorithm
from unilab_rl.contracts import TaskShape
from unilab_rl.signature import Signature, differences, format_differences


class PolicyNetwork(nn.Module):
    """The base class of a policy network that is recurrent, or reads another group than `actor`.

    A recurrent network's `forward(obs, state)` returns `(action, state)`. The state is
    (batch, state_size), and is zero as an episode starts. Any other network's `forward(obs)`
    returns the action.
    """

    group: str = "actor"
    """The name of the observation group that the network reads."""
    state_size: int = 0
    """The size of one env's recurrent state, or 0 for a network that has none."""


class NetworkPolicy:
    """An algorithm's `policy` network as a `Policy`, which takes observations on any device."""

    def __init__(
        self, network: nn.Module, observation_sizes: Mapping[str, int], action_size: int
    ) -> None:
        declared = network if isinstance(network, PolicyNetwork) else PolicyNetwork
        self.state_size = declared.state_size
        self.network, self.group = network, declared.group
        self._observation_size, self._action_size = observation_sizes[self.group], action_size
        self._state: Tensor | None = None

    @torch.no_grad()
    def __call__(self, obs: Mapping[str, Tensor]) -> Tensor:
        given = torch.as_tensor(obs[self.group], dtype=torch.float32)
        _require_size("observations", self._observation_size, given.shape[-1])
        inputs = given.to(_device_of(self.network))
        with _eval_mode(self.network):
            if self.state_size:
                if self._state is None:
                    self._state = inputs.new_zeros(len(inputs), self.state_size)
                action, self._state = self.network(inputs, self._state)
            else:
                action = self.network(inputs)
        return action.to(given.device)

    def forget(self, mask: Tensor | None = None) -> None:
        """Zero the recurrent state of the envs in `mask`, (num_envs,) bool, or of all envs."""
        if mask is None or self._state is None:
            self._state = None
        else:
            self._state = select(torch.as_tensor(mask, device=self._state.device), 0, self._state)

    def require_sizes(self, observation_sizes: Mapping[str, int], action_size: int) -> None:
        """Refuse a task whose sizes are not those that the network was built for."""
        if self.group not in observation_sizes:
            raise UserError(f"The policy sees the group {self.group!r}, which this config lacks.")
        _require_size("observations", self._observation_size, observation_sizes[self.group])
        _require_size("actions", self._action_size, action_size)


class SavedPolicy(NetworkPolicy):
    """A checkpoint's policy, which can check an environment against the checkpoint's signature."""

    def __init__(self, checkpoint: Mapping[str, Any]) -> None:
        super().__init__(*_rebuild(checkpoint["policy"]))
        self._signature = Signature.from_checkpoint(checkpoint)
        self.environment_steps: int = checkpoint["clocks"]["environment_steps"]

    def check_against(self, run: Run, env: ArrayRLEnv, strict: bool = False) -> None:
        """Refuse an environment that does not suit the policy. See `Signature.check_policy`."""
        self._signature.check_policy(run, env, self.group, strict)
        self.require_sizes(env.observation_sizes, env.action_size)


def policy_record(cfg: AlgoCfg, shape: TaskShape, network: nn.Module) -> dict[str, Any]:
    """Return a checkpoint's `policy` entry, which is all that it takes to rebuild the network."""
    return {
        "algo": cfg.model_dump(mode="json"),
        "shape": asdict(shape),
        "weights": network.state_dict(),
    }


def policy_from_record(record: Mapping[str, Any]) -> NetworkPolicy:
    return NetworkPolicy(*_rebuild(record))


def load_policy(checkpoint: Path) -> SavedPolicy:
    saved = read_checkpoint(checkpoint)
    with located(str(checkpoint)):
        return SavedPolicy(saved)


def _rebuild(record: Mapping[str, Any]) -> tuple[nn.Module, Mapping[str, int], int]:
    algorithm, shape = find_algorithm(record["algo"]["name"]), TaskShape(**record["shape"])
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
def _eval_mode(network: nn.Module) -> Iterator[None]:
    """Put the network in eval mode, and then each of its layers back in its own mode."""
    in_training = [module for module in network.modules() if module.training]
    for module in in_training:
        module.training = False
    try:
        yield
    finally:
        for module in in_training:
            module.training = True


def _require_size(kind: str, trained: int, given: int) -> None:
    if trained != given:
        raise UserError(
            f"The policy was trained on {trained} {kind}, and this config gives {given}."
        )


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], name: str) -> None:
    """Load all of the weights, or none of them and name the sizes that differ."""
    old, new = (
        {key: list(tensor.shape) for key, tensor in tensors.items() if isinstance(tensor, Tensor)}
        for tensors in (weights, network.state_dict())
    )
    if found := list(differences(old, new)):
        raise UserError(f"The {name}'s sizes differ:{format_differences(found)}")
    network.load_state_dict(weights)
