"""What the robot's hardware allows, and how much of that a motion takes.

Speeds and accelerations are finite differences of the joints' angles at the control rate. That is
the motion which a robot's own controller, interpolating between its targets, would have to make.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from unilab_chord.hands.arms import ArmRig
from unilab_chord.hands.clearance import MAX_CLEARANCE
from unilab_chord.hands.rig import Rig
from unilab_chord.hands.spec import SPEED_LIMIT
from unilab_chord.scene.building import STEP_DT
from unilab_chord.settings import ChordSettings
from unilab_core import UserError
from unilab_core.masks import select
from unilab_core.sim import Scene

UNITS = {"speed": "rad/s", "acceleration": "rad/s²", "effort": "N·m"}
"""The quantities that are limited, with their units."""


class Peak(NamedTuple):
    """The largest speed, acceleration or effort `among` some joints."""

    quantity: str
    among: slice
    is_ratio: bool
    """Whether each value is first divided by its own joint's limit."""


class JointLimits(NamedTuple):
    """The limits of the arms' joints and then the fingers', or infinity where none is known."""

    joints: tuple[str, ...]
    arm_count: int
    """The number of the arms' joints, which is also that of their motors."""
    speed: np.ndarray
    acceleration: np.ndarray
    effort: np.ndarray
    """The limits of the arms' motors and then the hands', which the simulation enforces."""
    coupling: np.ndarray
    """The map from the joints' torques to the motors', (joints, motors)."""

    @classmethod
    def of(cls, rig: Rig, cfg: ChordSettings) -> Self:
        """Gather them from the settings and the hand's spec, or else from the models."""
        joints, arm_count = rig.arm_joints + rig.fingers, len(rig.arm_joints)
        declared = {numeric.name: numeric.data[0] for numeric in rig.mjspec.numerics}
        speed = np.array([declared.get(name + SPEED_LIMIT, np.inf) for name in joints])
        acceleration = np.full(len(joints), np.inf)
        speed[arm_count:] = rig.spec.finger_speed or speed[arm_count:]
        acceleration[arm_count:] = rig.spec.finger_acceleration or np.inf
        ranges = [motor.effort for each in rig.transmissions for motor in each.motors]
        if isinstance(rig, ArmRig):
            ranges = [*rig.arm.efforts] * len(rig.sides) + ranges
            by_key = {"arm_speed_limits": speed, "arm_acceleration_limits": acceleration}
            for key, limits in by_key.items():
                if given := getattr(cfg, key):
                    limits[:arm_count] = _for_each_arm_joint(rig, key, given)
        coupling = block_diag(np.eye(arm_count), *(each.coupling for each in rig.transmissions))
        effort = np.abs(ranges).max(1)
        return cls(joints, arm_count, speed, acceleration, effort, coupling)

    @property
    def limit_motion(self) -> bool:
        """Whether any joint has a limit on its speed or its acceleration."""
        return bool(np.isfinite([self.speed, self.acceleration]).any())

    @property
    def limit_arms(self) -> bool:
        """Whether any of an arm's joints has one."""
        return bool(np.isfinite([self.speed, self.acceleration])[:, : self.arm_count].any())

    def peaks(self) -> dict[str, Peak]:
        """Return the scores to report by name: each peak, and its ratio to any limit."""
        parts = {"arm": slice(self.arm_count)} if self.arm_count else {}
        peaks = {}
        for part, among in (parts | {"finger": slice(self.arm_count, None)}).items():
            for quantity in UNITS:
                peaks[f"{part}_{quantity}"] = Peak(quantity, among, is_ratio=False)
                if np.isfinite(getattr(self, quantity)[among]).any():
                    peaks[f"{part}_{quantity}_ratio"] = Peak(quantity, among, is_ratio=True)
        return peaks

    def worst_excess(self, angles: np.ndarray) -> str:
        """Say which joint comes nearest to a limit, in (steps, joints) angles from rest."""
        velocity = np.diff(angles, axis=0, prepend=angles[:1]) / STEP_DT
        peaks = abs(velocity).max(0), abs(np.diff(velocity, axis=0)).max(0) / STEP_DT
        limits = np.array([self.speed, self.acceleration])
        kind, joint = np.unravel_index((peaks / limits).argmax(), limits.shape)
        quantity, unit = list(UNITS.items())[kind]
        return (
            f"the {quantity} of {self.joints[joint]} reaches {peaks[kind][joint]:.3g} {unit}, "
            f"where its limit is {limits[kind, joint]:g}"
        )


def _for_each_arm_joint(rig: ArmRig, key: str, given: float | tuple[float, ...]) -> np.ndarray:
    names = rig.arm.joints
    if np.size(given) not in (1, len(names)):
        raise UserError(
            f"task.{key} has {np.size(given)} numbers. Give one, or one for each of "
            f"{', '.join(names)}."
        )
    return np.tile(np.broadcast_to(given, len(names)), len(rig.sides))


