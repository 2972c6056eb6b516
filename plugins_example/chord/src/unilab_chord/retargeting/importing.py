"""Makes a reference from plain arrays and meshes: read, check, retarget, refine, label, save."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from unilab_chord.hands.kinematics import HandKinematics, retarget
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.arrays import Capture, Conventions, HumanHand
from unilab_chord.recordings.checks import NO_TOUCH, CheckedCapture, read_arrays
from unilab_chord.recordings.clips import find_npz_files
from unilab_chord.recordings.contacts import label_contacts
from unilab_chord.recordings.cutting import describe_cuts, find_cuts
from unilab_chord.recordings.objects import ObjectLink, ObjectOptions, PerObject, object_options
from unilab_chord.recordings.storage import is_reference, save_reference
from unilab_chord.retargeting.solver import refine_motion
from unilab_chord.retargeting.table import (
    add_flat_feet,
    fit_table,
    make_table,
    supports_resting_objects,
)
from unilab_chord.scene.assets import is_urdf
from unilab_chord.scene.building import HINGE_ARMATURE
from unilab_chord.scene.geometry import as_rotation
from unilab_chord.scene.reference import NUM_KEYPOINTS, Hinge, Motion, Reference, Support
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
    object_units: str | None = None,
    mesh_units: str | None = None,
    split: bool = False,
    name: str | None = None,
) -> Path:
    """Write an `.npz` file for `task.reference`, with contacts labelled from the geometry.

    It returns `path`, and replaces an earlier reference there but no other file.

    With `split`, `path` is a folder for `task.references`. The take is cut where its objects rest,
    and each manipulation is written as `NAME_0123.npz`, by its first frame. `name` is by default
    the folder's. The cuts share one table.

    `arrays` are in one world frame, with angles in radians and NaN where a frame was lost:

    - `object_pos`, (T, B, 3), and `object_quat`, (T, B, 4), for B `objects`. `object_rotvec`,
      (T, B, 3), can replace the second, and object-to-world `object_pose`, (T, B, 4, 4), both;
    - `hinge_pos`, (T,), if the object is articulated; its pose is then its parent link's;
    - for each hand used, `right_` or `left_` before `wrist_pos`, (T, 3), `wrist_quat`, (T, 4),
      and `finger_pos`, (T, joints). `keypoints`, (T, 21, 3), can replace the last or all three.

    Only the frames from `start` to `end`, inclusive, are checked and kept. `units` (m, cm or mm)
    are those of the arrays and meshes, unless `object_units` gives those of the objects' positions
    or `mesh_units` those of the meshes; URDF files are in metres. `up` is z or y, and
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
    if split:
        name = _name_of_cuts(path, name)
    elif name is not None:
        raise UserError("`name` is for the cuts of `split=True`.")
    else:
        _require_replaceable(path)
    model = HandModel.find(hand_model)
    files = [objects] if isinstance(objects, Path | str) else objects
    given = object_options([user_path(file) for file in files], mass, friction)
    if table is not None and table_height is None:
        raise UserError("--table needs --table-height, for the height of its top.")
    slab = None if table is None or table_height is None else make_table(table, table_height)
    checked = read_arrays(
        arrays,
        Conventions(units, up, quat, keypoint_order, object_units, mesh_units),
        model,
        fps=fps,
        objects=given,
        table_height=table_height,
        no_table=no_table,
        start=start,
        end=end,
    )
    for finding in checked.findings:
        if not finding.fatal:
            notify(finding.message)
    mistakes = [finding.message for finding in checked.findings if finding.fatal]
    mistakes += [_NO_MASS.format(each.file) for each in given if each.lacks_mass]
    if mistakes:
        raise UserError("\n".join(mistakes))
    first = checked.capture.start
    if first and not split:
        notify(f"Frame {first} of the recording is frame 0 of the reference.")
    spans = _spans_of_cuts(checked, path, name) if name else {path: (0, None)}

    with ThreadPoolExecutor(1) as executor:  # Qhull releases the GIL.
        decomposed = executor.map(ObjectLink.to_rigid_body, checked.links)
        motion = _retarget_capture(checked.capture, checked.hinge, model)
        bodies = tuple(decomposed)
    reference = Reference(motion, bodies, (), checked.hinge)
    hands = HandKinematics(Rig(model, motion.sides))
    if table_height is not None:
        reference = replace(
            reference, supports=(slab or fit_table(reference, table_height, hands),)
        )
    for line in _describe_scene(reference, given, table_was_given=slab is not None):
        notify(line)
    if slab and not supports_resting_objects(slab, reference):
        notify("An object rests with its centre of mass beyond the edge of --table, and may fall.")
    for file, span in spans.items():
        clip = replace(reference, motion=motion.between(*span))
        where = f"{file.name}: " if split else ""
        if fit:
            frames = slice(span[0], span[0] + len(clip.motion))
            keypoints = {side: at[frames] for side, at in checked.capture.keypoints().items()}
            clip = _fitted(clip, model, keypoints, table_height, where)
        clip = replace(clip, motion=label_contacts(clip.motion, hands, clip.bodies))
        if not clip.motion.touching.any():
            notify(where + NO_TOUCH)
        file.parent.mkdir(parents=True, exist_ok=True)
        save_reference(clip, file)
    if split and (others := [file.name for file in find_npz_files(path) if file not in spans]):
        notify(f"{path} also holds {', '.join(others)}, which training on it would use.")
    return path


