"""A legged robot's YAML file, and what the task measures from its model in the standing pose."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

import mujoco
import numpy as np
from pydantic import Field

from unilab_classic.legged.quadruped_model import MODEL
from unilab_core import UserError
from unilab_core.errors import located
from unilab_core.robots import Patterns, Robot, RobotCatalogue, check_drives
from unilab_core.sim import Entity, Scene, SceneCfg, SimCfg

_PHYSICS_DT = 0.005
TROT_SECONDS = 0.44
_BIPED_STRIDE = 0.66
"""A biped's stride takes this many seconds times the root of its height in metres."""
_SOLE_TOLERANCE = 0.01
"""A geom is part of a sole if it reaches within this many metres of its body's lowest point."""


class LeggedRobot(Robot):
    """A robot's YAML file that has the keys needed to walk."""

    base: str
    feet: Patterns = Field(min_length=1)


ROBOTS = RobotCatalogue(LeggedRobot, Path(__file__).with_name("robots"), {"quadruped": MODEL})


class LeggedModel:
    """A robot's entity config, with the names and sizes that the task's terms need."""

    base: str
    """The heaviest body that is fixed to the free joint's, which may be a massless dummy."""
    base_bodies: list[str]
    """The bodies fixed to the free joint's that can collide with the ground."""
    controlled: dict[str, object]
    """The parameters by which a term names the joints that the policy moves and sees."""
    action_scale: list[float]
    """Each of those joints' offsets for an action of 1, in rad or m."""
    is_biped: bool
    """Whether the robot gets the biped's recipe."""
    has_damping: bool
    """Whether any joint has damping of its own, besides its servo's."""
    sag: np.ndarray
    """How far each joint's servo gives way when one foot bears the robot, (feet, joints)."""
    feet: list[str]
    """The feet's geoms. A foot may have several."""
    feet_have_priority: bool
    """Whether the feet's contact parameters override the ground's."""
    legs: list[str]
    """The other colliding geoms. The base's are included only if the legs have none."""
    feet_from_base: np.ndarray
    """The feet's positions in the base's heading frame, in metres, (feet, 3)."""
    joints_per_metre: np.ndarray
    """The pseudo-inverse of the feet's Jacobian in that frame, (joints, feet × 3)."""
    foot_radius: float
    """The height of a standing foot's centre above the ground, in metres."""
    height: float
    """The base's target height, in metres."""
    spawn_offset: float
    """What to add to the base's default height to put the feet on the ground, in metres."""
    gait_offsets: list[float]
    """The phase, from 0 to 1, at which each foot's swing begins."""

    def __init__(self, robot: LeggedRobot, source: Path | str, recipe: str | None) -> None:
        self.entity = robot.entity(source)
        # At this time step, the servos' damping is stable only with an implicit integrator.
        self.sim = SimCfg.from_model(self.entity.model, dt=_PHYSICS_DT, integrator="implicitfast")
        with closing(Scene(SceneCfg({"robot": self.entity}), self.sim, threads=1)) as scene:
            self._measure(robot, scene, recipe)

    def _measure(self, robot: LeggedRobot, scene: Scene, recipe: str | None) -> None:
        entity, model = scene["robot"], scene.model
        data = mujoco.MjData(model)
        data.qpos = scene.state.qpos[0].numpy()
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        root = _floating_base(model, entity, robot.base)
        check_drives(model, entity.joints())
        self.has_damping = bool(model.dof_damping.any())
        with located("the robot's held joints"):
            held = entity.joints(robot.held).names if robot.held else ()
        scales = dict(zip(entity.joints().names, robot.action_scales(entity), strict=True))
        controlled = [name for name in scales if name not in held]
        if not controlled:
            raise UserError("Every joint of the robot is held, which leaves no action.")
        self.controlled = {"entity": "robot", **({"joints": controlled} if held else {})}
        self.action_scale, joints = [scales[name] for name in controlled], entity.joints(controlled)

        # The terrain's contype and conaffinity are 1.
        collides = (model.geom_contype | model.geom_conaffinity) & 1
        geoms = {name: model.geom(f"robot/{name}").id for name in entity.geoms().names}
        colliders = {name: geom for name, geom in geoms.items() if collides[geom]}
        welded = [body for body in entity.bodies().ids if model.body_weldid[body] == root]
        colliding_bodies = model.geom_bodyid[list(colliders.values())]
        self.base = _body_name(model, max(welded, key=lambda body: model.body_mass[body]))
        self.base_bodies = [_body_name(model, body) for body in welded if body in colliding_bodies]
        self.feet = _find_feet(data, entity, robot.feet, colliders)
        others = [name for name in colliders if name not in self.feet]
        self.legs = [n for n in others if model.geom_bodyid[geoms[n]] not in welded] or others

        feet = [geoms[name] for name in self.feet]
        to_heading = _heading_from_world(data.xmat[root].reshape(3, 3))
        self.feet_have_priority = bool((model.geom_priority[feet] > 0).all())
        self.feet_from_base = (data.geom_xpos[feet] - data.xpos[root]) @ to_heading.T
        jacobians = [to_heading @ _jacobian(data, foot, joints.ids) for foot in feet]
        self.joints_per_metre = np.linalg.pinv(np.concatenate(jacobians), rcond=0.02)
        weight = model.body_subtreemass[root] * np.linalg.norm(model.opt.gravity)
        stiffness = -model.actuator_biasprm[joints.actuators.numpy(), 1]
        # The ground's force points at the centre of mass, or the robot would start to spin.
        to_com = (data.subtree_com[root] - data.geom_xpos[feet]) @ to_heading.T
        torques = weight * np.einsum("fx,fxj->fj", to_com / to_com[:, 2:], jacobians)
        self.sag = torques / np.where(stiffness > 0, stiffness, np.inf)
        self.foot_radius = max(_depth_below_center(data, foot) for foot in feet)
        standing_height = self.foot_radius - float(self.feet_from_base[:, 2].min())
        self.height = robot.height or standing_height
        self.spawn_offset = standing_height - float(data.xpos[root, 2])
        links = model.body_weldid[model.geom_bodyid[feet]]
        self.gait_offsets = _gait_offsets(self.feet_from_base, links)
        self.is_biped = recipe == "biped" if recipe else len(set(links)) == 2
        usual_period = _BIPED_STRIDE * self.height**0.5 if self.is_biped else TROT_SECONDS
        self.gait_period = robot.stride_seconds or usual_period


