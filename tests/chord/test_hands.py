"""The default hand, keypoint retargeting, and hands that are given by a spec."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

from support import close
from unilab_chord.hands.kinematics import HandKinematics, retarget
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.hands.sharpa import SHARPA
from unilab_chord.recordings.clips import load_reference
from unilab_chord.recordings.parquet import ColumnReader
from unilab_core import UserError, make
from unilab_rl import evaluate


def keypoints(model, data, side):
    """The 21 points of a Sharpa hand, by plain MuJoCo."""
    mujoco.mj_kinematics(model, data)
    points = [data.body(f"{side}_hand_C_MC").xpos]
    for digit in ("thumb", "index", "middle", "ring", "pinky"):
        links = ("MC", "PP", "DP") if digit == "thumb" else ("PP", "MP", "DP")
        bodies = [data.body(f"{side}_{digit}_{link}") for link in links]
        length = 0.0276 if digit == "thumb" else 0.026
        points += [*(body.xpos for body in bodies), bodies[2].xpos + length * bodies[2].xmat[::3]]
    return np.array(points)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["right", "left"])
def test_our_fingertips_are_within_2_mm_of_the_vendors(data, side):
    (path,) = (data / "sharpa_wave").rglob(f"{side}_sharpa_wave.xml")
    vendor = mujoco.MjModel.from_xml_path(str(path))
    theirs, ours = mujoco.MjData(vendor), HandKinematics(Rig(HandModel.find(None), (side,)))
    joints = [vendor.joint(f"{side}_{name}") for name in SHARPA.joints]
    close(ours.model.jnt_range[ours.fingers[0]], [joint.range for joint in joints], 1e-3)
    for angles in np.random.default_rng(0).uniform(
        *np.transpose([j.range for j in joints]), (100, 22)
    ):
        theirs.qpos[[joint.qposadr[0] for joint in joints]] = angles
        ours.set_pose(np.zeros(3), np.eye(4)[0], angles)
        apart = keypoints(vendor, theirs, side) - keypoints(ours.model, ours.data, side)
        assert np.linalg.norm(apart, axis=1).max() < 0.002


@pytest.mark.slow
def test_a_urdf_hand_finds_its_ros_package_meshes_and_can_be_copied(data):
    files = {
        side: str(next((data / "sharpa_wave").rglob(f"{side}_sharpa_wave.urdf")))
        for side in ("right", "left")
    }
    Path("hand.yaml").write_text(SHARPA.model_copy(update=files).to_yaml())
    HandModel.find("hand.yaml").copy_to(Path("copy"))
    hands = [HandKinematics(Rig(HandModel.find(name), ("right",))) for name in ("copy", None)]
    for hand in hands:
        hand.set_pose(np.zeros(3), np.eye(4)[0], np.full(22, 0.2))
    close(*(keypoints(hand.model, hand.data, "right") for hand in hands), 0.002)


def test_the_published_filter_has_70_pairs():
    assert len(set(map(frozenset, SHARPA.never_colliding))) == len(SHARPA.never_colliding) == 70


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("wrist_given", [True, False])
@pytest.mark.parametrize("source", ["two_objects", "whisk"])
def test_keypoints_of_the_hands_own_motion_come_back_within_3_mm(
    request, source, side, wrist_given
):
    if source == "whisk":
        columns = ColumnReader(next(request.getfixturevalue("whisk").rglob("*.parquet")))
        shapes = {"wrist_position": 3, "wrist_wxyz": 4, "finger_joints": 22}
        poses = [columns.series(f"robot_right_{name}", size)[::3] for name, size in shapes.items()]
    else:
        motion = load_reference(source, SHARPA.joints).motion
        poses = [part[::3, 0] for part in (motion.wrist_pos, motion.wrist_quat, motion.finger_pos)]
    hand = HandKinematics(Rig(HandModel.find(None), (side,)))

    def points(poses):
        return np.array(
            [
                hand.set_pose(*pose) or keypoints(hand.model, hand.data, side)
                for pose in zip(*poses, strict=True)
            ]
        )

    wanted = points(poses)
    found = points(retarget(hand, wanted, tuple(poses[:2]) if wrist_given else None))
    assert np.linalg.norm(found - wanted, axis=-1)[:, 4::4].max() < 0.003


def test_another_hand_is_data_and_sizes_follow_from_its_spec(claw):
    env = make(
        "chord_bimanual",
        {**claw, "env.mode": "eval", "task": {"eval_jitter": 0, "grip": 3, "plan": False}},
    )
    assert env.action_size == 6 + 4
    assert env.observation_sizes["actor"] == 13 + 8 + 7 + 7 + 4 + 7 + 10 + 11 + 3 * 6
    state = env.reset()
    while not state.done.any():
        state = env.step(torch.zeros(2, 10))
    assert state.info["metrics"]["mppe_cm"].max() < 1  # left on the ground, it would be 2.5


@pytest.mark.slow
@pytest.mark.xdist_group("claw_run")
def test_a_run_keeps_its_own_copy_of_the_hand_and_the_reference(claw_run):
    assert evaluate("run")["mppe_cm"] == claw_run.summary["trained"]["mppe_cm"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("palm: palm", "palm: plam", "Did you mean 'palm'"),
        (", b_2]", "]", "'b_2' is not among"),
        ("left: claw", "left: paw", r"paw\.xml: cannot load"),
        ("contact_links", "contacts", r"hand\.yaml: contact_links is required"),
    ],
)
def test_a_mistaken_spec_is_named(claw, old, new, message):
    Path("hand.yaml").write_text(Path("hand.yaml").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        make("chord_bimanual", claw)


def test_a_reference_for_another_hand_is_refused(claw):
    with pytest.raises(UserError, match="for another hand"):
        make("chord_bimanual", {"task.hand_model": "hand.yaml"})
