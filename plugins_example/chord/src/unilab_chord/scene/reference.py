"""A reference in memory: a motion, with its objects and their supports.

Units are SI, the world frame has z up, and quaternions are wxyz. Throughout the package, shapes
have T frames, H hands, J joints and M motors per hand, S contact slots per hand and B object
bodies. The *roots* are the free bodies: every body but the child of a hinge.

The names of these dataclasses' fields are the keys of stored files, and enter plans' digests.
"""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from unilab_chord.scene.geometry import as_quat, as_rotation, without_sign_flips
from unilab_core import UserError

SIDES = ("right", "left")
MAX_FRAMES, MAX_BODIES, MAX_HULLS = 100_000, 8, 1024
NUM_KEYPOINTS = 21
"""A human hand has the wrist, then four points from base to tip of each digit, thumb first."""
UNIT_TOLERANCE = 0.05
"""A quaternion or a direction that is read from a file may be this far from unit length."""
DEFAULT_FRICTION = 1.0
_MAX_SPANS_LISTED = 4


@dataclass(frozen=True)
class Motion:
    """The poses of the hands and the objects in each frame, and the contacts between them."""

    fps: float
    sides: tuple[str, ...]
    """The side of each hand, right before left."""
    joints: tuple[str, ...]
    """The names of a hand's joints, in the order of `finger_pos`."""
    slot_links: tuple[str, ...]
    """The name of the hand link of each contact slot."""
    wrist_pos: np.ndarray
    """The palms' positions, (T, H, 3)."""
    wrist_quat: np.ndarray
    """The palms' orientations, (T, H, 4)."""
    finger_pos: np.ndarray
    """The joints' angles, (T, H, J)."""
    object_pos: np.ndarray
    """The bodies' positions, (T, B, 3)."""
    object_quat: np.ndarray
    """The bodies' orientations, (T, B, 4)."""
    hinge_pos: np.ndarray
    """The hinge's angle, (T, 1) for an articulated object and otherwise (T, 0)."""
    contact_pos: np.ndarray
    """The contact points on the objects' surfaces, (T, H, S, 3)."""
    contact_normal: np.ndarray
    """The unit normals into the objects, or zero without contact, (T, H, S, 3)."""
    contact_body: np.ndarray
    """The index of the body that each slot touches, or −1, (T, H, S)."""
    keypoints: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The human keypoints in OpenPose's order, or zeros for a hand with none, (T, H, 21, 3)."""

    def __post_init__(self) -> None:
        if not self.keypoints.any():
            shape = (*self.wrist_pos.shape[:2], NUM_KEYPOINTS, 3)
            object.__setattr__(self, "keypoints", np.zeros(shape))

    def __len__(self) -> int:
        return len(self.object_pos)

    @property
    def touching(self) -> np.ndarray:
        """Whether each slot has a contact, (T, H, S)."""
        return self.contact_body >= 0

    @property
    def touched_bodies(self) -> np.ndarray:
        """Whether each hand touches each body, (T, H, B)."""
        bodies = np.arange(self.object_pos.shape[1])
        return np.asarray((self.contact_body[..., None] == bodies).any(2))

    @property
    def has_keypoints(self) -> np.ndarray:
        """Whether each hand was recorded as human keypoints, (H,)."""
        return np.asarray(self.keypoints.any((0, 2, 3)))

    def object_poses(self) -> np.ndarray:
        """Return the bodies' poses in a new array, (T, B, 7)."""
        return np.concatenate([self.object_pos, self.object_quat], -1)

    def hand_poses(self) -> np.ndarray:
        """Return the wrists' poses and the joints' angles in a new array, (T, H, 7 + J)."""
        return np.concatenate([self.wrist_pos, self.wrist_quat, self.finger_pos], -1)

    def arrays(self) -> dict[str, Any]:
        """Return the (T, ...) arrays by name. Keypoints are among them if a hand has any."""
        found = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        if not self.keypoints.any():
            del found["keypoints"]
        return found

    def with_hand_poses(self, poses: np.ndarray) -> Self:
        """Return the motion with other (T, H, 7 + J) poses for its hands."""
        wrist_pos, wrist_quat, finger_pos = np.split(poses, [3, 7], -1)
        return replace(self, wrist_pos=wrist_pos, wrist_quat=wrist_quat, finger_pos=finger_pos)

    def with_joint_order(self, joints: tuple[str, ...]) -> Self:
        for name in joints:
            if name not in self.joints:
                raise UserError(
                    f"it is for another hand, with no joint {name!r}. Check task.hand_model."
                )
        order = [self.joints.index(name) for name in joints]
        return replace(self, joints=joints, finger_pos=self.finger_pos[..., order])

    def without_idle_hand(self) -> Self:
        """Drop a hand that touches nothing, unless neither hand touches anything."""
        active = np.asarray(self.touching.any((0, 2)))
        if not active.any():
            return self
        per_hand: dict[str, Any] = {
            name: values[:, active]
            for name, values in self.arrays().items()
            if name.startswith(("wrist_", "finger_", "contact_", "keypoints"))
        }
        return replace(self, sides=tuple(compress(self.sides, active)), **per_hand)

    def between(self, first: int, last: int | None) -> Self:
        """Return the frames from `first` to `last`, inclusive."""
        last = len(self) - 1 if last is None else last
        if not first < last < len(self):
            raise UserError(
                f"task.start_frame={first} and task.end_frame={last} must be in order, "
                f"and within the reference's frames 0 to {len(self) - 1}."
            )
        kept = {name: values[first : last + 1] for name, values in self.arrays().items()}
        return replace(self, **kept)

    def frames_played(self, step_dt: float, speed: float) -> np.ndarray:
        """Return the fractional frame of each control step, when played at `speed`."""
        last = len(self) - 1
        steps = min(last / self.fps / speed / step_dt, 1e18)  # A tiny fps would give infinity.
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
        """Return one frame per control step at `speed`."""
        return self.at_frames(self.frames_played(step_dt, speed), 1 / step_dt)

    def at_frames(self, frames: np.ndarray, fps: float) -> Self:
        """Return the motion at some fractional frames. Contacts take the nearest frame."""
        before = np.minimum(frames.astype(int), len(self) - 2)
        nearest = np.ceil(frames - 0.5 - 1e-9).astype(int)

        def lerp(values: np.ndarray) -> np.ndarray:
            share = (frames - before).reshape(-1, *[1] * (values.ndim - 1))
            return (1 - share) * values[before] + share * values[before + 1]

        def slerp(quat: np.ndarray) -> np.ndarray:
            curves = (Slerp(np.arange(len(self)), as_rotation(one)) for one in quat.swapaxes(0, 1))
            return np.stack([without_sign_flips(as_quat(curve(frames))) for curve in curves], 1)

        return replace(
            self,
            fps=fps,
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


@dataclass(frozen=True)
class RigidBody:
    """An object, or one of an articulated object's two parts, in its own frame."""

    mass: float
    com: np.ndarray
    inertia: np.ndarray
    """The inertia tensor about the centre of mass, (3, 3)."""
    radius: float
    """The surface's largest distance from its own mean, by which torques are normalised."""
    vertices: np.ndarray
    faces: np.ndarray
    hulls: tuple[np.ndarray, ...]
    """The vertices of each convex collision shape."""
    friction: float = DEFAULT_FRICTION
    """The coefficient of sliding friction against hands, supports and the ground."""


@dataclass(frozen=True)
class Hinge:
    """The joint between an articulated object's first body, the parent, and its second."""

    pos: np.ndarray
    quat: np.ndarray
    """With `pos`, the child's pose in the parent's frame at an angle of zero."""
    axis: np.ndarray
    """The axis in the child's frame."""
    limits: np.ndarray
    """The lowest and the highest angle. Both are zero for an unlimited hinge."""
    friction: float = 0.1
    """The torque of dry friction, in N·m. The default is the published task's."""
    damping: float = 0.0
    """The viscous damping, in N·m·s/rad."""

    def child_pose(
        self, pos: np.ndarray, quat: np.ndarray, angle: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the child's poses from the parent's, (T, 3) and (T, 4), and (T, 1) angles."""
        parent = as_rotation(quat)
        child = parent * as_rotation(self.quat) * Rotation.from_rotvec(angle * self.axis)
        return pos + parent.apply(self.pos), as_quat(child)


@dataclass(frozen=True)
class Support:
    """A fixed box, such as a table, or if it is `round` a cylinder about its z axis."""

    round: bool
    pos: np.ndarray
    quat: np.ndarray
    half_size: np.ndarray

    @property
    def top(self) -> float:
        """The height of the top of its bounding box."""
        return float(self.pos[2] + abs(as_rotation(self.quat).as_matrix()[2]) @ self.half_size)


@dataclass(frozen=True)
class Reference:
    """A motion to repeat, with all that is needed to simulate its objects."""

    motion: Motion
    bodies: tuple[RigidBody, ...]
    supports: tuple[Support, ...] = ()
    hinge: Hinge | None = None

    @property
    def roots(self) -> int:
        """The number of free bodies, which come first."""
        return 1 if self.hinge else len(self.bodies)


def true_spans(flags: np.ndarray) -> np.ndarray:
    """Return the first and the last frame of each run of true (T,) flags, (runs, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2) - [0, 1]


def in_frames(flags: np.ndarray, start: int = 0) -> str:
    """Name the true (T,) flags for a message, as "in frames 3, 7–9", counting from `start`."""
    spans = [str(a) if a == b else f"{a}–{b}" for a, b in true_spans(flags) + start]
    unlisted = len(spans) - _MAX_SPANS_LISTED
    more = f" and {unlisted} more stretches" if unlisted > 0 else ""
    noun = "frames" if flags.sum() > 1 else "frame"
    return f"in {noun} {', '.join(spans[:_MAX_SPANS_LISTED])}{more}"
