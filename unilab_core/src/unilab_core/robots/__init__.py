"""Robot descriptions, for tasks that take any floating-base robot as `task.robot`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Generic, Literal, Self, TypeVar

import mujoco
from pydantic import BeforeValidator, Field

from unilab_core.config.models import Config
from unilab_core.config.parsing import read_yaml
from unilab_core.errors import UserError, located, notify_once
from unilab_core.files.paths import user_path, within_run
from unilab_core.sim.entity import Entity
from unilab_core.sim.joints import Joints
from unilab_core.sim.model.actuators import actuators_on
from unilab_core.sim.model.cfg import EntityCfg, Servo
from unilab_core.sim.model.loading import copy_model, load_model

__all__ = ["Gains", "Patterns", "Robot", "RobotCatalogue", "check_drives"]

_DEFAULT_ACTION_SCALE = 0.5

Patterns = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
"""A list of names or glob patterns in a robot's file. A single one needs no brackets."""


class Gains(Config):
    """The gains and limits of a PD position servo."""

    kp: float = Field(gt=0)
    """The proportional gain (stiffness), in N·m/rad."""
    kd: float = Field(default=0.0, ge=0)
    """The derivative gain in N·m·s/rad, which acts in addition to the joint's own damping."""
    effort_limit: float | None = Field(default=None, gt=0)
    """The maximum torque, in N·m."""
    velocity_limit: float | None = Field(default=None, gt=0)
    """The no-load speed in rad/s, at which the available torque has fallen to zero."""


class Robot(Config):
    """A robot's YAML file, which serves every task. A task subclasses it to require or add keys.

    In a mapping by joint name or pattern, a later entry wins.
    """

    version: Literal[1] = 1
    """The version of the file's format."""
    model: str | None = None
    """An MJCF or URDF file, relative to the YAML file. `task.robot_model` overrides it."""
    gains: dict[str, Gains] = Field(default_factory=dict)
    """The PD gains by joint. Joints that are left out keep the model's own position servos."""
    keyframe: str | None = None
    """The model's keyframe in which the robot stands."""
    joint_pos: dict[str, float] = Field(default_factory=dict)
    """The standing pose by joint, in radians, applied over any keyframe."""
    action_scale: dict[str, float] = Field(default_factory=dict)
    """The target's offset for an action of 1, by joint, in radians. The default is 0.5."""
    base: str | None = None
    """Needed to walk: the floating base, or a body fixed to it. It must not touch the ground."""
    feet: Patterns = ()
    """Needed to walk: the feet's geoms, or else their bodies, by name or glob."""
    held: Patterns = ()
    """The joints that keep the standing pose in walking. The policy neither moves nor sees them."""
    height: float | None = Field(default=None, gt=0)
    """The base's height in walking, in metres. The default is its height in the standing pose."""
    stride_seconds: float | None = Field(default=None, gt=0)
    """The gait's period in seconds. The default is 0.44, and for a biped follows from `height`."""
    anchor: str | None = None
    """Needed to track a motion: the body, usually the torso, that the others are measured from."""
    bodies: Patterns = ()
    """Needed to track a motion: the bodies that are rewarded and scored, by name or glob."""
    extremities: Patterns = ()
    """Needed to track a motion: the hands and feet. One that is 25 cm too high or low fails."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a robot's file. Errors name the file."""
        values = read_yaml(path)
        with located(str(path)):
            return cls.parse(values)

    def entity(self, model: Path | str) -> EntityCfg:
        """Return the model with a floating base and these servos, and without its own floor."""
        spec = _without_scenery(load_model(model))
        return EntityCfg(
            spec,
            keyframe=self.keyframe,
            joint_pos=self.joint_pos,
            floating=not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints),
            servos={joints: Servo(**dict(gains)) for joints, gains in self.gains.items()},
        )

    def action_scales(self, entity: Entity) -> list[float]:
        """Return `action_scale` for each of the entity's joints, in the model's order."""
        scales = dict.fromkeys(entity.joints().names, _DEFAULT_ACTION_SCALE)
        for pattern, scale in self.action_scale.items():
            scales |= dict.fromkeys(entity.joints(pattern).names, scale)
        return list(scales.values())


RobotT = TypeVar("RobotT", bound=Robot)


