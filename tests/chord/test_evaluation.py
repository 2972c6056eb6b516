"""Disturbances, and the scores that a hand cannot earn by doing nothing."""

from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

from support import BACKENDS, close, mass_scale, sliding_friction
from unilab_chord.config import SELECTION_RULE
from unilab_chord.control.criteria import is_solved
from unilab_chord.hands.sharpa import SHARPA
from unilab_chord.recordings.clips import load_reference
from unilab_chord.recordings.storage import read_reference, save_reference
from unilab_chord.scene.geometry import as_rotation
from unilab_core import make
from unilab_core.spatial import rotate_inv
from unilab_rl import evaluate_zero


def started(mode="eval", backend="mujoco", num_envs=64, **task):
    env = {"num_envs": num_envs, "mode": mode, "backend": backend}
    task = {"reference": "lift_and_turn", "plan": False, "eval_jitter": 0, **task}
    env = make("chord_bimanual", {"env": env, "task": task})
    env.reset()
    return env


def spans(values, low, high):
    """Whether the values stay within a range, and come near both of its ends."""
    slack = 0.15 * (high - low)
    return low - 1e-5 <= values.min() < low + slack and high - slack < values.max() <= high + 1e-5


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_disturbance_of_one_has_the_stated_ranges_however_often_it_is_sampled(backend):
    env = started(backend=backend, disturbance=1, end_frame=3)
    env.reset()
    box, friction = env.scene["objects"].bodies(), sliding_friction(env.scene)
    assert spans(mass_scale(env.scene)[:, box.ids], 0.5, 2)
    assert spans(friction[:, 0], 0.6, 1.2)
    # MuJoCo takes the larger of two frictions, so one surface left at 1 would hide the change.
    assert (friction == friction[:, :1]).all()
    x, y, z = box.pos_w[:, 0].T
    assert spans(x, -0.02, 0.02)
    assert spans(y, -0.02, 0.02)
    close(z, 0.555)
    turn = as_rotation(box.quat_w[:, 0].numpy()).as_rotvec(degrees=True)
    assert spans(turn[:, 2], -10, 10)
    close(turn[:, :2], 0)


def clawed(claw, num_envs=2, **task):
    keys = {"env": {"num_envs": num_envs, "mode": "eval"}, "task": {"plan": False, **task}}
    env = make("chord_bimanual", claw | keys)
    env.reset()
    return env


def final_scores(env):
    while not (state := env.step(torch.zeros(env.num_envs, env.action_size))).done.any():
        pass
    return state.info["metrics"]


@pytest.mark.parametrize("many", [False, True])
def test_a_disturbance_scales_each_objects_own_friction(claw, many):
    lift = read_reference(Path("lift.npz"))
    for name, friction in (("lift.npz", 0.4), ("rough.npz", 1.5)):
        save_reference(
            replace(lift, bodies=(replace(*lift.bodies, friction=friction),)), Path(name)
        )
    clips = {"references": ["lift.npz", "rough.npz"]} if many else {}
    del claw["task.reference"]
    env = clawed(claw, 64, disturbance=1, **clips or {"reference": "lift.npz"})
    env.reset()
    playback, model = env.runtime.commands["playback"], env.scene.model
    factors, own = playback.mass_and_friction[:, 1:], torch.tensor([[0.4], [1.5]])[playback.clip]
    assert spans(factors, 0.6, 1.2)
    assert len(playback.clip.unique()) == 1 + many
    of_the_cube = torch.tensor(model.geom_bodyid == model.body("objects/body_0").id)
    close(sliding_friction(env.scene), factors * torch.where(of_the_cube, own, 1))


@pytest.mark.parametrize(("frame", "lowest"), [(0, 0), (45, -0.003)], ids=["resting", "held"])
def test_jitter_never_pushes_a_resting_object_down(frame, lowest):
    env = started(eval_jitter=0.003, start_frame=frame, end_frame=frame + 3)
    recorded = env.runtime.commands["playback"].now.object_pos
    x, _, z = (env.scene["objects"].bodies().pos_w - recorded)[:, 0].T
    assert spans(x, -0.003, 0.003)
    assert spans(z, lowest, 0.003)


