"""Lets an observation term say what its numbers mean, for an export."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

from unilab_core.errors import UserError, unknown

Frame = Literal["world", "root", "joint"]
Measured = TypeVar("Measured", bound=Callable[..., Any])

_ATTRIBUTE = "_unilab_measure"


@dataclass(frozen=True)
class Measure:
    frame: Frame | None = None
    units: str | None = None
    from_default: bool = False


def measured(
    frame: Frame | None = None, units: str | None = None, *, from_default: bool = False
) -> Callable[[Measured], Measured]:
    """Declare the frame and units of an observation's function or class, or of a `Command`.

    `root` is the frame of the entity's root body. With `joint`, there is one value for each joint
    of the term's `Joints` parameter, and `from_default` says that its default position is taken
    off. It changes no value: an export's metadata repeats it.
    """
    if frame is not None and frame not in get_args(Frame):
        raise UserError(unknown("frame", str(frame), get_args(Frame)))

    def declare(func: Measured) -> Measured:
        setattr(func, _ATTRIBUTE, Measure(frame, units, from_default))
        return func

    return declare


def measure_of(func: object) -> Measure:
    """A subclass may compute anything, so it does not inherit a declaration."""
    return getattr(func, "__dict__", {}).get(_ATTRIBUTE, Measure())
