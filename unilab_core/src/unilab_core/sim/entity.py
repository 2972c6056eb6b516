"""An entity: one model's part of a scene, with its keyframes and its default state."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import mujoco
import numpy as np
from torch import Tensor

from unilab_core.errors import UserError, located, look_up
from unilab_core.sim.bodies import Bodies, FreeRoot, Geoms, Sites, View
from unilab_core.sim.jacobians import Jacobian
from unilab_core.sim.joints import Actuators, BallJoints, Joints
from unilab_core.sim.model.actuators import actuators_on, holding_ctrl, inputs_of
from unilab_core.sim.model.cfg import EntityCfg
from unilab_core.sim.model.loading import load_model
from unilab_core.sim.model.parts import Names, dofs_of, field_rows, joints_of, match_names, parts_of
from unilab_core.sim.model.variants import VariantTable
from unilab_core.sim.physics import ModelField, Physics, Variants
from unilab_core.sim.sensors import Sensors

ViewT = TypeVar("ViewT", bound=View)

_FREE, _BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)
_LIMIT_TOLERANCE = 2e-3
"""How far a default position may pass its limit, as π does where a file's range ends at 3.14."""


class Entity:
    """A robot or an object in a scene, from `scene["name"]`.

    Its methods return views of its parts, selected by their names in its own model or by glob
    patterns. None selects all. Views are cached, so a term may ask for one at every step.
    """

    name: str
    """The entity's name in the scene."""

    def __init__(
        self, name: str, cfg: EntityCfg, physics: Physics, variants: VariantTable | None = None
    ) -> None:
        self.name = name
        self._cfg, self._physics, self._table = cfg, physics, variants
        self._variants = Variants(physics, variants) if variants else None
        model, kinds = physics.model, ("body", "geom", "site", "sensor", "actuator")
        self._parts = {kind: parts_of(model, name, kind) for kind in kinds} | {
            "joint": joints_of(model, name),
            "ball joint": joints_of(model, name, [_BALL]),
            "free joint": joints_of(model, name, [_FREE]),
        }
        self._cache: dict[Hashable, Any] = {}

    def bodies(self, names: Names = None) -> Bodies:
        """Return a view of the selected bodies."""
        return self._view(Bodies, "body", names)

    def geoms(self, names: Names = None) -> Geoms:
        """Return a view of the selected geoms."""
        return self._view(Geoms, "geom", names)

    def sites(self, names: Names = None) -> Sites:
        """Return a view of the selected sites."""
        return self._view(Sites, "site", names)

    def joints(self, names: Names = None) -> Joints:
        """Return a view of the selected hinge and slide joints."""
        return self._view(Joints, "joint", names)

    def ball_joints(self, names: Names = None) -> BallJoints:
        """Return a view of the selected ball joints."""
        return self._view(BallJoints, "ball joint", names)

    def actuators(self, names: Names = None) -> Actuators:
        """Return a view of the selected actuators. An unnamed one has its target's name."""
        return self._view(Actuators, "actuator", names)

    def sensors(self, names: Names = None) -> Sensors:
        """Return a view of the selected sensors from the model's own `<sensor>` section."""
        return self._view(Sensors, "sensor", names)

    def free_joint(self, name: str) -> FreeRoot:
        """Return one of several floating bodies, by the name of its free joint."""
        if (key := ("free joint", name)) not in self._cache:
            self._cache[key] = FreeRoot(self._physics, *self._match(*key).values())
        return self._cache[key]

    @cached_property
    def root(self) -> FreeRoot:
        """The floating base. The entity must have exactly one free joint."""
        joints = list(self._parts["free joint"].values())
        if len(joints) != 1:
            raise UserError(
                f"Entity {self.name!r} has {len(joints)} free joints, not one root. "
                "Read a body's state with `entity.bodies(name)`."
            )
        return FreeRoot(self._physics, joints[0])

    @property
    def variants(self) -> Variants:
        """The variant that each env has. It raises a `UserError` if the entity has none."""
        if self._variants is None:
            raise UserError(f"Entity {self.name!r} has one model. Give its EntityCfg `variants`.")
        return self._variants

    def keyframe(self, name: str) -> "Keyframe":
        """Return the model's `<key>` of that name."""
        if (key := ("keyframe", name)) not in self._cache:
            with located(f"entity {self.name!r}"):
                values = _read_key(self._physics.model, self.name, self._cfg, name)
            self._cache[key] = Keyframe(self._physics, values)
        return self._cache[key]

    def field(
        self, field: str, names: Names = None, columns: int | Sequence[int] | None = None
    ) -> ModelField:
        """Return an `MjModel` field such as `geom_solref` for the selected parts.

        A `dof_` field takes the names of joints.
        """
        if (key := repr((field, names, columns))) not in self._cache:
            self._physics.fields.require(field)
            with located(f"entity {self.name!r}"):
                rows = field_rows(self._physics.model, self.name, field, names)
                self._require_same_in_every_variant(field, rows)
            columns = [columns] if isinstance(columns, int) else columns
            self._cache[key] = ModelField(self._physics, field, rows, columns)
        return self._cache[key]

    def jacobian(
        self,
        bodies: Names = None,
        *,
        sites: Names = None,
        joints: Names = None,
        offset: Sequence[float] = (0.0, 0.0, 0.0),
    ) -> Jacobian:
        """Build the Jacobian of `bodies` or of `sites`, at `offset` metres in each one's frame.

        `joints` may be of any type, and None selects all of the entity's, in the model's order.
        The result is not cached, so build it once.
        """
        if bodies is not None and sites is not None:
            raise UserError("A Jacobian is of bodies or of sites, not both.")
        kind, names = ("body", bodies) if sites is None else ("site", sites)
        frames = self._match(kind, names)
        with located(f"entity {self.name!r}"):
            columns = match_names(
                "joint", parts_of(self._physics.model, self.name, "joint"), joints
            )
        return Jacobian(self._physics, kind, frames, columns, offset)

    def _require_same_in_every_variant(self, field: str, rows: Sequence[int]) -> None:
        table = self._table
        if table and field in table.rows and {*table.rows[field][table.differing(field)]} & {*rows}:
            raise UserError(
                f"{field} differs between its variants, so it has no single nominal value. "
                "Masses can be scaled, and frictions set."
            )

    def _match(self, kind: str, names: Names) -> dict[str, int]:
        with located(f"entity {self.name!r}"):
            return match_names(kind, self._parts[kind], names)

    def _view(self, view: type[ViewT], kind: str, names: Names) -> ViewT:
        key = kind, names if names is None or isinstance(names, str) else tuple(names)
        if key not in self._cache:
            self._cache[key] = view(self._physics, self._match(kind, names))
        return self._cache[key]


