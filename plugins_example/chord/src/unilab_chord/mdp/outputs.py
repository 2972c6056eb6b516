"""What the task shows of each step: overlays for the viewer, and columns for a dataset."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.signals import RobotSignals, column_names
from unilab_chord.hands.rig import Rig, joint_values
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.mdp.tables import PreparedClip
from unilab_chord.scene.building import HINGE, body_name
from unilab_chord.scene.reference import Reference
from unilab_core import TermContext
from unilab_core.managers import Command, Term
from unilab_core.overlays import Ghost, Overlay, Points


def reference_hands(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Ghost:
    """The recorded hands, in the frame that the last step aimed at."""

    def pose(clip: PreparedClip, frame: int) -> list[np.ndarray]:
        arms = clip.placement.postures[frame] if clip.placement else None
        return joint_values(clip.reference.motion, frame, arms)

    return Ghost("hands", _by_joint(parts.rig, _per_env(playback, playback.played, pose)))


def planned_hands(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Ghost:
    """The planned hands before the coming step, for objects that lay as recorded."""

    def pose(clip: PreparedClip, frame: int) -> list[np.ndarray]:
        arms = clip.plan.arms.pos[frame] if clip.plan and clip.plan.arms else None
        return joint_values(clip.goal_motion, frame, arms)

    joints = _by_joint(parts.rig, _per_env(playback, playback.frame, pose))
    return Ghost("hands", joints, colour=(240, 170, 60))


def _by_joint(rig: Rig, values: list[Tensor]) -> dict[str, Tensor]:
    return dict(zip(rig.joints, values, strict=True))


def _per_env(
    playback: ClipPlayback,
    frames: Tensor,
    read: Callable[[PreparedClip, int], Sequence[np.ndarray]],
) -> list[Tensor]:
    """Return each of the arrays that `read` gives for an env's frame, stacked over the envs."""
    places = zip(playback.clip.tolist(), frames.tolist(), strict=True)
    rows = [read(playback.clips[clip], frame) for clip, frame in places]
    return [torch.tensor(np.array(column)).float() for column in zip(*rows, strict=True)]


def reference_objects(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Ghost:
    """The recorded objects, in the frame that the last step aimed at."""
    tables, shown = playback.tables, playback.first_row + playback.played
    poses = torch.cat([tables.object_pos[shown], tables.object_quat[shown]], -1)
    joints = {body_name(index): poses[:, index] for index in range(len(parts.roots))}
    hinge = {HINGE: tables.hinge_pos[shown, 0]} if parts.hinge.names else {}
    return Ghost("objects", joints | hinge, colour=(90, 200, 120))


def demanded_contacts(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Points:
    """The contact points of the plan, or else of the recording."""
    slots = max(len(clip.goal_motion.slot_links) for clip in playback.clips) * parts.num_hands

    def contacts(clip: PreparedClip, frame: int) -> list[np.ndarray]:
        points = clip.goal_motion.contact_pos[frame].reshape(-1, 3)
        touching = clip.goal_motion.contact_body[frame].ravel() >= 0
        spare = slots - len(points)
        return [np.pad(points, ((0, spare), (0, 0))), np.pad(touching, (0, spare))]

    points, touching = _per_env(playback, playback.played, contacts)
    return Points(points, touching.bool(), (40, 110, 255))


def actual_contacts(runtime: TermContext, parts: SceneParts) -> Points:
    """The simulated contact points between the hands and the objects."""
    points = parts.contacts.pos_w  # (num_envs, links, bodies, 3)
    touching = parts.contacts.force_w.any(-1)
    return Points(points.flatten(1, 2), touching.flatten(1), (255, 60, 60))


def recorded_keypoints(runtime: TermContext, playback: ClipPlayback) -> Points:
    """The human keypoints, in the frame that the last step aimed at."""

    def keypoints(clip: PreparedClip, frame: int) -> list[np.ndarray]:
        points = clip.reference.motion.keypoints[frame].reshape(-1, 3)
        return [points, points.any(1)]

    points, recorded = _per_env(playback, playback.played, keypoints)
    return Points(points, recorded.bool(), (230, 80, 220))


def overlay_terms(clips: Sequence[PreparedClip]) -> dict[str, Callable[..., Overlay]]:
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


class Signals(Command):
    """Holds the reader of the robot's columns."""

    def __init__(self, runtime: TermContext, parts: SceneParts) -> None:
        self.reader = RobotSignals(runtime.scene, parts)


def signal(runtime: TermContext, signals: Signals, column: str) -> Tensor:
    reader = signals.reader
    return (reader.observed() if column.startswith("observation.") else reader.applied())[column]


def contact_forces(runtime: TermContext, parts: SceneParts) -> Tensor:
    """The force on each contact link from each body, in N in the world frame."""
    return parts.contacts.force_w


def mass_and_friction(runtime: TermContext, playback: ClipPlayback) -> Tensor:
    """The factor on the objects' mass and inertia, and the factor on every friction."""
    return playback.mass_and_friction


def record_terms(rig: Rig, reference: Reference) -> dict[str, Callable[..., Tensor] | Term]:
    columns = [*column_names(rig, reference), *(["control.wrist_torque"] if rig.balls else [])]
    return {
        **{column: Term(signal, {"column": column}) for column in columns},
        "observation.contact_forces": contact_forces,
        "control.mass_and_friction": mass_and_friction,
    }
