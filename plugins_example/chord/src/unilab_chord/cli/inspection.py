"""What a reference holds, and what in it will hurt training."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

import mujoco
import numpy as np

from unilab_chord.builtin import BUILT_INS
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.limits import SOLVED_PENETRATION
from unilab_chord.physics.surfaces import Collisions
from unilab_chord.recordings.capture import Capture
from unilab_chord.recordings.conventions import Conventions
from unilab_chord.recordings.findings import in_frames
from unilab_chord.recordings.labelling import link_surfaces
from unilab_chord.recordings.loading import find_reference
from unilab_chord.recordings.mistakes import NO_TOUCH, likely_mistakes
from unilab_chord.recordings.objects import Shape
from unilab_chord.recordings.reading import Reading
from unilab_chord.recordings.recording import find_assets
from unilab_chord.recordings.resting import Setting
from unilab_chord.recordings.scene_report import hinge_dynamics, support_shape
from unilab_chord.reference import Motion, Reference, rotations
from unilab_chord.scene import HINGE, add_objects, add_stage, body_name

_PENETRATION, _OVER_RANGE, _REACH = 0.005, 0.02, 0.025
_SPEED, _SPIN = 3.0, 30.0
"""m/s and rad/s. A hand that holds something is seldom faster."""


def contents(name: str, reference: Reference, object_urdf: Path | None) -> Iterator[str]:
    motion, path = reference.motion, None if name in BUILT_INS else find_reference(name)
    yield f"Reference: {path or name}"
    yield f"Frames: {len(motion)} at {motion.fps:g} Hz, {(len(motion) - 1) / motion.fps:.2f} s"
    for side, touching in zip(motion.sides, np.transpose(motion.touching.any(2)), strict=True):
        yield f"{side.title()} hand: touches " + (
            in_frames(touching) if touching.any() else "nothing"
        )
    of_a_person = " and ".join(compress(motion.sides, motion.has_keypoints))
    yield f"Keypoints: {of_a_person or 'none'}"
    for index, body in enumerate(reference.bodies):
        size = " × ".join(f"{100 * extent:.1f}" for extent in np.ptp(body.vertices, axis=0))
        pieces = f"{len(body.hulls)} convex piece(s)"
        yield f"Body {index}: {body.mass:.3g} kg, {size} cm, {pieces}, friction {body.friction:g}"
    if reference.hinge:
        travel = f"{motion.hinge_pos.min():.2f} to {motion.hinge_pos.max():.2f} rad"
        yield f"Hinge: moves from {travel}; {hinge_dynamics(reference.hinge)}"
    yield f"Supports: {len(reference.supports) or 'none but the ground, at z = 0'}"
    for index, support in enumerate(reference.supports):
        yield f"Support {index}: {support_shape(support)}"
    if path and path.suffix != ".npz":
        assets = find_assets(path, object_urdf)
        yield from (
            f"Asset: {file}" for file in (*assets.urdfs, *assets.meshes, assets.support) if file
        )


def array_report(reading: Reading) -> Iterator[str]:
    """What importing plain arrays would say."""
    capture = reading.capture
    yield f"Frames: {len(capture.object_pos)} at {capture.fps:g} Hz"
    for side in capture.hands:
        kind = "keypoints" if side in capture.keypoints() else "robot joints"
        yield f"{side.title()} hand: {kind}"
    yield f"Objects: {capture.object_pos.shape[1]}"
    yield ""
    for finding in reading.findings:
        yield f"{'Import would stop' if finding.stops else 'Notice'}: {finding.message}"
    if not reading.findings:
        yield "No likely mistake was found."
    if not reading.links:
        yield "Add --object to check the mesh's size, the up axis and the need for --table-height."


def problems(reference: Reference, model: HandModel, self_collision: bool) -> Iterator[str]:
    """Frames are the recording's own, as `task.start_frame` takes them."""
    collisions = Collisions(self_collision, solid_supports=True, whole_objects=True)
    rig = Rig(model, reference.motion.sides, collisions=collisions)
    hands = PosedHands(rig)
    yield from _mistakes(reference, model)
    yield from _penetration(reference, rig)
    yield from _out_of_range(reference.motion, hands)
    yield from _jumps(reference.motion)
    yield from _out_of_reach(reference.motion, hands)


def _mistakes(reference: Reference, model: HandModel) -> Iterator[str]:
    shapes = [Shape(f"Body {i}", b.vertices, b.faces) for i, b in enumerate(reference.bodies)]
    tops = tuple(support.top for support in reference.supports)
    setting = Setting(model, shapes, reference.hinge, tops)
    for finding in likely_mistakes(Capture.of(reference), Conventions(), setting):
        yield f"{'Likely mistake' if finding.stops else 'Doubt'} in importing: {finding.message}"
    if not reference.motion.touching.any():
        yield NO_TOUCH


