"""Views of an entity's joints and actuators. They follow the conventions of `sim.bodies`."""

from functools import cached_property

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.masks import select
from unilab_core.sim.bodies import View
from unilab_core.sim.model.actuators import (
    Drive,
    Quantity,
    actuators_on,
    drive_of,
    gear_of,
    has_linear_force,
    inputs_of,
)
from unilab_core.sim.physics import Physics


class Joints(View):
    """Hinge and slide joints of an entity, from `Entity.joints`. Units are rad or m."""

    nominal_limits: Tensor
    """The model's own lower and upper limits, infinite where there is none, (joints, 2)."""
    default_pos: Tensor
    """The joint positions after a reset, (joints,)."""

    def _setup(self, physics: Physics, model: mujoco.MjModel) -> None:
        self._qpos = physics.indices(model.jnt_qposadr[self.ids])
        self._dofs = physics.indices(model.jnt_dofadr[self.ids])
        self.nominal_limits = _limits(physics, model.jnt_limited, model.jnt_range)[self._ids]
        self.default_pos = physics.default_qpos[self._qpos]

    @property
    def limits(self) -> Tensor:
        """The lower and upper limits, (joints, 2), or (num_envs, joints, 2) if `jnt_range` varies.

        `pos.clamp(*limits.unbind(-1))` works for both shapes.
        """
        nominal = self.nominal_limits
        own = self._physics.fields.current("jnt_range", self._ids, nominal)
        return own if own is nominal else own.where(nominal.isfinite(), nominal)

    @property
    def pos(self) -> Tensor:
        """The joint positions in rad or m, (num_envs, joints)."""
        return self._physics.qpos.index_select(1, self._qpos)

    @property
    def vel(self) -> Tensor:
        """The joint velocities in rad/s or m/s, (num_envs, joints)."""
        return self._physics.qvel.index_select(1, self._dofs)

    @property
    def effort(self) -> Tensor:
        """The torque or force applied in the last substep, in N·m or N, (num_envs, joints).

        It is the sum of the actuators' and that of `set_effort`, and is zero after a reset.
        """
        self._physics.commit()
        return self._physics.backend.applied_effort().index_select(1, self._dofs)

    @cached_property
    def actuators(self) -> Tensor:
        """The ID of the one actuator that drives each joint, (joints,)."""
        return self._physics.indices(self._actuator_ids)

    @property
    def ctrl(self) -> Tensor:
        """The raw input of each joint's actuator, as last set, (num_envs, joints)."""
        return self._physics.control.ctrl.index_select(1, self._controls)

    def set_ctrl(self, ctrl: Tensor) -> None:
        """Set the raw input of each joint's actuator, such as a position servo's target."""
        self._physics.control.ctrl[:, self._controls] = self._physics.floats(ctrl)

    def ctrl_for(self, quantity: Quantity) -> tuple[Tensor, Tensor]:
        """Return the offset and slope, each (joints,), that turn SI targets into raw inputs.

        It raises a `UserError` for a joint whose actuator is not a servo of that `quantity`.
        """
        model, offsets, slopes = self._physics.model, [], []
        for name, actuator in zip(self.names, self._actuator_ids, strict=True):
            # The meaning of a plugin's input is unknown, so trust the caller.
            is_plugin = model.actuator_plugin[actuator] >= 0
            drive = Drive(quantity) if is_plugin else drive_of(model, actuator)
            if drive is None or drive.quantity != quantity:
                gains = "kp=..., kd=..." if quantity == "position" else "kd=..."
                raise UserError(
                    f"Joint {name!r} needs a {quantity} servo, and its actuator takes "
                    f"{f'a {drive.quantity}' if drive else 'no target, like a motor'}. "
                    f"Replace it with EntityCfg(servos={{{name!r}: Servo({gains})}})."
                )
            offsets.append(drive.offset)
            slopes.append(drive.slope * gear_of(model, actuator))
        return self._physics.floats(offsets), self._physics.floats(slopes)

    @cached_property
    def ctrl_limits(self) -> Tensor:
        """The range of each actuator's input, infinite where there is none, (joints, 2)."""
        model = self._physics.model
        limits = _limits(self._physics, model.actuator_ctrllimited, model.actuator_ctrlrange)
        return limits[self._controls]

    @cached_property
    def _actuator_ids(self) -> list[int]:
        found = [actuators_on(self._physics.model, joint) for joint in self.ids]
        for name, actuators in zip(self.names, found, strict=True):
            if len(actuators) != 1:
                raise UserError(
                    f"Joint {name!r} needs one actuator, and has {len(actuators)}. "
                    "EntityCfg's `servos` gives it one."
                )
        return [int(actuators[0]) for actuators in found]

    @cached_property
    def _controls(self) -> Tensor:
        """The index in `ctrl` of each actuator's first input, which may differ from its ID."""
        model = self._physics.model
        for name, actuator in zip(self.names, self._actuator_ids, strict=True):
            if model.actuator_ctrlnum[actuator] == 0:
                raise UserError(f"The actuator of joint {name!r} has no input.")
        return self._physics.indices(model.actuator_ctrladr[self._actuator_ids])

    def set_effort(self, effort: Tensor) -> None:
        """Apply a torque or force in N·m or N, in addition to any actuator, until overwritten."""
        self._physics.control.joint_effort[:, self._dofs] = self._physics.floats(effort)

    def scale_gains(self, kp: Tensor, kd: Tensor, mask: Tensor | None = None) -> None:
        """Set the servos' stiffness and damping to these multiples of the model's."""
        physics = self._physics
        gain, stiffness, damping = self._nominal_gains
        kp, kd = torch.broadcast_tensors(physics.floats(kp), physics.floats(kd))
        # A velocity servo's input is multiplied by its damping; any other's by its stiffness.
        gain = gain * torch.where((stiffness == 0) & (damping != 0), kd, kp)
        bias = torch.stack([kp * stiffness, kd * damping], -1)
        physics.write_field("actuator_gainprm", self.actuators, 0, gain, mask)
        physics.write_field("actuator_biasprm", self.actuators, slice(1, 3), bias, mask)

    @cached_property
    def _nominal_gains(self) -> Tensor:
        model = self._physics.model
        gains = np.column_stack([model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1:3]])
        return self._physics.floats(gains)[self.actuators].T

    def scale_strength(self, scale: Tensor, mask: Tensor | None = None) -> None:
        """Scale the actuators' forces and force limits. Calls do not compound."""
        for field, rows in self._strength_rows.items():
            self._physics.write(self._physics.fields.scale(field), rows, scale, mask)

    @cached_property
    def _strength_rows(self) -> dict[str, Tensor]:
        model = self._physics.model
        for name, actuator in zip(self.names, self._actuator_ids, strict=True):
            if not has_linear_force(model, actuator):
                raise UserError(
                    f"The strength of the actuator on {name!r} cannot be scaled: it is no motor or "
                    "servo with plain gains. Replace it with a Servo."
                )
        rows = dict.fromkeys(("actuator_gainprm", "actuator_biasprm"), self.actuators)
        if model.actuator_forcelimited[self._actuator_ids].any():
            rows["actuator_forcerange"] = self.actuators
        if model.jnt_actfrclimited[self.ids].any():
            rows["jnt_actfrcrange"] = self._ids
        return rows

    def set_encoder_bias(self, bias: Tensor, mask: Tensor | None = None) -> None:
        """Make the encoders read `bias` above `pos`, in the masked envs or in all."""
        physics = self._physics
        if physics.encoder_bias is None:
            physics.encoder_bias = torch.zeros_like(physics.qpos)
        before = physics.encoder_bias[:, self._qpos]
        physics.encoder_bias[:, self._qpos] = select(
            physics.env_mask(mask), physics.floats(bias), before
        )

    @property
    def encoder_bias(self) -> Tensor | None:
        """The bias of each encoder, (num_envs, joints), or None if no joint has been given one."""
        bias = self._physics.encoder_bias
        return None if bias is None else bias.index_select(1, self._qpos)

    def to_encoder(self, pos: Tensor) -> Tensor:
        """Convert true positions to encoder readings."""
        return pos if (bias := self.encoder_bias) is None else pos + bias

    def from_encoder(self, reading: Tensor) -> Tensor:
        """Convert encoder readings, such as a servo's targets, to true positions."""
        return reading if (bias := self.encoder_bias) is None else reading - bias

    def write_pos(self, pos: Tensor, mask: Tensor | None = None) -> None:
        """Set `pos` in the masked envs, or in all."""
        self._physics.write(self._physics.qpos, self._qpos, pos, mask)

    def write_vel(self, vel: Tensor, mask: Tensor | None = None) -> None:
        """Set `vel` in the masked envs, or in all."""
        self._physics.write(self._physics.qvel, self._dofs, vel, mask)


