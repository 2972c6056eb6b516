"""Reading YAML and `KEY=VALUE` overrides, and merging them into one mapping.

YAML would decide by itself that `007` is 7 and `no` is false, which spoils names and paths. Here
such text stays `Unquoted` until `coercion` knows the type of its field.
"""

import json
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from unilab_core.errors import UserError

Overrides = Mapping[str, Any] | Sequence[str]
"""A mapping, whose keys may be dotted, or `KEY=VALUE` strings as typed on a command line."""

# `a.0.b` and `a[0].b` are one path, and `a\.b` is one name.
_NAME = re.compile(r"(?:\\.|[^.\[\]])+")
_ESCAPED = re.compile(r"\\([.\[\]])")
_MAX_KEY_DEPTH = 32

_MAX_BYTES, _MAX_VALUES, _MAX_DEPTH, _MAX_DIGITS = 10**7, 100_000, 32, 100

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {
    spelled(word): word in ("true", "yes", "on")
    for word in ("true", "yes", "on", "false", "no", "off")
    for spelled in (str.lower, str.title, str.upper)
}
# Unlike in YAML 1.1, 024 is 24, 1e6 is a million, and 1:30 is not a number.
_DECIMAL = re.compile(r"[-+]?[0-9][0-9_]*")
_WITH_BASE = re.compile(r"[-+]?0(x[0-9a-fA-F][0-9a-fA-F_]*|b[01][01_]*)")
_REAL = re.compile(r"[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?\Z")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF|nan|NaN|NAN)")

_TAG_PREFIX = "tag:yaml.org,2002:"
_UNQUOTED = _TAG_PREFIX + "unquoted"
_UNQUOTED_TAGS = {_UNQUOTED, *(_TAG_PREFIX + name for name in ("int", "float", "bool", "null"))}
_SUPPORTED_TAGS = {*_UNQUOTED_TAGS, *(_TAG_PREFIX + name for name in ("str", "seq", "map"))}


class Unquoted(str):
    """Text such as `007`, `no` or `[1, 2]`, which stays as it is only in a text field."""

    def parse(self) -> Any:
        """Return its value in any other field. Raises `ValueError` if it is malformed."""
        if self.startswith(("[", "{")):
            return _load(str(self))
        if self in _BOOLEANS:
            return _BOOLEANS[self]
        if _NOT_FINITE.fullmatch(self):
            return float(self.replace(".", ""))
        if not (_REAL.match(self) or _WITH_BASE.fullmatch(self)):
            return str(self)
        digits = self.replace("_", "")
        if len(digits) > _MAX_DIGITS:
            raise ValueError(f"a number has at most {_MAX_DIGITS} digits, not {len(digits):,}")
        if _WITH_BASE.fullmatch(self):
            return int(digits, 0)
        return int(digits) if _DECIMAL.fullmatch(self) else float(digits)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file's mapping, for `Config.parse`.

    `${...}` stays text, and tags that would build an object are refused.
    """
    try:
        with path.open("rb") as stream:
            contents = stream.read(_MAX_BYTES + 1)
        if len(contents) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES // 10**6} MB")
        loaded = _load(contents)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not isinstance(loaded, dict | None):
        found = "a list" if isinstance(loaded, list) else reprlib.repr(loaded)
        raise UserError(f"{path} must hold `key: value` pairs, not {found}.")
    return loaded or {}


def write_yaml(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def merge(layers: Iterable[Overrides]) -> dict[str, Any]:
    """Merge layers of values for `Config.parse`, where later layers win.

    Mappings merge key by key, and lists are replaced whole.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        for item in layer:
            try:
                key, value = (
                    (item, layer[item]) if isinstance(layer, Mapping) else _split_override(item)
                )
                merged = _merge_at(merged, _split_key(str(key)), builtin_copy(value))
            except ValueError as error:
                raise UserError(f"Cannot apply {reprlib.repr(item)}: {error}") from error
    return merged


def _split_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise ValueError("an override is written KEY=VALUE, with no spaces")
    value = _parse_argument(text)
    # Callers look into sections before any model has parsed them.
    is_section = "." not in key and text.startswith("{") and ":" in text
    return key, _parse_container(value) if is_section else value


def _split_key(key: str) -> list[str]:
    names = [_ESCAPED.sub(r"\1", name) for name in _NAME.findall(key)]
    if not 1 <= len(names) <= _MAX_KEY_DEPTH:
        raise ValueError(f"a key is 1 to {_MAX_KEY_DEPTH} names, joined by dots")
    return names


