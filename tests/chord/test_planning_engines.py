"""Where the search's rollouts run."""

import threading
from concurrent.futures import CancelledError
from contextlib import closing

import numpy as np
import pytest
import torch
from unilab_chord.planning.candidates import Proposer
from unilab_chord.planning.crew import Crew
from unilab_chord.planning.scene_engine import SceneEngine
from unilab_chord.planning.schedule import lay_out
from unilab_chord.planning.simulator import planning_model
from unilab_chord.planning.venue import NATIVE, Venue
from unilab_chord.planning.worlds import CALM, World, draw_worlds

from chord.robots import write_arm
from support import NEWTON, close
from test_no_waiting import as_on_a_gpu
from unilab_chord.config import ChordCfg
from unilab_chord.planning import cache, engines, venue
from unilab_chord.planning.poses import body_poses
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import Outcome, Referee
from unilab_chord.recordings.selection import Selection
from unilab_core import EnvCfg
from unilab_rl import evaluate_zero

pytestmark = pytest.mark.slow
CLAW = {"reference": "lift.npz", "hand_model": "hand.yaml"}


def selected(**keys):
    return Selection.of(ChordCfg(plan=True, **keys))


def rigid_grasp(problem):
    proposer = Proposer(problem, np.random.default_rng(0))
    return lay_out(problem, proposer.makers, proposer.as_recorded()[1])


def on_both(problem, backend, schedules, worlds):
    """The native planner's rollouts, then the backend's, which is asked in two parts."""
    with closing(Crew(problem, planning_model(problem), threads=1)) as crew:
        native = crew.submit(schedules, worlds)()
    with closing(SceneEngine(problem, backend, len(worlds) + 1)) as engine:
        first, rest = engine.submit(schedules[:1], worlds[:1]), engine.submit(schedules, worlds)
        close(first().qpos, rest().qpos, 1e-3)
        return native, rest()


def test_a_backend_rolls_out_as_plain_mujoco_does(claw):
    problem = Problem(selected(**CLAW))
    held = rigid_grasp(problem)
    held = held._replace(gains=held.gains / 4)  # more would rock the cube between two fingers
    thrown = held._replace(drive=held.drive + np.eye(held.drive.shape[-1])[0] * 0.3)
    own, moved = np.zeros((1, 3)), np.array([[0.01, -0.01, 0]])
    worlds = [
        World(1, 1, own, np.zeros(1)),
        World(2, 1.2, moved, np.array([0.1])),
        World(1, 0.01, own, np.zeros(1)),
        World(1, 1, own, np.zeros(1)),
    ]
    native, ours = on_both(problem, "mujoco", [held, held, held, thrown], worlds)
    print(
        native.failure,
        native.frames,
        ours.failure,
        ours.frames,
        ours.bodies[:, ::3, 0].round(2)[0],
        native.bodies[:, ::3, 0].round(2)[0],
    )
    # The cube rises by 5 cm, unless it has no friction or the claw is sent away.
    close(ours.bodies[:3, -1, 0, 2], [0.07, 0.07, 0.02], 0.005)
    assert list(ours.failure >= 0) == [False, False, False, True]
    assert (list(ours.failure), list(ours.frames)) == (list(native.failure), list(native.frames))
    close(ours.bodies[:2, :, :, :3], native.bodies[:2, :, :, :3], 1e-4)
    close(ours.corrections[:2, ..., :3], native.corrections[:2, ..., :3], 1e-4)
    close(ours.qpos, native.qpos, 1e-3)


class TestOnNewton:
    pytestmark = list(NEWTON)

    def test_two_hands_lift_a_box_as_in_plain_mujoco(self):
        problem = Problem(selected(reference="lift_and_turn", end_frame=40))
        held = rigid_grasp(problem)
        thrown = held._replace(drive=held.drive + np.eye(held.drive.shape[-1])[2] * 0.3)
        moved = World(1.5, 1.2, np.array([[0.01, -0.01, 0]]), np.array([0.1]))
        own = World(1, 1, np.zeros((1, 3)), np.zeros(1))
        native, ours = on_both(problem, "newton", [held, held, thrown], [own, moved, own])
        first, last = problem.reference.motion.object_pos[[0, -1], 0, 2]
        assert last > first + 0.05
        close(ours.bodies[:2, -1, 0, 2], last, 0.005)
        assert list(ours.failure) == list(native.failure) == [-1, -1, 0]
        close(ours.bodies[:2, ..., :3], native.bodies[:2, ..., :3], 0.002)


