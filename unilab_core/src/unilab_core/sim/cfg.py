"""Descriptions of a scene and of its physics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import mujoco
from pydantic import Field, ValidationInfo, field_validator

from unilab_core.config import Config
from unilab_core.errors import UserError, unknown
from unilab_core.sim.loading import load_model
from unilab_core.sim.options import BITS, read_option

Names = str | Sequence[str] | None
"""Names or glob patterns, in the order wanted. None means all, in the model's order."""


class SimCfg(Config):
    """Solver settings. They replace every entity's `<option>`, with a warning where it differs."""

    dt: float = Field(default=0.005, gt=0)
    """Seconds per physics substep."""
    gravity: tuple[float, float, float] = (0.0, 0.0, -9.81)
    """m/s², world frame."""
    integrator: Literal["euler", "rk4", "implicit", "implicitfast", "discrete"] = "implicitfast"
    cone: Literal["pyramidal", "elliptic"] = "pyramidal"
    impratio: float = Field(default=1.0, gt=0)
    iterations: int = Field(default=100, ge=1, lt=2**31)
    ls_iterations: int = Field(default=50, ge=1, lt=2**31)
    max_contacts: int = Field(default=64, ge=1, lt=2**31)
    """Per world, on `newton`. The worlds share one pool of this size times their number."""
    max_constraints: int = Field(default=256, ge=1, lt=2**31)
    """Constraint rows per world, on `newton`."""
    memory_kb: int | None = Field(default=None, ge=1, lt=2**40)
    """Each world's room for contacts and constraints, on `mujoco`. None leaves it to MuJoCo."""

    # The rest of `<option>`, with the names and the defaults that it has in MJCF.
    density: float = Field(default=0.0, ge=0)
    viscosity: float = Field(default=0.0, ge=0)
    wind: tuple[float, float, float] = (0.0, 0.0, 0.0)
    magnetic: tuple[float, float, float] = (0.0, -0.5, 0.0)
    solver: Literal["pgs", "cg", "newton"] = "newton"
    jacobian: Literal["dense", "sparse", "auto"] = "auto"
    tolerance: float = Field(default=1e-8, ge=0)
    ls_tolerance: float = Field(default=0.01, ge=0)
    noslip_iterations: int = Field(default=0, ge=0, lt=2**31)
    noslip_tolerance: float = Field(default=1e-6, ge=0)
    ccd_iterations: int = Field(default=35, ge=0, lt=2**31)
    ccd_tolerance: float = Field(default=1e-6, ge=0)
    sdf_iterations: int = Field(default=10, ge=0, lt=2**31)
    sdf_initpoints: int = Field(default=40, ge=0, lt=2**31)
    sleep_tolerance: float = Field(default=1e-3, ge=0)
    fricmix: Literal["max", "geometric", "min"] = "max"
    solmix: Literal["average", "series"] = "average"
    o_margin: float = 0.0
    o_solref: tuple[float, float] = (0.02, 1.0)
    o_solimp: tuple[float, float, float, float, float] = (0.9, 0.95, 0.001, 0.5, 2.0)
    o_friction: tuple[float, float, float, float, float] = (1.0, 1.0, 0.005, 1e-4, 1e-4)
    actuatorgroupdisable: tuple[int, ...] = ()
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
    def of(cls, model: Path | str | mujoco.MjSpec, **changes: Any) -> Self:
        """The settings with which plain MuJoCo would run `model`, and `changes` on top."""
        settings = read_option(load_model(model).option)
        known = {name: value for name, value in settings.items() if name in cls.model_fields}
        return cls.parse(known | changes, "SimCfg's " if changes else "The model's ")

    def overridden(self, changes: Mapping[str, Any]) -> Self:
        """With the `env.sim` section of a config applied."""
        if "dt" in changes:
            raise UserError("env.sim.dt cannot be set: a task's rates and gains depend on it.")
        return self.parse({**dict(self), **changes}, "env.sim.")


class RenderCfg(Config):
    """Which renderer to open, and where it listens."""

    renderer: str = "viser"
    """A name from the `unilab_renderers` hook."""
    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    """If it is taken, the next free one is used. 0 picks any."""


@dataclass(frozen=True)
class Servo:
    """An actuator on one joint. With `kp` its input is a position; without, a velocity."""

    kp: float = 0.0
    kd: float = 0.0
    effort_limit: float | None = None


@dataclass(frozen=True)
class EntityCfg:
    """One model, and where it stands in the scene."""

    model: Path | str | mujoco.MjSpec
    """An MJCF or URDF file, its text, or a spec, which is copied."""
    pos: tuple[float, float, float] = (0.0, 0.0, 0.0)
    quat: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)
    joint_pos: Mapping[str, float] = field(default_factory=dict)
    """Positions after a reset, in rad or m, by joint name or pattern. Idle servos hold them."""
    floating: bool = False
    """Add a free joint to the model's first body, as a URDF's base usually needs."""
    servos: Mapping[str, Servo] = field(default_factory=dict)
    """By joint name or pattern, in place of the joint's own actuators. A URDF has none."""


@dataclass(frozen=True)
class ContactSensorCfg:
    """Senses the net contact force on each of an entity's `bodies`."""

    entity: str
    bodies: Names = None
    other: str | None = None
    """Count only contacts with this entity's `other_bodies`, each separately. None counts all."""
    other_bodies: Names = None
    accumulate: bool = False
    """Average over a control step's substeps, so that no brief contact is missed.

    Otherwise the sensor reads the last substep.
    """


@dataclass(frozen=True)
class SceneCfg:
    entities: Mapping[str, EntityCfg]
    sensors: Mapping[str, ContactSensorCfg] = field(default_factory=dict)
