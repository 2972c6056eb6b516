"""What a motion asks of the joints: inverse dynamics with the ground's support, frame by frame."""

from typing import NamedTuple, Self

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import nnls

from unilab_humanoid.motion import MotionClip
from unilab_humanoid.robot import HumanoidModel

_SMOOTHING_SECONDS = 0.04
"""The deviation of the Gaussian that smooths accelerations, and then torques."""
_REACH = 0.08
"""A point that is further than this many metres from the ground gives no support."""
_GAP_SCALE = 0.025
"""A point's force costs e times as much for each this many metres that it is above the lowest."""
_GAP_PER_SPEED = 0.07
"""The metres that a point's gap grows by for each m/s, since a swinging foot may skim the floor."""
_FORCE_COST = 0.02
"""The weight of the contact forces' size, against that of the wrench that they fail to supply."""
_FRICTION = 0.7
_WRENCH_WEIGHTS = np.array([1, 1, 1, 6, 6, 6])
"""One foot cannot give every wrench. A missed N·m then counts as much as six missed newtons."""
_STEPPING_HEIGHT, _STANDING_LOAD = 0.35, 0.25
"""A hand or foot can step if it is lower in metres, and bears a smaller share of the weight."""
_METRES_PER_RADIAN = 0.2
_CLEARANCE, _SWING_SPEED = 0.06, 1.0
"""A foot that swings at this many m/s is lifted to that many metres, or a small error trips it."""


class MotionDynamics(NamedTuple):
    """Offsets of the servos' targets in each frame, in rad or m. Vectors are in the world frame.

    A recorded motion is never quite balanced, so the policy has to make up the rest.
    """

    feedforward: np.ndarray
    """The offsets that give the motion's torques and lift its low steps, (frames, joints)."""
    per_wrench: np.ndarray
    """The offsets by which the supports add a force and a moment at the centre of mass.

    Both are per kg of the robot, (frames, joints, 6).
    """
    per_step: np.ndarray
    """The offsets that move the swinging feet by a metre, (frames, joints, 3)."""
    per_tilt: np.ndarray
    """The offsets that keep them in place when the root turns by a radian, (frames, joints, 3)."""
    is_loaded: np.ndarray
    """Whether each joint is ever between the root and a support, (joints,)."""

    @classmethod
    def of(cls, robot: HumanoidModel, motion: MotionClip) -> Self:
        smoothing = _SMOOTHING_SECONDS * motion.fps
        qvel = _generalized_velocities(motion)
        qacc = _smooth(np.gradient(qvel, axis=0) * motion.fps, smoothing)
        frames, is_loaded = [], np.zeros(len(robot.joints), dtype=bool)
        for frame, data in enumerate(robot.kinematics(motion)):
            needed = _inverse_dynamics(data, qvel[frame], qacc[frame])
            support = _Support(robot, data, needed[:6])
            torques = needed[6:] - support.joint_torques()
            is_loaded |= support.loaded_joints()
            lift, per_step, per_tilt = _stepping(robot, data, support)
            per_wrench = robot.compliance[:, None] * support.torques_per_wrench()
            frames.append((robot.compliance * torques + lift, per_wrench, per_step, per_tilt))
        feedforward, *feedback = map(np.array, zip(*frames, strict=True))
        per_wrench, per_step, per_tilt = (_smooth(each, smoothing / 2) for each in feedback)
        return cls(_smooth(feedforward, smoothing), per_wrench, per_step, per_tilt, is_loaded)


def _smooth(values: np.ndarray, frames: float) -> np.ndarray:
    return np.asarray(gaussian_filter1d(values, frames, axis=0, mode="nearest"))


def _generalized_velocities(motion: MotionClip) -> np.ndarray:
    """Return MuJoCo's `qvel`, whose angular part is in the root's frame, (frames, 6 + joints)."""
    rotation = motion.root_rotation
    turns = (rotation[:-1].inv() * rotation[1:]).as_rotvec()
    angles = np.vstack([np.zeros(3), turns.cumsum(0)])
    return np.gradient(np.hstack([motion.root_pos, angles, motion.joint_pos]), axis=0) * motion.fps


def _inverse_dynamics(data: mujoco.MjData, qvel: np.ndarray, qacc: np.ndarray) -> np.ndarray:
    """Return the generalised force that the motion would need with no contact, (nv,)."""
    model, needed = data.model, np.zeros(len(qvel))
    data.qvel, data.qacc = qvel, qacc
    mujoco.mj_comPos(model, data)
    mujoco.mj_comVel(model, data)
    mujoco.mj_rne(model, data, 1, needed)
    return np.asarray(needed + model.dof_armature * qacc + model.dof_damping * qvel)


