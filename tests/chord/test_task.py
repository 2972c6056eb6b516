"""The task as a whole: its sizes, start states, curriculum, actor and export."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from scipy.spatial.transform import Rotation

from support import NEWTON, close, curves
from unilab_chord.actor import ResidualActor, param_groups
from unilab_chord.control.criteria import failure_conditions
from unilab_chord.hands.sharpa import SHARPA
from unilab_chord.mdp import metrics, rewards
from unilab_chord.mdp.actions import ResidualAction
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.recordings.clips import load_reference
from unilab_chord.recordings.storage import save_reference
from unilab_chord.scene.geometry import as_rotation
from unilab_core import Setup, make, mdp
from unilab_core.hookspecs import ActorSpec
from unilab_core.managers import RewardTerm
from unilab_core.tasks import configure, extend
from unilab_rl import evaluate, export, train
from unilab_rl.algorithms.flash_sac.replay import ReplayShape
from unilab_rl.cli import evaluate as eval_cli

SHORT = {
    "task.reference": "lift_and_turn",
    "env.num_envs": 2,
    "train.total_steps": 40,
    "train.warmup_steps": 20,
    "train.log_every": 10,
    "train.collector": "inline",
    "train.precision": "fp32",
    "algo.batch_size": 8,
    "eval.episodes": 2,
    "task.end_frame": 10,
    "task.plan": False,
    "replay.capacity": 1000,
}


def started(preset="default", num_envs=2, mode="train", backend="mujoco", **task):
    settings = {"num_envs": num_envs, "mode": mode, "backend": backend, "threads": 1}
    task = {"reference": "lift_and_turn", "plan": False, **task}
    env = make("chord_bimanual", {"env": settings, "task": task}, preset=preset)
    env.reset()
    return env


def parts(runtime):
    return runtime.command("parts", SceneParts)


def playback(runtime):
    return runtime.command("playback", ClipPlayback)


def residual(runtime):
    return runtime.action("residual", ResidualAction)


def idle(env):
    return env.step(torch.zeros(env.num_envs, env.action_size))


def untrained(**options):
    env = started(mode="eval", **options)
    while not (state := idle(env)).done.any():
        pass
    return {name: values.mean().item() for name, values in state.info["metrics"].items()}


@pytest.mark.parametrize(
    ("reference", "bodies"), [("lift_and_turn", 1), ("open_lid", 2), ("two_objects", 2)]
)
def test_sizes_are_the_published_ones(reference, bodies):
    env, actor = started(reference=reference, end_frame=3), 286 + 218 * bodies
    assert env.action_size == 56
    assert env.observation_sizes == {"actor": actor, "critic": actor + 4 + 6 * bodies}


def test_a_transition_takes_at_most_2_6_kb():
    assert ReplayShape(400_000, 64, 3, 514, 56, reward_channels=10).bytes / 400_000 <= 2600


def test_the_built_ins_make_the_motions_that_they_claim():
    box, lid = (load_reference(name, SHARPA.joints) for name in ("lift_and_turn", "open_lid"))
    heights, turns = box.motion.object_pos[:, 0, 2], as_rotation(box.motion.object_quat[:, 0])
    assert box.bodies[0].mass == 0.3
    assert heights.max() - heights[0] >= 0.1
    assert heights[-1] == pytest.approx(heights[0])
    assert turns.magnitude().max() >= math.radians(25)
    assert np.ptp(lid.motion.hinge_pos) >= math.radians(60)


@pytest.mark.parametrize(
    ("reference", "grip"), [("lift_and_turn", 1), ("open_lid", 0), ("two_objects", 0)]
)
def test_the_zero_action_fails_the_built_ins(reference, grip):
    assert untrained(reference=reference, grip=grip)["success_rate"] == 0


def test_only_the_grip_lifts_the_recorded_box(box_lift):
    held, left = (untrained(reference=str(box_lift), grip=grip) for grip in (1, 0))
    assert (held["success_rate"], left["success_rate"]) == (1, 0)
    # A box that stays where it began is off by the recording's own travel, give or take the 3 mm
    # by which its start is moved.
    (file,) = box_lift.rglob("*.parquet")
    (row,) = pq.ParquetFile(file).read(["object_body_position", "object_body_wxyz"]).to_pylist()
    origins = np.array(row["object_body_position"])  # (frames, 1, 3)
    turns = Rotation.from_quat(np.array(row["object_body_wxyz"])[:, 0], scalar_first=True)
    points = origins + 0.05 * np.vstack([np.eye(3), -np.eye(3)]) @ turns.inv().as_matrix()
    travel_cm = 100 * np.linalg.norm(points - points[0], axis=-1).mean()
    assert left["still_mppe_cm"] == pytest.approx(travel_cm, abs=0.1)
    assert left["mppe_cm"] == pytest.approx(travel_cm, abs=0.2)


def test_a_held_action_of_one_reaches_each_blocks_clip():
    env = started(mode="eval", grip=0, end_frame=10)
    action = torch.zeros(2, 2, 28)
    action[:, 0, 2], action[:, 0, 5], action[:, 1, 7] = 1, -1, 0.1
    for _ in range(12):
        now = playback(env.runtime).now
        env.step(action.flatten(1))
    targets = residual(env.runtime).targets[0]
    close(targets[0, :3] - now.wrist_pos[0, 0], [0, 0, 0.2])
    close(
        (
            as_rotation(now.wrist_quat[0, 0].numpy()).inv() * as_rotation(targets[0, 3:7].numpy())
        ).as_rotvec(),
        [0, 0, -1],
    )
    close(targets[1, 8] - now.finger_pos[0, 1, 1], 0.15 * 0.1 / (0.9 + 0.1 / 9.524))


def test_the_tracking_wrist_keeps_up_where_the_published_one_lags():
    worst = {}
    for wrist in ("tracking", "published"):
        env = started(mode="eval", wrist=wrist, grip=0, reference="two_objects", end_frame=45)
        worst[wrist] = max(idle(env).info["log"]["Plot/wrist error (cm)"].max() for _ in range(55))
    assert worst["tracking"] < 1 < 3 < worst["published"]


@pytest.mark.parametrize("in_grasp", [True, False])
def test_fingers_start_in_the_grasp_or_opened(in_grasp):
    env = started(num_envs=16, start_in_grasp=in_grasp, reference="two_objects")
    now = playback(env.runtime).now
    apart = (parts(env.runtime).fingers.pos.view(16, 2, 22) - now.finger_pos).abs().amax(2)
    # Getting out of a block takes a little, and opening takes at least 30% of each angle.
    assert (apart < 0.15).all() if in_grasp else (apart > 0.29 * now.finger_pos.amax(2)).all()


@pytest.mark.parametrize(("mode", "most"), [("train", 1), ("eval", 0)])
def test_an_extra_grip_is_given_in_training_only(mode, most):
    held = {"start_frame": 30, "end_frame": 40}
    env, gripping = (
        started(num_envs=32, mode=mode, grip=0, train_grip=1, **held),
        started(grip=1, **held),
    )
    state = playback(env.runtime)
    lent, fingers = state.extra_grip, state.now.finger_pos
    full = playback(gripping.runtime).tables.drive_fingers[state.frame]
    env.auto_reset = False
    idle(env)
    close(residual(env.runtime).targets[..., 7:], fingers + lent * (full - fingers))
    assert lent.min() == 0
    assert lent.max().item() == pytest.approx(most, abs=0.15)


def test_moving_starts_take_the_references_velocity():
    env = started(num_envs=16, start_moving=True, start_frame=20, end_frame=40)
    state = playback(env.runtime)
    later = state.frame > 0
    ahead, behind = (state.tables.object_pos[state.frame[later] + step, 0] for step in (1, -1))
    close(parts(env.runtime).roots[0].lin_vel_w[later], (ahead - behind) / 0.1, 1e-4)


def test_hard_starts_come_shortly_before_failures():
    env = started(
        num_envs=32, hard_start_share=1, start_in_grasp=False, stages=[{"first_frame_share": 0}]
    )
    playback(env.runtime).load_state_dict({"failures": torch.eye(120)[70]})
    env.reset()
    frames = playback(env.runtime).frame
    assert 50 <= frames.min() < frames.max() < 70


def test_rewards_and_metrics_of_a_known_displacement():
    as_recorded = {"eval_jitter": 0, "start_in_grasp": False, "end_frame": 3}
    runtime = started(mode="eval", reference="two_objects", **as_recorded).runtime
    now = playback(runtime).now
    parts(runtime).roots[1].write_pose_w(
        now.object_pos[:, 1] + torch.tensor([0.045, 0, 0]), now.object_quat[:, 1]
    )
    handles = runtime, parts(runtime), playback(runtime)
    close(rewards.object_keypoints(*handles), (1 + math.exp(-0.45)) / 2)
    close(rewards.hand_keypoints(*handles), 1, 1e-4)
    close(metrics.mppe_cm(*handles), 4.5, 1e-4)
    close(metrics.AddAuc(*handles)(), (1 + 4.5 / 8) / 2)
    assert metrics.MeanErrorsWithin(*handles, 0.03, 0.5, each_body=False)().all()
    assert not metrics.MeanErrorsWithin(*handles, 0.03, 0.5, each_body=True)().any()


@pytest.mark.parametrize(("angle", "on_track"), [(0.29, True), (0.31, False)])
def test_success_needs_the_lids_angle(angle, on_track):
    runtime = started(mode="eval", reference="open_lid", end_frame=3).runtime
    parts(runtime).hinge.write_pos(torch.tensor(angle))
    handles = runtime, parts(runtime), playback(runtime)
    assert metrics.on_track(*handles, failure_conditions(0.3)).tolist() == [on_track] * 2


@pytest.mark.parametrize("reference", ["open_lid", "two_objects"])
def test_the_virtual_controller_carries_the_objects_until_its_stage_ends(reference):
    stages = [{"assist": 1}, {"start": 100, "assist": 0}]
    env = started(reference=reference, grip=0, stages=stages, num_envs=4)
    assert not any(idle(env).terminated.any() for _ in range(100))
    assert env.update_curriculum(100) == (1,)
    assert any(idle(env).terminated.any() for _ in range(100))
    assert env.state.info["log"]["Curriculum/assist"] == 0


@pytest.mark.parametrize("settle_steps", [3, 8])
def test_settling_freezes_the_frame_under_full_assistance(settle_steps):
    stages = [{"assist": 0.25, "first_frame_share": 0}]
    env = started("assisted", settle_steps=settle_steps, stages=stages)
    start = playback(env.runtime).frame
    # The published critic's context follows 286 + 218 values. The reference's 3 s last 120 frames.
    context, last_frame = slice(286 + 218, 286 + 218 + 4), 119
    for steps_taken in range(1, settle_steps + 3):
        seen = idle(env).obs["critic"][:, context]
        next_step_settles = steps_taken < settle_steps
        frames = start + max(steps_taken - settle_steps, 0)
        close(seen[:, :3], [[1 if next_step_settles else 0.25, 0.25, steps_taken / 20]] * 2)
        close(seen[:, 3], frames / last_frame)
        assert torch.equal(playback(env.runtime).frame, frames)


def test_a_stages_weights_replace_the_tasks():
    env = started(
        stages=[{}, {"start": 10, "reward_weights": {"object_keypoints": 1}}], end_frame=6
    )
    assert idle(env).info["reward_weights"][0] == 20
    env.update_curriculum(10)
    assert idle(env).info["reward_weights"][0] == 1


def test_the_untrained_actor_is_the_zero_residual_with_the_published_noise():
    spec = ActorSpec(5, 3, 8, 1, {})
    actor = ResidualActor(spec)
    mean, log_std = actor(torch.randn(4, 5))
    assert not mean.any()
    close(log_std.detach().exp(), 0.1)
    close(actor.log_std_head.bias.detach(), 1.4718, 1e-4)
    assert [group.lr_multiplier for group in param_groups(actor, spec)] == [1, 0.1]


def test_an_idle_hand_is_left_out_unless_it_is_asked_for():
    both = load_reference("two_objects", SHARPA.joints)
    both = replace(both, motion=both.motion.between(20, 24))
    both.motion.contact_body[:, 0] = -1
    save_reference(both, Path("left.npz"))
    assert parts(started(reference="left.npz").runtime).rig.sides == ("left",)
    assert started(reference="left.npz", keep_idle_hand=True).action_size == 56


@pytest.mark.slow
def test_a_short_run_logs_the_plugins_own_curves():
    train("chord_bimanual", SHORT, preset="assisted", run_dir="run")
    drawn = {tag: points[-1][1] for tag, points in curves("run").items()}
    assert drawn["Curriculum/assist"] == 1
    assert drawn["ChordReward/total"] == pytest.approx(drawn["Reward/total"], abs=1e-5)
    assert drawn["ChordReward/object_keypoints"] == pytest.approx(
        drawn["RewardTerm/object_keypoints"]
    )
    assert drawn["ChordReward/dense"] >= drawn["ChordReward/total"]
    assert drawn["LearningRate/actor/residual"] < 0.2 * drawn["LearningRate/actor/network"]


def test_the_plot_says_why_envs_failed(capsys):
    options = ["task.reference=open_lid", "task.grip=0", "task.plan=false", "task.end_frame=50"]
    options += ["env.num_envs=2", "eval.episodes=2"]
    eval_cli.main(
        ["--task", "chord_bimanual", "--policy", "zero", "--json", "--plot", "lid.svg", *options]
    )
    assert json.loads(capsys.readouterr().out)["success_rate"] == 0
    assert "hinge_strayed: 2 of 2" in Path("lid.svg").read_text()
    assert "frame of the recording" in Path("lid.svg").read_text()


@pytest.mark.slow
def test_the_export_alone_reproduces_the_joint_targets():
    train("chord_bimanual", SHORT | {"train.total_steps": 2}, run_dir="run")
    folder, env = export("run"), started(mode="eval", end_frame=10)
    (action,) = json.loads((folder / "metadata.json").read_bytes())["actions"]
    tables = np.load(folder / "tables.npz")
    reference = {name: tables[entry["table"]] for name, entry in action["reference"].items()}
    scale, clip, gain, gains = (
        np.array(action["scale"]),
        np.array(action["clip"]),
        action["filter_gain"],
        action["gains"],
    )
    offset = 0
    for frame, a in enumerate(np.random.default_rng(0).uniform(-0.6, 0.6, (8, 2, 28))):
        env.step(np.tile(a.ravel(), (2, 1)))
        stretched = a / (1 - abs(a) + abs(a) * gain * scale / clip)
        offset = np.clip((1 - gain) * offset + gain * scale * stretched, -clip, clip)
        lead = reference["wrist_lin_vel_w"][frame] * gains["linear_kd"] / gains["linear_kp"]
        targets = {
            "slides": reference["drive_pos"][frame] + offset[:, :3] + lead,
            "fingers": reference["drive_fingers"][frame] + offset[:, 6:],
        }
        for group, expected in targets.items():
            servos = [
                env.scene.model.actuator(f"hands/{name}").id for name in action["joints"][group]
            ]
            close(env.scene.backend.control.ctrl[0, servos], expected.ravel())
        turned = as_rotation(reference["drive_quat"][frame]) * Rotation.from_euler(
            "xyz", offset[:, 3:6]
        )
        close(
            (
                turned.inv() * as_rotation(residual(env.runtime).targets[0, :, 3:7].numpy())
            ).magnitude(),
            0,
        )


class TestOnNewton:
    pytestmark = list(NEWTON)

    def test_the_zero_residual_tracks_as_on_mujoco(self):
        # The box is dropped and tumbles, so only the mean over many envs can agree.
        scores = (untrained(backend=name, num_envs=32) for name in ("mujoco", "newton"))
        native, newton = (each["mppe_cm"] for each in scores)
        assert newton == pytest.approx(native, rel=0.1)

    @pytest.mark.parametrize("reference", ["lift_and_turn", "open_lid"])
    def test_the_published_preset_trains_at_a_reduced_size(self, reference):
        small = {
            "train.device": "cpu",
            "train.compile": False,
            "train.precision": "fp16",
            "algo.critic.width": 16,
            "task.reference": reference,
        }
        # The published recipe has 3-step returns, and 8 updates to a step of all envs.
        n_step, updates_per_step, num_envs = 3, 8, SHORT["env.num_envs"]
        transitions_stored = [
            num_envs * (step - n_step + 1)
            for step in range(1, SHORT["train.total_steps"] // num_envs + 1)
        ]
        warm_steps = sum(stored >= SHORT["train.warmup_steps"] for stored in transitions_stored)
        result = train("chord_bimanual", SHORT | small, preset="published", run_dir="run")
        assert result["updates"] == updates_per_step * warm_steps
        assert evaluate("run")["diverged_rate"] == 0


def test_an_extension_may_add_remove_and_reweigh_rewards():
    @extend("chord_bimanual")
    def own(cfg, setup):
        cfg.rewards["mine"] = RewardTerm(mdp.alive, weight=3)
        cfg.rewards["object_keypoints"] = replace(cfg.rewards["object_keypoints"], weight=7)
        del cfg.rewards["termination"]
        return cfg

    keys = {"task.plan": False, "task.reference": "lift_and_turn", "env.num_envs": 1}
    with own.factory(configure(Setup, "chord_bimanual", overrides=keys)) as env:
        env.reset()
        info = env.step(torch.zeros(1, env.action_size)).info
    weights = dict(zip(env.weighted_terms, info["reward_weights"].tolist(), strict=True))
    assert (weights["mine"], weights["object_keypoints"]) == (3, 7)
