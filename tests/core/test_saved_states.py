"""What planners use: saved states, stepping some envs, and a ball joint's spring."""

import math

import mujoco
import pytest
import torch

from core.scenes import BALL, GANTRY, GROUND, STIFF
from support import close
from unilab_core import UserError
from unilab_core.sim import (
    Backend,
    BackendSpec,
    ContactSensorCfg,
    EntityCfg,
    Scene,
    SceneCfg,
    SimCfg,
)

KNOB = """
<mujoco><worldbody><body name="knob" pos="0 0 2"><joint name="knob" type="ball" damping=".02"/>
  <geom size=".1" mass="1"/>
</body></worldbody></mujoco>"""
DT, INERTIA = 0.005, 0.4 * 1 * 0.1**2


def envs(*indices):
    return torch.tensor(indices, dtype=torch.long)


def about_z(angles):
    halves = torch.tensor(angles)[:, None, None] / 2
    return torch.cat([halves.cos(), 0 * halves, 0 * halves, halves.sin()], -1)


def busy(**sensors):
    """Each of three envs has its own skidding ball, servo targets, spring and torque."""
    entities = {
        "ground": EntityCfg(GROUND),
        "ball": EntityCfg(BALL),
        "gantry": EntityCfg(GANTRY, servos={"*": STIFF}),
        "knob": EntityCfg(KNOB),
    }
    scene = Scene(SceneCfg(entities, sensors), SimCfg(dt=DT), num_envs=3, threads=1)
    own, knob = torch.tensor([[1.0], [2.0], [3.0]]), scene["knob"].ball_joints()
    knob.set_stiffness(0.5)
    knob.set_spring_quat(about_z([0.1, 0.2, 0.3]))
    knob.set_torque_b(0.01 * own[..., None].expand(3, 1, 3))
    scene["ball"].root.write_vel_w(own * torch.tensor([1.0, 0, 0]), torch.tensor([3.0, 0, 1]))
    scene["gantry"].actuators().set_ctrl(0.1 * own.expand(3, 2))
    scene.step(7)
    return scene


def snapshot(scene):
    bodies = scene["ball"].bodies()
    readings = scene.state.qpos, scene.state.qvel, scene.backend.control.ctrl
    return torch.cat([*readings, bodies.pos_w[:, 0], bodies.lin_vel_w[:, 0]], 1)


def test_a_restored_state_repeats_its_steps_bit_for_bit_in_any_env():
    scene = busy()
    saved, before = scene.save(envs(1)), snapshot(scene)
    scene.step(20)
    after = snapshot(scene)
    assert not torch.equal(after[0], after[1])
    scene.restore(envs(2, 0), saved.expand(2, -1))
    assert torch.equal(snapshot(scene), torch.stack([before[1], after[1], before[1]]))
    scene.step(20)
    assert torch.equal(snapshot(scene)[[0, 2]], after[[1, 1]])


def test_a_saved_state_has_the_writes_that_no_step_has_seen():
    scene = busy()
    scene["ball"].root.write_pose_w(torch.tensor([0, 0, 1.0]), torch.tensor([1.0, 0, 0, 0]))
    scene["gantry"].actuators().set_ctrl(torch.full((3, 2), 0.7))
    saved = scene.save(envs(0))
    scene.reset()
    scene.restore(envs(1), saved)
    close(scene["ball"].bodies().pos_w[:, 0, 2], [0.1, 1, 0.1])
    close(scene["gantry"].actuators().ctrl[:, 0], [0, 0.7, 0])


def test_stepping_some_envs_leaves_the_others_as_they_are():
    scene, whole = busy(), busy()
    before = snapshot(scene)
    scene.step_only(envs(), 5)
    scene.step_only(envs(2, 0), 5)
    whole.step(5)
    assert torch.equal(snapshot(scene)[1], before[1])
    assert torch.equal(snapshot(scene)[[0, 2]], snapshot(whole)[[0, 2]])
    scene.step_only(envs(1), 5)
    assert torch.equal(snapshot(scene), snapshot(whole))


def test_an_accumulating_sensor_needs_all_envs_to_step():
    with pytest.raises(UserError, match="accumulating sensor"):
        busy(brief=ContactSensorCfg("ball", accumulate=True)).step_only(envs(0))


def test_a_ball_joints_spring_turns_it_to_each_envs_target():
    scene = Scene(SceneCfg({"knob": EntityCfg(KNOB)}), SimCfg(dt=DT), num_envs=2, threads=1)
    knob = scene["knob"].ball_joints()
    knob.set_stiffness(0.5)
    knob.set_spring_quat(about_z([0.3, -1.0]))
    scene.step()
    # The damping is integrated implicitly, which adds to the inertia.
    per_radian = 0.5 * DT / (INERTIA + 0.02 * DT)
    close(knob.ang_vel_b[:, 0], [[0, 0, 0.3 * per_radian], [0, 0, -per_radian]])
    knob.set_torque_b(torch.tensor([0, 0, 0.05]).expand(2, 1, 3))
    scene.step(math.ceil(5 / DT))
    close(knob.quat, about_z([0.3 + 0.05 / 0.5, -1 + 0.05 / 0.5]), 1e-4)


def test_a_backend_without_them_refuses_by_name():
    class Plain(Backend):
        step = commit = clear = None

    mjspec = mujoco.MjSpec.from_string(KNOB)
    arguments = mjspec, mjspec.compile(), [], SimCfg(), 1
    backend = Plain(BackendSpec(*arguments), torch.device("cpu"), {1: 0})
    sensing = BackendSpec(*arguments, penetration_pairs=[(1, 1)])
    for message, call in {
        "cannot save": lambda: backend.save(envs(0)),
        "cannot restore": lambda: backend.restore(envs(0), torch.zeros(1, 1)),
        "steps all envs at once": lambda: backend.step_only(envs(0), 1),
        "cannot move a joint's spring": backend.spring_positions,
        "has no penetration sensor": lambda: Plain(sensing, torch.device("cpu"), {1: 0}),
    }.items():
        with pytest.raises(UserError, match=f"Plain {message}"):
            call()
