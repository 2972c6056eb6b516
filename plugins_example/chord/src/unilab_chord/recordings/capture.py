"""What a recording holds before a robot hand is put to it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unilab_chord.hands.anatomy import SIDES
from unilab_chord.hands.retargeting import HUMAN_KEYPOINTS
from unilab_chord.recordings.arrays import Arrays
from unilab_chord.recordings.conventions import Conventions
from unilab_chord.reference import Hinge, Reference
from unilab_core import UserError
from unilab_core.errors import unknown

_OF_A_HAND = ("wrist_pos", "wrist_quat", "finger_pos", "keypoints")
ARRAY_NAMES = (
    "object_pos",
    "object_quat",
    "hinge_pos",
    *(f"{side}_{name}" for side in SIDES for name in _OF_A_HAND),
)


@dataclass(frozen=True)
class HumanHand:
    keypoints: np.ndarray
    """(T, 21, 3)."""
    wrist: tuple[np.ndarray, np.ndarray] | None
    """The robot's wrist, (T, 3) and (T, 4), if the recording prescribes it."""

    @property
    def wrist_pos(self) -> np.ndarray:
        return self.keypoints[:, 0]

    def converted(self, given: Conventions) -> Self:
        wrist = self.wrist and (given.positions(self.wrist[0]), given.orientations(self.wrist[1]))
        return replace(self, keypoints=given.keypoints(self.keypoints), wrist=wrist)


@dataclass(frozen=True)
class RobotHand:
    """(T, 3), (T, 4) and (T, joints)."""

    wrist_pos: np.ndarray
    wrist_quat: np.ndarray
    finger_pos: np.ndarray

    def converted(self, given: Conventions) -> Self:
        pos, quat = given.positions(self.wrist_pos), given.orientations(self.wrist_quat)
        return replace(self, wrist_pos=pos, wrist_quat=quat)


@dataclass(frozen=True)
class Capture:
    """T frames of some hands and R free objects, in whichever conventions they were written."""

    fps: float
    hands: dict[str, HumanHand | RobotHand]
    object_pos: np.ndarray
    """(T, R, 3)."""
    object_quat: np.ndarray
    """(T, R, 4)."""
    hinge_pos: np.ndarray
    """(T, 1) for an articulated object, and otherwise (T, 0)."""
    start: int = 0
    """The number that its first frame has in the recording that it was cut from."""

    @classmethod
    def of(cls, reference: Reference) -> Self:
        motion, roots = reference.motion, reference.roots
        parts = motion.wrist_pos, motion.wrist_quat, motion.finger_pos
        return cls(
            motion.fps,
            {side: RobotHand(*(p[:, i] for p in parts)) for i, side in enumerate(motion.sides)},
            motion.object_pos[:, :roots],
            motion.object_quat[:, :roots],
            motion.hinge_pos,
        )

    def converted(self, given: Conventions) -> Self:
        """In a reference's conventions, if it was written in those `given`."""
        return replace(
            self,
            hands={side: hand.converted(given) for side, hand in self.hands.items()},
            object_pos=given.positions(self.object_pos),
            object_quat=given.orientations(self.object_quat),
        )

    def keypoints(self) -> dict[str, np.ndarray]:
        """By side, for the hands that have them."""
        return {s: hand.keypoints for s, hand in self.hands.items() if isinstance(hand, HumanHand)}

    def body_poses(self, hinge: Hinge | None) -> tuple[np.ndarray, np.ndarray]:
        """(T, B, 3) and (T, B, 4), with a hinge's second body. The capture must be converted."""
        if hinge is None:
            return self.object_pos, self.object_quat
        parent = self.object_pos[:, 0], self.object_quat[:, 0]
        pos, quat = hinge.child_pose(*parent, self.hinge_pos)
        return np.stack([parent[0], pos], 1), np.stack([parent[1], quat], 1)


def check_names(names: Iterable[str]) -> None:
    for name in sorted(set(names) - set(ARRAY_NAMES)):
        raise UserError(unknown("array", name, ARRAY_NAMES))


def read_capture(given: Arrays, fps: float, joints: int, roots: int, hinged: bool) -> Capture:
    sides = [side for side in SIDES if any(f"{side}_{name}" in given for name in _OF_A_HAND)]
    if not sides:
        raise UserError("Give at least one hand, such as right_keypoints.")
    if "hinge_pos" in given and not hinged:
        raise UserError("hinge_pos needs an articulated object, given as a URDF.")
    objects = (
        given.series("object_pos", roots, 3),
        given.quaternions("object_quat", roots),
        given.series("hinge_pos", 1) if hinged else np.zeros((given.frames, 0)),
    )
    hands = {side: _read_hand(given, side, joints) for side in sides}
    return Capture(float(fps), hands, *objects, given.start)


def _read_hand(given: Arrays, side: str, joints: int) -> HumanHand | RobotHand:
    pos, quat, fingers, keypoints = (f"{side}_{name}" for name in _OF_A_HAND)

    def wrist() -> tuple[np.ndarray, np.ndarray]:
        return given.series(pos, 3), given.quaternions(quat, 1)[:, 0]

    if keypoints not in given:
        angles = given.series(fingers, joints)
        return RobotHand(*wrist(), angles)
    if fingers in given:
        raise UserError(f"Give {fingers} or {keypoints}, not both.")
    posed = pos in given or quat in given
    return HumanHand(given.keypoints(keypoints, HUMAN_KEYPOINTS), wrist() if posed else None)
