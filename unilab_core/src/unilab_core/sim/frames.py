"""Frames that are fixed to bodies, such as those of sites and geoms."""

from collections.abc import Mapping
from typing import Literal

from torch import Tensor

from unilab_core.sim.physics import Physics
from unilab_core.spatial import cross, quat_mul, rotate


class Frames:
    """Each is fixed in its body, which may be the world. They follow each world's own values."""

    def __init__(self, physics: Physics, kind: Literal["site", "geom"], ids: list[int]) -> None:
        self._physics, self._kind = physics, kind
        model, rows = physics.model, physics.backend.body_rows
        bodies, pos, quat = (
            getattr(model, f"{kind}_{of}")[ids] for of in ("bodyid", "pos", "quat")
        )
        self._ids, self._bodies = physics.indices(ids), physics.indices(bodies.tolist())
        self._rows = physics.indices([rows.get(body, 0) for body in bodies.tolist()])
        self._models_pos_b, self._models_quat_b = physics.floats(pos), physics.floats(quat)
        self._models_com_b = physics.floats(model.body_ipos[bodies])
        on_world = bodies == 0
        self._on_world = physics.floats(on_world[:, None]).bool() if on_world.any() else None
        self._identity = physics.floats([1, 0, 0, 0])

    @property
    def pos_w(self) -> Tensor:
        origin = self._of_bodies(self._physics.state.body_pos_w)
        return origin + rotate(self._body_quat_w, self._pos_b)

    @property
    def quat_w(self) -> Tensor:
        own = self._physics.variation.current(f"{self._kind}_quat", self._ids, self._models_quat_b)
        return quat_mul(self._body_quat_w, own)

    @property
    def lin_vel_w(self) -> Tensor:
        velocity = self._of_bodies(self._physics.state.body_com_vel_w)
        lever = rotate(self._body_quat_w, self._pos_b - self._com_b)
        return velocity[..., :3] + cross(velocity[..., 3:], lever)

    @property
    def ang_vel_w(self) -> Tensor:
        return self._of_bodies(self._physics.state.body_com_vel_w)[..., 3:]

    @property
    def _pos_b(self) -> Tensor:
        return self._physics.variation.current(f"{self._kind}_pos", self._ids, self._models_pos_b)

    @property
    def _com_b(self) -> Tensor:
        return self._physics.variation.current("body_ipos", self._bodies, self._models_com_b)

    @property
    def _body_quat_w(self) -> Tensor:
        return self._of_bodies(self._physics.state.body_quat_w, self._identity)

    def _of_bodies(self, values: Tensor, of_world: Tensor | float = 0.0) -> Tensor:
        if values.shape[1] == 0:  # a scene with no body but the world
            values = values.new_zeros(len(values), 1, values.shape[2])
        chosen = values.index_select(1, self._rows)
        return chosen if self._on_world is None else chosen.where(~self._on_world, of_world)


class Sites:
    """Tensors are (num_envs, sites, ...), in SI units and the world frame."""

    names: tuple[str, ...]
    """The sites' names in the entity's own model."""
    ids: list[int]
    """IDs in the scene's MuJoCo model."""

    def __init__(self, physics: Physics, ids: Mapping[str, int]) -> None:
        self.names = tuple(ids)
        self.ids = list(ids.values())
        self._frames = Frames(physics, "site", self.ids)

    @property
    def pos_w(self) -> Tensor:
        """Metres, (num_envs, sites, 3)."""
        return self._frames.pos_w

    @property
    def quat_w(self) -> Tensor:
        """Orientations, wxyz, (num_envs, sites, 4)."""
        return self._frames.quat_w

    @property
    def lin_vel_w(self) -> Tensor:
        """m/s, (num_envs, sites, 3)."""
        return self._frames.lin_vel_w

    @property
    def ang_vel_w(self) -> Tensor:
        """rad/s, (num_envs, sites, 3)."""
        return self._frames.ang_vel_w
