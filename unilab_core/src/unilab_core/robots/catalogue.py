"""Finds the files that `task.robot` and `task.robot_model` name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

from unilab_core.errors import UserError
from unilab_core.files.paths import user_path
from unilab_core.robots.description import Robot
from unilab_core.sim import copy_model, within_run

RobotT = TypeVar("RobotT", bound=Robot)


class RobotCatalogue(Generic[RobotT]):
    """A task's robots: one for each YAML file in `shipped`, by its name, and any user's by path.

    `generated` has the MJCF text of those shipped robots that need no model file.
    """

    def __init__(self, kind: type[RobotT], shipped: Path, generated: Mapping[str, str]) -> None:
        self._kind, self._shipped, self._generated = kind, shipped, generated

    def load(self, robot: str, robot_model: str | None) -> tuple[RobotT, Path | str]:
        """The description, and the model's file or text."""
        file = self._description_file(robot)
        described = self._kind.read(file)
        named = described.model
        if robot_model:
            return described, _model_at(user_path(robot_model), named)
        if robot in self._generated:
            return described, self._generated[robot]
        model = named and within_run(file.parent / Path(named).expanduser(), file)
        if not (model and model.is_file()):
            raise UserError(
                f"The robot {robot!r} needs its model, {named or 'an MJCF or URDF file'}. "
                "Give that file, or its folder, as task.robot_model."
            )
        return described, model

    def bundle(self, robot: str, robot_model: str | None, folder: Path) -> dict[str, Path | None]:
        """`TaskCfg.bundle` for the two keys."""
        described, model = self.load(robot, robot_model)
        copy_model(model, folder / "model" / "robot.xml")
        own = described.model_copy(update={"model": "model/robot.xml"})
        (folder / "robot.yaml").write_text(own.to_yaml(), encoding="utf-8")
        return {"robot": folder / "robot.yaml", "robot_model": None}

    def _description_file(self, robot: str) -> Path:
        shipped = {path.stem: path for path in sorted(self._shipped.glob("*.yaml"))}
        path = shipped.get(robot) or user_path(robot)
        if not path.is_file():
            raise UserError(
                f"task.robot: {robot!r} is neither a YAML file nor one of {', '.join(shipped)}."
            )
        return path


def _model_at(given: Path, named: str | None) -> Path:
    if given.is_file():
        return given
    if not given.is_dir():
        raise UserError(f"task.robot_model: there is no file or folder {given}.")
    for candidate in (given / named, given / Path(named).name) if named else ():
        if candidate.is_file():
            return candidate
    raise UserError(f"task.robot_model: the folder {given} holds no {named or 'named model'}.")
