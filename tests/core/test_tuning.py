"""The everyday loop's parts in core: extending, steering, noise, resets, curricula and NaNs."""

import math
import re
import shlex
import tempfile
from dataclasses import replace

import mujoco
import pytest
import torch
from scipy.spatial.transform import Rotation

from core.scenes import GANTRY, ROBOT, TOY, config, observing, started
from support import BACKENDS, close
from unilab_core import ManagerBasedEnv, ManagerRLEnv, Setup, TaskCfg, UserError, make, mdp
from unilab_core.envs import FirstBlowUp, reward_shares
from unilab_core.managers import EventTerm, ObservationTerm, RewardTerm, Term
from unilab_core.sim import EntityCfg, SceneCfg
from unilab_core.tasks import configure, extend, load_task

ZERO = torch.zeros(3, 2)
POSITION = ObservationTerm(mdp.joint_pos, ROBOT)


def test_an_extension_changes_its_own_copy_and_keys_apply_over_it():
    @extend("legged_velocity")
    def lazy(cfg, setup):
        cfg.rewards["size"] = RewardTerm(mdp.action_size, weight=-1)
        del cfg.rewards["slip"], cfg.observations["actor"].terms["gravity"]
        return replace(cfg, episode_seconds=setup.seed)

    keys = {"env.num_envs": 1, "seed": 3, "env.rewards.size.weight": -7}
    with lazy.factory(configure(Setup, "legged_velocity", overrides=keys)) as env:
        assert dict(zip(env.weighted_terms, env.runtime.rewards.weights, strict=True))["size"] == -7
        assert "slip" not in env.weighted_terms
        assert env.max_episode_steps == 150
        with make("legged_velocity", {"env.num_envs": 1}) as base:
            assert "slip" in base.weighted_terms
            assert base.observation_sizes["actor"] == env.observation_sizes["actor"] + 3
    assert lazy.presets == load_task("legged_velocity").presets


def test_an_extension_that_cannot_apply_is_refused():
    with pytest.raises(UserError, match="not written as terms"):
        extend("toy")(lambda cfg, setup: cfg).factory(configure(Setup, "toy"))
    with pytest.raises(UserError, match="return cfg"):
        extend("legged_velocity")(lambda cfg, setup: None).factory(
            configure(Setup, "legged_velocity")
        )
    with pytest.raises(UserError, match="must be a subclass"):
        extend("toy", TaskCfg)


def test_a_steered_command_holds_through_resampling_and_resets_until_it_is_let_go():
    ranges = {"forward": (1, 2), "yaw": (-3, 3), "hold_seconds": (0.02, 0.02)}
    seen = observing(command=ObservationTerm(mdp.command, {"name": "go"}))
    env = started(config(commands={"go": Term(mdp.VelocityCommand, ranges)}, observations=seen))
    assert [slider[1:] for slider in env.sliders()["go"]] == [(0, 2), (0, 0), (-3, 3)]
    env.steer("go", [0.5, 0, -1])
    for state in (env.step(ZERO), env.step(ZERO), env.reset()):
        close(state.obs["actor"], [[0.5, 0, -1]] * 3)
    env.steer("go", None)
    assert (env.step(ZERO).obs["actor"][:, 0] >= 1).all()
    with pytest.raises(UserError, match="has 3 sliders, not 1"):
        env.steer("go", [1])


def test_a_heading_command_turns_the_short_way_and_standing_is_zero():
    ranges = {**TOY, "yaw": (-1, 1), "heading": 1, "standing": 0.25, "hold_seconds": (9, 9)}
    env = started(config(commands={"go": Term(mdp.VelocityCommand, ranges)}), num_envs=200)
    root, command = env.scene["ball"].root, env.runtime.commands["go"]
    standing = ~command.value.any(1)
    assert 30 < standing.sum() < 70
    yaw = torch.zeros(200)
    for _ in range(40):  # Following the command for 8 s must leave nothing to turn.
        yaw = yaw + 0.2 * command.value[:, 2]
        quat = torch.stack([(yaw / 2).cos(), 0 * yaw, 0 * yaw, (yaw / 2).sin()], 1)
        root.write_pose_w(root.pos_w, quat)
        env.step(torch.zeros(200, 2))
    assert command.value[:, 2].abs().max() < 0.01
    assert 3 < yaw.abs().max() <= math.pi
    assert not command.value[standing].any()


def test_gaussian_noise_has_its_deviation_and_clipping_comes_before_the_scale():
    terms = {
        "noisy": replace(POSITION, noise_std=2),
        "cut": replace(POSITION, noise_std=2, clip=(-1, 3), scale=10),
    }
    env = started(config(observations=observing(**terms)), num_envs=4000)
    noisy, cut = env.state.obs["actor"].split(2, 1)
    close([noisy.std(), (noisy.abs() < 2).float().mean()], [2, 0.683], 0.04)
    assert [cut.min(), cut.max()] == [-10, 30]
    assert env.describe()["observations"]["actor"][1]["clip"] == [-1, 3]
    with pytest.raises(UserError, match="clip"):
        started(config(observations=observing(pos=replace(POSITION, clip=(1, -1)))))


