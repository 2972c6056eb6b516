"""Plays schedules in a few worlds of plain MuJoCo, on the thread that asks."""

from collections.abc import Callable, Sequence

import mujoco
import numpy as np
from mujoco.batch import Batch

from unilab_chord.hands.mounting import MountedRig
from unilab_chord.planning import steering, turns
from unilab_chord.planning.carriers import Arms, Carrier, Floating, joint_ids
from unilab_chord.planning.poses import body_poses
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import Outcome, Referee, Rollouts, Targets
from unilab_chord.planning.schedule import Schedule
from unilab_chord.planning.worlds import World, object_starts
from unilab_chord.scene import SUBSTEPS, add_objects, add_stage, body_name, compile_alone

_FRAMES_BETWEEN_CHECKS = 8
"""Checking costs half as much as a world's step, so a failed world goes on for a few."""
_POSES = mujoco.mjtStage.mjSTAGE_POS.value
_FRAME = mujoco.mjtObj.mjOBJ_XBODY
_BAD_ACCELERATION = mujoco.mjtWarning.mjWARN_BADQACC.value


def planning_model(problem: Problem) -> mujoco.MjModel:
    """The task's scene, with springs on the wrists' balls."""
    rig, reference = problem.robot, problem.reference
    scene = rig.mjspec.copy()
    for ball in rig.balls:
        scene.joint(ball).stiffness[0] = rig.gains.angular_kp
    add_objects(scene, reference, rig.collisions, detailed=False)
    add_stage(scene, reference.supports, rig.collisions)
    return compile_alone(scene)


