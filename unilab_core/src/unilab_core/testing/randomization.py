"""The suite for per-env model fields and torque-speed curves, checked against plain MuJoCo."""

import copy
from collections.abc import Iterator
from contextlib import closing
from typing import ClassVar

import mujoco
import numpy as np
import pytest
import torch

from unilab_core.errors import UserError
from unilab_core.sim.model.cfg import EntityCfg, SceneCfg, Servo, SimCfg
from unilab_core.sim.model.compose import compose
from unilab_core.sim.scene import Scene
from unilab_core.testing.dynamics import assert_close, env_mask

_GROUND = (
    '<mujoco><worldbody><geom type="plane" size="0 0 1" friction="0.01 0 0"/></worldbody></mujoco>'
)
_BALL = """
<mujoco><worldbody><body name="ball" pos="0 0 0.1" {simple}>
  <freejoint/><geom name="ball" size="0.1" mass="1" friction="0.3 0.02 0.001" condim="4"/>
</body></worldbody></mujoco>"""
_ARM = """
<mujoco>
  <compiler angle="radian"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody><body name="upper" euler="0.3 0.2 0.1">
    <joint name="shoulder" axis="0 1 0" damping="0.2" stiffness="1" actuatorfrcrange="-3 3"/>
    <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
    <body name="lower" pos="0.3 0 0">
      <joint name="elbow" axis="1 0 1" armature="0.01"/>
      <inertial pos="0.05 0.01 0" quat="0.8 0.2 0.4 0.4" mass="0.4" diaginertia="0.01 0.014 0.02"/>
  </body></body></worldbody>
</mujoco>"""
_ROTOR = """
<mujoco>
  <worldbody><body name="rotor">
    <joint name="axle" axis="0 0 1"/><inertial pos="0 0 0" mass="1" diaginertia="0.1 0.1 0.1"/>
  </body></worldbody>
  <actuator><motor joint="axle" gear="-2" forcerange="-2 2"/></actuator>
</mujoco>"""
_SIM, _NUM_ENVS, _ARM_TARGETS = SimCfg(dt=0.005), 2, [0.6, -0.5]
_BALL_VELOCITY = [1.0, 0.3, 0.0, 2.0, -1.0, 6.0]

# For each field: the entity, its part, the column, and the value that one env gets.
_EDITS = {
    "actuator_biasprm": ("arm", "elbow", 0, 9.0),
    "actuator_forcerange": ("arm", "elbow", 0, -0.5),
    "actuator_gainprm": ("arm", "elbow", 0, 2.0),
    "body_gravcomp": ("arm", "upper", 0, 1.0),
    "body_inertia": ("arm", "lower", 1, 0.028),
    "body_ipos": ("ball", "ball", 0, 0.04),
    "body_mass": ("arm", "lower", 0, 1.0),
    "dof_armature": ("arm", "shoulder", 0, 0.1),
    "dof_damping": ("arm", "elbow", 0, 0.5),
    "dof_frictionloss": ("arm", "elbow", 0, 0.7),
    "geom_friction": ("ball", "ball", 0, 0.1),
    "geom_size": ("ball", "ball", 0, 0.07),
    "geom_solimp": ("ball", "ball", 0, 0.05),
    "geom_solref": ("ball", "ball", 0, 0.2),
    "jnt_actfrcrange": ("arm", "shoulder", None, [-1.0, 1.0]),
    "jnt_stiffness": ("arm", "shoulder", 0, 9.0),
    "opt.gravity": ("arm", None, 2, -3.0),
}


def _scene_cfg(simple: str = "") -> SceneCfg:
    servos = {"shoulder": Servo(20, 0.5), "elbow": Servo(20, 0.2, effort_limit=2)}
    return SceneCfg(
        {
            "ground": EntityCfg(_GROUND),
            "arm": EntityCfg(_ARM, pos=(2, 0, 1), servos=servos),
            "ball": EntityCfg(_BALL.format(simple=simple)),
            "rotor": EntityCfg(_ROTOR, velocity_limits={"axle": 5.0}),
        }
    )


def _plain_model() -> mujoco.MjModel:
    """Compile the reference model. Only a body that is not simple can move its centre of mass."""
    return compose(_scene_cfg('simple="false"'), _SIM)[1]


def _edit(model: mujoco.MjModel, field: str) -> None:
    entity, part, column, value = _EDITS[field]
    if field == "opt.gravity":
        model.opt.gravity[column] = value
        return
    kind = field.partition("_")[0]
    row = getattr(model, kind if kind in ("body", "geom") else "joint")(f"{entity}/{part}").id
    if kind == "dof":
        row = model.jnt_dofadr[row]
    elif kind == "actuator":
        row = model.actuator_trnid[:, 0].tolist().index(row)
    values = getattr(model, field)
    values.reshape(len(values), -1)[row, slice(None) if column is None else column] = value


def _run_plain(model: mujoco.MjModel) -> mujoco.MjData:
    mujoco.mj_setConst(model, mujoco.MjData(model))
    data = mujoco.MjData(model)
    data.ctrl[:2], data.qvel[2:8] = _ARM_TARGETS, _BALL_VELOCITY
    mujoco.mj_step(model, data, 20)
    return data


