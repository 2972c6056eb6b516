"""How each hand and the body that it holds depart from their clip.

Each result is (num_envs, hands, 6): a shift in metres and a rotation vector, in the world.
"""

import torch
from torch import Tensor

from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.mdp.track import Track
from unilab_chord.mdp.tracker import Tracker
from unilab_core.spatial import quat_inv, quat_mul, quat_to_rotvec, rotate, rotate_inv


def off_the_recording(parts: Parts, playback: Playback, tracker: Tracker | None = None) -> Tensor:
    """What would bring the body to the recording: as it truly is, or as `tracker` has it."""
    if tracker:
        pos, quat = tracker.poses.split([3, 4], -1)
        frames = (playback.played - tracker.usual_delay).clamp_min(0)
    else:
        pos, quat, frames = parts.objects.pos_w, parts.objects.quat_w, playback.played
    track, rows, held = playback.track, playback.first_row + frames, playback.now.held
    turn = quat_mul(track.object_quat[rows], quat_inv(quat))
    return _at_its_centre(held @ (track.object_pos[rows] - pos), held @ turn, playback.now)


def slipped(parts: Parts, playback: Playback) -> Tensor:
    """What would put the body where the plan has it in the palm."""
    now, palms, held = playback.now, parts.palms, playback.now.held
    planned_pos = held @ playback.starts.object_pos[playback.row]
    planned_quat = held @ playback.starts.object_quat[playback.row]
    carried = quat_mul(palms.quat_w, quat_inv(now.wrist_quat))
    shift = palms.pos_w + rotate(carried, planned_pos - now.wrist_pos) - held @ parts.objects.pos_w
    turn = quat_mul(quat_mul(carried, planned_quat), quat_inv(held @ parts.objects.quat_w))
    return _at_its_centre(shift, turn, now)


def wrist_off_the_plan(parts: Parts, playback: Playback) -> Tensor:
    """What would bring the palm to the plan's."""
    palms, now = parts.palms, playback.now
    turn = quat_to_rotvec(quat_mul(now.wrist_quat, quat_inv(palms.quat_w)))
    return torch.cat([now.wrist_pos - palms.pos_w, turn], -1)


def _at_its_centre(origin_shift: Tensor, turn: Tensor, now: Track) -> Tensor:
    lever = now.held_centre - now.held @ now.object_pos
    return torch.cat([origin_shift + lever - rotate_inv(turn, lever), quat_to_rotvec(turn)], -1)
