"""The short YAML file that says what a robot is."""

from pathlib import Path
from typing import Annotated, Literal, Self

import mujoco
from pydantic import BeforeValidator, Field

from unilab_core.config import read_yaml
from unilab_core.config.models import Config
from unilab_core.errors import located
from unilab_core.robots.scenery import without_scenery
from unilab_core.sim import Entity, EntityCfg, Servo, load_model

_ACTION_SCALE = 0.5

Patterns = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
"""Names or globs, in a robot's file. One alone needs no brackets."""


class Gains(Config):
    """A position servo."""

    kp: float = Field(gt=0)
    """Stiffness in N·m/rad."""
    kd: float = Field(default=0.0, ge=0)
    """Damping in N·m·s/rad, beside the joint's own."""
    effort_limit: float | None = Field(default=None, gt=0)
    """The most torque, in N·m."""
    velocity_limit: float | None = Field(default=None, gt=0)
    """The speed, in rad/s, at which that torque has fallen to zero."""


class Robot(Config):
    """A task subclasses it to add keys. Where one takes names or patterns, a later entry wins."""

    version: Literal[1] = 1
    """The version of this format."""
    model: str | None = None
    """An MJCF or URDF file, relative to this one. `task.robot_model` takes its place."""
    gains: dict[str, Gains] = Field(default_factory=dict)
    """By joint. Joints that are left out keep the model's own position servos."""
    keyframe: str | None = None
    """The model's keyframe in which the robot stands."""
    joint_pos: dict[str, float] = Field(default_factory=dict)
    """The standing pose by joint, in radians, on top of any keyframe."""
    action_scale: dict[str, float] = Field(default_factory=dict)
    """By joint, the offset in radians that an action of 1 asks for. It is 0.5 if left out."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Mistakes are reported with the file's name."""
        values = read_yaml(path)
        with located(str(path)):
            return cls.parse(values)

    def entity(self, model: Path | str) -> EntityCfg:
        """The model, free to move and with these servos. A floor of its own goes, with a notice."""
        spec = without_scenery(load_model(model))
        return EntityCfg(
            spec,
            keyframe=self.keyframe,
            joint_pos=self.joint_pos,
            floating=not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints),
            servos={joints: Servo(**dict(gains)) for joints, gains in self.gains.items()},
        )

    def action_scales(self, entity: Entity) -> list[float]:
        """`action_scale` for each of the entity's joints, in the model's order."""
        scales = dict.fromkeys(entity.joints().names, _ACTION_SCALE)
        for pattern, scale in self.action_scale.items():
            scales |= dict.fromkeys(entity.joints(pattern).names, scale)
        return list(scales.values())
