"""Colour cameras, and the lighting and colours that they see in each env."""

import copy
import math
from collections.abc import Sequence

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.masks import assign, sample_uniform
from unilab_core.sim.bodies import Geoms
from unilab_core.sim.model.cfg import ColorCameraCfg
from unilab_core.sim.mounts import Mount, pinhole_of
from unilab_core.sim.physics import Physics
from unilab_core.sim.rendering import OffscreenRenderer
from unilab_core.spatial import rotate

_VISIBLE_FIELDS = (
    *("body_pos", "body_quat", "jnt_pos", "geom_pos", "geom_quat", "geom_sameframe"),
    *("geom_type", "geom_size", "geom_dataid", "geom_rgba", "geom_matid", "geom_group"),
    *("geom_contype", "geom_conaffinity"),
)
_NEAR, _FAR = 0.01, 50.0
"""A camera sees what is between these distances, in metres."""
_MAX_PIXELS = 4096


class Appearance:
    """The lighting and the colours that each env's cameras see. Colours are RGB from 0 to 1.

    They change no physics. The model's own lights shine too.
    """

    light_direction: Tensor
    """The direction in which a distant light shines, in the world frame, (num_envs, 3)."""
    light_color: Tensor
    """That light's colour, (num_envs, 3)."""
    ambient: Tensor
    """The light that falls on every surface alike, (num_envs, 3)."""
    background: Tensor
    """The colour of a pixel that sees nothing, (num_envs, 3)."""
    geom_colors: Tensor
    """Each geom's colour, or −1 where it keeps the model's own, (num_envs, geoms, 3)."""

    def __init__(self, physics: Physics) -> None:
        self._physics, count = physics, physics.backend.num_envs
        self.light_direction = physics.floats([0.3, 0.2, -1]).repeat(count, 1)
        self.light_color = physics.floats([0.45] * 3).repeat(count, 1)
        self.ambient = physics.floats([0.3] * 3).repeat(count, 1)
        self.background = physics.floats([0.89, 0.91, 0.94]).repeat(count, 1)
        self.geom_colors = physics.floats([-1] * 3).repeat(count, physics.model.ngeom, 1)

    def randomize_lighting(self, rng: torch.Generator, mask: Tensor) -> None:
        """Sample the light's direction from above, its brightness and tint, and the background."""

        def uniform(low: float, high: float, size: int) -> Tensor:
            return sample_uniform(rng, low, high, len(mask), size)

        direction = torch.cat([uniform(-1, 1, 2), uniform(-1, -0.4, 1)], 1)
        assign(self.light_direction, mask, direction)
        assign(self.light_color, mask, uniform(0.25, 0.65, 1) * uniform(0.85, 1.15, 3))
        assign(self.ambient, mask, uniform(0.15, 0.4, 1))
        assign(self.background, mask, uniform(0.1, 0.95, 3))

    def randomize_colors(self, geoms: Geoms, rng: torch.Generator, mask: Tensor) -> None:
        """Sample the geoms' colours. Those of one body that were alike stay alike."""
        model, ids = self._physics.model, geoms.ids
        looks = np.column_stack([model.geom_bodyid, model.geom_matid, model.geom_rgba])[ids]
        distinct, look_of_geom = np.unique(looks, axis=0, return_inverse=True)
        colors = sample_uniform(rng, 0.1, 0.95, len(mask), len(distinct), 3)
        recolored = self.geom_colors.index_copy(
            1, self._physics.indices(ids), colors[:, self._physics.indices(look_of_geom)]
        )
        assign(self.geom_colors, mask, recolored)


