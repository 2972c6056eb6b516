"""From a recording to its plan: the optimisation, and a last rollout of what it found."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from unilab_chord.control.controller import Targets, offset_in_palm
from unilab_chord.control.plan import Plan, PlannedArms
from unilab_chord.fitting.motion import with_hand_poses
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.mounting import MountedRig
from unilab_chord.planning.diagnosis import failure_reason, recording_faults
from unilab_chord.planning.forces import recorded_trajectory
from unilab_chord.planning.optimizer import Optimizer
from unilab_chord.planning.poses import velocities
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import Simulator, Step
from unilab_chord.planning.trajectory import Trajectory, start_anchor
from unilab_chord.recordings.labelling import label_contacts
from unilab_chord.recordings.selection import Selection
from unilab_core.errors import notify

_LOSING_STEPS = 15
"""How long before a failure the states are already no good to start an episode from."""


@torch.inference_mode()
def make_plan(
    selection: Selection, purpose: str, threads: int, on_progress: Callable[[float], None]
) -> Plan:
    problem = Problem(selection)
    faults = list(recording_faults(problem))
    for fault in faults:
        notify(fault)
    simulator = Simulator(problem, threads)
    with closing(simulator.scene):
        best = Optimizer(problem, simulator, recorded_trajectory(problem), on_progress).run()
        reason = failure_reason(problem, simulator, best, faults)
        rollout, steps = simulator.record(best.trajectory, best.conditions.take([0]))
        lasted = int(rollout.survival[0])
        plan = _plan_of(problem, simulator, best.trajectory, steps, lasted)
    penetration = float(rollout.scores.penetration[0, :lasted].max(initial=0))
    return replace(plan, purpose=purpose, shortfall=reason, penetration=penetration)


def _plan_of(
    problem: Problem, simulator: Simulator, trajectory: Trajectory, steps: Step, lasted: int
) -> Plan:
    """What feedback did in the nominal `steps` becomes part of the targets.

    Feedback is then about those steps' own states, so an episode can start at any of them. Past a
    failure there is no rollout to learn from, and the intended motion stands in.
    """
    recorded, roots, rig = problem.reference.motion, problem.reference.roots, problem.rig
    length, hinges = recorded.hinge_pos.shape
    sound = length if lasted == length else max(lasted - _LOSING_STEPS, 1)
    model = simulator.scene.model
    fingers = np.reshape(simulator.views.fingers.ids, (len(rig.sides), -1))

    def played(intended: np.ndarray, *actual: np.ndarray) -> np.ndarray:
        return np.concatenate([np.concatenate(actual, -1)[:sound], intended[sound:]])

    before = np.maximum(problem.frames - 1, 0)
    intended = trajectory.poses[before]
    hands = played(intended, steps.palm_poses, steps.qpos[:, model.jnt_qposadr[fingers]])
    hands[0] = trajectory.poses[0]
    still_fingers = np.concatenate([trajectory.velocity, np.zeros_like(intended[..., 7:])], -1)
    hand_vel = played(
        still_fingers, steps.palm_velocities, steps.qvel[:, model.jnt_dofadr[fingers]]
    )
    bodies = played(problem.path[before], steps.body_poses)
    of_roots, of_hinge = np.split(steps.qvel[:, -6 * roots - hinges :], [6 * roots], 1)
    root_vel = velocities(problem.path[:, :roots], recorded.fps)
    motion = replace(
        with_hand_poses(recorded, hands),
        object_pos=bodies[..., :3],
        object_quat=bodies[..., 3:],
        hinge_pos=played(problem.steady.hinge_pos[before], steps.qpos[:, model.nq - hinges :]),
        keypoints=np.zeros(0),
    )
    motors = steps.targets[..., 7:].swapaxes(0, 1)
    angles = np.stack([m.angles(own) for m, own in zip(rig.motors, motors, strict=True)], 1)
    return Plan(
        purpose="",
        shortfall="",
        drive=played(_with_offset(trajectory), steps.targets[..., :7], angles),
        drive_vel=trajectory.velocity,
        anchor=trajectory.anchor,
        start_anchor=start_anchor(problem),
        feedback=trajectory.feedback(problem),
        penetration=0.0,
        motion=label_contacts(motion, PosedHands(rig), problem.reference.bodies),
        hand_vel=hand_vel,
        root_vel=played(root_vel, of_roots.reshape(-1, roots, 6)),
        hinge_vel=played(np.zeros((length, hinges)), of_hinge),
        arms=_arms(problem, simulator, steps, hands, sound),
    )


def _with_offset(trajectory: Trajectory) -> np.ndarray:
    drive = Targets(*torch.from_numpy(trajectory.drive).tensor_split([3, 7], -1))
    return torch.cat(
        offset_in_palm(drive, torch.from_numpy(trajectory.offset[..., :-1])), -1
    ).numpy()


def _arms(
    problem: Problem, simulator: Simulator, steps: Step, hands: np.ndarray, sound: int
) -> PlannedArms | None:
    """Past the `sound` steps, the arms follow the intended `hands` by their kinematics."""
    if not isinstance(rig := problem.robot, MountedRig):
        return None
    model = simulator.scene.model
    joints = np.reshape(simulator.scene["hands"].joints(rig.arm_joints).ids, (len(rig.sides), -1))
    pos, vel = np.zeros((2, len(hands), *joints.shape))
    pos[:sound] = steps.qpos[:sound, model.jnt_qposadr[joints]]
    vel[:sound] = steps.qvel[:sound, model.jnt_dofadr[joints]]
    for frame in range(sound, len(hands)):
        last, wanted = (torch.tensor(v).float() for v in (pos[frame - 1], hands[frame]))
        pos[frame] = rig.chains.follow(last, wanted[:, :3], wanted[:, 3:7]).numpy()
        vel[frame] = (pos[frame] - pos[frame - 1]) * problem.reference.motion.fps
    return PlannedArms(rig.bases, pos, vel)
