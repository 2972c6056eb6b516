"""Draws each world in its own variants of the scene's entities."""

from collections.abc import Callable, Collection, Sequence
from functools import cache

import mujoco
import numpy as np
import viser

from unilab_core.sim import Scene
from unilab_viz.drawing import Meshes
from unilab_viz.geometry import Shape, visible_shapes

ShapesOf = Callable[[tuple[int, ...]], Sequence[Shape]]
"""From a row of `variants_of` to the shapes that such a world shows."""


def shapes_of(scene: Scene) -> ShapesOf:
    @cache
    def shapes(variants: tuple[int, ...]) -> Sequence[Shape]:
        return visible_shapes(model_with(scene, variants))

    return shapes


def model_with(scene: Scene, variants: Sequence[int]) -> mujoco.MjModel:
    """For a row of `variants_of`."""
    chosen = dict(zip(scene.variants, variants, strict=True))
    return scene.model_with(chosen) if any(variants) else scene.model


class Wardrobe:
    """A set of meshes for each choice of variants, which is sent when a world first shows it."""

    def __init__(
        self,
        server: viser.ViserServer,
        path: str,
        shapes: ShapesOf,
        bodies: Collection[int] | None = None,
        ghost: tuple[int, int, int] | None = None,
    ) -> None:
        """With `bodies`, only those are drawn."""
        self._server, self._path, self._shapes = server, path, shapes
        self._bodies, self._ghost = bodies, ghost
        self._outfits: dict[tuple[int, ...], Meshes] = {}

    def show(self, poses: np.ndarray, offsets: np.ndarray, variants: np.ndarray) -> None:
        """Each has a row for each world that is drawn."""
        worn = dict.fromkeys(map(tuple, variants.tolist()))
        for outfit in worn:
            wearing = (variants == outfit).all(1)
            self._meshes(outfit).show(poses[wearing], offsets[wearing])
        for outfit in self._outfits.keys() - worn.keys():
            self._outfits[outfit].hide()

    def hide(self) -> None:
        for meshes in self._outfits.values():
            meshes.hide()

    def _meshes(self, outfit: tuple[int, ...]) -> Meshes:
        if outfit not in self._outfits:
            shapes = [s for s in self._shapes(outfit) if not self._bodies or s.body in self._bodies]
            path = "_".join([self._path, *map(str, outfit)])
            self._outfits[outfit] = Meshes(self._server, path, shapes, self._ghost)
        return self._outfits[outfit]
