"""Merges presets, files and `KEY=VALUE` overrides into one mapping."""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unilab_core.config.yaml_text import Unquoted, read_typed
from unilab_core.errors import UserError

Overrides = Mapping[str, Any] | Sequence[str]
"""A mapping, whose keys may be dotted, or `KEY=VALUE` strings as typed on a command line."""

# `a.0.b` and `a[0].b` are one path, and `a\.b` is one name.
_NAME = re.compile(r"(?:\\.|[^.\[\]])+")
_ESCAPED = re.compile(r"\\([.\[\]])")
_MOST_NAMES = 32


def merge(layers: Iterable[Overrides]) -> dict[str, Any]:
    """For `Config.parse`. Later layers win. Mappings merge key by key; lists are replaced whole."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for item in layer:
            try:
                key, value = (item, layer[item]) if isinstance(layer, Mapping) else _split(item)
                merged = _with(merged, _path(str(key)), _plain(value))
            except ValueError as error:
                raise UserError(f"Cannot apply {reprlib.repr(item)}: {error}") from error
    return merged


def _split(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise ValueError("an override is written KEY=VALUE, with no spaces")
    value = read_typed(text)
    # Callers look into sections before any model has parsed them.
    is_section = "." not in key and text.startswith("{") and ":" in text
    return key, _opened(value) if is_section else value


def _path(key: str) -> list[str]:
    names = [_ESCAPED.sub(r"\1", name) for name in _NAME.findall(key)]
    if not 1 <= len(names) <= _MOST_NAMES:
        raise ValueError(f"a key is 1 to {_MOST_NAMES} names, joined by dots")
    return names


def _plain(value: Any) -> Any:
    """A copy in dicts, lists and tuples, whichever containers the caller's library has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return (tuple if isinstance(value, tuple) else list)(map(_plain, value))
    return value


def _with(old: Any, path: Sequence[str], new: Any) -> Any:
    """`old`, with `new` merged in at `path`."""
    if not path:
        return _combined(old, new)
    old, name = _opened(old), path[0]
    if isinstance(old, list | tuple):
        if not (re.fullmatch(r"-?[0-9]+", name) and -len(old) <= int(name) < len(old)):
            raise ValueError(f"{name} is no index into a list of {len(old)}")
        items = list(old)
        items[int(name)] = _with(items[int(name)], path[1:], new)
        return items
    old = old if isinstance(old, dict) else {}
    return old | {name: _with(old.get(name), path[1:], new)}


def _combined(old: Any, new: Any) -> Any:
    if isinstance(old := _opened(old), dict) and isinstance(changes := _opened(new), dict):
        return old | {key: _combined(old.get(key), value) for key, value in changes.items()}
    return new


def _opened(value: Any) -> Any:
    """A list or mapping that was typed on a command line, in place of its text."""
    if isinstance(value, Unquoted) and value.startswith(("[", "{")) and value.endswith(("]", "}")):
        return value.reading()
    return value
