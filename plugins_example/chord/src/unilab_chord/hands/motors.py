"""A hand's motors, and how its joints follow them through tendons and equality constraints.

The simulator keeps the model's own couplings. Fitting and planning use this linear picture of them,
which is exact for mimic joints, and is taken at the middle of the ranges for anything curved.
"""

from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from unilab_chord.hands.repairs import compiled
from unilab_chord.hands.spec import HandSpec
from unilab_chord.physics.actuators import dense_moments, effort_range, or_else
from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_core.sim import actuators_on

_SETTLING_ITERATIONS, _NEGLIGIBLE, _DECIMALS = 20, 1e-6, 9
_PARALLEL = 0.02
_KEPT_TRANSMISSIONS = [
    getattr(mujoco.mjtTrn, f"mjTRN_{kind}").value for kind in ("JOINT", "JOINTINPARENT", "TENDON")
]


class Motor(NamedTuple):
    """Its position is an angle: its joint's, or the mean of those that its tendon spans."""

    name: str
    """That of its joint or tendon."""
    gear: float | None
    """Radians for each unit of its tendon's length. None for a motor on a joint."""
    effort: tuple[float, float]
    """The least and the most that it exerts, in N·m."""


@dataclass(frozen=True)
class Motors:
    """M motors of J joints, which are in the order of the spec. Leading axes broadcast."""

    each: tuple[Motor, ...]
    moments: np.ndarray
    """How far each motor moves with each joint, (M, J)."""
    offsets: np.ndarray
    """The motors' positions when every joint is at 0, (M,)."""
    spread: np.ndarray
    """How far each joint of an unloaded hand moves with each motor, (J, M)."""
    rest: np.ndarray
    """Its angles when every motor is at 0, (J,)."""
    limits: np.ndarray
    """The motors' lowest and highest positions, (2, M)."""

    @property
    def shares(self) -> np.ndarray:
        """How many joints' servos each motor stands for, which multiplies its gains, (M,)."""
        return np.square(self.spread).sum(0)

    def positions(self, angles: np.ndarray) -> np.ndarray:
        return angles @ self.moments.T + self.offsets

    def angles(self, positions: np.ndarray) -> np.ndarray:
        return positions @ self.spread.T + self.rest

    def feasible(self, angles: np.ndarray) -> np.ndarray:
        """The angles that the motors can give in place of these."""
        return self.angles(self.positions(angles).clip(*self.limits))

    def deflection(self, torques: np.ndarray, kp: float) -> np.ndarray:
        """How far past their positions the motors must aim to exert joint `torques`, (..., M)."""
        return torques @ self.spread / (kp * self.shares)

    def strain(self, torques: np.ndarray) -> np.ndarray:
        """The largest share of any motor's effort that joint `torques` take, (...)."""
        needed, (least, most) = torques @ self.spread, np.transpose([m.effort for m in self.each])
        strongest = np.maximum(-least, most)
        return (abs(needed) / strongest).max(-1)


def motors_of(hand: mujoco.MjSpec, spec: HandSpec) -> Motors:
    model = compiled(hand)
    if spec.keeps_couplings:
        motors = _Analysis(model, spec).motors()
        if len(motors.each) < len(spec.joints) and "version" not in spec.model_fields_set:
            notify_once(
                f"As in its model, {len(motors.each)} motors drive the hand's {len(spec.joints)} "
                "joints. `version: 1` in its spec would free each joint and give it a servo."
            )
        return motors
    effort, count = (-spec.finger_effort, spec.finger_effort), len(spec.joints)
    each, limits = (
        tuple(Motor(name, None, effort) for name in spec.joints),
        _joint_ranges(model, spec),
    )
    return Motors(each, np.eye(count), np.zeros(count), np.eye(count), np.zeros(count), limits)


def add_servo(robot: mujoco.MjSpec, motor: Motor, kp: float, kd: float) -> None:
    """A position servo with the motor's name. On a joint, its effort also bears the weight."""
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


class _Candidate(NamedTuple):
    motor: Motor
    moment: np.ndarray
    position: float