def test_hands_start_inside_nothing_where_the_recording_has_them_inside():
    def deepest(env):
        model, depths = env.scene.model, []
        data = mujoco.MjData(model)
        for qpos in env.scene.state.qpos:
            data.qpos = qpos
            mujoco.mj_fwdPosition(model, data)
            depths.append(-data.contact.dist.min(initial=0))
        return max(depths)

    assert deepest(started(start_frame=80, start_in_grasp=False)) > 0.02
    assert deepest(started(start_frame=80)) < 0.002
    assert deepest(started("train")) < 0.002


def test_a_hand_that_sinks_into_the_ground_does_not_solve_a_lift(claw):
    env = clawed(claw, grip=6, eval_jitter=0)
    env.auto_reset = False
    parts, second = env.runtime.commands["parts"], torch.tensor([False, True])
    start = parts.palms.pos_w, parts.palms.quat_w
    parts.wrists.move(start[0] + torch.tensor([0, 0.1, -0.05]), start[1], second)
    env.step(torch.zeros(2, env.action_size))
    depths = final_scores(env)["penetration_mm"].tolist()
    # The fingertips began 12 mm above the ground, so they were put 38 mm into it.
    assert depths[0] == 0
    assert 3 < depths[1] < 38
    perfect = {"success_rate": 1, "mppe_cm": 0, "still_mppe_cm": 9}
    assert [is_solved(perfect | {"penetration_mm": depth}) for depth in depths] == [True, False]


@pytest.fixture
def person(claw):
    """The claw hovers. A person's wrist, thumb and index finger are 3, 6 and 9 cm from its own."""
    lift = read_reference(Path("lift.npz"))
    still = {name: values[[0] * 4] for name, values in lift.motion.arrays().items()}
    still["wrist_pos"][:], still["finger_pos"][:] = [0, 0, 0.5], 0
    keypoints = np.ones((4, 1, 21, 3))
    keypoints[:, 0, [0, 4, 8]] = [[0.03, 0, 0.5], [0.03, 0.06, 0.422], [-0.03, 0, 0.332]]
    keypoints[:, 0, 20, 0] = [1, 2, 3, 4]
    motion = replace(lift.motion, **still, keypoints=keypoints)
    save_reference(replace(lift, motion=motion), Path("person.npz"))
    return keypoints


def test_the_hand_error_is_measured_from_the_persons_keypoints(claw, person):
    env = clawed(claw | {"task.reference": "person.npz"}, grip=0, speed=1)
    close(final_scores(env)["hand_error_cm"], 6, 0.01)


def test_the_persons_keypoints_are_drawn_if_there_are_any(claw, person):
    assert "Recorded keypoints" not in clawed(claw).overlays()
    env = clawed(claw | {"task.reference": "person.npz"}, speed=1)
    for frame in range(3):
        env.step(torch.zeros(2, env.action_size))
        drawn = env.overlays()["Recorded keypoints"]
        close(drawn.pos_w[0], person[frame, 0])
        assert drawn.visible.all()


def test_an_object_in_the_air_is_not_moved():
    env = started(disturbance=1, start_frame=45, end_frame=48)
    box = env.scene["objects"].bodies()
    assert (box.pos_w == box.pos_w[0]).all()
    assert spans(mass_scale(env.scene)[:, box.ids], 0.5, 2)


@pytest.mark.parametrize("plan", [True, False])
def test_training_is_disturbed_only_with_a_plan(plan):
    friction = sliding_friction(started("train", plan=plan, end_frame=6).scene)
    assert spans(friction, 0.6, 1.2) if plan else (friction == 1).all()


def test_a_hand_that_never_touches_a_low_lift_is_no_success():
    reference = load_reference("two_objects", SHARPA.joints)
    motion = reference.motion.between(0, 20)
    still = {name: values[[0] * 21] for name, values in motion.arrays().items()}
    still["wrist_pos"][..., 2] += 0.3
    still["object_pos"][:, 1, 2] += np.linspace(0, 0.02, 21)
    save_reference(replace(reference, motion=replace(motion, **still)), Path("low.npz"))
    # Its recorded fingers overlap a little, so they can stay as recorded only if they may.
    task = {"reference": "low.npz", "plan": False, "eval_jitter": 0, "self_collision": False}
    scores = evaluate_zero("chord_bimanual", {"task": task, "env.num_envs": 1, "eval.episodes": 1})
    assert (scores["success_rate"], scores["solved"]) == (0, False)
    close([scores["still_mppe_cm"], scores["mppe_cm"], scores["hand_error_cm"]], [1, 1, 0], 0.03)


