"""What a viewer draws over the scene: the reference as ghosts, and its contacts beside ours."""

from collections.abc import Callable

import torch
from torch import Tensor

from unilab_chord.hands.rig import Rig
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.reference import Motion
from unilab_chord.scene import HINGE, body_name
from unilab_core import TermContext
from unilab_core.overlays import Ghost, Overlay, Points


def reference_hands(runtime: TermContext, parts: Parts, playback: Playback) -> Ghost:
    return Ghost("hands", _joints(parts.rig, parts.reference.motion, playback.played))


def planned_hands(runtime: TermContext, parts: Parts, playback: Playback) -> Ghost:
    """Where the plan has them before the coming step, for objects that lay as recorded."""
    joints = _joints(parts.rig, _performed(parts, playback), playback.frame)
    return Ghost("hands", joints, colour=(240, 170, 60))


def _joints(rig: Rig, motion: Motion, frames: Tensor) -> dict[str, Tensor]:
    shown = frames.numpy(force=True)
    slides, balls, fingers = (
        torch.tensor(table[shown], dtype=torch.float32)
        for table in (motion.wrist_pos, motion.wrist_quat, motion.finger_pos)
    )
    values = (*slides.flatten(1).unbind(1), *balls.unbind(1), *fingers.flatten(1).unbind(1))
    return dict(zip(rig.slides + rig.balls + rig.fingers, values, strict=True))


def _performed(parts: Parts, playback: Playback) -> Motion:
    return playback.plan.motion if playback.plan else parts.reference.motion


def reference_objects(runtime: TermContext, parts: Parts, playback: Playback) -> Ghost:
    track, shown = playback.track, playback.played
    poses = torch.cat([track.object_pos[shown], track.object_quat[shown]], -1)
    joints = {body_name(index): poses[:, index] for index in range(parts.reference.roots)}
    hinge = {HINGE: track.hinge_pos[shown, 0]} if parts.reference.hinge else {}
    return Ghost("objects", joints | hinge, colour=(90, 200, 120))


def demanded_contacts(runtime: TermContext, parts: Parts, playback: Playback) -> Points:
    motion, shown = _performed(parts, playback), playback.played.numpy(force=True)
    points = torch.tensor(motion.contact_pos[shown])  # (num_envs, hands, slots, 3)
    touching = torch.tensor(motion.contact_body[shown] >= 0)
    return Points(points.flatten(1, 2), touching.flatten(1), (40, 110, 255))


def actual_contacts(runtime: TermContext, parts: Parts) -> Points:
    points = parts.contacts.pos_w  # (num_envs, links, bodies, 3)
    touching = parts.contacts.force_w.any(-1)
    return Points(points.flatten(1, 2), touching.flatten(1), (255, 60, 60))


OVERLAYS: dict[str, Callable[..., Overlay]] = {
    "Reference hands": reference_hands,
    "Reference objects": reference_objects,
    "Demanded contacts": demanded_contacts,
    "Actual contacts": actual_contacts,
}
PLANNED_OVERLAYS = OVERLAYS | {"Planned hands": planned_hands}