class BallJoints(View):
    """Ball joints of an entity, from `Entity.ball_joints`. `_b` is each child body's frame."""

    def _setup(self, physics: Physics, model: mujoco.MjModel) -> None:
        self._qpos = physics.indices(model.jnt_qposadr[self.ids, None] + np.arange(4))
        self._dofs = physics.indices(model.jnt_dofadr[self.ids, None] + np.arange(3))

    @property
    def quat(self) -> Tensor:
        """Each joint's rotation from its pose in the model, wxyz, (num_envs, joints, 4)."""
        return self._physics.qpos[:, self._qpos]

    @property
    def ang_vel_b(self) -> Tensor:
        """Each child's angular velocity relative to its parent in rad/s, (num_envs, joints, 3)."""
        return self._physics.qvel[:, self._dofs]

    def set_torque_b(self, torque: Tensor) -> None:
        """Apply torques in N·m, (num_envs, joints, 3), until overwritten."""
        self._physics.control.joint_effort[:, self._dofs] = self._physics.floats(torque)

    def set_stiffness(self, stiffness: float) -> None:
        """Give each joint a spring of this stiffness in N·m/rad, in place of the model's."""
        physics = self._physics
        physics.backend.spring_positions()  # raises if the backend cannot move springs
        physics.fields.values("jnt_stiffness")[:, self._ids] = stiffness
        physics.fields.mark_written("jnt_stiffness")
        physics.mark_dirty(physics.env_mask(None))

    def set_spring_quat(self, quat: Tensor) -> None:
        """Set each spring's rest orientation, wxyz, (num_envs, joints, 4), until overwritten.

        This makes the joint a position servo that needs no code between substeps.
        """
        self._physics.backend.spring_positions()[:, self._qpos] = self._physics.floats(quat)

    def write_quat(self, quat: Tensor, mask: Tensor | None = None) -> None:
        """Set `quat` in the masked envs, or in all."""
        self._physics.write(self._physics.qpos, self._qpos, quat, mask)

    def write_ang_vel_b(self, ang_vel: Tensor, mask: Tensor | None = None) -> None:
        """Set `ang_vel_b` in the masked envs, or in all."""
        self._physics.write(self._physics.qvel, self._dofs, ang_vel, mask)


