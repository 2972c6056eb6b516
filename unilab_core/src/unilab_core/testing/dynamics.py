"""The dynamics that every backend must reproduce, checked against plain MuJoCo or arithmetic."""

import copy
import math
import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import Any, ClassVar

import mujoco
import numpy as np
import pytest
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.model.cfg import ContactSensorCfg, EntityCfg, SceneCfg, Servo, SimCfg
from unilab_core.sim.scene import Scene

_NUM_ENVS, _GRAVITY, _UPRIGHT = 3, 9.81, torch.tensor([1.0, 0, 0, 0])

_SIM = SimCfg(dt=0.005)
_BOX_MASS, _BOX_HALF_SIZE = 2.0, 0.1

_GROUND = """
<mujoco><worldbody>
  <geom type="plane" size="0 0 1" friction="0.01"/>
  <body name="shelf" pos="0 -2 0.5"><geom type="box" size="0.3 0.3 0.05" friction="0.01"/></body>
</worldbody></mujoco>"""

_ARM = """
<mujoco>
  <compiler angle="radian"/>
  <default><geom contype="0" conaffinity="0"/><joint damping="0.05"/></default>
  <worldbody><body name="base">
    <geom size="0.05"/>
    <body name="upper" pos="0 0 0.1" euler="0.3 0.2 0.1">
      <joint name="shoulder" axis="0 1 0" ref="0.2"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <body name="bracket" pos="0.3 0 0" euler="0 0 0.7">
        <geom type="box" size="0.02 0.03 0.04"/>
        <body name="lower">
          <joint name="reach" type="slide" axis="1 0 0"/>
          <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
          <body name="hand" pos="0.2 0 0" euler="0.5 0 0.4">
            <joint name="wrist" type="ball" armature="0.01"/>
            <geom type="box" pos="0.03 0.01 0" size="0.05 0.03 0.02"/>
  </body></body></body></body></body></worldbody>
</mujoco>"""

_BOX = f"""
<mujoco><worldbody><body name="box">
  <freejoint/>
  <inertial pos="0.02 -0.01 0.015" quat="0.8 0.2 0.4 0.4" mass="{_BOX_MASS}"
            diaginertia="0.010 0.014 0.019"/>
  <geom name="box" type="box" size="{_BOX_HALF_SIZE} {_BOX_HALF_SIZE} {_BOX_HALF_SIZE}"/>
</body></worldbody></mujoco>"""

_SCENE = SceneCfg(
    entities={
        "ground": EntityCfg(_GROUND),
        "arm": EntityCfg(
            _ARM, pos=(2, 0, 1), servos={"reach": Servo(200, 10), "shoulder": Servo(40, 2)}
        ),
        "box": EntityCfg(_BOX, pos=(0, 0, _BOX_HALF_SIZE)),
    },
    sensors={
        "last": ContactSensorCfg("box"),
        "mean": ContactSensorCfg("box", accumulate=True),
        "on_shelf": ContactSensorCfg("box", other="ground"),
        "shelf": ContactSensorCfg("ground", other="box"),
    },
)
_MACHINE = """
<mujoco>
  <compiler angle="radian"/>
  <default><geom contype="0" conaffinity="0"/><joint damping="0.2" armature="0.01"/></default>
  <worldbody>
    <site name="post" pos="0.1 0.2 1.4"/>
    <geom name="ceiling" type="box" pos="2 0 1.1" size="0.3 0.3 0.1" contype="1"/>
    <body name="carriage" pos="0 0 1" euler="0.1 0.2 0.3">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <joint name="swing" axis="0 1 0" ref="0.2"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <site name="hook" pos="0.2 0 0.03"/>
      <body name="link" pos="0.3 0 0" euler="0 0 0.7">
        <joint name="elbow" axis="0 0.6 0.8" pos="0.02 0 0.01"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
        <body name="hand" pos="0.2 0 0" euler="0.5 0 0.4">
          <joint name="wrist" type="ball" pos="-0.01 0.02 0"/>
          <geom type="box" pos="0.03 0.01 0" size="0.05 0.03 0.02"/>
          <site name="tip" pos="0.08 0.01 0.02" euler="0.3 0.2 0.1"/>
    </body></body></body>
    <body name="spool" pos="0 -1 1"><joint name="spool"/><geom size="0.05"/></body>
    <body name="drone" pos="0 2 1">
      <freejoint name="flight"/>
      <geom type="box" pos="0.01 0.02 0" size="0.1 0.08 0.02" mass="0.5"/>
      <site name="rotor" pos="0.02 0.01 0.02" euler="0.1 0 0"/>
    </body>
    <body name="sucker" pos="2 0 0.9501">
      <joint name="drop" type="slide" axis="0 0 1"/>
      <geom size="0.05" mass="0.1" conaffinity="1"/>
    </body>
  </worldbody>
  <tendon>
    <fixed name="belt"><joint joint="spool" coef="2"/><joint joint="elbow" coef="-0.5"/></fixed>
    <spatial name="cable"><site site="post"/><site site="hook"/></spatial>
  </tendon>
  <actuator>
    <position tendon="belt" kp="20" ctrlrange="-0.2 0.3"/>
    <adhesion name="suction" body="sucker" gain="5" ctrlrange="0 1"/>
    <motor name="thrust" site="rotor" gear="0 0 1 0 0 0.01"/>
    <motor name="winch" tendon="cable" gear="-3"/>
    <general joint="swing" dyntype="filter" dynprm="0.05" gainprm="2"/>
    <motor name="twist" joint="wrist" gear="0.1 0.05 0"/>
    <position name="reach" site="tip" refsite="hook" gear="0 1 0 0 0 0" kp="5"/>
  </actuator>
</mujoco>"""


