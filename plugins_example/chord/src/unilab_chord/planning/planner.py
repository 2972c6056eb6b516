"""From a recording to its plan: the search, and a last rollout of what it found."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from unilab_chord.fitting.motion import with_hand_poses
from unilab_chord.fitting.placement import IN_REACH
from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.mounting import MountedRig
from unilab_chord.limits import SOLVED_SUCCESS, solved_mppe_cm
from unilab_chord.planning.carriers import Carrier
from unilab_chord.planning.engines import start_engine
from unilab_chord.planning.entries import Entry
from unilab_chord.planning.plan import Plan, PlannedArms
from unilab_chord.planning.poses import body_poses, still_mppe_cm, velocities
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import FAILURES, Rollouts
from unilab_chord.planning.search import LONGEST_SEARCHED, Search
from unilab_chord.planning.simulator import Simulator, planning_model
from unilab_chord.planning.venue import Venue
from unilab_chord.recordings.labelling import label_contacts
from unilab_chord.recordings.selection import Selection

_LOSING_STEPS = 15
"""How long before a failure the states are already no good to start an episode from."""


def make_plan(
    selection: Selection, purpose: str, venue: Venue, on_progress: Callable[[float], None]
) -> Plan:
    problem = Problem(selection)
    model = planning_model(problem)
    engine, pace = start_engine(problem, model, venue)
    with closing(engine):
        search = Search(problem, engine, pace, selection.cfg.plan_seed)
        best = search.run(on_progress)
        rollout = engine.submit([best.schedule], search.worlds[:1])()
    simulator = Simulator(problem, model, 1)
    recorded, roots = problem.reference.motion, problem.reference.roots

    # Past a failure there is no rollout to learn from, so the intended motion stands in.
    played = len(recorded) if rollout.failure[0] < 0 else max(rollout.frames[0] - _LOSING_STEPS, 1)
    hands, bodies, hinge_pos = (
        best.schedule.poses.copy(),
        problem.path.copy(),
        recorded.hinge_pos.copy(),
    )
    hand_poses, hand_velocities = simulator.hand_states(rollout)
    hands[:played] = hand_poses[:played]
    bodies[0], bodies[1:played] = body_poses(recorded)[0], rollout.bodies[0, : played - 1]
    hinges = hinge_pos.shape[1]
    hinge_pos[:played] = rollout.qpos[:played, rollout.qpos.shape[1] - hinges :]
    hand_vel = np.concatenate([best.schedule.velocity, np.zeros_like(hands[..., 7:])], -1)
    hand_vel[:played] = hand_velocities[:played]
    root_vel = velocities(bodies[:, :roots], recorded.fps)
    object_vel = rollout.qvel[:, -6 * roots - hinges :]
    root_vel[:played] = object_vel[:played, : 6 * roots].reshape(played, roots, 6)

    motion = replace(
        with_hand_poses(recorded, hands),
        object_pos=bodies[..., :3],
        object_quat=bodies[..., 3:],
        hinge_pos=hinge_pos,
    )
    return Plan(
        purpose,
        _shortfall(problem, best, selection.recorded_frames),
        best.schedule.drive,
        best.schedule.velocity,
        best.schedule.anchor,
        label_contacts(motion, PosedHands(problem.rig), problem.reference.bodies),
        hand_vel,
        root_vel,
        hinge_vel=object_vel[:, 6 * roots :],
        arms=_arms(problem, simulator.carrier, rollout, hands, played),
    )


def _arms(
    problem: Problem, carrier: Carrier, rollout: Rollouts, hands: np.ndarray, played: int
) -> PlannedArms | None:
    """Past the `played` frames, the arms follow the intended `hands` by their kinematics."""
    if not isinstance(problem.robot, MountedRig):
        return None
    pos, vel = rollout.qpos[:, carrier.qpos], rollout.qvel[:, carrier.dofs]
    for frame in range(played, len(hands)):
        last, wanted = (torch.tensor(v).float() for v in (pos[frame - 1], hands[frame]))
        pos[frame] = problem.robot.chains.follow(last, wanted[:, :3], wanted[:, 3:7]).numpy()
        vel[frame] = (pos[frame] - pos[frame - 1]) * problem.reference.motion.fps
    return PlannedArms(problem.robot.bases, pos, vel)


def _shortfall(problem: Problem, best: Entry, recorded_frames: np.ndarray) -> str:
    """Frames are the recording's own, as `task.start_frame` takes them."""
    trials = best.met(calm=True)
    failed = [trial for trial in trials if trial.failure >= 0]
    error_cm = 100 * np.mean([trial.error for trial in trials])
    most_cm = solved_mppe_cm(still_mppe_cm(problem.reference.motion))
    if len(failed) > (1 - SOLVED_SUCCESS) * len(trials):
        failure = Counter(trial.failure for trial in failed).most_common(1)[0][0]
        step = int(np.median([trial.frames for trial in failed if trial.failure == failure]))
        found = (
            f"At frame {recorded_frames[step]:.0f} {FAILURES[failure]}, "
            f"in {len(failed)} of {len(trials)} trials."
        )
    elif error_cm > most_cm:
        step = int(np.median([trial.worst_frame for trial in trials]))
        found = (
            f"Its MPPE is {error_cm:.2f} cm, where solving needs {most_cm:.2f}, "
            f"and is worst at frame {recorded_frames[step]:.0f}."
        )
    else:
        return ""
    if problem.topples:
        return f"{found} Left alone, the object rolls or falls from its first pose."
    if problem.placement and (problem.placement.misses > IN_REACH).any():
        return f"{found} The arm cannot reach every frame; `unilab-chord inspect` says which."
    if not problem.holds:
        return f"{found} No hand is near an object while that moves."
    if len(problem.frames) > LONGEST_SEARCHED:
        return f"{found} Past {LONGEST_SEARCHED:,} control steps, only one plan is tried."
    return found
