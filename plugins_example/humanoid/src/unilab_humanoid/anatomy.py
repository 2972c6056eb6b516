"""A robot in its scene, posed with plain MuJoCo before any environment exists."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import mujoco
import numpy as np

from unilab_core import UserError
from unilab_core.errors import located
from unilab_core.robots import check_drives
from unilab_core.sim import EntityCfg, Scene, SceneCfg, SimCfg, TerrainCfg
from unilab_humanoid.description import Humanoid
from unilab_humanoid.motions.motion import Motion

PHYSICS_DT, SUBSTEPS = 0.005, 4
CONTROL_HZ = 1 / (PHYSICS_DT * SUBSTEPS)
FRICTION = (0.4, 1.2)
_FARTHEST_GROUND = 0.3


class Anatomy:
    def __init__(self, robot: Humanoid, source: Path | str, scenery: Path | None = None) -> None:
        entity = robot.entity(source)
        # Without a priority a contact takes the larger friction, which must be the robot's.
        floor = TerrainCfg(kinds=("flat",), levels=1, friction=FRICTION[0])
        props = {"scenery": EntityCfg(scenery)} if scenery else {}
        self.scene = SceneCfg({"robot": entity, **props}, terrain=floor)
        # Servos' damping is stable at this step only if it is integrated implicitly.
        self.sim = SimCfg.from_model(entity.model, dt=PHYSICS_DT, integrator="implicitfast")
        with closing(Scene(self.scene, self.sim, threads=1)) as scene:
            self._measure(robot, scene)

    def posed(self, motion: Motion, frames: Iterable[int] | None = None) -> Iterator[mujoco.MjData]:
        """One `MjData`, with the kinematics of each frame in turn."""
        data = mujoco.MjData(self._model)
        qpos = np.column_stack([motion.root_pos, motion.root_quat, motion.joint_pos])
        for frame in range(len(motion)) if frames is None else frames:
            data.qpos = qpos[frame]
            mujoco.mj_kinematics(self._model, data)
            yield data

    @property
    def breadth_first(self) -> tuple[str, ...]:
        """The joints as Isaac Lab orders them: by their depth in the tree."""
        model, depths = self._model, np.zeros(self._model.nbody)
        for body in range(1, model.nbody):
            depths[body] = depths[model.body_parentid[body]] + model.body_jntnum[body]
        bodies = model.jnt_bodyid[1:]
        within_body = np.arange(1, model.njnt) - model.body_jntadr[bodies]
        order = np.argsort(depths[model.body_parentid[bodies]] + within_body, kind="stable")
        return tuple(self.joints[index] for index in order)

    def link_positions(self, motion: Motion, frames: Iterable[int]) -> np.ndarray:
        """Of the body of each joint, in metres, (frames, joints, 3)."""
        links = self._model.jnt_bodyid[1:]
        return np.array([data.xpos[links] for data in self.posed(motion, frames)])

    def clearance(self, motion: Motion, frames: Iterable[int] | None = None) -> np.ndarray:
        """Each frame's metres to the floor or scenery: negative inside it, and 0.3 at most."""
        gaps = []
        for data in self.posed(motion, frames):
            mujoco.mj_collision(self._model, data)
            with_ground = self._is_ground[data.contact.geom].any(1)
            gaps.append(data.contact.dist[with_ground].min(initial=_FARTHEST_GROUND))
        return np.array(gaps)

    def _measure(self, robot: Humanoid, scene: Scene) -> None:
        parts, model = scene["robot"], copy.copy(scene.model)
        joints = parts.joints()
        if model.nq != 7 + len(joints.names):
            raise UserError(
                "A motion has only a free root, hinges and slides. So the robot can have no other "
                "joint, and task.scenery none at all."
            )
        check_drives(model, joints)
        self.joints, self.joint_limits = joints.names, joints.nominal_limits.numpy()
        scales = zip(joints.names, robot.action_scales(parts), strict=True)
        self.action_scale = {name: scale for name, scale in scales if scale}
        """By steered joint. The others follow the reference, and the policy never sees them."""
        if not self.action_scale:
            raise UserError(
                "The robot's action_scale is 0 for every joint, which leaves no action."
            )
        with located("the robot's anchor"):
            if len(anchors := parts.bodies(robot.anchor).names) != 1:
                raise UserError(f"must be one body, not {', '.join(anchors)}.")
        with located("the robot's bodies"):
            self.scored = parts.bodies(robot.bodies).names
        with located("the robot's extremities"):
            self.extremities = parts.bodies(robot.extremities).names
        self.anchor = anchors[0]
        self.bodies = tuple(dict.fromkeys([*self.scored, self.anchor, *self.extremities]))
        """All that a reference holds. The scored ones come first."""
        self.body_ids = parts.bodies(self.bodies).ids

        stiffness, damping = -model.actuator_biasprm[joints.actuators.numpy(), 1:3].T
        self.servo_lag = np.divide(damping, stiffness, np.zeros_like(damping), where=stiffness > 0)
        """Seconds by which each servo's damping makes it trail a moving target."""

        self._model, self._is_ground = model, model.body_weldid[model.geom_bodyid] == 0
        model.geom_margin[self._is_ground] = _FARTHEST_GROUND
        model.body_margin[model.body_weldid == 0] = _FARTHEST_GROUND
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE  # it ignores new margins
