"""What a viewer draws over the scene: the reference as ghosts, and its contacts beside ours."""

from collections.abc import Callable

import torch

from unilab_chord.mdp.parts import parts
from unilab_chord.mdp.playback import playback
from unilab_chord.scene import HINGE, body_name
from unilab_core import ManagerRuntime
from unilab_core.overlays import Ghost, Overlay, Points


def reference_hands(runtime: ManagerRuntime) -> Ghost:
    rig, shown = parts(runtime).rig, playback(runtime).played
    track = playback(runtime).track
    tables = track.wrist_pos.flatten(1), track.wrist_quat, track.finger_pos.flatten(1)
    values = [joint for table in tables for joint in table[shown].unbind(1)]
    return Ghost("hands", dict(zip(rig.slides + rig.balls + rig.fingers, values, strict=True)))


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
    motion, shown = parts(runtime).reference.motion, playback(runtime).played.numpy(force=True)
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
