"""Discovering plugins and tasks through entry points, and looking up what they provide.

Plugins in the group `unilab.parts` are always loaded. Those in `unilab.plugins` are too, unless the
environment variable `UNILAB_PLUGINS` is set and leaves them out.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from unilab_core import hookspecs
from unilab_core.errors import UserError, unknown

__all__ = ["find", "names", "registered", "resolve"]

_HOOKS = [name for name in vars(hookspecs) if name.startswith("unilab_")]


class _Registry:
    """The loaded plugins, and the errors of those that failed to load."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("unilab")
        self.manager.add_hookspecs(hookspecs)
        self.load_errors: dict[str, str] = {}
        """The reason that each plugin failed to load, by its name."""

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

    def call(self, hook: str) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
        """Return `{name: {plugin: factory}}` for a hook, and each broken plugin's error.

        Plugins are called one by one, so that a failure spares the rest.
        """
        found: dict[str, dict[str, Any]] = {}
        failures = dict(self.load_errors)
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
        """Return the plugins that provide something called `name`, in any hook."""
        return {plugin for hook in _HOOKS for plugin in self.call(hook)[0].get(name, {})}


@cache
def _registry() -> _Registry:
    registry = _Registry()
    parts, optional = entry_points(group="unilab.parts"), entry_points(group="unilab.plugins")
    listed = os.environ.get("UNILAB_PLUGINS")
    allowed = optional.names if listed is None else set(listed.replace(",", " ").split())
    for name in sorted(allowed - optional.names - parts.names):
        registry.load_errors[name] = "UNILAB_PLUGINS names it, but it is not installed"
    chosen = [entry for entry in optional if entry.name in allowed - parts.names]
    for entry in (*parts, *chosen):
        try:
            registry.register(entry.load(), entry.name)
        except Exception as error:
            registry.load_errors[entry.name] = f"{type(error).__name__}: {error}"
    return registry


@contextmanager
def registered(plugin: object, name: str = "local") -> Iterator[None]:
    """Register a plugin that is not installed, such as one from a script, inside the block."""
    _registry().register(plugin, name)
    try:
        yield
    finally:
        _registry().manager.unregister(name=name)


def names(hook: str) -> list[str]:
    """Return the sorted names that plugins provide through `hook`. A broken plugin gets a warning.

    One hook may call this for another, to provide something under each of that one's names.
    """
    if hook not in _HOOKS:
        raise UserError(unknown("hook", hook, _HOOKS))
    found, failures = _registry().call(hook)
    _warn_of(failures)
    return sorted(found)


def find(hook: str, name: str) -> Any | None:
    """Return the factory that some plugin's `hook` provides under `name`, or None.

    If a plugin's hook fails and `name` is that plugin's own, as with the parameter groups of its
    actor, it is an error: None would wrongly mean that it has none. Any other broken plugin gets a
    warning.
    """
    found, failures = _registry().call(hook)
    if failures and name not in found:
        for plugin in sorted(failures.keys() & _registry().plugins_providing(name)):
            raise UserError(_broken_message(plugin, failures[plugin]))
    return _only_provider(hook, name, found.get(name, {}), failures)


def resolve(hook: str, name: str) -> Any:
    """Like `find`, but a missing name is an error that lists the choices and any broken plugin."""
    found, failures = _registry().call(hook)
    if name not in found:
        kind = hook.removeprefix("unilab_").removesuffix("s").replace("_", " ")
        lines = [unknown(kind, name, sorted(found))]
        raise UserError(
            "\n".join(lines + [_broken_message(*failure) for failure in failures.items()])
        )
    return _only_provider(hook, name, found[name], failures)


def _only_provider(
    hook: str, name: str, providers: dict[str, Any], failures: dict[str, str]
) -> Any:
    if len(providers) > 1:
        raise UserError(
            f"Plugins {' and '.join(sorted(providers))} both provide {name!r} in {hook}. "
            "Uninstall one, or list the plugins to load in UNILAB_PLUGINS."
        )
    _warn_of(failures)
    return next(iter(providers.values()), None)


def _warn_of(failures: dict[str, str]) -> None:
    for plugin, reason in failures.items():
        warnings.warn(_broken_message(plugin, reason), RuntimeWarning, stacklevel=1)


def _broken_message(plugin: str, reason: str) -> str:
    return f"Plugin {plugin!r} is broken: {reason}"


def installed_tasks() -> list[EntryPoint]:
    """Return the `unilab.tasks` entry points, sorted by name, without importing any."""
    return sorted(entry_points(group="unilab.tasks"), key=lambda entry: entry.name)


def package_of(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


@cache
def find_task(name: str) -> EntryPoint:
    """Return a task's entry point. It is cached, since a scan reads every installed package."""
    installed = installed_tasks()
    matches = [entry for entry in installed if entry.name == name]
    if not matches:
        raise UserError(
            f"No installed package provides the task {name!r}. "
            f"Installed tasks: {', '.join(entry.name for entry in installed) or 'none'}.\n"
            "Tasks come in their own packages; add one with `pip install PATH_TO_PACKAGE`."
        )
    if len(matches) > 1:
        packages = " and ".join(sorted(map(package_of, matches)))
        raise UserError(f"Packages {packages} both provide the task {name!r}. Uninstall one.")
    return matches[0]
