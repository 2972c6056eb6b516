"""The short YAML file that says what a humanoid is."""

from pydantic import Field

from unilab_core.robots import Patterns, Robot


class Humanoid(Robot):
    """Where a key takes joint names or patterns, a later entry wins."""

    anchor: str
    """The body, usually the torso, that the others' poses are measured against."""
    bodies: Patterns = Field(min_length=1)
    """The bodies that are rewarded and scored, by name or pattern."""
    extremities: Patterns = Field(min_length=1)
    """The hands and feet. An episode fails when one is 25 cm too high or too low."""
