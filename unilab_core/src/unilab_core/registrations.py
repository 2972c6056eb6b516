"""The built-in physics backends, registered as a plugin's would be."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from unilab_core.errors import UserError
from unilab_core.hookspecs import hookimpl

if TYPE_CHECKING:
    from unilab_core.sim import Backend, BackendSpec


def _mujoco(spec: BackendSpec) -> Backend:
    from unilab_core.sim.backends.mujoco import MujocoBackend

    return MujocoBackend(spec)


def _newton(spec: BackendSpec) -> Backend:
    if find_spec("newton") is None:
        raise UserError(
            "env.backend=newton needs Newton. Run `make setup EXTRAS=newton` in UniLab's folder, "
            "or `pip install 'newton[sim]'`."
        )
    from unilab_core.sim.backends.newton.backend import NewtonBackend

    return NewtonBackend(spec)


@hookimpl
def unilab_backends() -> dict[str, Callable[[BackendSpec], Backend]]:
    return {"mujoco": _mujoco, "newton": _newton}
