"""Deterministic policies, and their place in a checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core import ArrayRLEnv, UserError
from unilab_core.contracts.learning import TaskShape
from unilab_core.errors import located
from unilab_core.runs import Run
from unilab_rl.config import AlgoCfg, algorithm_named
from unilab_rl.runs.checkpoints import read_checkpoint
from unilab_rl.runs.meaning import Meaning


class NetworkPolicy:
    """An algorithm's `policy`, as a function of the observation groups on any device."""

    def __init__(self, network: nn.Module, observation_size: int) -> None:
        self.network, self._observation_size = network, observation_size
        devices = (tensor.device for tensor in chain(network.parameters(), network.buffers()))
        self._device = next(devices, torch.device("cpu"))

    @torch.no_grad()
    def __call__(self, obs: Mapping[str, Tensor]) -> Tensor:
        inputs = torch.as_tensor(obs["actor"], dtype=torch.float32)
        _require_size("observations", self._observation_size, inputs.shape[-1])
        in_training = [module for module in self.network.modules() if module.training]
        for module in in_training:
            module.training = False
        try:
            action = self.network(inputs.to(self._device))
        finally:
            for module in in_training:
                module.training = True
        return action.to(inputs.device)


class SavedPolicy(NetworkPolicy):
    """A checkpoint's, which knows what it learned with."""

    def __init__(self, network: nn.Module, shape: TaskShape, checkpoint: Mapping[str, Any]) -> None:
        super().__init__(network, shape.observation_sizes["actor"])
        self._shape, self._meaning = shape, Meaning.in_checkpoint(checkpoint)
        self.environment_steps: int = checkpoint["clocks"]["environment_steps"]

    def check_against(self, run: Run, env: ArrayRLEnv, exactly: bool = False) -> None:
        """As `Meaning.require_to_act`. Sizes are known even where no more was recorded."""
        self._meaning.require_to_act(run, env, exactly)
        _require_size("observations", self._observation_size, env.observation_sizes["actor"])
        _require_size("actions", self._shape.action_size, env.action_size)


def policy_record(cfg: AlgoCfg, shape: TaskShape, network: nn.Module) -> dict[str, Any]:
    """All that `load_policy` needs to build the network again."""
    return {
        "algo": cfg.model_dump(mode="json"),
        "shape": asdict(shape),
        "weights": network.state_dict(),
    }


def load_policy(checkpoint: Path) -> SavedPolicy:
    saved = read_checkpoint(checkpoint)
    record = saved["policy"]
    algorithm, shape = algorithm_named(record["algo"]["name"]), TaskShape(**record["shape"])
    with located(str(checkpoint)):
        cfg = algorithm.config.parse(record["algo"], "algo.")
    network = algorithm.new_policy(cfg, shape).eval()
    try:
        network.load_state_dict(record["weights"])
    except RuntimeError as error:
        raise UserError(f"The policy is not built as it was for {checkpoint}: {error}") from error
    return SavedPolicy(network, shape, saved)


def _require_size(kind: str, then: int, now: int) -> None:
    if then != now:
        raise UserError(f"The policy was trained on {then} {kind}, and this config gives {now}.")
