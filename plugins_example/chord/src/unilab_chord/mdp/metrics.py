"""Evaluation metrics: per-step values that the metric manager sums up over an episode."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_chord.limits import MPPE_LEVER
from unilab_chord.mdp import tracking
from unilab_chord.mdp.parts import parts
from unilab_chord.mdp.playback import playback
from unilab_chord.mdp.rewards import missed_contact, wrench_support
from unilab_chord.planning.poses import still_mppe_cm
from unilab_chord.reference import Motion
from unilab_core import ManagerRuntime, mdp
from unilab_core.managers import MetricTerm, Stateful
from unilab_core.masks import select
from unilab_core.spatial import rotate

Failures = Mapping[str, Mapping[str, Any]]
_ADD_VERTICES = 500
_LOST_CM = 100.0
"""The error of an episode that diverges, beyond that of leaving the objects where they start."""


def on_track(runtime: ManagerRuntime, failures: Failures) -> Tensor:
    return ~torch.stack([tracking.beyond(runtime, **way) for way in failures.values()]).any(0)


def point_error_cm(runtime: ManagerRuntime) -> Tensor:
    return 100 * tracking.point_errors(runtime, tracking.axis_points(runtime, MPPE_LEVER)).mean(
        2
    ).amax(1)


def constant(runtime: ManagerRuntime, value: float) -> Tensor:
    return torch.full((runtime.num_envs,), value, device=runtime.device)


class HandErrorCm(Stateful):
    """The mean distance of the wrists and the fingertips from the recording's."""

    def __init__(self, runtime: ManagerRuntime) -> None:
        self._runtime, rig = runtime, parts(runtime).rig
        self._links = runtime.scene["hands"].bodies(rig.named(*rig.spec.fingertips))
        tips = [*rig.spec.fingertips.values()] * len(rig.sides)
        self._tips_b = torch.tensor(tips, device=runtime.device)

    def __call__(self) -> Tensor:
        tips = self._links.pos_w + rotate(self._links.quat_w, self._tips_b)
        apart = tips - playback(self._runtime).now.recorded_tips.flatten(1, 2)
        distances = [tracking.wrist_errors(self._runtime), torch.linalg.vector_norm(apart, dim=-1)]
        return 100 * torch.cat(distances, 1).mean(1)


class AddAuc(Stateful):
    """The area under the accuracy of the mean vertex error, for thresholds of 1 to 9 cm."""

    def __init__(self, runtime: ManagerRuntime) -> None:
        self._runtime, self._vertices = runtime, []
        for body in parts(runtime).reference.bodies:
            count = min(len(body.vertices), _ADD_VERTICES)
            chosen = np.random.default_rng(0).choice(body.vertices, count, replace=False)
            self._vertices.append(torch.tensor(chosen, dtype=torch.float32, device=runtime.device))
        self._thresholds = torch.arange(1, 10, device=runtime.device) / 100

    def __call__(self) -> Tensor:
        errors = [
            tracking.point_errors(self._runtime, vertices)[:, index].mean(1, keepdim=True)
            for index, vertices in enumerate(self._vertices)
        ]
        return torch.trapezoid((torch.stack(errors) < self._thresholds).float(), dx=1 / 8).mean(0)


class MeanErrorsWithin(Stateful):
    """Whether the objects' errors, averaged over the episode so far, are within limits."""

    def __init__(
        self, runtime: ManagerRuntime, metres: float, radians: float, each_body: bool
    ) -> None:
        self._runtime, self._limits, self._each_body = runtime, (metres, radians), each_body
        self._margins = torch.zeros(
            runtime.num_envs, 2, len(parts(runtime).objects.names), device=runtime.device
        )

    def __call__(self) -> Tensor:
        errors = tracking.position_errors(self._runtime), tracking.angle_errors(self._runtime)
        margins = [limit - error for limit, error in zip(self._limits, errors, strict=True)]
        self._margins = self._margins + torch.stack(margins, 1)
        return ((self._margins.amin(2) if self._each_body else self._margins.mean(2)) >= 0).all(1)

    def reset(self, mask: Tensor) -> None:
        self._margins = select(mask, 0, self._margins)


def metric_terms(motion: Motion, failures: Failures, training: bool) -> dict[str, MetricTerm]:
    still = still_mppe_cm(motion)
    lost = still + _LOST_CM
    terms = {
        "success_rate": MetricTerm(on_track, {"failures": failures}, "min", if_diverged=0.0),
        "mppe_cm": MetricTerm(point_error_cm, if_diverged=lost),
    }
    if training:
        return terms
    spider = {"metres": 0.1, "radians": 0.5, "each_body": False}
    maniptrans = {"metres": 0.03, "radians": math.radians(30), "each_body": True}
    return terms | {
        "still_mppe_cm": MetricTerm(constant, {"value": still}, "last", if_diverged=still),
        "hand_error_cm": MetricTerm(HandErrorCm, if_diverged=lost),
        "add_auc": MetricTerm(AddAuc, if_diverged=0.0),
        "spider_success_rate": MetricTerm(MeanErrorsWithin, spider, "last", if_diverged=0.0),
        "maniptrans_success_rate": MetricTerm(
            MeanErrorsWithin, maniptrans, "last", if_diverged=0.0
        ),
    }


def log_tracking(runtime: ManagerRuntime, failures: Failures) -> dict[str, Tensor]:
    """What `unilab-eval --plot` draws. Errors are the worst body's or hand's."""
    log = {
        "Axis/frame of the recording": playback(runtime).now.recorded_frame,
        "Plot/object error (cm)": 100 * tracking.position_errors(runtime).amax(1),
        "Plot/object angle error (rad)": tracking.angle_errors(runtime).amax(1),
        "Plot/wrist error (cm)": 100 * tracking.wrist_errors(runtime).amax(1),
        "Plot/links in contact": mdp.contact_count(runtime, "grasp", threshold=0).float(),
        "Plot/wrench support": wrench_support(runtime),
        "Plot/missed contact": missed_contact(runtime),
    }
    if parts(runtime).reference.hinge:
        log["Plot/hinge error (rad)"] = tracking.hinge_errors(runtime)[:, 0]
    return log | {
        f"Failure/{name}": tracking.beyond(runtime, **failures[name]) for name in failures
    }
