"""The stock terms, and state-feedback actions."""

import math

import mujoco
import numpy as np
import pytest
import torch

from core.scenes import ROBOT, STIFF, TOY, config, started
from support import BACKENDS, close
from unilab_core import mdp
from unilab_core.managers import (
    ActionTerm,
    EventTerm,
    FeedbackAction,
    RewardTerm,
    Term,
    TerminationTerm,
)
from unilab_core.sim import Servo

NOTHING, UPRIGHT = torch.zeros(3, 2), torch.eye(4)[0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_joints_listed_in_reverse_are_driven_and_described_in_that_order(backend):
    move = ActionTerm(mdp.JointPositionAction, {**ROBOT, "joints": ["y", "x"], "scale": [0.1, 0.2]})
    env = started(config(STIFF, actions={"move": move}), backend=backend)
    for _ in range(50):
        env.step(torch.tensor([[1, -1], [-1, 0], [9, 0.5]]))
    close(env.scene["gantry"].joints(["x", "y"]).pos, [[-0.2, 0.6], [0, 0.4], [0.1, 0.6]], 1e-3)
    (described,) = env.describe()["actions"]
    assert (described["joints"], described["offset"]) == (["y", "x"], [0.5, 0])


def test_a_velocity_action_sets_a_speed():
    env = started(
        config(
            Servo(kd=200),
            actions={"go": ActionTerm(mdp.JointVelocityAction, {**ROBOT, "scale": 2})},
        )
    )
    for _ in range(20):
        env.step(torch.tensor([[1, -0.5]] * 3))
    close(env.scene["gantry"].joints().vel, [[2, -1]] * 3, 1e-3)


class Spring(FeedbackAction):
    size = 2

    def __init__(self, runtime):
        self.joints = runtime.scene["gantry"].joints()

    def apply(self, action):
        self.target = action

    def before_substep(self):
        self.joints.set_effort(300 * (self.target - self.joints.pos) - 5 * self.joints.vel)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_feedback_action_matches_a_hand_written_loop(backend):
    env = started(config(actions={"spring": ActionTerm(Spring)}), backend=backend)
    model = env.scene.model
    data = mujoco.MjData(model)
    data.qpos[1] = 0.5
    for target in ([0.3, -0.2], [-0.5, 0.1], [0.0, 0.9]):
        env.step(torch.tensor([target] * 3))
        for _ in range(4):
            data.qfrc_applied[:2] = 300 * (target - data.qpos[:2]) - 5 * data.qvel[:2]
            mujoco.mj_step(model, data)
        close(env.scene["gantry"].joints().pos[1], data.qpos[:2])


def test_without_feedback_a_step_is_one_call_to_the_backend(monkeypatch):
    cfg = config()
    del cfg.scene.sensors["brief"]
    env, calls = started(cfg), []
    monkeypatch.setattr(env.scene.backend, "step", calls.append)
    env.step(NOTHING)
    assert calls == [4]


class TouchesOnce(FeedbackAction):
    """Holds the ball in the air but for the second substep of each step."""

    size = 0

    def __init__(self, runtime):
        self.root = runtime.scene["ball"].root

    def apply(self, action):
        self.heights = iter([1, 0.098, 1, 1])

    def before_substep(self):
        self.root.write_pose_w(torch.tensor([0, 0, next(self.heights)]), UPRIGHT)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_contact_of_one_substep_reaches_rewards_and_terminations(backend):
    cfg = config(
        actions={"hold": ActionTerm(TouchesOnce)},
        rewards={
            s: RewardTerm(mdp.contact_count, {"sensor": s}, weight=1) for s in ("touch", "brief")
        },
        terminations={"hit": TerminationTerm(mdp.any_contact, {"sensor": "brief"})},
    )
    state = started(cfg, backend=backend).step(torch.zeros(3, 0))
    assert state.terminated.all()
    assert [term.tolist() for term in state.info["reward_terms"].values()] == [[0] * 3, [1] * 3]


def drop(env):
    """From the height of a 0.205 s fall, so that ten steps end in the air and the next does not."""
    height = 0.1 + 9.81 / 2 * 0.205**2
    env.scene["ball"].root.write_pose_w(torch.tensor([0, 0, height]), UPRIGHT)


@pytest.mark.parametrize("backend", BACKENDS)
def test_air_time_is_paid_once_at_touchdown(backend):
    air = {"air": RewardTerm(mdp.AirTime, {"sensor": "touch", "target": 0.05}, weight=1)}
    env = started(config(rewards=air), backend=backend)
    drop(env)
    paid = [env.step(NOTHING).info["reward_terms"]["air"][0].item() for _ in range(12)]
    assert paid == pytest.approx([0] * 10 + [0.2 - 0.05, 0])


def test_air_time_is_as_exact_after_minutes_as_at_the_start():
    env = started(config())
    air_time = mdp.AirTime(env.runtime, env.scene.sensor("touch"))
    env.step(NOTHING)
    # After 100 s on the ground, a float32 clock would be out by 3e-5 s over this flight.
    for _ in range(5000):
        air_time()
    drop(env)
    for _ in range(11):
        env.step(NOTHING)
        paid = air_time()
    close(paid, [0.2] * 3, 1e-7)


def test_resetting_one_env_keeps_the_air_time_of_the_others():
    env = started(config(rewards={"air": RewardTerm(mdp.AirTime, {"sensor": "touch"}, weight=1)}))
    drop(env)
    for step in range(11):
        if step == 5:
            env.reset([0])
        paid = env.step(NOTHING).info["reward_terms"]["air"]
    close(paid, [0, 0.2, 0.2])


def test_the_action_rate_is_the_squared_change_and_starts_each_episode_from_zero():
    env = started(config(rewards={"rate": RewardTerm(mdp.action_rate, weight=-1)}))
    env.step(torch.tensor([[0.5, -0.5]] * 3))
    env.reset([2])
    state = env.step(torch.tensor([[0.5, -0.5], [1, 0.5], [1, 0.5]]))
    close(state.info["reward_terms"]["rate"], [0, 0.5**2 + 1**2, 1**2 + 0.5**2])


RANDOMISED = {
    "mass": EventTerm(mdp.randomize_mass, {**TOY, "scale": (0.5, 2)}),
    "friction": EventTerm(mdp.randomize_friction, {**TOY, "friction": (0.2, 0.4)}, when="startup"),
    "gains": EventTerm(mdp.randomize_gains, {**ROBOT, "kp": (0.9, 1.1)}),
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_randomisation_stays_in_range_after_many_resets(backend):
    env = started(config(STIFF, events=RANDOMISED), backend=backend)
    for _ in range(30):
        env.reset()
    for _ in range(25):
        env.step(NOTHING)
    masses = env.scene.sensor("touch").force_w[:, 0, 0, 2] / 9.81
    assert ((masses > 0.5) & (masses < 2)).all()
    assert masses.std() > 0.05
    assert (
        env.scene["gantry"].field("actuator_gainprm", columns=0).values - 2000
    ).abs().max() <= 200


def test_a_seed_fixes_the_start_up_samples():
    a, b, c = (
        started(config(STIFF, events=RANDOMISED), seed).scene["ball"].field("geom_friction").values
        for seed in (1, 1, 2)
    )
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_pushes_come_at_their_interval():
    env = started(
        config(events={"push": EventTerm(mdp.push, {**TOY, "yaw": (1, 1)}, when=(0.06, 0.06))})
    )
    spins = []
    for _ in range(6):
        env.step(NOTHING)
        spins.append(env.scene["ball"].root.ang_vel_w[0, 2].item())
    assert spins == pytest.approx([0, 0, 1, 1, 1, 2], abs=1e-3)


def test_root_terms_are_in_the_roots_frame():
    go = Term(mdp.VelocityCommand, {"forward": (1, 1), "yaw": (0.5, 0.5)})
    runtime = started(config(commands={"go": go})).runtime
    root, nose_down = runtime.scene["ball"].root, torch.tensor([1, 0, 1, 0]) / math.sqrt(2)
    root.write_pose_w(torch.tensor([0, 0, 2.0]), nose_down)
    root.write_vel_w(torch.tensor([0, 0, -0.5]), torch.tensor([1.0, 0, 0]))
    expected = {
        mdp.gravity_b: [1, 0, 0],
        mdp.root_lin_vel_b: [0.5, 0, 0],
        mdp.root_ang_vel_b: [0, 0, 1],
        mdp.root_height: 2,
        mdp.tilt: 1,
    }
    ball, go = runtime.scene["ball"], runtime.commands["go"]
    for term, value in expected.items():
        close(term(runtime, ball)[0], value)
    close(mdp.track_lin_vel(runtime, ball, go), math.exp(-1))
    close(mdp.track_yaw_rate(runtime, ball, go), math.exp(-1))
    assert mdp.tipped_over(runtime, ball, 1.5).all()
    assert not mdp.tipped_over(runtime, ball, 1.6).any()


def test_root_terms_match_mujocos_frame_at_an_oblique_orientation():
    env = started(config())
    root, quat = env.scene["ball"].root, torch.tensor([4.0, 2, -1, 2]) / 5
    linear, angular = torch.tensor([1.0, -2, 3]), torch.tensor([-0.5, 0.7, 0.2])
    root.write_pose_w(torch.tensor([0, 0, 2.0]), quat)
    root.write_vel_w(linear, angular)
    body_to_world = np.zeros((3, 3))
    mujoco.mju_quat2Mat(body_to_world.ravel(), quat.double().numpy())
    in_world = {mdp.gravity_b: [0, 0, -1], mdp.root_lin_vel_b: linear, mdp.root_ang_vel_b: angular}
    for term, vector in in_world.items():
        close(term(env.runtime, env.scene["ball"])[0], body_to_world.T @ np.asarray(vector))


def test_a_gait_lifts_each_foot_in_its_turn_and_a_curriculum_widens_commands():
    commands = {
        "go": Term(mdp.VelocityCommand),
        "gait": Term(mdp.Gait, {"period": 0.2, "offsets": [0.25]}),
    }
    widen = {"w": Term(mdp.widen_command, {"command": "go", "start": 0.2, "steps": 100})}
    env = started(config(commands=commands, curricula=widen))
    runtime, standing = env.runtime, []
    ball, gait = env.scene["ball"], runtime.commands["gait"]
    for _ in range(10):
        env.step(NOTHING)
        lift = (-runtime.commands["gait"].value[:, 1]).clamp_min(0)
        close(
            mdp.feet_height_error(runtime, ball, ball.bodies(), gait, 0.1, clearance=1), lift, 1e-3
        )
        standing.append(mdp.feet_in_step(runtime, env.scene.sensor("touch"), gait))
    assert sum(standing).tolist() == [5] * 3
    for steps, scale in ((50, 0.6), (500, 1)):
        env.update_curriculum(steps)
        assert runtime.commands["go"].scale == pytest.approx(scale)
