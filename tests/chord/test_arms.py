"""Hands on arms."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

from chord.conftest import BRIEF
from chord.robots import write_arm
from support import close, refusal
from unilab_chord import cli
from unilab_chord.control.plan import read_plan
from unilab_chord.hands.arms import ArmModel, ArmRig
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.scene.building import Collisions, compile_standalone
from unilab_core import UserError, make
from unilab_rl import evaluate, train

GRIPPER = """<body name="gripper" pos="0 0 .06"><geom size=".02"/>
<body><joint type="slide" range="0 1"/><geom size=".01"/></body>
<body><joint type="slide" range="0 1"/><geom size=".01"/></body></body>"""


@pytest.fixture
def armed(claw):
    return claw | {"task.arm": write_arm(), "task.arm_base": [-0.45, 0, 0, 0]}


def mounted(arm, base=(0.1, 0.2, 0.3, 0.7), self_collision=False):
    hand = Rig(HandModel.find("hand.yaml"), ("left",), collisions=Collisions(self_collision))
    return ArmRig(hand, arm, np.array([base]))


def test_the_kinematics_are_plain_mujocos(claw):
    rig = mounted(ArmModel.read(write_arm()))
    model = rig.mjspec.compile()
    data, angles = mujoco.MjData(model), np.random.default_rng(0).uniform(-2, 2, 6)
    data.qpos[:6] = angles
    mujoco.mj_forward(model, data)
    palm, expected = data.body("left_palm"), np.zeros((6, model.nv))
    mujoco.mj_jacBody(model, data, expected[:3], expected[3:], palm.id)
    (pose,), (jacobian,) = rig.kinematics.forward(torch.tensor(angles[None]).float())
    close(pose[:3], np.c_[palm.xmat.reshape(3, 3), palm.xpos])
    close(jacobian, expected[:, :6])


def test_the_hand_stands_on_the_flange_with_its_fingers_outwards(claw):
    model = mounted(ArmModel.read(write_arm()), (0, 0, 0, 0)).mjspec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    # The upright arm ends at 1.1 m. The claw's palm is 2 cm thick, and its links 4 cm long.
    close([data.body(f"left_{name}").xpos[2] for name in ("palm", "a_tip")], [1.11, 1.15])
    close(model.jnt_actfrcrange[:6], [[-60, 60]] * 6)


@pytest.mark.parametrize("collides", [True, False])
def test_an_arm_that_folds_into_itself_is_stopped(claw, collides):
    model = compile_standalone(mounted(ArmModel.read(write_arm()), self_collision=collides).mjspec)
    data = mujoco.MjData(model)
    for target in np.radians(np.minimum(np.arange(220), 169)):
        data.actuator("left_arm_j2").ctrl = target
        mujoco.mj_step(model, data)
    # Links of radius 2.5 cm meet 20 cm from the elbow, where the next but one begins.
    touching = 180 - 2 * np.degrees(np.arctan(0.025 / 0.2))
    close(np.degrees(data.joint("left_arm_j2").qpos), touching if collides else 169, 0.5)


def test_links_that_always_overlap_at_the_base_and_the_wrist_do_not_collide(claw):
    text = Path(write_arm()).read_text()
    for old, new in {
        "<worldbody>": '<worldbody><body name="foot"><geom size=".06"/>',
        "</worldbody>": "</body></worldbody>",
        '<body name="l4"': '<geom size=".06" pos="0 0 .2"/><body name="l4"',
    }.items():
        text = text.replace(old, new)
    Path("arm.xml").write_text(text)
    spec = mounted(ArmModel.read("arm.xml"), self_collision=True).mjspec
    excluded = {(pair.bodyname1, pair.bodyname2) for pair in spec.excludes}
    assert excluded == {("left_arm_foot", "left_arm_l0"), ("left_arm_l3", "left_arm_l5")}
    model = spec.compile()
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    assert data.ncon == 0


def test_the_hand_takes_a_grippers_place_and_says_so(claw, capsys):
    arm = ArmModel.read(write_arm("gripping.xml", GRIPPER))
    assert (len(arm.joints), arm.flange.body, arm.flange.pose[2]) == (6, "l5", 0.06)
    assert "takes the place of gripper" in capsys.readouterr().err
    assert mounted(arm).mjspec.compile().njnt == 6 + 4


def test_an_arm_ends_at_its_flange_and_not_at_a_camera(claw):
    jaw = '<body name="jaw" pos="0 0 .06"><joint range="0 9"/><geom size=".01"/></body>'
    arm = ArmModel.read(write_arm(tool=jaw), "end")
    assert (len(arm.joints), mounted(arm).mjspec.compile().njnt) == (6, 6 + 4)
    assert ArmModel.read(write_arm(tool='<site name="eye" pos=".08 0 0"/>')).flange.name == "end"


def test_actions_end_in_joint_targets_within_the_limits(armed):
    Path("arm.xml").write_text(Path("arm.xml").read_text().replace("-170 170", "-5 5", 1))
    env = make("chord_bimanual", armed | {"task.plan": False, "env.mode": "eval"})
    env.reset()
    palm, servos = env.scene["hands"].bodies("left_palm"), env.scene["hands"].actuators("*_arm_*")
    start = palm.pos_w[:, 0]
    sideways_or_back = torch.zeros(2, 10)
    sideways_or_back[0, 1], sideways_or_back[1, 0] = 1, -1
    for _ in range(12):
        env.step(sideways_or_back)
        assert servos.ctrl[:, 0].abs().max() <= np.radians(5) + 1e-6
    close((palm.pos_w[:, 0] - start)[1, :2], [-0.2, 0], 0.005)
    close(servos.ctrl[0, 0], np.radians(5))


def test_inspect_finds_a_base_or_names_the_frames_out_of_reach(armed, capsys):
    command = ["inspect", "lift.npz", "--hand-model", "hand.yaml", "--arm", "arm.xml"]
    cli.main(command)
    assert "reaches the left wrist in every frame" in capsys.readouterr().out
    cli.main([*command, "task.arm_base=[-2,0,0,0]"])
    assert "out of the arm's reach in frames 0–19" in capsys.readouterr().out
    assert "and has 3 numbers" in refusal(cli.main, capsys, *command, "task.arm_base=[1,0,0]")


@pytest.mark.slow
def test_a_plan_with_the_arm_in_the_loop_lifts_the_cube_and_its_run_stands_alone(armed):
    del armed["task.arm_base"]
    scores = train("chord_bimanual", armed | BRIEF, run_dir="run")["trained"]
    assert scores["solved"]
    assert read_plan(Path("run/task_files/plan.npz")).arms.pos.shape[1:] == (1, 6)
    Path("arm.xml").unlink()
    assert evaluate("run")["mppe_cm"] == scores["mppe_cm"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task.arm": "none.xml"}, "no such file"),
        ({"task.arm": "claw.xml"}, "must be a hinge"),
        ({"task.arm_flange": "edn"}, "Did you mean 'end'"),
        ({"task.arm": None}, "arm_base needs task.arm"),
    ],
)
def test_a_mistaken_arm_is_named(armed, change, message):
    with pytest.raises(UserError, match=message):
        make("chord_bimanual", armed | change)
