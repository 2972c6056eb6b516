"""Servos, joint actions and randomisation do what they say on any model, or say why not."""

import math

import pytest
import torch

from core.scenes import observing, started
from support import BACKENDS, close
from unilab_core import ManagerEnvCfg, UserError, mdp
from unilab_core.managers import ActionTerm, EventTerm, ObservationTerm
from unilab_core.sim import EntityCfg, ModelWarning, Scene, SceneCfg, Servo

pytestmark = pytest.mark.filterwarnings("error::unilab_core.sim.ModelWarning")
LINKS = """<mujoco><compiler angle="radian"/>{}<worldbody>
<body><joint name="knee" axis="0 0 1" range="-2 2" limited="true"/>
  <geom name="shin" size=".05" pos=".2 0 0"/></body>
<body pos="1 0 0"><joint name="elbow" axis="0 0 1"/>
  <geom name="arm" size=".05" pos=".2 0 0"/></body>
</worldbody></mujoco>"""
SERVO, ROBOT = Servo(kp=50, kd=2), {"entity": "robot"}
TENDON = '<tendon><fixed name="t"><joint joint="elbow" coef="2"/></fixed></tendon>'


def scene_cfg(extra="", **entity):
    return SceneCfg({"robot": EntityCfg(LINKS.format(extra), **entity)})


def actuators(*elements):
    return f"<actuator>{''.join(f'<{element}/>' for element in elements)}</actuator>"


def env_of(scene, action=mdp.JointPositionAction, events=None, **params):
    return started(
        ManagerEnvCfg(
            scene=scene,
            substeps=400,
            actions={
                "legs": ActionTerm(action, {**ROBOT, "joints": "knee", "scale": 0.5} | params)
            },
            observations=observing(pos=ObservationTerm(mdp.joint_pos, ROBOT)),
            events=events or {},
        ),
        num_envs=1,
    )


def after_full_action(env):
    env.step(torch.ones(1, 1))
    return env.scene["robot"].joints()


