"""Evaluation metrics: values for each step, which the metric manager reduces over an episode."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.criteria import (
    MPPE_LEVER,
    FailureCondition,
    angle_errors,
    hinge_errors,
    position_errors,
    still_mppe_cm,
    wrist_errors,
)
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.mdp.rewards import ContactComparison
from unilab_chord.mdp.tracking import axis_points, point_errors
from unilab_chord.scene.reference import Motion, RigidBody
from unilab_core import TermContext
from unilab_core.managers import MetricTerm, Stateful
from unilab_core.masks import select
from unilab_core.sim import PenetrationSensor
from unilab_core.spatial import rotate

FailureConditions = Mapping[str, FailureCondition]
_ADD_VERTICES = 500
_SUCCESS_RATIO = 0.75
"""A success has at most this fraction of a still object's error, which also settles a little."""
_DIVERGED_CM = 100.0
"""An episode that diverges gets this much more error than still objects have."""


def on_track(
    runtime: TermContext, parts: SceneParts, playback: ClipPlayback, failures: FailureConditions
) -> Tensor:
    """Whether each env meets none of the failure conditions."""
    pair = parts.tracked, playback.recorded
    return ~torch.stack([condition(*pair) for condition in failures.values()]).any(0)


class Success(Stateful):
    """Whether an episode is on track, and clearly better than leaving the objects alone.

    Unlike `StillMppeCm`, it compares with this episode's own start, which may be disturbed.
    """

    def __init__(
        self,
        runtime: TermContext,
        parts: SceneParts,
        playback: ClipPlayback,
        failures: FailureConditions,
    ) -> None:
        self._runtime, self._parts, self._playback = runtime, parts, playback
        self._failures = failures
        self._points_b = axis_points(MPPE_LEVER, runtime.device)
        self._start = parts.objects.pos_w, parts.objects.quat_w
        self._margin = torch.zeros(runtime.num_envs, device=runtime.device)
        self._on_track = torch.ones_like(self._margin, dtype=torch.bool)

    def __call__(self) -> Tensor:
        objects, playback = self._parts.objects, self._playback
        error, still_error = (
            point_errors(*pose, playback, self._points_b).mean(2).amax(1)
            for pose in ((objects.pos_w, objects.quat_w), self._start)
        )
        self._margin = self._margin + (_SUCCESS_RATIO * still_error - error)
        self._on_track &= on_track(self._runtime, self._parts, playback, self._failures)
        return self._on_track & (self._margin > 0)

    def reset(self, mask: Tensor) -> None:
        objects, (pos, quat) = self._parts.objects, self._start
        self._start = select(mask, objects.pos_w, pos), select(mask, objects.quat_w, quat)
        self._margin, self._on_track = select(mask, 0, self._margin), self._on_track | mask