def _body_name(model: mujoco.MjModel, body: int) -> str:
    return model.body(body).name.removeprefix("robot/")


def _floating_base(model: mujoco.MjModel, entity: Entity, base: str) -> int:
    body = entity.bodies(base).ids[0]
    root = int(model.body_rootid[body])
    if model.body_weldid[body] != root:
        raise UserError(
            f"The robot's base must be its free body, {_body_name(model, root)!r}, or be fixed to "
            f"it. {base!r} is not."
        )
    return root


def _find_feet(
    data: mujoco.MjData, entity: Entity, patterns: Sequence[str], colliders: Mapping[str, int]
) -> list[str]:
    """Return the geoms that each pattern matches, or else the soles of the bodies it matches."""
    model, matches = data.model, []
    for pattern in patterns:
        of_bodies = {
            name: geom
            for name, geom in colliders.items()
            if fnmatchcase(_body_name(model, model.geom_bodyid[geom]), pattern)
        }
        if of_bodies and not any(fnmatchcase(name, pattern) for name in entity.geoms().names):
            matches += _soles(data, of_bodies)
        else:
            matches += entity.geoms(pattern).names
    feet = list(dict.fromkeys(matches))
    if contactless := [foot for foot in feet if foot not in colliders]:
        raise UserError(
            f"The feet {', '.join(contactless)} would fall through the terrain: they need a "
            "contype or conaffinity of 1, or a <pair> with the model's own floor."
        )
    if len({model.body_weldid[model.geom_bodyid[colliders[foot]]] for foot in feet}) < 2:
        raise UserError(
            f"A robot needs at least two separate feet, and has: {', '.join(feet) or 'none'}."
        )
    return feet


def _soles(data: mujoco.MjData, geoms: Mapping[str, int]) -> list[str]:
    """Return each body's lowest geoms, so that the rest of a shank does not count as a foot."""
    ids = list(geoms.values())
    bottoms = np.array([data.geom_xpos[geom, 2] - _depth_below_center(data, geom) for geom in ids])
    bodies = data.model.geom_bodyid[ids]
    return [
        name
        for name, bottom, body in zip(geoms, bottoms, bodies, strict=True)
        if bottom < bottoms[bodies == body].min() + _SOLE_TOLERANCE
    ]


def _jacobian(data: mujoco.MjData, geom: int, joints: list[int]) -> np.ndarray:
    jacobian = np.zeros((3, data.model.nv))
    mujoco.mj_jacGeom(data.model, data, jacobian, None, geom)
    return jacobian[:, data.model.jnt_dofadr[joints]]


def _depth_below_center(data: mujoco.MjData, geom: int) -> float:
    """Return how far a sphere, or another geom's bounding box, reaches below its centre."""
    model = data.model
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE:
        return float(model.geom_size[geom, 0])
    up = data.geom_xmat[geom].reshape(3, 3)[2]
    center, half_sizes = model.geom_aabb[geom].reshape(2, 3)
    return float(abs(up) @ half_sizes - up @ center)


def _heading_from_world(base_rotation: np.ndarray) -> np.ndarray:
    """Return the rotation from the world frame to the heading frame, which has the base's yaw."""
    yaw = np.arctan2(base_rotation[1, 0], base_rotation[0, 0])
    return np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])


def _gait_offsets(feet_from_base: np.ndarray, links: np.ndarray) -> list[float]:
    """Return a trot's phases, or a biped's. Geoms of one link, such as heel and toe, share one."""
    centers = np.stack([feet_from_base[links == link].mean(0) for link in links])
    is_front, is_left, _ = (centers - centers.mean(0)).T > 0
    swings_first = is_left == is_front if len(set(links)) > 2 else is_left
    return [0.0 if first else 0.5 for first in swings_first]
