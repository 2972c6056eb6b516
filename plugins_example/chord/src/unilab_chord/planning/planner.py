"""Makes a clip's plan, and explains why it does not hold if it fails.

Frames in messages are the recording's own, as `task.start_frame` counts them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import mujoco
import numpy as np
import torch

from unilab_chord.control.controller import ServoTargets, offset_in_palm
from unilab_chord.control.criteria import (
    OBJECT_ANGLE_LIMIT,
    OBJECT_LIMIT,
    SOLVED_PENETRATION,
    SOLVED_SUCCESS,
    WRIST_LIMIT,
    mppe_between,
)
from unilab_chord.control.plan import Plan, PlannedArms
from unilab_chord.hands.arms import ArmRig
from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.planning.forces import initial_trajectory
from unilab_chord.planning.optimizer import MAX_OPTIMIZED_STEPS, TrajectoryOptimizer, Validation
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import RolloutSimulator, StepRecord
from unilab_chord.planning.timing import find_slowed_steps
from unilab_chord.planning.trajectory import Trajectory
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.recordings.contacts import label_contacts
from unilab_chord.retargeting.arm_placement import REACH_TOLERANCE, place_arms
from unilab_chord.scene.geometry import points_to_local, pose_velocities
from unilab_chord.scene.reference import true_spans
from unilab_core.errors import notify

_UNUSABLE_STEPS = 15
"""The states of this many steps before a failure are unfit to start an episode from."""
_NO_HAND_DISTANCE = 0.05
"""A body that is this many metres from every hand's landmarks cannot be moved by one."""
_UNEXPLAINED_MOTION, _MAX_FLIGHT = 0.04, 8
"""With no hand near it, a body may move these metres and stay up these control steps."""
_SLIP_DISTANCE, _LOOK_BACK = 0.015, 3


@torch.inference_mode()
def make_plan(
    clip: ReferenceClip, input_digest: str, threads: int, on_progress: Callable[[float], None]
) -> Plan:
    """Optimise a plan on `threads` threads, and label it with the digest of its inputs."""
    placement = place_arms(clip) if clip.arm else None
    if (slowed_steps := find_slowed_steps(clip, placement)) is not None:
        notify(
            f"To keep within the robot's limits, the motion takes {len(slowed_steps)} control "
            f"steps in place of {len(clip.reference.motion)}."
        )
        clip = clip.slowed(slowed_steps)
        placement = placement and placement.refit(clip, slowed_steps)
    problem = Problem(clip, placement)
    faults = list(find_recording_faults(problem))
    for fault in faults:
        notify(fault)
    simulator = RolloutSimulator(problem, threads)
    with closing(simulator.scene):
        best = TrajectoryOptimizer(
            problem, simulator, initial_trajectory(problem), on_progress
        ).run()
        reason = explain_failure(problem, simulator, best, faults)
        rollout, steps = simulator.record(best.trajectory, best.conditions.take([0]))
        lasted = int(rollout.survival[0])
        plan = _build_plan(problem, simulator, best.trajectory, steps, lasted)
    penetration = float(rollout.scores.penetration[0, :lasted].max(initial=0))
    return replace(
        plan,
        input_digest=input_digest,
        failure_reason=reason,
        penetration=penetration,
        slowed_steps=slowed_steps,
    )


