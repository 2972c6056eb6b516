"""What a viewer draws over the scene: the reference as ghosts, and its contacts beside ours."""

from collections.abc import Callable

import torch
from torch import Tensor

from unilab_chord.mdp.parts import parts
from unilab_chord.mdp.playback import playback
from unilab_chord.reference import Motion
from unilab_chord.scene import HINGE, body_name
from unilab_core import ManagerRuntime
from unilab_core.overlays import Ghost, Overlay, Points


def reference_hands(runtime: ManagerRuntime) -> Ghost:
    return Ghost(
        "hands", _joints(runtime, parts(runtime).reference.motion, playback(runtime).played)
    )


def planned_hands(runtime: ManagerRuntime) -> Ghost:
    """Where the plan has them before the coming step, for objects that lay as recorded."""
    joints = _joints(runtime, _performed(runtime), playback(runtime).frame)
    return Ghost("hands", joints, colour=(240, 170, 60))


def _joints(runtime: ManagerRuntime, motion: Motion, frames: Tensor) -> dict[str, Tensor]:
    rig, shown = parts(runtime).rig, frames.numpy(force=True)
    slides, balls, fingers = (
        torch.tensor(table[shown], dtype=torch.float32)
        for table in (motion.wrist_pos, motion.wrist_quat, motion.finger_pos)
    )
    values = (*slides.flatten(1).unbind(1), *balls.unbind(1), *fingers.flatten(1).unbind(1))
    return dict(zip(rig.slides + rig.balls + rig.fingers, values, strict=True))


def _performed(runtime: ManagerRuntime) -> Motion:
    plan = playback(runtime).plan
    return plan.motion if plan else parts(runtime).reference.motion


def reference_objects(runtime: ManagerRuntime) -> Ghost:
    reference, track, shown = (
        parts(runtime).reference,
        playback(runtime).track,
        playback(runtime).played,
    )
    poses = torch.cat([track.object_pos[shown], track.object_quat[shown]], -1)
    joints = {body_name(index): poses[:, index] for index in range(reference.roots)}
    hinge = {HINGE: track.hinge_pos[shown, 0]} if reference.hinge else {}
    return Ghost("objects", joints | hinge, colour=(90, 200, 120))


def demanded_contacts(runtime: ManagerRuntime) -> Points:
    motion, shown = _performed(runtime), playback(runtime).played.numpy(force=True)
    points, touching = motion.contact_pos[shown], motion.contact_body[shown] >= 0
    return Points(
        torch.tensor(points).flatten(1, 2), torch.tensor(touching).flatten(1), (40, 110, 255)
    )


def actual_contacts(runtime: ManagerRuntime) -> Points:
    sensor = runtime.scene.sensor("grasp")
    return Points(sensor.pos_w.flatten(1, 2), sensor.force_w.any(-1).flatten(1), (255, 60, 60))


OVERLAYS: dict[str, Callable[[ManagerRuntime], Overlay]] = {
    "Reference hands": reference_hands,
    "Reference objects": reference_objects,
    "Demanded contacts": demanded_contacts,
    "Actual contacts": actual_contacts,
}
PLANNED_OVERLAYS = OVERLAYS | {"Planned hands": planned_hands}