def test_two_hands_and_a_hinge_roll_out_on_a_backend_without_waiting_for_it(monkeypatch):
    play = SceneEngine._play  # noqa: SLF001

    def watched(engine, inputs, worlds):
        # The first use of a view sends its indices to the device.
        engine.scene["hands"].joints(problem.rig.slides).set_ctrl(torch.zeros(1))
        with as_on_a_gpu():
            return play(engine, inputs, worlds)

    monkeypatch.setattr(SceneEngine, "_play", watched)
    problem = Problem(selected(reference="open_lid", end_frame=45))
    worlds = draw_worlds(problem.starts_at_rest, np.random.default_rng(0))[:2]
    native, ours = on_both(problem, "mujoco", [rigid_grasp(problem)] * 2, worlds)
    assert native.qpos[-1, -1] > 0.1
    close(ours.qpos[:, -1], native.qpos[:, -1], 0.01)
    close(ours.bodies, native.bodies, 0.005)


def test_a_search_on_a_backend_solves_the_task_and_has_its_own_place_in_the_cache(
    claw, monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path)
    native_digest = cache.plan_digest(selected(**CLAW))
    monkeypatch.setattr(Venue, "of", lambda selection, env: Venue("mujoco"))
    monkeypatch.setattr(engines, "_MOST_WORLDS", 60)
    assert evaluate_zero("chord_bimanual", claw | {"eval.episodes": 2})["solved"]
    assert "The search runs on mujoco, in 60 worlds." in capsys.readouterr().err
    assert cache.plan_digest(selected(**CLAW)) != native_digest


def test_a_generation_fits_into_the_worlds_of_one_launch():
    pace = engines.pace_for(2048)
    assert (pace.newcomers, pace.rungs, pace.promoted) == (102, (1, 10, 36), (102, 39))
    assert 102 + 102 * 9 + 39 * 26 <= 2048


def test_newton_plans_only_on_a_gpu_and_says_why_it_does_not(claw, monkeypatch, tmp_path, capsys):
    newton, floating = EnvCfg(backend="newton", threads=1), selected(**CLAW)
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cache.find_plan(selected(**CLAW, end_frame=3), newton)
    assert "on native MuJoCo, since Newton has no CUDA device" in capsys.readouterr().err
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(venue.import_module("warp"), "is_cuda_available", lambda: True)
    assert (Venue.of(floating, newton).backend, Venue.of(floating, EnvCfg())) == ("newton", Venue())
    on_an_arm = Venue.of(selected(**CLAW, arm=str(write_arm())), newton)
    assert (on_an_arm.backend, "task.arm" in on_an_arm.notice) == (NATIVE, True)


def test_a_worlds_first_failure_is_the_earliest_and_not_the_worst(claw):
    problem = Problem(selected(**CLAW))
    motion, frames = problem.reference.motion, slice(8, 16)
    palms, bodies = (np.stack([v[frames]] * 3) for v in (motion.wrist_pos, body_poses(motion)))
    diverged = np.zeros((3, 8), bool)
    palms[0, :, 0, 0] += 0.149
    bodies[1, 2:, 0, 1] += 0.101
    palms[1, 3:, 0, 0] += 1
    bodies[2, 5:], diverged[2, 5:] = 0, True
    outcome = Outcome(palms, bodies, np.zeros((3, 8, 0)), diverged)
    frame, way = Referee(problem).first_failures(frames, outcome)
    assert (list(way), list(frame[1:])) == ([-1, 1, 4], [10, 13])


def test_half_of_the_worlds_are_disturbed_and_cover_the_ranges_evenly():
    worlds = draw_worlds(np.array([True]), np.random.default_rng(3))
    disturbed = [world for world, calm in zip(worlds, CALM, strict=True) if not calm]
    assert len(disturbed) == 18
    assert list(np.histogram([w.friction for w in disturbed], 2, (0.6, 1.2))[0]) == [9, 9]
    assert list(np.histogram([w.mass for w in disturbed], 9, (0.5, 2))[0]) == [2] * 9
    assert disturbed[0].friction == min(world.friction for world in disturbed)


def test_a_search_that_is_abandoned_leaves_no_plan_and_no_thread(claw, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path)
    with pytest.raises(CancelledError):
        cache.find_plan(selected(**CLAW), EnvCfg(threads=2), abandon=lambda: True)
    assert not list(tmp_path.glob("plans/*.npz"))
    assert not any(thread.name.startswith("planning") for thread in threading.enumerate())