class BackendConformance:
    """The suite that every backend must pass.

    Subclass it under a name that pytest collects, and set `backend` and `too_small`.
    """

    backend: ClassVar[str]
    """The backend's registered name."""
    too_small: ClassVar[dict[str, Any]]
    """`SimCfg` values that leave too little buffer space for a box's contacts with the ground."""

    @pytest.fixture
    def scene(self) -> Iterator[Scene]:
        """The suite's scene, on the backend under test."""
        with closing(Scene(_SCENE, _SIM, _NUM_ENVS, self.backend)) as scene:
            yield scene

    def test_written_state_is_published_at_once(self, scene: Scene) -> None:
        _randomize_state(scene)
        for env in range(_NUM_ENVS):
            _assert_matches(scene, env, _reference(scene, env))

    def test_every_kind_of_control_moves_as_in_mujoco(self, scene: Scene) -> None:
        _randomize_state(scene)
        data, arm = _reference(scene, 1), scene["arm"]
        arm.joints(["shoulder", "reach"]).set_ctrl(torch.tensor([0.4, -0.1]))
        arm.joints("shoulder").set_effort(torch.tensor(1.5))
        arm.ball_joints().set_torque_b(torch.tensor([0.03, -0.02, 0.01]))
        scene["box"].bodies().set_wrench_w(torch.tensor([3.0, 2, 1]), torch.tensor([0.1, 0, -0.05]))
        data.ctrl = [-0.1, 0.4]
        data.joint("arm/shoulder").qfrc_applied = 1.5
        data.joint("arm/wrist").qfrc_applied = [0.03, -0.02, 0.01]
        data.body("box/box").xfrc_applied = [3, 2, 1, 0.1, 0, -0.05]
        for _ in range(4):
            scene.step(10)
            mujoco.mj_step(scene.model, data, 10)
            _assert_matches(scene, 1, data)

    def test_feedback_sees_every_substep(self, scene: Scene) -> None:
        _randomize_state(scene)
        data, box = _reference(scene, 2), scene["box"].bodies()
        scene.step(20, lambda: box.set_wrench_w(-400 * (box.pos_w - 5), -0.1 * box.ang_vel_w))
        for _ in range(20):
            mujoco.mj_forward(scene.model, data)
            body = data.body("box/box")
            body.xfrc_applied = [*(-400 * (body.xpos - 5)), *(-0.1 * body.cvel[:3])]
            mujoco.mj_step(scene.model, data)
        _assert_matches(scene, 2, data)

    def test_writing_back_a_spinning_root_changes_nothing(self, scene: Scene) -> None:
        _randomize_state(scene)
        scene.step(3)
        data, root = _reference(scene, 0), scene["box"].root
        assert_close(root.ang_vel_w, scene["box"].bodies().ang_vel_w[:, 0])
        root.write_pose_w(root.pos_w, root.quat_w)
        root.write_vel_w(root.lin_vel_w, root.ang_vel_w)
        scene.step(5)
        mujoco.mj_step(scene.model, data, 5)
        _assert_matches(scene, 0, data)

    def test_sensors_measure_a_resting_weight_on_the_right_body(self, scene: Scene) -> None:
        on_shelf = torch.tensor([0, -2, 0.55 + _BOX_HALF_SIZE])
        scene["box"].root.write_pose_w(on_shelf, _UPRIGHT, env_mask(scene, 1))
        scene.step(100)
        weight, nothing = [0, 0, _BOX_MASS * _GRAVITY], [0, 0, 0]
        assert_close(scene.sensor("last").force_w[:, 0, 0], [weight] * _NUM_ENVS, 0.05)
        assert_close(scene.sensor("on_shelf").force_w[:, 0, 0], [nothing, weight, nothing], 0.05)
        assert_close(-scene.sensor("shelf").force_w[:, 0, 0], [nothing, weight, nothing], 0.05)
        under_the_centre_of_mass = [0.02, -2.01, 0.55]
        assert_close(scene.sensor("on_shelf").pos_w[1, 0, 0], under_the_centre_of_mass, 2e-3)

    def test_an_accumulating_sensor_keeps_a_contact_of_one_substep(self, scene: Scene) -> None:
        root, substeps = scene["box"].root, iter(range(5))

        def touch_once() -> None:
            height = _BOX_HALF_SIZE - 0.002 if next(substeps) == 2 else 1.0
            root.write_pose_w(torch.tensor([0, 0, height]), _UPRIGHT)

        scene.step(5, touch_once)
        assert not scene.sensor("last").force_w.any()
        assert (scene.sensor("mean").force_w[..., 2] > 1).all()

    def test_a_reset_clears_its_env_and_no_other(self, scene: Scene) -> None:
        scene["arm"].joints().set_ctrl(torch.tensor(0.3))
        scene.step(20)
        before = {name: value.clone() for name, value in vars(scene.state).items()}
        scene.reset(env_mask(scene, 0))
        fresh = _reference_at_reset(scene)
        _assert_matches(scene, 0, fresh)
        assert not scene.sensor("last").force_w[0].any()
        assert not scene.sensor("mean").force_w[0].any()
        for name, value in before.items():
            assert_close(getattr(scene.state, name)[1:].float(), value[1:].float(), 1e-5)
        scene.step(10)
        mujoco.mj_step(scene.model, fresh, 10)
        _assert_matches(scene, 0, fresh)

    def test_a_nan_env_is_reported_and_a_reset_cures_it(self, scene: Scene) -> None:
        scene["arm"].joints().write_vel(torch.tensor(math.nan), env_mask(scene, 1))
        scene.step(10)
        assert scene.state.diverged.tolist() == [False, True, False]
        scene.reset(env_mask(scene, 1))
        scene.step(10)
        assert not scene.state.diverged.any()
        data = _reference_at_reset(scene)
        for env in (1, 0):
            mujoco.mj_step(scene.model, data, 10)
            _assert_matches(scene, env, data)

    def test_mass_scales_inertia_too_and_never_compounds(self, scene: Scene) -> None:
        box, scales = scene["box"].bodies(), torch.tensor([[1.0], [2.0], [4.0]])
        scene.step(1)
        for _ in range(3):
            box.scale_mass(scales)
            scene.reset()
            scene["box"].root.write_pose_w(torch.tensor([0, 0, 5.0]), _UPRIGHT)
            box.set_wrench_w(torch.tensor([8.0, 0, 0]), torch.tensor([0, 0, 0.05]))
            scene.step(4)
            assert_close(box.com_vel_w[..., 0], 4 * _SIM.dt * 8 / (_BOX_MASS * scales))
            spin = box.ang_vel_w[:, 0].cpu()
            assert spin[0, 2] > 0.04
            assert_close(spin * scales, spin[0].expand(3, 3))

    def test_each_env_slides_as_far_as_its_own_friction_allows(self, scene: Scene) -> None:
        scene.step(1)
        for friction in (torch.tensor([0.2, 0.3, 0.4]), torch.tensor([0.4, 0.2, 0.3])):
            scene.reset()
            scene["box"].geoms().set_friction(friction[:, None])
            scene["box"].root.write_vel_w(torch.tensor([1.0, 0, 0]), torch.zeros(3))
            scene.step(130)
            assert_close(scene["box"].root.pos_w[:, 0], 1 / (2 * friction * _GRAVITY), 0.01)

    def test_each_env_has_its_own_gains(self, scene: Scene) -> None:
        scene.step(1)
        scene.reset()
        scene["arm"].joints("shoulder").scale_gains(
            torch.tensor(3.0), torch.tensor(0.5), env_mask(scene, 2)
        )
        scene["arm"].joints("shoulder").set_ctrl(torch.tensor(-0.5))
        scene.step(20)
        stiffer = copy.copy(scene.model)
        stiffer.actuator_gainprm[1, 0], stiffer.actuator_biasprm[1, 1:3] = 120, [-120, -1]
        for env, model in ((0, scene.model), (2, stiffer)):
            data = mujoco.MjData(model)
            data.ctrl[1] = -0.5
            mujoco.mj_step(model, data, 20)
            _assert_matches(scene, env, data)

    def test_state_keeps_its_storage_device_and_type(self, scene: Scene) -> None:
        addresses = [tensor.data_ptr() for tensor in vars(scene.state).values()]
        scene.step(2)
        scene.reset(env_mask(scene, 0))
        assert [tensor.data_ptr() for tensor in vars(scene.state).values()] == addresses
        assert {tensor.device.type for tensor in vars(scene.state).values()} == {scene.device.type}
        assert scene.state.qpos.dtype == torch.float32
        assert scene.backend.dt == _SIM.dt

    def test_a_buffer_overflow_names_the_setting(self) -> None:
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                sim = _SIM.overridden(self.too_small)
                with closing(Scene(_SCENE, sim, _NUM_ENVS, self.backend)) as scene:
                    scene["box"].root.write_pose_w(torch.tensor([0, 0, 0.09]), _UPRIGHT)
                    scene.step(3)
                assert scene.state.overflows.any()
                message = " ".join(str(warning.message) for warning in caught)
            except UserError as error:
                message = str(error)
        assert all(f"env.sim.{key}" in message for key in self.too_small)


