"""Converting stored configs and environment states as they are read. Files are never changed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from unilab_core.config.coercion import as_stored
from unilab_core.errors import UserError

T = TypeVar("T")
_VERSION = 1
"""The version of the framework's own sections."""
_REMOVED_ENV_KEYS = ("compile",)
"""Keys of stored `env` sections that never affected results, and are dropped."""
_ADDED_STATE_KEYS = ("step_draws", "failure_rates")
"""Entries of an environment's or a stock term's state that early checkpoints lack."""


@dataclass(frozen=True, kw_only=True)
class Migration:
    """The changes from one version of a task's section to the next. See `TaskCfg.migrations`."""

    implied: Mapping[str, Any] = field(default_factory=dict)
    """The value that a stored config meant by lacking each of these keys, by its earlier name."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The new name of each renamed key."""
    removed: Collection[str] = ()
    """The keys that are dropped."""
    convert: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """A function from the earlier section to the new keys whose values must be computed."""


def latest_version(migrations: Sequence[Migration]) -> int:
    return len(migrations) + 1


def migrate_config(
    values: Mapping[str, Any], migrations: Sequence[Migration] | None
) -> dict[str, Any]:
    """Convert a config's values to the current version. One that states no version is current.

    If `migrations` is None the `task` section is left out, so the task need not be installed.
    """
    _check_version("version", values.get("version", _VERSION), _VERSION)
    if "version" in values and isinstance(env := values.get("env"), Mapping):
        values = {**values, "env": {key: env[key] for key in env if key not in _REMOVED_ENV_KEYS}}
    if migrations is None:
        return {key: values[key] for key in values if key not in ("task", "task_version")}
    section, latest = values.get("task"), latest_version(migrations)
    if not isinstance(section, Mapping):
        section = {}
    # Every stored config has these two keys, but early ones lack `task_version`.
    is_stored = "version" in values and "name" in section
    if (version := values.get("task_version")) is None:
        version = 1 if is_stored else latest
    if not (steps := _steps_since(version, migrations)):
        return dict(values)
    for step in steps:
        # Keys that a user's partial file lacks come from the presets instead.
        earlier = {**step.implied, **section} if is_stored else section
        converted = step.convert(as_stored(earlier)) if step.convert else {}
        section = {**_rename_keys(earlier, step), **converted}
    return {**values, **({"task": section} if section else {}), "task_version": latest}


def migrate_keys(
    by_key: Mapping[str, T], version: int, migrations: Sequence[Migration]
) -> dict[str, T]:
    """Rename and drop the keys of a mapping indexed by `task` keys, such as a run's files."""
    for step in _steps_since(version, migrations):
        by_key = _rename_keys(by_key, step)
    return dict(by_key)


def migrate_state(saved: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """Return a saved `state_dict`, with the current values of entries that it predates."""
    return {**{key: current[key] for key in _ADDED_STATE_KEYS if key in current}, **saved}


def _rename_keys(by_key: Mapping[str, T], step: Migration) -> dict[str, T]:
    return {step.renamed.get(key, key): by_key[key] for key in by_key if key not in step.removed}


def _steps_since(version: Any, migrations: Sequence[Migration]) -> Sequence[Migration]:
    _check_version("task_version", version, latest_version(migrations))
    return migrations[version - 1 :]


def _check_version(key: str, version: Any, latest: int) -> None:
    if type(version) is not int or version < 1:
        raise UserError(f"{key} must be a whole number from 1 to {latest}, not {version!r}.")
    if version > latest:
        raise UserError(
            f"{key} {version} is from a later release; this one reads up to {latest}. Upgrade."
        )
