"""A humanoid's YAML file, and its model, which is posed in plain MuJoCo before any env exists."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import mujoco
import numpy as np
from pydantic import Field

from unilab_core import UserError
from unilab_core.errors import located
from unilab_core.robots import Patterns, Robot, RobotCatalogue, check_drives
from unilab_core.sim import EntityCfg, Scene, SceneCfg, SimCfg, TerrainCfg
from unilab_humanoid.builtin import MODEL
from unilab_humanoid.motion import MotionClip

PHYSICS_DT, SUBSTEPS = 0.005, 4
CONTROL_HZ = 1 / (PHYSICS_DT * SUBSTEPS)
FRICTION = (0.4, 1.2)
_MAX_CLEARANCE = 0.3


class Humanoid(Robot):
    """A robot's YAML file that has the keys needed to track a motion."""

    anchor: str
    bodies: Patterns = Field(min_length=1)
    extremities: Patterns = Field(min_length=1)


ROBOTS = RobotCatalogue(Humanoid, Path(__file__).with_name("robots"), {"humanoid": MODEL})


class HumanoidModel:
    """A humanoid in its scene, with the names that the task's terms need and its kinematics."""

    joints: tuple[str, ...]
    """The joints' names in the model's order, without the free joint."""
    action_scale: dict[str, float]
    """The scale of each joint that a policy may control. The others only follow the reference."""
    bodies: tuple[str, ...]
    """The `tracked_bodies`, followed by the anchor and extremities if they are not among them."""
    compliance: np.ndarray
    """How far each servo gives way under a torque, 1 / kp, in rad/(N·m), (joints,)."""
    servo_lag: np.ndarray
    """The time by which each servo trails a moving target, kd / kp, in seconds, (joints,)."""

    def __init__(self, robot: Humanoid, source: Path | str, scenery: Path | None = None) -> None:
        entity = robot.entity(source)
        # Without a priority, a contact takes the larger friction, which must be the robot's.
        floor = TerrainCfg(kinds=("flat",), levels=1, friction=FRICTION[0])
        others = {"scenery": EntityCfg(scenery)} if scenery else {}
        self.scene = SceneCfg({"robot": entity, **others}, terrain=floor)
        # At this time step, the servos' damping is stable only with an implicit integrator.
        self.sim = SimCfg.from_model(entity.model, dt=PHYSICS_DT, integrator="implicitfast")
        with closing(Scene(self.scene, self.sim, threads=1)) as scene:
            self._find_joints(robot, scene)
            self._find_bodies(robot, scene)
            self._model = model = copy.copy(scene.model)
        # With these margins, MuJoCo's collision detection reports distances to the ground.
        self._is_ground = model.body_weldid[model.geom_bodyid] == 0
        model.geom_margin[self._is_ground] = _MAX_CLEARANCE
        model.body_margin[model.body_weldid == 0] = _MAX_CLEARANCE
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE  # It ignores new margins.

    @property
    def isaac_lab_joint_order(self) -> tuple[str, ...]:
        """The joints' names in breadth-first order."""
        model, depths = self._model, np.zeros(self._model.nbody)
        for body in range(1, model.nbody):
            depths[body] = depths[model.body_parentid[body]] + model.body_jntnum[body]
        bodies = model.jnt_bodyid[1:]
        within_body = np.arange(1, model.njnt) - model.body_jntadr[bodies]
        order = np.argsort(depths[model.body_parentid[bodies]] + within_body, kind="stable")
        return tuple(self.joints[index] for index in order)

    @property
    def spine(self) -> tuple[str, ...]:
        """The names of the joints between the root and the anchor."""
        model, body, chain = self._model, self.body_ids[self.bodies.index(self.anchor)], []
        while body:
            chain.append(body)
            body = model.body_parentid[body]
        links = zip(self.joints, model.jnt_bodyid[1:], strict=True)
        return tuple(name for name, link in links if link in chain)

    def kinematics(
        self, motion: MotionClip, frames: Iterable[int] | None = None
    ) -> Iterator[mujoco.MjData]:
        """Yield one reused `MjData`, with the forward kinematics of each frame in turn."""
        data = mujoco.MjData(self._model)
        qpos = np.column_stack([motion.root_pos, motion.root_quat, motion.joint_pos])
        for frame in range(len(motion)) if frames is None else frames:
            data.qpos = qpos[frame]
            mujoco.mj_kinematics(self._model, data)
            yield data

    def link_positions(self, motion: MotionClip, frames: Iterable[int]) -> np.ndarray:
        """Return the world position of each joint's body, in metres, (frames, joints, 3)."""
        links = self._model.jnt_bodyid[1:]
        return np.array([data.xpos[links] for data in self.kinematics(motion, frames)])

    def ground_clearance(
        self, motion: MotionClip, frames: Iterable[int] | None = None
    ) -> np.ndarray:
        """Return the signed distance to the floor or scenery, in metres up to 0.3, (frames,)."""
        return np.array(
            [
                min(
                    (contact.dist for contact in self.ground_contacts(data)), default=_MAX_CLEARANCE
                )
                for data in self.kinematics(motion, frames)
            ]
        )

    def ground_contacts(self, data: mujoco.MjData) -> list[mujoco.MjContact]:
        """Return where a pose from `kinematics` is within 0.3 m of the floor or scenery."""
        mujoco.mj_collision(self._model, data)
        with_ground = self._is_ground[data.contact.geom].any(1)
        return [data.contact[index] for index in np.flatnonzero(with_ground)]

    def _find_joints(self, robot: Humanoid, scene: Scene) -> None:
        model, joints = scene.model, scene["robot"].joints()
        if model.nq != 7 + len(joints.names):
            raise UserError(
                "A motion has only a free root, hinges and slides. So the robot can have no other "
                "joint, and task.scenery none at all."
            )
        check_drives(model, joints)
        self.joints, self.joint_limits = joints.names, joints.nominal_limits.numpy()
        scales = zip(joints.names, robot.action_scales(scene["robot"]), strict=True)
        self.action_scale = {name: scale for name, scale in scales if scale}
        if not self.action_scale:
            raise UserError(
                "The robot's action_scale is 0 for every joint, which leaves no action."
            )
        stiffness, damping = -model.actuator_biasprm[joints.actuators.numpy(), 1:3].T
        self.compliance = np.divide(1, stiffness, np.zeros_like(stiffness), where=stiffness > 0)
        self.servo_lag = np.divide(damping, stiffness, np.zeros_like(damping), where=stiffness > 0)

    def _find_bodies(self, robot: Humanoid, scene: Scene) -> None:
        entity = scene["robot"]
        with located("the robot's anchor"):
            if len(anchors := entity.bodies(robot.anchor).names) != 1:
                raise UserError(f"must be one body, not {', '.join(anchors)}.")
        with located("the robot's bodies"):
            self.tracked_bodies = entity.bodies(robot.bodies).names
        with located("the robot's extremities"):
            self.extremities = entity.bodies(robot.extremities).names
        self.anchor = anchors[0]
        self.bodies = tuple(dict.fromkeys([*self.tracked_bodies, self.anchor, *self.extremities]))
        self.body_ids = entity.bodies(self.bodies).ids
