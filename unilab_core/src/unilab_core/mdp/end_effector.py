"""Task-space control by differential inverse kinematics, with gravity compensation."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers.context import Action, TermContext
from unilab_core.masks import assign
from unilab_core.mdp.actions import describe_limits
from unilab_core.sim.entity import Entity
from unilab_core.sim.joints import Joints
from unilab_core.sim.model.actuators import gear_of
from unilab_core.sim.scene import Scene
from unilab_core.spatial import (
    cross,
    quat_from_rotvec,
    quat_inv,
    quat_mul,
    quat_to_rotvec,
    rotate,
    rotate_inv,
)

_CARRY_OVER = 0.9
"""The fraction of an unmet step that is tried again. It is below 1, so a hopeless one fades."""

_STIFFNESS_IN_BIAS = (int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtGain.mjGAIN_PID))


class EndEffectorPoseAction(Action):
    """Delta pose control of an end effector, which `joints` follow through position servos.

    The end effector is one `body` or one `site`, moved by `offset` metres in its own frame. Three
    values move its target by ± `pos_scale` metres. With `rot_scale`, three more rotate it by that
    many radians, as a rotation vector. Otherwise the orientation is free. Steps, and names that end
    in `_b`, are in the frame of the base: the body on which the chain of joints stands.

    A reset puts the target at the end effector, and the zero action holds it there. Steps that the
    arm cannot follow are dropped: those past its reach or a joint limit, and those that would put a
    servo's goal more than `max_lead` rad or m ahead of its joint.

    A larger `damping` is steadier near singularities, and slower. `compensate_gravity` shifts the
    servos' targets so that they bear the model's weight: turn it off for hardware that does so
    itself. The controller reads the encoders, so their bias moves the end effector off its target.
    """

    joints: Joints
    """The joints that the action drives."""
    target_pos_b: Tensor
    """The target position in metres, (num_envs, 3)."""
    target_quat_b: Tensor
    """The target orientation, which is used only with a `rot_scale`, wxyz, (num_envs, 4)."""

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity,
        pos_scale: float,
        rot_scale: float | None = None,
        joints: Joints | None = None,
        body: str | None = None,
        site: str | None = None,
        offset: Sequence[float] = (0.0, 0.0, 0.0),
        damping: float = 0.05,
        max_lead: float = 0.2,
        compensate_gravity: bool = True,
    ) -> None:
        scales = {"pos_scale": pos_scale} | ({} if rot_scale is None else {"rot_scale": rot_scale})
        _require_positive(**scales, damping=damping, max_lead=max_lead)
        if (body is None) == (site is None):
            raise UserError("needs either a body or a site as its end effector.")
        self.joints = joints or entity.joints()
        self._tip = entity.jacobian(body, sites=site, joints=self.joints.names, offset=offset)
        self._check_chain()
        self._ctrl_offset, self._ctrl_slope = self.joints.ctrl_for("position")
        self._sag = _GravitySag(runtime.scene, entity, self.joints) if compensate_gravity else None
        model = runtime.scene.model
        base = model.body(model.body_parentid[model.jnt_bodyid[min(self.joints.ids)]])
        base_name = base.name.removeprefix(f"{entity.name}/") if base.id else None
        self._base = entity.bodies(base_name) if base_name else None
        self.size = 3 * len(scales)
        self._scale = torch.tensor([[scale] for scale in scales.values()], device=runtime.device)
        self._damping, self._max_lead = damping, max_lead
        self._description = {
            "entity": entity.name,
            "base": base_name,
            "body" if site is None else "site": self._tip.names[0],
            "point": [float(value) for value in offset],
            "pos_scale": pos_scale,
            "rot_scale": rot_scale,
        }
        self._tip_to_base = np.argsort(self.joints.ids)[::-1].tolist()
        self._goal = self.joints.pos
        self.target_pos_b, self.target_quat_b = self.pos_b, self.quat_b

    @property
    def pos_b(self) -> Tensor:
        """The end effector's position in metres, (num_envs, 3)."""
        pos, base = self._tip.pos_w, self._base
        return (pos if base is None else rotate_inv(base.quat_w, pos - base.pos_w))[:, 0]

    @property
    def quat_b(self) -> Tensor:
        """The end effector's orientation, wxyz, (num_envs, 4)."""
        quat, base = self._tip.quat_w, self._base
        return (quat if base is None else quat_mul(quat_inv(base.quat_w), quat))[:, 0]

    def reset(self, mask: Tensor) -> None:
        pos_b, quat_b = self._pose_by_encoders(self._jacobian_b())
        assign(self._goal, mask, self.joints.to_encoder(self.joints.pos))
        assign(self.target_pos_b, mask, pos_b)
        assign(self.target_quat_b, mask, quat_b)

    def apply(self, action: Tensor) -> None:
        self._move_target(self._scale * action.unflatten(1, (-1, 3)))
        twists, lead = self._jacobian_b(), self._goal - self.joints.to_encoder(self.joints.pos)
        jacobian = twists[:, : self.size]
        # The joints lag their goals, so correct only the error that will remain at the goals.
        error = self._error_b(*self._pose_by_encoders(twists)) - _matvec(jacobian, lead)
        low, high = self.joints.limits.unbind(-1)
        sag = torch.zeros_like(lead) if self._sag is None else self._sag()
        # Both the goal and the servo's target, which differs by the sag, must obey the limits.
        headroom = low + sag.clamp_min(0) - self._goal, high + sag.clamp_max(0) - self._goal
        step = joint_step(jacobian, error, *headroom, self._damping)
        step = step * self._lead_limit_factor(step, lead)
        self._goal += step
        self._limit_windup(error - _matvec(jacobian, step))
        target = self.joints.from_encoder((self._goal - sag).clamp(low, high))
        self.joints.set_ctrl(torch.addcmul(self._ctrl_offset, self._ctrl_slope, target))

    def describe(self) -> dict[str, Any]:
        """Describe the chain, the point and the solver's settings.

        A `base` of None is the world.
        """
        solver = {
            "damping": self._damping,
            "max_lead": self._max_lead,
            "carried_over": _CARRY_OVER,
            "compensate_gravity": self._sag is not None,
            "stiffness": None if self._sag is None else self._sag.stiffness.tolist(),
        }
        joints = {"joints": list(self.joints.names), "limits": describe_limits(self.joints)}
        return {"kind": "end_effector_pose", **self._description, **joints, "solver": solver}

    def _check_chain(self) -> None:
        tips = self._tip.names
        if len(tips) != 1:
            raise UserError(f"needs one end effector, and names {len(tips)}: {', '.join(tips)}.")
        moving = self._tip.matrix_w[0, 0].any(0).tolist()
        chain = [name for name, moves in zip(self.joints.names, moving, strict=True) if moves]
        if not chain:
            raise UserError(f"names no hinge or slide that moves {tips[0]!r}.")
        if idle := [name for name in self.joints.names if name not in chain]:
            raise UserError(
                f"{', '.join(idle)} cannot move {tips[0]!r}. Set joints to {', '.join(chain)}."
            )

    def _move_target(self, step: Tensor) -> None:
        """Move the target by `step`, (num_envs, 1 or 2, 3): a shift, and any rotation vector."""
        self.target_pos_b += step[:, 0]
        if self.size == 6:
            rotated = quat_mul(quat_from_rotvec(step[:, 1]), self.target_quat_b)
            self.target_quat_b.copy_(torch.nn.functional.normalize(rotated, dim=-1))

    def _pose_by_encoders(self, twists: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pose that the biased encoders imply, given the full Jacobian `twists`.

        Each joint is moved by its bias. Going from the last joint to the first leaves the remaining
        axes unchanged.
        """
        pos_b, quat_b, bias = self.pos_b, self.quat_b, self.joints.encoder_bias
        if bias is None:
            return pos_b, quat_b
        moved = pos_b
        for joint in self._tip_to_base:
            (velocity, axis), angle = twists[..., joint].split(3, 1), bias[:, joint, None]
            rotation, pivot = quat_from_rotvec(axis * angle), pos_b - cross(velocity, axis)
            slide = (1 - axis.square().sum(1, keepdim=True)) * angle * velocity
            moved, quat_b = (
                pivot + rotate(rotation, moved - pivot) + slide,
                quat_mul(rotation, quat_b),
            )
        return moved, quat_b

    def _error_b(self, pos_b: Tensor, quat_b: Tensor) -> Tensor:
        shift = self.target_pos_b - pos_b
        if self.size == 3:
            return shift
        rotation = quat_to_rotvec(quat_mul(self.target_quat_b, quat_inv(quat_b)))
        return torch.cat([shift, rotation], 1)

    def _jacobian_b(self) -> Tensor:
        matrix = self._tip.matrix_w[:, 0]
        if self._base is None:
            return matrix
        vectors = matrix.mT.unflatten(2, (-1, 3))
        return rotate_inv(self._base.quat_w[:, None], vectors).flatten(2).mT

    def _lead_limit_factor(self, step: Tensor, lead: Tensor) -> Tensor:
        """Return one factor for all joints that keeps them within `max_lead`, (num_envs, 1)."""
        headroom = (self._max_lead - lead * step.sign()).clamp_min(0)
        return (headroom / step.abs().clamp_min(1e-9)).amin(1, keepdim=True).clamp_max(1)

    def _limit_windup(self, unmet: Tensor) -> None:
        """Pull the target back to within one step of the pose that the joints are heading for."""
        unmet = unmet.unflatten(1, (-1, 3))
        length = torch.linalg.vector_norm(unmet, dim=-1, keepdim=True)
        kept = _CARRY_OVER * self._scale / length.maximum(self._scale)
        self._move_target((kept - 1) * unmet)


def joint_step(
    jacobian: Tensor, error: Tensor, low: Tensor, high: Tensor, damping: float
) -> Tensor:
    """Take one step of inverse kinematics by damped least squares, within `low` and `high`.

    `jacobian` is (num_envs, rows, joints) and `error` is (num_envs, rows). Returns the change of
    the joints. Those that would pass a bound stop at it, and the others make up for them.
    """
    unbounded = _damped_least_squares(jacobian, error, damping)
    bounded = unbounded.clamp(low, high)
    is_free = bounded == unbounded
    stopped = bounded * ~is_free
    rest = _damped_least_squares(
        jacobian * is_free[:, None], error - _matvec(jacobian, stopped), damping
    )
    return (stopped + rest).clamp(low, high)


def _matvec(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector.unsqueeze(-1)).squeeze(-1)


def _damped_least_squares(jacobian: Tensor, error: Tensor, damping: float) -> Tensor:
    gram = jacobian @ jacobian.mT
    gram.diagonal(dim1=1, dim2=2).add_(damping**2)
    # Unlike `solve`, this neither waits for a GPU nor raises for an env that has diverged.
    return _matvec(jacobian.mT, torch.linalg.solve_ex(gram, error.unsqueeze(-1)).result.squeeze(-1))


class _GravitySag:
    """The deflection of position servos under the robot's own weight.

    Like a real controller, it uses the model's nominal masses and gains, not the randomised ones.
    """

    stiffness: Tensor
    """Each servo's stiffness at the joint, in N·m/rad or N/m, (joints,)."""

    def __init__(self, scene: Scene, entity: Entity, joints: Joints) -> None:
        model = scene.model

        def floats(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=scene.device)

        self._jacobian = entity.jacobian(joints=joints.names)
        bodies = self._jacobian.body_ids
        has_gravity = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)
        supported_mass = has_gravity * model.body_mass[bodies] * (1 - model.body_gravcomp[bodies])
        self._weight_w = floats(supported_mass[:, None] * model.opt.gravity)
        self._com_b = floats(model.body_ipos[bodies])
        servos = zip(joints.names, joints.actuators.tolist(), strict=True)
        self.stiffness = floats([_stiffness(model, *servo) for servo in servos])

    def __call__(self) -> Tensor:
        """Return each joint's resting position minus its target, (num_envs, joints)."""
        moment = cross(rotate(self._jacobian.quat_w, self._com_b), self._weight_w)
        wrench = torch.cat([self._weight_w.expand_as(moment), moment], -1)
        return torch.einsum("nbwj,nbw->nj", self._jacobian.matrix_w, wrench) / self.stiffness


def _stiffness(model: mujoco.MjModel, joint: str, actuator: int) -> float:
    gear = gear_of(model, actuator)
    stiffness = -model.actuator_biasprm[actuator, 1] * gear**2
    if model.actuator_gaintype[actuator] not in _STIFFNESS_IN_BIAS or stiffness <= 0:
        raise UserError(
            f"The stiffness of the servo on {joint!r} is not known, so its sag is not either. "
            "Set compensate_gravity=False, or replace it with a Servo."
        )
    return float(stiffness)


def _require_positive(**numbers: object) -> None:
    for name, number in numbers.items():
        if not (isinstance(number, Real) and 0 < float(number) < math.inf):
            raise UserError(f"{name} must be one finite number above 0, not {number!r}.")
