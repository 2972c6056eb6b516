import copy

import mujoco
import numpy as np
import pytest
import torch

from core.scenes import ROBOT, STIFF, TOY, config, observing, started
from unilab_core import UserError, mdp
from unilab_core.managers import ActionTerm, EventTerm, ObservationTerm, RewardTerm
from unilab_core.sim import Backend, EntityCfg, ModelWarning, Scene, SceneCfg, Servo, SimCfg
from unilab_core.sim.backends.mujoco import MujocoBackend

X = {**ROBOT, "joints": "x"}
SERVOED = {"move": ActionTerm(mdp.JointPositionAction, {**ROBOT, "scale": 0.1})}


def close(actual, expected, atol=1e-4):
    expected = torch.as_tensor(expected).float().expand_as(actual)
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)


def after_resets(events, servo=None, **changes):
    terms = {f"e{i}": EventTerm(func, params) for i, (func, params) in enumerate(events)}
    env = started(config(servo, events=terms, **changes))
    env.reset()
    return env


@pytest.mark.parametrize(
    ("event", "params", "speed"),
    [
        (mdp.randomize_armature, {"add": (3, 3)}, 0.02 * 10 / (2 + 3)),
        (mdp.randomize_friction_loss, {"add": (4, 4)}, 0.02 * (10 - 4) / 2),
        (mdp.randomize_damping, {"add": (400, 400)}, 10 / 400 * (1 - 0.5**4)),
        (mdp.randomize_damping, {"add": (-5, -5)}, 0.02 * 10 / 2),
    ],
)
def test_a_joints_value_slows_a_push_of_ten_newtons(event, params, speed):
    env = after_resets([(event, X | params)])
    env.step(torch.ones(3, 2))
    close(env.scene["gantry"].joints().vel, [speed, 0.2])


def test_inertia_multiplies_with_mass():
    env = after_resets(
        [
            (mdp.randomize_inertia, {**TOY, "scale": (3, 3)}),
            (mdp.randomize_mass, {**TOY, "scale": (2, 2)}),
            (mdp.reset_root, {**TOY, "z": (5, 5)}),
        ]
    )
    ball = env.scene["ball"].bodies()
    ball.set_wrench_w(torch.tensor([1.0, 0, 0]), torch.tensor([0, 0, 0.1]))
    env.scene.step(4)
    close(ball.com_vel_w[:, 0, [0, 5]], [0.02 / 2, 0.02 * 0.1 / (6 * 0.004)])


def test_a_ball_whose_centre_of_mass_is_moved_rolls_towards_it():
    env = after_resets([(mdp.randomize_com, {**TOY, "x": (0.02, 0.05)})])
    env.scene.step(30)
    ball = env.scene["ball"]
    assert (ball.root.lin_vel_w[:, 0] > 0.1).all()
    assert len(ball.root.lin_vel_w[:, 0].unique()) == 3
    close(ball.bodies().lin_vel_w[:, 0], ball.root.lin_vel_w)


@pytest.mark.parametrize(("limit", "force"), [(None, 0.5 * 3 * 100 * 0.1), (8.0, 0.5 * 8)])
def test_strength_scales_the_force_after_its_gains_and_its_limit(limit, force):
    events = [
        (mdp.randomize_motor_strength, {**X, "scale": (0.5, 0.5)}),
        (mdp.randomize_gains, {**X, "kp": (3, 3)}),
    ]
    env = after_resets(events, Servo(kp=100, effort_limit=limit))
    joint = env.scene["gantry"].joints("x")
    joint.set_ctrl(torch.tensor(0.1))
    env.scene.step(1)
    close(joint.vel, 0.005 * force / 2)


def test_a_biased_encoder_misleads_the_servo_and_the_actor_but_no_reward():
    env = after_resets(
        [(mdp.randomize_encoder_bias, {**X, "bias": (0.03, 0.03)})],
        STIFF,
        actions=SERVOED,
        observations=observing(
            read=ObservationTerm(mdp.joint_pos, ROBOT),
            true=ObservationTerm(mdp.joint_pos, {**ROBOT, "biased": False}),
        ),
        rewards={"off": RewardTerm(mdp.joint_deviation, ROBOT, weight=1.0)},
    )
    close(env.state.obs["actor"], [0.03, 0, 0, 0])
    for _ in range(40):
        env.step(torch.ones(3, 2))
    close(env.state.obs["actor"], [0.1, 0.1, 0.07, 0.1])
    close(env.runtime.rewards.values[0], 0.07**2 + 0.1**2)
    gantry = env.scene["gantry"]
    assert not mdp.joint_beyond(env.runtime, gantry, gantry.joints("x"), 0.08).any()


def test_a_larger_ball_rests_higher_and_a_reset_changes_its_own_env_alone():
    params = {**TOY, "field": "geom_size", "scale": (1.5, 3)}
    env = after_resets([(mdp.randomize_field, params), (mdp.reset_root, {**TOY, "z": (0.2, 0.2)})])
    radius = env.scene["ball"].field("geom_size", columns=0)
    before = radius.values[:, 0, 0]
    env.reset([1])
    assert (radius.values[:, 0, 0] != before).tolist() == [False, True, False]
    assert ((radius.values >= 0.15) & (radius.values <= 0.3)).all()
    env.scene.step(150)
    close(env.scene["ball"].root.pos_w[:, 2], radius.values[:, 0, 0], 1e-3)


