"""Finds plugins through the `unilab.plugins` entry points, and looks up what they provide."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import pluggy

from unilab_core import hookspecs
from unilab_core.errors import UserError, unknown

__all__ = ["find", "registered", "resolve"]


class _Registry:
    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("unilab")
        self.manager.add_hookspecs(hookspecs)
        self.broken: dict[str, str] = {}

    def register(self, plugin: object, name: str) -> None:
        hooks = [hook for hook in vars(hookspecs) if hook.startswith("unilab_")]
        for member in dir(plugin):
            if self.manager.parse_hookimpl_opts(plugin, member) is not None and member not in hooks:
                raise UserError(unknown("hook", member, hooks))
        self.manager.register(plugin, name)

    def providers(self, hook: str) -> dict[str, dict[str, Any]]:
        """name -> plugin -> factory. Plugins are called singly, so one failure spares the rest."""
        found: dict[str, dict[str, Any]] = {}
        for implementation in getattr(self.manager.hook, hook).get_hookimpls():
            try:
                for name, factory in implementation.function().items():
                    found.setdefault(name, {})[implementation.plugin_name] = factory
            except Exception as error:
                self.broken[implementation.plugin_name] = f"{hook} raised {error!r}"
        return found


@cache
def _registry() -> _Registry:
    registry = _Registry()
    allowed = os.environ.get("UNILAB_PLUGINS")
    for entry in entry_points(group="unilab.plugins"):
        if allowed is None or entry.name in ("unilab_core", "unilab_rl", *allowed.split(",")):
            try:
                registry.register(entry.load(), entry.name)
            except Exception as error:
                registry.broken[entry.name] = f"{type(error).__name__}: {error}"
    return registry


@contextmanager
def registered(plugin: object, name: str = "local") -> Iterator[None]:
    """Use a plugin that is not installed, such as one defined in a script or a test."""
    _registry().register(plugin, name)
    try:
        yield
    finally:
        _registry().manager.unregister(name=name)
        _registry().broken.pop(name, None)


def find(hook: str, name: str) -> Any | None:
    """The factory that some plugin's `hook` provides under `name`, or None."""
    providers = _registry().providers(hook).get(name, {})
    if len(providers) > 1:
        raise UserError(
            f"Plugins {' and '.join(sorted(providers))} both provide {name!r} in {hook}. "
            "Uninstall one, or list the plugins to load in UNILAB_PLUGINS."
        )
    return next(iter(providers.values()), None)


def resolve(hook: str, name: str) -> Any:
    """As `find`, but a missing name is an error that lists the choices and any broken plugin."""
    factory = find(hook, name)
    if factory is None:
        kind = hook.removeprefix("unilab_").removesuffix("s").replace("_", " ")
        lines = [unknown(kind, name, sorted(_registry().providers(hook)))]
        lines += [f"Plugin {key!r} is broken: {why}" for key, why in _registry().broken.items()]
        raise UserError("\n".join(lines))
    return factory
