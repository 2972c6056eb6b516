"""The parts of the trajectory optimiser."""

import re
from concurrent.futures import CancelledError

import numpy as np
import pytest
import torch

from support import NEWTON, close
from unilab_chord.config import ChordCfg
from unilab_chord.control.criteria import TrackedState
from unilab_chord.planning import cache
from unilab_chord.planning.forces import _STYLES, _ForceDistribution, initial_trajectory
from unilab_chord.planning.optimizer import Validation
from unilab_chord.planning.planner import explain_failure
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import STRIDE, EnvConditions, RolloutSimulator, StepScorer
from unilab_chord.planning.trajectory import MutationSampler, stack_windows
from unilab_chord.recordings.clips import ReferenceClip
from unilab_core import make
from unilab_rl import evaluate_zero

CLAW = {"reference": "lift.npz", "hand_model": "hand.yaml"}


def problem_of(**keys):
    return Problem(ReferenceClip.load(ChordCfg(plan=True, **keys)), None)


@pytest.fixture(scope="module")
def folding():
    problem = problem_of(reference="fold_in_air", speed=1)
    return problem, initial_trajectory(problem)


def test_the_hands_forces_bear_the_weight_and_turn_the_hinge(folding):
    problem, _ = folding
    # At 2 s the bar is up and still, and its hinge half-way through 50°, at its top speed.
    right, left = _ForceDistribution(problem).efforts(_STYLES[0]).load[40]
    close((right + left)[:3], [0, 0, 0.24 * 9.81], 0.05)
    wrist, turn = problem.feasible[40, 1, :3], problem.feasible[40, 1, 3:7]
    torque = left[3:6] + 2 * np.cross(turn[1:], np.cross(turn[1:], left[3:6]) + turn[0] * left[3:6])
    about_the_hinge = -(torque + np.cross(wrist - problem.path[40, 1, :3], left[:3]))[0]
    lever = 0.065 * np.cos(np.radians(25)) + 0.04 * np.sin(np.radians(25))
    close(about_the_hinge, 0.1 - 0.12 * 9.81 * lever, 0.01)


def test_only_the_hand_on_the_lid_turns_with_the_hinge(folding):
    problem, trajectory = folding
    on_base, on_lid = trajectory.hinge_motion[40]
    from_the_axis = np.linalg.norm((problem.feasible[40, 1, :3] - problem.path[40, 1, :3])[1:])
    close(on_base, 0, 0.02)
    close(np.linalg.norm(on_lid[:3]), from_the_axis, 0.01)
    close(np.linalg.norm(on_lid[3:6]), 1, 0.05)


