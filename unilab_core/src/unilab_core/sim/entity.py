"""One model's part of a scene."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import mujoco

from unilab_core.errors import UserError, located
from unilab_core.sim.actuators import Actuators
from unilab_core.sim.fields import ModelField
from unilab_core.sim.frames import Sites
from unilab_core.sim.jacobians import Jacobian
from unilab_core.sim.keyframes import Keyframe
from unilab_core.sim.model.cfg import EntityCfg, Names
from unilab_core.sim.model.fields import rows_of
from unilab_core.sim.model.keys import Key
from unilab_core.sim.model.naming import match, parts_of
from unilab_core.sim.model.variants import VariantTable
from unilab_core.sim.physics import Physics
from unilab_core.sim.sensors.declared import Sensors
from unilab_core.sim.variants import Variants
from unilab_core.sim.views import BallJoints, Bodies, FreeRoot, Geoms, Joints

View = TypeVar("View")
_ROUNDING = 2e-3
"""How far past a limit a position may be typed, as π is where a file's range ends at 3.14."""
_JOINT_KINDS = {
    mujoco.mjtJoint.mjJNT_HINGE.value: "joint",
    mujoco.mjtJoint.mjJNT_SLIDE.value: "joint",
    mujoco.mjtJoint.mjJNT_BALL.value: "ball joint",
    mujoco.mjtJoint.mjJNT_FREE.value: "free joint",
}


