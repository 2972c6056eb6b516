"""Evaluation metrics: per-step values that the metric manager sums up over an episode."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.failures import (
    Failure,
    angle_errors,
    hinge_errors,
    position_errors,
    wrist_errors,
)
from unilab_chord.limits import MPPE_LEVER
from unilab_chord.mdp import tracking
from unilab_chord.mdp.contacts import Grasp
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.planning.poses import still_mppe_cm
from unilab_chord.reference import Motion, RigidBody
from unilab_core import TermContext
from unilab_core.managers import MetricTerm, Stateful
from unilab_core.masks import select
from unilab_core.sim import PenetrationSensor
from unilab_core.spatial import rotate

Failures = Mapping[str, Failure]
_ADD_VERTICES = 500
_SHARE_OF_STILL = 0.75
"""Below 1, since objects that nobody touches still settle a little."""
_LOST_CM = 100.0
"""The error of an episode that diverges, beyond that of leaving the objects where they start."""


def on_track(runtime: TermContext, parts: Parts, playback: Playback, failures: Failures) -> Tensor:
    pair = parts.tracked, playback.recorded
    return ~torch.stack([way(*pair) for way in failures.values()]).any(0)


class Success(Stateful):
    """On track so far, and clearly nearer to the recording than objects left where they began."""

    def __init__(
        self, runtime: TermContext, parts: Parts, playback: Playback, failures: Failures
    ) -> None:
        self._runtime, self._parts, self._playback = runtime, parts, playback
        self._failures = failures
        self._points_b = tracking.axis_points(MPPE_LEVER, runtime.device)
        self._start = parts.objects.pos_w, parts.objects.quat_w
        self._lead = torch.zeros(runtime.num_envs, device=runtime.device)
        self._on_track = torch.ones_like(self._lead, dtype=torch.bool)

    def __call__(self) -> Tensor:
        objects, playback = self._parts.objects, self._playback
        error, still_error = (
            tracking.pose_errors(*pose, playback, self._points_b).mean(2).amax(1)
            for pose in ((objects.pos_w, objects.quat_w), self._start)
        )
        self._lead = self._lead + (_SHARE_OF_STILL * still_error - error)
        self._on_track &= on_track(self._runtime, self._parts, playback, self._failures)
        return self._on_track & (self._lead > 0)

    def reset(self, mask: Tensor) -> None:
        objects, (pos, quat) = self._parts.objects, self._start
        self._start = select(mask, objects.pos_w, pos), select(mask, objects.quat_w, quat)
        self._lead, self._on_track = select(mask, 0, self._lead), self._on_track | mask


def point_error_cm(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """The mean error of six points about the origin of the worst body."""
    points_b = tracking.axis_points(MPPE_LEVER, runtime.device)
    by_body = tracking.point_errors(parts, playback, points_b).mean(2)  # (num_envs, bodies)
    return 100 * by_body.amax(1)


class StillErrorCm(Stateful):
    """The MPPE of objects that never move."""

    def __init__(self, runtime: TermContext, playback: Playback) -> None:
        self._playback = playback
        self._errors = playback.by_clip(lambda clip: still_mppe_cm(clip.reference.motion))

    def __call__(self) -> Tensor:
        return self._errors[self._playback.clip]


class HandErrorCm(Stateful):
    """The mean distance of the wrists and fingertips from the person's, or else the recorded."""

    def __init__(self, runtime: TermContext, parts: Parts, playback: Playback) -> None:
        self._parts, self._playback = parts, playback
        self._wrist_b = torch.tensor(parts.rig.points[None, :, 0]).float().to(runtime.device)

    def __call__(self) -> Tensor:
        palms, now = self._parts.palms, self._playback.now
        wrists = palms.pos_w + rotate(palms.quat_w, self._wrist_b) - now.recorded_wrist_point
        tips = self._parts.fingertips(*self._parts.distal_poses) - now.recorded_tips
        offsets = torch.cat([wrists.unsqueeze(2), tips], 2)
        return 100 * torch.linalg.vector_norm(offsets, dim=-1).mean((1, 2))


class SensedPenetrationMm(Stateful):
    """How deep the robot is in itself, a support or the ground."""

    def __init__(self, runtime: TermContext) -> None:
        self._sensor = runtime.scene.sensor("penetration", PenetrationSensor)

    def __call__(self) -> Tensor:
        return 1000 * self._sensor.depth


class PlannedPenetrationMm(Stateful):
    """The same as the planner measured it, for a backend that has no such sensor."""

    def __init__(self, runtime: TermContext, playback: Playback) -> None:
        self._playback = playback
        self._depths = playback.by_clip(lambda clip: clip.plan.penetration if clip.plan else 0)

    def __call__(self) -> Tensor:
        return 1000 * self._depths[self._playback.clip]


