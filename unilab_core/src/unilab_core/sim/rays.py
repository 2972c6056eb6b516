"""Ray-casting sensors: the height scanner and the depth camera."""

import copy
import math
from collections.abc import Callable

import mujoco
import numpy as np
import torch
from torch import Tensor

from unilab_core.errors import UserError, look_up
from unilab_core.sim.model.cfg import DepthCameraCfg, HeightScannerCfg
from unilab_core.sim.model.parts import field_values, parts_of
from unilab_core.sim.mounts import Mount, pinhole_of
from unilab_core.sim.physics import Physics
from unilab_core.sim.terrain import TERRAIN_ENTITY, Terrain
from unilab_core.spatial import rotate

_FieldReader = Callable[[str], Tensor]
"""A function from a field's name to its values, (1 or num_envs, rows, columns)."""

_POSE_FIELDS = ("body_pos", "body_quat", "jnt_pos", "geom_pos", "geom_quat")
_GEOMETRY_FIELDS = ("geom_type", "geom_size", "geom_dataid", "geom_rgba", "geom_matid")
_FILTER_FIELDS = ("geom_group", "geom_contype", "geom_conaffinity")

_SCAN_RANGE = 20.0
"""How far above and below its body the scanner looks for ground, in metres."""
_FLOOR_CLEARANCE, _CEILING_CLEARANCE = 0.05, 0.01
"""The margins, in metres, that keep a ray from starting inside the floor or a ceiling."""
_EPSILON = 1e-6
"""A slight upward tilt, so that the ray to the point under the body has a direction."""

_LENS_CLEARANCE = 0.005
_MAX_HOUSING_RADIUS = 0.5
"""A larger geom around a camera is taken for a room, which it sees, and not for its housing."""


class HeightScanner:
    """The height scan that a `HeightScannerCfg` describes, from `Scene.sensor`.

    Points go from the back row to the front, each row from right to left. The ground is every geom
    that collides and cannot move, outside the kinematic tree of the followed body. Overhangs above
    that body, such as a ceiling or a table top, hide nothing.
    """

    shape: tuple[int, int]
    """The number of points, forward and sideways."""

    def __init__(self, cfg: HeightScannerCfg, physics: Physics, terrain: Terrain | None) -> None:
        bodies = parts_of(physics.model, cfg.entity, "body")
        self._mount = Mount(physics, look_up("body", cfg.body, bodies))
        if len(cfg.size) != 2 or len(cfg.offset) != 2:
            raise UserError("size and offset are two numbers each: forward and sideways.")
        forward, sideways = (_grid_axis(length, cfg.spacing) for length in cfg.size)
        self.shape = len(forward), len(sideways)
        grid = torch.cartesian_prod(forward, sideways) + torch.tensor(cfg.offset)
        self._grid = physics.floats(grid)
        model = physics.model
        other_trees = model.body_rootid != model.body_rootid[self._mount.body]
        fixed = ((model.body_weldid == 0) & other_trees)[model.geom_bodyid]
        paired = np.isin(np.arange(model.ngeom), [*model.pair_geom1, *model.pair_geom2])
        ground = fixed & (paired | ((model.geom_contype | model.geom_conaffinity) != 0))
        if not ground.any():
            raise UserError("there is no ground to scan. Add a terrain, or a fixed entity.")
        generated = parts_of(model, TERRAIN_ENTITY, "geom").values()
        if terrain is not None and set(np.flatnonzero(ground)) == set(generated):
            self._height_at = terrain.height_at
            return
        is_fixed, is_paired = (physics.floats(mask).bool() for mask in (fixed, paired))

        def solid_ground(field: _FieldReader) -> Tensor:
            collides = (field("geom_contype") + field("geom_conaffinity"))[..., 0] != 0
            return is_fixed & (is_paired | collides)

        self._rays, self._up = (
            _RayCaster(physics, solid_ground, solid=True),
            physics.floats([0, 0, 1]),
        )
        self._height_at = self._height_by_rays

    @property
    def pos_w(self) -> Tensor:
        """The position of the followed body in metres, (num_envs, 3)."""
        return self._mount.pos_w

    @property
    def hits_w(self) -> Tensor:
        """The top of the ground at each point in metres, (num_envs, points, 3). Each read scans."""
        w, x, y, z = self._mount.quat_w.unbind(-1)
        yaw = torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        cos, sin = yaw.cos(), yaw.sin()
        axes = torch.stack([cos, sin, -sin, cos], -1).view(-1, 2, 2)
        xy = self.pos_w[:, None, :2] + self._grid @ axes
        return torch.cat([xy, self._height_at(xy).unsqueeze(-1)], -1)

    def _height_by_rays(self, xy: Tensor) -> Tensor:
        """Cast each ray down from the body's height if that is clear, or else from the ceiling."""
        low = self.pos_w.unsqueeze(1) + _FLOOR_CLEARANCE * self._up
        headroom = (self._rays.lengths(low, self._up, _SCAN_RANGE) - _CEILING_CLEARANCE).clamp_min(
            0
        )
        high = low + headroom.unsqueeze(-1) * self._up
        outwards = torch.nn.functional.pad(xy - low[..., :2], (0, 1))
        is_clear_low, is_clear_high = (
            self._rays.lengths(start, outwards + _EPSILON * self._up, 1) >= 1
            for start in (low, high)
        )
        origins = torch.where(is_clear_low.unsqueeze(-1), low, high) + outwards
        ground = origins[..., 2] - self._rays.lengths(origins, -self._up, 2 * _SCAN_RANGE)
        # An obstacle at both heights is a wall.
        height = torch.where(is_clear_low | is_clear_high, ground, high[..., 2])
        return height.maximum(self.pos_w[:, 2:] - _SCAN_RANGE)


