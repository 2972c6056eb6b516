"""Geometric Jacobians of bodies and sites.

They are computed from body poses and each env's model values, so they work on every backend.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.model.parts import dofs_of
from unilab_core.sim.physics import Physics
from unilab_core.spatial import cross, quat_mul, rotate, rotate_inv

_FREE, _BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)
_SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)


class Jacobian:
    """The Jacobian of frames on bodies with respect to some joints, from `Entity.jacobian`."""

    names: tuple[str, ...]
    """The names of the bodies or sites in the entity's own model."""
    body_ids: list[int]
    """The ID of each frame's body in the scene's MuJoCo model."""
    joint_names: tuple[str, ...]
    """The joints, in the columns' order. A ball joint has three columns, and a free joint six."""
    dofs: list[int]
    """Each column's index in `scene.state.qvel`."""

    def __init__(
        self,
        physics: Physics,
        kind: str,
        frames: Mapping[str, int],
        joints: Mapping[str, int],
        offset: Sequence[float],
    ) -> None:
        self._physics = physics
        model, ids = physics.model, list(frames.values())
        self.names, self.joint_names = tuple(frames), tuple(joints)
        self.dofs = dofs_of(model, joints.values())
        if kind == "site":
            self.body_ids = model.site_bodyid[ids].tolist()
            pos, quat = model.site_pos[ids], model.site_quat[ids]
        else:
            self.body_ids = ids
            pos, quat = np.zeros((len(ids), 3)), np.tile([1.0, 0, 0, 0], (len(ids), 1))
        self._quat_b = physics.floats(quat)
        self._sites = physics.indices(ids) if kind == "site" else None
        self._origin_b = physics.floats(pos)
        self._offset_b = rotate(self._quat_b, physics.floats(_check_offset(offset)))
        # The world body has no row. Its sites read row 0, and `_on_world` discards the result.
        self._rows = physics.indices([physics.backend.body_rows.get(b, 0) for b in self.body_ids])
        self._on_world = physics.indices(self.body_ids)[:, None] == 0
        self._axes = _DofAxes(physics, self.dofs)
        affected = [
            np.isin(model.dof_bodyid[self.dofs], _ancestors(model, b)) for b in self.body_ids
        ]
        self._affected = physics.floats(np.reshape(affected, (len(ids), 1, len(self.dofs))))

    @property
    def pos_w(self) -> Tensor:
        """The points whose velocity the Jacobian gives, in metres, (num_envs, frames, 3)."""
        state, origin_b = self._physics.state, self._origin_b
        if self._sites is not None:
            origin_b = self._physics.fields.current("site_pos", self._sites, origin_b)
        pos_b = origin_b + self._offset_b
        lever = rotate(state.body_quat_w[:, self._rows], pos_b)
        return torch.where(self._on_world, pos_b, state.body_pos_w[:, self._rows] + lever)

    @property
    def quat_w(self) -> Tensor:
        """The frames' orientations, wxyz, (num_envs, frames, 4)."""
        quat_w = quat_mul(self._physics.state.body_quat_w[:, self._rows], self._quat_b)
        return torch.where(self._on_world, self._quat_b, quat_w)

    @property
    def matrix_w(self) -> Tensor:
        """The matrix as `mj_jacBody` and `mj_jacSite` give it, (num_envs, frames, 6, dofs).

        Multiplied by `qvel[:, dofs]`, it gives each point's linear and then angular velocity in the
        world frame.
        """
        linear_axis, angular_axis, anchor = (part.unsqueeze(1) for part in self._axes.in_world())
        linear = linear_axis + cross(angular_axis, self.pos_w.unsqueeze(2) - anchor)
        return torch.cat([linear, angular_axis.expand_as(linear)], -1).mT * self._affected


class _DofAxes:
    """The axis that each degree of freedom rotates about or slides along."""

    def __init__(self, physics: Physics, dofs: Sequence[int]) -> None:
        self._physics = physics
        model = physics.model
        joints, bodies = model.dof_jntid[dofs], model.dof_bodyid[dofs]
        kinds, within = model.jnt_type[joints], np.array(dofs, int) - model.jnt_dofadr[joints]
        has_three_axes = np.isin(kinds, [_FREE, _BALL])[:, None]
        axes = np.where(has_three_axes, np.eye(3)[within % 3], model.jnt_axis[joints])
        along_world = (kinds == _FREE) & (within < 3)
        self._rows = physics.indices([physics.backend.body_rows[body] for body in bodies])
        self._axis, self._anchor = physics.floats(axes), physics.floats(model.jnt_pos[joints])
        self._joints = physics.indices(joints)
        self._world_axis = physics.floats(axes * along_world[:, None])
        self._slides = physics.floats((kinds == _SLIDE)[:, None])
        self._rotates = physics.floats(((kinds != _SLIDE) & ~along_world)[:, None])
        self._later_joints = [
            _LaterJoint(physics, joint, earlier)
            for joint, body in enumerate(model.jnt_bodyid)
            if (earlier := (bodies == body) & (joints < joint)).any()
        ]

    def in_world(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each DOF's linear axis, angular axis and anchor, each (num_envs, dofs, 3)."""
        state, axis = self._physics.state, self._axis[None]
        anchor = self._physics.fields.current("jnt_pos", self._joints, self._anchor[None])
        for joint in self._later_joints:
            axis, anchor = joint.transform(state.qpos, axis, anchor)
        quat = state.body_quat_w[:, self._rows]
        axis, anchor = rotate(quat, axis), state.body_pos_w[:, self._rows] + rotate(quat, anchor)
        return self._world_axis + self._slides * axis, self._rotates * axis, anchor


class _LaterJoint:
    """A joint that affected its body away from the axes of the same body's earlier joints."""

    def __init__(self, physics: Physics, joint: int, earlier: np.ndarray) -> None:
        model = physics.model
        self._kind, self._address = int(model.jnt_type[joint]), int(model.jnt_qposadr[joint])
        self._reference = float(model.qpos0[self._address])
        self._axis = physics.floats(model.jnt_axis[joint])
        self._variation, self._joint = physics.fields, physics.indices([joint])
        self._pivot = physics.floats(model.jnt_pos[joint])
        self._earlier = physics.floats(earlier[:, None]).bool()

    def transform(self, qpos: Tensor, axis: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        """Express the earlier joints' axes and anchors in the body's frame after this joint."""
        displacement = qpos[:, self._address, None, None] - self._reference
        if self._kind == _SLIDE:
            return axis, torch.where(self._earlier, anchor - displacement * self._axis, anchor)
        if self._kind == _BALL:
            stored = qpos[:, None, self._address : self._address + 4]
            rotation = torch.nn.functional.normalize(stored, dim=-1)
        else:
            rotation = torch.cat(
                [(displacement / 2).cos(), (displacement / 2).sin() * self._axis], -1
            )
        pivot = self._variation.current("jnt_pos", self._joint, self._pivot)
        moved = pivot + rotate_inv(rotation, anchor - pivot)
        return (
            torch.where(self._earlier, rotate_inv(rotation, axis), axis),
            torch.where(self._earlier, moved, anchor),
        )


def _check_offset(offset: Sequence[float]) -> np.ndarray:
    with suppress(TypeError, ValueError):
        point = np.array(offset, dtype=float)
        if point.shape == (3,) and np.isfinite(point).all():
            return point
    raise UserError(f"offset must be three finite numbers, in metres, not {offset!r}.")


def _ancestors(model: mujoco.MjModel, body: int) -> list[int]:
    """List a body and its ancestors, without the world body."""
    bodies = []
    while body:
        bodies.append(body)
        body = model.body_parentid[body]
    return bodies