def test_a_rollout_goes_on_from_a_saved_state_bit_for_bit_in_any_env(folding):
    problem, trajectory = folding
    simulator = RolloutSimulator(problem, threads=1)
    conditions = EnvConditions.sample(problem, [1.0, 0.0], np.random.default_rng(0))
    whole = simulator.run(stack_windows([trajectory.window(0, 32)]), conditions)
    order = [2, 0, 1, 1]
    states = whole.states[order, 20 // STRIDE]
    rest = simulator.run(
        stack_windows([trajectory.window(20, 32)]), conditions.take(order), 20, states
    )
    assert np.array_equal(rest.states[:, -1], whole.states[order, -1])
    assert not np.array_equal(whole.states[0, -1], whole.states[1, -1])
    assert simulator.steps == 3 * 32 + 4 * 12


def test_a_failed_env_is_stopped_and_the_others_go_on(folding):
    problem, trajectory = folding
    simulator, thrown = RolloutSimulator(problem, threads=1), trajectory.copy()
    thrown.drive[:, 0, 2] += 0.4
    nominal = EnvConditions.sample(problem, [0.0], np.random.default_rng(0)).take([0, 0])
    windows = stack_windows([each.window(0, 24) for each in (trajectory, thrown)])
    rollout = simulator.run(windows, nominal, until_failure=True)
    kept, lost = rollout.survival
    assert (kept, simulator.scorer.failure_names[rollout.scores.failure[1, lost]]) == (
        24,
        "wrist_strayed",
    )
    assert simulator.steps == 24 + (lost // STRIDE + 1) * STRIDE


def test_severity_is_the_largest_share_of_a_limit(folding):
    problem, trajectory = folding
    motion, frames = problem.reference.motion, slice(30, 31)
    parts = motion.wrist_pos, motion.object_pos, motion.object_quat, motion.hinge_pos
    actual = TrackedState._make(
        torch.tensor(np.stack([part[frames]] * 8)).float() for part in parts
    )
    tips = problem.landmarks_of(problem.feasible[frames])[:, :, problem.solvers[0].tips]
    strains, diverged = torch.zeros(8, 1, 3), torch.zeros(8, 1, dtype=torch.bool)
    actual.hinge_pos[1] += 0.24
    actual.hinge_pos[2] += 0.33
    actual.wrist_pos[3, 0, 1, 0] += 0.165
    diverged[5] = True
    strains[[4, 6, 7], 0, [0, 1, 2]] = torch.tensor([0.003, 0.85, 50])  # depth, usage and force
    planned = stack_windows([trajectory.window(30, 31)] * 8)
    scorer = StepScorer(problem)
    scores = scorer(frames, planned, actual, torch.tensor(tips[None]).float(), strains, diverged)
    close(scores.severity[:, 0], [0, 0.8, 1.1, 1.3, 1, 3, 0.5, 1.5], 0.02)
    failure_names = [
        scorer.failure_names[way] if way >= 0 else None for way in scores.failure[:, 0]
    ]
    assert failure_names == [
        None,
        None,
        "hinge_strayed",
        "wrist_strayed",
        None,
        "diverged",
        None,
        None,
    ]


def test_disturbed_envs_cover_the_ranges_evenly_and_none_starts_in_the_table(folding):
    conditions = EnvConditions.sample(folding[0], [1.0] * 12, np.random.default_rng(3))
    (nominal, *_), (mass, friction) = conditions.dynamics, conditions.dynamics[1:].T
    assert (list(nominal), conditions.shift[0].any(), conditions.yaw[0].any()) == ([1, 1], 0, 0)
    assert list(np.histogram(mass, 12, (0.5, 2))[0]) == [1] * 12
    assert list(np.histogram(friction, 12, (0.6, 1.2))[0]) == [1] * 12
    assert conditions.shift[..., 2].min() >= 0


def test_a_change_lasts_while_its_hand_holds_on_and_fades_once_it_lets_go():
    problem = problem_of(reference="handover", speed=1)
    trajectory = initial_trajectory(problem)
    change = np.zeros_like(trajectory.offset[20:28])
    change[:, 0, 6] = 0.1
    MutationSampler(problem, trajectory, 20, 24, 28, np.random.default_rng(0)).apply(
        change, trajectory
    )
    offsets = trajectory.offset[:, 0, 6]  # the right hand lets go between 1.8 and 2.2 s
    assert (offsets[19], offsets[27]) == (0, 0.1)
    assert offsets[34] > 0.06
    assert offsets[-1] < 0.005


@pytest.mark.slow
def test_the_task_repeats_the_planners_rollout_bit_for_bit():
    task = {"reference": "fold_in_air", "eval_jitter": 0}
    keys = {"num_envs": 3, "mode": "eval"}
    env = make("chord_bimanual", {"env": keys, "task": task})
    env.reset()
    planned = env.runtime.commands["playback"].clips[0].plan.motion
    for step in range(1, 110):
        env.step(torch.zeros(3, env.action_size))
        assert (env.scene["objects"].joints().pos.numpy() == planned.hinge_pos[step]).all()
    assert abs(planned.hinge_pos[-1, 0] - np.radians(50)) < 0.3  # the limit of a success


def test_a_hand_that_is_slammed_into_the_table_is_said_to_sink_into_it():
    problem = problem_of(reference="two_objects", end_frame=6)
    simulator, slammed = RolloutSimulator(problem, threads=1), initial_trajectory(problem)
    slammed.drive[4:, 0, 2] -= 0.3
    nominal = EnvConditions.sample(problem, [0.0], np.random.default_rng(0))
    rollout = simulator.run(stack_windows([slammed]), nominal)
    assert rollout.scores.penetration[:, :4].max() < 0.001
    assert rollout.scores.penetration.max() > 0.003
    failed = Validation(slammed, nominal, rollout, passed=np.zeros(2, bool))
    reason = explain_failure(problem, simulator, failed, faults=[])
    assert re.match(r"At frame \d right_\w+ and a support are [\d.]+ mm inside each other", reason)


def test_a_motion_too_brief_to_be_a_hold_is_still_optimised():
    keys = {"reference": "lift_and_turn", "start_frame": 70, "speed": 2, "plan_budget": 0.5}
    assert not problem_of(**keys).holds
    assert not cache.find_plan(ReferenceClip.load(ChordCfg(plan=True, **keys))).failure_reason


def test_no_hand_is_blamed_where_nothing_moves():
    plan = cache.find_plan(
        ReferenceClip.load(ChordCfg(plan=True, reference="two_objects", end_frame=6))
    )
    assert plan.failure_reason.endswith("so no plan can beat doing nothing.")


def test_a_blind_plan_has_no_feedback(claw):
    plan = cache.find_plan(ReferenceClip.load(ChordCfg(plan=True, plan_anchor=False, **CLAW)))
    assert not any(table.any() for table in (plan.anchor, plan.start_anchor, plan.feedback.gain))


def test_planning_that_is_abandoned_leaves_no_plan(claw, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    selection = ReferenceClip.load(ChordCfg(plan=True, **CLAW))
    with pytest.raises(CancelledError):
        cache.find_plan(selection, threads=2, is_cancelled=lambda: True)
    assert not list(tmp_path.rglob("plans/*.npz"))


class TestOnNewton:
    pytestmark = list(NEWTON)

    def test_a_plan_from_native_mujoco_and_its_feedback_fold_the_hinge(self):
        keys = {"env": {"backend": "newton", "num_envs": 2}, "eval.episodes": 2}
        assert evaluate_zero("chord_bimanual", keys | {"task.reference": "fold_in_air"})["solved"]