def test_each_env_may_have_its_own_gravity():
    params = {**TOY, "field": "opt.gravity", "value": (-2, -2), "columns": 2}
    env = after_resets([(mdp.randomize_field, params), (mdp.reset_root, {**TOY, "z": (5, 5)})])
    env.scene.step(10)
    close(env.scene["ball"].root.lin_vel_w, [0, 0, -0.1])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"field": "geom_sise", "add": (0, 1)}, "Did you mean 'geom_size'.*dof_armature"),
        ({"field": "geom_type", "add": (0, 1)}, "cannot vary.*'geom_type'"),
        ({"field": "geom_size"}, "exactly one of"),
        ({"field": "geom_size", "add": (0, 1), "scale": (1, 2)}, "exactly one of"),
        ({"field": "geom_size", "add": 1}, "add must be a range"),
        ({"field": "geom_size", "add": (0, 1), "columns": 3}, "columns 0 to 2"),
        ({"field": "geom_size", "add": (0, 1), "names": "bal"}, "Choices: ball"),
        ({"field": "body_mass", "add": (-1.5, 1)}, "cannot be negative"),
        ({"field": "geom_friction", "value": (-1, 1)}, "cannot be negative"),
        ({"field": "site_pos", "add": (0, 1)}, "needs a named site"),
        ({"field": "body_pos", "add": (0, 1)}, "it is free"),
        ({"field": "opt.wind", "add": (0, 1), "names": "ball"}, "takes no names"),
    ],
)
def test_a_mistaken_field_is_refused_when_the_environment_is_built(params, message):
    with pytest.raises(UserError, match=f"events.e0: .*{message}"):
        after_resets([(mdp.randomize_field, TOY | params)])


def test_scaling_a_zero_gets_a_warning():
    with pytest.warns(ModelWarning, match="dof_damping is 0 in the model"):
        after_resets([(mdp.randomize_damping, {**ROBOT, "scale": (0.5, 2)})])


def test_a_backend_without_fields_refuses_them_by_name(monkeypatch):
    for name in ("variable_fields", "varies_shapes", "apply_fields"):
        monkeypatch.setattr(MujocoBackend, name, getattr(Backend, name))
    with pytest.raises(UserError, match=r"MujocoBackend cannot vary.*'body_ipos'"):
        after_resets([(mdp.randomize_com, TOY)])
    with pytest.raises(UserError, match=r"MujocoBackend cannot vary.*'body_mass'"):
        after_resets([(mdp.randomize_mass, {**ROBOT, "scale": (2, 2)})])


STACK = """
<mujoco><worldbody>
  <body name="table"><geom size=".05" pos="-.3 0 0"/><geom size=".05" pos=".3 0 0"/></body>
  <body name="bar" pos="0 0 .3"><joint type="slide" axis="0 0 1"/>
    <geom name="left" size=".05" pos="-.3 0 0"/><geom name="right" size=".05" pos=".3 0 0"/>
</body></worldbody></mujoco>"""


@pytest.mark.parametrize(
    ("field", "part", "column", "value", "height"),
    [
        ("geom_size", "left", 0, 0.2, 0.25),
        ("geom_pos", "left", 2, -0.15, 0.25),
        ("body_ipos", "bar", 1, 0.4, 0.1),
    ],
)
def test_collision_bounds_follow_a_field(field, part, column, value, height):
    scene = Scene(SceneCfg({"it": EntityCfg(STACK)}), num_envs=2, threads=1)
    scene["it"].field(field, part, column).write(torch.tensor(value), torch.tensor([False, True]))
    scene.step(150)
    close(scene["it"].bodies("bar").pos_w[:, 0, 2], [0.1, height], 1e-3)


EVERYTHING = """
<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1"/>
  <body name="a" pos="0 0 .09"><joint name="a" range="-9 9" actuatorfrcrange="-1 1"/>
    <geom name="a" size=".1" pos=".1 0 0"/><site name="a"/>
    <body name="b" pos=".3 0 .1"><joint name="b" range="-9 9" actuatorfrcrange="-1 1"/>
      <geom size=".1"/></body></body></worldbody>
  <tendon><fixed name="t"><joint joint="a" coef="1"/></fixed></tendon>
  <equality><joint name="e" joint1="a" joint2="b"/></equality>
  <contact><pair name="p" geom1="floor" geom2="a"/></contact>
  <actuator><position joint="a" forcerange="-1 1"/></actuator>
</mujoco>"""


@pytest.mark.parametrize("name", MujocoBackend.variable_fields)
def test_every_listed_field_reaches_its_own_env_and_acts_as_in_mujoco(name):
    scene = Scene(SceneCfg({"it": EntityCfg(EVERYTHING)}), SimCfg(), num_envs=2, threads=1)
    field = scene["it"].field(name)
    field.write(0.9 * field.nominal + 0.01, torch.tensor([False, True]))
    scene.step(10)
    edited = copy.copy(scene.model)
    owner, attribute = (edited.opt, name[4:]) if name.startswith("opt.") else (edited, name)
    values = np.array(getattr(owner, attribute))
    # The world body is not the entity's, and `field` leaves it out.
    own = values[1:] if name.startswith("body_") else values
    own[...] = 0.9 * own + 0.01
    setattr(owner, attribute, values)
    # Not every field changes this scene's motion, so check what the engine holds too.
    held = scene.backend._batch.expand(name)  # noqa: SLF001
    close(torch.tensor(held[1]).float().flatten(), values.flatten())
    for env, model in enumerate([scene.model, edited]):
        data = mujoco.MjData(model)
        mujoco.mj_setConst(model, data)
        mujoco.mj_resetData(model, data)
        mujoco.mj_step(model, data, 10)
        close(scene.state.qvel[env], data.qvel)