@dataclass(frozen=True)
class _Key:
    """An entity's columns of the scene's `qpos`, `qvel` and `ctrl`, and a keyframe's values."""

    positions: list[int]
    dofs: list[int]
    inputs: list[int]
    qpos: np.ndarray
    qvel: np.ndarray
    ctrl: np.ndarray
    joint_pos: np.ndarray


class Keyframe:
    """One `<key>` of an entity's model, from `Entity.keyframe`.

    It covers that entity alone, and is moved by the entity's `pos` and `quat`. Position servos hold
    its pose if it states no `ctrl`. The entity's `servos` always do.
    """

    qpos: Tensor
    """The positions of all the entity's joints, laid out as in MuJoCo."""
    qvel: Tensor
    """The velocities of all the entity's joints, laid out as in MuJoCo."""
    ctrl: Tensor
    """The inputs of all the entity's actuators."""
    joint_pos: Tensor
    """The positions of the hinges and slides in rad or m, in the order of `Entity.joints()`."""

    def __init__(self, physics: Physics, key: _Key) -> None:
        self._physics = physics
        self._positions, self._dofs = physics.indices(key.positions), physics.indices(key.dofs)
        self._inputs = physics.indices(key.inputs)
        self.qpos, self.qvel = physics.floats(key.qpos), physics.floats(key.qvel)
        self.ctrl, self.joint_pos = physics.floats(key.ctrl), physics.floats(key.joint_pos)

    def write(self, mask: Tensor | None = None) -> None:
        """Give the entity these positions, velocities and inputs, in the masked envs or in all."""
        physics = self._physics
        physics.write(physics.qpos, self._positions, self.qpos, mask)
        physics.write(physics.qvel, self._dofs, self.qvel, mask)
        physics.write(physics.control.ctrl, self._inputs, self.ctrl, mask)


