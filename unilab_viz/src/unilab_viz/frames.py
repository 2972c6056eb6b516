"""Copies of a simulation at one moment, from which it can be drawn again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv
from unilab_core.overlays import Ghost, Overlay, Points
from unilab_core.sim import Scene
from unilab_viz.geometry import body_poses, variants_of

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Frame:
    """Every array has worlds first."""

    physics: Arrays
    """`poses`, `variants`, `qpos`, `qvel`, the backend's controls, and each episode's `steps`."""
    overlays: Arrays
    """A ghost's qpos; points, NaN where hidden; or arrows' starts and ends."""
    rewards: Arrays = field(default_factory=dict)
    """What each term added to the step's reward. Like the rest, it is empty after a reset."""
    metrics: Arrays = field(default_factory=dict)
    axes: Arrays = field(default_factory=dict)
    """The task's `Axis/*` logs: its own measures of how far an episode has come."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for part in vars(self).values() for array in part.values())

    def step(self, world: int) -> int:
        return int(self.physics["steps"][world])

    def keeping(self, earlier: Self, worlds: np.ndarray) -> Self:
        """With the masked worlds as they were `earlier`."""
        for part, arrays in vars(self).items():
            for name in arrays.keys() & vars(earlier)[part].keys():
                arrays[name][worlds] = vars(earlier)[part][name][worlds]
        return self


def copied(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def physics_of(scene: Scene) -> Arrays:
    state = {"qpos": scene.state.qpos, "qvel": scene.state.qvel, **vars(scene.backend.control)}
    return {"poses": body_poses(scene), "variants": variants_of(scene), **copied(state)}


def signals_of(env: ArrayRLEnv, state: ArrayEnvState) -> dict[str, Arrays]:
    """A frame's `rewards`, `metrics` and `axes`."""
    info = state.info
    rewards = dict(info["reward_terms"] or {"reward": state.reward})
    for index, name in enumerate(env.weighted_terms):
        rewards[name] = env.step_dt * info["reward_weights"][index] * rewards[name]
    axes = {
        name.removeprefix("Axis/"): values
        for name, values in info["log"].items()
        if name.startswith("Axis/")
    }
    return {"rewards": copied(rewards), "metrics": copied(info["metrics"]), "axes": copied(axes)}


def overlay_array(overlay: Overlay, scene: Scene) -> np.ndarray:
    if isinstance(overlay, Ghost):
        return scene.ghost_qpos(overlay).numpy(force=True)
    points = overlay.pos_w.numpy(force=True).astype(np.float32)
    if not isinstance(overlay, Points):
        return np.stack([points, points + overlay.vector_w.numpy(force=True)], 2)
    if overlay.visible is not None:
        points[~overlay.visible.numpy(force=True)] = np.nan
    return points
