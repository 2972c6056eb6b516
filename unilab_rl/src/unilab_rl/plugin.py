"""The trainer's built-ins, registered as any plugin's are."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from unilab_core import hookimpl
from unilab_core.hookspecs import ActorSpec, Policy

if TYPE_CHECKING:
    from torch import nn


def _actor(spec: ActorSpec) -> nn.Module:
    from unilab_rl.flash_sac.actor import GaussianActor

    return GaussianActor(spec)


def _load_policy(checkpoint: Path) -> Policy:
    from unilab_rl.policy import load_policy

    return load_policy(checkpoint)


@hookimpl
def unilab_actors() -> dict[str, Callable[[ActorSpec], nn.Module]]:
    return {"flash_sac": _actor}


@hookimpl
def unilab_policy_loaders() -> dict[str, Callable[[Path], Policy]]:
    return {"flash_sac": _load_policy}
