"""The config of `motion_tracking`, and the robot and motion that it names."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from unilab_core import Migration, TaskCfg, UserError
from unilab_core.errors import located
from unilab_core.files import user_path
from unilab_core.sim import copy_model
from unilab_humanoid.builtin import walk
from unilab_humanoid.motion import MotionClip
from unilab_humanoid.motion_loading import check_motion, load_motion, motion_format
from unilab_humanoid.robot import CONTROL_HZ, ROBOTS, HumanoidModel


class TrackingCfg(TaskCfg):
    """The `task` section of `motion_tracking`."""

    migrations = (
        Migration(implied={"motion_as_written": True}),
        Migration(implied={"feedforward": False, "clock": False, "training_substeps": 4}),
    )

    robot: str = "humanoid"
    """The robot: `humanoid`, `g1`, or the path of [a YAML file](#a-robots-yaml-file)."""
    robot_model: str | None = None
    """The robot's MJCF or URDF file, or a folder that holds the one that its YAML file names."""
    motion: str | None = None
    """The reference motion's [CSV, `.npz` or `.pkl` file](motion-tracking.md#your-motion).
    The built-in robot has a walk by default."""
    motion_fps: float | None = Field(default=None, gt=0)
    """The motion's frame rate, which overrides the file's. A CSV without times needs it."""
    motion_quat: Literal["wxyz", "xyzw"] | None = None
    """The order of the motion's root quaternions, which overrides the file format's convention."""
    motion_as_written: bool = False
    """Whether to take the motion file literally, without inferring its conventions or lowering it
    to the ground. A CSV without times then has 30 frames a second."""
    motion_start: float = Field(default=0.0, ge=0)
    """The time in the motion at which tracking starts, in seconds."""
    motion_end: float | None = Field(default=None, gt=0)
    """The time in the motion at which tracking ends, in seconds. The default is its last frame."""
    scenery: str | None = None
    """An MJCF file of static objects that the motion rests on, such as a ramp or a chair."""
    feedforward: bool = True
    """Whether the servos' targets add the torques that the motion needs, and lift its low steps."""
    clock: bool = True
    """Whether the policy sees the time in the motion."""
    steer_free_limbs: bool = True
    """Whether the policy also steers limbs that never touch the ground, such as a walker's arms."""
    training_substeps: int = Field(default=2, ge=1, le=100)
    """The physics steps in each 20 ms of training. An evaluation always takes four."""
    disturbance: float = Field(default=0.0, ge=0, le=10)
    """The size of the random pushes in an evaluation, as a multiple of those in training."""

    def implied_preset(self) -> str | None:
        return "recorded" if self.motion else None

    def inherited_keys(self, given: Collection[str]) -> Sequence[str]:
        """Leave out the keys that describe a robot or a motion that the user has replaced."""
        dependents = {"robot": ("robot_",), "motion": ("motion_", "scenery")}
        dropped = tuple(prefix for key in given for prefix in dependents.get(key, ()))
        return [key for key in super().inherited_keys(given) if not key.startswith(dropped)]

    def bundled_keys(self) -> Sequence[str]:
        return ("robot", "robot_model", "motion", "scenery")

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        self.load()  # This reports a bad file by its own name, and not by its copy's.
        files = ROBOTS.bundle(self.robot, self.robot_model, folder)
        files["motion"] = files["scenery"] = None
        if self.motion:
            source = user_path(self.motion)
            files["motion"] = shutil.copyfile(source, folder / f"motion.{motion_format(source)}")
        if self.scenery:
            files["scenery"] = copy_model(user_path(self.scenery), folder / "scenery/model.xml")
        return files

    def load(self) -> tuple[HumanoidModel, MotionClip]:
        """Return the robot, and the part of the motion to track, resampled to the control rate."""
        scenery = user_path(self.scenery) if self.scenery else None
        robot = HumanoidModel(*ROBOTS.load(self.robot, self.robot_model), scenery)
        with located(f"task.motion {self.motion}" if self.motion else "task.motion"):
            motion = self._whole_motion(robot)
            motion = motion.resampled(CONTROL_HZ, self.motion_start, self.motion_end)
            check_motion(motion, robot)
        return robot, motion

    def _whole_motion(self, robot: HumanoidModel) -> MotionClip:
        if self.motion:
            path = user_path(self.motion)
            return load_motion(
                path, robot, self.motion_fps, self.motion_quat, self.motion_as_written
            )
        motion = walk()
        if set(robot.joints) != set(motion.joint_names or ()):
            raise UserError("give a motion's file. Only the built-in robot has its own motion.")
        return motion.with_joint_order(robot.joints)
