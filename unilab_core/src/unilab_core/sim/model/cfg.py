"""The configs of a scene: solver options, entities, sensors and terrain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from xml.etree import ElementTree

import mujoco
import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from unilab_core.config.models import Config
from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.loading import ModelSource, load_model
from unilab_core.sim.model.parts import Names

CELL = 0.1
"""The side of a terrain cell in metres. Every edge of the ground lies on this grid."""
TileKind = Literal["flat", "rough", "slopes", "stairs", "steps"]

_ENUM_OPTIONS = {
    "integrator": mujoco.mjtIntegrator,
    "cone": mujoco.mjtCone,
    "solver": mujoco.mjtSolver,
    "jacobian": mujoco.mjtJacobian,
    "fricmix": mujoco.mjtFricMix,
    "solmix": mujoco.mjtSolMix,
}
_SETTING_NAMES = {
    "timestep": "dt",
    "disableflags": "disable",
    "enableflags": "enable",
    "disableactuator": "actuatorgroupdisable",
}
_ATTRIBUTES = {
    _SETTING_NAMES.get(attribute, attribute): attribute
    for attribute in dir(mujoco.MjOption)
    if not attribute.startswith("_")
}
"""The attribute of `MjOption` for each field of `SimCfg`."""


def _keywords(enumeration: Any) -> dict[str, int]:
    """Map MJCF's keywords to an enum's values, as `rk4` to `mjINT_RK4`. Counts are left out."""
    members = enumeration.__members__.items()
    return {name.partition("_")[2].lower(): int(value) for name, value in members if "_" in name}


_FLAG_BITS: dict[str, Mapping[Any, int]] = {
    "disable": _keywords(mujoco.mjtDisableBit),
    "enable": _keywords(mujoco.mjtEnableBit),
    "actuatorgroupdisable": {group: 1 << group for group in range(31)},
}
"""The bit of each flag, for the options that are lists of flags."""


class SimCfg(Config):
    """The solver's settings.

    They replace every entity's `<option>`, with a warning if it differs.
    """

    dt: float = Field(default=0.005, gt=0)
    """The physics timestep, in seconds per substep."""
    gravity: tuple[float, float, float] = (0.0, 0.0, -9.81)
    """The gravitational acceleration in m/s², in the world frame."""
    integrator: Literal["euler", "rk4", "implicit", "implicitfast", "discrete"] = "implicitfast"
    """The numerical integrator."""
    cone: Literal["pyramidal", "elliptic"] = "pyramidal"
    """The shape of the friction cone."""
    impratio: float = Field(default=1.0, gt=0)
    """The ratio of frictional to normal constraint impedance. Larger values reduce slip."""
    iterations: int = Field(default=100, ge=1, lt=2**31)
    """The maximum number of constraint solver iterations in a substep."""
    ls_iterations: int = Field(default=50, ge=1, lt=2**31)
    """The maximum number of line-search iterations in each solver iteration."""
    max_contacts: int = Field(default=64, ge=1, lt=2**31)
    """The contact buffer's size for each env, on `newton`. All envs share one pool."""
    max_constraints: int = Field(default=256, ge=1, lt=2**31)
    """The maximum number of constraint rows in each env, on `newton`."""
    memory_kb: int | None = Field(default=None, ge=1, lt=2**40)
    """Each env's memory for contacts and constraints in kB, on `mujoco`.

    None lets MuJoCo choose.
    """

    # The rest of `<option>`, with MJCF's names and defaults.
    density: float = Field(default=0.0, ge=0)
    """The density of the surrounding medium, in kg/m³."""
    viscosity: float = Field(default=0.0, ge=0)
    """The viscosity of the surrounding medium, in Pa·s."""
    wind: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The velocity of the surrounding medium in m/s, in the world frame."""
    magnetic: tuple[float, float, float] = (0.0, -0.5, 0.0)
    """The magnetic flux that magnetometers read, in the world frame."""
    solver: Literal["pgs", "cg", "newton"] = "newton"
    """The constraint solver's algorithm."""
    jacobian: Literal["dense", "sparse", "auto"] = "auto"
    """The storage format of the constraint Jacobian."""
    tolerance: float = Field(default=1e-8, ge=0)
    """The constraint solver stops early when its improvement falls below this tolerance."""
    ls_tolerance: float = Field(default=0.01, ge=0)
    """The tolerance at which the solver's line search stops early."""
    noslip_iterations: int = Field(default=0, ge=0, lt=2**31)
    """The maximum number of iterations of the no-slip solver. 0 turns it off."""
    noslip_tolerance: float = Field(default=1e-6, ge=0)
    """The tolerance at which the no-slip solver stops early."""
    ccd_iterations: int = Field(default=35, ge=0, lt=2**31)
    """The maximum number of iterations of convex collision detection."""
    ccd_tolerance: float = Field(default=1e-6, ge=0)
    """The tolerance at which convex collision detection stops."""
    sdf_iterations: int = Field(default=10, ge=0, lt=2**31)
    """The number of iterations from each starting point in signed-distance-field collisions."""
    sdf_initpoints: int = Field(default=40, ge=0, lt=2**31)
    """The number of starting points in signed-distance-field collisions."""
    sleep_tolerance: float = Field(default=1e-3, ge=0)
    """The speed below which bodies may sleep, if the flag `sleep` is enabled."""
    fricmix: Literal["max", "geometric", "min"] = "max"
    """The rule that combines two geoms' frictions in their contact."""
    solmix: Literal["average", "series"] = "average"
    """The rule that combines two geoms' solver parameters in their contact."""
    o_margin: float = 0.0
    """Every contact's margin in metres, if the flag `override` is enabled."""
    o_solref: tuple[float, float] = (0.02, 1.0)
    """Every contact's `solref`, if the flag `override` is enabled."""
    o_solimp: tuple[float, float, float, float, float] = (0.9, 0.95, 0.001, 0.5, 2.0)
    """Every contact's `solimp`, if the flag `override` is enabled."""
    o_friction: tuple[float, float, float, float, float] = (1.0, 1.0, 0.005, 1e-4, 1e-4)
    """Every contact's friction, if the flag `override` is enabled."""
    actuatorgroupdisable: tuple[int, ...] = ()
    """The groups of actuators that are turned off."""
    disable: tuple[str, ...] = ()
    """The attributes of `<flag>` to turn off, such as `eulerdamp`."""
    enable: tuple[str, ...] = ()
    """The attributes of `<flag>` to turn on, such as `override`."""

    @field_validator("integrator", "solver", mode="before")
    @classmethod
    def _lowercase(cls, word: object) -> object:
        """Accept MJCF's spellings `RK4` and `PGS`."""
        return word.lower() if isinstance(word, str) else word

    @field_validator(*_FLAG_BITS)
    @classmethod
    def _check_flags(cls, members: tuple[Any, ...], info: ValidationInfo) -> tuple[Any, ...]:
        known = _FLAG_BITS[str(info.field_name)]
        for member in set(members) - known.keys():
            raise ValueError(unknown("value", str(member), map(str, known)))
        return members

    @classmethod
    def from_model(cls, model: ModelSource, **changes: Any) -> Self:
        """Return the settings with which plain MuJoCo would run `model`, with `changes` applied."""
        settings = read_option(load_model(model).option)
        known = {name: value for name, value in settings.items() if name in cls.model_fields}
        return cls.parse(known | changes, "SimCfg's " if changes else "The model's ")

    def overridden(self, changes: Mapping[str, Any]) -> Self:
        """Return these settings with a config's `env.sim` section applied."""
        if "dt" in changes:
            raise UserError("env.sim.dt cannot be set: a task's rates and gains depend on it.")
        return self.parse({**dict(self), **changes}, "env.sim.")


