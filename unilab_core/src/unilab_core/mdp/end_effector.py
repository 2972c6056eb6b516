"""An action that moves a body or a site through space."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers import Action
from unilab_core.managers.context import TermContext
from unilab_core.masks import assign
from unilab_core.mdp.differential_ik import joint_step, times
from unilab_core.mdp.relative_actions import listed_limits
from unilab_core.mdp.servo_sag import ServoSag
from unilab_core.sim import Entity, Joints, Names
from unilab_core.spatial import (
    cross,
    quat_from_rotvec,
    quat_inv,
    quat_mul,
    quat_to_rotvec,
    rotate,
    rotate_inv,
)

_CARRIED_OVER = 0.9
"""The share of an unmet step that is tried again. Below 1, so that a hopeless one fades."""


class EndEffectorPoseAction(Action):
    """Steps a target pose, which `joints` follow through their position servos.

    The end effector is one `body` or one `site`, moved by `offset` metres in its own frame. Three
    values move the target by ± `pos_scale` metres. With `rot_scale`, three more turn it by that
    many radians, as a rotation vector; without, the orientation is left free. Steps and `_b` are
    in the frame of the base, the body on which the joints' chain stands.

    A reset puts the target at the end effector, and the zero action holds it there. What the arm
    cannot follow is dropped: a step past its reach or a joint's limit, or one that would put a
    servo's goal more than `max_lead` rad or m ahead of its joint. A larger `damping` is calmer near
    singular poses, and slower. `compensate_gravity` shifts the servos' targets so that they bear
    the model's own weight: turn it off for hardware that does so itself. It steers by the encoders,
    so their bias moves the end effector off its target.
    """

    joints: Joints
    """The joints that it drives."""
    target_pos_b: Tensor
    """Where the end effector is heading, in metres, (num_envs, 3)."""
    target_quat_b: Tensor
    """The orientation that it is heading for, if there is a `rot_scale`, wxyz, (num_envs, 4)."""

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity | str,
        pos_scale: float,
        rot_scale: float | None = None,
        joints: Joints | Names = None,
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
        robot = runtime.scene[entity]
        self.joints = robot.joints(joints)
        self._tip = robot.jacobian(body, sites=site, joints=self.joints, offset=offset)
        self._check_chain()
        self._ctrl_offset, self._ctrl_slope = self.joints.ctrl_for("position")
        self._sag = ServoSag(runtime.scene, robot, self.joints) if compensate_gravity else None
        model = runtime.scene.model
        base = model.body(model.body_parentid[model.jnt_bodyid[min(self.joints.ids)]])
        base_name = base.name.removeprefix(f"{robot.name}/") if base.id else None
        self._base = robot.bodies(base_name) if base_name else None
        self.size = 3 * len(scales)
        self._scale = torch.tensor([[scale] for scale in scales.values()], device=runtime.device)
        self._damping, self._max_lead = damping, max_lead
        self._described = {
            "entity": robot.name,
            "base": base_name,
            "body" if site is None else "site": self._tip.names[0],
            "point": [float(value) for value in offset],
            "pos_scale": pos_scale,
            "rot_scale": rot_scale,
        }
        self._from_the_tip = np.argsort(self.joints.ids)[::-1].tolist()
        self._goal = self.joints.pos
        self.target_pos_b, self.target_quat_b = self.pos_b, self.quat_b

    @property
    def pos_b(self) -> Tensor:
        """Where the end effector is, in metres, (num_envs, 3)."""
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
        # The joints lag their goals, so only what the goals will not reach calls for a change.
        error = self._error_b(*self._pose_by_encoders(twists)) - times(jacobian, lead)
        low, high = self.joints.limits.unbind(-1)
        sag = torch.zeros_like(lead) if self._sag is None else self._sag()
        # Both the goal and the servo's target, which differs from it by the sag, keep the limits.
        room = low + sag.clamp_min(0) - self._goal, high + sag.clamp_max(0) - self._goal
        step = joint_step(jacobian, error, *room, self._damping)
        step = step * self._share_within_lead(step, lead)
        self._goal += step
        self._give_up(error - times(jacobian, step))
        target = self.joints.from_encoder((self._goal - sag).clamp(low, high))
        self.joints.set_ctrl(torch.addcmul(self._ctrl_offset, self._ctrl_slope, target))

    def describe(self) -> dict[str, Any]:
        """The chain, the point and the solver's settings. A `base` of None is the world."""
        solver = {
            "damping": self._damping,
            "max_lead": self._max_lead,
            "carried_over": _CARRIED_OVER,
            "compensate_gravity": self._sag is not None,
            "stiffness": None if self._sag is None else self._sag.stiffness.tolist(),
        }
        joints = {"joints": list(self.joints.names), "limits": listed_limits(self.joints)}
        return {"kind": "end_effector_pose", **self._described, **joints, "solver": solver}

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
        """`step` is (num_envs, 1 or 2, 3): a shift, and perhaps a rotation vector."""
        self.target_pos_b += step[:, 0]
        if self.size == 6:
            turned = quat_mul(quat_from_rotvec(step[:, 1]), self.target_quat_b)
            self.target_quat_b.copy_(torch.nn.functional.normalize(turned, dim=-1))

    def _pose_by_encoders(self, twists: Tensor) -> tuple[Tensor, Tensor]:
        """Where a controller would think the end effector is: each joint turned by its bias.

        `twists` is the whole Jacobian. Going from the last joint to the first, each turn leaves the
        axes that are still to come where they are.
        """
        pos_b, quat_b, bias = self.pos_b, self.quat_b, self.joints.encoder_bias
        if bias is None:
            return pos_b, quat_b
        moved = pos_b
        for joint in self._from_the_tip:
            (velocity, axis), angle = twists[..., joint].split(3, 1), bias[:, joint, None]
            turn, pivot = quat_from_rotvec(axis * angle), pos_b - cross(velocity, axis)
            slide = (1 - axis.square().sum(1, keepdim=True)) * angle * velocity
            moved, quat_b = pivot + rotate(turn, moved - pivot) + slide, quat_mul(turn, quat_b)
        return moved, quat_b

    def _error_b(self, pos_b: Tensor, quat_b: Tensor) -> Tensor:
        shift = self.target_pos_b - pos_b
        if self.size == 3:
            return shift
        turn = quat_to_rotvec(quat_mul(self.target_quat_b, quat_inv(quat_b)))
        return torch.cat([shift, turn], 1)

    def _jacobian_b(self) -> Tensor:
        matrix = self._tip.matrix_w[:, 0]
        if self._base is None:
            return matrix
        vectors = matrix.mT.unflatten(2, (-1, 3))
        return rotate_inv(self._base.quat_w[:, None], vectors).flatten(2).mT

    def _share_within_lead(self, step: Tensor, lead: Tensor) -> Tensor:
        """One share for all joints, so that the direction is kept, (num_envs, 1)."""
        room = (self._max_lead - lead * step.sign()).clamp_min(0)
        return (room / step.abs().clamp_min(1e-9)).amin(1, keepdim=True).clamp_max(1)

    def _give_up(self, unmet: Tensor) -> None:
        """Draw the target back to within one step of the pose that the joints are heading for."""
        unmet = unmet.unflatten(1, (-1, 3))
        length = torch.linalg.vector_norm(unmet, dim=-1, keepdim=True)
        kept = _CARRIED_OVER * self._scale / length.maximum(self._scale)
        self._move_target((kept - 1) * unmet)


def _require_positive(**numbers: object) -> None:
    for name, number in numbers.items():
        if not (isinstance(number, Real) and 0 < float(number) < math.inf):
            raise UserError(f"{name} must be one finite number above 0, not {number!r}.")
