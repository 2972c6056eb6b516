"""A simulation with an optional viewer, and no observations, actions or rewards."""

import time
from typing import Protocol, Self

from pydantic import Field

from unilab_core import plugins
from unilab_core.config.models import Config
from unilab_core.errors import UserError
from unilab_core.sim.backends.base import Backend
from unilab_core.sim.model.cfg import SceneCfg, SimCfg
from unilab_core.sim.scene import Scene


class Renderer(Protocol):
    """A viewer of a scene, as the `unilab_renderers` hook provides it."""

    @property
    def is_closed(self) -> bool:
        """Whether the user or the program has closed the window."""

    def render(self) -> None:
        """Draw the scene's current state."""

    def close(self) -> None:
        """Close the window and release its resources."""


class RenderCfg(Config):
    """The renderer to open, and the address at which it listens."""

    renderer: str = "viser"
    """The renderer's name, from the `unilab_renderers` hook."""
    host: str = "127.0.0.1"
    """The address to listen on. The default admits only this machine."""
    port: int = Field(default=8080, ge=0, le=65535)
    """The port to listen on. If it is taken, the next free one is used. 0 picks any."""


class SimApp:
    """A simulation to read and drive through `app.scene["entity"]`.

    `backend` is a registered name, `mujoco` by default. Passing `render` opens a viewer at once,
    with `render_spacing` metres between envs.
    """

    scene: Scene
    """The entities and sensors."""
    backend: Backend
    """The scene's physics engine."""
    renderer: Renderer | None
    """The open viewer, if there is one."""

    def __init__(
        self,
        scene: SceneCfg,
        sim: SimCfg = SimCfg(),
        num_envs: int = 1,
        backend: str | None = None,
        render_spacing: float = 1.0,
        render: RenderCfg | None = None,
    ) -> None:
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
        """Open a viewer in place of the current one. The simulation keeps its state."""
        self._require_running()
        factory = plugins.resolve("unilab_renderers", config.renderer)
        self._close_renderer()
        self.renderer = factory(self.scene, config, self._spacing)

    def render(self) -> None:
        """Draw the scene's current state."""
        self._require_renderer().render()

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
        self._require_renderer()
        due = time.monotonic()
        while self.renderer is not None and not self.renderer.is_closed:
            self.step(substeps)
            self.render()
            due = max(due + 1 / fps, time.monotonic())
            time.sleep(max(due - time.monotonic(), 0))

    def close(self) -> None:
        """Close the viewer, then the backend. Calling it again does nothing."""
        if not self._closed:
            self._closed = True
            try:
                self._close_renderer()
            finally:
                self.scene.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _require_renderer(self) -> Renderer:
        if self.renderer is None:
            raise UserError("There is no window. Call open(), or pass `render` to SimApp.")
        return self.renderer

    def _close_renderer(self) -> None:
        renderer, self.renderer = self.renderer, None
        if renderer is not None:
            renderer.close()

    def _require_running(self) -> None:
        if self._closed:
            raise UserError("This SimApp is closed.")
