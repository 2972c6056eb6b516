"""The short YAML file that says what a legged robot is."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from unilab_core import UserError
from unilab_core.config import Config, read_yaml
from unilab_core.errors import located
from unilab_core.paths import user_path

_SHIPPED = Path(__file__).with_name("robots")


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


class LeggedRobot(Config):
    """Where a key takes joint names or patterns, a later entry wins."""

    version: Literal[1] = 1
    """The version of this format."""
    model: str | None = None
    """An MJCF or URDF file, relative to this one. `task.robot_model` takes its place."""
    base: str
    """The free body, or one fixed to it. An episode fails when any of those touches the ground."""
    feet: tuple[str, ...]
    """The geoms that stand on the ground, or else their bodies, by name or pattern."""
    gains: dict[str, Gains] = Field(default_factory=dict)
    """By joint. Joints that are left out keep the model's own position servos."""
    keyframe: str | None = None
    """The model's keyframe in which the robot stands."""
    joint_pos: dict[str, float] = Field(default_factory=dict)
    """The standing pose by joint, in radians, on top of any keyframe."""
    action_scale: dict[str, float] = Field(default_factory=dict)
    """By joint, the radians from that pose that an action of 1 asks for. It is 0.5 if left out."""
    height: float | None = Field(default=None, gt=0)
    """The base's height in walking, in metres. By default it is that of the standing pose."""
    stride_seconds: float = Field(default=0.44, gt=0)
    """The gait's period. Diagonal feet swing together, and a biped's in turn."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Mistakes are reported with the file's name."""
        values = read_yaml(path)
        with located(str(path)):
            return cls.parse(values)


def description_file(robot: str) -> Path:
    """`robot` is a shipped robot's name, or a path."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}
    path = shipped.get(robot) or user_path(robot)
    if not path.is_file():
        raise UserError(
            f"task.robot: {robot!r} is neither a YAML file nor one of {', '.join(shipped)}."
        )
    return path
