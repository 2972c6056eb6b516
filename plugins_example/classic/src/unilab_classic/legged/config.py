"""The keys of `legged_velocity`, and the files that they name."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from unilab_classic.legged.description import LeggedRobot
from unilab_classic.quadruped.robot import MODEL
from unilab_core import TaskCfg
from unilab_core.robots import RobotCatalogue

_ROBOTS = RobotCatalogue(LeggedRobot, Path(__file__).with_name("robots"), {"quadruped": MODEL})


class LeggedCfg(TaskCfg):
    robot: str = "quadruped"
    """`quadruped`, `go1`, or a [robot's YAML file](#a-legged-robots-yaml-file)."""
    robot_model: str | None = None
    """The robot's MJCF or URDF file, or a folder that holds the one that its YAML names."""
    terrain: Literal["flat", "rough"] = "flat"
    """`rough` has bumps, slopes, stairs and blocks, and gives the actor a height scan."""
    step_height: float = Field(default=0.08, gt=0, le=0.5)
    """Of the hardest rough ground, on which evaluations run, in metres."""

    def implied_preset(self) -> str | None:
        return "rough" if self.terrain == "rough" else None

    def inherited_keys(self, given: Collection[str]) -> Sequence[str]:
        keys = super().inherited_keys(given)
        return [key for key in keys if key != "robot_model" or "robot" not in given]

    def bundled_keys(self) -> Sequence[str]:
        return ("robot", "robot_model")

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        return _ROBOTS.bundle(self.robot, self.robot_model, folder)

    def load_robot(self) -> tuple[LeggedRobot, Path | str]:
        """The description, and the model's file or text."""
        return _ROBOTS.load(self.robot, self.robot_model)
