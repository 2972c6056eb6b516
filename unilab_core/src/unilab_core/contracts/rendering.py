"""What a viewer is given, and what it gives back."""

from typing import Protocol

import mujoco

from unilab_core.contracts.backend import Backend, SimState


class DrawnScene(Protocol):
    """The part of a `Scene` that drawing needs. The members are described there."""

    model: mujoco.MjModel
    backend: Backend
    num_envs: int

    @property
    def state(self) -> SimState: ...


class RenderSettings(Protocol):
    """A `RenderCfg`, or a renderer's own subclass of it. The members are described there."""

    @property
    def renderer(self) -> str: ...
    @property
    def host(self) -> str: ...
    @property
    def port(self) -> int: ...


class Renderer(Protocol):
    """A window on a scene."""

    @property
    def is_closed(self) -> bool:
        """True once the user or the program has closed the window."""

    def render(self) -> None:
        """Show the scene as it is now."""

    def close(self) -> None:
        """Close the window, and release what it holds."""