def set_default_state(physics: Physics, entities: Mapping[str, EntityCfg]) -> None:
    """Work out the pose after a reset, and the controls with which position servos hold it."""
    model, keys = physics.model, []
    servoed: list[int] = []
    for name, cfg in entities.items():
        joints = joints_of(model, name)
        with located(f"entity {name!r}"):
            if cfg.keyframe is not None:
                keys.append(key := _read_key(model, name, cfg, cfg.keyframe))
                physics.default_qpos[key.positions] = physics.floats(key.qpos)
            _set_default_joint_pos(physics, joints, cfg.joint_pos)
        servoed += match_names("joint", joints, list(cfg.servos)).values()
    pose = physics.default_qpos.cpu().numpy()
    ctrl = holding_ctrl(model, pose, servoed)
    for key in keys:
        # A keyframe gives the controls, except for servos that `joint_pos` moves away from it.
        key_pose = pose.copy()
        key_pose[key.positions] = key.qpos
        moved = holding_ctrl(model, pose, ()) != holding_ctrl(model, key_pose, ())
        ctrl[key.inputs] = np.where(moved[key.inputs], ctrl[key.inputs], key.ctrl)
    physics.default_ctrl = physics.floats(ctrl)


def _set_default_joint_pos(
    physics: Physics, joints: Mapping[str, int], joint_pos: Mapping[str, float]
) -> None:
    positions = {
        name: joint_pos[key] for key in joint_pos for name in match_names("joint", joints, key)
    }
    for name, position in positions.items():
        joint = physics.model.joint(joints[name])
        low, high = joint.range if joint.limited[0] else (-math.inf, math.inf)
        in_range = low - _LIMIT_TOLERANCE <= position <= high + _LIMIT_TOLERANCE
        if not (math.isfinite(position) and in_range):
            raise UserError(
                f"joint_pos puts {name!r} at {position:g}, outside its range of {low:g} to "
                f"{high:g}. Positions are in radians or metres."
            )
        physics.default_qpos[joint.qposadr[0]] = position


def _read_key(model: mujoco.MjModel, entity: str, cfg: EntityCfg, name: str) -> _Key:
    """Read an entity's share of one of its keyframes from the composed model."""
    keys = parts_of(model, entity, "key")
    key = model.key(look_up("keyframe", name, keys))
    joints, scalar_joints = parts_of(model, entity, "joint").values(), joints_of(model, entity)
    starts = [*model.jnt_qposadr, model.nq]
    positions = [index for joint in joints for index in range(starts[joint], starts[joint + 1])]
    dofs = dofs_of(model, joints)
    inputs = inputs_of(model, parts_of(model, entity, "actuator").values())

    # The compiled key does not show which values the file states and which MuJoCo filled in.
    authored = load_model(cfg.model).keys[list(keys).index(name)]
    stated = positions[: len(authored.qpos) + 7 * cfg.floating] if len(authored.qpos) else []
    qpos, qvel, ctrl = key.qpos.copy(), key.qvel.copy(), key.ctrl.copy()
    for joint in joints_of(model, entity, [_FREE]).values():
        start, dof = model.jnt_qposadr[joint], model.jnt_dofadr[joint]
        _to_world(cfg, qpos[start : start + 7] if start in stated else None, qvel[dof : dof + 3])

    servoed = list(match_names("joint", scalar_joints, list(cfg.servos)).values())
    replaced = [actuator for joint in servoed for actuator in actuators_on(model, joint)]
    if held := inputs_of(model, replaced) if len(authored.ctrl) else inputs:
        ctrl[held] = holding_ctrl(model, qpos, servoed)[held]

    joint_pos = qpos[model.jnt_qposadr[list(scalar_joints.values())]]
    return _Key(positions, dofs, inputs, qpos[positions], qvel[dofs], ctrl[inputs], joint_pos)


def _to_world(cfg: EntityCfg, pose: np.ndarray | None, lin_vel: np.ndarray) -> None:
    """Move a free joint's pose and velocity from the model's frame to the world's, in place."""
    rotation = np.array(cfg.quat, float) / np.linalg.norm(cfg.quat)
    mujoco.mju_rotVecQuat(lin_vel, lin_vel.copy(), rotation)
    if pose is not None:
        pos, quat = pose[:3], pose[3:]
        mujoco.mju_mulPose(pos, quat, np.array(cfg.pos, float), rotation, pos.copy(), quat.copy())
