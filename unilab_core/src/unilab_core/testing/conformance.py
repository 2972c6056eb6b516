"""What every backend must do. Expected values come from plain MuJoCo or from arithmetic."""

import copy
import math
import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import Any, ClassVar

import mujoco
import pytest
import torch

from unilab_core.errors import UserError
from unilab_core.sim import Scene
from unilab_core.testing.rig import (
    BOX_HALF_SIZE,
    BOX_MASS,
    SCENE,
    SIM,
    assert_close,
    assert_matches,
    at_reset,
    only,
    scramble,
    twin,
)

_WORLDS, _GRAVITY, _UPRIGHT = 3, 9.81, torch.tensor([1.0, 0, 0, 0])


class BackendConformance:
    """Subclass it under a name that pytest collects, and set `backend` and `too_small`."""

    backend: ClassVar[str]
    """The backend's registered name."""
    too_small: ClassVar[dict[str, Any]]
    """`SimCfg` values that leave no room for a box's contacts with the ground."""

    @pytest.fixture
    def scene(self) -> Iterator[Scene]:
        """The suite's scene, on the backend under test."""
        with closing(Scene(SCENE, SIM, _WORLDS, self.backend)) as scene:
            yield scene

    def test_written_state_is_published_at_once(self, scene: Scene) -> None:
        scramble(scene)
        for world in range(_WORLDS):
            assert_matches(scene, world, twin(scene, world))

    def test_every_kind_of_control_moves_as_in_mujoco(self, scene: Scene) -> None:
        scramble(scene)
        data, arm = twin(scene, 1), scene["arm"]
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
            assert_matches(scene, 1, data)

    def test_feedback_sees_every_substep(self, scene: Scene) -> None:
        scramble(scene)
        data, box = twin(scene, 2), scene["box"].bodies()
        scene.step(20, lambda: box.set_wrench_w(-400 * (box.pos_w - 5), -0.1 * box.ang_vel_w))
        for _ in range(20):
            mujoco.mj_forward(scene.model, data)
            body = data.body("box/box")
            body.xfrc_applied = [*(-400 * (body.xpos - 5)), *(-0.1 * body.cvel[:3])]
            mujoco.mj_step(scene.model, data)
        assert_matches(scene, 2, data)

    def test_writing_back_a_spinning_root_changes_nothing(self, scene: Scene) -> None:
        scramble(scene)
        scene.step(3)
        data, root = twin(scene, 0), scene["box"].root
        assert_close(root.ang_vel_w, scene["box"].bodies().ang_vel_w[:, 0])
        root.write_pose_w(root.pos_w, root.quat_w)
        root.write_vel_w(root.lin_vel_w, root.ang_vel_w)
        scene.step(5)
        mujoco.mj_step(scene.model, data, 5)
        assert_matches(scene, 0, data)

    def test_sensors_feel_a_resting_weight_on_the_right_body(self, scene: Scene) -> None:
        on_shelf = torch.tensor([0, -2, 0.55 + BOX_HALF_SIZE])
        scene["box"].root.write_pose_w(on_shelf, _UPRIGHT, only(scene, 1))
        scene.step(100)
        weight, nothing = [0, 0, BOX_MASS * _GRAVITY], [0, 0, 0]
        assert_close(scene.sensor("last").force_w[:, 0, 0], [weight] * _WORLDS, 0.05)
        assert_close(scene.sensor("on_shelf").force_w[:, 0, 0], [nothing, weight, nothing], 0.05)
        assert_close(-scene.sensor("shelf").force_w[:, 0, 0], [nothing, weight, nothing], 0.05)
        under_the_centre_of_mass = [0.02, -2.01, 0.55]
        assert_close(scene.sensor("on_shelf").pos_w[1, 0, 0], under_the_centre_of_mass, 2e-3)

    def test_an_accumulating_sensor_keeps_a_contact_of_one_substep(self, scene: Scene) -> None:
        root, substeps = scene["box"].root, iter(range(5))

        def touch_once() -> None:
            height = BOX_HALF_SIZE - 0.002 if next(substeps) == 2 else 1.0
            root.write_pose_w(torch.tensor([0, 0, height]), _UPRIGHT)

        scene.step(5, touch_once)
        assert not scene.sensor("last").force_w.any()
        assert (scene.sensor("mean").force_w[..., 2] > 1).all()

    def test_a_reset_clears_its_world_and_no_other(self, scene: Scene) -> None:
        scene["arm"].joints().set_ctrl(torch.tensor(0.3))
        scene.step(20)
        before = {name: value.clone() for name, value in vars(scene.state).items()}
        scene.reset(only(scene, 0))
        fresh = at_reset(scene)
        assert_matches(scene, 0, fresh)
        assert not scene.sensor("last").force_w[0].any()
        assert not scene.sensor("mean").force_w[0].any()
        for name, value in before.items():
            assert_close(getattr(scene.state, name)[1:].float(), value[1:].float(), 1e-5)
        scene.step(10)
        mujoco.mj_step(scene.model, fresh, 10)
        assert_matches(scene, 0, fresh)

    def test_a_nan_world_is_reported_and_a_reset_cures_it(self, scene: Scene) -> None:
        scene["arm"].joints().write_vel(torch.tensor(math.nan), only(scene, 1))
        scene.step(10)
        assert scene.state.diverged.tolist() == [False, True, False]
        scene.reset(only(scene, 1))
        scene.step(10)
        assert not scene.state.diverged.any()
        data = at_reset(scene)
        for world in (1, 0):
            mujoco.mj_step(scene.model, data, 10)
            assert_matches(scene, world, data)

    def test_mass_scales_inertia_too_and_never_compounds(self, scene: Scene) -> None:
        box, scales = scene["box"].bodies(), torch.tensor([[1.0], [2.0], [4.0]])
        scene.step(1)
        for _ in range(3):
            box.scale_mass(scales)
            scene.reset()
            scene["box"].root.write_pose_w(torch.tensor([0, 0, 5.0]), _UPRIGHT)
            box.set_wrench_w(torch.tensor([8.0, 0, 0]), torch.tensor([0, 0, 0.05]))
            scene.step(4)
            assert_close(box.com_vel_w[..., 0], 4 * SIM.dt * 8 / (BOX_MASS * scales))
            spin = box.ang_vel_w[:, 0].cpu()
            assert spin[0, 2] > 0.04
            assert_close(spin * scales, spin[0].expand(3, 3))

    def test_each_world_slides_as_far_as_its_own_friction_allows(self, scene: Scene) -> None:
        scene.step(1)
        for friction in (torch.tensor([0.2, 0.3, 0.4]), torch.tensor([0.4, 0.2, 0.3])):
            scene.reset()
            scene["box"].geoms().set_friction(friction[:, None])
            scene["box"].root.write_vel_w(torch.tensor([1.0, 0, 0]), torch.zeros(3))
            scene.step(130)
            assert_close(scene["box"].root.pos_w[:, 0], 1 / (2 * friction * _GRAVITY), 0.01)

    def test_each_world_has_its_own_gains(self, scene: Scene) -> None:
        scene.step(1)
        scene.reset()
        scene["arm"].joints("shoulder").scale_gains(
            torch.tensor(3.0), torch.tensor(0.5), only(scene, 2)
        )
        scene["arm"].joints("shoulder").set_ctrl(torch.tensor(-0.5))
        scene.step(20)
        stiffer = copy.copy(scene.model)
        stiffer.actuator_gainprm[1, 0], stiffer.actuator_biasprm[1, 1:3] = 120, [-120, -1]
        for world, model in ((0, scene.model), (2, stiffer)):
            data = mujoco.MjData(model)
            data.ctrl[1] = -0.5
            mujoco.mj_step(model, data, 20)
            assert_matches(scene, world, data)

    def test_state_keeps_its_storage_device_and_type(self, scene: Scene) -> None:
        addresses = [tensor.data_ptr() for tensor in vars(scene.state).values()]
        scene.step(2)
        scene.reset(only(scene, 0))
        assert [tensor.data_ptr() for tensor in vars(scene.state).values()] == addresses
        assert {tensor.device.type for tensor in vars(scene.state).values()} == {scene.device.type}
        assert scene.state.qpos.dtype == torch.float32
        assert scene.backend.dt == SIM.dt

    def test_running_out_of_room_names_the_setting(self) -> None:
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                sim = SIM.overridden(self.too_small)
                with closing(Scene(SCENE, sim, _WORLDS, self.backend)) as scene:
                    scene["box"].root.write_pose_w(torch.tensor([0, 0, 0.09]), _UPRIGHT)
                    scene.step(3)
                assert scene.state.overflows.any()
                message = " ".join(str(warning.message) for warning in caught)
            except UserError as error:
                message = str(error)
        assert all(f"env.sim.{key}" in message for key in self.too_small)
