"""Makes a reference from plain arrays and meshes: read, check, retarget, fit, label, store."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from unilab_chord.fitting.footing import with_feet
from unilab_chord.fitting.motion import fit_motion
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.retargeting import retarget
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.capture import Capture, HumanHand
from unilab_chord.recordings.conventions import Conventions
from unilab_chord.recordings.labelling import label_contacts
from unilab_chord.recordings.mistakes import NO_TOUCH
from unilab_chord.recordings.objects import Link
from unilab_chord.recordings.reading import read_arrays
from unilab_chord.recordings.stored import store_reference
from unilab_chord.reference import Hinge, Motion, Reference, Support
from unilab_core import UserError
from unilab_core.paths import user_path
from unilab_core.terminal import notify


def write_reference(
    path: Path | str,
    arrays: Mapping[str, ArrayLike],
    *,
    fps: float,
    objects: Path | str | Sequence[Path | str],
    mass: float = 0.3,
    table_height: float | None = None,
    hand_model: Path | str | None = None,
    units: str = "m",
    up: str = "z",
    quat: str = "wxyz",
    keypoint_order: str = "openpose",
    no_table: bool = False,
    fit: bool = True,
) -> Path:
    """Write an `.npz` file for `task.reference`, with contacts labelled from the geometry.

    `arrays` are in one world frame, with angles in radians and NaN where a frame was lost:

    - `object_pos`, (T, B, 3), and `object_quat`, (T, B, 4), for B `objects`;
    - `hinge_pos`, (T,), if the object is articulated; its pose is then its parent link's;
    - for each hand used, `right_` or `left_` before `wrist_pos`, (T, 3), `wrist_quat`, (T, 4),
      and `finger_pos`, (T, joints). `keypoints`, (T, 21, 3), can replace the last or all three.

    An object is a URDF file, or a mesh that weighs `mass` kg. `units` (m, cm or mm) are those of
    the arrays and meshes; URDF files are in metres. `up` is z or y, `quat` wxyz or xyzw, and
    `keypoint_order` openpose or mano.

    The ground is at a height of 0. An object that rests above it needs `table_height`, always in
    metres, or `no_table`. `fit` keeps the hands within their ranges, and out of objects and table.

    A likely mistake raises `UserError`, and a doubt is printed on standard error.
    """
    path = user_path(path)
    if path.suffix != ".npz":
        raise UserError(f"A reference's name must end in .npz, and {path} does not.")
    model = HandModel.find(hand_model)
    files = [objects] if isinstance(objects, Path | str) else objects
    reading = read_arrays(
        arrays,
        Conventions(units, up, quat, keypoint_order),
        model,
        fps=fps,
        files=[user_path(file) for file in files],
        mass=mass,
        table_height=table_height,
        no_table=no_table,
    )
    for finding in reading.findings:
        if not finding.stops:
            notify(finding.message)
    if mistakes := [finding.message for finding in reading.findings if finding.stops]:
        raise UserError("\n".join(mistakes))

    with ThreadPoolExecutor(1) as beside:  # Qhull lets go of the GIL
        solids = beside.map(Link.solid, reading.links)
        motion = _retargeted(reading.capture, reading.hinge, model)
        bodies = tuple(solids)
    supports = () if table_height is None else (_table(motion, table_height),)
    reference = Reference(motion, bodies, supports, reading.hinge)
    if fit and table_height is not None:
        reference, feet = with_feet(reference, table_height)
        for body, height in feet.items():
            notify(
                f"Object {body} lies still in the recording, but its mesh would roll. Its "
                f"collision shape gets a flat foot, {1000 * height:g} mm high; --no-fit omits it."
            )
    if fit:
        motion = fit_motion(reference, model, reading.capture.keypoints())
    motion = label_contacts(motion, PosedHands(Rig(model, motion.sides)), reference.bodies)
    if not motion.touching.any():
        notify(NO_TOUCH)
    path.parent.mkdir(parents=True, exist_ok=True)
    store_reference(replace(reference, motion=motion), path)
    return path


def _retargeted(capture: Capture, hinge: Hinge | None, model: HandModel) -> Motion:
    """With no contact slots yet."""
    hands = [
        retarget(PosedHands(Rig(model, (side,))), hand.keypoints, hand.wrist)
        if isinstance(hand, HumanHand)
        else (hand.wrist_pos, hand.wrist_quat, hand.finger_pos)
        for side, hand in capture.hands.items()
    ]
    wrist_pos, wrist_quat, finger_pos = (np.stack(part, 1) for part in zip(*hands, strict=True))
    no_slots = np.zeros((len(wrist_pos), len(hands), 0, 3))
    return Motion(
        capture.fps,
        tuple(capture.hands),
        model.spec.joints,
        (),
        wrist_pos,
        wrist_quat,
        finger_pos,
        *capture.body_poses(hinge),
        capture.hinge_pos,
        contact_pos=no_slots,
        contact_normal=no_slots,
        contact_body=no_slots[..., 0],
    )


def _table(motion: Motion, height: float) -> Support:
    low, high = motion.object_pos.min((0, 1))[:2], motion.object_pos.max((0, 1))[:2]
    pos, half_size = (
        np.append((low + high) / 2, height - 0.01),
        np.append((high - low) / 2 + 0.3, 0.01),
    )
    return Support(False, pos, np.array([1.0, 0, 0, 0]), half_size)
