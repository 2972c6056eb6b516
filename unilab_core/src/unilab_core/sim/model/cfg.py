"""Descriptions of a scene and of its physics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import mujoco
from pydantic import Field, ValidationInfo, field_validator

from unilab_core.config.models import Config
from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.loading import load_model
from unilab_core.sim.model.options import BITS, read_option
from unilab_core.sim.model.ray_cfg import RaySensorCfg
from unilab_core.sim.model.terrain.cfg import TerrainCfg

Names = str | Sequence[str] | None
"""Names or glob patterns, in the order wanted. None means all, in the model's order."""


class SimCfg(Config):
    """Solver settings. They replace every entity's `<option>`, with a warning where it differs."""

    dt: float = Field(default=0.005, gt=0)
    """Seconds per physics substep."""
    gravity: tuple[float, float, float] = (0.0, 0.0, -9.81)
    """m/s², world frame."""
    integrator: Literal["euler", "rk4", "implicit", "implicitfast", "discrete"] = "implicitfast"
    """How a substep is integrated."""
    cone: Literal["pyramidal", "elliptic"] = "pyramidal"
    """The shape of the friction cone."""
    impratio: float = Field(default=1.0, gt=0)
    """How much stiffer friction is than a contact's normal force."""
    iterations: int = Field(default=100, ge=1, lt=2**31)
    """The most iterations of the constraint solver in a substep."""
    ls_iterations: int = Field(default=50, ge=1, lt=2**31)
    """The most line-search iterations in each of those."""
    max_contacts: int = Field(default=64, ge=1, lt=2**31)
    """Per world, on `newton`. The worlds share one pool of this size times their number."""
    max_constraints: int = Field(default=256, ge=1, lt=2**31)
    """Constraint rows per world, on `newton`."""
    memory_kb: int | None = Field(default=None, ge=1, lt=2**40)
    """Each world's room for contacts and constraints, on `mujoco`. None leaves it to MuJoCo."""

    # The rest of `<option>`, with the names and the defaults that it has in MJCF.
    density: float = Field(default=0.0, ge=0)
    """Of the surrounding medium, in kg/m³."""
    viscosity: float = Field(default=0.0, ge=0)
    """Of the surrounding medium, in Pa·s."""
    wind: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The medium's velocity in m/s, world frame."""
    magnetic: tuple[float, float, float] = (0.0, -0.5, 0.0)
    """The magnetic flux that magnetometers read, world frame."""
    solver: Literal["pgs", "cg", "newton"] = "newton"
    """The constraint solver's algorithm."""
    jacobian: Literal["dense", "sparse", "auto"] = "auto"
    """How the constraints' Jacobian is stored."""
    tolerance: float = Field(default=1e-8, ge=0)
    """The improvement below which the solver stops early."""
    ls_tolerance: float = Field(default=0.01, ge=0)
    """The same for its line search."""
    noslip_iterations: int = Field(default=0, ge=0, lt=2**31)
    """The most iterations of the pass that removes slip. 0 turns it off."""
    noslip_tolerance: float = Field(default=1e-6, ge=0)
    """The improvement below which that pass stops early."""
    ccd_iterations: int = Field(default=35, ge=0, lt=2**31)
    """The most iterations of a collision test between convex shapes."""
    ccd_tolerance: float = Field(default=1e-6, ge=0)
    """The accuracy at which that test stops."""
    sdf_iterations: int = Field(default=10, ge=0, lt=2**31)
    """Iterations from each starting point, in a collision with a signed distance field."""
    sdf_initpoints: int = Field(default=40, ge=0, lt=2**31)
    """How many such starting points there are."""
    sleep_tolerance: float = Field(default=1e-3, ge=0)
    """The speed below which bodies may sleep, if the flag `sleep` is enabled."""
    fricmix: Literal["max", "geometric", "min"] = "max"
    """How two geoms' frictions combine in their contact."""
    solmix: Literal["average", "series"] = "average"
    """How two geoms' solver parameters combine in their contact."""
    o_margin: float = 0.0
    """Every contact's margin in metres, if the flag `override` is enabled."""
    o_solref: tuple[float, float] = (0.02, 1.0)
    """Every contact's `solref`, likewise."""
    o_solimp: tuple[float, float, float, float, float] = (0.9, 0.95, 0.001, 0.5, 2.0)
    """Every contact's `solimp`, likewise."""
    o_friction: tuple[float, float, float, float, float] = (1.0, 1.0, 0.005, 1e-4, 1e-4)
    """Every contact's friction, likewise."""
    actuatorgroupdisable: tuple[int, ...] = ()
    """The groups of actuators that are turned off."""
    disable: tuple[str, ...] = ()
    """The attributes of `<flag>` that are on by default and turned off, such as `eulerdamp`."""
    enable: tuple[str, ...] = ()
    """Those that are off by default and turned on, such as `override`."""

    @field_validator("integrator", "solver", mode="before")
    @classmethod
    def _in_lower_case(cls, word: object) -> object:
        """MJCF writes `RK4` and `PGS`."""
        return word.lower() if isinstance(word, str) else word

    @field_validator(*BITS)
    @classmethod
    def _known_members(cls, members: tuple[Any, ...], info: ValidationInfo) -> tuple[Any, ...]:
        known = BITS[str(info.field_name)]
        for member in set(members) - known.keys():
            raise ValueError(unknown("value", str(member), map(str, known)))
        return members

    @classmethod
    def from_model(cls, model: Path | str | mujoco.MjSpec, **changes: Any) -> Self:
        """The settings with which plain MuJoCo would run `model`, and `changes` on top."""
        settings = read_option(load_model(model).option)
        known = {name: value for name, value in settings.items() if name in cls.model_fields}
        return cls.parse(known | changes, "SimCfg's " if changes else "The model's ")

    def overridden(self, changes: Mapping[str, Any]) -> Self:
        """With the `env.sim` section of a config applied."""
        if "dt" in changes:
            raise UserError("env.sim.dt cannot be set: a task's rates and gains depend on it.")
        return self.parse({**dict(self), **changes}, "env.sim.")


