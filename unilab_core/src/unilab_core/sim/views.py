"""Chosen bodies and joints of an entity, in the order asked for.

Reads return new tensors. Writes take tensors or NumPy arrays with values for every world, or
values that broadcast, and a `mask` of the worlds to change; None changes all.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.masks import select
from unilab_core.sim.frames import Frames
from unilab_core.sim.model.drives import Drive, Quantity, actuators_on, drive_of, has_linear_force
from unilab_core.sim.physics import Physics
from unilab_core.spatial import cross, rotate, rotate_inv


class Bodies:
    """Tensors are (num_envs, bodies, ...), in SI units and the world frame."""

    names: tuple[str, ...]
    """The bodies' names in the entity's own model."""
    ids: list[int]
    """IDs in the scene's MuJoCo model. They are not rows of the backend's state."""
    rows: Tensor
    """Each body's row in the backend's state, (bodies,)."""

    def __init__(self, physics: Physics, ids: Mapping[str, int]) -> None:
        self._physics = physics
        self.names = tuple(ids)
        self.ids = list(ids.values())
        self.rows = physics.indices([physics.backend.body_rows[body] for body in self.ids])
        self._com_b = physics.floats(physics.model.body_ipos[self.ids])
        self._ids = physics.indices(self.ids)

    @property
    def pos_w(self) -> Tensor:
        """Each body's origin in metres, (num_envs, bodies, 3)."""
        return self._physics.state.body_pos_w.index_select(1, self.rows)

    @property
    def quat_w(self) -> Tensor:
        """Orientations, wxyz, (num_envs, bodies, 4)."""
        return self._physics.state.body_quat_w.index_select(1, self.rows)

    @property
    def com_vel_w(self) -> Tensor:
        """Linear velocity of the centre of mass, then angular velocity, (num_envs, bodies, 6)."""
        return self._physics.state.body_com_vel_w.index_select(1, self.rows)

    @property
    def ang_vel_w(self) -> Tensor:
        """rad/s, (num_envs, bodies, 3)."""
        return self.com_vel_w[..., 3:]

    @property
    def lin_vel_w(self) -> Tensor:
        """Velocity of each body's origin in m/s, (num_envs, bodies, 3)."""
        velocity = self.com_vel_w
        com_b = self._physics.variation.current("body_ipos", self._ids, self._com_b)
        return velocity[..., :3] - cross(velocity[..., 3:], rotate(self.quat_w, com_b))

    def set_wrench_w(self, force: Tensor, torque: Tensor) -> None:
        """Apply N and N·m, each (num_envs, bodies, 3), at the centres of mass until overwritten."""
        wrench = self._physics.control.body_wrench_w
        wrench[:, self.rows, :3] = self._physics.floats(force)
        wrench[:, self.rows, 3:] = self._physics.floats(torque)

    def scale_mass(self, scale: Tensor, mask: Tensor | None = None) -> None:
        """Set mass and inertia to `scale` times the model's. It does not compound."""
        self._physics.write_parameter(self._physics.parameters.mass_scale, self.rows, scale, mask)


class Geoms:
    """Collision shapes, whose friction may differ from world to world."""

    names: tuple[str, ...]
    """The geoms' names in the entity's own model."""

    def __init__(self, physics: Physics, ids: Mapping[str, int]) -> None:
        self._physics = physics
        self.names = tuple(ids)
        self._ids = physics.indices(list(ids.values()))
        model = physics.model
        ends = np.stack([model.pair_geom1, model.pair_geom2], 1)
        members = (ends[..., None] == list(ids.values())).any(1)
        self._pairs = physics.indices(np.flatnonzero(members.any(1)))
        self._in_pair = physics.floats(members[members.any(1)])
        """1 where a geom is in one of those `<pair>`s, (pairs, geoms)."""
        self._frames = Frames(physics, "geom", list(ids.values()))

    @property
    def pos_w(self) -> Tensor:
        """Each geom's centre in metres, (num_envs, geoms, 3)."""
        return self._frames.pos_w

    @property
    def quat_w(self) -> Tensor:
        """Orientations, wxyz, (num_envs, geoms, 4)."""
        return self._frames.quat_w

    @property
    def lin_vel_w(self) -> Tensor:
        """Velocity of each geom's centre in m/s, (num_envs, geoms, 3)."""
        return self._frames.lin_vel_w

    def set_friction(self, friction: Tensor, mask: Tensor | None = None) -> None:
        """Set the sliding friction, also of each `<pair>` that has one of these geoms.

        Any other contact takes the larger of its geoms' values, unless one has a higher `priority`.
        """
        physics = self._physics
        physics.write_parameter(physics.parameters.friction, self._ids, friction, mask)
        if len(self._pairs):
            own = physics.parameters.friction.index_select(1, self._ids)
            of_pairs = (own[:, None] * self._in_pair).amax(2, keepdim=True)
            sliding = physics.variation.values("pair_friction")[..., :2]
            physics.write(sliding, self._pairs, of_pairs, mask)
            physics.variation.note_values("pair_friction")