class Entity:
    """Gives views of its parts by their names in its own model.

    Views are cached, so a term may ask for the same one at every step. A view that is given in
    place of names is returned as it is.
    """

    name: str
    """Its name in the scene."""

    def __init__(
        self, name: str, cfg: EntityCfg, physics: Physics, variants: VariantTable | None = None
    ) -> None:
        self.name = name
        self._table = variants
        self._variants = Variants(physics, variants) if variants else None
        self._physics = physics
        self._views: dict[tuple[str, Names], Any] = {}
        self._fields: dict[str, ModelField] = {}
        model = physics.model
        self._parts: dict[str, dict[str, int]] = {kind: {} for kind in _JOINT_KINDS.values()}
        for kind in ("body", "geom", "site", "sensor", "actuator"):
            self._parts[kind] = parts_of(model, name, kind)
        for joint, index in parts_of(model, name, "joint").items():
            self._parts[_JOINT_KINDS[model.jnt_type[index]]][joint] = index
        self._cfg = cfg
        self._keyframes: dict[str, Keyframe] = {}
        if cfg.keyframe is not None:
            key = self._key(cfg.keyframe)
            physics.default_qpos[key.positions] = physics.floats(key.qpos)
        self._set_default_pose(cfg.joint_pos)

    def bodies(self, names: Names | Bodies = None) -> Bodies:
        """The bodies that `names` chooses, or all."""
        return names if isinstance(names, Bodies) else self._view(Bodies, "body", names)

    def geoms(self, names: Names | Geoms = None) -> Geoms:
        """The named geoms that `names` chooses, or all of them."""
        return names if isinstance(names, Geoms) else self._view(Geoms, "geom", names)

    def sites(self, names: Names | Sites = None) -> Sites:
        """The sites that `names` chooses, or all."""
        return names if isinstance(names, Sites) else self._view(Sites, "site", names)

    def sensors(self, names: Names | Sensors = None) -> Sensors:
        """The model's own sensors that `names` chooses, or all."""
        return names if isinstance(names, Sensors) else self._view(Sensors, "sensor", names)

    def keyframe(self, name: str) -> Keyframe:
        """The model's `<key>` of that name."""
        if name not in self._keyframes:
            self._keyframes[name] = Keyframe(self._physics, self._key(name))
        return self._keyframes[name]

    def joints(self, names: Names | Joints = None) -> Joints:
        """The hinges and slides that `names` chooses, or all."""
        return names if isinstance(names, Joints) else self._view(Joints, "joint", names)

    def ball_joints(self, names: Names | BallJoints = None) -> BallJoints:
        """The ball joints that `names` chooses, or all."""
        return (
            names if isinstance(names, BallJoints) else self._view(BallJoints, "ball joint", names)
        )

    def field(
        self, field: str, names: Names = None, columns: int | Sequence[int] | None = None
    ) -> ModelField:
        """An `MjModel` field such as `geom_solref`, for the parts that `names` chooses, or all.

        A `dof_` field takes the names of joints. An actuator without a name has its joint's.
        """
        key = repr((field, names, columns))
        if key not in self._fields:
            self._physics.variation.require(field)
            with located(f"entity {self.name!r}"):
                rows = rows_of(self._physics.model, self.name, field, names)
                self._require_same_in_every_variant(field, rows)
            columns = [columns] if isinstance(columns, int) else columns
            self._fields[key] = ModelField(self._physics, field, rows, columns)
        return self._fields[key]

    def actuators(self, names: Names | Actuators = None) -> Actuators:
        """The actuators that `names` chooses, or all. An unnamed one has its target's name."""
        return names if isinstance(names, Actuators) else self._view(Actuators, "actuator", names)

    def jacobian(
        self,
        bodies: Names | Bodies = None,
        *,
        sites: Names | Sites = None,
        joints: Names | Joints | BallJoints = None,
        offset: Sequence[float] = (0.0, 0.0, 0.0),
    ) -> Jacobian:
        """Of `bodies` or of `sites`, at `offset` metres in each one's frame. Build it once.

        `joints` may be of any kind, and None chooses all of the entity's, in the model's order.
        """
        if bodies is not None and sites is not None:
            raise UserError("A Jacobian is of bodies or of sites, not both.")
        kind, view = ("body", self.bodies(bodies)) if sites is None else ("site", self.sites(sites))
        frames = {name: self._parts[kind][name] for name in view.names}
        joint_names = joints.names if isinstance(joints, Joints | BallJoints) else joints
        with located(f"entity {self.name!r}"):
            chosen = match("joint", parts_of(self._physics.model, self.name, "joint"), joint_names)
        return Jacobian(self._physics, kind, frames, chosen, offset)

    def free_joint(self, name: str) -> FreeRoot:
        """One of several free bodies, by its joint's name."""
        return self._view(lambda physics, ids: FreeRoot(physics, *ids.values()), "free joint", name)

    @cached_property
    def root(self) -> FreeRoot:
        """The body on the entity's free joint. It must have exactly one."""
        joints = list(self._parts["free joint"].values())
        if len(joints) != 1:
            raise UserError(f"Entity {self.name!r} has {len(joints)} free joints, not one root.")
        return FreeRoot(self._physics, joints[0])

    @property
    def variants(self) -> Variants:
        """Which of its models each world has. It is an error to ask an entity that has one."""
        if self._variants is None:
            raise UserError(f"Entity {self.name!r} has one model. Give its EntityCfg `variants`.")
        return self._variants

    def _require_same_in_every_variant(self, field: str, rows: Sequence[int]) -> None:
        table = self._table
        if table and field in table.rows and {*table.rows[field][table.differing(field)]} & {*rows}:
            raise UserError(
                f"{field} differs between its variants, so it has no one value to vary from. "
                "Masses can be scaled, and frictions set."
            )

    def _set_default_pose(self, joint_pos: Mapping[str, float]) -> None:
        model, joints = self._physics.model, self._parts["joint"]
        chosen = {name: joint_pos[key] for key in joint_pos for name in self._match("joint", key)}
        for name, position in chosen.items():
            joint = model.joint(joints[name])
            low, high = joint.range if joint.limited[0] else (-math.inf, math.inf)
            if not (math.isfinite(position) and low - _ROUNDING <= position <= high + _ROUNDING):
                raise UserError(
                    f"entity {self.name!r}: joint_pos puts {name!r} at {position:g}, outside its "
                    f"range of {low:g} to {high:g}. Positions are in radians or metres."
                )
            self._physics.default_qpos[joint.qposadr[0]] = position

    def _key(self, name: str) -> Key:
        with located(f"entity {self.name!r}"):
            return Key.of(self._physics.model, self.name, self._cfg, name)

    def _match(self, kind: str, names: Names) -> dict[str, int]:
        with located(f"entity {self.name!r}"):
            return match(kind, self._parts[kind], names)

    def _view(
        self, view: Callable[[Physics, Mapping[str, int]], View], kind: str, names: Names
    ) -> View:
        key = kind, names if names is None or isinstance(names, str) else tuple(names)
        if key not in self._views:
            self._views[key] = view(self._physics, self._match(kind, names))
        return self._views[key]
