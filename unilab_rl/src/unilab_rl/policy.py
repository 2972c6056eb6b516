"""Deterministic policies."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from unilab_core import ArrayRLEnv, UserError
from unilab_core.hookspecs import ActorSpec
from unilab_core.runs import Run
from unilab_rl.flash_sac.actor import build_actor
from unilab_rl.meaning import Meaning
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


class SavedPolicy(ActorPolicy):
    """A checkpoint's, which knows what it learned with."""

    def __init__(self, actor: nn.Module, spec: ActorSpec, meaning: Meaning) -> None:
        super().__init__(actor, spec)
        self._meaning = meaning

    def check_against(self, run: Run, env: ArrayRLEnv, exactly: bool = False) -> None:
        """As `Meaning.require_to_act`. Sizes are known even where no more was recorded."""
        self._meaning.require_to_act(run, env, exactly)
        for kind, then, now in (
            ("observations", self.spec.observation_size, env.observation_sizes["actor"]),
            ("actions", self.spec.action_size, env.action_size),
        ):
            if then != now:
                raise UserError(
                    f"The policy was trained on {then} {kind}, and this config gives {now}."
                )


def load_policy(checkpoint: Path) -> SavedPolicy:
    saved = read_checkpoint(checkpoint)
    spec = ActorSpec(**saved["actor_spec"])
    actor = build_actor(saved["actor_name"], spec)
    try:
        actor.load_state_dict((saved.get("kept") or saved["learner"])["policy"])
    except RuntimeError as error:
        raise UserError(
            f"The actor {saved['actor_name']!r} is not built as it was for {checkpoint}: {error}"
        ) from error
    return SavedPolicy(actor, spec, Meaning.in_checkpoint(saved))
