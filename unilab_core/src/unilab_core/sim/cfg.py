"""Descriptions of a scene and of its physics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import mujoco
from pydantic import Field

from unilab_core.config import Config
from unilab_core.errors import UserError

Names = str | Sequence[str] | None
"""Names or glob patterns, in the order wanted. None means all, in the model's order."""


class SimCfg(Config):
    """Solver settings. They replace the `<option>` element of every entity's model."""

    dt: float = Field(default=0.005, gt=0)
    """Seconds per physics substep."""
    gravity: tuple[float, float, float] = (0.0, 0.0, -9.81)
    """m/s², world frame."""
    integrator: Literal["euler", "implicitfast"] = "implicitfast"
    cone: Literal["pyramidal", "elliptic"] = "pyramidal"
    impratio: float = Field(default=1.0, gt=0)
    iterations: int = Field(default=100, ge=1)
    ls_iterations: int = Field(default=50, ge=1)
    max_contacts: int = Field(default=64, ge=1)
    """Per world, on `newton`. The worlds share one pool of this size times their number."""
    max_constraints: int = Field(default=256, ge=1)
    """Constraint rows per world, on `newton`."""
    memory_kb: int | None = Field(default=None, ge=1)
    """Each world's room for contacts and constraints, on `mujoco`. None leaves it to MuJoCo."""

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
    """Positions after a reset, by joint name or pattern."""
    floating: bool = False
    """Add a free joint to the model's first body, as a URDF's base usually needs."""
    servos: Mapping[str, Servo] = field(default_factory=dict)
    """Actuators to add, by joint name or pattern. A URDF has none of its own."""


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