class Joints:
    """Hinges and slides. Tensors are (num_envs, joints), in radians or metres."""

    names: tuple[str, ...]
    """The joints' names in the entity's own model."""
    ids: list[int]
    """IDs in the scene's MuJoCo model."""
    nominal_limits: Tensor
    """The model's own lower and upper limits, infinite where there is none, (joints, 2)."""
    default_pos: Tensor
    """The positions after a reset, (joints,)."""

    def __init__(self, physics: Physics, ids: Mapping[str, int]) -> None:
        self._physics = physics
        self.names = tuple(ids)
        self.ids = list(ids.values())
        model = physics.model
        self._qpos = physics.indices(model.jnt_qposadr[self.ids])
        self._dofs = physics.indices(model.jnt_dofadr[self.ids])
        self._ids = physics.indices(self.ids)
        limited = model.jnt_limited[self.ids, None]
        self.nominal_limits = physics.floats(
            np.where(limited, model.jnt_range[self.ids], [-np.inf, np.inf])
        )
        self.default_pos = physics.default_qpos[self._qpos]

    @property
    def limits(self) -> Tensor:
        """Lower and upper, (joints, 2), or (num_envs, joints, 2) once `jnt_range` is varied.

        `pos.clamp(*limits.unbind(-1))` suits both.
        """
        nominal = self.nominal_limits
        own = self._physics.variation.current("jnt_range", self._ids, nominal)
        return own if own is nominal else own.where(nominal.isfinite(), nominal)

    @property
    def pos(self) -> Tensor:
        """rad or m, (num_envs, joints)."""
        return self._physics.coordinates.qpos.index_select(1, self._qpos)

    @property
    def vel(self) -> Tensor:
        """rad/s or m/s, (num_envs, joints)."""
        return self._physics.coordinates.qvel.index_select(1, self._dofs)

    @property
    def effort(self) -> Tensor:
        """What actuators and `set_effort` applied in the last substep, in N·m or N.

        It is zero after a reset. (num_envs, joints).
        """
        return self._physics.applied_effort().index_select(1, self._dofs)

    @cached_property
    def actuators(self) -> Tensor:
        """The ID of the one actuator that drives each joint."""
        return self._physics.indices(self._actuator_ids)

    @property
    def ctrl(self) -> Tensor:
        """The raw input of each joint's actuator, as last set, (num_envs, joints)."""
        return self._physics.control.ctrl.index_select(1, self._controls)

    def set_ctrl(self, ctrl: Tensor) -> None:
        """Set the raw input of each joint's actuator, such as a position servo's target."""
        self._physics.control.ctrl[:, self._controls] = self._physics.floats(ctrl)

    def ctrl_for(self, quantity: Quantity) -> tuple[Tensor, Tensor]:
        """The offset and slope, each (joints,), that turn targets in SI units into inputs.

        Joints whose actuators take no such target are refused.
        """
        model, offsets, slopes = self._physics.model, [], []
        for name, actuator in zip(self.names, self._actuator_ids, strict=True):
            # What a plugin makes of its input is not known, so the task is taken at its word.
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
            slopes.append(drive.slope * model.actuator_gear[model.actuator_outadr[actuator], 0])
        return self._physics.floats(offsets), self._physics.floats(slopes)

    @cached_property
    def ctrl_limits(self) -> Tensor:
        """Of each actuator's input: lower and upper, infinite where there is none, (joints, 2)."""
        model = self._physics.model
        ranges = np.where(
            model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf]
        )
        return self._physics.floats(ranges)[self._controls]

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
        """Each actuator's first input. Some kinds have several, so it is not the actuator's ID."""
        model = self._physics.model
        for name, actuator in zip(self.names, self._actuator_ids, strict=True):
            if model.actuator_ctrlnum[actuator] == 0:
                raise UserError(f"The actuator of joint {name!r} has no input.")
        return self._physics.indices(model.actuator_ctrladr[self._actuator_ids])

    def set_effort(self, effort: Tensor) -> None:
        """Apply N·m or N directly, beside any actuator, until overwritten."""
        self._physics.control.joint_effort[:, self._dofs] = self._physics.floats(effort)

    def scale_gains(self, kp: Tensor, kd: Tensor, mask: Tensor | None = None) -> None:
        """Set the servos' stiffness and damping to these multiples of the model's."""
        physics = self._physics
        gain, stiffness, damping = self._nominal_gains
        kp, kd = torch.broadcast_tensors(physics.floats(kp), physics.floats(kd))
        # A velocity servo's input is multiplied by its damping; any other's by its stiffness.
        gain = gain * torch.where((stiffness == 0) & (damping != 0), kd, kp)
        bias = torch.stack([kp * stiffness, kd * damping], -1)
        physics.write_parameter(physics.parameters.actuator_gain, self.actuators, gain, mask)
        physics.write_parameter(physics.parameters.actuator_bias, self.actuators, bias, mask)

    @cached_property
    def _nominal_gains(self) -> Tensor:
        model = self._physics.model
        gains = np.column_stack([model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1:3]])
        return self._physics.floats(gains)[self.actuators].T

    def scale_strength(self, scale: Tensor, mask: Tensor | None = None) -> None:
        """Multiply the actuators' forces and limits, whatever their gains. It does not compound."""
        for field, rows in self._strength_rows.items():
            self._physics.write(self._physics.variation.strength(field), rows, scale, mask)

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
        """Make the encoders read this much above `pos`, in the masked worlds or in all."""
        physics = self._physics
        if physics.encoder_bias is None:
            physics.encoder_bias = torch.zeros_like(physics.coordinates.qpos)
        before = physics.encoder_bias[:, self._qpos]
        physics.encoder_bias[:, self._qpos] = select(
            physics.worlds(mask), physics.floats(bias), before
        )

    @property
    def encoder_bias(self) -> Tensor | None:
        """What each encoder adds, (num_envs, joints), or None if no joint has been given a bias."""
        bias = self._physics.encoder_bias
        return None if bias is None else bias.index_select(1, self._qpos)

    def to_encoder(self, pos: Tensor) -> Tensor:
        """What the encoders read at the true positions `pos`."""
        return pos if (bias := self.encoder_bias) is None else pos + bias

    def from_encoder(self, reading: Tensor) -> Tensor:
        """The true positions at which the encoders give `reading`, such as a servo's target."""
        return reading if (bias := self.encoder_bias) is None else reading - bias

    def write_pos(self, pos: Tensor, mask: Tensor | None = None) -> None:
        """Set `pos` in the masked worlds, or in all."""
        self._physics.write(self._physics.coordinates.qpos, self._qpos, pos, mask)

    def write_vel(self, vel: Tensor, mask: Tensor | None = None) -> None:
        """Set `vel` in the masked worlds, or in all."""
        self._physics.write(self._physics.coordinates.qvel, self._dofs, vel, mask)