def test_a_reset_rolls_pitches_and_throws_the_root():
    angles = {"roll": (0.3, 0.3), "pitch": (-0.2, -0.2), "yaw": (1, 1)}
    speeds = {"lin_vel": [(v, v) for v in (1, 2, 3)], "ang_vel": [(v, v) for v in (4, 5, 6)]}
    env = started(config(events={"throw": EventTerm(mdp.reset_root, TOY | angles | speeds)}))
    root = env.scene["ball"].root
    close(root.quat_w[0], Rotation.from_euler("xyz", [0.3, -0.2, 1]).as_quat(scalar_first=True))
    close([root.lin_vel_w[0], root.ang_vel_w[0]], [[1, 2, 3], [4, 5, 6]])


def test_a_curriculums_value_is_logged_and_only_an_integer_is_a_stage():
    curricula = {
        "level": Term(lambda runtime, steps: steps // 100),
        "width": Term(lambda runtime, steps: steps / 1000),
        "silent": Term(lambda runtime, steps: None),
    }
    env = started(config(curricula=curricula))
    assert env.update_curriculum(250) == (2,)
    log = env.step(ZERO).info["log"]
    assert {tag: log[tag] for tag in log if "Curriculum" in tag} == {
        "Curriculum/level": 2,
        "Curriculum/width": 0.25,
    }


def test_shares_are_weighted_and_signed():
    rewards = {
        "alive": RewardTerm(mdp.alive, weight=8),
        "size": RewardTerm(mdp.action_size, weight=-3),
    }
    env = started(config(rewards=rewards))
    shares = reward_shares(env.step(ZERO + 0.5).info, env.weighted_terms, env.step_dt)
    close([shares["alive"][0], shares["size"][0]], [0.16, -0.03])


def blow_up_y_in_env_2(env):
    env.scene["gantry"].joints().write_vel(torch.tensor([[0, 0], [0, 0], [5, 1e30]]))
    return env.step(ZERO)


def test_a_blow_up_names_its_env_and_joint():
    env, first = started(config()), FirstBlowUp()
    first.record(env.step(ZERO).info)
    first.record(env.step(torch.tensor([[math.nan, 0], [0, 0], [0, 0]])).info)
    assert first.explain(env) == ""
    first.record(blow_up_y_in_env_2(env).info)
    env.scene["gantry"].joints().write_vel(torch.tensor([1e30, 0]))
    first.record(env.step(ZERO).info)
    assert re.search(r"env 2\..* gantry/y, at 1e\+30", first.explain(env))
    with pytest.warns(RuntimeWarning, match=r"env 2\..* gantry/y"):
        blow_up_y_in_env_2(started(config(), env_class=ManagerBasedEnv))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_switch_stops_at_a_nan_and_saves_that_envs_episode(backend, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    root = RewardTerm(lambda runtime: runtime.actions.current[:, 0].sqrt(), weight=1)
    env = started(config(rewards={"root": root}), stop_at_nan=True, backend=backend)
    env.step(ZERO)
    env.reset([1])
    for _ in range(2):
        env.step(torch.tensor([[0, 0], [1, 0], [0, 0]]))
    with pytest.raises(UserError, match=r"Env 1 .* in rewards.root, in step 3") as stop:
        env.step(torch.tensor([[0, 0], [-1, 0], [0, 0]]))
    model = mujoco.MjModel.from_xml_path(shlex.split(str(stop.value).splitlines()[-1])[-1])
    # 10 N on 2 kg, for 20 ms in each step.
    close(model.key_qvel[:, model.joint("gantry/x").dofadr[0]], [0, 0.1, 0.2])


def test_the_switch_names_the_joint_of_a_blow_up(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(UserError, match=r"Env 2 .* in physics.* gantry/y"):
        blow_up_y_in_env_2(started(config(), stop_at_nan=True))


def test_the_costs_of_joint_limits_and_of_acceleration():
    limited = GANTRY.replace('name="x"', 'name="x" range="-1 3"')
    rewards = {
        "limits": RewardTerm(mdp.beyond_soft_limits, ROBOT, weight=-1),
        "acceleration": RewardTerm(mdp.JointAcceleration, ROBOT, weight=-1),
    }
    env = started(replace(config(rewards=rewards), scene=SceneCfg({"gantry": EntityCfg(limited)})))
    env.scene["gantry"].joints().write_pos(torch.tensor([[2.9, 99], [-0.85, 0], [2.7, 0]]))
    close(env.step(ZERO).info["reward_terms"]["limits"], [0.1, 0.05, 0])
    # 10 N on 2 kg, and on 1 kg.
    close(env.step(ZERO + 1).info["reward_terms"]["acceleration"], [125] * 3, 1e-2)
    env.reset([0])
    close(env.step(ZERO + 1).info["reward_terms"]["acceleration"], [0, 125, 125], 1e-2)


@pytest.mark.parametrize("env_class", [ManagerRLEnv, ManagerBasedEnv])
def test_the_switch_stops_at_a_nan_that_a_reset_gives(env_class):
    seen = observing(ratio=ObservationTerm(lambda runtime: 1 / runtime.actions.current))
    with pytest.raises(UserError, match=r"observations.actor.ratio, as it was reset"):
        started(config(observations=seen), env_class=env_class, stop_at_nan=True)