@dataclass(frozen=True)
class Servo:
    """An actuator on one joint. With `kp` its input is a position; without, a velocity."""

    kp: float = 0.0
    """Stiffness, in N·m/rad or N/m."""
    kd: float = 0.0
    """Damping, in N·m·s/rad or N·s/m."""
    effort_limit: float | None = None
    """The most that it applies, in N·m or N. None sets no limit."""
    velocity_limit: float | None = None
    """The speed, in rad/s or m/s, at which it can drive no faster. None sets no limit.

    What it can apply along its motion falls linearly from `effort_limit` at stall to zero there.
    """


@dataclass(frozen=True)
class EntityCfg:
    """One model, and where it stands in the scene."""

    model: Path | str | mujoco.MjSpec
    """An MJCF or URDF file, its text, or a spec, which is copied."""
    pos: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Where the model's origin is in the world, in metres."""
    quat: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)
    """How the model is turned in the world, wxyz."""
    joint_pos: Mapping[str, float] = field(default_factory=dict)
    """Positions after a reset, in rad or m, by joint name or pattern. Idle servos hold them."""
    floating: bool = False
    """Add a free joint to the model's first body, as a URDF's base usually needs."""
    servos: Mapping[str, Servo] = field(default_factory=dict)
    """By joint name or pattern, in place of the joint's own actuators. A URDF has none."""
    keyframe: str | None = None
    """The model's `<key>` that gives the pose and inputs after a reset, with `joint_pos` on top."""
    velocity_limits: Mapping[str, float] = field(default_factory=dict)
    """By joint name or pattern, a `Servo.velocity_limit` for whatever actuator the joint has."""
    variants: Sequence[Path | str | mujoco.MjSpec] = ()
    """Other models that a world may have in place of `model`, with the same bodies and joints."""


@dataclass(frozen=True)
class ContactSensorCfg:
    """Senses the net contact force on each of an entity's `bodies` or `geoms`."""

    entity: str
    """The name of the entity whose bodies are sensed."""
    bodies: Names = None
    """Names or patterns. None senses all."""
    other: str | None = None
    """Count only contacts with this entity's `other_bodies`, each separately. None counts all.

    An entity that has no body, such as a ground plane or a terrain, counts as one.
    """
    other_bodies: Names = None
    """Names or patterns among the bodies of `other`. None means all."""
    accumulate: bool = False
    """Average over a control step's substeps, so that no brief contact is missed.

    Otherwise the sensor reads the last substep.
    """
    geoms: Names = None
    """Names or patterns of geoms to sense, in place of `bodies`."""
    other_geoms: Names = None
    """Names or patterns among the geoms of `other`, in place of `other_bodies`."""
    merged: bool = False
    """Give one reading: the net force on all the chosen parts, from all the chosen others."""


@dataclass(frozen=True)
class PenetrationSensorCfg:
    """Senses how deep an entity's colliding geoms are in each other and in other entities."""

    entity: str
    """The name of the entity whose geoms are sensed."""
    others: Sequence[str] = ()
    """The other entities that count. If one has geoms on no body, all such geoms count."""


@dataclass(frozen=True)
class SceneCfg:
    """What each world holds."""

    entities: Mapping[str, EntityCfg]
    """The models, by the names that terms know them by."""
    sensors: Mapping[str, ContactSensorCfg | PenetrationSensorCfg | RaySensorCfg] = field(
        default_factory=dict
    )
    """The sensors, by name."""
    terrain: TerrainCfg | None = None
    """Generated ground, which becomes the entity `terrain`."""
