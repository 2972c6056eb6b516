"""When an episode has failed, and when a recording counts as solved."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.scene.geometry import quat_to_matrix
from unilab_chord.scene.reference import Motion
from unilab_core.spatial import quat_angle

WRIST_LIMIT, OBJECT_LIMIT, OBJECT_ANGLE_LIMIT = 0.15, 0.10, 0.5
"""An episode fails at these errors from the recording, in metres, metres and radians."""
MPPE_LEVER = 0.05
"""The mean per-point error (MPPE) is over six points, this many metres along a body's axes."""
SOLVED_SUCCESS = 0.9
SOLVED_PENETRATION = 0.003
"""The robot may sink into itself or a support by this many metres."""

_MPPE_POINTS = MPPE_LEVER * np.concatenate([np.eye(3), -np.eye(3)])


class TrackedState(NamedTuple):
    """The state that must stay near the recording, in the world frame. Leading axes broadcast."""

    wrist_pos: Tensor
    """The palms' positions, (..., H, 3)."""
    object_pos: Tensor
    """The bodies' positions, (..., B, 3)."""
    object_quat: Tensor
    hinge_pos: Tensor
    """The hinge's angle, (..., 1) for an articulated object and otherwise (..., 0)."""


def wrist_errors(actual: TrackedState, recorded: TrackedState) -> Tensor:
    """Return each wrist's distance from the recording, in metres, (..., H)."""
    return vector_norm(actual.wrist_pos - recorded.wrist_pos, dim=-1)


def position_errors(actual: TrackedState, recorded: TrackedState) -> Tensor:
    """Return each body's distance from the recording, in metres, (..., B)."""
    return vector_norm(actual.object_pos - recorded.object_pos, dim=-1)


def angle_errors(actual: TrackedState, recorded: TrackedState) -> Tensor:
    """Return each body's rotation from the recording, in radians, (..., B)."""
    return quat_angle(actual.object_quat, recorded.object_quat)


def hinge_errors(actual: TrackedState, recorded: TrackedState) -> Tensor:
    """Return the hinge's error, in radians, (..., 1) for an articulated object."""
    return (actual.hinge_pos - recorded.hinge_pos).abs()


@dataclass(frozen=True)
class FailureCondition:
    """An episode fails when any of the `errors` is above the `limit`."""

    errors: Callable[[TrackedState, TrackedState], Tensor]
    limit: float

    def __call__(self, actual: TrackedState, recorded: TrackedState) -> Tensor:
        return (self.errors(actual, recorded) > self.limit).any(-1)


def failure_conditions(hinge_limit: float | None) -> dict[str, FailureCondition]:
    """Return each condition by name. With no `hinge_limit`, a hinge's angle is not tested."""
    conditions = {
        "wrist_strayed": FailureCondition(wrist_errors, WRIST_LIMIT),
        "object_strayed": FailureCondition(position_errors, OBJECT_LIMIT),
        "object_turned": FailureCondition(angle_errors, OBJECT_ANGLE_LIMIT),
    }
    if hinge_limit:
        conditions["hinge_strayed"] = FailureCondition(hinge_errors, hinge_limit)
    return conditions


def mppe_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the MPPE between (..., 7) poses, in metres, (...)."""
    axes = quat_to_matrix(first[..., 3:7]) - quat_to_matrix(second[..., 3:7])
    offsets = (first - second)[..., None, :3] + _MPPE_POINTS @ axes.swapaxes(-1, -2)
    return np.linalg.norm(offsets, axis=-1).mean(-1)


def still_mppe_cm(motion: Motion) -> float:
    """Return the MPPE of objects that stay in their first recorded poses."""
    poses = motion.object_poses()
    return 100 * float(mppe_between(poses[0], poses).max(1).mean())


def solved_mppe_cm(still_mppe_cm: float) -> float:
    """Return the largest MPPE that solves a recording. It rules out a hand that does nothing."""
    return min(1.5, still_mppe_cm / 2)


def is_solved(scores: Mapping[str, float]) -> bool:
    """Return whether an evaluation's mean scores solve its recording."""
    return (
        scores["success_rate"] >= SOLVED_SUCCESS
        and scores["mppe_cm"] <= solved_mppe_cm(scores["still_mppe_cm"])
        and scores["penetration_mm"] <= 1000 * SOLVED_PENETRATION
        and scores.get("within_limits_rate", 1) >= SOLVED_SUCCESS
    )