def _build_plan(
    problem: Problem,
    simulator: RolloutSimulator,
    trajectory: Trajectory,
    steps: StepRecord,
    lasted: int,
) -> Plan:
    """Turn the rollout of the env as recorded into a plan, whose targets include its feedback.

    The plan's feedback is then about that rollout's own states, so an episode can start at any of
    them. Past a failure there is no rollout, and the intended motion stands in.
    """
    recorded, roots, rig = problem.reference.motion, problem.reference.roots, problem.rig
    length, hinges = recorded.hinge_pos.shape
    usable = length if lasted == length else max(lasted - _UNUSABLE_STEPS, 1)
    model = simulator.scene.model
    fingers = np.reshape(simulator.views.fingers.ids, (len(rig.sides), -1))

    def from_rollout(intended: np.ndarray, *actual: np.ndarray) -> np.ndarray:
        return np.concatenate([np.concatenate(actual, -1)[:usable], intended[usable:]])

    before = np.maximum(problem.frames - 1, 0)
    intended = trajectory.poses[before]
    hands = from_rollout(intended, steps.palm_poses, steps.qpos[:, model.jnt_qposadr[fingers]])
    hands[0] = trajectory.poses[0]
    still_fingers = np.concatenate([trajectory.velocity, np.zeros_like(intended[..., 7:])], -1)
    hand_vel = from_rollout(
        still_fingers, steps.palm_velocities, steps.qvel[:, model.jnt_dofadr[fingers]]
    )
    bodies = from_rollout(problem.path[before], steps.body_poses)
    of_roots, of_hinge = np.split(steps.qvel[:, -6 * roots - hinges :], [6 * roots], 1)
    root_vel = pose_velocities(problem.path[:, :roots], recorded.fps)
    motion = replace(
        recorded.with_hand_poses(hands),
        object_pos=bodies[..., :3],
        object_quat=bodies[..., 3:],
        hinge_pos=from_rollout(
            problem.feasible_motion.hinge_pos[before], steps.qpos[:, model.nq - hinges :]
        ),
        keypoints=np.zeros(0),
    )
    by_hand = zip(rig.transmissions, steps.targets[..., 7:].swapaxes(0, 1), strict=True)
    angles = np.stack([t.to_joints(own) for t, own in by_hand], 1)
    return Plan(
        input_digest="",
        failure_reason="",
        drive=from_rollout(_intended_targets(trajectory), steps.targets[..., :7], angles),
        drive_vel=trajectory.velocity,
        anchor=trajectory.anchor,
        start_anchor=problem.start_anchor(),
        feedback=trajectory.feedback(problem),
        penetration=0.0,
        motion=label_contacts(motion, HandKinematics(rig), problem.reference.bodies),
        hand_vel=hand_vel,
        root_vel=from_rollout(root_vel, of_roots.reshape(-1, roots, 6)),
        hinge_vel=from_rollout(np.zeros((length, hinges)), of_hinge),
        arms=_planned_arms(problem, simulator, steps, hands, usable),
    )


def _intended_targets(trajectory: Trajectory) -> np.ndarray:
    drive = ServoTargets(*torch.from_numpy(trajectory.drive).tensor_split([3, 7], -1))
    offset = torch.from_numpy(trajectory.offset[..., :-1])
    return torch.cat(offset_in_palm(drive, offset), -1).numpy()


def _planned_arms(
    problem: Problem, simulator: RolloutSimulator, steps: StepRecord, hands: np.ndarray, usable: int
) -> PlannedArms | None:
    """Return the arms' states. Past the `usable` steps they follow `hands` by kinematics."""
    if not isinstance(rig := problem.robot, ArmRig):
        return None
    model = simulator.scene.model
    joints = np.reshape(simulator.scene["hands"].joints(rig.arm_joints).ids, (len(rig.sides), -1))
    pos, vel = np.zeros((2, len(hands), *joints.shape))
    pos[:usable] = steps.qpos[:usable, model.jnt_qposadr[joints]]
    vel[:usable] = steps.qvel[:usable, model.jnt_dofadr[joints]]
    for frame in range(usable, len(hands)):
        last, wanted = (torch.tensor(v).float() for v in (pos[frame - 1], hands[frame]))
        pos[frame] = rig.kinematics.solve_ik(last, wanted[:, :3], wanted[:, 3:7]).numpy()
        vel[frame] = (pos[frame] - pos[frame - 1]) * problem.reference.motion.fps
    return PlannedArms(rig.bases, pos, vel)