def builtin_copy(value: Any) -> Any:
    """Copy nested containers of any library into dicts, lists and tuples."""
    if isinstance(value, Mapping):
        return {key: builtin_copy(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return (tuple if isinstance(value, tuple) else list)(map(builtin_copy, value))
    return value


def _merge_at(old: Any, path: Sequence[str], new: Any) -> Any:
    """Return `old` with `new` merged in at `path`."""
    if not path:
        return _merge_values(old, new)
    old, name = _parse_container(old), path[0]
    if isinstance(old, list | tuple):
        if not (re.fullmatch(r"-?[0-9]+", name) and -len(old) <= int(name) < len(old)):
            raise ValueError(f"{name} is no index into a list of {len(old)}")
        items = list(old)
        items[int(name)] = _merge_at(items[int(name)], path[1:], new)
        return items
    old = old if isinstance(old, dict) else {}
    return old | {name: _merge_at(old.get(name), path[1:], new)}


def _merge_values(old: Any, new: Any) -> Any:
    if isinstance(old := _parse_container(old), dict) and isinstance(
        changes := _parse_container(new), dict
    ):
        return old | {key: _merge_values(old.get(key), value) for key, value in changes.items()}
    return new


def _parse_container(value: Any) -> Any:
    """Parse a list or a mapping that was typed on a command line. Other values pass through."""
    if isinstance(value, Unquoted) and value.startswith(("[", "{")) and value.endswith(("]", "}")):
        return value.parse()
    return value


def _parse_argument(text: str) -> Any:
    """Parse what follows `KEY=` on a command line, where `#`, `: ` and `*` are plain text."""
    text = text.strip()
    if text.startswith(('"', "'", "!!")):
        with suppress(ValueError):  # then the quote is part of a name, as in 'til_noon
            return _load(text)
    return _scalar(text)


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    """Quotes text such as 1e6, which would be read back as a number."""


class _Loader(yaml.CBaseLoader):  # type: ignore[misc]
    """Gives every unquoted scalar the same tag."""


_Dumper.add_implicit_resolver(_TAG_PREFIX + "float", _REAL, None)
_Loader.add_implicit_resolver(_UNQUOTED, re.compile(""), None)


def _scalar(text: str) -> Any:
    """Return a plain value if that keeps the spelling, and otherwise `Unquoted` text."""
    if text in _NULLS:
        return None
    with suppress(ValueError):
        value = Unquoted(text).parse()
        if isinstance(value, str) or (isinstance(value, int | float) and json.dumps(value) == text):
            return value
    return Unquoted(text)


def _load(document: str | bytes) -> Any:
    try:
        _refuse_deep_nesting(document)
        root = yaml.compose(document, _Loader)
    except yaml.MarkedYAMLError as error:
        raise _error_at(error.problem_mark, _syntax_problem(error, document)) from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{error.reason} at byte {error.position}. Save it as UTF-8.") from error
    return root and _construct(root, 0, count())


def _syntax_problem(error: yaml.MarkedYAMLError, document: str | bytes) -> str:
    """Describe a syntax error with its lines escaped, since the cause is often invisible."""
    text = document if isinstance(document, str) else document.decode(errors="replace")
    number = error.problem_mark.line
    lines = text.split("\n")[max(number - 1, 0) : number + 1]
    near = "\n".join(line[:80] for line in lines)
    problem = " ".join(filter(None, (error.problem, error.context)))
    hint = " Write plain spaces, not tabs or no-break ones." if {*near} & {*"\t\xa0"} else ""
    return f"{problem}, near {near!r}.{hint}"


def _refuse_deep_nesting(document: str | bytes) -> None:
    """Check the depth first: the composer recurses in C, where a stack overflow is fatal."""
    depth = 0
    for event in yaml.parse(document, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise _error_at(event.start_mark, f"it is nested over {_MAX_DEPTH} deep")


def _construct(node: yaml.Node, depth: int, counter: Iterator[int]) -> Any:
    if depth > _MAX_DEPTH or next(counter) > _MAX_VALUES:
        limits = f"{_MAX_VALUES:,} values, or is nested over {_MAX_DEPTH} deep"
        raise _error_at(node.start_mark, f"with its aliases written out, it has over {limits}")
    if node.tag not in _SUPPORTED_TAGS:
        tag = node.tag.replace(_TAG_PREFIX, "!!")
        raise _error_at(node.start_mark, f"the tag {tag} is not supported. Write a plain value")
    if isinstance(node, yaml.MappingNode):
        return _construct_mapping(node, depth + 1, counter)
    if isinstance(node, yaml.SequenceNode):
        return [_construct(item, depth + 1, counter) for item in node.value]
    return _scalar(node.value) if node.tag in _UNQUOTED_TAGS else node.value


def _construct_mapping(node: yaml.Node, depth: int, counter: Iterator[int]) -> dict[str, Any]:
    own: dict[str, Any] = {}
    inherited: dict[str, Any] = {}
    for key, child in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _error_at(key.start_mark, "a key must be a name")
        value = _construct(child, depth, counter)
        if (key.tag, key.value) == (_UNQUOTED, "<<"):
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise _error_at(key.start_mark, "<< takes a mapping, or a list of them")
                inherited = parent | inherited
        elif key.value in own:
            raise _error_at(key.start_mark, f"found duplicate key {key.value}")
        else:
            is_text = type(_construct(key, depth, counter)) is str
            own[key.value if is_text else Unquoted(key.value)] = value
    return inherited | own


def _error_at(mark: Any, problem: str) -> ValueError:
    return ValueError(f"line {mark.line + 1}, column {mark.column + 1}: {problem}")