def mppe_cm(runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """The MPPE of the worst body."""
    points_b = axis_points(MPPE_LEVER, runtime.device)
    errors = point_errors(parts.objects.pos_w, parts.objects.quat_w, playback, points_b)
    return 100 * errors.mean(2).amax(1)


class StillMppeCm(Stateful):
    """The MPPE of objects that stay in their first recorded poses."""

    def __init__(self, runtime: TermContext, playback: ClipPlayback) -> None:
        self._playback = playback
        self._errors = playback.by_clip(lambda clip: still_mppe_cm(clip.reference.motion))

    def __call__(self) -> Tensor:
        return self._errors[self._playback.clip]


class HandErrorCm(Stateful):
    """The mean distance of the wrists and fingertips from the human's, or else the recorded."""

    def __init__(self, runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> None:
        self._parts, self._playback = parts, playback
        self._wrist_b = torch.tensor(parts.rig.points[None, :, 0]).float().to(runtime.device)

    def __call__(self) -> Tensor:
        palms, now = self._parts.palms, self._playback.now
        wrists = palms.pos_w + rotate(palms.quat_w, self._wrist_b) - now.recorded_wrist_point
        tips = self._parts.fingertips(*self._parts.distal_poses) - now.recorded_tips
        offsets = torch.cat([wrists.unsqueeze(2), tips], 2)
        return 100 * torch.linalg.vector_norm(offsets, dim=-1).mean((1, 2))


class SensedPenetrationMm(Stateful):
    """The robot's penetration into itself, a support or the ground."""

    def __init__(self, runtime: TermContext) -> None:
        self._sensor = runtime.scene.sensor("penetration", PenetrationSensor)

    def __call__(self) -> Tensor:
        return 1000 * self._sensor.depth


class PlannedPenetrationMm(Stateful):
    """The penetration that the planner measured, for a backend that cannot sense it."""

    def __init__(self, runtime: TermContext, playback: ClipPlayback) -> None:
        self._playback = playback
        self._depths = playback.by_clip(lambda clip: clip.plan.penetration if clip.plan else 0)

    def __call__(self) -> Tensor:
        return 1000 * self._depths[self._playback.clip]


class AddAuc(Stateful):
    """The area under the accuracy of the mean vertex error (ADD), from 1 to 9 cm."""

    def __init__(self, runtime: TermContext, parts: SceneParts, playback: ClipPlayback) -> None:
        self._parts, self._playback = parts, playback
        samples = playback.by_clip(lambda clip: list(map(_sample_vertices, clip.reference.bodies)))
        self._vertices, self._weights = samples[..., :3], samples[..., 3]
        self._thresholds = torch.arange(1, 10, device=runtime.device) / 100

    def __call__(self) -> Tensor:
        clips, objects = self._playback.clip, self._parts.objects
        errors = point_errors(objects.pos_w, objects.quat_w, self._playback, self._vertices[clips])
        mean_errors = (errors * self._weights[clips]).sum(2, keepdim=True)
        accurate = mean_errors < self._thresholds  # (num_envs, bodies, 9)
        areas = torch.trapezoid(
            accurate.float(), dx=1 / 8
        )  # The thresholds are spread over [0, 1].
        return areas.mean(1)


def _sample_vertices(body: RigidBody) -> np.ndarray:
    """Return vertices with their weights in the mean, (500, 4), padded with zeros."""
    count, rows = min(len(body.vertices), _ADD_VERTICES), np.zeros((_ADD_VERTICES, 4))
    rows[:count, :3] = np.random.default_rng(0).choice(body.vertices, count, replace=False)
    rows[:count, 3] = 1 / count
    return rows


class MeanErrorsWithin(Stateful):
    """Whether the objects' errors, averaged over the episode so far, are within limits."""

    def __init__(
        self,
        runtime: TermContext,
        parts: SceneParts,
        playback: ClipPlayback,
        metres: float,
        radians: float,
        each_body: bool,
    ) -> None:
        self._parts, self._playback = parts, playback
        self._distance, self._angle, self._each_body = metres, radians, each_body
        bodies = len(parts.objects.names)
        self._margins = torch.zeros(runtime.num_envs, 2, bodies, device=runtime.device)
        """The limits minus the errors, summed over the episode: of position, then of angle."""

    def __call__(self) -> Tensor:
        pair = self._parts.tracked, self._playback.recorded
        position = self._distance - position_errors(*pair)
        angle = self._angle - angle_errors(*pair)
        self._margins = self._margins + torch.stack([position, angle], 1)
        over_bodies = self._margins.amin(2) if self._each_body else self._margins.mean(2)
        return (over_bodies >= 0).all(1)

    def reset(self, mask: Tensor) -> None:
        self._margins = select(mask, 0, self._margins)


def metric_terms(
    motions: Sequence[Motion], failures: FailureConditions, training: bool, senses_penetration: bool
) -> dict[str, MetricTerm]:
    """Return the task's metrics. Training has only those that hold from any start frame."""
    still = float(np.mean([still_mppe_cm(motion) for motion in motions]))
    diverged = still + _DIVERGED_CM
    mppe = MetricTerm(mppe_cm, if_diverged=diverged)
    if training:
        on_track_rate = MetricTerm(on_track, {"failures": failures}, "min", if_diverged=0.0)
        return {"on_track_rate": on_track_rate, "mppe_cm": mppe}
    spider = {"metres": 0.1, "radians": 0.5, "each_body": False}
    maniptrans = {"metres": 0.03, "radians": math.radians(30), "each_body": True}
    return {
        "success_rate": MetricTerm(Success, {"failures": failures}, "last", if_diverged=0.0),
        "mppe_cm": mppe,
        "still_mppe_cm": MetricTerm(StillMppeCm, reduce="last", if_diverged=still),
        "hand_error_cm": MetricTerm(HandErrorCm, if_diverged=diverged),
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
    runtime: TermContext,
    parts: SceneParts,
    playback: ClipPlayback,
    contacts: ContactComparison,
    failures: FailureConditions,
) -> dict[str, Tensor]:
    """Log what `unilab-eval --plot` draws. The errors are the worst body's or hand's."""
    forces = torch.linalg.vector_norm(parts.contacts.force_w, dim=-1)
    touching = forces > 0  # (num_envs, links, bodies)
    pair = parts.tracked, playback.recorded
    log = {
        "Axis/frame of the recording": playback.now.recorded_frame,
        "Plot/object error (cm)": 100 * position_errors(*pair).amax(1),
        "Plot/object angle error (rad)": angle_errors(*pair).amax(1),
        "Plot/wrist error (cm)": 100 * wrist_errors(*pair).amax(1),
        "Plot/links in contact": touching.any(2).sum(1).float(),
        "Plot/wrench support": contacts.scores.support,
        "Plot/missed contact": contacts.scores.missed,
    }
    if parts.hinge.names:
        log["Plot/hinge error (rad)"] = hinge_errors(*pair)[:, 0]
    for name, condition in failures.items():
        log[f"Failure/{name}"] = condition(*pair)
    return log
