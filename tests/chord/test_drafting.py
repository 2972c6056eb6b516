"""`unilab-chord hand`, and hands whose joints are coupled."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from chord.conftest import CLAW, CLAW_SPEC
from chord.robots import NAMES, write_urdf_hand
from support import close, refusal
from unilab_chord import cli, write_reference
from unilab_chord.hands.drafting import check_spec
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.storage import read_reference
from unilab_core import UserError, make
from unilab_rl import evaluate_zero


def drafted(model, *flags):
    cli.main(["hand", str(model), "hand.yaml", *flags])
    return HandModel.find("hand.yaml")


def changed(model, **values):
    return HandModel(model.spec.model_copy(update=values), model.folder)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("digits", [3, 4, 5])
def test_digits_side_and_tips_are_found_in_any_frame(digits, side):
    frame = Rotation.random(rng=digits)
    spec = drafted(write_urdf_hand("model.urdf", side, digits, frame)).spec
    assert (spec.sides, spec.palm, spec.wrist) == ((side,), "plate", (0, 0, 0))
    assert list(spec.fingertips) == [f"{name}_b" for name in NAMES[:digits]]
    close(list(spec.fingertips.values()), [[0, 0, 0.04]] * digits, 0.003)
    assert len(spec.joints) == 1 + 2 * digits


@pytest.mark.parametrize(
    ("file", "side", "tips", "motors"),
    [
        ("shadow_hand/right_hand.xml", "right", "rh_{}distal th ff mf rf lf", 18),
        ("shadow_hand/left_hand.xml", "left", "lh_{}distal th ff mf rf lf", 18),
        ("wonik_allegro/right_hand.xml", "right", "{}_tip th ff mf rf", 16),
        ("wonik_allegro/left_hand.xml", "left", "{}_tip th ff mf rf", 16),
    ],
)
def test_real_hands_are_drafted(data, file, side, tips, motors):
    model, (pattern, *digits) = drafted(data / "robots" / file), tips.split()
    assert list(model.spec.fingertips) == [pattern.format(digit) for digit in digits]
    assert len(Rig(model, (side,)).servos) == motors
    assert not list(check_spec(model, side))


@pytest.mark.slow
def test_shadows_tendons_and_efforts_hold_for_both_hands_and_in_a_copy(data):
    right = drafted(data / "robots/shadow_hand/right_hand.xml")
    changed(right, left=str(data / "robots/shadow_hand/left_hand.xml")).copy_to(Path("copy"))
    model = Rig(HandModel.find("copy"), ("right", "left")).mjspec.compile()
    assert (model.ntendon, model.nu) == (8, 2 * (3 + 18))
    close(model.jnt_actfrcrange[model.joint("left_rh_THJ5").id], [-3, 3])
    # The vendor's tendon pulls with 1 N·m on each of two joints.
    state = mujoco.MjData(model)
    state.actuator("right_rh_FFJ0").ctrl = 100
    mujoco.mj_forward(model, state)
    close([state.joint(f"right_rh_FFJ{n}").qfrc_actuator[0] for n in (1, 2)], [1, 1])


def test_a_hand_with_six_motors_has_six_actions_and_keeps_its_couplings(capsys):
    model = drafted(write_urdf_hand("model.urdf", prefix="right_"))
    assert "11, driven by 6 motors" in capsys.readouterr().out
    trimesh.creation.box([0.04] * 3).export("cube.stl")
    still = np.ones((20, 1))
    arrays = {
        "object_pos": still * [0.5, 0, 0.02],
        "object_quat": still * [1, 0, 0, 0],
        "right_wrist_pos": still * [0, 0, 0.2],
        "right_wrist_quat": still * [1, 0, 0, 0],
        "right_finger_pos": still * np.full(11, 0.3),
    }
    write_reference(
        "still.npz", arrays, fps=20, objects="cube.stl", mass=0.05, hand_model="hand.yaml"
    )
    first, second = (model.spec.joints.index(f"date_{link}_j") for link in "ab")
    close(read_reference(Path("still.npz")).motion.finger_pos[0, 0, [first, second]], [0.3, 0.36])

    task = {"reference": "still.npz", "hand_model": "hand.yaml", "plan": False}
    env = make("chord_bimanual", {"task": task, "env": {"num_envs": 1, "mode": "eval"}})
    assert env.action_size == 6 + 6
    env.reset()
    for _ in range(15):
        env.step(torch.tensor([[0.0] * 6 + [0.8] * 6]))
    leader, follower = env.scene["hands"].joints(["right_date_a_j", "right_date_b_j"]).pos[0]
    assert leader > 0.5
    close(follower, 1.2 * leader, 0.01)
    scene = env.scene.model
    close(scene.jnt_actfrcrange[scene.joint("hands/right_date_a_j").id], [-0.8, 0.8])


def test_a_motor_stops_where_the_first_of_its_joints_does():
    (transmission,) = Rig(drafted(write_urdf_hand("model.urdf", ratio=2)), ("right",)).transmissions
    close(transmission.limits[1], [1.8] + [1.3 / 2] * 5)


def test_a_spec_of_version_1_frees_the_joints_and_says_so(capsys):
    model = changed(drafted(write_urdf_hand("old.urdf")), version=1)
    compiled = Rig(model, ("right",)).mjspec.compile()
    assert (compiled.neq, compiled.nu) == (0, 3 + 11)
    assert "5 of its equality constraints and tendons are left out" in capsys.readouterr().err


def test_an_actuator_on_a_follower_is_left_out_and_a_passive_joint_gets_none(capsys):
    couplings = """<equality><joint joint1="a_2" joint2="a_1" polycoef="0 .5"/></equality>
    <actuator><position joint="a_2"/><position joint="a_1"/><motor joint="b_1" ctrlrange="-1 2"/>
    </actuator></mujoco>"""
    Path("claw.xml").write_text(CLAW.replace("</mujoco>", couplings))
    Path("hand.yaml").write_text(CLAW_SPEC)
    (transmission,) = Rig(HandModel.find("hand.yaml"), ("right",)).transmissions
    assert [(m.name, m.effort) for m in transmission.motors] == [
        ("a_1", (-10, 10)),
        ("b_1", (-1, 2)),
    ]
    close(transmission.coupling, [[1, 0], [0.5, 0], [0, 1], [0, 0]])
    assert "actuators on a_2 are left out" in capsys.readouterr().err


def test_a_flexor_and_its_extensor_are_one_motor_and_a_follower_needs_no_range():
    tendons = "".join(
        f'<fixed name="{name}"><joint joint="a_1" coef="{coef}"/></fixed>'
        for name, coef in (("flexor", 0.01), ("extensor", -0.02))
    )
    couplings = f"""<tendon>{tendons}</tendon>
    <equality><joint joint1="a_2" joint2="a_1"/></equality>
    <actuator><motor tendon="flexor" ctrlrange="0 50"/><motor tendon="extensor" ctrlrange="0 50"/>
    </actuator></mujoco>"""
    endless = CLAW.replace('"a_2" axis="0 1 0" range="-60 60"', '"a_2" axis="0 1 0"')
    Path("claw.xml").write_text(endless.replace("</mujoco>", couplings))
    Path("hand.yaml").write_text(CLAW_SPEC)
    (transmission,) = Rig(HandModel.find("hand.yaml"), ("right",)).transmissions
    close([motor.effort for motor in transmission.motors], [[-1, 0.5]])


def tips(order, **points):
    return {"fingertips": {name: points.get(name, (0, 0, 0.04)) for name in order.split()}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (tips("apple_b date_b fig_b kiwi_b plum_b"), "kiwi_b, date_b, plum_b, apple_b, fig_b"),
        (tips("kiwi_b fig_b apple_b plum_b date_b"), "from the thumb to the little finger"),
        (tips("kiwi_b date_a plum_b"), "date_a is not its digit's last link"),
        (tips("kiwi_b plate"), "plate is on no digit"),
        (tips("kiwi_b date_b", date_b=(0, 0, 40)), "date_b is 40 m off its link"),
        ({"right": None, "left": "model.urdf"}, "by its shape is a right hand"),
    ],
    ids=["alphabetical", "reversed", "middle link", "palm", "millimetres", "side"],
)
def test_a_mistake_in_a_spec_is_found_from_the_geometry(change, message):
    model = changed(drafted(write_urdf_hand("model.urdf")), **change)
    (found,) = check_spec(model, model.spec.sides[0])
    assert message in found


def test_what_cannot_be_drafted_is_refused_and_nothing_is_written(capsys):
    Path("claw.xml").write_text(CLAW)
    assert "2 chain(s) of joints" in refusal(cli.main, capsys, "hand", "claw.xml", "hand.yaml")
    assert "no such file" in refusal(cli.main, capsys, "hand", "paw.xml", "hand.yaml")
    assert not Path("hand.yaml").exists()
    model = drafted(write_urdf_hand("model.urdf"))
    assert "exists already" in refusal(cli.main, capsys, "hand", "model.urdf", "hand.yaml")
    with pytest.raises(UserError, match="has a left hand"):
        model.load("left")


@pytest.mark.slow
def test_a_drafted_allegro_picks_up_a_real_box(data):
    drafted(data / "robots/wonik_allegro/right_hand.xml")
    with np.load(data / "dexycb/foam_brick_153322.npz") as arrays:
        mesh = data / "dexycb/meshes/foam_brick.obj"
        table = {"mass": 0.028, "table_height": 0.7492}
        write_reference("clip.npz", arrays, fps=30, objects=mesh, hand_model="hand.yaml", **table)
    task = {"reference": "clip.npz", "hand_model": "hand.yaml"}
    scores = evaluate_zero("chord_bimanual", {"task": task, "env.num_envs": 8, "eval.episodes": 8})
    assert scores["solved"]


def mirrored_pair(left_names=NAMES, left_palm="palm"):
    """Fingers along x. Each last link lies 5 mm to the side of its frame, mirrored on the left."""
    places = [(0.025, 0.035, 50), (0.09, 0.03, 0), (0.09, 0.01, 0), (0.09, -0.01, 0)]
    for side, sign, names, palm in (
        ("right", 1, NAMES, "palm"),
        ("left", -1, left_names, left_palm),
    ):
        joint = '<joint name="{}" axis="0 1 0" range="0 90"/>'.format
        digits = "".join(
            f'<body name="{name}1" pos="{x} {sign * y} 0" euler="0 0 {sign * yaw}">'
            f'{joint(f"{name}1")}<geom fromto="0 0 0 .04 0 0"/>'
            f'<body name="{name}2" pos=".04 {-sign * 0.005} 0">{joint(f"{name}2")}'
            f'<geom fromto="0 {sign * 0.005} 0 .03 {sign * 0.005} 0"/></body></body>'
            for name, (x, y, yaw) in zip(names, places, strict=False)
        )
        Path(f"{side}.xml").write_text(
            '<mujoco><default><geom type="capsule" size=".007"/></default><worldbody>'
            f'<body name="{palm}"><geom type="box" pos=".04 0 0" size=".04 .035 .01"/>{digits}'
            "</body></worldbody></mujoco>"
        )


@pytest.mark.parametrize("left_palm", ["palm", "palm_left"])
@pytest.mark.parametrize(("first", "second"), [("right", "left"), ("left", "right")])
def test_each_side_of_a_pair_has_its_own_fingertips(first, second, left_palm):
    mirrored_pair(left_palm=left_palm)
    pair = changed(drafted(f"{first}.xml"), **{second: f"{second}.xml"})
    right, left = Rig(pair, ("right", "left")).points[:, 1:]
    close(right, [[0.037, 0.005, 0]] * 4, 0.002)
    close(left, [[0.037, -0.005, 0]] * 4, 0.002)


def test_two_hands_of_one_side_are_no_pair(capsys):
    mirrored_pair()
    said = refusal(cli.main, capsys, "hand", "left.xml", "left.xml", "hand.yaml")
    assert "Both models seem to be left hands" in said


def test_one_command_drafts_a_pair_whose_digits_are_named_in_another_order():
    mirrored_pair(left_names=[NAMES[0], *NAMES[3:0:-1]])
    cli.main(["hand", "left.xml", "right.xml", "hand.yaml"])
    pair = HandModel.find("hand.yaml")
    assert not list(check_spec(pair, "left"))
    close(pair.load("left").body(f"{NAMES[1]}1").pos, [0.09, -0.03, 0])
