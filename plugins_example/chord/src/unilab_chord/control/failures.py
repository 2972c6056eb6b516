"""The ways in which an episode fails: a wrist, an object or a hinge strays from the recording."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.limits import OBJECT_ANGLE_LIMIT, OBJECT_LIMIT, WRIST_LIMIT
from unilab_core.spatial import quat_angle


class Tracked(NamedTuple):
    """What must keep near the recording, in the world. Leading axes broadcast."""

    wrist_pos: Tensor
    """(..., hands, 3)."""
    object_pos: Tensor
    """(..., bodies, 3)."""
    object_quat: Tensor
    hinge_pos: Tensor
    """(..., 1) for an articulated object, and otherwise (..., 0)."""


def wrist_errors(actual: Tracked, recorded: Tracked) -> Tensor:
    """Metres, (..., hands)."""
    return vector_norm(actual.wrist_pos - recorded.wrist_pos, dim=-1)


def position_errors(actual: Tracked, recorded: Tracked) -> Tensor:
    """Metres, (..., bodies)."""
    return vector_norm(actual.object_pos - recorded.object_pos, dim=-1)


def angle_errors(actual: Tracked, recorded: Tracked) -> Tensor:
    """Radians, (..., bodies)."""
    return quat_angle(actual.object_quat, recorded.object_quat)


def hinge_errors(actual: Tracked, recorded: Tracked) -> Tensor:
    """Radians, (..., 1) for an articulated object."""
    return (actual.hinge_pos - recorded.hinge_pos).abs()


@dataclass(frozen=True)
class Failure:
    """One way to fail: any of the `errors` is above the `limit`."""

    errors: Callable[[Tracked, Tracked], Tensor]
    limit: float

    def __call__(self, actual: Tracked, recorded: Tracked) -> Tensor:
        return (self.errors(actual, recorded) > self.limit).any(-1)


def failures(hinge_limit: float | None) -> dict[str, Failure]:
    """Each way to fail, by name. With no `hinge_limit`, a hinge's angle is not one."""
    ways = {
        "wrist_strayed": Failure(wrist_errors, WRIST_LIMIT),
        "object_strayed": Failure(position_errors, OBJECT_LIMIT),
        "object_turned": Failure(angle_errors, OBJECT_ANGLE_LIMIT),
    }
    if hinge_limit:
        ways["hinge_strayed"] = Failure(hinge_errors, hinge_limit)
    return ways
