"""Says why no plan holds: which object and hand, at which frame, and the likely cause.

Frames in messages are the recording's own, as `task.start_frame` takes them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from unilab_chord.fitting.placement import IN_REACH
from unilab_chord.limits import (
    OBJECT_ANGLE_LIMIT,
    OBJECT_LIMIT,
    SOLVED_PENETRATION,
    SOLVED_SUCCESS,
    WRIST_LIMIT,
)
from unilab_chord.planning import so3
from unilab_chord.planning.optimizer import LONGEST_OPTIMISED, Validation
from unilab_chord.planning.poses import body_poses, point_error
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import Simulator, Step
from unilab_chord.planning.trajectory import Trajectory
from unilab_chord.recordings.findings import runs

_NO_HAND = 0.05
"""Metres from a body to the nearest joint of any hand, past which nothing can be moving it."""
_UNEXPLAINED_MOTION, _LONGEST_FLIGHT = 0.04, 8
"""The metres that a body may move with no hand, and the control steps that it may stay up."""
_SLIPPED, _LOOK_BACK = 0.015, 3


def recording_faults(problem: Problem) -> Iterator[str]:
    """What no plan can mend. It takes no search to find."""
    for body in np.flatnonzero(problem.topples[: problem.reference.roots]).tolist():
        yield f"Left alone, {_name(problem, body)} rolls or falls from its first pose."
    poses, hinged = body_poses(problem.reference.motion), bool(problem.reference.hinge)
    for root in range(problem.reference.roots):
        parts = [0, 1] if hinged else [root]
        for first, last in runs(problem.gaps[:, :, parts].min((1, 2)) > _NO_HAND):
            alone = slice(first, last + 1)
            moved = point_error(poses[first, parts], poses[alone, parts]).max()
            airborne = np.count_nonzero(~problem.supported[alone, root])
            if moved > _UNEXPLAINED_MOTION or airborne > _LONGEST_FLIGHT:
                start, end = problem.recorded_frames[[first, last]]
                does = "moves" if moved > _UNEXPLAINED_MOTION else "hangs in the air"
                yield (
                    f"No hand is near {_name(problem, root)} while it {does}, in frames "
                    f"{start:.0f}–{end:.0f} of the recording."
                )
                break
    if problem.placement:
        for hand in np.flatnonzero((problem.placement.misses > IN_REACH).any((0, 2))):
            side = problem.rig.sides[hand]
            yield f"The {side} arm cannot reach every frame; `unilab-chord inspect` says which."
    if len(problem.frames) > LONGEST_OPTIMISED:
        yield f"Past {LONGEST_OPTIMISED:,} control steps, only the recorded grasps are tried."


def failure_reason(
    problem: Problem, simulator: Simulator, best: Validation, faults: Sequence[str]
) -> str:
    """It is empty if the plan holds. Any `faults` of the recording stand for the cause."""
    calm = np.flatnonzero(best.conditions.calm)
    failing = calm[~best.passed[calm]]
    if best.passed[0] and len(failing) <= (1 - SOLVED_SUCCESS) * len(calm):
        return ""
    # The nominal env if it fails, and otherwise one that fails where most do.
    env = 0 if failing[0] == 0 else _typical(failing, best.rollout.survival[failing])
    rollout, steps = simulator.record(best.trajectory, best.conditions.take([env]))
    step = int(rollout.survival[0])
    if step < len(problem.frames):
        way = simulator.scorer.ways[rollout.scores.failure[0, step]]
        event, cause = _failure(problem, best.trajectory, steps, step, way)
    elif rollout.scores.penetration[0].max() > SOLVED_PENETRATION:
        step = int(rollout.scores.penetration[0].argmax())
        parts = _deepest_pair(simulator.scene.model, steps.qpos[step + 1])
        event = f"{parts} are {1000 * rollout.scores.penetration[0, step]:.1f} mm inside each other"
        cause = "The robot's hand may be too bulky for the recorded motion."
    else:
        step = int(rollout.scores.mppe[0].argmax())
        event, cause = _failure(problem, best.trajectory, steps, step, "inaccurate")
        mppe, most = 100 * rollout.scores.mppe[0].mean(), 100 * problem.most_mppe
        event += f", for an MPPE of {mppe:.2f} cm where solving needs {most:.2f}"
        if problem.hardly_moves:
            cause = "Hardly anything moves in these frames, so no plan can beat doing nothing."
    count = f"{len(failing)} of {len(calm)} trials fail"
    count += ", though not the one that starts as recorded" if best.passed[0] else ""
    frame = problem.recorded_frames[step]
    return f"At frame {frame:.0f} {event}; {count}. {' '.join(faults) or cause}"


def _typical(envs: np.ndarray, steps: np.ndarray) -> int:
    commonest = Counter((steps // 10).tolist()).most_common(1)[0][0]
    return int(envs[steps // 10 == commonest][0])


def _failure(
    problem: Problem, trajectory: Trajectory, steps: Step, step: int, way: str
) -> tuple[str, str]:
    """What happens in `step`, and its likely cause."""
    recorded, sides = problem.reference.motion, problem.rig.sides
    after = step + 1
    if way == "diverged":
        return "the simulation diverges", "Check the objects' masses and inertias."
    if way == "wrist_strayed":
        wrists = steps.palm_poses[after, :, :3]
        hand = np.linalg.norm(wrists - recorded.wrist_pos[step], axis=1).argmax()
        held_back = np.linalg.norm(wrists[hand] - steps.targets[step, hand, :3]) > WRIST_LIMIT / 2
        event = f"the {sides[hand]} wrist is {100 * WRIST_LIMIT:.0f} cm from the recorded one"
        thing = _name(problem, trajectory.body[step, hand])
        if held_back:
            return event, f"It is likely caught on {thing}, a support or the other hand."
        return event, f"Its grasp of {thing} is likely too far from the recorded one."

    body = int(point_error(steps.body_poses[after], body_poses(recorded)[step]).argmax())
    root = problem.root_of[body]
    thing = _name(problem, root)
    event = {
        "object_strayed": f"{thing} is {100 * OBJECT_LIMIT:.0f} cm from its recording",
        "object_turned": f"{thing} has turned {OBJECT_ANGLE_LIMIT} rad from its recording",
        "hinge_strayed": f"the hinge of {thing} is {problem.hinge_limit} rad from its recording",
        "inaccurate": f"{thing} is farthest from its recording",
    }[way]
    return event, _cause(problem, trajectory, steps, step, 1 if way == "hinge_strayed" else body)


def _cause(problem: Problem, trajectory: Trajectory, steps: Step, step: int, body: int) -> str:
    """Blame the hand on `body` that was farthest from its planned grasp just before `step`."""
    before, thing = max(step - _LOOK_BACK, 1), _name(problem, body)
    held = steps.body_poses[before, trajectory.body[before - 1]]
    tips_b = (steps.fingertips[before] - held[:, None, :3]) @ so3.matrix(held[:, 3:])
    slips = np.linalg.norm(tips_b - trajectory.tips_b[before - 1], axis=-1).mean(1)
    gaps = problem.gaps[max(step - 3 * _LOOK_BACK, 0) : step + 1, :, body].min(0)
    hand = int((slips - gaps).argmax())
    side, contact = problem.rig.sides[hand], trajectory.contact[:, hand]
    if contact[step] < 0.5 <= contact[max(step - 4 * _LOOK_BACK, 0)]:
        return f"Likely cause: {thing} is not yet secure when the {side} hand lets go."
    if contact[step] < 0.5:
        return f"Likely cause: the {side} hand is nearest, and hardly touches {thing}."
    if slips[hand] > _SLIPPED:
        return f"Likely cause: the {side} hand has slipped {100 * slips[hand]:.0f} cm on {thing}."
    if body >= problem.reference.roots:
        return f"Likely cause: the {side} hand has too little hold on {thing} to turn its hinge."
    return f"Likely cause: the {side} hand's contacts are too few to bear {thing}."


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


def _name(problem: Problem, body: int) -> str:
    if body >= problem.reference.roots:
        return "the lid"
    return "the object" if problem.reference.roots == 1 else f"object {body}"
