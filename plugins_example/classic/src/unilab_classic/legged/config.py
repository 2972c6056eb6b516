"""The keys of `legged_velocity`, and the files that they name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from unilab_classic.legged.description import LeggedRobot, description_file
from unilab_classic.quadruped.robot import MODEL as BUILT_IN_MODEL
from unilab_core import TaskCfg, UserError
from unilab_core.paths import user_path
from unilab_core.sim import copy_model, within_run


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

    def bundled_keys(self) -> Sequence[str]:
        return ("robot", "robot_model")

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        robot, model = self.load_robot()
        copy_model(model, folder / "model" / "robot.xml")
        own = robot.model_copy(update={"model": "model/robot.xml"})
        (folder / "robot.yaml").write_text(own.to_yaml(), encoding="utf-8")
        return {"robot": folder / "robot.yaml", "robot_model": None}

    def load_robot(self) -> tuple[LeggedRobot, Path | str]:
        """The description, and the model's file or text."""
        file = description_file(self.robot)
        robot = LeggedRobot.read(file)
        if self.robot_model:
            return robot, _model_at(user_path(self.robot_model), robot.model)
        if self.robot == "quadruped":
            return robot, BUILT_IN_MODEL
        model = robot.model and within_run(file.parent / Path(robot.model).expanduser(), file)
        if not (model and model.is_file()):
            raise UserError(
                f"The robot {self.robot!r} needs its model, {robot.model or 'an MJCF or URDF file'}"
                ". Give that file, or its folder, as task.robot_model."
            )
        return robot, model


def _model_at(given: Path, named: str | None) -> Path:
    if given.is_file():
        return given
    if not given.is_dir():
        raise UserError(f"task.robot_model: there is no file or folder {given}.")
    for candidate in (given / named, given / Path(named).name) if named else ():
        if candidate.is_file():
            return candidate
    raise UserError(f"task.robot_model: the folder {given} holds no {named or 'named model'}.")