def _assert_moves_as(scene: Scene, *models: mujoco.MjModel) -> None:
    """Compare each env with its own plain model. They must differ enough to show a mix-up."""
    scene.reset()
    scene["arm"].joints().set_ctrl(torch.tensor(_ARM_TARGETS))
    ball = scene["ball"]
    ball.root.write_vel_w(*torch.tensor(_BALL_VELOCITY).split(3))
    scene.step(20)
    expected = [_run_plain(model) for model in models]
    assert np.abs(expected[0].qvel - expected[1].qvel).max() > 0.02
    assert_close(scene.state.qpos, [data.qpos for data in expected])
    assert_close(scene.state.qvel, [data.qvel for data in expected], 5e-3)
    assert_close(ball.bodies().lin_vel_w[:, 0], [data.qvel[2:5] for data in expected], 5e-3)


class RandomizationConformance:
    """The suite for a backend that has `variable_fields` and `limit_speeds`.

    Subclass it under a name that pytest collects, and set `backend`.
    """

    backend: ClassVar[str]
    """The backend's registered name."""

    @pytest.fixture
    def varied_scene(self) -> Iterator[Scene]:
        """The suite's scene after one step, so that the backend has filled its caches."""
        with closing(Scene(_scene_cfg(), _SIM, _NUM_ENVS, self.backend)) as scene:
            scene.step(1)
            yield scene

    def test_each_field_acts_as_in_mujoco_or_is_refused(self, varied_scene: Scene) -> None:
        scene = varied_scene
        for name, (entity, part, column, value) in _EDITS.items():
            if name not in scene.backend.variable_fields:
                with pytest.raises(UserError, match=name):
                    scene[entity].field(name, part, column)
                continue
            field, edited = scene[entity].field(name, part, column), _plain_model()
            _edit(edited, name)
            field.write(torch.tensor(value), env_mask(scene, 1))
            try:
                _assert_moves_as(scene, _plain_model(), edited)
            except AssertionError as error:
                error.add_note(f"The field was {name}.")
                raise
            field.write(field.nominal)

    def test_mass_inertia_gains_and_strength_multiply(self, varied_scene: Scene) -> None:
        scene, arm, second = varied_scene, varied_scene["arm"], env_mask(varied_scene, 1)
        arm.bodies("lower").scale_mass(torch.tensor(2.0), second)
        scene.step(1)
        inertia = arm.field("body_inertia", "lower")
        for _ in range(2):
            inertia.write(1.5 * inertia.nominal, second)
            arm.joints().scale_strength(torch.tensor(0.5), second)
            scene.step(1)
            arm.joints().scale_gains(torch.tensor(0.4), torch.tensor(3.0), second)
        plain = _plain_model()
        edited = copy.copy(plain)
        edited.body("arm/lower").mass *= 2
        edited.body("arm/lower").inertia *= 3
        edited.actuator_gainprm[:2, 0] = 4
        edited.actuator_biasprm[:2, 1:3] = [[-4, -0.75], [-4, -0.3]]
        edited.actuator_forcerange[1], edited.jnt_actfrcrange[0] = [-1, 1], [-1.5, 1.5]
        _assert_moves_as(scene, plain, edited)

    def test_moving_a_centre_of_mass_in_flight_keeps_the_state(self, varied_scene: Scene) -> None:
        scene, ball = varied_scene, varied_scene["ball"]
        ball.root.write_pose_w(torch.tensor([0, 0, 5.0]), ball.root.default_quat_w)
        ball.root.write_vel_w(*torch.tensor(_BALL_VELOCITY).split(3))
        scene.step(2)
        qpos, qvel = (t.cpu().numpy().copy() for t in (scene.state.qpos, scene.state.qvel))
        ball.field("body_ipos", columns=0).write(torch.tensor(0.04), env_mask(scene, 1))
        scene.step(10)
        edited = _plain_model()
        _edit(edited, "body_ipos")
        mujoco.mj_setConst(edited, mujoco.MjData(edited))
        for env, model in enumerate([_plain_model(), edited]):
            data = mujoco.MjData(model)
            data.qpos, data.qvel = qpos[env], qvel[env]
            mujoco.mj_step(model, data, 10)
            assert_close(scene.state.qpos[env], data.qpos)
            assert_close(scene.state.qvel[env], data.qvel, 5e-3)

    def test_torque_falls_with_speed_at_every_substep(self, varied_scene: Scene) -> None:
        """At stall, 4 N·m add 0.2 rad/s in a substep: 4% of what is missing of 5 rad/s."""
        scene, axle = varied_scene, varied_scene["rotor"].joints()
        axle.scale_strength(torch.tensor(0.5), env_mask(scene, 1))
        gained = np.array([0.2, 0.1])
        for sign in (1, -1):
            for start, end in (
                (0.0, 5 - 5 * (1 - gained / 5) ** 10),
                (6.0, np.array([6.0, 6.0])),
                (-4.0, -4 + 10 * gained),
            ):
                axle.write_vel(torch.tensor(sign * start))
                axle.set_ctrl(torch.tensor(-sign * 100.0))
                scene.step(10)
                assert_close(axle.vel[:, 0], sign * end)
