import math

import pytest
import torch

from core.scenes import config, started
from support import close
from unilab_core import UserError, mdp
from unilab_core.managers import EventTerm
from unilab_core.sim import EntityCfg, Scene, SceneCfg, Servo, SimCfg

ROBOT = """
<mujoco><worldbody><body name="base" pos="0 0 1"><freejoint/><geom size=".1"/>
  <body pos=".3 0 0"><joint name="a"/><geom size=".05"/></body>
  <body pos="-.3 0 0"><joint name="b"/><geom size=".05"/></body>
  <body pos="0 .3 0"><joint name="c"/><geom size=".05"/></body>
</body></worldbody>
<actuator><position joint="a" kp="5"/><position joint="b" kp="5"/><motor joint="c"/></actuator>
<keyframe>
  <key name="home" qpos="1 0 .5 1 0 0 0 .1 .2 .3" qvel="2 0 0 0 0 1 4 5 6" ctrl=".15 .25 7"/>
  <key name="pose" qpos="1 0 .5 1 0 0 0 .1 .2 .3"/>
  <key name="inputs" ctrl="1 2 3"/>
</keyframe></mujoco>"""
HALF = math.sqrt(0.5)
TURNED = {"pos": (0, 0, 2), "quat": (HALF, 0, 0, HALF)}


def second_of_two(**settings):
    entities = {"first": EntityCfg(ROBOT), "robot": EntityCfg(ROBOT, **TURNED, **settings)}
    return Scene(SceneCfg(entities), num_envs=2, threads=1)


@pytest.mark.parametrize(
    ("settings", "root", "joints", "ctrl"),
    [
        ({"keyframe": "home"}, [0, 1, 2.5], [0.1, 0.2, 0.3], [0.15, 0.25, 7]),
        ({"keyframe": "pose"}, [0, 1, 2.5], [0.1, 0.2, 0.3], [0.1, 0.2, 0]),
        ({"keyframe": "inputs"}, [0, 0, 3], [0, 0, 0], [1, 2, 3]),
        ({"keyframe": "home", "joint_pos": {"b": 0}}, [0, 1, 2.5], [0.1, 0, 0.3], [0.15, 0, 7]),
        (
            {"keyframe": "home", "servos": {"a": Servo(kp=9)}},
            [0, 1, 2.5],
            [0.1, 0.2, 0.3],
            [0.1, 0.25, 7],
        ),
    ],
)
def test_a_keyframe_is_the_default_of_its_entity_alone(settings, root, joints, ctrl):
    scene = second_of_two(**settings)
    close(scene["robot"].root.pos_w[1], root)
    close(scene["robot"].root.quat_w[1], TURNED["quat"])
    close(scene["robot"].joints().default_pos, joints)
    close(scene.backend.control.ctrl[1], [0, 0, 0, *ctrl])
    close(scene["first"].root.pos_w[1], [0, 0, 1])
    close(scene.state.qvel, 0)


def test_a_base_that_is_set_free_starts_where_the_entity_stands():
    arm = """<mujoco><worldbody><body pos="1 0 0"><geom size=".1"/>
      <body><joint name="a"/><geom size=".1"/></body></body></worldbody>
      <keyframe><key name="home" qpos=".4"/></keyframe></mujoco>"""
    scene = Scene(SceneCfg({"arm": EntityCfg(arm, **TURNED, floating=True, keyframe="home")}))
    close(scene.state.qpos[0], [0, 1, 2, *TURNED["quat"], 0.4])


def test_writing_a_keyframe_changes_the_masked_envs():
    scene = second_of_two()
    home = scene["robot"].keyframe("home")
    close(home.joint_pos, [0.1, 0.2, 0.3])
    home.write(torch.tensor([False, True]))
    close(scene["robot"].root.pos_w, [[0, 0, 3], [0, 1, 2.5]])
    close(scene["robot"].root.lin_vel_w, [[0, 0, 0], [0, 2, 0]])
    close(scene["robot"].joints().vel, [[0, 0, 0], [4, 5, 6]])
    close(scene.backend.control.ctrl[:, 3:], [[0, 0, 0], [0.15, 0.25, 7]])


def test_the_event_resets_to_a_keyframe():
    event = EventTerm(mdp.reset_to_keyframe, params={"entity": "robot", "keyframe": "home"})
    cfg = config(events={"home": event})
    cfg.scene.entities["robot"] = EntityCfg(ROBOT, pos=(5, 0, 0))
    close(started(cfg).scene["robot"].root.pos_w, [[6, 0, 0.5]] * 3)


def test_a_wrong_keyframe_lists_the_right_ones():
    with pytest.raises(UserError, match=r"entity 'robot'.*'hom'.*home"):
        second_of_two(keyframe="hom")


def test_from_model_takes_the_options_of_the_file():
    sim = SimCfg.from_model('<mujoco><option timestep=".001"/></mujoco>', impratio=3)
    assert (sim.dt, sim.integrator, sim.impratio) == (0.001, "euler", 3)