class DrivingConformance:
    """The suite for actuators of every transmission, and for Jacobians.

    Subclass it under a name that pytest collects, and set `backend`.
    """

    backend: ClassVar[str]
    """The backend's registered name."""

    @pytest.fixture
    def machine(self) -> Iterator[Scene]:
        """A scene with every kind of joint, and actuators on joints, tendons, sites and a body."""
        cfg = SceneCfg({"machine": EntityCfg(_MACHINE)})
        with closing(Scene(cfg, _SIM, 2, self.backend)) as scene:
            yield scene

    def test_every_transmission_drives_as_in_mujoco(self, machine: Scene) -> None:
        model = mujoco.MjModel.from_xml_string(_MACHINE)
        model.opt = machine.model.opt
        in_the_models_order = ["belt", "suction", "thrust", "winch", "swing", "twist", "reach"]
        inputs = torch.tensor([[0.9, 1, 6, 2, -0.5, 1, 0.3], [-0.1, 0, 3, 1, 0.4, -1, -0.2]])
        actuators = machine["machine"].actuators(in_the_models_order[::-1])
        actuators.set_ctrl(inputs.flip(1))
        assert_close(actuators.ctrl, inputs.flip(1), 0)
        machine.step(40)
        for env in range(2):
            data = mujoco.MjData(model)
            data.ctrl = inputs[env]
            mujoco.mj_step(model, data, 40)
            assert_close(machine.state.qpos[env], data.qpos)
            assert_close(machine.state.qvel[env], data.qvel, 5e-3)
        held, dropped = machine["machine"].joints("drop").pos[:, 0]
        assert dropped < -0.1 < -0.001 < held

    def test_jacobians_are_mujocos(self, machine: Scene) -> None:
        entity, model = machine["machine"], machine.model
        rng = torch.Generator().manual_seed(0)
        quats = torch.nn.functional.normalize(torch.randn(2, 2, 4, generator=rng), dim=-1)
        entity.joints().write_pos(torch.randn(2, 5, generator=rng))
        entity.ball_joints().write_quat(quats[:, :1])
        entity.root.write_pose_w(torch.randn(2, 3, generator=rng), quats[:, 1])
        bodies, sites = entity.jacobian(), entity.jacobian(sites="*")
        for env in range(2):
            data, expected = mujoco.MjData(model), np.zeros((6, model.nv))
            data.qpos = machine.state.qpos[env].cpu()
            mujoco.mj_forward(model, data)
            for name, matrix in zip(bodies.names, bodies.matrix_w[env], strict=True):
                body = model.body(f"machine/{name}").id
                mujoco.mj_jacBody(model, data, expected[:3], expected[3:], body)
                assert_close(matrix, expected, 1e-5)
            for name, matrix in zip(sites.names, sites.matrix_w[env], strict=True):
                site = model.site(f"machine/{name}").id
                mujoco.mj_jacSite(model, data, expected[:3], expected[3:], site)
                assert_close(matrix, expected, 1e-5)
            assert_close(sites.pos_w[env], data.site_xpos, 1e-5)


