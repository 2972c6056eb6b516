"""Registers the viewer's renderer and config section, through the hooks that any plugin uses."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from unilab_core import hookimpl

if TYPE_CHECKING:
    from unilab_core.sim import RenderCfg, Renderer, Scene


def _open_viser(scene: Scene, config: RenderCfg, spacing: float) -> Renderer:
    from unilab_viz.renderer import ViserRenderer

    return ViserRenderer(scene, config, spacing)


@hookimpl
def unilab_renderers() -> dict[str, Callable[[Scene, RenderCfg, float], Renderer]]:
    return {"viser": _open_viser}


@hookimpl
def unilab_config_sections() -> dict[str, str]:
    return {"viser": "unilab-play and unilab-view"}
