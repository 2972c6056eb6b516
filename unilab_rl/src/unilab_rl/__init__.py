"""UniLab's trainer. The names that need torch are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unilab_rl.contracts import (
    Algorithm,
    AlgorithmSpec,
    Clocks,
    Experience,
    Explorer,
    Logger,
    LoggerSpec,
    Ranks,
    TaskShape,
)

if TYPE_CHECKING:
    from unilab_rl.algorithms.flash_sac.layers import Trunk, UnitLinear
    from unilab_rl.config import AlgoCfg
    from unilab_rl.datasets import DatasetWriter, Episode, VideoFrames
    from unilab_rl.evaluation.scoring import evaluate, evaluate_zero
    from unilab_rl.exporting import export
    from unilab_rl.policies import PolicyNetwork
    from unilab_rl.training.launch import resume, train

__all__ = [
    "AlgoCfg",
    "Algorithm",
    "AlgorithmSpec",
    "Clocks",
    "DatasetWriter",
    "Episode",
    "Experience",
    "Explorer",
    "Logger",
    "LoggerSpec",
    "PolicyNetwork",
    "Ranks",
    "TaskShape",
    "Trunk",
    "UnitLinear",
    "VideoFrames",
    "evaluate",
    "evaluate_zero",
    "export",
    "resume",
    "train",
]

_LAZY_MODULES = {
    "AlgoCfg": "config",
    "DatasetWriter": "datasets",
    "Episode": "datasets",
    "PolicyNetwork": "policies",
    "Trunk": "algorithms.flash_sac.layers",
    "UnitLinear": "algorithms.flash_sac.layers",
    "VideoFrames": "datasets",
    "evaluate": "evaluation.scoring",
    "evaluate_zero": "evaluation.scoring",
    "export": "exporting",
    "resume": "training.launch",
    "train": "training.launch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