def read_option(option: mujoco.MjOption) -> dict[str, Any]:
    """Return an `MjOption` as the plain values that `SimCfg` holds."""
    settings = {}
    for name, attribute in _ATTRIBUTES.items():
        value = getattr(option, attribute)
        if name in _ENUM_OPTIONS:
            value = next(
                word for word, code in _keywords(_ENUM_OPTIONS[name]).items() if code == value
            )
        elif name in _FLAG_BITS:
            value = tuple(member for member, bit in _FLAG_BITS[name].items() if value & bit)
        elif isinstance(value, np.ndarray):
            value = tuple(value.tolist())
        settings[name] = value
    return settings


def write_option(option: mujoco.MjOption, settings: Mapping[str, Any]) -> None:
    """Write settings into an `MjOption`, skipping those that are not MuJoCo's."""
    for name in _ATTRIBUTES.keys() & settings.keys():
        value = settings[name]
        if name in _ENUM_OPTIONS:
            value = _keywords(_ENUM_OPTIONS[name])[value]
        elif name in _FLAG_BITS:
            value = sum(_FLAG_BITS[name][member] for member in set(value))
        setattr(option, _ATTRIBUTES[name], value)


def authored_options(model: mujoco.MjSpec) -> dict[str, Any]:
    """Return the options that a model's file states, or that differ from MuJoCo's defaults."""
    bare = mujoco.MjSpec()
    defaults = read_option(bare.option)
    # Only MuJoCo's writer knows which bit of `authored` stands for which attribute.
    bare.authored.option, bare.compiler.savecompiled = model.authored.option, False
    elements = ElementTree.fromstring(bare.to_xml()).iter("option")
    written = {attribute for element in elements for attribute in element.attrib}
    return {
        name: value
        for name, value in read_option(model.option).items()
        if value != defaults[name] or _ATTRIBUTES[name] in written
    }