def find_recording_faults(problem: Problem) -> Iterator[str]:
    """Yield the faults that no plan can correct, which take no optimisation to find."""
    for body in np.flatnonzero(problem.topples[: problem.reference.roots]).tolist():
        yield f"Left alone, {_body_label(problem, body)} rolls or falls from its first pose."
    poses, hinged = problem.reference.motion.object_poses(), bool(problem.reference.hinge)
    for root in range(problem.reference.roots):
        parts = [0, 1] if hinged else [root]
        for first, last in true_spans(problem.gaps[:, :, parts].min((1, 2)) > _NO_HAND_DISTANCE):
            alone = slice(first, last + 1)
            moved = mppe_between(poses[first, parts], poses[alone, parts]).max()
            airborne = np.count_nonzero(~problem.supported[alone, root])
            if moved > _UNEXPLAINED_MOTION or airborne > _MAX_FLIGHT:
                start, end = problem.recorded_frames[[first, last]]
                does = "moves" if moved > _UNEXPLAINED_MOTION else "hangs in the air"
                yield (
                    f"No hand is near {_body_label(problem, root)} while it {does}, in frames "
                    f"{start:.0f}–{end:.0f} of the recording."
                )
                break
    if problem.placement:
        for hand in np.flatnonzero((problem.placement.errors > REACH_TOLERANCE).any((0, 2))):
            side = problem.rig.sides[hand]
            yield f"The {side} arm cannot reach every frame; `unilab-chord inspect` says which."
    if len(problem.frames) > MAX_OPTIMIZED_STEPS:
        yield f"Past {MAX_OPTIMIZED_STEPS:,} control steps, only the recorded grasps are tried."


def explain_failure(
    problem: Problem, simulator: RolloutSimulator, best: Validation, faults: Sequence[str]
) -> str:
    """Say where and why the plan fails, or nothing if it holds. Any `faults` are the cause."""
    nominal = np.flatnonzero(best.conditions.nominal)
    failing = nominal[~best.passed[nominal]]
    if best.passed[0] and len(failing) <= (1 - SOLVED_SUCCESS) * len(nominal):
        return ""
    # Take the env as recorded if it fails, and otherwise one that fails where most do.
    env = 0 if failing[0] == 0 else _typical_env(failing, best.rollout.survival[failing])
    rollout, steps = simulator.record(best.trajectory, best.conditions.take([env]))
    step = int(rollout.survival[0])
    if step < len(problem.frames):
        condition = simulator.scorer.failure_names[rollout.scores.failure[0, step]]
        event, cause = _describe_failure(problem, best.trajectory, steps, step, condition)
    elif rollout.scores.penetration[0].max() > SOLVED_PENETRATION:
        step = int(rollout.scores.penetration[0].argmax())
        parts = _deepest_pair(simulator.scene.model, steps.qpos[step + 1])
        event = f"{parts} are {1000 * rollout.scores.penetration[0, step]:.1f} mm inside each other"
        cause = "The robot's hand may be too bulky for the recorded motion."
    elif rollout.scores.arm_force[0].any():
        step = int(rollout.scores.arm_force[0].argmax())
        event = f"an arm presses on something with {rollout.scores.arm_force[0, step]:.0f} N"
        cause = "Another task.arm_base or task.arm_mount may keep it clear."
    elif rollout.scores.usage[0].max() > 1:
        step, model = int(rollout.scores.usage[0].argmax()), simulator.scene.model
        columns = [model.joint(f"hands/{name}").qposadr[0] for name in problem.limits.joints]
        event, cause = problem.limits.worst_excess(steps.qpos[:, columns]), "Lower task.speed."
    else:
        step = int(rollout.scores.mppe[0].argmax())
        event, cause = _describe_failure(problem, best.trajectory, steps, step, "inaccurate")
        mppe, limit = 100 * rollout.scores.mppe[0].mean(), 100 * problem.max_mppe
        event += f", for an MPPE of {mppe:.2f} cm where solving needs {limit:.2f}"
        if problem.hardly_moves:
            cause = "Hardly anything moves in these frames, so no plan can beat doing nothing."
    count = f"{len(failing)} of {len(nominal)} trials fail"
    count += ", though not the one that starts as recorded" if best.passed[0] else ""
    frame = problem.recorded_frames[step]
    return f"At frame {frame:.0f} {event}; {count}. {' '.join(faults) or cause}"