class ColorCamera:
    """The image that a `ColorCameraCfg` describes, from `Scene.sensor`.

    It shows the geom groups 0 to 2, with each env's own sizes, variants and `Appearance`. Each read
    draws the envs anew, one by one on the host, whatever the backend.
    """

    def __init__(self, cfg: ColorCameraCfg, physics: Physics, appearance: Appearance) -> None:
        body, pos, quat, self._fovy = pinhole_of(cfg, physics.model)
        if max(cfg.width, cfg.height) > _MAX_PIXELS:
            raise UserError(f"width and height may be at most {_MAX_PIXELS} pixels.")
        self._physics, self._appearance, self._mount = physics, appearance, Mount(physics, body)
        own_axes = rotate(physics.floats(quat), physics.floats([[0, 0, -1], [0, 1, 0]]))
        axes = own_axes if cfg.look_at is None else physics.floats(_aimed_axes(cfg, pos))
        self._vectors_b = torch.cat([physics.floats(pos[None]), axes])
        """The camera's position, and its forward and upward directions, (3, 3)."""
        self._model = copy.copy(physics.model)
        self._model.vis.headlight.diffuse, self._model.vis.headlight.specular = [0.3] * 3, [0] * 3
        self._renderer = OffscreenRenderer(self._model, cfg.width, cfg.height)
        self._view = mujoco.MjvCamera()
        self._view.type = mujoco.mjtCamera.mjCAMERA_USER

    @property
    def rgb(self) -> Tensor:
        """The images, top row first, (num_envs, height, width, 3) uint8."""
        images = self.render(range(self._physics.backend.num_envs))
        return torch.from_numpy(images).to(self._physics.backend.device)

    def render(self, envs: Sequence[int]) -> np.ndarray:
        """Return the images of only these envs, on the host, (len(envs), height, width, 3)."""
        vectors_w = rotate(self._mount.quat_w.unsqueeze(1), self._vectors_b)
        vectors_w[:, 0] += self._mount.pos_w
        return np.stack([self._render_env(env, *_on_host(vectors_w[env])) for env in envs])

    def close(self) -> None:
        self._renderer.close()

    def _render_env(
        self, env: int, pos: np.ndarray, forward: np.ndarray, up: np.ndarray
    ) -> np.ndarray:
        renderer, scene, appearance = self._renderer, self._renderer.scene, self._appearance
        self._load_model_values(env)
        renderer.pose(_on_host(self._physics.state.qpos[env]))
        half_height = _NEAR * math.tan(math.radians(self._fovy) / 2)
        for eye in scene.camera:  # MuJoCo draws from between a left and a right one.
            eye.pos, eye.forward, eye.up = pos, forward, up
            eye.frustum_near, eye.frustum_far = _NEAR, _FAR
            eye.frustum_bottom, eye.frustum_top = -half_height, half_height
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, renderer.data, renderer.options, None, self._view, everything, scene
        )
        light = scene.lights[scene.nlight]
        light.type, light.id = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, -1
        light.dir = _on_host(appearance.light_direction[env])
        light.diffuse = _on_host(appearance.light_color[env])
        light.specular = 0.3 * light.diffuse
        scene.nlight += 1
        return renderer.draw(255 * _on_host(appearance.background[env]))

    def _load_model_values(self, env: int) -> None:
        model, fields = self._model, self._physics.fields
        model.geom_rgba = self._physics.model.geom_rgba
        for name in _VISIBLE_FIELDS:
            if fields.write_counts[name]:
                values = getattr(model, name)
                values[...] = _on_host(fields.values(name)[env]).reshape(values.shape)
        colors = _on_host(self._appearance.geom_colors[env])
        model.geom_rgba[:, :3] = np.where(colors < 0, model.geom_rgba[:, :3], colors)
        model.vis.headlight.ambient = _on_host(self._appearance.ambient[env])


def _aimed_axes(cfg: ColorCameraCfg, pos: np.ndarray) -> np.ndarray:
    """Return the forward and upward unit vectors of a camera that has `look_at`, (2, 3)."""
    if cfg.quat is not None or cfg.camera is not None:
        raise UserError("look_at takes the place of `quat`, and a `camera` has its own aim.")
    if np.size(target := np.array(cfg.look_at)) != 3 or len(cfg.up) != 3:
        raise UserError("look_at and up are three numbers each.")
    forward = target - pos
    up = np.cross(np.cross(forward, cfg.up), forward)
    if not 0 < np.linalg.norm(up) < math.inf:
        raise UserError("look_at must be a finite point, and off the line through pos along up.")
    return np.array([forward / np.linalg.norm(forward), up / np.linalg.norm(up)])


def _on_host(values: Tensor) -> np.ndarray:
    return values.numpy(force=True)
