"""The sections of a config that the command in hand does not read.

One preset or file serves the trainer, the viewer and any other part, installed or not. Each part
declares its sections through the `unilab_config_sections` hook.
"""

import difflib
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Generic

from pydantic import BaseModel

from unilab_core import plugins
from unilab_core.config import TaskCfgT, merge
from unilab_core.config.models import Setup
from unilab_core.errors import UserError, notify, unknown

_HOOK = "unilab_config_sections"


class TolerantSetup(Setup[TaskCfgT], Generic[TaskCfgT]):
    """For a command that may be given another command's `KEY=VALUE`s, and passes over them."""


def section_of(key: str) -> str:
    """The first name in a key that may be dotted."""
    (section,) = merge([{key: None}])
    return section


def check_sections(path: Path, values: Mapping[str, Any]) -> None:
    """Refuse a file's slips of the pen, and announce its sections that nothing installed reads."""
    by_section = merge([{key: value} for key, value in values.items()])
    known = dict.fromkeys(_imported_sections(Setup))
    if by_section.keys() - known.keys():
        known |= dict.fromkeys(plugins.names(_HOOK))
    undeclared = [name for name in by_section if name not in known]
    for name in undeclared:
        is_a_section = isinstance(by_section[name], Mapping | None)
        if not is_a_section or difflib.get_close_matches(name.lower(), known):
            raise UserError(f"{path}: {unknown('section', name, known)}")
    if undeclared:
        listed = ", ".join(map(repr, undeclared))
        _notify_once(f"{path.absolute()}: left out {listed}, which no installed package reads.")


def for_this_model(model: type[BaseModel], path: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of a user's file, less the sections that are for other commands.

    A key that has strayed from one of `model`'s sections stays, for parsing to say where it goes.
    """
    unread = {key: values[key] for key in values if section_of(key) not in model.model_fields}
    if not unread:
        return dict(values)
    strays = set(_inner_names(model)) - set(plugins.names(_HOOK))
    others = {key: value for key, value in unread.items() if section_of(key) not in strays}
    check_sections(path, others)
    return {key: value for key, value in values.items() if key not in others}


def without_passed_over(
    schema: type[Setup[Any]], values: Mapping[str, Any], stored: Collection[str]
) -> dict[str, Any]:
    """Merged `values`, less the typed sections that a `TolerantSetup` leaves to other commands.

    Those are the declared ones, and the `stored` ones, which the run, presets or file hold.
    """
    unread = [name for name in values if name not in schema.model_fields]
    declared = plugins.names(_HOOK) if unread else []
    kept = dict(values)
    for name in unread:
        if issubclass(schema, TolerantSetup) and (name in declared or name in stored):
            _notify_once(f"This command does not read the {name!r} section.")
            del kept[name]
        elif name in declared:
            reader = plugins.resolve(_HOOK, name)
            raise UserError(f"Unknown key {name!r} here. That section is for {reader}.")
    return kept


def _imported_sections(schema: type[Setup[Any]]) -> Iterator[str]:
    """Those of `schema` and its subclasses, which is how a script adds its own."""
    yield from schema.model_fields
    for subclass in schema.__subclasses__():
        yield from _imported_sections(subclass)


def _inner_names(model: type[BaseModel]) -> Iterator[str]:
    """The names of the keys inside `model`'s sections, at any depth."""
    for field in model.model_fields.values():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from field.annotation.model_fields
            yield from _inner_names(field.annotation)


@cache
def _notify_once(message: str) -> None:
    """A config is put together again for an implied preset, and for each job of a sweep."""
    notify(message)
