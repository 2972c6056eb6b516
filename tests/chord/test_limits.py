"""The hardware's limits: where they come from, what is reported, and how plans keep to them."""

from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pandas as pd
import pytest

from chord.robots import write_arm, write_urdf_hand
from support import close, refusal
from unilab_chord import cli
from unilab_chord.config import ChordCfg
from unilab_chord.control.limits import JointLimits
from unilab_chord.hands.clearance import ArmClearance
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.planning.timing import slowed_steps
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.retargeting.arm_placement import build_arm_rig, place_arms
from unilab_chord.scene.building import CollisionGroup
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.scoring import score

DT = 0.05


@pytest.fixture
def armed(claw):
    return claw | {
        "task.arm": write_arm(),
        "task.arm_base": [-0.45, 0, 0.01, 0],
        "eval.episodes": 2,
    }


def arm_angles_and_scores(keys):
    scores = score(configure(TrainSetup, "chord_bimanual", overrides=keys), None, dataset=Path("d"))
    frames = pd.read_parquet("d/data").query("episode_index == 0")
    return np.stack(frames["observation.qpos"])[:, :6], scores


def test_a_urdfs_speed_limits_outlast_renaming_and_a_runs_copy():
    urdf = Path(write_urdf_hand("hand.urdf", prefix="right_"))
    # Strict XML allows neither a prefix that was never declared nor this comment.
    urdf.write_text(urdf.read_text().replace("</robot>", "<!-- -- --><x:y/></robot>"))
    cli.main(["hand", "hand.urdf", "hand.yaml"])
    HandModel.find("hand.yaml").copy_to(Path("copy"))
    for name in ("hand.yaml", "copy"):
        limits = JointLimits.of(Rig(HandModel.find(name), ("right",)), ChordCfg())
        close(limits.speed, [5] * 11)
        close(limits.effort, 0.8)
    spec = Path("hand.yaml")
    spec.write_text(spec.read_text().replace("finger_speed: null", "finger_speed: 2"))
    close(JointLimits.of(Rig(HandModel.find("hand.yaml"), ("right",)), ChordCfg()).speed, 2)


def test_a_drafted_allegro_is_no_stronger_than_the_real_one(data):
    cli.main(["hand", str(data / "robots/wonik_allegro/right_hand.xml"), "hand.yaml"])
    model = Rig(HandModel.find("hand.yaml"), ("right",)).mjspec.compile()
    close(model.jnt_actfrcrange[4:], [[-0.7, 0.7]] * 16)


def one_joint(speed=np.inf, acceleration=np.inf):
    return JointLimits(
        ("j",), 1, np.array([speed]), np.array([acceleration]), np.ones(1), np.eye(1)
    )


def test_only_the_fast_part_of_a_path_is_slowed():
    angles = DT * np.cumsum(np.repeat([0.3, 3.0, 0.3], 30))[:, None]
    assert slowed_steps(angles, one_joint(speed=5)) is None
    steps = slowed_steps(angles, one_joint(speed=1))
    close(np.diff(steps)[:20], 1, 0.02)
    close(np.diff(steps)[-20:], 1, 0.02)
    close(np.median(np.diff(steps)), 0.75 / 3, 0.01)  # A quarter of the limit is kept in reserve.


@pytest.mark.parametrize("hertz", [0.3, 0.8])
def test_a_slowed_swing_keeps_within_an_acceleration_limit_from_rest(hertz):
    def swing(steps):
        return np.sin(2 * np.pi * hertz * DT * steps)

    steps = slowed_steps(swing(np.arange(100))[:, None], one_joint(acceleration=3))
    accelerations = np.diff(swing(np.append(0, steps)), 2) / DT**2
    assert 1 < abs(accelerations).max() < 3


