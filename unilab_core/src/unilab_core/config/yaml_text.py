"""Reads and writes YAML, leaving it to each field's type to say what unquoted text means."""

import json
import re
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from unilab_core.errors import UserError

_MOST_BYTES, _MOST_VALUES, _MOST_DEPTH, _MOST_DIGITS = 10**7, 100_000, 32, 100

_NULLS = ("", "~", "null", "Null", "NULL")
_FLAGS = {
    spelled(word): word in ("true", "yes", "on")
    for word in ("true", "yes", "on", "false", "no", "off")
    for spelled in (str.lower, str.title, str.upper)
}
# Unlike YAML 1.1, these take 024 for 24 and 1e6 for a million, and 1:30 for no number.
_DECIMAL = re.compile(r"[-+]?[0-9][0-9_]*")
_WITH_BASE = re.compile(r"[-+]?0(x[0-9a-fA-F][0-9a-fA-F_]*|b[01][01_]*)")
_REAL = re.compile(r"[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?\Z")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF|nan|NaN|NAN)")

_STANDARD = "tag:yaml.org,2002:"
_UNQUOTED = _STANDARD + "unquoted"
_READ_BY_TYPE = {_UNQUOTED, *(_STANDARD + name for name in ("int", "float", "bool", "null"))}
_TAGS = {*_READ_BY_TYPE, *(_STANDARD + name for name in ("str", "seq", "map"))}


class Unquoted(str):
    """Text such as `007`, `no` or `[1, 2]`, which stays as it is only in a field of text."""

    def reading(self) -> Any:
        """What it means in any other field. Raises `ValueError` if it is malformed."""
        if self.startswith(("[", "{")):
            return _load(str(self))
        if self in _FLAGS:
            return _FLAGS[self]
        if _NOT_FINITE.fullmatch(self):
            return float(self.replace(".", ""))
        if not (_REAL.match(self) or _WITH_BASE.fullmatch(self)):
            return str(self)
        digits = self.replace("_", "")
        if len(digits) > _MOST_DIGITS:
            raise ValueError(f"a number has at most {_MOST_DIGITS} digits, not {len(digits):,}")
        if _WITH_BASE.fullmatch(self):
            return int(digits, 0)
        return int(digits) if _DECIMAL.fullmatch(self) else float(digits)


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML file's mapping, for `Config.parse`. `${...}` stays text; no tag builds an object."""
    try:
        with path.open("rb") as stream:
            contents = stream.read(_MOST_BYTES + 1)
        if len(contents) > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES // 10**6} MB")
        loaded = _load(contents)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not isinstance(loaded, dict | None):
        found = "a list" if isinstance(loaded, list) else reprlib.repr(loaded)
        raise UserError(f"{path} must hold `key: value` pairs, not {found}.")
    return loaded or {}


def read_typed(text: str) -> Any:
    """What follows `KEY=` on a command line, where `#`, `: `, `*` and the like are plain text."""
    text = text.strip()
    if text.startswith(('"', "'", "!!")):
        with suppress(ValueError):  # then the quote is part of a name, as in 'til_noon
            return _load(text)
    return _scalar(text)


def write_yaml(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    """Quotes text such as 1e6, which would be read back as a number."""


class _Loader(yaml.CBaseLoader):  # type: ignore[misc]
    """Tags every unquoted scalar alike."""


_Dumper.add_implicit_resolver(_STANDARD + "float", _REAL, None)
_Loader.add_implicit_resolver(_UNQUOTED, re.compile(""), None)


def _scalar(text: str) -> Any:
    """A plain value wherever that loses nothing of the spelling."""
    if text in _NULLS:
        return None
    with suppress(ValueError):
        value = Unquoted(text).reading()
        if isinstance(value, str) or (isinstance(value, int | float) and json.dumps(value) == text):
            return value
    return Unquoted(text)


def _load(document: str | bytes) -> Any:
    try:
        _refuse_deep_nesting(document)
        root = yaml.compose(document, _Loader)
    except yaml.MarkedYAMLError as error:
        raise _at(error.problem_mark, _syntax_problem(error, document)) from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{error.reason} at byte {error.position}. Save it as UTF-8.") from error
    return root and _value(root, 0, count())


def _syntax_problem(error: yaml.MarkedYAMLError, document: str | bytes) -> str:
    """With the line and the one before it escaped, since the cause is often invisible."""
    text = document if isinstance(document, str) else document.decode(errors="replace")
    number = error.problem_mark.line
    lines = text.split("\n")[max(number - 1, 0) : number + 1]
    near = "\n".join(line[:80] for line in lines)
    problem = " ".join(filter(None, (error.problem, error.context)))
    unseen = " Write plain spaces, not tabs or no-break ones." if {*near} & {*"\t\xa0"} else ""
    return f"{problem}, near {near!r}.{unseen}"


def _refuse_deep_nesting(document: str | bytes) -> None:
    """The composer recurses in C, where running out of stack ends the process."""
    depth = 0
    for event in yaml.parse(document, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MOST_DEPTH:
            raise _at(event.start_mark, f"it is nested over {_MOST_DEPTH} deep")


def _value(node: yaml.Node, depth: int, made: Iterator[int]) -> Any:
    if depth > _MOST_DEPTH or next(made) > _MOST_VALUES:
        limits = f"{_MOST_VALUES:,} values, or is nested over {_MOST_DEPTH} deep"
        raise _at(node.start_mark, f"with its aliases written out, it has over {limits}")
    if node.tag not in _TAGS:
        tag = node.tag.replace(_STANDARD, "!!")
        raise _at(node.start_mark, f"the tag {tag} is not supported. Write a plain value")
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, depth + 1, made)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, depth + 1, made) for item in node.value]
    return _scalar(node.value) if node.tag in _READ_BY_TYPE else node.value


def _mapping(node: yaml.Node, depth: int, made: Iterator[int]) -> dict[str, Any]:
    own: dict[str, Any] = {}
    inherited: dict[str, Any] = {}
    for key, child in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _at(key.start_mark, "a key must be a name")
        value = _value(child, depth, made)
        if (key.tag, key.value) == (_UNQUOTED, "<<"):
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise _at(key.start_mark, "<< takes a mapping, or a list of them")
                inherited = parent | inherited
        elif key.value in own:
            raise _at(key.start_mark, f"found duplicate key {key.value}")
        else:
            is_text = type(_value(key, depth, made)) is str
            own[key.value if is_text else Unquoted(key.value)] = value
    return inherited | own


def _at(mark: Any, problem: str) -> ValueError:
    return ValueError(f"line {mark.line + 1}, column {mark.column + 1}: {problem}")
