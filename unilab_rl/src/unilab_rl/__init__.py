"""UniLab's FlashSAC trainer. Each name loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unilab_rl.evaluation import evaluate, evaluate_zero
    from unilab_rl.exporting import export
    from unilab_rl.flash_sac.layers import Trunk, UnitLinear
    from unilab_rl.training.launch import resume, train

__all__ = ["Trunk", "UnitLinear", "evaluate", "evaluate_zero", "export", "resume", "train"]

_HOMES = {
    "Trunk": "flash_sac.layers",
    "UnitLinear": "flash_sac.layers",
    "evaluate": "evaluation",
    "evaluate_zero": "evaluation",
    "export": "exporting",
    "resume": "training.launch",
    "train": "training.launch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
