"""Views of an entity's bodies, sites, geoms and floating base.

Reads return new tensors. Writes take tensors or NumPy arrays that broadcast over the envs, and a
`mask` of the envs to change, where None changes all.
"""

from collections.abc import Mapping
from typing import ClassVar

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.sim.physics import Physics
from unilab_core.spatial import cross, quat_mul, rotate, rotate_inv


class View:
    """Some of an entity's parts of one kind, in the order asked for. An `Entity` returns it."""

    names: tuple[str, ...]
    """The parts' names in the entity's own model."""
    ids: list[int]
    """The parts' IDs in the scene's MuJoCo model."""

    def __init__(self, physics: Physics, ids: Mapping[str, int]) -> None:
        self.names, self.ids = tuple(ids), list(ids.values())
        self._physics, self._ids = physics, physics.indices(self.ids)
        self._setup(physics, physics.model)

    def _setup(self, physics: Physics, model: mujoco.MjModel) -> None:
        """Look up the addresses and constants that the view needs."""


class Bodies(View):
    """Bodies of an entity, from `Entity.bodies`. All readings are in the world frame."""

    rows: Tensor
    """Each body's row in the backend's state, which is not its ID, (bodies,)."""

    def _setup(self, physics: Physics, model: mujoco.MjModel) -> None:
        self.rows = physics.indices([physics.backend.body_rows[body] for body in self.ids])
        self._com_b = physics.floats(model.body_ipos[self.ids])

    @property
    def pos_w(self) -> Tensor:
        """The position of each body's origin in metres, (num_envs, bodies, 3)."""
        return self._physics.state.body_pos_w.index_select(1, self.rows)

    @property
    def quat_w(self) -> Tensor:
        """The orientation of each body, wxyz, (num_envs, bodies, 4)."""
        return self._physics.state.body_quat_w.index_select(1, self.rows)

    @property
    def com_vel_w(self) -> Tensor:
        """The linear velocity of each centre of mass, then the angular, (num_envs, bodies, 6)."""
        return self._physics.state.body_com_vel_w.index_select(1, self.rows)

    @property
    def ang_vel_w(self) -> Tensor:
        """The angular velocity of each body in rad/s, (num_envs, bodies, 3)."""
        return self.com_vel_w[..., 3:]

    @property
    def lin_vel_w(self) -> Tensor:
        """The linear velocity of each body's origin in m/s, (num_envs, bodies, 3)."""
        velocity = self.com_vel_w
        com_b = self._physics.fields.current("body_ipos", self._ids, self._com_b)
        return velocity[..., :3] - cross(velocity[..., 3:], rotate(self.quat_w, com_b))

    def set_wrench_w(self, force: Tensor, torque: Tensor) -> None:
        """Apply a force and a torque at each centre of mass, until overwritten or reset.

        They are in N and N·m, each (num_envs, bodies, 3).
        """
        wrench = self._physics.control.body_wrench_w
        wrench[:, self.rows, :3] = self._physics.floats(force)
        wrench[:, self.rows, 3:] = self._physics.floats(torque)

    def scale_mass(self, scale: Tensor, mask: Tensor | None = None) -> None:
        """Set each mass and inertia to `scale` times the model's. Calls do not compound."""
        for field in ("body_mass", "body_inertia"):
            self._physics.write(self._physics.fields.scale(field), self._ids, scale, mask)


class Frames(View):
    """Frames that are fixed in bodies or in the world. They follow each env's model values."""

    _kind: ClassVar[str]

    def _setup(self, physics: Physics, model: mujoco.MjModel) -> None:
        bodies, pos, quat = (
            getattr(model, f"{self._kind}_{field}")[self.ids] for field in ("bodyid", "pos", "quat")
        )
        self._bodies = physics.indices(bodies.tolist())
        self._rows = physics.indices([physics.backend.body_rows.get(b, 0) for b in bodies.tolist()])
        self._nominal_pos_b, self._nominal_quat_b = physics.floats(pos), physics.floats(quat)
        self._nominal_com_b = physics.floats(model.body_ipos[bodies])
        on_world = bodies == 0
        self._on_world = physics.floats(on_world[:, None]).bool() if on_world.any() else None
        self._identity = physics.floats([1, 0, 0, 0])

    @property
    def pos_w(self) -> Tensor:
        """The position of each frame in the world, in metres, (num_envs, parts, 3)."""
        origin = self._select_bodies(self._physics.state.body_pos_w)
        return origin + rotate(self._body_quat_w, self._pos_b)

    @property
    def quat_w(self) -> Tensor:
        """The orientation of each frame in the world, wxyz, (num_envs, parts, 4)."""
        own = self._physics.fields.current(f"{self._kind}_quat", self._ids, self._nominal_quat_b)
        return quat_mul(self._body_quat_w, own)

    @property
    def lin_vel_w(self) -> Tensor:
        """The linear velocity of each frame in the world, in m/s, (num_envs, parts, 3)."""
        velocity = self._select_bodies(self._physics.state.body_com_vel_w)
        lever = rotate(self._body_quat_w, self._pos_b - self._com_b)
        return velocity[..., :3] + cross(velocity[..., 3:], lever)

    @property
    def ang_vel_w(self) -> Tensor:
        """The angular velocity of each frame in the world, in rad/s, (num_envs, parts, 3)."""
        return self._select_bodies(self._physics.state.body_com_vel_w)[..., 3:]

    @property
    def _pos_b(self) -> Tensor:
        return self._physics.fields.current(f"{self._kind}_pos", self._ids, self._nominal_pos_b)

    @property
    def _com_b(self) -> Tensor:
        return self._physics.fields.current("body_ipos", self._bodies, self._nominal_com_b)

    @property
    def _body_quat_w(self) -> Tensor:
        return self._select_bodies(self._physics.state.body_quat_w, self._identity)

    def _select_bodies(self, values: Tensor, world_value: Tensor | float = 0.0) -> Tensor:
        if values.shape[1] == 0:  # a scene with no body but the world
            values = values.new_zeros(len(values), 1, values.shape[2])
        chosen = values.index_select(1, self._rows)
        return chosen if self._on_world is None else chosen.where(~self._on_world, world_value)