def test_the_report_has_the_joints_own_peaks(armed):
    limits = {"task.arm_speed_limits": [9, 0.0001, 9, 9, 9, 9], "task.plan": False}
    # The other joints' motion nudges the second one past that.
    angles, scores = arm_angles_and_scores(armed | limits | {"task.eval_jitter": 0})
    speeds = np.diff(angles, axis=0, prepend=angles[:1]) / DT
    assert scores["arm_speed"] == pytest.approx(abs(speeds).max(), rel=0.02)
    assert scores["arm_speed_ratio"] == pytest.approx(abs(speeds[:, 1]).max() / 0.0001, rel=0.02)
    peak = abs(np.diff(speeds, axis=0)).max() / DT
    assert scores["arm_acceleration"] == pytest.approx(peak, rel=0.02)
    assert scores["arm_effort_ratio"] == pytest.approx(scores["arm_effort"] / 60)
    assert (scores["within_limits_rate"], scores["solved"]) == (0, False)
    assert "arm_acceleration_ratio" not in scores


@pytest.mark.slow
def test_a_plan_slows_down_for_a_slow_arm(armed, capsys, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    keys = armed | {"task.arm_speed_limits": 0.15, "task.speed": 1, "task.eval_jitter": 0}
    angles, scores = arm_angles_and_scores(keys)
    assert "in place of 20" in capsys.readouterr().err
    assert abs(np.diff(angles, axis=0)).max() / DT <= 0.15
    assert scores["mean_length"] > 20
    assert scores["solved"]


def test_limits_for_another_arm_are_refused(armed, capsys):
    keys = ["task.hand_model=hand.yaml", "task.arm=arm.xml", "task.arm_speed_limits=[1,2]"]
    assert "one for each of j0, j1" in refusal(cli.main, capsys, "plan", "lift.npz", *keys)


def test_clearance_is_to_the_nearest_thing_and_leaves_out_the_first_link():
    arm, stage = int(CollisionGroup.RIGHT_ARM), int(CollisionGroup.GROUND)
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><worldbody><geom type="plane" size="0 0 1" contype="{stage}"/>
        <geom type="box" size=".1 .1 .1" pos=".5 0 .3" contype="{stage}"/>
        <body><joint/><geom size=".05" contype="{arm}"/>
          <body pos="0 0 .15"><joint type="slide" axis="1 0 0"/><joint type="slide"/>
            <geom size=".05" contype="{arm}"/></body></body></worldbody></mujoco>"""
    )
    clearance = ArmClearance(model)
    close([clearance([0, x, z]) for x, z in ((0, 0), (0.32, 0.15), (0, 2))], [0.1, 0.03, 0.2])


@pytest.mark.slow
def test_two_pandas_stand_where_they_do_not_meet(data):
    cfg = ChordCfg(reference="lift_and_turn", arm=str(data / "robots/franka_emika_panda/panda.xml"))
    placement = place_arms(clip := ReferenceClip.load(cfg))
    rig = build_arm_rig(clip, placement.bases)
    model = rig.mjspec.compile()
    state = mujoco.MjData(model)
    for posture in placement.postures:
        state.qpos[[model.joint(name).qposadr[0] for name in rig.arm_joints]] = posture.ravel()
        mujoco.mj_forward(model, state)
        for pair in model.geom_bodyid[state.contact.geom]:
            names = [model.body(body).name for body in pair]
            assert names[0][:4] == names[1][:4] or "arm" not in "".join(names)


def test_an_arm_does_not_stand_where_an_object_is(claw):
    clip = ReferenceClip.load(
        ChordCfg(reference="lift.npz", hand_model="hand.yaml", arm=write_arm())
    )
    motion, best = clip.reference.motion, place_arms(clip).bases[0, :2]
    in_the_way = replace(motion, object_pos=motion.object_pos + np.append(best, 0))
    other = place_arms(replace(clip, reference=replace(clip.reference, motion=in_the_way)))
    assert np.linalg.norm(other.bases[0, :2] - best) > 0.15
