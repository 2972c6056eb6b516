"""What a dataset keeps of each step, beside the observations and the action."""

from collections.abc import Callable

import torch
from torch import Tensor

from unilab_chord.control.wrists import FloatingWrists
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_core import TermContext


def joint_pos(runtime: TermContext, parts: Parts) -> Tensor:
    """Per hand: its wrist's position and quaternion, or its arm's angles; then its fingers'."""
    return torch.cat([parts.wrists.joint_pos, parts.fingers.pos.unflatten(1, (parts.hands, -1))], 2)


def joint_targets(runtime: TermContext, parts: Parts) -> Tensor:
    """Laid out as `joint_pos`, with the motors in place of the fingers."""
    motors = parts.servos.ctrl.unflatten(1, (parts.hands, -1))
    return torch.cat([parts.wrists.joint_targets, motors], 2)


def wrist_torque(runtime: TermContext, parts: Parts) -> Tensor:
    """What each floating wrist adds to its spring's torque, in N·m and in the palm's frame."""
    assert isinstance(parts.wrists, FloatingWrists)
    return parts.wrists.torque_ahead


def object_poses(runtime: TermContext, parts: Parts) -> Tensor:
    return torch.cat([parts.objects.pos_w, parts.objects.quat_w], -1)


def contact_forces(runtime: TermContext, parts: Parts) -> Tensor:
    """On each contact link from each body, in N and in the world."""
    return parts.contacts.force_w


def disturbance(runtime: TermContext, playback: Playback) -> Tensor:
    """The factor on the objects' mass and inertia, and that on every surface's friction."""
    return playback.mass_and_friction


def records_of(floating: bool) -> dict[str, Callable[..., Tensor]]:
    return {
        "observation.joint_pos": joint_pos,
        "observation.object_poses": object_poses,
        "observation.contact_forces": contact_forces,
        "control.mass_and_friction": disturbance,
        "control.joint_targets": joint_targets,
        **({"control.wrist_torque": wrist_torque} if floating else {}),
    }
