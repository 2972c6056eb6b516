"""Makes a reference from plain arrays and meshes: read, check, retarget, fit, label, store."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from unilab_chord.fitting.footing import with_feet
from unilab_chord.fitting.motion import fit_motion
from unilab_chord.fitting.table import fit_table, given_table, stands_under
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.retargeting import retarget
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.capture import Capture, HumanHand
from unilab_chord.recordings.conventions import Conventions
from unilab_chord.recordings.given_objects import PerObject, given_objects
from unilab_chord.recordings.labelling import label_contacts
from unilab_chord.recordings.mistakes import NO_TOUCH
from unilab_chord.recordings.objects import Link
from unilab_chord.recordings.reading import read_arrays
from unilab_chord.recordings.scene_report import imported_scene
from unilab_chord.recordings.stored import is_reference, store_reference
from unilab_chord.reference import KEYPOINTS, Hinge, Motion, Reference
from unilab_core import UserError
from unilab_core.errors import notify
from unilab_core.files import user_path

_NO_MASS = (
    "{} has no mass, since it is a mesh. Give it in kg, with --mass after its --object, or as "
    "`mass` in clips.csv or `write_reference`."
)


def write_reference(
    path: Path | str,
    arrays: Mapping[str, ArrayLike],
    *,
    fps: float,
    objects: Path | str | Sequence[Path | str],
    mass: PerObject = None,
    table_height: float | None = None,
    hand_model: Path | str | None = None,
    units: str = "m",
    up: str = "z",
    quat: str | None = None,
    keypoint_order: str = "openpose",
    no_table: bool = False,
    fit: bool = True,
    friction: PerObject = None,
    table: Sequence[float] | None = None,
    start: int | None = None,
    end: int | None = None,
) -> Path:
    """Write an `.npz` file for `task.reference`, with contacts labelled from the geometry.

    It replaces an earlier reference at `path`, and no other file.

    `arrays` are in one world frame, with angles in radians and NaN where a frame was lost:

    - `object_pos`, (T, B, 3), and `object_quat`, (T, B, 4), for B `objects`;
    - `hinge_pos`, (T,), if the object is articulated; its pose is then its parent link's;
    - for each hand used, `right_` or `left_` before `wrist_pos`, (T, 3), `wrist_quat`, (T, 4),
      and `finger_pos`, (T, joints). `keypoints`, (T, 21, 3), can replace the last or all three.

    Only the frames from `start` to `end`, inclusive, are checked and kept. `units` (m, cm or mm)
    are those of the arrays and meshes; URDF files are in metres. `up` is z or y, and
    `keypoint_order` openpose or mano. `quat` is wxyz or xyzw, and may be left out where the
    recording itself shows that it is wxyz.

    An object is a URDF file, or a mesh, which needs a `mass` in kg. `friction`, by default 1, holds
    in its contacts with hands, table and ground. Each is one number for all objects, or a sequence
    with a number or None for each.

    The ground is at a height of 0. An object that rests above it needs `table_height`, always in
    metres, or `no_table`. The table is as large as the recording allows, unless `table` gives the x
    and y of its centre, its length and width, and optionally its yaw: in metres and radians, with
    z up. `fit` keeps the hands within their ranges, and out of objects and table.

    A likely mistake raises `UserError`. Doubts, and the scene that was made, are printed on
    standard error.
    """
    path = user_path(path)
    if path.suffix != ".npz":
        raise UserError(f"A reference's name must end in .npz, and {path} does not.")
    if path.exists() and not is_reference(path):
        raise UserError(f"{path} exists already, and is no reference. Choose another name.")
    model = HandModel.find(hand_model)
    files = [objects] if isinstance(objects, Path | str) else objects
    given = given_objects([user_path(file) for file in files], mass, friction)
    if table is not None and table_height is None:
        raise UserError("--table needs --table-height, for the height of its top.")
    slab = None if table is None or table_height is None else given_table(table, table_height)
    reading = read_arrays(
        arrays,
        Conventions(units, up, quat, keypoint_order),
        model,
        fps=fps,
        objects=given,
        table_height=table_height,
        no_table=no_table,
        start=start,
        end=end,
    )
    for finding in reading.findings:
        if not finding.stops:
            notify(finding.message)
    mistakes = [finding.message for finding in reading.findings if finding.stops]
    mistakes += [_NO_MASS.format(each.file) for each in given if each.lacks_mass]
    if mistakes:
        raise UserError("\n".join(mistakes))
    if first := reading.capture.start:
        notify(f"Frame {first} of the recording is frame 0 of the reference.")

    with ThreadPoolExecutor(1) as beside:  # Qhull lets go of the GIL
        solids = beside.map(Link.solid, reading.links)
        motion = _retargeted(reading.capture, reading.hinge, model)
        bodies = tuple(solids)
    reference = Reference(motion, bodies, (), reading.hinge)
    hands = PosedHands(Rig(model, motion.sides))
    if table_height is not None:
        reference = replace(
            reference, supports=(slab or fit_table(reference, table_height, hands),)
        )
    for line in imported_scene(reference, given, table_was_given=slab is not None):
        notify(line)
    if slab and not stands_under(slab, reference):
        notify("An object rests with its centre of mass beyond the edge of --table, and may fall.")
    if fit and table_height is not None:
        reference, feet = with_feet(reference, table_height)
        for body, height in feet.items():
            notify(
                f"Object {body} lies still in the recording, but its mesh would roll. Its "
                f"collision shape gets a flat foot, {1000 * height:g} mm high; --no-fit omits it."
            )
    if fit:
        motion = fit_motion(reference, model, reading.capture.keypoints())
    motion = label_contacts(motion, hands, reference.bodies)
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
    keypoints, none = capture.keypoints(), np.zeros((len(wrist_pos), KEYPOINTS, 3))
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
        keypoints=np.stack([keypoints.get(side, none) for side in capture.hands], 1),
    )