class Actuators(View):
    """Actuators of an entity with any transmission, from `Entity.actuators`.

    Tensors have a column for each input. Most actuators have one, and a `<pid>` has several.
    """

    inputs: tuple[str, ...]
    """Each column's name: the actuator's, or `name[0]`, `name[1]`, … if it has several inputs."""
    ctrl_limits: Tensor
    """The range of each input, infinite where there is none, (inputs, 2)."""

    def _setup(self, physics: Physics, model: mujoco.MjModel) -> None:
        self.inputs = tuple(
            name if count == 1 else f"{name}[{index}]"
            for name, count in zip(self.names, model.actuator_ctrlnum[self.ids], strict=True)
            for index in range(count)
        )
        self._controls = physics.indices(inputs_of(model, self.ids))
        limits = _limits(physics, model.actuator_ctrllimited, model.actuator_ctrlrange)
        self.ctrl_limits = limits[self._controls]

    @property
    def ctrl(self) -> Tensor:
        """The inputs as last set, before physics clamps them, (num_envs, inputs)."""
        return self._physics.control.ctrl.index_select(1, self._controls)

    def set_ctrl(self, ctrl: Tensor) -> None:
        """Set the raw inputs, as in MuJoCo, until overwritten or reset."""
        self._physics.control.ctrl[:, self._controls] = self._physics.floats(ctrl)


def _limits(physics: Physics, limited: np.ndarray, ranges: np.ndarray) -> Tensor:
    """Return `ranges` as a tensor, with infinite bounds in the rows that are not `limited`."""
    return physics.floats(np.where(limited[:, None], ranges, [-np.inf, np.inf]))