def _require_replaceable(path: Path) -> None:
    if path.suffix != ".npz":
        raise UserError(f"A reference's name must end in .npz, and {path} does not.")
    if path.exists() and not is_reference(path):
        raise UserError(f"{path} exists already, and is no reference. Choose another name.")


def _name_of_cuts(folder: Path, name: str | None) -> str:
    if folder.suffix.lower() == ".npz" or folder.is_file():
        raise UserError(f"--split writes several references, so give it a folder, not {folder}.")
    name = folder.resolve().name if name is None else name
    if not name or name.startswith(".") or Path(name).name != name:
        raise UserError(f"The cuts' `name` must suit a visible file, and {name!r} does not.")
    return name


def _spans_of_cuts(
    checked: CheckedCapture, folder: Path, name: str
) -> dict[Path, tuple[int, int | None]]:
    """Announce the cuts, and return the capture's first and last frame for each one's file."""
    cuts, start = find_cuts(checked), checked.capture.start
    for line in describe_cuts(cuts, checked):
        notify(line)
    files = [folder / f"{name}_{cut.first:04d}.npz" for cut in cuts]
    for file in files:
        _require_replaceable(file)
    return {f: (cut.first - start, cut.last - start) for f, cut in zip(files, cuts, strict=True)}


def _fitted(
    reference: Reference,
    model: HandModel,
    keypoints: dict[str, np.ndarray],
    table_height: float | None,
    where: str,
) -> Reference:
    """Steady the objects on the table, and refine the hands. Notices begin with `where`."""
    if table_height is not None:
        reference, feet = add_flat_feet(reference, table_height)
        for body, height in feet.items():
            notify(
                f"{where}Object {body} lies still in the recording, but its mesh would roll. Its "
                f"collision shape gets a flat foot, {1000 * height:g} mm high; --no-fit omits it."
            )
    return replace(reference, motion=refine_motion(reference, model, keypoints))


def _retarget_capture(capture: Capture, hinge: Hinge | None, model: HandModel) -> Motion:
    """Return the capture as the robot's motion, with no contact slots yet."""
    hands = [
        retarget(HandKinematics(Rig(model, (side,))), hand.keypoints, hand.wrist)
        if isinstance(hand, HumanHand)
        else (hand.wrist_pos, hand.wrist_quat, hand.finger_pos)
        for side, hand in capture.hands.items()
    ]
    wrist_pos, wrist_quat, finger_pos = (np.stack(part, 1) for part in zip(*hands, strict=True))
    no_slots = np.zeros((len(wrist_pos), len(hands), 0, 3))
    keypoints, no_keypoints = capture.keypoints(), np.zeros((len(wrist_pos), NUM_KEYPOINTS, 3))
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
        keypoints=np.stack([keypoints.get(side, no_keypoints) for side in capture.hands], 1),
    )


def _describe_scene(
    reference: Reference, objects: Sequence[ObjectOptions], table_was_given: bool
) -> Iterator[str]:
    """Yield a line for each object, the hinge and the table, saying what was assumed."""
    for index, given in enumerate(objects):
        bodies = reference.bodies if reference.hinge else reference.bodies[index : index + 1]
        mass = " + ".join(f"{body.mass:.4g}" for body in bodies)
        source = " by its URDF" if is_urdf(given.file) else ""
        assumed = " (the default; --friction sets it)" if given.friction is None else ""
        friction = f"friction {bodies[0].friction:g}{assumed}"
        yield f"Object {index}, {given.file.name}: {mass} kg{source}, {friction}."
    if reference.hinge:
        yield (
            f"Hinge: {describe_hinge(reference.hinge)}. The armature is added to every hinge, "
            "since MuJoCo's dry friction lets a light lid creep without it."
        )
    for table in reference.supports:
        how = "as given" if table_was_given else "sized from the recording; --table sets it"
        yield f"Table: {describe_support(table)} ({how})."
    if not reference.supports:
        yield "Table: none. The ground is at a height of 0."


def describe_hinge(hinge: Hinge) -> str:
    return (
        f"friction {hinge.friction:g} N·m, damping {hinge.damping:g} N·m·s/rad, "
        f"armature {HINGE_ARMATURE:g} kg·m²"
    )


def describe_support(support: Support) -> str:
    """Describe a support by the numbers that `--table` and `--table-height` take."""
    (x, y), (length, width) = support.pos[:2].round(3) + 0.0, 2 * support.half_size[:2]
    place = f"centred at ({x:.3f}, {y:.3f}), top at {support.top:.4g} m"
    if support.round:
        return f"{width:.3f} m across, {place}"
    along = as_rotation(support.quat).as_matrix()[:, 0]
    return f"{length:.3f} × {width:.3f} m, yaw {np.arctan2(along[1], along[0]):.3f} rad, {place}"
