"""Makes a reference from plain arrays and meshes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from unilab_chord.hands.anatomy import SIDES
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.retargeting import HUMAN_KEYPOINTS, retarget
from unilab_chord.hands.rig import Rig
from unilab_chord.reference.arrays import Arrays
from unilab_chord.reference.labelling import label_contacts
from unilab_chord.reference.model import MAX_BODIES, Hinge, Motion, Reference, Support
from unilab_chord.reference.objects import Link, load_mesh, read_urdf, uniform_link
from unilab_chord.reference.stored import store_reference
from unilab_core import UserError
from unilab_core.errors import unknown

_OF_A_HAND = ("wrist_pos", "wrist_quat", "finger_pos", "keypoints")
_NAMES = (
    "object_pos",
    "object_quat",
    "hinge_pos",
    *(f"{s}_{n}" for s in SIDES for n in _OF_A_HAND),
)


def write_reference(
    path: Path | str,
    arrays: Mapping[str, ArrayLike],
    *,
    fps: float,
    objects: Path | str | Sequence[Path | str],
    mass: float = 0.3,
    table_height: float | None = None,
    hand_model: Path | str | None = None,
) -> Path:
    """Write an `.npz` file for `task.reference`, with contacts labelled from the geometry.

    `arrays` are in metres and radians, in a world frame with z up, and quaternions are wxyz:

    - `object_pos`, (T, B, 3), and `object_quat`, (T, B, 4), for B `objects`;
    - `hinge_pos`, (T,), if the object is articulated; its pose is then its parent link's;
    - for each hand used, `right_` or `left_` before `wrist_pos`, (T, 3), `wrist_quat`, (T, 4),
      and `finger_pos`, (T, joints). `keypoints`, (T, 21, 3), can replace the last or all three.

    An object is a URDF file, or a mesh that weighs `mass` kg. The ground is at z = 0, and
    `table_height` puts a table under the objects.
    """
    path = Path(path).expanduser()
    if path.suffix != ".npz":
        raise UserError(f"A reference's name must end in .npz, and {path} does not.")
    for name, value in {"fps": fps, "mass": mass}.items():
        if not 0 < value < math.inf:
            raise UserError(f"{name} must be a positive number, not {value}.")
    for name in arrays.keys() - set(_NAMES):
        raise UserError(unknown("array", name, _NAMES))
    given, model = Arrays(arrays), HandModel.find(hand_model)
    files = [objects] if isinstance(objects, Path | str) else objects
    links, hinge = _read_objects([Path(file).expanduser() for file in files], mass)
    motion = _read_motion(given, fps, model, 1 if hinge else len(links), hinge is not None)
    if hinge:
        pos, quat = hinge.child_pose(
            motion.object_pos[:, 0], motion.object_quat[:, 0], motion.hinge_pos
        )
        motion = replace(
            motion,
            object_pos=np.stack([motion.object_pos[:, 0], pos], 1),
            object_quat=np.stack([motion.object_quat[:, 0], quat], 1),
        )
    supports = () if table_height is None else (_table(motion, table_height),)
    bodies = tuple(link.solid() for link in links)
    motion = label_contacts(motion, PosedHands(Rig(model, motion.sides)), bodies)
    path.parent.mkdir(parents=True, exist_ok=True)
    store_reference(Reference(motion, bodies, supports, hinge), path)
    return path


def _read_objects(files: list[Path], mass: float) -> tuple[list[Link], Hinge | None]:
    if not 1 <= len(files) <= MAX_BODIES:
        raise UserError(f"Give 1 to {MAX_BODIES} objects, not {len(files)}.")
    links, hinge = [], None
    for file in files:
        if not file.is_file():
            raise UserError(f"There is no mesh or URDF at {file}.")
        if file.suffix.lower() == ".urdf":
            some, hinge = read_urdf(file)
            links += some
        else:
            links.append(uniform_link(str(file), mass, load_mesh(file)))
        if hinge and len(files) > 1:
            raise UserError(f"{file} is articulated, so it must be the only object.")
    return links, hinge


def _read_motion(given: Arrays, fps: float, model: HandModel, roots: int, hinged: bool) -> Motion:
    sides = tuple(s for s in SIDES if any(f"{s}_{name}" in given for name in _OF_A_HAND))
    if not sides:
        raise UserError("Give at least one hand, such as right_keypoints.")
    if "hinge_pos" in given and not hinged:
        raise UserError("hinge_pos needs an articulated object, given as a URDF.")
    objects = (
        given.series("object_pos", roots, 3),
        given.quaternions("object_quat", roots),
        given.series("hinge_pos", 1) if hinged else np.zeros((given.frames, 0)),
    )
    hands = zip(*(_read_hand(given, side, model) for side in sides), strict=True)
    wrist_pos, wrist_quat, finger_pos = (np.stack(part, 1) for part in hands)
    no_slots = np.zeros((given.frames, len(sides), 0, 3))
    unlabelled = no_slots, no_slots, no_slots[..., 0]
    return Motion(
        float(fps),
        sides,
        model.spec.joints,
        (),
        wrist_pos,
        wrist_quat,
        finger_pos,
        *objects,
        *unlabelled,
    )


def _read_hand(given: Arrays, side: str, model: HandModel) -> tuple[np.ndarray, ...]:
    pos, quat, fingers, keypoints = (f"{side}_{name}" for name in _OF_A_HAND)
    if keypoints not in given:
        angles = given.series(fingers, len(model.spec.joints))
        return given.series(pos, 3), given.quaternions(quat), angles
    if fingers in given:
        raise UserError(f"Give {fingers} or {keypoints}, not both.")
    posed = pos in given or quat in given
    wrist = (given.series(pos, 3), given.quaternions(quat)) if posed else None
    return retarget(
        PosedHands(Rig(model, (side,))), given.series(keypoints, HUMAN_KEYPOINTS, 3), wrist
    )


def _table(motion: Motion, height: float) -> Support:
    if not math.isfinite(height):
        raise UserError(f"The table's height must be a number, not {height}.")
    low, high = motion.object_pos.min((0, 1))[:2], motion.object_pos.max((0, 1))[:2]
    pos, half_size = (
        np.append((low + high) / 2, height - 0.01),
        np.append((high - low) / 2 + 0.3, 0.01),
    )
    return Support(False, pos, np.array([1.0, 0, 0, 0]), half_size)
