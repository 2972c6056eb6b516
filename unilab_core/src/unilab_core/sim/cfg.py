"""Descriptions of a scene and of its physics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import mujoco
from pydantic import Field

from unilab_core.config import Config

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


@dataclass(frozen=True)
class EntityCfg:
    """One model, and where it stands in the scene."""

    model: Path | str | mujoco.MjSpec
    """An MJCF or URDF file, its text, or a spec, which is copied."""
    pos: tuple[float, float, float] = (0.0, 0.0, 0.0)
    quat: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)
    joint_pos: Mapping[str, float] = field(default_factory=dict)
    """Positions after a reset, by joint name or pattern."""


@dataclass(frozen=True)
class ContactSensorCfg:
    """Senses the net contact force on each of an entity's `bodies`."""

    entity: str
    bodies: Names = None
    other: str | None = None
    """Count only contacts with this entity's `other_bodies`, each separately. None counts all."""
    other_bodies: Names = None


@dataclass(frozen=True)
class SceneCfg:
    entities: Mapping[str, EntityCfg]
    sensors: Mapping[str, ContactSensorCfg] = field(default_factory=dict)