def test_the_hand_error_is_the_distance_from_the_recorded_hands():
    env = started(num_envs=1, end_frame=10, reference="two_objects", grip=0, speed=0.1)
    lift = torch.zeros(1, 2, 28)
    lift[:, 0, 2] = 1 / (1 + 1 - 0.7 * 0.05 / 0.2)  # stretches to 1, which is 5 cm
    while not (state := env.step(lift.flatten(1))).done.any():
        pass
    close(state.info["metrics"]["hand_error_cm"], 5 / 2, 0.15)


@pytest.mark.parametrize(
    ("success", "mppe", "still", "depth", "verdict"),
    [
        (0.9, 1.5, 3, 3, True),
        (0.89, 0.1, 9, 0, False),
        (1, 1.51, 9, 0, False),
        (1, 1.01, 2, 0, False),
        (1, 0.1, 9, 3.01, False),
    ],
)
def test_solved(success, mppe, still, depth, verdict):
    scores = {"success_rate": success, "mppe_cm": mppe, "still_mppe_cm": still}
    assert is_solved(scores | {"penetration_mm": depth}) is verdict


@pytest.mark.parametrize(
    ("success", "mppe", "verdict"),
    [(0.95, 0.55, True), (1, 1.0, True), (0.94, 0.1, False), (0.95, 0.7, False), (1, 1.6, False)],
)
def test_what_counts_as_no_worse_than_a_plan(success, mppe, verdict):
    plan = {"success_rate": 0.95, "mppe_cm": 0.5, "still_mppe_cm": 9, "penetration_mm": 0}
    policy = plan | {"success_rate": success, "mppe_cm": mppe}
    assert SELECTION_RULE.no_worse({"nominal": policy}, {"nominal": plan}) is verdict


@pytest.mark.parametrize(
    ("disturbed_success", "nominal_mppe", "verdict"),
    [(0.9, 0.6, True), (0.9, 0.8, False), (0.7, 0.6, False), (0.6, 0.1, False)],
)
def test_only_success_elsewhere_pays_for_lost_accuracy(disturbed_success, nominal_mppe, verdict):
    def table(success, mppe):
        alike = {"still_mppe_cm": 9, "penetration_mm": 0}
        return {
            "nominal": {"success_rate": 1, "mppe_cm": mppe, **alike},
            "disturbed": {"success_rate": success, "mppe_cm": 3, **alike},
        }

    assert (
        SELECTION_RULE.no_worse(table(disturbed_success, nominal_mppe), table(0.7, 0.2)) is verdict
    )


@pytest.mark.parametrize(
    ("nominal", "disturbed", "verdict"),
    [(0.97, 0.8, True), (0.97, 0.55, False), (0.94, 1, False)],
)
def test_a_large_gain_pays_for_a_small_loss_of_success(nominal, disturbed, verdict):
    def table(*rates):
        alike = {"mppe_cm": 1, "still_mppe_cm": 9, "penetration_mm": 0}
        return {
            name: {"success_rate": rate, **alike} for name, rate in zip("ab", rates, strict=True)
        }

    assert SELECTION_RULE.no_worse(table(nominal, disturbed), table(1, 0.5)) is verdict


def test_without_a_plan_a_hand_starts_where_it_was_on_an_object_that_is_moved():
    keys = {
        "task.plan": False,
        "task.reference": "open_lid",
        "task.start_frame": 30,
        "task.end_frame": 33,
    }
    env = make(
        "chord_bimanual", keys | {"env.mode": "eval", "env.num_envs": 8, "task.disturbance": 1}
    )
    env.reset(seed=0)
    parts, box = env.runtime.commands["parts"], env.scene["objects"].root
    assert box.pos_w[:, :2].std(0).min() > 0.005
    palms_b = rotate_inv(box.quat_w[:, None], parts.palms.pos_w - box.pos_w[:, None])
    assert palms_b.std(0).max() < 1e-4