class BallJoints:
    """Tensors are (num_envs, joints, ...); `_b` is each child body's frame."""

    names: tuple[str, ...]
    """The joints' names in the entity's own model."""

    def __init__(self, physics: Physics, ids: Mapping[str, int]) -> None:
        self._physics = physics
        self.names = tuple(ids)
        joints = list(ids.values())
        self._ids = physics.indices(joints)
        self._qpos = physics.indices(physics.model.jnt_qposadr[joints, None] + np.arange(4))
        self._dofs = physics.indices(physics.model.jnt_dofadr[joints, None] + np.arange(3))

    @property
    def quat(self) -> Tensor:
        """The rotation away from the pose that the child has in the model, wxyz."""
        return self._physics.coordinates.qpos[:, self._qpos]

    @property
    def ang_vel_b(self) -> Tensor:
        """Each child's spin relative to its parent, in rad/s, (num_envs, joints, 3)."""
        return self._physics.coordinates.qvel[:, self._dofs]

    def set_torque_b(self, torque: Tensor) -> None:
        """Apply N·m until overwritten."""
        self._physics.control.joint_effort[:, self._dofs] = self._physics.floats(torque)

    def set_stiffness(self, stiffness: float) -> None:
        """Give each joint a spring of this many N·m/rad, in place of the model's."""
        physics = self._physics
        physics.backend.spring_positions()  # which a backend without them refuses by name
        physics.variation.values("jnt_stiffness")[:, self._ids] = stiffness
        physics.variation.note_values("jnt_stiffness")
        physics.mark(physics.worlds(None))

    def set_spring_quat(self, quat: Tensor) -> None:
        """Turn the orientation at which each spring is at rest, wxyz, until overwritten.

        That makes the joint a position servo which needs no code between substeps.
        """
        self._physics.backend.spring_positions()[:, self._qpos] = self._physics.floats(quat)

    def write_quat(self, quat: Tensor, mask: Tensor | None = None) -> None:
        """Set `quat` in the masked worlds, or in all."""
        self._physics.write(self._physics.coordinates.qpos, self._qpos, quat, mask)

    def write_ang_vel_b(self, ang_vel: Tensor, mask: Tensor | None = None) -> None:
        """Set `ang_vel_b` in the masked worlds, or in all."""
        self._physics.write(self._physics.coordinates.qvel, self._dofs, ang_vel, mask)