def env_mask(scene: Scene, env: int) -> Tensor:
    """Return a mask that selects one env."""
    return torch.arange(scene.num_envs, device=scene.device) == env


def assert_close(actual: Tensor, expected: object, tolerance: float = 1e-3) -> None:
    wanted = expected.cpu().numpy() if isinstance(expected, Tensor) else np.asarray(expected)
    np.testing.assert_allclose(actual.cpu().numpy(), wanted, rtol=0, atol=tolerance)


def _randomize_state(scene: Scene) -> None:
    """Give every env its own asymmetric pose and velocity, with the box in the air."""
    rng = torch.Generator().manual_seed(0)

    def sample(*shape: int) -> Tensor:
        return torch.randn(scene.num_envs, *shape, generator=rng)

    joints, wrist, root = scene["arm"].joints(), scene["arm"].ball_joints(), scene["box"].root
    joints.write_pos(0.2 * sample(2))
    joints.write_vel(sample(2))
    wrist.write_quat(torch.nn.functional.normalize(sample(1, 4), dim=-1))
    wrist.write_ang_vel_b(sample(1, 3))
    root.write_pose_w(0.1 * sample(3) + 5, torch.nn.functional.normalize(sample(4), dim=-1))
    root.write_vel_w(sample(3), 3 * sample(3))