HOSTILE = [
    '<default><motor ctrlrange="-.4 .4" gear="50" forcerange="-.001 .001"/></default>',
    '<default><general dyntype="integrator" gaintype="affine" gainprm="1 2 3"/></default>',
    actuators('motor joint="knee" gear="100" ctrlrange="-1 1"', 'velocity joint="knee"'),
    '<compiler autolimits="false"/>',
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("extra", HOSTILE)
def test_a_servo_takes_a_position_whatever_the_model_says(extra, backend):
    scene = Scene(scene_cfg(extra, servos={"knee": Servo(50, 2, 20)}), backend=backend)
    knee = scene["robot"].joints("knee")
    knee.set_ctrl(torch.tensor(1.5))
    scene.step(200)
    close(knee.pos, [[1.5]], 1e-3)


def test_a_replaced_motor_leaves_its_name_and_its_rotor():
    motor = actuators('motor name="m" joint="knee" gear="3" armature=".1" damping=".2"')
    rest = '<sensor><actuatorfrc actuator="m"/></sensor><keyframe><key ctrl="1"/></keyframe>'
    model = Scene(scene_cfg(motor + rest, servos={"*": SERVO})).model
    assert (model.nu, model.nsensor, model.actuator(0).name) == (2, 1, "robot/m")
    close([model.dof_armature[0], model.dof_damping[0]], [0.9, 1.8])


def test_a_tendon_that_pulls_against_a_servo_gets_a_warning():
    with pytest.warns(ModelWarning, match="tendon 't' still pulls on elbow"):
        Scene(scene_cfg(TENDON + actuators('position tendon="t"'), servos={"*": SERVO}))


@pytest.mark.parametrize("servo", [Servo(-1), Servo(1, math.nan), Servo(1, 1, effort_limit=0)])
def test_an_impossible_servo_is_refused(servo):
    with pytest.raises(UserError, match="servo of 'knee'"):
        Scene(scene_cfg(servos={"knee": servo}))


@pytest.mark.parametrize(
    "elements",
    [
        ['position joint="knee" kp="50" kv="2" gear="2"'],
        ['position jointinparent="knee" kp="50" kv="2" gear="-1" timeconst=".05"'],
        ['general joint="knee" gainprm="5" biastype="affine" biasprm="3 -50 -2"'],
        ['pid joint="elbow" kp="50" kv="2"', 'pid joint="knee" kp="50" kv="2"'],
    ],
)
def test_a_position_action_reaches_default_plus_scale(elements):
    env = env_of(scene_cfg(actuators(*elements), joint_pos={"knee": 0.2}))
    close(after_full_action(env).pos, [[0.7, 0]], 1e-3)


@pytest.mark.parametrize(
    "element", ['velocity kv="2" gear="3"', 'intvelocity kp="50" kv="2" actrange="-9 9" gear="2"']
)
def test_a_velocity_action_reaches_its_scale(element):
    env = env_of(scene_cfg(actuators(f'{element} joint="knee"')), mdp.JointVelocityAction)
    close(after_full_action(env).vel, [[0.5, 0]], 1e-3)


@pytest.mark.parametrize(
    ("action", "element"),
    [
        (mdp.JointPositionAction, "motor"),
        (mdp.JointPositionAction, "velocity"),
        (mdp.JointVelocityAction, "motor"),
        (mdp.JointVelocityAction, "position"),
    ],
)
def test_an_action_refuses_an_actuator_of_another_kind(action, element):
    with pytest.raises(UserError, match=r"actions\.legs: Joint 'knee' needs a .*servos="):
        env_of(scene_cfg(actuators(f'{element} joint="knee"')), action)


def test_a_ctrlrange_gets_a_warning_only_if_it_cuts_inside_the_joints_range():
    env_of(scene_cfg(actuators('position joint="knee" ctrlrange="-2 2"')), scale=3)
    with pytest.warns(ModelWarning, match="ctrlrange .* knee"):
        env_of(scene_cfg(actuators('position joint="knee" ctrlrange="-.4 .4"')))


@pytest.mark.parametrize(
    ("extra", "servoed"),
    [
        ("", "*"),
        (actuators('position joint="elbow" kp="50" kv="2" gear="2"'), "knee"),
        (TENDON + actuators('position tendon="t" kp="20" kv="1"'), "knee"),
    ],
)
def test_a_servo_that_no_action_names_holds_its_default(extra, servoed):
    env = env_of(scene_cfg(extra, joint_pos={"*": 0.7}, servos={servoed: SERVO}))
    for _ in range(2):
        close(after_full_action(env).pos, [[1.2, 0.7]], 1e-3)
        env.reset()


@pytest.mark.parametrize("position", [40, -2.1, math.nan])
def test_a_default_outside_the_range_is_refused(position):
    with pytest.raises(UserError, match=r"'knee'.*-2 to 2"):
        Scene(scene_cfg(joint_pos={"knee": position}))


def test_only_the_last_default_given_to_a_joint_counts():
    scene = Scene(scene_cfg(joint_pos={"*": 40, "knee": 2}))
    close(scene["robot"].joints().pos, [[2, 40]])


@pytest.mark.parametrize("scale", [{"knee": 0.5}, "big", None, [1, 2], math.inf])
def test_a_mistaken_scale_names_its_term(scale):
    with pytest.raises(UserError, match=r"actions\.legs: scale must be"):
        env_of(scene_cfg(), mdp.JointEffortAction, scale=scale)


def test_an_action_on_no_joints_names_its_term():
    with pytest.raises(UserError, match=r"actions\.legs: names no hinge or slide"):
        env_of(scene_cfg(), mdp.JointEffortAction, joints=[])


@pytest.mark.parametrize("scale", [{"low": 1, "high": 2}, 1.2, (1, 2, 3), (-0.2, 0.2)])
def test_a_mistaken_range_names_its_term(scale):
    events = {"mass": EventTerm(mdp.randomize_mass, {**ROBOT, "scale": scale})}
    with pytest.raises(UserError, match=r"events\.mass: scale"):
        env_of(scene_cfg(), mdp.JointEffortAction, events)