class _Analysis:
    def __init__(self, model: mujoco.MjModel, spec: HandSpec) -> None:
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT.value
        self._model, self._data, self._spec = model, mujoco.MjData(model), spec
        self._joints = [model.joint(name).id for name in spec.joints]
        self._dofs, self._qpos = model.jnt_dofadr[self._joints], model.jnt_qposadr[self._joints]
        self._ranges = _joint_ranges(model, spec)
        self._middle, self._constraints = self._settle(self._ranges.mean(0))

    def motors(self) -> Motors:
        chosen = sorted(self._independent(), key=lambda one: abs(one.moment).argmax())
        if not chosen:
            raise UserError("its constraints leave no joint free to be driven.")
        moments = np.array([one.moment for one in chosen])
        offsets = np.array([one.position for one in chosen]) - moments @ self._middle
        spread = self._spread(moments).round(_DECIMALS)
        relaxed = self._model.qpos_spring[self._qpos].clip(*self._ranges)
        relaxed -= np.linalg.pinv(self._constraints) @ self._constraints @ (relaxed - self._middle)
        rest = relaxed - spread @ (moments @ relaxed + offsets)
        limits = self._limits(moments, offsets, spread, rest)
        each = tuple(one.motor for one in chosen)
        return Motors(
            each, moments, offsets.round(_DECIMALS), spread, rest.round(_DECIMALS), limits
        )

    def _settle(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest angles that meet the equality constraints, and their Jacobian there."""
        model, data = self._model, self._data
        for _ in range(_SETTLING_ITERATIONS):
            data.qpos[self._qpos] = angles
            mujoco.mj_fwdPosition(model, data)
            jacobian = data.efc_J.reshape(-1, model.nv)[: data.ne, self._dofs]
            step = np.linalg.pinv(jacobian, _NEGLIGIBLE) @ data.efc_pos[: data.ne]
            if abs(step).max() < _NEGLIGIBLE:
                break
            angles = angles - step
        lengths = np.linalg.norm(jacobian, axis=1)
        return angles, (jacobian / lengths.clip(_NEGLIGIBLE)[:, None])[lengths > _NEGLIGIBLE]

    def _independent(self) -> list[_Candidate]:
        """The model's actuators or, if it has none, its joints: those that add a way to move."""
        own = _with_opponents_joined(self._actuators())
        followers = self._model.eq_obj1id[self._model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value]
        names = {self._model.joint(joint).name for joint in followers}
        chosen: list[_Candidate] = []
        rows, surplus = self._constraints, []
        for one in sorted(own or self._on_joints(), key=lambda one: one.motor.name in names):
            more = np.vstack([rows, one.moment])
            if _rank(more) > _rank(rows):
                rows, chosen = more, [*chosen, one]
            else:
                surplus.append(one.motor.name)
        if own and surplus:
            if any(min(map(abs, one.motor.effort)) == 0 for one in chosen):
                raise UserError(
                    f"{', '.join(surplus)} and other tendons only pull, and share their joints. "
                    "A tendon's opponent must span the same joints, or be a spring."
                )
            notify_once(
                f"The hand's actuators on {', '.join(surplus)} are left out, since other "
                "actuators and the model's constraints already decide how those move."
            )
        return chosen

    def _on_joints(self) -> list[_Candidate]:
        model, found = self._model, []
        for index, (name, joint) in enumerate(zip(self._spec.joints, self._joints, strict=True)):
            effort = self._bounded(effort_range(model, actuators_on(model, joint), joint))
            moment = np.eye(len(self._joints))[index]
            found.append(_Candidate(Motor(name, None, effort), moment, self._middle[index]))
        return found

    def _actuators(self) -> list[_Candidate]:
        model, data = self._model, self._data
        each_joint = zip(self._on_joints(), self._joints, strict=True)
        found = [one for one, joint in each_joint if len(actuators_on(model, joint))]
        moments = dense_moments(model, data)[:, self._dofs]
        on_tendons = model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON.value
        if others := np.flatnonzero(~np.isin(model.actuator_trntype, _KEPT_TRANSMISSIONS)).tolist():
            names = ", ".join(model.actuator(other).name or f"number {other}" for other in others)
            notify_once(f"The hand's actuators on no joint or tendon are left out: {names}.")
        for actuator in np.flatnonzero(on_tendons & moments.any(1)).tolist():
            tendon = model.actuator_trnid[actuator, 0]
            moment = moments[actuator] / model.actuator_gear[model.actuator_outadr[actuator], 0]
            gear = float(1 / abs(moment).sum())
            effort = self._bounded(effort_range(model, [actuator]) / gear)
            motor = Motor(model.tendon(tendon).name, gear, effort)
            found.append(_Candidate(motor, gear * moment, gear * data.ten_length[tendon]))
        return found

    def _bounded(self, effort: np.ndarray) -> tuple[float, float]:
        least, most = or_else(effort, self._spec.finger_effort).tolist()
        return least, most

    def _spread(self, moments: np.ndarray) -> np.ndarray:
        """Joints that nothing else decides share a motion as their springs would have them."""
        give = 1 / np.sqrt(self._model.jnt_stiffness[self._joints] + _NEGLIGIBLE)
        rows = np.vstack([self._constraints, moments])
        return give[:, None] * np.linalg.pinv(rows * give, _NEGLIGIBLE)[:, -len(moments) :]

    def _limits(
        self, moments: np.ndarray, offsets: np.ndarray, spread: np.ndarray, rest: np.ndarray
    ) -> np.ndarray:
        """A motor stops where the first of its joints does, with the others in the middle."""
        middle, limits = moments @ self._middle + offsets, []
        for motor, moves in enumerate(spread.T):
            others = rest + np.delete(spread, motor, 1) @ np.delete(middle, motor)
            moved = abs(moves) > 0.01
            lower, upper = np.sort((self._ranges - others)[:, moved] / moves[moved], 0)
            if lower.max() >= upper.min():
                names = ", ".join(np.compress(moved, self._spec.joints))
                notify_once(
                    f"The hand's couplings push {names} out of their ranges, so fitting and "
                    "planning will misjudge where they are."
                )
                main = np.argmax(abs(moments[motor, moved]))
                lower, upper = lower[main, None], upper[main, None]
            limits.append([lower.max(), upper.min()])
        return np.transpose(limits)


def _with_opponents_joined(candidates: list[_Candidate]) -> list[_Candidate]:
    """Those that move the same joints alike, such as a flexor and its extensor, are one motor."""
    joined: list[_Candidate] = []
    for one in candidates:
        for index, other in enumerate(joined):
            if _rank(np.array([one.moment, other.moment]), _PARALLEL) == 1:
                added = np.sort(np.sign(one.moment @ other.moment) * np.array(one.motor.effort))
                least, most = (other.motor.effort + added).tolist()
                joined[index] = other._replace(motor=other.motor._replace(effort=(least, most)))
                break
        else:
            joined.append(one)
    return joined


def _joint_ranges(model: mujoco.MjModel, spec: HandSpec) -> np.ndarray:
    return np.transpose([model.joint(name).range for name in spec.joints])


def _rank(rows: np.ndarray, tolerance: float = 1e-4) -> int:
    return int(np.linalg.matrix_rank(rows, tolerance)) if len(rows) else 0
