"""Finds an entity's parts by name."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

import mujoco

from unilab_core.errors import UserError, unknown
from unilab_core.sim.model.cfg import Names


def parts_of(model: mujoco.MjModel, entity: str, kind: str) -> dict[str, int]:
    """Name to ID for an entity's parts of one kind, such as "body" or "geom"."""
    count = model.njnt if kind == "joint" else getattr(model, f"n{kind}")
    names = (getattr(model, kind)(index).name for index in range(count))
    prefix = f"{entity}/"
    return {
        name.removeprefix(prefix): index
        for index, name in enumerate(names)
        if name.startswith(prefix)
    }


def match(kind: str, available: Mapping[str, int], names: Names) -> dict[str, int]:
    """The entries that `names` asks for, in the order it asks."""
    if names is None:
        return dict(available)
    chosen: dict[str, int] = {}
    for pattern in [names] if isinstance(names, str) else names:
        found = [name for name in available if name == pattern or fnmatchcase(name, pattern)]
        if not found:
            raise UserError(unknown(kind, pattern, available))
        chosen.update((name, available[name]) for name in found)
    return chosen
