"""One scene with every kind of joint, and plain MuJoCo to judge a backend by."""

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.sim import ContactSensorCfg, EntityCfg, Scene, SceneCfg, Servo, SimCfg

SIM = SimCfg(dt=0.005)
BOX_MASS, BOX_HALF_SIZE = 2.0, 0.1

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
  <inertial pos="0.02 -0.01 0.015" quat="0.8 0.2 0.4 0.4" mass="{BOX_MASS}"
            diaginertia="0.010 0.014 0.019"/>
  <geom name="box" type="box" size="{BOX_HALF_SIZE} {BOX_HALF_SIZE} {BOX_HALF_SIZE}"/>
</body></worldbody></mujoco>"""

SCENE = SceneCfg(
    entities={
        "ground": EntityCfg(_GROUND),
        "arm": EntityCfg(
            _ARM, pos=(2, 0, 1), servos={"reach": Servo(200, 10), "shoulder": Servo(40, 2)}
        ),
        "box": EntityCfg(_BOX, pos=(0, 0, BOX_HALF_SIZE)),
    },
    sensors={
        "last": ContactSensorCfg("box"),
        "mean": ContactSensorCfg("box", accumulate=True),
        "on_shelf": ContactSensorCfg("box", other="ground"),
        "shelf": ContactSensorCfg("ground", other="box"),
    },
)


def only(scene: Scene, world: int) -> Tensor:
    return torch.arange(scene.num_envs, device=scene.device) == world


def scramble(scene: Scene) -> None:
    """Give every world its own asymmetric pose and velocity, with the box in the air."""
    rng = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(scene.num_envs, *shape, generator=rng)

    joints, wrist, root = scene["arm"].joints(), scene["arm"].ball_joints(), scene["box"].root
    joints.write_pos(0.2 * draw(2))
    joints.write_vel(draw(2))
    wrist.write_quat(torch.nn.functional.normalize(draw(1, 4), dim=-1))
    wrist.write_ang_vel_b(draw(1, 3))
    root.write_pose_w(0.1 * draw(3) + 5, torch.nn.functional.normalize(draw(4), dim=-1))
    root.write_vel_w(draw(3), 3 * draw(3))


def at_reset(scene: Scene) -> mujoco.MjData:
    """Plain MuJoCo as a reset leaves a world: the shoulder's servo holds its `ref`."""
    data = mujoco.MjData(scene.model)
    data.ctrl = [0.0, 0.2]
    return data


def twin(scene: Scene, world: int) -> mujoco.MjData:
    """Plain MuJoCo in one world's state."""
    data = at_reset(scene)
    data.qpos, data.qvel = scene.state.qpos[world].cpu(), scene.state.qvel[world].cpu()
    mujoco.mj_forward(scene.model, data)
    return data


def assert_close(actual: Tensor, expected: object, tolerance: float = 1e-3) -> None:
    wanted = expected.cpu().numpy() if isinstance(expected, Tensor) else np.asarray(expected)
    np.testing.assert_allclose(actual.cpu().numpy(), wanted, rtol=0, atol=tolerance)


def assert_matches(scene: Scene, world: int, data: mujoco.MjData) -> None:
    """Coordinates, and every body's pose and velocity, asked for in reverse order."""
    mujoco.mj_forward(scene.model, data)
    assert_close(scene.state.qpos[world], data.qpos)
    assert_close(scene.state.qvel[world], data.qvel, 5e-3)
    for name, entity in scene.entities.items():
        bodies = entity.bodies(entity.bodies().names[::-1])
        for index, body in enumerate(data.body(f"{name}/{body}") for body in bodies.names):
            assert_close(bodies.pos_w[world, index], body.xpos)
            quat = bodies.quat_w[world, index].cpu()
            assert_close(quat * float(np.sign(quat.numpy() @ body.xquat)), body.xquat)
            velocity = np.zeros(6)
            mujoco.mj_objectVelocity(
                scene.model, data, mujoco.mjtObj.mjOBJ_XBODY, body.id, velocity, 0
            )
            assert_close(bodies.ang_vel_w[world, index], velocity[:3], 5e-3)
            assert_close(bodies.lin_vel_w[world, index], velocity[3:], 5e-3)
