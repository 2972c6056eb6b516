"""Disturbances, and the scores that a hand cannot earn by doing nothing."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from support import BACKENDS, close
from unilab_chord.hands.spec import SHARPA
from unilab_chord.recordings.loading import load_reference
from unilab_chord.recordings.stored import store_reference
from unilab_chord.reference import rotations
from unilab_chord.verdicts import REVIEW, solved
from unilab_core import make
from unilab_rl import evaluate_zero


def started(mode="eval", backend="mujoco", **task):
    env = {"num_envs": 64, "mode": mode, "backend": backend}
    env = make("chord_bimanual", {"env": env, "task": {"plan": False, "eval_jitter": 0, **task}})
    env.reset()
    return env


def spans(values, low, high):
    """Whether the values stay within a range, and come near both of its ends."""
    slack = 0.15 * (high - low)
    return low - 1e-5 <= values.min() < low + slack and high - slack < values.max() <= high + 1e-5


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_disturbance_of_one_has_the_stated_ranges_however_often_it_is_drawn(backend):
    env = started(backend=backend, disturbance=1)
    env.reset()
    box, parameters = env.scene["objects"].bodies(), env.scene.backend.parameters
    assert spans(parameters.mass_scale[:, box.rows], 0.5, 2)
    assert spans(parameters.friction[:, 0], 0.6, 1.2)
    # MuJoCo takes the larger of two frictions, so one surface left at 1 would hide the change.
    assert (parameters.friction == parameters.friction[:, :1]).all()
    x, y, z = box.pos_w[:, 0].T
    assert spans(x, -0.02, 0.02)
    assert spans(y, -0.02, 0.02)
    close(z, 0.555)
    turn = rotations(box.quat_w[:, 0].numpy()).as_rotvec(degrees=True)
    assert spans(turn[:, 2], -10, 10)
    close(turn[:, :2], 0)


def test_an_object_in_the_air_is_not_moved():
    env = started(disturbance=1, start_frame=45)
    box = env.scene["objects"].bodies()
    assert (box.pos_w == box.pos_w[0]).all()
    assert spans(env.scene.backend.parameters.mass_scale[:, box.rows], 0.5, 2)


@pytest.mark.parametrize("plan", [True, False])
def test_training_is_disturbed_only_with_a_plan(plan):
    friction = started("train", plan=plan, end_frame=6).scene.backend.parameters.friction
    assert spans(friction, 0.6, 1.2) if plan else (friction == 1).all()


def test_a_hand_that_never_touches_a_low_lift_succeeds_but_does_not_solve_it():
    reference = load_reference("two_objects", SHARPA.joints)
    motion = reference.motion.between(0, 20)
    still = {name: values[[0] * 21] for name, values in motion.arrays().items()}
    still["wrist_pos"][..., 2] += 0.3
    still["object_pos"][:, 1, 2] += np.linspace(0, 0.02, 21)
    store_reference(replace(reference, motion=replace(motion, **still)), Path("low.npz"))
    task = {"reference": "low.npz", "plan": False, "eval_jitter": 0}
    scores = evaluate_zero("chord_bimanual", {"task": task, "env.num_envs": 1, "eval.episodes": 1})
    assert (scores["success_rate"], scores["solved"]) == (1, False)
    close([scores["still_mppe_cm"], scores["mppe_cm"], scores["hand_error_cm"]], [1, 1, 0], 0.03)


def test_the_hand_error_is_the_distance_from_the_recorded_hands():
    env = started(end_frame=10, reference="two_objects", grip=0, speed=0.1)
    lift = torch.zeros(64, 2, 28)
    lift[:, 0, 2] = 1 / (1 + 1 - 0.7 * 0.05 / 0.2)  # stretches to 1, which is 5 cm
    while not (state := env.step(lift.flatten(1))).done.any():
        pass
    close(state.info["metrics"]["hand_error_cm"], 5 / 2, 0.15)


@pytest.mark.parametrize(
    ("success", "mppe", "still", "verdict"),
    [(0.9, 1.5, 3, True), (0.89, 0.1, 9, False), (1, 1.51, 9, False), (1, 1.01, 2, False)],
)
def test_solved(success, mppe, still, verdict):
    assert solved({"success_rate": success, "mppe_cm": mppe, "still_mppe_cm": still}) is verdict


@pytest.mark.parametrize(
    ("success", "mppe", "verdict"),
    [(0.95, 0.55, True), (1, 1.0, True), (0.94, 0.1, False), (0.95, 0.7, False), (1, 1.6, False)],
)
def test_what_counts_as_no_worse_than_a_plan(success, mppe, verdict):
    plan = {"success_rate": 0.95, "mppe_cm": 0.5, "still_mppe_cm": 9}
    policy = plan | {"success_rate": success, "mppe_cm": mppe}
    assert REVIEW.no_worse({"calm": policy}, {"calm": plan}) is verdict


@pytest.mark.parametrize(
    ("disturbed_success", "calm_mppe", "verdict"),
    [(0.9, 0.6, True), (0.9, 0.8, False), (0.7, 0.6, False), (0.6, 0.1, False)],
)
def test_only_success_elsewhere_pays_for_lost_accuracy(disturbed_success, calm_mppe, verdict):
    def table(success, mppe):
        return {
            "calm": {"success_rate": 1, "mppe_cm": mppe, "still_mppe_cm": 9},
            "disturbed": {"success_rate": success, "mppe_cm": 3, "still_mppe_cm": 9},
        }

    assert REVIEW.no_worse(table(disturbed_success, calm_mppe), table(0.7, 0.2)) is verdict
