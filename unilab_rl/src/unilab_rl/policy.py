"""Deterministic policies."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from unilab_core import UserError
from unilab_core.hookspecs import ActorSpec
from unilab_rl.flash_sac.actor import build_actor
from unilab_rl.training.checkpoints import read_checkpoint


class ActorPolicy:
    """tanh of the mean of an actor that is in evaluation mode."""

    def __init__(self, actor: nn.Module, spec: ActorSpec) -> None:
        self.actor, self.spec = actor, spec
        self._device = next(actor.parameters()).device

    @torch.no_grad()
    def __call__(self, obs: Mapping[str, Tensor]) -> Tensor:
        inputs = torch.as_tensor(obs["actor"], dtype=torch.float32)
        if inputs.shape[-1] != self.spec.observation_size:
            raise UserError(
                f"The policy was trained on {self.spec.observation_size} observations, "
                f"and this config gives {inputs.shape[-1]}."
            )
        return self.actor(inputs.to(self._device))[0].tanh().to(inputs.device)


def load_policy(checkpoint: Path) -> ActorPolicy:
    saved = read_checkpoint(checkpoint)
    spec = ActorSpec(**saved["actor_spec"])
    actor = build_actor(saved["actor_name"], spec)
    actor.load_state_dict((saved.get("kept") or saved["learner"])["policy"])
    return ActorPolicy(actor, spec)
