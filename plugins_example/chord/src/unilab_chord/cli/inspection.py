"""`unilab-chord inspect`: what a reference holds, and what in it will hurt training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import mujoco
import numpy as np

from unilab_chord.control.criteria import SOLVED_PENETRATION
from unilab_chord.hands.arms import ArmModel
from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.arrays import Capture, Conventions
from unilab_chord.recordings.builtin import BUILT_INS
from unilab_chord.recordings.checks import NO_TOUCH, CheckedCapture, check_capture
from unilab_chord.recordings.clips import ReferenceClip, find_reference
from unilab_chord.recordings.contacts import link_surfaces
from unilab_chord.recordings.cutting import describe_cuts, find_cuts
from unilab_chord.recordings.parquet import find_assets
from unilab_chord.recordings.resting import CheckContext, NamedMesh
from unilab_chord.retargeting.arm_placement import REACH_TOLERANCE, place_arms
from unilab_chord.retargeting.importing import describe_hinge, describe_support
from unilab_chord.scene.building import Collisions, add_objects, add_stage, body_name, pose_objects
from unilab_chord.scene.geometry import as_rotation
from unilab_chord.scene.reference import Motion, Reference, in_frames

_MAX_PENETRATION, _MAX_RANGE_EXCESS, _MAX_CONTACT_GAP = 0.005, 0.02, 0.025
_MAX_SPEED, _MAX_SPIN = 3.0, 30.0
"""A hand that holds something is seldom faster than these m/s and rad/s."""


def describe_reference(name: str, reference: Reference, object_urdf: Path | None) -> Iterator[str]:
    """Yield the lines that describe the reference that `name` stands for."""
    motion, path = reference.motion, None if name in BUILT_INS else find_reference(name)
    yield f"Reference: {path or name}"
    yield f"Frames: {len(motion)} at {motion.fps:g} Hz, {(len(motion) - 1) / motion.fps:.2f} s"
    for side, touching in zip(motion.sides, np.transpose(motion.touching.any(2)), strict=True):
        when = in_frames(touching) if touching.any() else "nothing"
        yield f"{side.title()} hand: touches {when}"
    with_keypoints = " and ".join(compress(motion.sides, motion.has_keypoints))
    yield f"Keypoints: {with_keypoints or 'none'}"
    for index, body in enumerate(reference.bodies):
        size = " × ".join(f"{100 * extent:.1f}" for extent in np.ptp(body.vertices, axis=0))
        pieces = f"{len(body.hulls)} convex piece(s)"
        yield f"Body {index}: {body.mass:.3g} kg, {size} cm, {pieces}, friction {body.friction:g}"
    if reference.hinge:
        travel = f"{motion.hinge_pos.min():.2f} to {motion.hinge_pos.max():.2f} rad"
        yield f"Hinge: moves from {travel}; {describe_hinge(reference.hinge)}"
    yield f"Supports: {len(reference.supports) or 'none but the ground, at z = 0'}"
    for index, support in enumerate(reference.supports):
        yield f"Support {index}: {describe_support(support)}"
    if path and path.suffix != ".npz":
        assets = find_assets(path, object_urdf)
        yield from (
            f"Asset: {file}" for file in (*assets.urdfs, *assets.meshes, assets.support) if file
        )


def describe_arrays(checked: CheckedCapture, split: bool) -> Iterator[str]:
    """Yield what importing plain arrays would say."""
    capture = checked.capture
    yield f"Frames: {len(capture.object_pos)} at {capture.fps:g} Hz"
    for side in capture.hands:
        kind = "keypoints" if side in capture.keypoints() else "robot joints"
        yield f"{side.title()} hand: {kind}"
    yield f"Objects: {capture.object_pos.shape[1]}"
    yield ""
    for finding in checked.findings:
        yield f"{'Import would stop' if finding.fatal else 'Notice'}: {finding.message}"
    if not checked.findings:
        yield "No likely mistake was found."
    if not checked.links:
        yield "Add --object to check the mesh's size, the up axis and the need for --table-height."
    elif split and not any(finding.fatal for finding in checked.findings):
        yield from describe_cuts(find_cuts(checked), checked)


def find_problems(reference: Reference, model: HandModel, self_collision: bool) -> Iterator[str]:
    """Yield what will hurt training, in the recording's own frames."""
    collisions = Collisions(self_collision, solid_supports=True, exact_object_hulls=True)
    rig = Rig(model, reference.motion.sides, collisions=collisions)
    hands = HandKinematics(rig)
    yield from _import_mistakes(reference, model)
    yield from _penetration(reference, rig)
    yield from _out_of_range(reference.motion, hands)
    yield from _jumps(reference.motion)
    yield from _out_of_reach(reference.motion, hands)


def _import_mistakes(reference: Reference, model: HandModel) -> Iterator[str]:
    shapes = [NamedMesh(f"Body {i}", b.vertices, b.faces) for i, b in enumerate(reference.bodies)]
    tops = tuple(support.top for support in reference.supports)
    context = CheckContext(model, shapes, reference.hinge, tops)
    for finding in check_capture(Capture.from_reference(reference), Conventions(), context):
        yield f"{'Likely mistake' if finding.fatal else 'Doubt'} in importing: {finding.message}"
    if not reference.motion.touching.any():
        yield NO_TOUCH


