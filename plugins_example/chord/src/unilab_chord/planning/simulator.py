"""Plays schedules in many worlds at once, with the task's physics and none of its terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch

from unilab_chord.hands.mounting import MountedRig
from unilab_chord.limits import OBJECT_ANGLE_LIMIT, OBJECT_LIMIT, WRIST_LIMIT
from unilab_chord.planning import anchoring, steering, turns
from unilab_chord.planning.carriers import Arms, Carrier, Floating, joint_ids
from unilab_chord.planning.poses import body_poses
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.schedule import Schedule
from unilab_chord.scene import (
    SUBSTEPS,
    add_objects,
    add_stage,
    body_name,
    compile_alone,
    object_qpos,
)
from unilab_core.cores import usable_cores

MOST_WORLDS = 96
FAILURES = (
    f"a wrist is {100 * WRIST_LIMIT:.0f} cm from the recorded one",
    f"the object is {100 * OBJECT_LIMIT:.0f} cm from its recording",
    f"the object has turned {OBJECT_ANGLE_LIMIT} rad from its recording",
    "the hinge is too far from its recorded angle",
    "the simulation diverges",
)

_POSES = mujoco.mjtStage.mjSTAGE_POS.value
_FRAME = mujoco.mjtObj.mjOBJ_XBODY
_BAD_ACCELERATION = mujoco.mjtWarning.mjWARN_BADQACC.value


class World(NamedTuple):
    """How a world differs from the recording's. Mass and friction are factors."""

    mass: float
    friction: float
    shift: np.ndarray
    """Of each free body's start, in metres, (roots, 3)."""
    yaw: np.ndarray
    """Radians about each one's centre of mass, (roots,)."""


@dataclass(frozen=True)
class Rollouts:
    """Tables are (worlds, T, ...), and mean nothing past the frame at which a world fails."""

    frames: np.ndarray
    """How many frames each world kept within the limits."""
    failure: np.ndarray
    """An index into `FAILURES`, or −1."""
    bodies: np.ndarray
    """The bodies' poses after each step, (·, ·, B, 7)."""
    corrections: np.ndarray
    """What steering did, (·, ·, H, 6)."""
    qpos: np.ndarray
    """The first world's before each step, (T, ·): the robot's, then the objects'."""
    qvel: np.ndarray


