"""A reference in memory. SI units, world frame with z up, quaternions wxyz."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from unilab_core import UserError

MAX_CONTROL_FRAMES = 100_000


def rotations(quat: np.ndarray) -> Rotation:
    return Rotation.from_quat(quat, scalar_first=True)


def quaternions(rotation: Rotation) -> np.ndarray:
    return rotation.as_quat(scalar_first=True)


@dataclass(frozen=True)
class Motion:
    """T frames. The second axis of a hand's array is right, then left."""

    fps: float
    wrist_pos: np.ndarray
    """(T, 2, 3)."""
    wrist_quat: np.ndarray
    """(T, 2, 4)."""
    finger_pos: np.ndarray
    """(T, 2, 22), in the anatomy table's order."""
    object_pos: np.ndarray
    """(T, 3)."""
    object_quat: np.ndarray
    """(T, 4)."""
    contact_pos: np.ndarray
    """(T, 2, 16, 3), on the object's surface."""
    contact_normal: np.ndarray
    """(T, 2, 16, 3), unit and into the object; zero where there is no contact."""

    def __len__(self) -> int:
        return len(self.object_pos)

    @property
    def touching(self) -> np.ndarray:
        """(T, 2, 16) bool."""
        return np.asarray(self.contact_normal.any(-1))

    def arrays(self) -> dict[str, np.ndarray]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "fps"}

    def between(self, first: int, last: int | None) -> Self:
        """Frames `first` to `last`, inclusive."""
        last = len(self) - 1 if last is None else last
        if not first < last < len(self):
            raise UserError(
                f"task.start_frame={first} and task.end_frame={last} must be in order, "
                f"and within the reference's frames 0 to {len(self) - 1}."
            )
        kept = {name: values[first : last + 1] for name, values in self.arrays().items()}
        return replace(self, fps=self.fps, **kept)

    def resampled(self, step_dt: float, speed: float) -> Self:
        """One frame per control step, played at `speed`. Contacts take the nearest frame."""
        last = len(self) - 1
        steps = last / self.fps / speed / step_dt
        count = round(steps) + 1 if speed == 1 else int(steps + 1e-6)
        if not 2 <= count <= MAX_CONTROL_FRAMES:
            raise UserError(
                f"The reference lasts {count} control steps; it must last 2 to "
                f"{MAX_CONTROL_FRAMES:,}. Change task.start_frame, task.end_frame or task.speed."
            )
        if speed == 1:
            at = np.minimum(np.arange(count) * step_dt * self.fps, last)
        else:
            at = np.linspace(0, last, count)
        before = np.minimum(at.astype(int), last - 1)
        nearest = np.ceil(at - 0.5 - 1e-9).astype(int)

        def lerp(values: np.ndarray) -> np.ndarray:
            share = (at - before).reshape(-1, *[1] * (values.ndim - 1))
            return (1 - share) * values[before] + share * values[before + 1]

        def slerp(quat: np.ndarray) -> np.ndarray:
            between = Slerp(np.arange(len(self)), rotations(quat))(at)
            return _without_sign_flips(quaternions(between))

        return replace(
            self,
            fps=1 / step_dt,
            wrist_pos=lerp(self.wrist_pos),
            wrist_quat=np.stack([slerp(self.wrist_quat[:, hand]) for hand in range(2)], 1),
            finger_pos=lerp(self.finger_pos),
            object_pos=lerp(self.object_pos),
            object_quat=slerp(self.object_quat),
            contact_pos=self.contact_pos[nearest],
            contact_normal=self.contact_normal[nearest],
        )


def _without_sign_flips(quat: np.ndarray) -> np.ndarray:
    """q and −q are one rotation but different observations, so the signs are made to agree."""
    first = quat[0, np.abs(quat[0]).round(4).argmax()]
    agreement = np.concatenate([[first], (quat[1:] * quat[:-1]).sum(-1)])
    return quat * np.cumprod(np.where(agreement < 0, -1.0, 1.0))[:, None]


@dataclass(frozen=True)
class RigidObject:
    """In the object's own frame."""

    mass: float
    com: np.ndarray
    inertia: np.ndarray
    """(3, 3), about the centre of mass."""
    radius: float
    """The largest distance of its surface from the surface's mean; torques are divided by it."""
    vertices: np.ndarray
    faces: np.ndarray
    hulls: tuple[np.ndarray, ...]
    """The vertices of each convex collision shape."""


@dataclass(frozen=True)
class Support:
    """An immovable box, or a cylinder about its z axis."""

    round: bool
    pos: np.ndarray
    quat: np.ndarray
    half_size: np.ndarray


@dataclass(frozen=True)
class Reference:
    motion: Motion
    object: RigidObject
    supports: tuple[Support, ...]
