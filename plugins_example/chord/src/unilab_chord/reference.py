"""A reference in memory. SI units, world frame with z up, quaternions wxyz."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from unilab_core import UserError

MAX_FRAMES, MAX_BODIES, MAX_HULLS = 100_000, 8, 1024
KEYPOINTS = 21
DEFAULT_FRICTION = 1.0
DEFAULT_HINGE_FRICTION = 0.1
"""In N·m, as in the published task."""


def rotations(quat: np.ndarray) -> Rotation:
    return Rotation.from_quat(quat, scalar_first=True)


def quaternions(rotation: Rotation) -> np.ndarray:
    return rotation.as_quat(scalar_first=True)


def turn_per_frame(quat: np.ndarray) -> np.ndarray:
    """Central differences of (frames, n, 4) orientations, in their own frames."""
    frames = np.arange(len(quat))
    before, after = np.maximum(frames - 1, 0), np.minimum(frames + 1, len(quat) - 1)
    turn = rotations(quat[before].reshape(-1, 4)).inv() * rotations(quat[after].reshape(-1, 4))
    return turn.as_rotvec().reshape(len(quat), -1, 3) / (after - before)[:, None, None]


@dataclass(frozen=True)
class Motion:
    """T frames of H hands, each with J joints and S contact slots, and of B object bodies."""

    fps: float
    sides: tuple[str, ...]
    """The hands, right before left."""
    joints: tuple[str, ...]
    slot_links: tuple[str, ...]
    """The link that stands for each contact slot."""
    wrist_pos: np.ndarray
    """(T, H, 3)."""
    wrist_quat: np.ndarray
    """(T, H, 4)."""
    finger_pos: np.ndarray
    """(T, H, J)."""
    object_pos: np.ndarray
    """(T, B, 3)."""
    object_quat: np.ndarray
    """(T, B, 4)."""
    hinge_pos: np.ndarray
    """(T, 1) for an articulated object, and otherwise (T, 0)."""
    contact_pos: np.ndarray
    """(T, H, S, 3), on the object's surface."""
    contact_normal: np.ndarray
    """(T, H, S, 3), unit and into the object; zero where there is no contact."""
    contact_body: np.ndarray
    """(T, H, S): the index of the body touched, or −1."""
    keypoints: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The person's, (T, H, 21, 3), in OpenPose's order. A hand that has none has zeros."""

    def __post_init__(self) -> None:
        if not self.keypoints.any():
            shape = (*self.wrist_pos.shape[:2], KEYPOINTS, 3)
            object.__setattr__(self, "keypoints", np.zeros(shape))

    def __len__(self) -> int:
        return len(self.object_pos)

    @property
    def touching(self) -> np.ndarray:
        """(T, H, S) bool."""
        return self.contact_body >= 0

    @property
    def has_keypoints(self) -> np.ndarray:
        """Whether each hand was recorded as a person's keypoints, (H,) bool."""
        return np.asarray(self.keypoints.any((0, 2, 3)))

    def arrays(self) -> dict[str, Any]:
        """Return the (T, ...) arrays by name. Keypoints are among them if a hand has any."""
        found = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        if not self.keypoints.any():
            del found["keypoints"]
        return found

    def with_joints(self, joints: tuple[str, ...]) -> Self:
        """With the fingers' angles in another order."""
        for name in joints:
            if name not in self.joints:
                raise UserError(
                    f"it is for another hand, with no joint {name!r}. Check task.hand_model."
                )
        order = [self.joints.index(name) for name in joints]
        return replace(self, joints=joints, finger_pos=self.finger_pos[..., order])

    def without_idle_hand(self) -> Self:
        """Without a hand that touches nothing, unless neither does."""
        busy = np.asarray(self.touching.any((0, 2)))
        if not busy.any():
            return self
        of_hands = ("wrist_", "finger_", "contact_", "keypoints")
        kept: dict[str, Any] = {
            name: values[:, busy]
            for name, values in self.arrays().items()
            if name.startswith(of_hands)
        }
        return replace(self, sides=tuple(compress(self.sides, busy)), **kept)

    def between(self, first: int, last: int | None) -> Self:
        """Frames `first` to `last`, inclusive."""
        last = len(self) - 1 if last is None else last
        if not first < last < len(self):
            raise UserError(
                f"task.start_frame={first} and task.end_frame={last} must be in order, "
                f"and within the reference's frames 0 to {len(self) - 1}."
            )
        kept = {name: values[first : last + 1] for name, values in self.arrays().items()}
        return replace(self, **kept)

    def frames_played(self, step_dt: float, speed: float) -> np.ndarray:
        """Where among these frames each control step falls, when they are played at `speed`."""
        last = len(self) - 1
        steps = min(last / self.fps / speed / step_dt, 1e18)  # a tiny fps would give infinity
        count = round(steps) + 1 if speed == 1 else int(steps + 1e-6)
        if not 2 <= count <= MAX_FRAMES:
            raise UserError(
                f"The reference lasts {count} control steps; it must last 2 to "
                f"{MAX_FRAMES:,}. Change task.start_frame, task.end_frame or task.speed."
            )
        if speed == 1:
            return np.minimum(np.arange(count) * step_dt * self.fps, last)
        return np.linspace(0, last, count)

    def resampled(self, step_dt: float, speed: float) -> Self:
        """One frame per control step, played at `speed`. Contacts take the nearest frame."""
        at = self.frames_played(step_dt, speed)
        before = np.minimum(at.astype(int), len(self) - 2)
        nearest = np.ceil(at - 0.5 - 1e-9).astype(int)

        def lerp(values: np.ndarray) -> np.ndarray:
            share = (at - before).reshape(-1, *[1] * (values.ndim - 1))
            return (1 - share) * values[before] + share * values[before + 1]

        def slerp(quat: np.ndarray) -> np.ndarray:
            turns = (Slerp(np.arange(len(self)), rotations(one)) for one in quat.swapaxes(0, 1))
            return np.stack([without_sign_flips(quaternions(turn(at))) for turn in turns], 1)

        return replace(
            self,
            fps=1 / step_dt,
            wrist_pos=lerp(self.wrist_pos),
            wrist_quat=slerp(self.wrist_quat),
            finger_pos=lerp(self.finger_pos),
            object_pos=lerp(self.object_pos),
            object_quat=slerp(self.object_quat),
            hinge_pos=lerp(self.hinge_pos),
            contact_body=self.contact_body[nearest],
            contact_pos=self.contact_pos[nearest],
            contact_normal=self.contact_normal[nearest],
            keypoints=lerp(self.keypoints),
        )


