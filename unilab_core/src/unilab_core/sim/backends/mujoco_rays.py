"""Rays on native MuJoCo."""

from collections.abc import Mapping

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

_FIRST_GROUP = np.array([1, 0, 0, 0, 0, 0], np.uint8)


class MujocoRays:
    """It has its own batch, since rays would cost the physics' one its finished collision pass."""

    def __init__(self, model: mujoco.MjModel, qpos: Tensor, threads: int) -> None:
        self._batch = Batch(model, len(qpos), threads)
        self._qpos = qpos.numpy()

    def vary(self, fields: Mapping[str, Tensor]) -> None:
        for name, values in fields.items():
            expanded = self._batch.expand(name)
            expanded[...] = values.numpy().reshape(expanded.shape)
        self._batch.set_const()

    def __call__(self, origins: Tensor, directions: Tensor) -> Tensor:
        self._batch.qpos[...] = self._qpos
        lengths, _ = self._batch.ray(origins.numpy(), directions.numpy(), _FIRST_GROUP)
        return torch.from_numpy(lengths).float()
