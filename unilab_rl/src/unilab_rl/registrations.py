"""The trainer's built-in algorithms, actors and loggers, registered as a plugin's would be."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from unilab_core import hookimpl, plugins
from unilab_core.hookspecs import ActorSpec, Policy
from unilab_rl.contracts import Algorithm, Logger, LoggerSpec

if TYPE_CHECKING:
    from torch import nn


@hookimpl
def unilab_algorithms() -> dict[str, type[Algorithm]]:
    from unilab_rl.algorithms.distill import Distill
    from unilab_rl.algorithms.flash_sac.algorithm import FlashSac
    from unilab_rl.algorithms.ppo import Ppo

    return {"flash_sac": FlashSac, "ppo": Ppo, "distill": Distill}


@hookimpl
def unilab_actors() -> dict[str, Callable[[ActorSpec], nn.Module]]:
    from unilab_rl.algorithms.flash_sac.networks import GaussianActor, ZeroInitActor

    return {"flash_sac": GaussianActor, "calm": ZeroInitActor}


@hookimpl
def unilab_loggers() -> dict[str, Callable[[LoggerSpec], Logger]]:
    from unilab_rl.loggers import ConsoleLogger, CsvLogger, TensorBoardLogger, WandbLogger

    return {
        "console": ConsoleLogger,
        "tensorboard": TensorBoardLogger,
        "csv": CsvLogger,
        "wandb": WandbLogger,
    }


@hookimpl
def unilab_policy_loaders() -> dict[str, Callable[[Path], Policy]]:
    """Return one loader for all algorithms, since the trainer writes all their checkpoints."""
    from unilab_rl.policies import load_policy

    return dict.fromkeys(plugins.names("unilab_algorithms"), load_policy)


@hookimpl
def unilab_config_sections() -> dict[str, str]:
    return dict.fromkeys(["train", "algo", "replay", "eval"], "unilab-train and unilab-eval")
