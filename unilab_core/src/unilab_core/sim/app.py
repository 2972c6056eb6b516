"""Physics and a window, with no observations, actions or rewards."""

import time
from typing import Self

from pydantic import Field

from unilab_core import plugins
from unilab_core.config.models import Config
from unilab_core.contracts.backend import Backend
from unilab_core.contracts.rendering import Renderer
from unilab_core.errors import UserError
from unilab_core.sim.model.cfg import SceneCfg, SimCfg
from unilab_core.sim.scene import Scene


class RenderCfg(Config):
    """Which renderer to open, and where it listens."""

    renderer: str = "viser"
    """A name from the `unilab_renderers` hook."""
    host: str = "127.0.0.1"
    """The address to listen on. The default admits only this machine."""
    port: int = Field(default=8080, ge=0, le=65535)
    """If it is taken, the next free one is used. 0 picks any."""


class SimApp:
    """Read and drive the simulation through `app.scene["entity"]`."""

    scene: Scene
    """The entities and sensors."""
    backend: Backend
    """The scene's physics engine."""
    renderer: Renderer | None
    """The open window, if there is one."""

    def __init__(
        self,
        scene: SceneCfg,
        sim: SimCfg = SimCfg(),
        num_envs: int = 1,
        backend: str | None = None,
        render_spacing: float = 1.0,
        render: RenderCfg | None = None,
    ) -> None:
        """`backend` is a registered name, `mujoco` by default. Passing `render` opens at once."""
        if num_envs < 1:
            raise UserError(f"num_envs must be at least 1, not {num_envs}.")
        self.scene = Scene(scene, sim, num_envs, backend or "mujoco")
        self.backend = self.scene.backend
        self.renderer = None
        self._spacing = render_spacing
        self._closed = False
        if render is not None:
            try:
                self.open(render)
            except BaseException:
                self.close()
                raise

    def open(self, config: RenderCfg = RenderCfg()) -> None:
        """Replace the window. The simulation goes on from where it is."""
        self._require_running()
        factory = plugins.resolve("unilab_renderers", config.renderer)
        self._close_window()
        self.renderer = factory(self.scene, config, self._spacing)

    def render(self) -> None:
        """Show the scene as it is now."""
        self._window().render()

    def step(self, substeps: int = 1) -> None:
        """Advance physics by `substeps` times the `dt` of its `SimCfg`."""
        self._require_running()
        if substeps < 1:
            raise UserError(f"substeps must be at least 1, not {substeps}.")
        self.scene.step(substeps)

    def run(self, substeps: int = 1, fps: float = 60) -> None:
        """Step and render, at most `fps` times a second, until the window closes."""
        if not fps > 0:
            raise UserError(f"fps must be positive, not {fps}.")
        self._window()
        due = time.monotonic()
        while self.renderer is not None and not self.renderer.is_closed:
            self.step(substeps)
            self.render()
            due = max(due + 1 / fps, time.monotonic())
            time.sleep(max(due - time.monotonic(), 0))

    def close(self) -> None:
        """Close the window, then the backend. Calling it again does nothing."""
        if not self._closed:
            self._closed = True
            try:
                self._close_window()
            finally:
                self.scene.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _window(self) -> Renderer:
        if self.renderer is None:
            raise UserError("There is no window. Call open(), or pass `render` to SimApp.")
        return self.renderer

    def _close_window(self) -> None:
        renderer, self.renderer = self.renderer, None
        if renderer is not None:
            renderer.close()

    def _require_running(self) -> None:
        if self._closed:
            raise UserError("This SimApp is closed.")
