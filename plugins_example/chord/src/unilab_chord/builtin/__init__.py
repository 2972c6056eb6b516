"""References generated in code. Each imports only when asked for."""

from collections.abc import Callable
from importlib import import_module

from unilab_chord.reference import Reference


def _generator(name: str) -> Callable[[], Reference]:
    return lambda: import_module(f"{__name__}.{name}").generate()


_NAMES = "lift_and_turn", "open_lid", "two_objects", "handover", "fold_in_air"
BUILT_INS = {name: _generator(name) for name in _NAMES}
