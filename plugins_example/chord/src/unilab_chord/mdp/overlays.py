"""What a viewer draws over the scene: the reference as ghosts, and its contacts beside ours."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from unilab_chord.hands.rig import Rig
from unilab_chord.mdp.clips import Clip
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.reference import Motion
from unilab_chord.scene import HINGE, body_name
from unilab_core import TermContext
from unilab_core.overlays import Ghost, Overlay, Points


def reference_hands(runtime: TermContext, parts: Parts, playback: Playback) -> Ghost:
    def pose(clip: Clip, frame: int) -> list[np.ndarray]:
        arms = clip.placement.postures[frame] if clip.placement else None
        return _coordinates(clip.reference.motion, frame, arms)

    return Ghost("hands", _by_joint(parts.rig, _in_each_world(playback, playback.played, pose)))


def planned_hands(runtime: TermContext, parts: Parts, playback: Playback) -> Ghost:
    """Where the plan has them before the coming step, for objects that lay as recorded."""

    def pose(clip: Clip, frame: int) -> list[np.ndarray]:
        arms = clip.plan.arms.pos[frame] if clip.plan and clip.plan.arms else None
        return _coordinates(clip.performed, frame, arms)

    joints = _by_joint(parts.rig, _in_each_world(playback, playback.frame, pose))
    return Ghost("hands", joints, colour=(240, 170, 60))


def _coordinates(motion: Motion, frame: int, arms: np.ndarray | None) -> list[np.ndarray]:
    """One for each of the slides, balls, arms' joints and fingers that there are."""
    floating = [*motion.wrist_pos[frame].ravel(), *motion.wrist_quat[frame]]
    return [*(floating if arms is None else arms.ravel()), *motion.finger_pos[frame].ravel()]


def _by_joint(rig: Rig, values: list[Tensor]) -> dict[str, Tensor]:
    return dict(zip(rig.slides + rig.balls + rig.arm_joints + rig.fingers, values, strict=True))


def _in_each_world(
    playback: Playback, frames: Tensor, read: Callable[[Clip, int], Sequence[np.ndarray]]
) -> list[Tensor]:
    """Each of the arrays that `read` gives, with worlds first."""
    places = zip(playback.clip.tolist(), frames.tolist(), strict=True)
    rows = [read(playback.clips[clip], frame) for clip, frame in places]
    return [torch.tensor(np.array(column)).float() for column in zip(*rows, strict=True)]


def reference_objects(runtime: TermContext, parts: Parts, playback: Playback) -> Ghost:
    track, shown = playback.track, playback.first_row + playback.played
    poses = torch.cat([track.object_pos[shown], track.object_quat[shown]], -1)
    joints = {body_name(index): poses[:, index] for index in range(len(parts.roots))}
    hinge = {HINGE: track.hinge_pos[shown, 0]} if parts.hinge.names else {}
    return Ghost("objects", joints | hinge, colour=(90, 200, 120))


def demanded_contacts(runtime: TermContext, parts: Parts, playback: Playback) -> Points:
    slots = max(len(clip.performed.slot_links) for clip in playback.clips) * parts.hands

    def contacts(clip: Clip, frame: int) -> list[np.ndarray]:
        points = clip.performed.contact_pos[frame].reshape(-1, 3)
        touching = clip.performed.contact_body[frame].ravel() >= 0
        spare = slots - len(points)
        return [np.pad(points, ((0, spare), (0, 0))), np.pad(touching, (0, spare))]

    points, touching = _in_each_world(playback, playback.played, contacts)
    return Points(points, touching.bool(), (40, 110, 255))


def actual_contacts(runtime: TermContext, parts: Parts) -> Points:
    points = parts.contacts.pos_w  # (num_envs, links, bodies, 3)
    touching = parts.contacts.force_w.any(-1)
    return Points(points.flatten(1, 2), touching.flatten(1), (255, 60, 60))


def recorded_keypoints(runtime: TermContext, playback: Playback) -> Points:
    """The person's own hands, in the frame that the last step aimed at."""

    def keypoints(clip: Clip, frame: int) -> list[np.ndarray]:
        points = clip.reference.motion.keypoints[frame].reshape(-1, 3)
        return [points, points.any(1)]

    points, recorded = _in_each_world(playback, playback.played, keypoints)
    return Points(points, recorded.bool(), (230, 80, 220))


def overlays_of(clips: Sequence[Clip]) -> dict[str, Callable[..., Overlay]]:
    overlays: dict[str, Callable[..., Overlay]] = {
        "Reference hands": reference_hands,
        "Reference objects": reference_objects,
        "Demanded contacts": demanded_contacts,
        "Actual contacts": actual_contacts,
    }
    if clips[0].plan:
        overlays["Planned hands"] = planned_hands
    if any(clip.reference.motion.has_keypoints.any() for clip in clips):
        overlays["Recorded keypoints"] = recorded_keypoints
    return overlays
