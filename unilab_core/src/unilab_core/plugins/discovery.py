"""Finds plugins through their entry points, and looks up what they provide.

Those in the group `unilab.parts` are always loaded. Those in `unilab.plugins` are too, unless the
variable UNILAB_PLUGINS is set and leaves them out.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import pluggy

from unilab_core import hookspecs
from unilab_core.errors import UserError, unknown

_HOOKS = [name for name in vars(hookspecs) if name.startswith("unilab_")]


class _Registry:
    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("unilab")
        self.manager.add_hookspecs(hookspecs)
        self.unloadable: dict[str, str] = {}
        """Why, by plugin."""

    def register(self, plugin: object, name: str) -> None:
        for member in dir(plugin):
            if (
                self.manager.parse_hookimpl_opts(plugin, member) is not None
                and member not in _HOOKS
            ):
                raise UserError(unknown("hook", member, _HOOKS))
        try:
            self.manager.register(plugin, name)
        except pluggy.PluginValidationError as error:
            self.manager.unregister(name=name)  # pluggy keeps the hooks that it had reached
            raise UserError(str(error)) from error

    def ask(self, hook: str) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
        """name -> plugin -> factory, and why each plugin that gave no answer did not.

        Plugins are called singly, so one failure spares the rest.
        """
        found: dict[str, dict[str, Any]] = {}
        failures = dict(self.unloadable)
        implementations = getattr(self.manager.hook, hook).get_hookimpls()
        for implementation in implementations:
            try:
                for name, factory in (implementation.function() or {}).items():
                    found.setdefault(name, {})[implementation.plugin_name] = factory
            except Exception as error:
                failures[implementation.plugin_name] = f"{hook} raised {error!r}"
        marked = {implementation.plugin_name for implementation in implementations}
        for name, plugin in self.manager.list_name_plugin():
            if name not in marked and hasattr(plugin, hook):
                failures[name] = f"{hook} is not marked with @hookimpl"
        return found, failures

    def plugins_providing(self, name: str) -> set[str]:
        """Those that give something called `name`, in any hook."""
        return {plugin for hook in _HOOKS for plugin in self.ask(hook)[0].get(name, {})}


@cache
def _registry() -> _Registry:
    registry = _Registry()
    parts, optional = entry_points(group="unilab.parts"), entry_points(group="unilab.plugins")
    listed = os.environ.get("UNILAB_PLUGINS")
    allowed = optional.names if listed is None else set(listed.replace(",", " ").split())
    for name in sorted(allowed - optional.names - parts.names):
        registry.unloadable[name] = "UNILAB_PLUGINS names it, but it is not installed"
    chosen = [entry for entry in optional if entry.name in allowed - parts.names]
    for entry in (*parts, *chosen):
        try:
            registry.register(entry.load(), entry.name)
        except Exception as error:
            registry.unloadable[entry.name] = f"{type(error).__name__}: {error}"
    return registry


@contextmanager
def registered(plugin: object, name: str = "local") -> Iterator[None]:
    """Use a plugin that is not installed, such as one defined in a script or a test."""
    _registry().register(plugin, name)
    try:
        yield
    finally:
        _registry().manager.unregister(name=name)


def names(hook: str) -> list[str]:
    """The names that plugins offer through `hook`, sorted. A broken plugin gets a warning.

    One hook may call this for another, to offer something under each of that one's names.
    """
    if hook not in _HOOKS:
        raise UserError(unknown("hook", hook, _HOOKS))
    found, failures = _registry().ask(hook)
    _warn_of(failures)
    return sorted(found)


def find(hook: str, name: str) -> Any | None:
    """The factory that some plugin's `hook` provides under `name`, or None.

    A plugin whose hook fails is an error if `name` is its own, as with the parameter groups of its
    actor: None would pass for "it has none". Any other broken plugin gets a warning.
    """
    found, failures = _registry().ask(hook)
    if failures and name not in found:
        for plugin in sorted(failures.keys() & _registry().plugins_providing(name)):
            raise UserError(_broken(plugin, failures[plugin]))
    return _chosen(hook, name, found.get(name, {}), failures)


def resolve(hook: str, name: str) -> Any:
    """As `find`, but a missing name is an error that lists the choices and any broken plugin."""
    found, failures = _registry().ask(hook)
    if name not in found:
        kind = hook.removeprefix("unilab_").removesuffix("s").replace("_", " ")
        lines = [unknown(kind, name, sorted(found))]
        raise UserError("\n".join(lines + [_broken(*failure) for failure in failures.items()]))
    return _chosen(hook, name, found[name], failures)


def _chosen(hook: str, name: str, providers: dict[str, Any], failures: dict[str, str]) -> Any:
    if len(providers) > 1:
        raise UserError(
            f"Plugins {' and '.join(sorted(providers))} both provide {name!r} in {hook}. "
            "Uninstall one, or list the plugins to load in UNILAB_PLUGINS."
        )
    _warn_of(failures)
    return next(iter(providers.values()), None)


def _warn_of(failures: dict[str, str]) -> None:
    for plugin, why in failures.items():
        warnings.warn(_broken(plugin, why), RuntimeWarning, stacklevel=1)


def _broken(plugin: str, why: str) -> str:
    return f"Plugin {plugin!r} is broken: {why}"
