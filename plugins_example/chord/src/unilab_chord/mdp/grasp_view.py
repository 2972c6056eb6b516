"""What a policy sees in the `grasp` interface: per hand, how its grasp is faring.

Most are sizes: a shift's length and its upward part, in 2 cm, and a turn's angle, in 0.2 rad.
Nothing says which clip it is, or which way it faces, so what is learned on one holds for others.
"""

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.mdp.departures import off_the_recording, slipped, wrist_off_the_plan
from unilab_chord.mdp.following import OffsetAction
from unilab_chord.mdp.observations import last_action
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_core import TermContext
from unilab_core.spatial import rotate

METRES, RADIANS, MOST = 0.02, 0.2, 5.0
_DRIFT_SECONDS = 0.1


def object_error(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    return sizes(off_the_recording(parts, playback))


def slip(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    return sizes(slipped(parts, playback))


def object_drift(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """How far the object would leave the plan's motion in 0.1 s."""
    starts, rows, free = playback.starts, playback.row, len(parts.roots)
    spin_w = rotate(starts.object_quat[rows, :free], starts.object_ang_vel_b[rows, :free])
    planned = torch.cat([starts.object_lin_vel_w[rows, :free], spin_w], -1)
    actual = torch.cat([parts.root_bodies.lin_vel_w, parts.root_bodies.ang_vel_w], -1)
    return sizes(_DRIFT_SECONDS * playback.now.held[..., :free] @ (actual - planned))


def wrist_sag(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    return sizes(wrist_off_the_plan(parts, playback))


def wrist_leeway(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """From the recorded wrist, in 0.1 m. An episode fails at 1.5."""
    return vector_norm(parts.palms.pos_w - playback.now.recorded_wrist_pos, dim=-1) / 0.1


def finger_give(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """How far the motors are from the plan's, and how much of that is against its squeeze."""
    now = playback.now
    short = parts.motors_short_of(now.finger_pos)
    along = (short * torch.nn.functional.normalize(now.squeeze, dim=-1, eps=1e-3)).sum(-1)
    return (torch.stack([vector_norm(short, dim=-1), along], -1) / RADIANS).clamp(-MOST, MOST)


def correction(runtime: TermContext, residual: OffsetAction) -> Tensor:
    return sizes(residual.offset)


def planned_grasp(runtime: TermContext, playback: Playback) -> Tensor:
    """Whether the plan touches, how far it has picked the object up, and its squeeze in rad."""
    now = playback.now
    return torch.stack([now.touching, now.carrying, vector_norm(now.squeeze, dim=-1)], -1)


def grip(runtime: TermContext, parts: Parts) -> Tensor:
    """log(1 + its contacts' forces in N), and five times the share of its links that touch."""
    forces = vector_norm(parts.contacts.force_w, dim=-1).sum(2).unflatten(1, (parts.hands, -1))
    return torch.stack([forces.sum(2).log1p(), 5 * (forces > 0).float().mean(2)], -1)


def sizes(departure: Tensor) -> Tensor:
    shift, turn = departure[..., :3] / METRES, departure[..., 3:] / RADIANS
    each = vector_norm(shift, dim=-1), shift[..., 2], vector_norm(turn, dim=-1)
    return torch.stack(each, -1).clamp(-MOST, MOST)


ACTOR = (
    object_error,
    slip,
    object_drift,
    wrist_sag,
    wrist_leeway,
    finger_give,
    correction,
    last_action,
    planned_grasp,
    grip,
)
