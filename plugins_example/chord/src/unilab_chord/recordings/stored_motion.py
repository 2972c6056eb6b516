"""The `motion/` arrays that a stored reference and a stored plan both have."""

from typing import NamedTuple

from unilab_chord.hands.anatomy import SIDES
from unilab_chord.recordings.unit_length import require_unit
from unilab_chord.reference import KEYPOINTS, MAX_BODIES, MAX_FRAMES, Motion
from unilab_core.files import Archive, require

MAX_STORED_MEGABYTES = 750
_MOST_PER_HAND = 256


class MotionSizes(NamedTuple):
    frames: int
    hands: int
    joints: int
    bodies: int
    hinges: int

    @property
    def roots(self) -> int:
        return self.bodies - self.hinges


def expect_motion(archive: Archive) -> MotionSizes:
    """From the headers alone."""
    frames = archive.length("motion/object_pos", "frames", 2, MAX_FRAMES)
    bodies = archive.length("motion/object_pos", "objects", 1, MAX_BODIES, axis=1)
    hinges = archive.length("motion/hinge_pos", "hinges", 0, int(bodies == 2), axis=1)
    hands = archive.length("motion/sides", "hands", 1, len(SIDES))
    joints = archive.length("motion/joints", "joints", 1, _MOST_PER_HAND)
    slots = archive.length("motion/slot_links", "contact slots", 1, _MOST_PER_HAND)
    for name, count in {"sides": hands, "joints": joints, "slot_links": slots}.items():
        archive.expect(f"motion/{name}", count, kind=str)
    per_frame = {
        "wrist_pos": (hands, 3),
        "wrist_quat": (hands, 4),
        "finger_pos": (hands, joints),
        "object_pos": (bodies, 3),
        "object_quat": (bodies, 4),
        "hinge_pos": (hinges,),
        "contact_pos": (hands, slots, 3),
        "contact_normal": (hands, slots, 3),
    }
    if "motion/keypoints" in archive.names():
        per_frame["keypoints"] = (hands, KEYPOINTS, 3)
    for name, shape in per_frame.items():
        archive.expect(f"motion/{name}", frames, *shape)
    archive.expect("motion/contact_body", frames, hands, slots, kind=int)
    archive.expect("motion/fps")
    return MotionSizes(frames, hands, joints, bodies, hinges)


def read_motion(archive: Archive) -> Motion:
    motion = Motion(**archive.values("motion"))
    in_order = motion.sides == tuple(side for side in SIDES if side in motion.sides)
    require("motion/sides", in_order, "must be right, left, or both in that order")
    require("motion/joints", len(set(motion.joints)) == len(motion.joints), "repeats a name")
    require("motion/fps", motion.fps > 0, f"must be a positive number, not {motion.fps:g}")
    touched, bodies = motion.contact_body, motion.object_pos.shape[1]
    require("motion/contact_body", (touched >= -1) & (touched < bodies), "names no body")
    require_unit("motion/wrist_quat", motion.wrist_quat)
    require_unit("motion/object_quat", motion.object_quat)
    require_unit("motion/contact_normal", motion.contact_normal, unused=~motion.touching)
    return motion