@dataclass(frozen=True)
class Servo:
    """A PD actuator on one joint. Its input is a position, or a velocity if `kp` is 0."""

    kp: float = 0.0
    """The proportional gain (stiffness), in N·m/rad or N/m."""
    kd: float = 0.0
    """The derivative gain (damping), in N·m·s/rad or N·s/m."""
    effort_limit: float | None = None
    """The maximum torque or force, in N·m or N. None sets no limit."""
    velocity_limit: float | None = None
    """The no-load speed of the torque-speed curve, in rad/s or m/s. None sets no limit.

    The effort available along the motion falls linearly from `effort_limit` at stall to zero at
    this speed.
    """


@dataclass(frozen=True)
class EntityCfg:
    """One model, such as a robot or an object, and its place in the scene."""

    model: ModelSource
    """An MJCF or URDF file, its text, or a spec, which is copied."""
    pos: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The position of the model's origin in the world frame, in metres."""
    quat: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)
    """The orientation of the model in the world frame, wxyz."""
    joint_pos: Mapping[str, float] = field(default_factory=dict)
    """The default joint positions in rad or m, by name or pattern. Idle servos hold them."""
    floating: bool = False
    """Whether to add a free joint to the model's first body, as a URDF's base usually needs."""
    servos: Mapping[str, Servo] = field(default_factory=dict)
    """The servos that replace the joints' own actuators, by joint name or pattern."""
    keyframe: str | None = None
    """The model's `<key>` that gives the default pose and controls. `joint_pos` applies on top."""
    velocity_limits: Mapping[str, float] = field(default_factory=dict)
    """A `Servo.velocity_limit` for the model's own actuators, by joint name or pattern."""
    variants: Sequence[ModelSource] = ()
    """Other models that an env may use in place of `model`, with the same bodies and joints."""


@dataclass(frozen=True)
class ContactSensorCfg:
    """A sensor of the net contact force on each of an entity's `bodies` or `geoms`."""

    entity: str
    """The name of the entity whose bodies are sensed."""
    bodies: Names = None
    """The names or patterns of the sensed bodies. None senses all."""
    other: str | None = None
    """The entity whose contacts count, with a reading for each of its `other_bodies`.

    None counts contacts with anything. An entity that has no body, such as a ground plane or a
    terrain, gives one reading.
    """
    other_bodies: Names = None
    """The names or patterns of the bodies of `other` that count. None counts all."""
    accumulate: bool = False
    """Whether to average over a control step's substeps, so that no brief contact is missed.

    Otherwise the sensor reads the last substep.
    """
    geoms: Names = None
    """The names or patterns of geoms to sense, in place of `bodies`."""
    other_geoms: Names = None
    """The names or patterns of the geoms of `other` that count, in place of `other_bodies`."""
    merged: bool = False
    """Whether to give one reading: the net force on all sensed parts from all the others."""


@dataclass(frozen=True)
class PenetrationSensorCfg:
    """A sensor of how deep an entity's geoms penetrate each other and other entities."""

    entity: str
    """The name of the entity whose geoms are sensed."""
    others: Sequence[str] = ()
    """The other entities that count. If one has geoms on no body, all such geoms count."""


@dataclass(frozen=True)
class HeightScannerCfg:
    """A sensor of the ground's height on a level grid that follows a body's position and yaw."""

    entity: str
    """The name of the entity that carries the scanner."""
    body: str
    """The body that the grid follows."""
    size: tuple[float, float] = (1.0, 0.6)
    """The grid's length and width in metres. Each is a multiple of `spacing`, or 0."""
    spacing: float = 0.1
    """The distance between neighbouring points, in metres."""
    offset: tuple[float, float] = (0.0, 0.0)
    """The grid's centre, in metres ahead of the body and to its left."""


