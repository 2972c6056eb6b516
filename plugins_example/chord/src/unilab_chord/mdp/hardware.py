"""Evaluation metrics that say whether the robot's hardware could perform an episode."""

from functools import cache

import torch
from torch import Tensor

from unilab_chord.control.limits import JointLimits, JointMonitor, Peak
from unilab_chord.control.scene import object_variants
from unilab_chord.hands.clearance import ArmClearance
from unilab_chord.mdp.playback import ClipPlayback
from unilab_core import TermContext
from unilab_core.managers import Command, MetricTerm, Stateful


class JointLoads(Command):
    """Measures the joints once a step, for all the metrics."""

    def __init__(self, runtime: TermContext, limits: JointLimits) -> None:
        self.monitor = JointMonitor(runtime.scene, limits)
        self._measured: dict[str, Tensor] | None = None

    @property
    def measured(self) -> dict[str, Tensor]:
        """The last step's `speed` and `acceleration` of each joint, and `effort` of each motor."""
        if self._measured is None:
            self._measured = self.monitor.measure_with_efforts()
        return self._measured

    def advance(self) -> None:
        self._measured = None

    def reset(self, mask: Tensor) -> None:
        self.monitor.restart(mask)
        self._measured = None


def step_peak(runtime: TermContext, loads: JointLoads, peak: Peak) -> Tensor:
    return loads.monitor.peak(loads.measured, peak)


def within_limits(runtime: TermContext, loads: JointLoads) -> Tensor:
    """Whether every joint is within its limits on speed and acceleration."""
    return loads.monitor.usage(loads.measured) <= 1


class ArmClearanceCm(Stateful):
    """The arms' clearance. It asks MuJoCo env by env, so it is for that backend alone."""

    def __init__(self, runtime: TermContext, playback: ClipPlayback) -> None:
        self._scene, self._playback = runtime.scene, playback
        self._objects = object_variants([clip.reference for clip in playback.clips])
        self._clearance_of = cache(self._build)

    def __call__(self) -> Tensor:
        envs = zip(self._playback.clip.numpy(), self._scene.state.qpos.numpy(), strict=True)
        return 100 * torch.tensor([self._clearance_of(clip)(qpos) for clip, qpos in envs])

    def _build(self, clip: int) -> ArmClearance:
        chosen = {"stage": clip, "objects": self._objects[clip]}
        return ArmClearance(self._scene.model_with({n: chosen[n] for n in self._scene.variants}))


def hardware_metrics(limits: JointLimits, native: bool) -> dict[str, MetricTerm]:
    """Return each episode's peaks for the arms and the fingers, and their ratios to any limits."""
    peaks = limits.peaks()
    metrics = {name: MetricTerm(step_peak, {"peak": peaks[name]}, "max") for name in peaks}
    if limits.limit_motion:
        metrics["within_limits_rate"] = MetricTerm(within_limits, reduce="min", if_diverged=0.0)
    if limits.arm_count and native:
        metrics["arm_clearance_cm"] = MetricTerm(ArmClearanceCm, reduce="min")
    return metrics