def _reference_at_reset(scene: Scene) -> mujoco.MjData:
    """Return plain MuJoCo after a reset, when the shoulder's servo holds its `ref`."""
    data = mujoco.MjData(scene.model)
    data.ctrl = [0.0, 0.2]
    return data


def _reference(scene: Scene, env: int) -> mujoco.MjData:
    """Return plain MuJoCo in one env's state."""
    data = _reference_at_reset(scene)
    data.qpos, data.qvel = scene.state.qpos[env].cpu(), scene.state.qvel[env].cpu()
    mujoco.mj_forward(scene.model, data)
    return data


def _assert_matches(scene: Scene, env: int, data: mujoco.MjData) -> None:
    """Compare the coordinates, and every body's pose and velocity, asked for in reverse order."""
    mujoco.mj_forward(scene.model, data)
    assert_close(scene.state.qpos[env], data.qpos)
    assert_close(scene.state.qvel[env], data.qvel, 5e-3)
    for name, entity in scene.entities.items():
        bodies = entity.bodies(entity.bodies().names[::-1])
        for index, body in enumerate(data.body(f"{name}/{body}") for body in bodies.names):
            assert_close(bodies.pos_w[env, index], body.xpos)
            quat = bodies.quat_w[env, index].cpu()
            assert_close(quat * float(np.sign(quat.numpy() @ body.xquat)), body.xquat)
            velocity = np.zeros(6)
            mujoco.mj_objectVelocity(
                scene.model, data, mujoco.mjtObj.mjOBJ_XBODY, body.id, velocity, 0
            )
            assert_close(bodies.ang_vel_w[env, index], velocity[:3], 5e-3)
            assert_close(bodies.lin_vel_w[env, index], velocity[3:], 5e-3)
