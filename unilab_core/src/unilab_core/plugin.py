"""Core's built-ins, registered as any plugin's are."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from unilab_core.hookspecs import hookimpl

if TYPE_CHECKING:
    from unilab_core.sim import Backend, BackendSpec


def _mujoco(spec: BackendSpec) -> Backend:
    from unilab_core.sim.mujoco_backend import MujocoBackend

    return MujocoBackend(spec)


@hookimpl
def unilab_backends() -> dict[str, Callable[[BackendSpec], Backend]]:
    return {"mujoco": _mujoco}
