"""A hand's motors, and how its joints follow them through tendons and equality constraints.

The simulator keeps the model's own couplings. Retargeting and planning use this linear model of
them. It is exact for mimic joints, and is taken at the middle of the ranges for nonlinear ones.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from unilab_chord.hands.models import compile_copy
from unilab_chord.hands.spec import HandSpec
from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_core.sim import actuators_on

_PROJECTION_ITERATIONS, _EPSILON, _DECIMALS = 20, 1e-6, 9
_PARALLEL_TOLERANCE = 0.02
_UNLIMITED = np.array([-np.inf, np.inf])
_SUPPORTED_TRANSMISSIONS = [
    getattr(mujoco.mjtTrn, f"mjTRN_{kind}").value for kind in ("JOINT", "JOINTINPARENT", "TENDON")
]


class Motor(NamedTuple):
    """A motor, whose position is its joint's angle or the mean of those that its tendon spans."""

    name: str
    """The name of its joint or tendon."""
    gear: float | None
    """The radians per unit of its tendon's length, or None for a motor on a joint."""
    effort: tuple[float, float]
    """Its lowest and its highest torque, in N·m."""


@dataclass(frozen=True)
class Transmission:
    """The linear map between a hand's M motors and its J joints. Leading axes broadcast."""

    motors: tuple[Motor, ...]
    moments: np.ndarray
    """The motion of each motor per unit of each joint, (M, J)."""
    offsets: np.ndarray
    """The motors' positions when every joint is at 0, (M,)."""
    coupling: np.ndarray
    """The motion of each joint of an unloaded hand per unit of each motor, (J, M)."""
    rest: np.ndarray
    """The joints' angles when every motor is at 0, (J,)."""
    limits: np.ndarray
    """The motors' lowest and highest positions, (2, M)."""

    @property
    def gain_scales(self) -> np.ndarray:
        """The number of joint servos that each motor stands for, which scales its gains, (M,)."""
        return np.square(self.coupling).sum(0)

    def to_motors(self, angles: np.ndarray) -> np.ndarray:
        return angles @ self.moments.T + self.offsets

    def to_joints(self, positions: np.ndarray) -> np.ndarray:
        return positions @ self.coupling.T + self.rest

    def project(self, angles: np.ndarray) -> np.ndarray:
        """Return joint angles that the motors can reach, in place of `angles`."""
        return self.to_joints(self.to_motors(angles).clip(*self.limits))

    def deflection(self, torques: np.ndarray, kp: float) -> np.ndarray:
        """Return the servo errors, (..., M), that exert the joint `torques`."""
        return torques @ self.coupling / (kp * self.gain_scales)

    def saturation(self, torques: np.ndarray) -> np.ndarray:
        """Return the largest fraction of a motor's effort limit that joint `torques` take."""
        lower, upper = np.transpose([motor.effort for motor in self.motors])
        return (abs(torques @ self.coupling) / np.maximum(-lower, upper)).max(-1)


def find_transmission(hand: mujoco.MjSpec, spec: HandSpec) -> Transmission:
    model, count = compile_copy(hand), len(spec.joints)
    if not spec.keeps_couplings:
        effort = -spec.finger_effort, spec.finger_effort
        motors = tuple(Motor(name, None, effort) for name in spec.joints)
        identity, zeros = np.eye(count), np.zeros(count)
        return Transmission(motors, identity, zeros, identity, zeros, _joint_ranges(model, spec))
    transmission = _Linearizer(model, spec).transmission()
    if len(transmission.motors) < count and "version" not in spec.model_fields_set:
        notify_once(
            f"As in its model, {len(transmission.motors)} motors drive the hand's {count} "
            "joints. `version: 1` in its spec would free each joint and give it a servo."
        )
    return transmission


def add_servo(robot: mujoco.MjSpec, motor: Motor, kp: float, kd: float) -> None:
    """Add a position servo. On a joint, gravity compensation counts towards its effort limit."""
    if robot.actuator(motor.name):
        raise UserError(f"Two of the robot's motors are named {motor.name}. Rename one.")
    servo = robot.add_actuator(name=motor.name, target=motor.name)
    servo.set_to_position(kp=kp, kv=kd)
    if motor.gear is None:
        servo.trntype, joint = mujoco.mjtTrn.mjTRN_JOINT, robot.joint(motor.name)
        joint.actgravcomp, joint.actfrcrange = True, motor.effort
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_TRUE
    elif robot.tendon(motor.name) is None:
        raise UserError(f"The tendon {motor.name} starts behind the palm. Name that body `palm`.")
    else:
        servo.trntype, servo.gear[0] = mujoco.mjtTrn.mjTRN_TENDON, motor.gear
        servo.forcerange, servo.forcelimited = motor.effort, mujoco.mjtLimited.mjLIMITED_TRUE


