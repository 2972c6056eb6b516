"""The trainer's built-ins, registered as any plugin's are."""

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
    from unilab_rl.algorithms.distill.algorithm import Distill
    from unilab_rl.algorithms.flash_sac.algorithm import FlashSac
    from unilab_rl.algorithms.ppo.algorithm import Ppo

    return {"flash_sac": FlashSac, "ppo": Ppo, "distill": Distill}


@hookimpl
def unilab_actors() -> dict[str, Callable[[ActorSpec], nn.Module]]:
    from unilab_rl.algorithms.flash_sac.actor import GaussianActor
    from unilab_rl.algorithms.flash_sac.calm_actor import CalmActor

    return {"flash_sac": GaussianActor, "calm": CalmActor}


@hookimpl
def unilab_loggers() -> dict[str, Callable[[LoggerSpec], Logger]]:
    from unilab_rl.loggers.console import ConsoleLogger
    from unilab_rl.loggers.csv import CsvLogger
    from unilab_rl.loggers.tensorboard import TensorBoardLogger
    from unilab_rl.loggers.wandb import WandbLogger

    return {
        "console": ConsoleLogger,
        "tensorboard": TensorBoardLogger,
        "csv": CsvLogger,
        "wandb": WandbLogger,
    }


@hookimpl
def unilab_policy_loaders() -> dict[str, Callable[[Path], Policy]]:
    """Whatever the algorithm, the trainer wrote the checkpoint."""
    from unilab_rl.runs.policies import load_policy

    return dict.fromkeys(plugins.names("unilab_algorithms"), load_policy)


@hookimpl
def unilab_config_sections() -> dict[str, str]:
    return dict.fromkeys(["train", "algo", "replay", "eval"], "unilab-train and unilab-eval")
