"""Compares nested plain values, and says where they differ."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

ABSENT = object()
_MOST_NAMED, _LONGEST_VALUE = 8, 160


class Difference(NamedTuple):
    path: tuple[str, ...]
    then: Any
    now: Any

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def __str__(self) -> str:
        return f"{self.key} was {_brief(self.then)}, and is now {_brief(self.now)}"


def differences(then: Any, now: Any, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    """A list of terms, each with a `name`, is compared by its order and then term by term."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then | now:
            yield from differences(then.get(key, ABSENT), now.get(key, ABSENT), (*path, str(key)))
    elif (names := _term_names(then)) and (names_now := _term_names(now)):
        if names != names_now:
            yield Difference(path, names, names_now)
        later = dict(zip(names_now, now, strict=True))
        for name, term in zip(names, then, strict=True):
            yield from differences(term, later.get(name, term), (*path, name))
    elif not _same(then, now):
        yield Difference(path, then, now)


def listed(found: Sequence[Difference]) -> str:
    """One on each line, to follow a colon."""
    lines = [*map(str, found[:_MOST_NAMED])]
    if len(found) > _MOST_NAMED:
        lines.append(f"and {len(found) - _MOST_NAMED} more")
    return "".join(f"\n  {line}" for line in lines)


def _term_names(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(v, dict) and "name" in v for v in value):
        return []
    names = [str(term["name"]) for term in value]
    # A group may repeat a name of the group that it extends.
    return [name + "'" * names[:index].count(name) for index, name in enumerate(names)]


def _same(then: Any, now: Any) -> bool:
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return not any(any(differences(*pair)) for pair in zip(then, now, strict=True))
    if isinstance(then, float) and isinstance(now, float):
        # Another machine may round a computed value differently.
        return math.isclose(then, now, rel_tol=1e-6, abs_tol=1e-12) or str(then) == str(now)
    return then == now


def _brief(value: Any) -> str:
    text = "absent" if value is ABSENT else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