class RateLimiter:
    """Keeps the arms' targets within their limits on speed and acceleration.

    A request within the limits passes unchanged. After one that is not, the targets catch up
    without overshooting. Tensors are (num_envs, the arms' joints).
    """

    SHARE = 0.85
    """The targets keep to this share of each limit, since the joints do not follow them exactly."""

    memory: Tensor
    """The last request and the targets' last change, (num_envs, 2, joints)."""

    def __init__(self, limits: JointLimits, targets: Tensor) -> None:
        arms = slice(limits.arm_count)
        per_step = STEP_DT * limits.speed[arms], STEP_DT**2 * limits.acceleration[arms]
        bounded = (self.SHARE * np.array(per_step)).clip(max=2 * np.pi)
        self.max_step, self.max_change = targets.new_tensor(bounded)
        self.memory = torch.stack([targets, torch.zeros_like(targets)], 1)

    def restart(self, targets: Tensor, velocity: Tensor, mask: Tensor) -> None:
        self.memory = select(mask, torch.stack([targets, STEP_DT * velocity], 1), self.memory)

    def describe(self) -> dict[str, list[float]]:
        """Return the limits in radians per control step, with a full turn for none."""
        limits = {"max_step": self.max_step, "max_change": self.max_change}
        return {name: values.tolist() for name, values in limits.items()}

    def __call__(self, request: Tensor, targets: Tensor) -> Tensor:
        """Return the targets that follow the present `targets`."""
        last_request, last_step = self.memory.unbind(1)
        lag = last_request - targets
        braking = (self.max_change * lag.abs()).sqrt()
        step = request - last_request + (lag / 2).clamp(-braking, braking)
        step = step.clamp(last_step - self.max_change, last_step + self.max_change)
        step = step.clamp(-self.max_step, self.max_step)
        self.memory = torch.stack([request, step], 1)
        return targets + step


class JointMonitor:
    """Measures the joints' motion over each control step. Tensors are (num_envs, joints)."""

    velocity: Tensor
    """The mean velocity in the step before the one that is being measured."""

    def __init__(self, scene: Scene, limits: JointLimits) -> None:
        self._joints = scene["hands"].joints(limits.joints)
        self._pos = self._joints.pos
        self.velocity = torch.zeros_like(self._pos)
        self._coupling = self._pos.new_tensor(limits.coupling)
        self._limits = {name: self._pos.new_tensor(getattr(limits, name)) for name in UNITS}

    def restart(self, mask: Tensor) -> None:
        """Take the masked envs to be at rest, where they are now."""
        self._pos = select(mask, self._joints.pos, self._pos)
        self.velocity = select(mask, 0, self.velocity)

    def measure_step(self) -> dict[str, Tensor]:
        """Return the magnitudes of `speed` and `acceleration` since the last call or restart."""
        pos = self._joints.pos
        velocity = (pos - self._pos) / STEP_DT
        acceleration = (velocity - self.velocity) / STEP_DT
        self._pos, self.velocity = pos, velocity
        return {"speed": velocity.abs(), "acceleration": acceleration.abs()}

    def measure_with_efforts(self) -> dict[str, Tensor]:
        """Add `effort`: the magnitude of each motor's torque as the step ends."""
        return self.measure_step() | {"effort": (self._joints.effort @ self._coupling).abs()}

    def peak(self, measured: dict[str, Tensor], peak: Peak) -> Tensor:
        """Return one of the step's peaks, (num_envs,)."""
        values = measured[peak.quantity] / (self._limits[peak.quantity] if peak.is_ratio else 1)
        return values[:, peak.among].amax(1)

    def usage(self, measured: dict[str, Tensor]) -> Tensor:
        """Return the largest speed or acceleration as a fraction of its limit, (num_envs,)."""
        ratios = [measured[name] / self._limits[name] for name in ("speed", "acceleration")]
        return torch.maximum(*ratios).amax(1)


def describe_hardware(scores: Mapping[str, float]) -> Iterator[str]:
    """Yield a table of the peaks among some scores, each with its share of the limit."""
    yield f"{'':<8}" + "".join(f"{quantity:>27}" for quantity in UNITS)
    for part in ("arm", "finger"):
        if f"{part}_speed" not in scores:
            continue
        cells = []
        for quantity, unit in UNITS.items():
            ratio = scores.get(f"{part}_{quantity}_ratio")
            share = "no limit" if ratio is None else f"{ratio:.0%} of limit"
            cells.append(f"{scores[f'{part}_{quantity}']:.3g} {unit}, {share}")
        yield f"{part:<8}" + "".join(f"{cell:>27}" for cell in cells)
    if (clearance := scores.get("arm_clearance_cm")) is not None:
        at_least = "at least " if clearance >= 100 * MAX_CLEARANCE - 0.01 else ""
        touches = "An arm touches a support, an object or the other arm."
        yield f"The arm's clearance is {at_least}{clearance:.1f} cm." if clearance > 0 else touches
    if "arm_speed" in scores and "arm_speed_ratio" not in scores:
        yield "task.arm_speed_limits and task.arm_acceleration_limits give the arm's limits."