class Simulator:
    def __init__(self, problem: Problem, threads: int) -> None:
        rig, reference = problem.robot, problem.reference
        scene = rig.mjspec.copy()
        for ball in rig.balls:
            scene.joint(ball).stiffness[0] = rig.gains.angular_kp
        add_objects(scene, reference, rig.collisions)
        add_stage(scene, reference.supports, rig.collisions)
        model = compile_alone(scene)
        self._problem, self._model = problem, model
        self._batch = Batch(model, MOST_WORLDS, threads or usable_cores(), persistent=True)
        self._xpos, self._xquat = self._batch.xpos, self._batch.xquat
        self._bodies = [model.body(body_name(i)).id for i in range(len(reference.bodies))]
        self._recorded, self._object_qpos = body_poses(reference.motion), object_qpos(reference)
        self._palms = [model.body(name).id for name in rig.palms]
        self._fingers = joint_ids(model, rig, rig.fingers)
        self.carrier: Carrier
        if isinstance(rig, MountedRig) and problem.placement:
            self.carrier = Arms(rig, self._batch, problem.placement.postures[0])
        else:
            self.carrier = Floating(rig, self._batch)
        self.steps = 0
        """Control steps taken so far, summed over worlds."""

    def run(self, schedules: Sequence[Schedule], worlds: Sequence[World]) -> Rollouts:
        """One schedule in each world, for at most `MOST_WORLDS`."""
        self._start(schedules, worlds)
        drive, velocity, gains, wanted, attended = (
            np.array([getattr(schedule, name) for schedule in schedules])
            for name in ("drive", "velocity", "gains", "wanted", "body")
        )
        count, length, hands = drive.shape[:3]
        self._anchor(drive, np.array([schedule.anchor for schedule in schedules]))
        result = Rollouts(
            frames=np.full(count, length),
            failure=np.full(count, -1),
            bodies=np.tile(self._recorded, (count, 1, 1, 1)),
            corrections=np.zeros((count, length, hands, 6)),
            qpos=np.zeros((length, self._model.nq)),
            qvel=np.zeros((length, self._model.nv)),
        )
        alive, steered = np.arange(count), np.asarray(gains.any((1, 2, 3)))
        for frame in range(length):
            if len(ours := alive[steered[alive]]):
                now = ours, frame
                seen = np.take_along_axis(self._body_poses(ours), attended[now][..., None], 1)
                last = result.corrections[ours, frame - 1]
                result.corrections[now] = steering.corrected(last, seen, wanted[now], gains[now])
                drive[now] = steering.moved(
                    drive[now], result.corrections[now], wanted[now][..., :3]
                )
            result.qpos[frame], result.qvel[frame] = self._batch.qpos[0], self._batch.qvel[0]
            self._step(alive, drive[alive, frame], velocity[alive, frame])
            bodies = result.bodies[alive, frame] = self._body_poses(alive)
            failures = self._failures(alive, frame, bodies)
            if (failed := failures.any(1)).any():
                result.frames[alive[failed]] = frame
                result.failure[alive[failed]] = failures[failed].argmax(1)
                if not len(alive := alive[~failed]):
                    break
        return result

    def _anchor(self, drive: np.ndarray, weights: np.ndarray) -> None:
        """Move the targets, in place, with the bodies as they now lie."""
        roots = self._problem.reference.roots
        starts = self._body_poses(np.arange(len(drive)))[:, None, :roots], self._recorded[0, :roots]
        actual, recorded = map(torch.from_numpy, starts)
        targets, displaced = torch.from_numpy(drive), anchoring.displacement(actual, recorded)
        targets[..., :3], targets[..., 3:7] = anchoring.anchored(
            targets[..., :3],
            targets[..., 3:7],
            torch.from_numpy(weights),
            displaced,
            recorded[:, :3],
        )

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

    def _step(self, worlds: np.ndarray, drive: np.ndarray, velocity: np.ndarray) -> None:
        batch, rig = self._batch, self._problem.robot
        wrists = self.carrier.aim(worlds, drive[..., :7], velocity * rig.gains.feed_velocity)
        motors = rig.motor_positions(drive[..., 7:])
        batch.ctrl[worlds] = np.hstack([v.reshape(len(worlds), -1) for v in (wrists, motors)])
        batch.step(worlds, SUBSTEPS, _POSES)
        self.steps += len(worlds)

    def _start(self, schedules: Sequence[Schedule], worlds: Sequence[World]) -> None:
        batch, model, ids = self._batch, self._model, np.arange(len(worlds))
        mass, friction, shift, yaw = map(np.array, zip(*worlds, strict=True))
        rows, bodies = ids[:, None], self._bodies
        batch.expand("body_mass")[rows, bodies] = np.outer(mass, model.body_mass[bodies])
        batch.expand("body_inertia")[rows, bodies] = (
            mass[:, None, None] * model.body_inertia[bodies]
        )
        batch.expand("geom_friction")[ids, :, 0] = np.outer(friction, model.geom_friction[:, 0])
        batch.set_const(ids)
        batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        objects = np.tile(self._object_qpos[0], (len(ids), 1))
        for root in range(shift.shape[1]):
            pose = objects[:, 7 * root : 7 * root + 7]
            turn = turns.from_rotvec(np.outer(yaw[:, root], [0, 0, 1]))
            lever = turns.apply(pose[:, 3:], self._problem.reference.bodies[root].com)
            pose[:, :3] += shift[:, root] + lever - turns.apply(turn, lever)
            pose[:, 3:] = turns.product(turn, pose[:, 3:])
        batch.qpos[ids, -objects.shape[1] :] = objects
        hands = np.array([schedule.poses[0] for schedule in schedules])
        self.carrier.place(ids, hands[..., :7])
        batch.qpos[rows[:, None], model.jnt_qposadr[self._fingers]] = hands[..., 7:]
        batch.forward(ids, _POSES)

    def _body_poses(self, worlds: np.ndarray) -> np.ndarray:
        rows = worlds[:, None], self._bodies
        return np.concatenate([self._xpos[rows], self._xquat[rows]], -1)

    def _failures(self, worlds: np.ndarray, frame: int, bodies: np.ndarray) -> np.ndarray:
        """(worlds, `FAILURES`) bool."""
        problem, qpos, recorded = self._problem, self._batch.qpos[worlds], self._recorded[frame]
        wrists = self._xpos[worlds[:, None], self._palms] - problem.recorded[frame, :, :3]
        agreement = np.abs((bodies[..., 3:] * recorded[:, 3:]).sum(-1))
        ways = (
            np.linalg.norm(wrists, axis=-1).max(1) > WRIST_LIMIT,
            np.linalg.norm(bodies[..., :3] - recorded[:, :3], axis=-1).max(1) > OBJECT_LIMIT,
            agreement.min(1) < np.cos(OBJECT_ANGLE_LIMIT / 2),
            abs(qpos[:, -1] - self._object_qpos[frame, -1]) > (problem.hinge_limit or np.inf),
            self._batch.warning[worlds, _BAD_ACCELERATION, 1] > 0,
        )
        return np.stack(ways, 1)
