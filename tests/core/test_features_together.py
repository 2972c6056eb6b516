"""Sensing, randomisation and actions, where one could undo another."""

import pytest
import torch

from support import BACKENDS, close
from unilab_core import EnvCfg, ManagerBasedEnv, ManagerEnvCfg, mdp
from unilab_core.managers import ActionTerm, EventTerm, ObservationGroup, ObservationTerm
from unilab_core.sim import EntityCfg, SceneCfg, SimCfg

RIG = """
<mujoco>
  <worldbody>
    <body name="puck" pos="0 0 1"><freejoint/><geom size=".1" mass="2"/><site name="imu"/></body>
    <body name="slider" pos="1 0 1">
      <joint name="x" type="slide" axis="1 0 0" range="-1 1"/><geom size=".1" mass="1"/>
    </body>
  </worldbody>
  <actuator><position joint="x" kp="100" kv="20" ctrlrange="-1 1"/></actuator>
  <sensor><framepos name="place" objtype="site" objname="imu"/></sensor>
</mujoco>"""
ON_RIG = {"entity": "rig"}


def rig(action, events, backend="mujoco"):
    terms = {
        "place": ObservationTerm(mdp.sensor, ON_RIG),
        "effort": ObservationTerm(mdp.joint_effort, ON_RIG),
    }
    cfg = ManagerEnvCfg(
        scene=SceneCfg({"rig": EntityCfg(RIG)}),
        sim=SimCfg(gravity=(0, 0, 0)),
        actions={"slide": action},
        events=events,
        observations={"actor": ObservationGroup(terms)},
    )
    return ManagerBasedEnv(cfg, EnvCfg(num_envs=2, backend=backend))


@pytest.mark.parametrize("backend", BACKENDS)
def test_sensors_and_efforts_are_still_read_once_a_centre_of_mass_has_moved(backend):
    moved = {"com": EventTerm(mdp.randomize_com, ON_RIG | {"x": (0.01, 0.02), "bodies": "puck"})}
    with rig(ActionTerm(mdp.JointPositionAction, ON_RIG | {"scale": 0.1}), moved, backend) as env:
        env.reset()
        close(env.step(torch.ones(2, 1))["actor"].cpu(), [[0, 0, 1, 100 * 0.1]] * 2, 1e-3)


def test_a_relative_step_is_delayed_and_does_not_feel_the_encoders_bias():
    biased = {"bias": EventTerm(mdp.randomize_encoder_bias, ON_RIG | {"bias": (0.05, 0.05)})}
    late = ActionTerm(mdp.RelativeJointPositionAction, ON_RIG | {"scale": 0.1}, delay=1)
    with rig(late, biased) as env:
        env.reset()
        efforts = [env.step(torch.full((2, 1), action))["actor"][0, 3] for action in (1.0, 0.0)]
    close(efforts, [0, 100 * 0.1], 1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_site_and_a_geom_move_as_their_body_does_once_its_centre_of_mass_has_moved(backend):
    moved = {"com": EventTerm(mdp.randomize_com, ON_RIG | {"x": (0.03, 0.03), "bodies": "puck"})}
    moved["spin"] = EventTerm(mdp.push, ON_RIG | {"yaw": (5, 5)})
    with rig(ActionTerm(mdp.JointEffortAction, ON_RIG | {"scale": 1}), moved, backend) as env:
        env.reset()
        parts = env.scene["rig"]
        close(parts.sites().ang_vel_w[0, 0].cpu(), [0, 0, 5], 1e-4)
        # Both are at the body's origin, which was left at rest.
        for frames in (parts.sites(), parts.geoms()):
            close(frames.lin_vel_w[:, 0].cpu(), 0, 1e-4)


def test_a_site_is_where_its_own_env_has_it():
    raised = {"field": "site_pos", "columns": 2, "add": (0.05, 0.05)}
    events = {"site": EventTerm(mdp.randomize_field, ON_RIG | raised)}
    with rig(ActionTerm(mdp.JointEffortAction, ON_RIG | {"scale": 1}), events) as env:
        env.reset()
        close(env.scene["rig"].sites().pos_w[:, 0], [[0, 0, 1.05]] * 2)


def test_a_free_joint_is_varied_only_if_it_is_named():
    heavier = {"field": "dof_armature", "add": (1, 1)}
    events = {"armature": EventTerm(mdp.randomize_field, ON_RIG | heavier)}
    with rig(ActionTerm(mdp.JointEffortAction, ON_RIG | {"scale": 1}), events) as env:
        env.reset()
        armatures = env.scene["rig"].field("dof_armature", "*").values
    close(armatures[0].flatten(), [0] * 6 + [1])