class DepthCamera:
    """The depth image that a `DepthCameraCfg` describes, from `Scene.sensor`.

    The camera sees everything in its env except the body that carries it and a housing around it.
    Each read casts the rays anew. Rows go from top to bottom, and columns from left to right.
    """

    max_distance: float
    """The range in metres, which is also the depth of a pixel that sees nothing."""

    def __init__(self, cfg: DepthCameraCfg, physics: Physics) -> None:
        if not 0 < cfg.max_distance < math.inf:
            raise UserError(f"max_distance must be positive and finite, not {cfg.max_distance}.")
        if not set(cfg.groups or ()) <= set(range(mujoco.mjNGROUP)):
            raise UserError(f"groups must be from 0 to {mujoco.mjNGROUP - 1}, not {cfg.groups}.")
        model, self.max_distance = physics.model, float(cfg.max_distance)
        body, pos, quat, fovy = pinhole_of(cfg, model)
        self._mount = Mount(physics, body)
        self._shape = cfg.height, cfg.width
        self._pos_b = physics.floats(pos)
        pixels = physics.floats(_pixel_directions(cfg.width, cfg.height, fovy))
        self._directions_b = rotate(physics.floats(quat), pixels)
        outside = physics.floats(~_housing_geoms(model, self._mount.body, pos)).bool()
        groups = physics.floats(range(mujoco.mjNGROUP) if cfg.groups is None else cfg.groups)

        def visible(field: _FieldReader) -> Tensor:
            return outside & (field("geom_group").clamp(0, mujoco.mjNGROUP - 1) == groups).any(-1)

        self._rays = _RayCaster(physics, visible, solid=False)

    @property
    def depth(self) -> Tensor:
        """The distance along the camera's axis in metres, (num_envs, height, width)."""
        return self._rays.lengths(*self._rays_w(), self.max_distance).unflatten(1, self._shape)

    @property
    def hits_w(self) -> Tensor:
        """The point at each pixel's depth, in metres, (num_envs, height, width, 3)."""
        origin, directions = self._rays_w()
        depth = self._rays.lengths(origin, directions, self.max_distance)
        return (origin + depth.unsqueeze(-1) * directions).unflatten(1, self._shape)

    def _rays_w(self) -> tuple[Tensor, Tensor]:
        pos, quat = self._mount.pos_w.unsqueeze(1), self._mount.quat_w.unsqueeze(1)
        return pos + rotate(quat, self._pos_b), rotate(quat, self._directions_b)


