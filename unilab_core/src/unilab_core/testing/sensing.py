"""What a backend that senses must do. Expected values come from plain MuJoCo or arithmetic."""

import copy
from collections.abc import Iterator
from contextlib import closing
from typing import ClassVar

import mujoco
import numpy as np
import pytest
import torch

from unilab_core.sim import Geoms, Scene, Sites
from unilab_core.testing.rig import assert_close, only
from unilab_core.testing.sensing_rig import (
    SCENE,
    SIM,
    assert_reads,
    needs_forces,
    set_moving,
    twin,
)

_WORLDS, _GRAVITY = 2, 9.81


class SensingConformance:
    """For a backend that has `senses_geoms`, `sensor_reader` and `applied_effort`.

    Subclass it under a name that pytest collects, and set `backend`.
    """

    backend: ClassVar[str]
    """The backend's registered name."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_scene(cls) -> Iterator[Scene]:
        """The suite's scene, on the backend under test."""
        with closing(Scene(SCENE, SIM, _WORLDS, cls.backend)) as scene:
            yield scene

    @pytest.fixture
    def sensing(self, shared_scene: Scene) -> Scene:
        """That scene, reset, with its sensors asked for."""
        for entity in ("arm", "bar"):
            shared_scene[entity].sensors()
            shared_scene[entity].bodies().scale_mass(torch.tensor(1.0))
        shared_scene.reset()
        return shared_scene

    def test_before_the_first_step_sensors_follow_a_write_at_once(self, sensing: Scene) -> None:
        set_moving(sensing)
        for world in range(_WORLDS):
            assert_reads(sensing, "arm", world, twin(sensing, world).sensordata)

    def test_sensors_of_force_describe_the_last_substep(self, sensing: Scene) -> None:
        set_moving(sensing)
        data = twin(sensing, 1)
        for _ in range(3):
            sensing.step(4)
            expected = _after(sensing.model, data, 4)
            assert_reads(sensing, "arm", 1, expected)
            assert_reads(sensing, "bar", 1, expected)

    def test_sensors_come_in_the_order_asked_for(self, sensing: Scene) -> None:
        set_moving(sensing)
        chosen, data = sensing["arm"].sensors(["jointvel", "gy*"]), twin(sensing, 0)
        assert (chosen.names, chosen.sizes) == (("jointvel", "gyro"), (1, 3))
        expected = [*data.sensor("arm/jointvel").data, *data.sensor("arm/gyro").data]
        assert_close(chosen.values[0], expected)

    def test_sensors_feel_each_worlds_own_masses(self, sensing: Scene) -> None:
        set_moving(sensing)
        sensing["arm"].bodies("hand").scale_mass(torch.tensor(3.0), only(sensing, 1))
        heavier = copy.copy(sensing.model)
        heavier.body("arm/hand").mass *= 3
        heavier.body("arm/hand").inertia *= 3
        mujoco.mj_setConst(heavier, mujoco.MjData(heavier))
        twins = [twin(sensing, world) for world in range(_WORLDS)]
        sensing.step(2)
        for world, model in enumerate((sensing.model, heavier)):
            assert_reads(sensing, "arm", world, _after(model, twins[world], 2))

    def test_effort_is_the_actuators_and_what_was_applied(self, sensing: Scene) -> None:
        set_moving(sensing)
        data, joints = twin(sensing, 1), sensing["arm"].joints(["reach", "shoulder"])
        sensing.step(3)
        mujoco.mj_step(sensing.model, data, 3)
        plain = [data.joint(f"arm/{name}") for name in joints.names]
        expected = [(joint.qfrc_actuator + joint.qfrc_applied).item() for joint in plain]
        assert_close(joints.effort[1], expected)
        joints.set_effort(torch.tensor(50.0))
        sensing["arm"].bodies().scale_mass(torch.tensor(2.0))
        joints.write_pos(torch.tensor(0.0))
        assert_close(sensing.state.qpos[1, :2], [0, 0])
        assert_close(joints.effort[1], expected)

    def test_a_reset_renews_the_readings_of_its_world_alone(self, sensing: Scene) -> None:
        set_moving(sensing)
        sensing.step(5)
        arm, bar = sensing["arm"], sensing["bar"]

        def readings() -> torch.Tensor:
            touch = sensing.sensor("ends").force_w.flatten(1)
            return torch.cat([arm.sensors().values, bar.sensors().values, touch], 1)

        before, effort = readings(), arm.joints().effort
        sensing.reset(only(sensing, 0))
        fresh = twin(sensing, 0).sensordata
        assert_reads(sensing, "arm", 0, fresh)
        assert_reads(sensing, "bar", 0, fresh)
        assert not sensing.sensor("ends").force_w[0].any()
        assert not arm.joints().effort[0].any()
        assert_close(readings()[1], before[1], 1e-5)
        assert_close(arm.joints().effort[1], effort[1], 0)

    def test_geoms_of_one_body_feel_their_own_share(self, sensing: Scene) -> None:
        sensing.step(100)
        nothing, light, heavy, both = ([0, 0, mass * _GRAVITY] for mass in (0, 1, 3, 4))
        forces = {
            "ends": [[heavy], [light]],
            "on_ground": [[nothing], [light]],
            "by_geom": [[heavy, nothing]],
            "merged": [[both]],
        }
        for world in range(_WORLDS):
            for name, expected in forces.items():
                assert_close(sensing.sensor(name).force_w[world], expected, 0.05)
            assert_close(sensing.sensor("ground").force_w[world], -np.array([[light]]), 0.05)
            ends = [[[0.5, 0, 0.1]], [[-0.5, 0, 0]]]
            assert_close(sensing.sensor("ends").pos_w[world], ends, 2e-3)
            assert_close(sensing.sensor("merged").pos_w[world], [[[0.25, 0, 0.075]]], 2e-3)

    def test_sites_and_geoms_are_where_mujoco_has_them(self, sensing: Scene) -> None:
        set_moving(sensing)
        data, arm = twin(sensing, 1), sensing["arm"]
        views: dict[mujoco.mjtObj, Sites | Geoms] = {
            mujoco.mjtObj.mjOBJ_SITE: arm.sites(),
            mujoco.mjtObj.mjOBJ_GEOM: arm.geoms(),
        }
        for kind, view in views.items():
            for index, name in enumerate(view.names):
                part = (data.site if isinstance(view, Sites) else data.geom)(f"arm/{name}")
                velocity, matrix = np.zeros(6), np.zeros(9)
                mujoco.mj_objectVelocity(sensing.model, data, kind, part.id, velocity, 0)
                mujoco.mju_quat2Mat(matrix, view.quat_w[1, index].double().cpu().numpy())
                assert_close(view.pos_w[1, index], part.xpos)
                assert_close(torch.from_numpy(matrix), part.xmat)
                assert_close(view.lin_vel_w[1, index], velocity[3:])
                if isinstance(view, Sites):
                    assert_close(view.ang_vel_w[1, index], velocity[:3])


def _after(model: mujoco.MjModel, data: mujoco.MjData, substeps: int) -> np.ndarray:
    """Step plain MuJoCo. The forces that its last substep found, and the motion that it led to."""
    mujoco.mj_step(model, data, substeps)
    of_last_substep = data.sensordata.copy()
    mujoco.mj_forward(model, data)
    return np.where(needs_forces(model), of_last_substep, data.sensordata)