def joint_effort_range(model: mujoco.MjModel, joint: int, default: float) -> tuple[float, float]:
    """Return the lowest and the highest torque on a joint, with ±`default` for no limit."""
    efforts = _total_effort_range(model, actuators_on(model, joint))
    if model.jnt_actfrclimited[joint]:
        efforts = efforts.clip(*model.jnt_actfrcrange[joint])
    return _bounded(efforts, default)


def _total_effort_range(model: mujoco.MjModel, actuators: Iterable[int]) -> np.ndarray:
    """Return the range that the actuators exert together after their gears. It may be infinite."""
    ranges = []
    for actuator in actuators:
        force, control = _UNLIMITED, model.actuator_ctrladr[actuator]
        is_motor = (
            model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED.value
            and model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE.value
        )
        if is_motor and model.actuator_ctrllimited[control]:
            force = np.sort(model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[control])
        if model.actuator_forcelimited[actuator]:
            force = force.clip(*model.actuator_forcerange[actuator])
        ranges.append(np.sort(model.actuator_gear[model.actuator_outadr[actuator], 0] * force))
    return np.sum(ranges, 0) if ranges else _UNLIMITED


def _bounded(efforts: np.ndarray, default: float) -> tuple[float, float]:
    lower, upper = np.where(np.isinf(efforts), np.sign(efforts) * default, efforts).tolist()
    return lower, upper


class _Candidate(NamedTuple):
    """A possible motor, with its row of `Transmission.moments` and its mid-range position."""

    motor: Motor
    moment: np.ndarray
    position: float