class Simulator:
    def __init__(self, problem: Problem, model: mujoco.MjModel, most_worlds: int) -> None:
        rig, reference = problem.robot, problem.reference
        self._problem, self._model, self._referee = problem, model, Referee(problem)
        self._batch = Batch(model, most_worlds, 1, persistent=True)
        self._xpos, self._xquat = self._batch.xpos, self._batch.xquat
        self._qpos, self._qvel, self._ctrl = self._batch.qpos, self._batch.qvel, self._batch.ctrl
        self._bodies = np.array([model.body(body_name(i)).id for i in range(len(reference.bodies))])
        self._palms = np.array([model.body(name).id for name in rig.palms])
        self._fingers = joint_ids(model, rig, rig.fingers)
        self._hinge = slice(model.nq - reference.motion.hinge_pos.shape[1], None)
        self.carrier: Carrier
        if isinstance(rig, MountedRig) and problem.placement:
            self.carrier = Arms(rig, self._batch, problem.placement.postures[0])
        else:
            self.carrier = Floating(rig, self._batch)

    def run(
        self,
        schedules: Sequence[Schedule],
        worlds: Sequence[World],
        abandon: Callable[[], bool] = lambda: False,
    ) -> Rollouts:
        """One schedule in each world. The result means nothing once `abandon` has come true."""
        starts = object_starts(self._problem.reference, worlds)
        self._start(schedules, worlds, starts)
        targets = Targets.of(self._problem, schedules, starts)
        count, length, hands = targets.drive.shape[:3]
        result = Rollouts(
            frames=np.full(count, length),
            failure=np.full(count, -1),
            bodies=np.tile(body_poses(self._problem.reference.motion), (count, 1, 1, 1)),
            corrections=np.zeros((count, length, hands, 6)),
            qpos=np.zeros((length, self._model.nq)),
            qvel=np.zeros((length, self._model.nv)),
        )
        alive, first_steered = np.arange(count), targets.first_steered
        for first in range(0, length, _FRAMES_BETWEEN_CHECKS):
            frames = slice(first, min(first + _FRAMES_BETWEEN_CHECKS, length))
            outcome = self._play(alive, frames, targets, first_steered, result)
            result.bodies[alive, frames] = outcome.bodies
            frame, failure = self._referee.first_failures(frames, outcome)
            if (failed := failure >= 0).any():
                result.frames[alive[failed]] = frame[failed]
                result.failure[alive[failed]] = failure[failed]
                alive = alive[~failed]
            if not len(alive) or abandon():
                break
        return result

    def hand_states(self, rollouts: Rollouts) -> tuple[np.ndarray, np.ndarray]:
        """The first world's poses and velocities before each step, laid out as a plan's."""
        model, data = self._model, mujoco.MjData(self._model)
        poses, velocities = [], []
        for qpos, qvel in zip(rollouts.qpos, rollouts.qvel, strict=True):
            data.qpos, data.qvel = qpos, qvel
            for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
                stage(model, data)
            moving = np.zeros((len(self._palms), 6))
            for palm, spin_first in zip(self._palms, moving, strict=True):
                mujoco.mj_objectVelocity(model, data, _FRAME, palm, spin_first, 0)
            quat = data.xquat[self._palms]
            spin_b = turns.apply(turns.inverse(quat), moving[:, :3])
            angles = data.qpos[model.jnt_qposadr[self._fingers]]
            speeds = data.qvel[model.jnt_dofadr[self._fingers]]
            poses.append(np.hstack([data.xpos[self._palms], quat, angles]))
            velocities.append(np.hstack([moving[:, 3:], spin_b, speeds]))
        return np.array(poses), np.array(velocities)

    def _play(
        self,
        worlds: np.ndarray,
        frames: slice,
        targets: Targets,
        first_steered: int,
        result: Rollouts,
    ) -> Outcome:
        """Step through `frames`, and write steering and the first world's states into `result`."""
        drive, velocity, gains, attended, wanted = (table[worlds, frames] for table in targets)
        motors = self._problem.robot.motor_positions(drive[..., 7:]).reshape(*drive.shape[:2], -1)
        rows, split, states = worlds[:, None], self._model.nu - motors.shape[2], []
        correction = result.corrections[worlds, frames.start - 1]
        mask = np.zeros(self._batch.nsim, bool)  # which the batch checks faster than IDs
        mask[worlds] = True
        for index, frame in enumerate(range(frames.start, frames.stop)):
            wrists = drive[:, index, :, :7]
            if frame >= first_steered:
                held = rows, self._bodies[attended[:, index]]
                seen = np.concatenate([self._xpos[held], self._xquat[held]], -1)
                correction = steering.corrected(correction, seen, wanted[:, index], gains[:, index])
                result.corrections[worlds, frame] = correction
                wrists = steering.moved(wrists, correction, wanted[:, index, :, :3])
            result.qpos[frame], result.qvel[frame] = self._qpos[0], self._qvel[0]
            inputs = self.carrier.aim(worlds, wrists, velocity[:, index])
            self._ctrl[worlds, :split] = inputs.reshape(len(worlds), -1)
            self._ctrl[worlds, split:] = motors[:, index]
            self._batch.step(mask, SUBSTEPS, _POSES)
            warned = self._batch.warning[:, _BAD_ACCELERATION, 1]
            now = self._xpos, self._xquat, self._qpos[:, self._hinge], warned
            states.append([values.copy() for values in now])
        pos, quat, hinge, warned = (
            np.array(column).swapaxes(0, 1)[worlds] for column in zip(*states, strict=True)
        )
        bodies = np.concatenate([pos[:, :, self._bodies], quat[:, :, self._bodies]], -1)
        return Outcome(pos[:, :, self._palms], bodies, hinge, warned > 0)

    def _start(
        self, schedules: Sequence[Schedule], worlds: Sequence[World], objects: np.ndarray
    ) -> None:
        batch, model, ids = self._batch, self._model, np.arange(len(worlds))
        mass, friction = np.transpose([(world.mass, world.friction) for world in worlds])
        rows, bodies = ids[:, None], self._bodies
        batch.expand("body_mass")[rows, bodies] = np.outer(mass, model.body_mass[bodies])
        batch.expand("body_inertia")[rows, bodies] = (
            mass[:, None, None] * model.body_inertia[bodies]
        )
        batch.expand("geom_friction")[ids, :, 0] = np.outer(friction, model.geom_friction[:, 0])
        batch.set_const(ids)
        batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self._qpos[ids, -objects.shape[1] :] = objects
        hands = np.array([schedule.poses[0] for schedule in schedules])
        self.carrier.place(ids, hands[..., :7])
        self._qpos[rows[:, None], model.jnt_qposadr[self._fingers]] = hands[..., 7:]
        batch.forward(ids, _POSES)
