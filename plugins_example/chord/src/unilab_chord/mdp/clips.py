"""The recordings that a task plays, each with its plan and its tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch

from unilab_chord.control.plan import Plan
from unilab_chord.fitting.alone import ObjectsAlone
from unilab_chord.fitting.motion import with_hands_outside
from unilab_chord.fitting.placement import Placement, place_arms
from unilab_chord.fitting.solver import HandSolver
from unilab_chord.mdp.placing import Start
from unilab_chord.mdp.track import Track, planned_track, recorded_track
from unilab_chord.planning.cache import find_plan
from unilab_chord.recordings.selection import Selection
from unilab_chord.reference import Motion, Reference
from unilab_core import EnvCfg
from unilab_core.spatial import rotate_inv

Tables = TypeVar("Tables", bound=NamedTuple)
_NEAR = 0.08
"""Metres from a fingertip or a wrist, within which a moved object could meet the hand."""


@dataclass(frozen=True)
class Clip:
    name: str
    reference: Reference
    """At the control rate."""
    plan: Plan | None
    placement: Placement | None
    """Where the arms stand, if there are any, and how they would follow the recording."""
    track: Track
    start: Start
    at_rest: np.ndarray
    """Whether each free body starts on a support, (roots,)."""

    @classmethod
    def of(cls, name: str, selection: Selection, env: EnvCfg) -> Self:
        plan = find_plan(selection, env) if selection.cfg.plan else None
        planned = (plan.arms.bases, plan.arms.pos[0]) if plan and plan.arms else ()
        placement = place_arms(selection, *planned) if selection.arm else None
        reference, rig = selection.reference, selection.rig
        motion, alone = reference.motion, ObjectsAlone(reference, rig.collisions)
        if plan:
            track, start = planned_track(selection, plan), Start.planned(plan)
        else:
            postures = placement.postures if placement else np.zeros((len(motion), 0))
            start = Start.recorded(motion, postures)
            if selection.cfg.start_in_grasp:
                solvers = [HandSolver(rig.model, s, reference, rig.collisions) for s in rig.sides]
                start = start.with_hands(with_hands_outside(solvers, motion))
            track = recorded_track(selection)
        at_rest = alone.supported(0)[: reference.roots]
        return cls(name, reference, plan, placement, track, start, at_rest)

    @property
    def performed(self) -> Motion:
        """The motion whose hands and contacts the policy is to keep near."""
        return self.plan.motion if self.plan else self.reference.motion

    @property
    def start_anchor(self) -> np.ndarray:
        """How far each hand's start moves with each free body, (hands, roots)."""
        if self.plan:
            return self.plan.start_anchor
        reference, track = self.reference, self.track
        hands = torch.cat([track.recorded_tips[0], track.recorded_wrist_point[0, :, None]], 1)
        gaps = np.zeros((len(hands), len(reference.bodies)))
        for index, body in enumerate(reference.bodies):
            pos, quat = track.object_pos[0, index], track.object_quat[0, index]
            points_b = rotate_inv(quat, hands - pos).numpy()
            inside_its_box = points_b.clip(body.vertices.min(0), body.vertices.max(0))
            gaps[:, index] = np.linalg.norm(points_b - inside_its_box, axis=-1).min(1)
        nearest = gaps.argmin(1).clip(max=reference.roots - 1)  # a lid moves with its base
        return np.eye(reference.roots)[nearest] * (gaps.min(1, keepdims=True) < _NEAR)


def joined(each: Sequence[Tables], device: torch.device) -> Tables:
    """The clips' tables, one after another along their frames."""
    return each[0]._make(torch.cat(column).to(device) for column in zip(*each, strict=True))
