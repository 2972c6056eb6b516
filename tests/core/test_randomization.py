import pytest
import torch

from core.scenes import ROBOT, STIFF, TOY, config, observing, started
from unilab_core import UserError, mdp
from unilab_core.managers import ActionTerm, EventTerm, ObservationTerm, RewardTerm
from unilab_core.sim import Servo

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
    assert not mdp.joint_beyond(env.runtime, "gantry", 0.08, "x").any()


def test_a_larger_ball_rests_higher_and_a_reset_changes_its_own_world_alone():
    params = {**TOY, "field": "geom_size", "scale": (1.5, 3)}
    env = after_resets([(mdp.randomize_field, params), (mdp.reset_root, {**TOY, "z": (0.2, 0.2)})])
    radius = env.scene["ball"].field("geom_size", columns=0)
    before = radius.values[:, 0, 0]
    env.reset([1])
    assert (radius.values[:, 0, 0] != before).tolist() == [False, True, False]
    assert ((radius.values >= 0.15) & (radius.values <= 0.3)).all()
    env.scene.step(150)
    close(env.scene["ball"].root.pos_w[:, 2], radius.values[:, 0, 0], 1e-3)


def test_each_world_may_have_its_own_gravity():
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
        ({"field": "site_pos", "add": (0, 1)}, "needs a named site"),
        ({"field": "body_pos", "add": (0, 1)}, "it is free"),
        ({"field": "opt.wind", "add": (0, 1), "names": "ball"}, "takes no names"),
    ],
)
def test_a_mistaken_field_is_refused_when_the_environment_is_built(params, message):
    with pytest.raises(UserError, match=f"events.e0: .*{message}"):
        after_resets([(mdp.randomize_field, TOY | params)])
