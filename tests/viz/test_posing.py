import mujoco
import numpy as np
import pytest

from support import close
from unilab_core.sim import EntityCfg, Scene, SceneCfg, SimCfg
from unilab_viz.model_view import JointPoser

ARM = """
<mujoco><default><joint type="slide" damping="20"/><geom size=".1" mass="1" contype="0"/></default>
<worldbody>
  <body><joint name="geared" range="0.5 1.5"/><geom/></body>
  <body><joint name="left"/><geom/></body>
  <body><joint name="right"/><geom/></body>
  <body><joint name="motored"/><geom/></body>
</worldbody>
<tendon><fixed name="grip"><joint joint="left" coef="1"/><joint joint="right" coef="-1"/></fixed>
</tendon>
<equality><joint joint1="right" joint2="left" polycoef="0 -1 0 0 0"/></equality>
<actuator>
  <position joint="geared" kp="50" gear="2"/>
  <general tendon="grip" biastype="affine" gainprm="1" biasprm="0 -100 0"/>
  <motor joint="motored"/>
</actuator>{}</mujoco>"""
GEARED, LEFT, RIGHT, MOTORED = range(4)


def posed(model):
    scene = Scene(SceneCfg({"model": EntityCfg(model)}), SimCfg(gravity=(0, 0, 0)), threads=1)
    return scene, JointPoser(scene)


def test_a_model_with_no_keyframe_starts_within_its_ranges_and_stays_there():
    scene, poser = posed(ARM.format(""))
    close(scene.state.qpos, [[0.5, 0, 0, 0]])
    scene.step(100)
    close(scene.state.qpos, [[0.5, 0, 0, 0]])
    assert [poser.has_servo(joint) for joint in range(4)] == [True, True, True, False]


@pytest.mark.parametrize(
    ("ctrl", "expected", "targets"),
    [("0 0 0", [2, 20, 0], [1, 0.1, -0.1]), ("2.4 60 7", [2.4, 60, 7], [1.2, 0.3, -0.3])],
)
def test_a_reset_returns_to_the_first_keyframe(ctrl, expected, targets):
    keys = f'<keyframe><key qpos="1 .1 -.1 3" ctrl="{ctrl}"/><key name="second"/></keyframe>'
    scene, poser = posed(ARM.format(keys))
    poser.set_position(MOTORED, 0)
    scene.step(10)
    poser.reset()
    close(scene.state.qpos, [[1, 0.1, -0.1, 3]])
    close(scene.backend.control.ctrl, [expected])
    close([poser.target(joint) for joint in range(3)], targets)


def test_servos_reach_their_targets_through_gears_and_tendons():
    scene, poser = posed(ARM.format(""))
    poser.set_target(GEARED, 1.25)
    poser.set_target(RIGHT, -0.2)
    close(scene.state.qpos, [[0.5, 0, 0, 0]])
    scene.step(600)
    close(scene.state.qpos, [[1.25, 0.2, -0.2, 0]], 1e-4)


def test_an_actuator_with_several_inputs_takes_its_target_in_the_first():
    scene, poser = posed(ARM.format("").replace("<position joint", '<pid kv="1" joint'))
    poser.set_target(GEARED, 1.25)
    poser.set_target(RIGHT, -0.2)
    close(scene.backend.control.ctrl, [[2 * 1.25, 0, 100 * 0.4, 0]])
    scene.step(600)
    close(scene.state.qpos, [[1.25, 0.2, -0.2, 0]], 1e-4)


def test_a_model_with_no_servo_is_posed():
    scene, poser = posed(ARM.partition("<actuator>")[0] + "</mujoco>")
    poser.set_position(GEARED, 1)
    close(scene.state.qpos, [[1, 0, 0, 0]])
    assert not poser.has_servo(GEARED)


def test_setting_a_position_respects_limits_and_equalities():
    scene, poser = posed(ARM.format(""))
    poser.set_position(GEARED, 40)
    poser.set_position(LEFT, 0.3)
    close(scene.state.qpos, [[1.5, 0.3, -0.3, 0]])
    close(scene.state.body_pos_w[0, :, 2], [1.5, 0.3, -0.3, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["unitree_go1/scene.xml", "franka_emika_panda/scene.xml", "wonik_allegro/right_hand.xml"],
)
def test_real_robots_start_as_their_files_say(data, name):
    model = mujoco.MjModel.from_xml_path(str(data / "robots" / name))
    scene, _ = posed(data / "robots" / name)
    qpos = model.key_qpos[0] if model.nkey else np.clip(0, *model.jnt_range.T)
    close(scene.state.qpos[0], qpos)
    close(scene.backend.control.ctrl[0], model.key_ctrl[0] if model.nkey else qpos, 1e-4)
