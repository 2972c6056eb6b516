"""Rays on MuJoCo Warp, the library under Newton's solver."""

from collections.abc import Mapping

import mujoco
import mujoco_warp
import torch
import warp as wp
from torch import Tensor

from unilab_core.errors import UserError

_FIRST_GROUP = wp.types.vector(6, float)(1, 0, 0, 0, 0, 0)


class WarpRays:
    """It poses MuJoCo's own model, since the solver's lacks the geoms that never collide."""

    def __init__(self, model: mujoco.MjModel, qpos: Tensor, device: wp.Device) -> None:
        self._qpos, self._device = qpos, device
        try:
            with wp.ScopedDevice(device):
                self._model = mujoco_warp.put_model(model)
                self._data = mujoco_warp.make_data(model, nworld=len(qpos), nconmax=1, njmax=1)
        except (NotImplementedError, ValueError) as error:
            raise UserError(f"The newton backend cannot cast rays here: {error}") from error

    def vary(self, fields: Mapping[str, Tensor]) -> None:
        """Of what rays depend on, Newton varies only `geom_size`."""
        self._model.geom_size = wp.from_torch(fields["geom_size"].contiguous(), wp.vec3)

    def __call__(self, origins: Tensor, directions: Tensor) -> Tensor:
        lengths = origins.new_empty(origins.shape[:2])
        geoms, normals = (
            torch.empty_like(lengths, dtype=torch.int32),
            origins.new_empty(origins.shape),
        )
        origins, directions = origins.contiguous(), directions.contiguous()
        no_body = torch.full_like(geoms[0], -1)
        stream = wp.stream_from_torch(origins.device) if self._device.is_cuda else None
        with wp.ScopedDevice(self._device), wp.ScopedStream(stream):
            wp.copy(self._data.qpos, wp.from_torch(self._qpos))
            mujoco_warp.kinematics(self._model, self._data)
            mujoco_warp.rays(
                self._model,
                self._data,
                pnt=wp.from_torch(origins, wp.vec3),
                vec=wp.from_torch(directions, wp.vec3),
                geomgroup=_FIRST_GROUP,
                flg_static=True,
                bodyexclude=wp.from_torch(no_body),
                dist=wp.from_torch(lengths),
                geomid=wp.from_torch(geoms),
                normal=wp.from_torch(normals, wp.vec3),
            )
        return lengths