class FreeRoot:
    """The body on an entity's free joint. Tensors are (num_envs, 3 or 4), about its origin."""

    joint_name: str
    """The free joint's name in the entity's own model, as a `Ghost` takes it."""
    default_pos_w: Tensor
    """Where a reset puts the origin, in metres, (3,)."""
    default_quat_w: Tensor
    """The orientation after a reset, wxyz, (4,)."""

    def __init__(self, physics: Physics, joint: int) -> None:
        self._physics = physics
        self.joint_name = physics.model.joint(joint).name.partition("/")[2]
        qpos = physics.indices(physics.model.jnt_qposadr[joint] + np.arange(7))
        dofs = physics.indices(physics.model.jnt_dofadr[joint] + np.arange(6))
        self._pos, self._quat = qpos.split([3, 4])
        self._linear, self._angular = dofs.split(3)
        self.default_pos_w, self.default_quat_w = physics.default_qpos[qpos].split([3, 4])
        self._gravity_w = physics.floats(physics.model.opt.gravity.copy())[None]
        self._gravity_row, self._down_w = physics.indices([0]), physics.floats([0, 0, -1])
        self._nominal_down_w = self._direction_of(self._gravity_w)

    @property
    def gravity_b(self) -> Tensor:
        """The unit vector along each env's gravity, or −z where it has none, (num_envs, 3)."""
        own = self._physics.variation.current("opt.gravity", self._gravity_row, self._gravity_w)
        down_w = self._nominal_down_w if own is self._gravity_w else self._direction_of(own[:, 0])
        return rotate_inv(self.quat_w, down_w)

    def _direction_of(self, gravity: Tensor) -> Tensor:
        strength = torch.linalg.vector_norm(gravity, dim=-1, keepdim=True)
        return torch.where(strength > 0, gravity / strength, self._down_w)

    @property
    def pos_w(self) -> Tensor:
        """The origin in metres, (num_envs, 3)."""
        return self._physics.coordinates.qpos.index_select(1, self._pos)

    @property
    def quat_w(self) -> Tensor:
        """The orientation, wxyz, (num_envs, 4)."""
        return self._physics.coordinates.qpos.index_select(1, self._quat)

    @property
    def lin_vel_w(self) -> Tensor:
        """The origin's velocity in the world frame, in m/s, (num_envs, 3)."""
        return self._physics.coordinates.qvel.index_select(1, self._linear)

    @property
    def lin_vel_b(self) -> Tensor:
        """The origin's velocity in the body's frame, in m/s, (num_envs, 3)."""
        return rotate_inv(self.quat_w, self.lin_vel_w)

    @property
    def ang_vel_b(self) -> Tensor:
        """The spin in the body's frame, in rad/s, (num_envs, 3)."""
        return self._physics.coordinates.qvel.index_select(1, self._angular)

    @property
    def ang_vel_w(self) -> Tensor:
        """The spin in the world frame, in rad/s, (num_envs, 3)."""
        return rotate(self.quat_w, self.ang_vel_b)

    def write_pose_w(self, pos: Tensor, quat: Tensor, mask: Tensor | None = None) -> None:
        """Write the pose before the velocity: the spin is stored in the body's frame."""
        self._physics.write(self._physics.coordinates.qpos, self._pos, pos, mask)
        self._physics.write(self._physics.coordinates.qpos, self._quat, quat, mask)

    def write_vel_w(self, lin_vel: Tensor, ang_vel: Tensor, mask: Tensor | None = None) -> None:
        """Set `lin_vel_w` and `ang_vel_w` in the masked worlds, or in all."""
        qvel = self._physics.coordinates.qvel
        ang_vel = self._physics.floats(ang_vel)
        self._physics.write(qvel, self._linear, lin_vel, mask)
        self._physics.write(qvel, self._angular, rotate_inv(self.quat_w, ang_vel), mask)