class Sites(Frames):
    """Sites of an entity, from `Entity.sites`."""

    _kind = "site"


class Geoms(Frames):
    """Geoms of an entity, from `Entity.geoms`. Their friction may differ between envs."""

    _kind = "geom"

    def _setup(self, physics: Physics, model: mujoco.MjModel) -> None:
        super()._setup(physics, model)
        ends = np.stack([model.pair_geom1, model.pair_geom2], 1)
        members = (ends[..., None] == self.ids).any(1)
        self._pairs = physics.indices(np.flatnonzero(members.any(1)))
        self._in_pair = physics.floats(members[members.any(1)])  # (pairs, geoms), 0 or 1

    def set_friction(self, friction: Tensor, mask: Tensor | None = None) -> None:
        """Set the sliding friction of the geoms, and of each `<pair>` that has one of them.

        Any other contact takes the larger of its geoms' values, unless one has a higher `priority`.
        """
        physics = self._physics
        physics.write_field("geom_friction", self._ids, 0, friction, mask)
        if len(self._pairs):
            geom_friction = physics.fields.values("geom_friction")[:, self._ids, 0]
            pair_friction = (geom_friction[:, None] * self._in_pair).amax(2, keepdim=True)
            physics.write_field("pair_friction", self._pairs, slice(2), pair_friction, mask)


class FreeRoot:
    """A floating base: the body on a free joint, from `Entity.root` or `Entity.free_joint`."""

    joint_name: str
    """The free joint's name in the entity's own model, as a `Ghost` takes it."""
    default_pos_w: Tensor
    """The position of the body's origin after a reset, in metres, (3,)."""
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
        """The projected gravity: its unit direction in the body's frame, (num_envs, 3).

        In an env without gravity, the world's −z axis takes its place.
        """
        own = self._physics.fields.current("opt.gravity", self._gravity_row, self._gravity_w)
        down_w = self._nominal_down_w if own is self._gravity_w else self._direction_of(own[:, 0])
        return rotate_inv(self.quat_w, down_w)

    def _direction_of(self, gravity: Tensor) -> Tensor:
        magnitude = torch.linalg.vector_norm(gravity, dim=-1, keepdim=True)
        return torch.where(magnitude > 0, gravity / magnitude, self._down_w)

    @property
    def pos_w(self) -> Tensor:
        """The position of the origin in the world frame, in metres, (num_envs, 3)."""
        return self._physics.qpos.index_select(1, self._pos)

    @property
    def quat_w(self) -> Tensor:
        """The orientation in the world frame, wxyz, (num_envs, 4)."""
        return self._physics.qpos.index_select(1, self._quat)

    @property
    def lin_vel_w(self) -> Tensor:
        """The origin's velocity in the world frame, in m/s, (num_envs, 3)."""
        return self._physics.qvel.index_select(1, self._linear)

    @property
    def lin_vel_b(self) -> Tensor:
        """The origin's velocity in the body's frame, in m/s, (num_envs, 3)."""
        return rotate_inv(self.quat_w, self.lin_vel_w)

    @property
    def ang_vel_b(self) -> Tensor:
        """The angular velocity in the body's frame, in rad/s, (num_envs, 3)."""
        return self._physics.qvel.index_select(1, self._angular)

    @property
    def ang_vel_w(self) -> Tensor:
        """The angular velocity in the world frame, in rad/s, (num_envs, 3)."""
        return rotate(self.quat_w, self.ang_vel_b)

    def write_pose_w(self, pos: Tensor, quat: Tensor, mask: Tensor | None = None) -> None:
        """Set `pos_w` and `quat_w` in the masked envs, or in all.

        Write the pose before the velocity, since the angular velocity is stored in the body's
        frame.
        """
        self._physics.write(self._physics.qpos, self._pos, pos, mask)
        self._physics.write(self._physics.qpos, self._quat, quat, mask)

    def write_vel_w(self, lin_vel: Tensor, ang_vel: Tensor, mask: Tensor | None = None) -> None:
        """Set `lin_vel_w` and `ang_vel_w` in the masked envs, or in all."""
        qvel = self._physics.qvel
        ang_vel = self._physics.floats(ang_vel)
        self._physics.write(qvel, self._linear, lin_vel, mask)
        self._physics.write(qvel, self._angular, rotate_inv(self.quat_w, ang_vel), mask)