def without_sign_flips(quat: np.ndarray) -> np.ndarray:
    """q and −q are one rotation but different observations, so the signs are made to agree."""
    first = quat[0, np.abs(quat[0]).round(4).argmax()]
    agreement = np.concatenate([[first], (quat[1:] * quat[:-1]).sum(-1)])
    return quat * np.cumprod(np.where(agreement < 0, -1.0, 1.0))[:, None]


@dataclass(frozen=True)
class RigidBody:
    """An object, or one of an articulated object's two parts, in its own frame."""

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
    friction: float = DEFAULT_FRICTION
    """The coefficient of sliding friction in its contacts with hands, supports and the ground."""


@dataclass(frozen=True)
class Hinge:
    """Joins an articulated object's second body to its first."""

    pos: np.ndarray
    quat: np.ndarray
    """With `pos`, the second body's pose in the first's frame at an angle of zero."""
    axis: np.ndarray
    """In the second body's frame."""
    limits: np.ndarray
    """Radians; both zero where there are none."""
    friction: float = DEFAULT_HINGE_FRICTION
    """The torque of its dry friction, in N·m."""
    damping: float = 0.0
    """Its viscous damping, in N·m·s/rad."""

    def child_pose(
        self, pos: np.ndarray, quat: np.ndarray, angle: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The second body's poses, from the first's, (T, 3) and (T, 4), and (T, 1) angles."""
        parent = rotations(quat)
        turned = parent * rotations(self.quat) * Rotation.from_rotvec(angle * self.axis)
        return pos + parent.apply(self.pos), quaternions(turned)


@dataclass(frozen=True)
class Support:
    """An immovable box, or a cylinder about its z axis."""

    round: bool
    pos: np.ndarray
    quat: np.ndarray
    half_size: np.ndarray

    @property
    def top(self) -> float:
        """The height of the box around it."""
        return float(self.pos[2] + abs(rotations(self.quat).as_matrix()[2]) @ self.half_size)


@dataclass(frozen=True)
class Reference:
    motion: Motion
    bodies: tuple[RigidBody, ...]
    supports: tuple[Support, ...] = ()
    hinge: Hinge | None = None

    @property
    def roots(self) -> int:
        """How many of the bodies, from the first, are free."""
        return 1 if self.hinge else len(self.bodies)