class AddAuc(Stateful):
    """The area under the accuracy of the mean vertex error, for thresholds of 1 to 9 cm."""

    def __init__(self, runtime: TermContext, parts: Parts, playback: Playback) -> None:
        self._parts, self._playback = parts, playback
        samples = playback.by_clip(lambda clip: list(map(_sample, clip.reference.bodies)))
        self._vertices, self._weights = samples[..., :3], samples[..., 3]
        self._thresholds = torch.arange(1, 10, device=runtime.device) / 100

    def __call__(self) -> Tensor:
        clips = self._playback.clip
        errors = tracking.point_errors(self._parts, self._playback, self._vertices[clips])
        mean_errors = (errors * self._weights[clips]).sum(2, keepdim=True)
        accurate = mean_errors < self._thresholds  # (num_envs, bodies, 9)
        areas = torch.trapezoid(accurate.float(), dx=1 / 8)  # the thresholds spread over [0, 1]
        return areas.mean(1)


def _sample(body: RigidBody) -> np.ndarray:
    """Vertices, each with its weight in their mean. A small mesh leaves rows of zeros."""
    count, rows = min(len(body.vertices), _ADD_VERTICES), np.zeros((_ADD_VERTICES, 4))
    rows[:count, :3] = np.random.default_rng(0).choice(body.vertices, count, replace=False)
    rows[:count, 3] = 1 / count
    return rows


class MeanErrorsWithin(Stateful):
    """Whether the objects' errors, averaged over the episode so far, are within limits."""

    def __init__(
        self,
        runtime: TermContext,
        parts: Parts,
        playback: Playback,
        metres: float,
        radians: float,
        each_body: bool,
    ) -> None:
        self._parts, self._playback = parts, playback
        self._metres, self._radians, self._each_body = metres, radians, each_body
        bodies = len(parts.objects.names)
        self._margins = torch.zeros(runtime.num_envs, 2, bodies, device=runtime.device)
        """The limits less the errors, summed over the episode: of position, then of angle."""

    def __call__(self) -> Tensor:
        pair = self._parts.tracked, self._playback.recorded
        position = self._metres - position_errors(*pair)
        angle = self._radians - angle_errors(*pair)
        self._margins = self._margins + torch.stack([position, angle], 1)
        over_bodies = self._margins.amin(2) if self._each_body else self._margins.mean(2)
        return (over_bodies >= 0).all(1)

    def reset(self, mask: Tensor) -> None:
        self._margins = select(mask, 0, self._margins)


def metric_terms(
    motions: Sequence[Motion], failures: Failures, training: bool, senses_penetration: bool
) -> dict[str, MetricTerm]:
    still = float(np.mean([still_mppe_cm(motion) for motion in motions]))
    lost = still + _LOST_CM
    mppe = MetricTerm(point_error_cm, if_diverged=lost)
    if training:  # where an episode may start after the objects have come to rest
        kept_up = MetricTerm(on_track, {"failures": failures}, "min", if_diverged=0.0)
        return {"on_track_rate": kept_up, "mppe_cm": mppe}
    spider = {"metres": 0.1, "radians": 0.5, "each_body": False}
    maniptrans = {"metres": 0.03, "radians": math.radians(30), "each_body": True}
    return {
        "success_rate": MetricTerm(Success, {"failures": failures}, "last", if_diverged=0.0),
        "mppe_cm": mppe,
        "still_mppe_cm": MetricTerm(StillErrorCm, reduce="last", if_diverged=still),
        "hand_error_cm": MetricTerm(HandErrorCm, if_diverged=lost),
        "penetration_mm": MetricTerm(
            SensedPenetrationMm if senses_penetration else PlannedPenetrationMm, reduce="max"
        ),
        "add_auc": MetricTerm(AddAuc, if_diverged=0.0),
        "spider_success_rate": MetricTerm(MeanErrorsWithin, spider, "last", if_diverged=0.0),
        "maniptrans_success_rate": MetricTerm(
            MeanErrorsWithin, maniptrans, "last", if_diverged=0.0
        ),
    }


def log_tracking(
    runtime: TermContext, parts: Parts, playback: Playback, grasp: Grasp, failures: Failures
) -> dict[str, Tensor]:
    """What `unilab-eval --plot` draws. Errors are the worst body's or hand's."""
    forces = torch.linalg.vector_norm(parts.contacts.force_w, dim=-1)
    touching = forces > 0  # (num_envs, links, bodies)
    pair = parts.tracked, playback.recorded
    log = {
        "Axis/frame of the recording": playback.now.recorded_frame,
        "Plot/object error (cm)": 100 * position_errors(*pair).amax(1),
        "Plot/object angle error (rad)": angle_errors(*pair).amax(1),
        "Plot/wrist error (cm)": 100 * wrist_errors(*pair).amax(1),
        "Plot/links in contact": touching.any(2).sum(1).float(),
        "Plot/wrench support": grasp.scores.support,
        "Plot/missed contact": grasp.scores.missed,
    }
    if parts.hinge.names:
        log["Plot/hinge error (rad)"] = hinge_errors(*pair)[:, 0]
    for name, way in failures.items():
        log[f"Failure/{name}"] = way(*pair)
    return log