class _Linearizer:
    """Linearises a model's couplings about the middle of its joints' ranges."""

    def __init__(self, model: mujoco.MjModel, spec: HandSpec) -> None:
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT.value
        self._model, self._data, self._spec = model, mujoco.MjData(model), spec
        self._joints = [model.joint(name).id for name in spec.joints]
        self._dofs, self._qpos = model.jnt_dofadr[self._joints], model.jnt_qposadr[self._joints]
        self._ranges = _joint_ranges(model, spec)
        self._middle, self._constraints = self._project(self._ranges.mean(0))

    def transmission(self) -> Transmission:
        chosen = sorted(self._independent_motors(), key=lambda one: abs(one.moment).argmax())
        if not chosen:
            raise UserError("its constraints leave no joint free to be driven.")
        moments = np.array([one.moment for one in chosen])
        offsets = np.array([one.position for one in chosen]) - moments @ self._middle
        coupling = self._coupling(moments).round(_DECIMALS)
        relaxed = self._model.qpos_spring[self._qpos].clip(*self._ranges)
        relaxed -= np.linalg.pinv(self._constraints) @ self._constraints @ (relaxed - self._middle)
        rest = relaxed - coupling @ (moments @ relaxed + offsets)
        limits = self._limits(moments, offsets, coupling, rest)
        motors = tuple(one.motor for one in chosen)
        return Transmission(
            motors, moments, offsets.round(_DECIMALS), coupling, rest.round(_DECIMALS), limits
        )

    def _project(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest angles that meet the equality constraints, and their Jacobian."""
        model, data = self._model, self._data
        for _ in range(_PROJECTION_ITERATIONS):
            data.qpos[self._qpos] = angles
            mujoco.mj_fwdPosition(model, data)
            jacobian = data.efc_J.reshape(-1, model.nv)[: data.ne, self._dofs]
            step = np.linalg.pinv(jacobian, _EPSILON) @ data.efc_pos[: data.ne]
            if abs(step).max() < _EPSILON:
                break
            angles = angles - step
        lengths = np.linalg.norm(jacobian, axis=1)
        return angles, (jacobian / lengths.clip(_EPSILON)[:, None])[lengths > _EPSILON]

    def _independent_motors(self) -> list[_Candidate]:
        """Return the actuators, or with none the joints, that each add a degree of freedom."""
        actuators = _merge_antagonists(self._actuator_candidates())
        followers = self._model.eq_obj1id[self._model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value]
        follower_names = {self._model.joint(joint).name for joint in followers}
        candidates = actuators or self._joint_candidates()
        chosen: list[_Candidate] = []
        rows, redundant = self._constraints, []
        for one in sorted(candidates, key=lambda one: one.motor.name in follower_names):
            extended = np.vstack([rows, one.moment])
            if _rank(extended) > _rank(rows):
                rows = extended
                chosen.append(one)
            else:
                redundant.append(one.motor.name)
        if actuators and redundant:
            if any(min(map(abs, one.motor.effort)) == 0 for one in chosen):
                raise UserError(
                    f"{', '.join(redundant)} and other tendons only pull, and share their joints. "
                    "A tendon's antagonist must span the same joints, or be a spring."
                )
            notify_once(
                f"The hand's actuators on {', '.join(redundant)} are left out, since other "
                "actuators and the model's constraints already decide how those move."
            )
        return chosen

    def _joint_candidates(self) -> list[_Candidate]:
        found, spec = [], self._spec
        for index, (name, joint) in enumerate(zip(spec.joints, self._joints, strict=True)):
            motor = Motor(name, None, joint_effort_range(self._model, joint, spec.finger_effort))
            found.append(_Candidate(motor, np.eye(len(self._joints))[index], self._middle[index]))
        return found

    def _actuator_candidates(self) -> list[_Candidate]:
        model, data = self._model, self._data
        by_joint = zip(self._joint_candidates(), self._joints, strict=True)
        found = [one for one, joint in by_joint if len(actuators_on(model, joint))]
        moments = _dense_moments(model, data)[:, self._dofs]
        on_tendons = model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON.value
        unsupported = ~np.isin(model.actuator_trntype, _SUPPORTED_TRANSMISSIONS)
        if others := np.flatnonzero(unsupported).tolist():
            names = ", ".join(model.actuator(other).name or f"number {other}" for other in others)
            notify_once(f"The hand's actuators on no joint or tendon are left out: {names}.")
        for actuator in np.flatnonzero(on_tendons & moments.any(1)).tolist():
            tendon = model.actuator_trnid[actuator, 0]
            moment = moments[actuator] / model.actuator_gear[model.actuator_outadr[actuator], 0]
            gear = float(1 / abs(moment).sum())
            efforts = _total_effort_range(model, [actuator]) / gear
            name = model.tendon(tendon).name
            motor = Motor(name, gear, _bounded(efforts, self._spec.finger_effort))
            found.append(_Candidate(motor, gear * moment, gear * data.ten_length[tendon]))
        return found

    def _coupling(self, moments: np.ndarray) -> np.ndarray:
        """Invert `moments`. Underactuated joints share a motion as their springs would."""
        compliance = 1 / np.sqrt(self._model.jnt_stiffness[self._joints] + _EPSILON)
        rows = np.vstack([self._constraints, moments])
        return compliance[:, None] * np.linalg.pinv(rows * compliance, _EPSILON)[:, -len(moments) :]

    def _limits(
        self, moments: np.ndarray, offsets: np.ndarray, coupling: np.ndarray, rest: np.ndarray
    ) -> np.ndarray:
        """Stop each motor where the first of its joints does, with the other motors mid-range."""
        middle, limits = moments @ self._middle + offsets, []
        for motor, rates in enumerate(coupling.T):
            others = rest + np.delete(coupling, motor, 1) @ np.delete(middle, motor)
            moved = abs(rates) > 0.01
            lower, upper = np.sort((self._ranges - others)[:, moved] / rates[moved], 0)
            if lower.max() >= upper.min():
                names = ", ".join(np.compress(moved, self._spec.joints))
                notify_once(
                    f"The hand's couplings push {names} out of their ranges, so retargeting and "
                    "planning will misjudge where they are."
                )
                main = np.argmax(abs(moments[motor, moved]))
                lower, upper = lower[main, None], upper[main, None]
            limits.append([lower.max(), upper.min()])
        return np.transpose(limits)


def _merge_antagonists(candidates: list[_Candidate]) -> list[_Candidate]:
    """Make one motor of those that move the same joints alike, as a flexor and its extensor do."""
    merged: list[_Candidate] = []
    for one in candidates:
        for index, other in enumerate(merged):
            if _rank(np.array([one.moment, other.moment]), _PARALLEL_TOLERANCE) == 1:
                added = np.sort(np.sign(one.moment @ other.moment) * np.array(one.motor.effort))
                lower, upper = (other.motor.effort + added).tolist()
                merged[index] = other._replace(motor=other.motor._replace(effort=(lower, upper)))
                break
        else:
            merged.append(one)
    return merged


def _dense_moments(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return the Jacobian of the actuators' lengths, (actuators, nv)."""
    moments = np.zeros((len(data.moment_rownnz), model.nv))
    if moments.size:
        sparse = data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind
        mujoco.mju_sparse2dense(moments, *sparse)
    return moments[model.actuator_outadr]


def _joint_ranges(model: mujoco.MjModel, spec: HandSpec) -> np.ndarray:
    return np.transpose([model.joint(name).range for name in spec.joints])


def _rank(rows: np.ndarray, tolerance: float = 1e-4) -> int:
    return int(np.linalg.matrix_rank(rows, tolerance)) if len(rows) else 0