class _RayCaster:
    """Casts rays against each env's own geoms, of which `geom_filter` selects some.

    As in `mj_ray`, rays pass through invisible geoms. If `solid` they do not, and planes are
    infinite, as they are for contacts.
    """

    def __init__(
        self, physics: Physics, geom_filter: Callable[[_FieldReader], Tensor], solid: bool
    ) -> None:
        self._physics, self._geom_filter, self._solid = physics, geom_filter, solid
        model = copy.copy(physics.model)
        model.geom_group = ~geom_filter(self._nominal)[0].cpu().numpy()
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        self._size_factors = physics.floats(~(is_plane[:, None] & solid))
        if solid:
            model.geom_matid, model.geom_rgba = -1, 1
            model.geom_size[is_plane] = 0
        self._cast = physics.backend.ray_caster(model)
        self._write_counts: dict[str, int] = {}

    def lengths(self, origins: Tensor, directions: Tensor, limit: float) -> Tensor:
        """Return the distance to each hit in multiples of `directions`, (num_envs, rays)."""
        self._sync_fields()
        # An env that has diverged must not index a height field with NaN.
        rays = (part.nan_to_num(1.0, 1.0, 1.0) for part in (origins, directions))
        lengths = self._cast(*torch.broadcast_tensors(*rays))
        return torch.where(lengths >= 0, lengths.clamp_max(limit), limit)

    def _sync_fields(self) -> None:
        per_env = self._physics.fields
        writes = {
            name: per_env.write_counts[name]
            for name in (*_POSE_FIELDS, *_GEOMETRY_FIELDS, *_FILTER_FIELDS)
        }
        changed = [name for name in writes if writes[name] != self._write_counts.get(name, 0)]
        ignored = (*_FILTER_FIELDS, "geom_rgba", "geom_matid") if self._solid else _FILTER_FIELDS
        fields = {name: per_env.values(name) for name in changed if name not in ignored}
        if "geom_size" in fields:
            fields["geom_size"] = fields["geom_size"] * self._size_factors
        if set(changed) & set(_FILTER_FIELDS):
            hidden = ~self._geom_filter(self._current).expand(self._physics.backend.num_envs, -1)
            fields["geom_group"] = hidden.unsqueeze(-1).float()
        if fields:
            self._physics.backend.vary_rays(self._cast, fields)
        self._write_counts = writes

    def _nominal(self, name: str) -> Tensor:
        return self._physics.floats(field_values(self._physics.model, name)[np.newaxis])

    def _current(self, name: str) -> Tensor:
        per_env = self._physics.fields
        return per_env.values(name) if per_env.write_counts[name] else self._nominal(name)


def _grid_axis(length: float, spacing: float) -> Tensor:
    if not spacing > 0:
        raise UserError(f"spacing must be positive, not {spacing}.")
    gaps = length / spacing
    if not (0 <= gaps < math.inf and math.isclose(gaps, round(gaps))):
        raise UserError(f"size must be a multiple of the spacing, {spacing:g}, not {length:g}.")
    return torch.linspace(-length / 2, length / 2, round(gaps) + 1)


def _housing_geoms(model: mujoco.MjModel, body: int, pos_b: np.ndarray) -> np.ndarray:
    """Return a mask of the body's geoms, and of those fixed to it that enclose the camera."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    camera = data.xpos[body] + data.xmat[body].reshape(3, 3) @ pos_b
    local = np.einsum("gij,gi->gj", data.geom_xmat.reshape(-1, 3, 3), camera - data.geom_xpos)
    centres, half_sizes = np.split(model.geom_aabb, 2, 1)
    around = (abs(local - centres) < half_sizes + _LENS_CLEARANCE).all(1)
    around &= (model.geom_rbound > 0) & (model.geom_rbound < _MAX_HOUSING_RADIUS)
    fixed = (model.body_weldid == model.body_weldid[body]) & (
        model.body_rootid == model.body_rootid[body]
    )
    return (around & fixed[model.geom_bodyid]) | ((model.geom_bodyid == body) & (body != 0))


def _pixel_directions(width: int, height: int, fovy: float) -> Tensor:
    """Return each pixel's centre at unit depth in the camera's frame, (height × width, 3)."""
    pitch = 2 * math.tan(math.radians(fovy) / 2) / height
    right = pitch * (torch.arange(width) - (width - 1) / 2)
    up = pitch * ((height - 1) / 2 - torch.arange(height))
    y, x = torch.cartesian_prod(up, right).T
    return torch.stack([x, y, -torch.ones_like(x)], -1)