def _penetration(reference: Reference, rig: Rig) -> Iterator[str]:
    scene, motion = rig.mjspec.copy(), reference.motion
    add_objects(scene, reference, rig.collisions)
    add_stage(scene, reference.supports, rig.collisions)
    hands = HandKinematics(rig, scene.compile())
    model, data = hands.model, hands.data
    owners = [model.body(body).name or "the ground or a support" for body in model.geom_bodyid]
    trees = model.body_rootid[model.geom_bodyid]
    limits = {"Penetration": _MAX_PENETRATION, "Self-penetration": SOLVED_PENETRATION}
    depths, pairs = np.zeros((2, len(motion))), [[""] * len(motion) for _ in limits]
    for frame in range(len(motion)):
        pose_objects(data, motion, frame)
        hands.set_frame(motion, frame)
        mujoco.mj_collision(model, data)
        for geoms, gap in zip(data.contact.geom, data.contact.dist, strict=True):
            kind = int(trees[geoms[0]] == trees[geoms[1]])
            if -gap > depths[kind, frame]:
                depths[kind, frame] = -gap
                pairs[kind][frame] = " and ".join(owners[geom] for geom in geoms)
    for (title, limit), depth, culprits in zip(limits.items(), depths, pairs, strict=True):
        yield from _report(title, 1000 * depth, 1000 * limit, "mm", culprits)


def _out_of_range(motion: Motion, hands: HandKinematics) -> Iterator[str]:
    lower, upper = hands.model.jnt_range[hands.fingers.ravel()].T
    angles = motion.finger_pos.reshape(len(motion), -1)
    excess = np.maximum(lower - angles, angles - upper)
    yield from _report_worst(
        "Joints out of range", excess, _MAX_RANGE_EXCESS, "rad", hands.rig.fingers
    )


def _jumps(motion: Motion) -> Iterator[str]:
    def per_second(change: np.ndarray) -> np.ndarray:
        return motion.fps * np.pad(change.reshape(len(motion) - 1, -1), ((1, 0), (0, 0)))

    bodies = [body_name(index) for index in range(motion.object_pos.shape[1])]
    names = [*(f"{side} wrist" for side in motion.sides), *bodies]
    pos = np.concatenate([motion.wrist_pos, motion.object_pos], 1)
    quat = np.concatenate([motion.wrist_quat, motion.object_quat], 1)
    moves = np.linalg.norm(np.diff(pos, axis=0), axis=-1)
    yield from _report_worst("Jumps in position", per_second(moves), _MAX_SPEED, "m/s", names)
    turns = (
        as_rotation(quat[:-1].reshape(-1, 4)).inv() * as_rotation(quat[1:].reshape(-1, 4))
    ).magnitude()
    spins = np.hstack([per_second(turns), per_second(np.abs(np.diff(motion.finger_pos, axis=0)))])
    joints = [f"{side}_{joint}" for side in motion.sides for joint in motion.joints]
    yield from _report_worst("Jumps in angle", spins, _MAX_SPIN, "rad/s", names + joints)


def _out_of_reach(motion: Motion, hands: HandKinematics) -> Iterator[str]:
    surfaces = link_surfaces(hands, np.arange(hands.model.nbody))
    gaps, links = np.zeros(len(motion)), [""] * len(motion)
    for frame in np.flatnonzero(motion.touching.any((1, 2))).tolist():
        hands.set_frame(motion, frame)
        touching = motion.contact_body[frame] >= 0
        bodies = hands.slot_bodies(motion, frame)[touching]
        offsets = (
            hands.points_w(bodies[:, None], surfaces[bodies])
            - motion.contact_pos[frame, touching, None]
        )
        each = np.linalg.norm(offsets, axis=-1).min(1)
        gaps[frame], links[frame] = each.max(), hands.model.body(bodies[each.argmax()]).name
    yield from _report(
        "Demanded contacts out of reach", 100 * gaps, 100 * _MAX_CONTACT_GAP, "cm", links
    )


def _report_worst(
    title: str, values: np.ndarray, limit: float, normalize: str, names: Sequence[str]
) -> Iterator[str]:
    """Report the worst of several (frames, names) series."""
    return _report(title, values.max(1), limit, normalize, [names[i] for i in values.argmax(1)])


def _report(
    title: str, values: np.ndarray, limit: float, normalize: str, culprits: Sequence[str]
) -> Iterator[str]:
    """Yield a line if any of the (frames,) `values` is over the limit."""
    if (values > limit).any():
        worst = int(values.argmax())
        yield (
            f"{title}: over {limit:g} {normalize} {in_frames(values > limit)}. "
            f"Worst: {values[worst]:.3g} {normalize} at frame {worst}, {culprits[worst]}."
        )


def describe_reach(clip: ReferenceClip, arm: ArmModel) -> Iterator[str]:
    """Yield where the arms would stand, and the recording's frames that they cannot reach."""
    whole = clip.whole
    if clip.rig.sides != whole.motion.sides:
        whole = replace(whole, motion=whole.motion.without_idle_hand())
    placement = place_arms(replace(clip, reference=whole))
    numbers = ",".join(f"{number:g}" for number in placement.bases.ravel())
    how = "as given" if clip.cfg.arm_base else "as found"
    yield f"Arm: {', '.join(arm.joints)}, with the hand on {arm.flange.name} (task.arm_flange)"
    yield f"Arm: stands at task.arm_base=[{numbers}], {how}"
    for side, errors in zip(whole.motion.sides, placement.errors.swapaxes(0, 1), strict=True):
        if (beyond := (errors > REACH_TOLERANCE).any(1)).any():
            worst = int((errors / REACH_TOLERANCE).max(1).argmax())
            yield (
                f"{side.title()} wrist out of the arm's reach {in_frames(beyond)}. Worst: "
                f"{100 * errors[worst, 0]:.1f} cm and {errors[worst, 1]:.2f} rad at frame {worst}."
            )
        else:
            yield f"The arm reaches the {side} wrist in every frame."