def _typical_env(envs: np.ndarray, steps: np.ndarray) -> int:
    most_common = Counter((steps // 10).tolist()).most_common(1)[0][0]
    return int(envs[steps // 10 == most_common][0])


def _describe_failure(
    problem: Problem, trajectory: Trajectory, steps: StepRecord, step: int, condition: str
) -> tuple[str, str]:
    """Return what happens in `step`, and its likely cause."""
    recorded, sides = problem.reference.motion, problem.rig.sides
    after = step + 1
    if condition == "diverged":
        return "the simulation diverges", "Check the objects' masses and inertias."
    if condition == "wrist_strayed":
        wrists = steps.palm_poses[after, :, :3]
        hand = np.linalg.norm(wrists - recorded.wrist_pos[step], axis=1).argmax()
        held_back = np.linalg.norm(wrists[hand] - steps.targets[step, hand, :3]) > WRIST_LIMIT / 2
        event = f"the {sides[hand]} wrist is {100 * WRIST_LIMIT:.0f} cm from the recorded one"
        label = _body_label(problem, trajectory.body[step, hand])
        if held_back:
            return event, f"It is likely caught on {label}, a support or the other hand."
        return event, f"Its grasp of {label} is likely too far from the recorded one."

    body = int(mppe_between(steps.body_poses[after], recorded.object_poses()[step]).argmax())
    root = problem.root_of[body]
    label = _body_label(problem, root)
    event = {
        "object_strayed": f"{label} is {100 * OBJECT_LIMIT:.0f} cm from its recording",
        "object_turned": f"{label} has turned {OBJECT_ANGLE_LIMIT} rad from its recording",
        "hinge_strayed": f"the hinge of {label} is {problem.hinge_limit} rad from its recording",
        "inaccurate": f"{label} is farthest from its recording",
    }[condition]
    return event, _likely_cause(
        problem, trajectory, steps, step, 1 if condition == "hinge_strayed" else body
    )


def _likely_cause(
    problem: Problem, trajectory: Trajectory, steps: StepRecord, step: int, body: int
) -> str:
    """Blame the hand on `body` that was farthest from its planned grasp just before `step`."""
    before, label = max(step - _LOOK_BACK, 1), _body_label(problem, body)
    held = steps.body_poses[before, trajectory.body[before - 1]]
    tips_b = points_to_local(held, steps.fingertips[before])
    slips = np.linalg.norm(tips_b - trajectory.tips_b[before - 1], axis=-1).mean(1)
    gaps = problem.gaps[max(step - 3 * _LOOK_BACK, 0) : step + 1, :, body].min(0)
    hand = int((slips - gaps).argmax())
    side, contact = problem.rig.sides[hand], trajectory.contact[:, hand]
    if contact[step] < 0.5 <= contact[max(step - 4 * _LOOK_BACK, 0)]:
        return f"Likely cause: {label} is not yet secure when the {side} hand lets go."
    if contact[step] < 0.5:
        return f"Likely cause: the {side} hand is nearest, and hardly touches {label}."
    if slips[hand] > _SLIP_DISTANCE:
        return f"Likely cause: the {side} hand has slipped {100 * slips[hand]:.0f} cm on {label}."
    if body >= problem.reference.roots:
        return f"Likely cause: the {side} hand has too little hold on {label} to turn its hinge."
    return f"Likely cause: the {side} hand's contacts are too few to bear {label}."


def _deepest_pair(model: mujoco.MjModel, qpos: np.ndarray) -> str:
    """Name the two parts, objects aside, that overlap most."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    for pair in data.contact.geom[data.contact.dist.argsort()]:
        names = [model.body(body).name for body in model.geom_bodyid[pair]]
        if not any(name.startswith("objects/") for name in names):
            return " and ".join(n.partition("/")[2] or "a support" for n in sorted(names))
    return "two parts of the robot, or one and a support,"


def _body_label(problem: Problem, body: int) -> str:
    if body >= problem.reference.roots:
        return "the lid"
    return "the object" if problem.reference.roots == 1 else f"object {body}"