def _penetration(reference: Reference, rig: Rig) -> Iterator[str]:
    scene, motion = rig.mjspec.copy(), reference.motion
    add_objects(scene, reference, rig.collisions)
    add_stage(scene, reference.supports, rig.collisions)
    hands = PosedHands(rig, scene.compile())
    model, data = hands.model, hands.data
    owners = [model.body(body).name or "the ground or a support" for body in model.geom_bodyid]
    trees = model.body_rootid[model.geom_bodyid]
    limits = {"Penetration": _PENETRATION, "Self-penetration": SOLVED_PENETRATION}
    depths, pairs = np.zeros((2, len(motion))), [[""] * len(motion) for _ in limits]
    for frame in range(len(motion)):
        for root in range(reference.roots):
            pose = motion.object_pos[frame, root], motion.object_quat[frame, root]
            data.joint(body_name(root)).qpos = np.concatenate(pose)
        if reference.hinge:
            data.joint(HINGE).qpos = motion.hinge_pos[frame]
        hands.pose_at(motion, frame)
        mujoco.mj_collision(model, data)
        for geoms, gap in zip(data.contact.geom, data.contact.dist, strict=True):
            kind = int(trees[geoms[0]] == trees[geoms[1]])
            if -gap > depths[kind, frame]:
                depths[kind, frame] = -gap
                pairs[kind][frame] = " and ".join(owners[geom] for geom in geoms)
    for (title, limit), depth, culprits in zip(limits.items(), depths, pairs, strict=True):
        yield from _report(title, 1000 * depth, 1000 * limit, "mm", culprits)


def _out_of_range(motion: Motion, hands: PosedHands) -> Iterator[str]:
    lower, upper = hands.model.jnt_range[hands.fingers.ravel()].T
    angles = motion.finger_pos.reshape(len(motion), -1)
    excess = np.maximum(lower - angles, angles - upper)
    yield from _report_worst("Joints out of range", excess, _OVER_RANGE, "rad", hands.rig.fingers)


def _jumps(motion: Motion) -> Iterator[str]:
    def per_second(change: np.ndarray) -> np.ndarray:
        return motion.fps * np.pad(change.reshape(len(motion) - 1, -1), ((1, 0), (0, 0)))

    bodies = [body_name(index) for index in range(motion.object_pos.shape[1])]
    names = [*(f"{side} wrist" for side in motion.sides), *bodies]
    pos = np.concatenate([motion.wrist_pos, motion.object_pos], 1)
    quat = np.concatenate([motion.wrist_quat, motion.object_quat], 1)
    moves = np.linalg.norm(np.diff(pos, axis=0), axis=-1)
    yield from _report_worst("Jumps in position", per_second(moves), _SPEED, "m/s", names)
    turns = (
        rotations(quat[:-1].reshape(-1, 4)).inv() * rotations(quat[1:].reshape(-1, 4))
    ).magnitude()
    spins = np.hstack([per_second(turns), per_second(np.abs(np.diff(motion.finger_pos, axis=0)))])
    joints = [f"{side}_{joint}" for side in motion.sides for joint in motion.joints]
    yield from _report_worst("Jumps in angle", spins, _SPIN, "rad/s", names + joints)


def _out_of_reach(motion: Motion, hands: PosedHands) -> Iterator[str]:
    surfaces = link_surfaces(hands, np.arange(hands.model.nbody))
    gaps, links = np.zeros(len(motion)), [""] * len(motion)
    for frame in np.flatnonzero(motion.touching.any((1, 2))).tolist():
        hands.pose_at(motion, frame)
        touching = motion.contact_body[frame] >= 0
        bodies = hands.slot_bodies(motion, frame)[touching]
        offsets = (
            hands.points_w(bodies[:, None], surfaces[bodies])
            - motion.contact_pos[frame, touching, None]
        )
        each = np.linalg.norm(offsets, axis=-1).min(1)
        gaps[frame], links[frame] = each.max(), hands.model.body(bodies[each.argmax()]).name
    yield from _report("Demanded contacts out of reach", 100 * gaps, 100 * _REACH, "cm", links)


def _report_worst(
    title: str, values: np.ndarray, limit: float, unit: str, names: Sequence[str]
) -> Iterator[str]:
    """`values` is (frames, names)."""
    return _report(title, values.max(1), limit, unit, [names[i] for i in values.argmax(1)])


def _report(
    title: str, values: np.ndarray, limit: float, unit: str, culprits: Sequence[str]
) -> Iterator[str]:
    if (values > limit).any():
        worst = int(values.argmax())
        yield (
            f"{title}: over {limit:g} {unit} {in_frames(values > limit)}. "
            f"Worst: {values[worst]:.3g} {unit} at frame {worst}, {culprits[worst]}."
        )
