"""Converts a stored config to today's as it is read. The file stays as it is."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from unilab_core.config.term_changes import as_stored
from unilab_core.errors import UserError

T = TypeVar("T")
_VERSION = 1
"""Of the framework's own sections, whose keys have kept their meanings."""


@dataclass(frozen=True, kw_only=True)
class Migration:
    """What changed from one version of a task's section to the next. See `TaskCfg.migrations`."""

    implied: Mapping[str, Any] = field(default_factory=dict)
    """What a stored config meant by lacking each of these keys, under its earlier name."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Each earlier key's new name."""
    removed: Collection[str] = ()
    """The keys that are dropped."""
    convert: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """Given the earlier section, it returns the new keys whose values must be worked out."""


def latest_version(migrations: Sequence[Migration]) -> int:
    return len(migrations) + 1


def migrate_config(
    values: Mapping[str, Any], migrations: Sequence[Migration] | None
) -> dict[str, Any]:
    """A config's values as they are written today. One that states no version is today's.

    Without the task's `migrations`, its section is left out, and the task need not be installed.
    """
    _require_known("version", values.get("version", _VERSION), _VERSION)
    if migrations is None:
        return {key: values[key] for key in values if key not in ("task", "task_version")}
    section, latest = values.get("task"), latest_version(migrations)
    if not isinstance(section, Mapping):
        section = {}
    # UniLab has always written both of these, and did not always write `task_version`.
    is_stored = "version" in values and "name" in section
    if (version := values.get("task_version")) is None:
        version = 1 if is_stored else latest
    if not (steps := _since(version, migrations)):
        return dict(values)
    for step in steps:
        # What a user's partial file lacks is for the presets to say.
        earlier = {**step.implied, **section} if is_stored else section
        converted = step.convert(as_stored(earlier)) if step.convert else {}
        section = {**_rekeyed(earlier, step), **converted}
    return {**values, **({"task": section} if section else {}), "task_version": latest}


def without_retired_env_keys(section: Any) -> Any:
    """Stored configs have `env.compile`, which chose how a step ran and not what it computed."""
    if not isinstance(section, Mapping):
        return section
    return {key: section[key] for key in section if key != "compile"}


def with_todays_keys(
    by_key: Mapping[str, T], version: int, migrations: Sequence[Migration]
) -> dict[str, T]:
    """For what is filed under some keys of a task's section, such as a run's files."""
    for step in _since(version, migrations):
        by_key = _rekeyed(by_key, step)
    return dict(by_key)


def _rekeyed(by_key: Mapping[str, T], step: Migration) -> dict[str, T]:
    return {step.renamed.get(key, key): by_key[key] for key in by_key if key not in step.removed}


def _since(version: Any, migrations: Sequence[Migration]) -> Sequence[Migration]:
    _require_known("task_version", version, latest_version(migrations))
    return migrations[version - 1 :]


def _require_known(key: str, version: Any, latest: int) -> None:
    if type(version) is not int or version < 1:
        raise UserError(f"{key} must be a whole number from 1 to {latest}, not {version!r}.")
    if version > latest:
        raise UserError(
            f"{key} {version} is from a later release; this one reads up to {latest}. Upgrade."
        )