@dataclass(frozen=True)
class CameraCfg:
    """A pinhole camera with square pixels. With an `entity`, give `camera` or `body`."""

    entity: str | None = None
    """The name of the entity that carries the camera. With None, `pos` is in the world frame."""
    camera: str | None = None
    """A fixed `<camera>` of the entity's model, which gives the body, the pose and `fovy`."""
    body: str | None = None
    """The body that carries the camera."""
    pos: tuple[float, float, float] | None = None
    """The camera's position in the frame of `body`, in metres. None is the body's origin."""
    quat: tuple[float, float, float, float] | None = None
    """The camera's orientation in the frame of `body`, wxyz.

    As in MuJoCo, a camera looks along its −z axis, with y up. None looks along the body's x axis,
    with its z axis up.
    """
    width: int = 16
    """The image's width in pixels."""
    height: int = 12
    """The image's height in pixels."""
    fovy: float | None = None
    """The vertical field of view in degrees. None is that of `camera`, or 45."""


@dataclass(frozen=True)
class DepthCameraCfg(CameraCfg):
    """A depth camera that casts one ray for each pixel."""

    max_distance: float = 5.0
    """The range in metres, which is also the depth of a pixel that sees nothing."""
    groups: tuple[int, ...] | None = (0, 1, 2)
    """The geom groups that the camera sees. The default is what MuJoCo draws; None sees all."""


@dataclass(frozen=True)
class ColorCameraCfg(CameraCfg):
    """An RGB camera, which MuJoCo's own renderer draws with no display."""

    width: int = 320
    height: int = 240
    look_at: tuple[float, float, float] | None = None
    """A point to aim at in place of `quat`, in the frame of `pos`."""
    up: tuple[float, float, float] = (0.0, 0.0, 1.0)
    """With `look_at`, the direction that is upwards in the image."""


RaySensorCfg = HeightScannerCfg | DepthCameraCfg
SensorCfg = ContactSensorCfg | PenetrationSensorCfg | RaySensorCfg | ColorCameraCfg


class TerrainCfg(Config):
    """Procedural terrain: square tiles, with a row for each level and a column for each kind.

    Rows follow each other along y and columns along x, and the first tile is centred on the world's
    origin. Level `n` has `(n + 1) / levels` of each kind's maximum difficulty. A tile is at height
    0 on its spawn patch and along its edges.
    """

    kinds: tuple[TileKind, ...] = Field(
        default=("rough", "slopes", "stairs", "steps"), min_length=1
    )
    """The kind of tile in each column. Kinds may repeat, and `("flat",)` gives only a plane."""
    levels: int = Field(default=5, ge=1, le=32)
    """The number of difficulty levels, one in each row."""
    seed: int = Field(default=0, ge=0)
    """The seed of the random heights of `rough` and `steps`."""
    tile_size: float = Field(default=8.0, gt=0, le=32)
    """A tile's side in metres, a multiple of 0.2."""
    spawn_size: float = Field(default=2.0, gt=0)
    """The minimum side of the flat patch at a tile's centre in metres, a multiple of 0.2."""
    roughness: float = Field(default=0.08, gt=0)
    """The height range of the hardest `rough` tile, in metres."""
    slope: float = Field(default=0.3, gt=0)
    """The gradient (rise over run) of the hardest `slopes` tile."""
    step_height: float = Field(default=0.08, gt=0)
    """The riser height of the hardest `stairs`, and the tallest block of `steps`, in metres."""
    stair_width: float = Field(default=0.3, gt=0)
    """The depth of a tread of `stairs` in metres, a multiple of 0.1."""
    block_size: float = Field(default=0.6, gt=0)
    """The side of a block of `steps` in metres, a multiple of 0.1."""
    friction: float = Field(default=1.0, ge=0)
    """The ground's sliding friction."""

    @field_validator("stair_width", "block_size")
    @classmethod
    def _whole_cells(cls, metres: float) -> float:
        return _multiple_of(CELL, metres)

    @field_validator("tile_size", "spawn_size")
    @classmethod
    def _even_cells(cls, metres: float) -> float:
        return _multiple_of(2 * CELL, metres)


def _multiple_of(unit: float, metres: float) -> float:
    if abs(metres - unit * max(round(metres / unit), 1)) > 1e-9:
        raise ValueError(f"must be a multiple of {unit:g} m")
    return metres


@dataclass(frozen=True)
class SceneCfg:
    """The contents of each env."""

    entities: Mapping[str, EntityCfg]
    """The models, by the names that terms use for them."""
    sensors: Mapping[str, SensorCfg] = field(default_factory=dict)
    """The sensors, by name."""
    terrain: TerrainCfg | None = None
    """The procedural terrain, if any. It becomes the entity `terrain`."""