class _Support:
    """The forces, along the edges of friction cones, that best supply the root's wrench."""

    def __init__(self, robot: HumanoidModel, data: mujoco.MjData, root_wrench: np.ndarray) -> None:
        model, root = data.model, data.model.jnt_bodyid[0]
        self._mass, self.com = model.body_subtreemass[root], data.subtree_com[root]
        forces, wrenches, bodies, gaps = [np.zeros((0, model.nv))], [np.zeros((0, 6))], [], []
        self._heights: dict[int, float] = {}
        for contact in robot.ground_contacts(data):
            if contact.dist < _REACH:
                # A contact's normal points from its first geom to its second.
                first, second = model.geom_bodyid[contact.geom]
                body, sign = (second, 1) if model.body_weldid[first] == 0 else (first, -1)
                height = max(contact.dist, 0)
                self._heights[body] = min(height, self.height(body))
                axes = sign * contact.frame.reshape(3, 3)
                edges = axes[0] + _FRICTION * np.vstack([axes[1:], -axes[1:]])
                jacobian = np.zeros((3, model.nv))
                mujoco.mj_jac(model, data, jacobian, None, contact.pos, body)
                forces.append(edges @ jacobian)
                wrenches.append(np.hstack([edges, np.cross(contact.pos - self.com, edges)]))
                bodies += [body] * len(edges)
                speed = np.linalg.norm(jacobian @ data.qvel)
                gaps += [height + _GAP_PER_SPEED * speed] * len(edges)
        # Per newton along each edge: the generalised force, and the wrench at the centre of mass.
        self._forces, self._wrenches = np.vstack(forces).T, np.vstack(wrenches).T
        self._bodies, self._newtons = np.array(bodies), np.zeros(0)
        if gaps:
            exponents = (np.array(gaps) - min(gaps)) / _GAP_SCALE
            costs = np.diag(_FORCE_COST * np.exp(exponents.clip(max=20)))
            wanted = np.pad(root_wrench, (0, len(gaps)))
            self._newtons, _ = nnls(np.vstack([self._forces[:6], costs]), wanted)

    def joint_torques(self) -> np.ndarray:
        """Return the torques that these forces put on the joints, (joints,)."""
        return np.asarray(self._forces[6:] @ self._newtons)

    def loaded_joints(self) -> np.ndarray:
        """Return whether each joint is between the root and a point within reach, (joints,)."""
        return np.asarray(self._forces[6:].any(1))

    def height(self, body: int) -> float:
        """Return the metres from a body to the ground, or infinity if it is out of reach."""
        return self._heights.get(body, np.inf)

    def load(self, body: int) -> float:
        """Return the share of the robot's weight on Earth that a body bears."""
        return float(self._newtons[self._bodies == body].sum() / (9.81 * self._mass))

    def torques_per_wrench(self) -> np.ndarray:
        """Return the motors' torques for a further wrench per kg, (joints, 6).

        It is shared by damped least squares, in proportion to the load that each body bears.
        """
        shares = [self.load(body) / (self._bodies == body).sum() for body in self._bodies]
        wrenches = _WRENCH_WEIGHTS[:, None] * self._wrenches
        weighted = wrenches * shares
        newtons = weighted.T @ np.linalg.inv(weighted @ wrenches.T + 0.01 * np.eye(6))
        return np.asarray(-self._forces[6:] @ newtons * _WRENCH_WEIGHTS * self._mass)


def _stepping(
    robot: HumanoidModel, data: mujoco.MjData, support: _Support
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets that lift one frame's low steps, and its `per_step` and `per_tilt`."""
    model, lift = data.model, np.zeros(len(robot.joints))
    per_step, per_tilt = np.zeros((2, len(robot.joints), 3))
    for body in (robot.body_ids[robot.bodies.index(name)] for name in robot.extremities):
        if data.xpos[body, 2] < _STEPPING_HEIGHT:
            linear, angular = np.zeros((2, 3, model.nv))
            mujoco.mj_jacBody(model, data, linear, angular, body)
            jacobian = np.vstack([linear, _METRES_PER_RADIAN * angular])[:, 6:]
            inverse = jacobian.T @ np.linalg.inv(jacobian @ jacobian.T + 0.05**2 * np.eye(6))
            inverse *= max(1 - support.load(body) / _STANDING_LOAD, 0)
            carried = np.cross(np.eye(3), data.xpos[body] - support.com).T
            per_step += inverse[:, :3]
            per_tilt -= inverse @ np.vstack([carried, _METRES_PER_RADIAN * np.eye(3)])
            swing = min(float(np.linalg.norm(linear[:2] @ data.qvel)) / _SWING_SPEED, 1)
            lift += inverse[:, 2] * max(_CLEARANCE * swing - support.height(body), 0)
    return lift, per_step, per_tilt
