"""What every batched environment has, with or without rewards."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from unilab_core.contracts.environment import EnvShape
from unilab_core.contracts.overlays import Overlay
from unilab_core.errors import UserError
from unilab_core.sim import Scene


def physics_log(scene: Scene) -> dict[str, Tensor]:
    return {"Physics/overflows": scene.backend.state.overflows.sum()}


class BatchedEnv(EnvShape):
    """Spaces describe one world; tensors hold all `num_envs`, on `device`."""

    scene: Scene
    """The entities and sensors. It is absent where the physics is not UniLab's."""
    observation_space: spaces.Dict
    """One world's observations: an unbounded box for each group."""
    action_space: spaces.Box
    """One world's action, in [-1, 1]."""

    def __init__(
        self,
        num_envs: int,
        device: torch.device,
        step_dt: float,
        observation_sizes: Mapping[str, int],
        action_size: int,
    ) -> None:
        self.num_envs = num_envs
        self.device = device
        self.step_dt = step_dt
        self.action_size = action_size
        self.action_space = spaces.Box(-1.0, 1.0, (action_size,))
        self._declare_observations(observation_sizes)

    def overlays(self) -> Mapping[str, Overlay]:
        """What a viewer should draw over the scene as it is now. Only viewers call it."""
        return {}

    def describe(self) -> dict[str, Any]:
        """What a program without UniLab needs to run a policy here, as plain values and tensors."""
        sizes = self.observation_sizes
        return {
            "control_hz": 1 / self.step_dt,
            "observations": {name: [{"name": name, "size": sizes[name]}] for name in sizes},
            "actions": [{"name": "action", "size": self.action_size}],
        }

    def close(self) -> None:
        """Release the simulation. Calling it again does nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _declare_observations(self, sizes: Mapping[str, int]) -> None:
        self.observation_sizes = dict(sizes)
        self.observation_space = spaces.Dict(
            [(name, spaces.Box(-np.inf, np.inf, (size,))) for name, size in sizes.items()]
        )

    def _as_action(self, action: Tensor | np.ndarray) -> Tensor:
        tensor = torch.as_tensor(action, dtype=torch.float32, device=self.device)
        expected = (self.num_envs, self.action_size)
        if tensor.shape != expected:
            raise UserError(f"The action must have shape {expected}, not {tuple(tensor.shape)}.")
        return tensor.detach().clamp(-1, 1)
