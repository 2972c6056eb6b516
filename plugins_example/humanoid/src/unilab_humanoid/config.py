"""The keys of `motion_tracking`, and the files that they name."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from unilab_core import Migration, TaskCfg, UserError
from unilab_core.errors import located, notify_once
from unilab_core.files import user_path
from unilab_core.robots import RobotCatalogue
from unilab_core.sim import copy_model
from unilab_humanoid.anatomy import CONTROL_HZ, Anatomy
from unilab_humanoid.builtin.robot import MODEL
from unilab_humanoid.builtin.walk import walk
from unilab_humanoid.description import Humanoid
from unilab_humanoid.motions.checks import (
    check_motion,
    in_likely_joint_order,
    on_the_ground,
    require_settled_quaternions,
)
from unilab_humanoid.motions.files import format_of, read_motion
from unilab_humanoid.motions.motion import Motion

_ROBOTS = RobotCatalogue(Humanoid, Path(__file__).with_name("robots"), {"humanoid": MODEL})


class TrackingCfg(TaskCfg):
    migrations = (Migration(implied={"motion_as_written": True}),)

    robot: str = "humanoid"
    """`humanoid`, `g1`, or a [robot's YAML file](#a-humanoids-yaml-file)."""
    robot_model: str | None = None
    """The robot's MJCF or URDF file, or a folder that holds the one that its YAML names."""
    motion: str | None = None
    """A [CSV, `.npz` or `.pkl`](motion-tracking.md#your-motion). The built-in robot has a walk."""
    motion_fps: float | None = Field(default=None, gt=0)
    """Frames a second, in place of the file's own. A CSV without times needs it."""
    motion_quat: Literal["wxyz", "xyzw"] | None = None
    """The order of the root's quaternion, in place of the one that the file's format has."""
    motion_as_written: bool = False
    """Whether to ask nothing and mend nothing. A CSV without times then has 30 frames a second."""
    motion_start: float = Field(default=0.0, ge=0)
    """Where in the file the part to track begins, in seconds."""
    motion_end: float | None = Field(default=None, gt=0)
    """Where it ends, if before the file does."""
    scenery: str | None = None
    """An MJCF file of fixed things that the motion needs, such as a ramp or a chair."""
    disturbance: float = Field(default=0.0, ge=0, le=10)
    """The strength of an evaluation's pushes, where training's have 1."""

    def implied_preset(self) -> str | None:
        return "recorded" if self.motion else None

    def inherited_keys(self, given: Collection[str]) -> Sequence[str]:
        """What describes one robot's or one motion's file says nothing of another's."""
        keys = {"robot": ("robot_",), "motion": ("motion_", "scenery")}
        left_out = tuple(start for key in keys if key in given for start in keys[key])
        return [key for key in super().inherited_keys(given) if not key.startswith(left_out)]

    def bundled_keys(self) -> Sequence[str]:
        return ("robot", "robot_model", "motion", "scenery")

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        self.load()  # so that a bad file is reported by its own name
        files = _ROBOTS.bundle(self.robot, self.robot_model, folder)
        if self.motion:
            source = user_path(self.motion)
            files["motion"] = shutil.copyfile(source, folder / f"motion.{format_of(source)}")
        else:
            files["motion"] = None
        scenery = self.scenery and copy_model(user_path(self.scenery), folder / "scenery/model.xml")
        return {**files, "scenery": scenery or None}

    def load(self) -> tuple[Anatomy, Motion]:
        """The robot, and the part of the motion to track, at the control rate."""
        scenery = user_path(self.scenery) if self.scenery else None
        robot = Anatomy(*_ROBOTS.load(self.robot, self.robot_model), scenery)
        with located(f"task.motion {self.motion}" if self.motion else "task.motion"):
            whole = self._from_file(self.motion, robot) if self.motion else _walk_of(robot)
            motion = whole.resampled(CONTROL_HZ, self.motion_start, self.motion_end)
            check_motion(motion, robot)
        return robot, motion

    def _from_file(self, file: str, robot: Anatomy) -> Motion:
        motion = read_motion(user_path(file), robot, self.motion_fps, self.motion_as_written)
        if self.motion_quat and not motion.assumed_order:
            notify_once("task.motion_quat is not used, since the file itself shows the order.")
        elif self.motion_quat and self.motion_quat != motion.assumed_order:
            motion = motion.in_other_quaternion_order()
        if self.motion_as_written:
            return motion.in_order(robot.joints)
        motion = in_likely_joint_order(motion, robot)
        if not self.motion_quat:
            require_settled_quaternions(motion, robot)
        return on_the_ground(motion, robot)


def _walk_of(robot: Anatomy) -> Motion:
    motion = walk()
    if set(robot.joints) != set(motion.joint_names or ()):
        raise UserError("give a motion's file. Only the built-in robot has its own motion.")
    return motion.in_order(robot.joints)
