"""The short YAML file that says what a legged robot is."""

from pydantic import Field

from unilab_core.robots import Patterns, Robot


class LeggedRobot(Robot):
    """Where a key takes joint names or patterns, a later entry wins."""

    base: str
    """The free body, or one fixed to it. An episode fails when any of those touches the ground."""
    feet: Patterns
    """The geoms that stand on the ground, or else their bodies, by name or pattern."""
    height: float | None = Field(default=None, gt=0)
    """The base's height in walking, in metres. By default it is that of the standing pose."""
    stride_seconds: float = Field(default=0.44, gt=0)
    """The gait's period. Diagonal feet swing together, and a biped's in turn."""