class RobotCatalogue(Generic[RobotT]):
    """Finds the files that `task.robot` and `task.robot_model` name.

    A robot is `g1`, the name of a YAML file in `shipped`, or the path of a user's. `generated`
    holds the MJCF text of shipped robots that need no model file.
    """

    def __init__(self, kind: type[RobotT], shipped: Path, generated: Mapping[str, str]) -> None:
        self._kind, self._shipped, self._generated = kind, shipped, generated

    def load(self, robot: str, robot_model: str | None) -> tuple[RobotT, Path | str]:
        """Return the robot's description, and its model's file or text."""
        file = self._description_file(robot)
        description = self._kind.read(file)
        named = description.model
        if robot_model:
            return description, _find_model(user_path(robot_model), named)
        if robot in self._generated:
            return description, self._generated[robot]
        model = named and within_run(file.parent / Path(named).expanduser(), file)
        if not (model and model.is_file()):
            raise UserError(
                f"The robot {robot!r} needs its model, {named or 'an MJCF or URDF file'}. "
                "Give that file, or its folder, as task.robot_model."
            )
        return description, model

    def bundle(self, robot: str, robot_model: str | None, folder: Path) -> dict[str, Path | None]:
        """Implement `TaskCfg.bundle` for the keys `robot` and `robot_model`."""
        description, model = self.load(robot, robot_model)
        copy_model(model, folder / "model" / "robot.xml")
        own = description.model_copy(update={"model": "model/robot.xml"})
        (folder / "robot.yaml").write_text(own.to_yaml(), encoding="utf-8")
        return {"robot": folder / "robot.yaml", "robot_model": None}

    def _description_file(self, robot: str) -> Path:
        folders = Path(__file__).parent, self._shipped
        shipped = {path.stem: path for each in folders for path in sorted(each.glob("*.yaml"))}
        path = shipped.get(robot) or user_path(robot)
        if not path.is_file():
            raise UserError(
                f"task.robot: {robot!r} is neither a YAML file nor one of {', '.join(shipped)}."
            )
        return path


def _find_model(given: Path, named: str | None) -> Path:
    if given.is_file():
        return given
    if not given.is_dir():
        raise UserError(f"task.robot_model: there is no file or folder {given}.")
    for candidate in (given / named, given / Path(named).name) if named else ():
        if candidate.is_file():
            return candidate
    raise UserError(f"task.robot_model: the folder {given} holds no {named or 'named model'}.")


def check_drives(model: mujoco.MjModel, joints: Joints) -> None:
    """Refuse a joint without exactly one actuator, and give notice of unlimited torques."""
    unlimited = []
    for name, joint in zip(joints.names, joints.ids, strict=True):
        actuators = actuators_on(model, joint)
        if len(actuators) != 1:
            raise UserError(
                f"Joint {name!r} needs one actuator, and has {len(actuators)}. This task drives "
                "every joint: give it `gains` in the robot's file."
            )
        if not (model.actuator_forcelimited[actuators[0]] or model.jnt_actfrclimited[joint]):
            unlimited.append(name)
    if unlimited:
        notify_once(
            f"Nothing limits the torque of {', '.join(unlimited)}. `gains` replace a motor and its "
            "limit, so give them an `effort_limit`."
        )


def _without_scenery(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Delete a vendor's floor, which would cut through the task's terrain, with a notice."""
    scenery = list(spec.worldbody.geoms)
    # Without a free joint, as in a URDF, the robot's own base is still fixed to the world.
    if any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints):
        fixed = [body for body in spec.worldbody.bodies if not body.find_all("joint")]
        scenery += [geom for body in fixed for geom in body.find_all("geom")]
    if not scenery:
        return spec
    names = ", ".join(geom.name or "an unnamed geom" for geom in scenery)
    ground = {geom.name for geom in scenery if geom.name}
    paired = _collide_without_pairs(spec, ground)
    referring = _referring_to(spec, ground)
    for part in (*referring, *scenery):
        spec.delete(part)
    notice = f"The task's terrain takes the place of the model's own ground: {names}."
    if referring:
        notice += f" The {len(referring)} contact pair(s) and sensor(s) that name it are removed."
    if paired:
        notice += (
            f" The {paired} geom(s) that met it only through a pair get that pair's settings, and "
            "a conaffinity of 1."
        )
    notify_once(notice)
    return spec


def _collide_without_pairs(spec: mujoco.MjSpec, ground: set[str]) -> int:
    """Let the geoms that only a `<pair>` makes touch `ground` touch any terrain, and count them.

    A terrain may have thousands of geoms, which are too many to pair with.
    """
    count = 0
    for pair in spec.pairs:
        ends = {pair.geomname1, pair.geomname2}
        if len(own := ends - ground) != 1 or (geom := spec.geom(own.pop())) is None:
            continue
        if not (geom.contype | geom.conaffinity) & 1:
            geom.conaffinity |= 1
            geom.priority = max(geom.priority, 1)  # so that its own settings make the contact's
            geom.friction = pair.friction[[0, 2, 3]]
            for setting in ("condim", "solref", "solimp", "margin", "gap"):
                setattr(geom, setting, getattr(pair, setting))
            count += 1
    return count


def _referring_to(spec: mujoco.MjSpec, geoms: set[str]) -> list[mujoco.MjsPair | mujoco.MjsSensor]:
    def is_removed(kind: mujoco.mjtObj, name: str) -> bool:
        return kind == mujoco.mjtObj.mjOBJ_GEOM and name in geoms

    return [
        *(pair for pair in spec.pairs if {pair.geomname1, pair.geomname2} & geoms),
        *(
            s
            for s in spec.sensors
            if is_removed(s.objtype, s.objname) or is_removed(s.reftype, s.refname)
        ),
    ]
