"""Coercing `Unquoted` text by the type of its field, before pydantic validates it."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from unilab_core.config.parsing import Unquoted
from unilab_core.errors import UserError

TermChanges = NewType("TermChanges", object)
"""Changes to one term, whose types are not known until the task is built."""


def coerce(annotation: Any, value: Any, key: str = "") -> Any:
    """Return `value` with no `Unquoted` text left in it, ready to validate. Errors name `key`."""
    if annotation is TermChanges:
        return as_stored(value)
    choices = _union_members(annotation)
    if isinstance(value, Unquoted | int | float):
        value = _coerce_scalar(choices, value, key)
    if isinstance(value, Mapping):
        return _coerce_mapping(choices, value, key)
    if isinstance(value, list):
        kinds = _item_types(choices, len(value))
        return [coerce(kinds[i], item, f"{key}.{i}") for i, item in enumerate(value)]
    return value


def as_stored(value: Any, is_parameter: bool = False) -> Any:
    """Convert to plain values. A term's parameter may be a name, so `007` stays text there."""
    if isinstance(value, Unquoted):
        if not is_parameter or value.startswith(("[", "{")):
            with suppress(ValueError):  # then it is a pattern, as in [FR]*_hip
                return as_stored(value.parse(), is_parameter)
        return str(value)
    if isinstance(value, Mapping):
        return {
            str(key): as_stored(item, is_parameter or key == "params")
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [as_stored(item, is_parameter) for item in value]
    return value


def as_unquoted(value: Any) -> Any:
    """Undo `as_stored`, so that `coerce` can read the text once its type is known."""
    if isinstance(value, Mapping):
        return {key: as_unquoted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_unquoted(item) for item in value]
    return Unquoted(value) if isinstance(value, str) else value


def _coerce_scalar(choices: list[Any], value: Unquoted | float, key: str) -> Any:
    """Parse the text, unless the field accepts text and does not accept the parsed value."""
    classes = [get_origin(choice) or choice for choice in choices]
    takes_text = _any_subclass(classes, str, PurePath)
    try:
        parsed = value.parse() if isinstance(value, Unquoted) else value
    except ValueError as error:
        if takes_text:
            return str(value)
        raise UserError(f"{key}: {error}") from error
    others = [kind for kind in classes if not _any_subclass([kind], str, PurePath)]
    if Any in classes or _accepts(others, parsed):
        return parsed
    if takes_text:
        return str(value) if isinstance(value, Unquoted) else json.dumps(value)
    # `off` clearly means 0, but `on` does not say how much.
    if parsed is True and _any_subclass(classes, Number):
        raise UserError(f"{key} takes a number, not {str(value).lower()}.")
    return parsed


def _accepts(classes: list[Any], parsed: Any) -> bool:
    if isinstance(parsed, bool):
        return bool in classes
    if isinstance(parsed, int | float):
        return _any_subclass([kind for kind in classes if kind is not bool], Number)
    return _any_subclass(classes, Collection) or any(map(_field_types, classes))


def _coerce_mapping(choices: list[Any], values: Mapping[Any, Any], key: str) -> dict[Any, Any]:
    fields: dict[str, Any] = {}
    key_type = value_type = Any
    matching = [choice for choice in choices if _literals_match(choice, values)]
    for choice in reversed(matching or choices):
        fields |= _field_types(choice)
        if _any_subclass([get_origin(choice)], Mapping) and len(get_args(choice)) == 2:
            key_type, value_type = get_args(choice)
    coerced = {}
    for name, value in values.items():
        inner = f"{key}.{name}".removeprefix(".")
        coerced_name = coerce(str if fields else key_type, name, inner)
        coerced[coerced_name] = coerce(fields.get(name, value_type), value, inner)
    return coerced


def _literals_match(kind: Any, values: Mapping[Any, Any]) -> bool:
    """Return whether `values` fit a member of a union, as far as its `Literal` fields tell."""
    return all(
        str(values[name]) in map(str, get_args(annotation))
        for name, annotation in _field_types(kind).items()
        if name in values and get_origin(annotation) is Literal
    )


def _item_types(choices: list[Any], count: int) -> list[Any]:
    for choice in choices:
        origin, arguments = get_origin(choice), get_args(choice)
        if _any_subclass([choice], tuple) and (named := _field_types(choice)):
            return [*named.values(), *[Any] * count]
        if origin is tuple and ... not in arguments:
            return [*arguments, *[Any] * count]
        if (
            arguments
            and _any_subclass([origin], Collection)
            and not _any_subclass([origin], Mapping)
        ):
            return [arguments[0]] * count
    return [Any] * count


def _field_types(kind: Any) -> dict[str, Any]:
    """Return the type of each field of a model, a dataclass, a TypedDict or a NamedTuple."""
    if _any_subclass([kind], BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return get_type_hints(kind) if is_dataclass(kind) or _any_subclass([kind], dict, tuple) else {}


def _union_members(annotation: Any) -> list[Any]:
    """List the types that an annotation admits, with unions, aliases and literals expanded."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return [choice for member in arguments for choice in _union_members(member)]
    if origin is Annotated:
        return _union_members(arguments[0])
    if origin is Literal:
        return [type(literal) for literal in arguments]
    if _any_subclass([annotation], Enum):
        return [type(member.value) for member in annotation]
    for inner in ("__supertype__", "__value__"):  # of a NewType, and of a `type` statement
        if hasattr(annotation, inner):
            return _union_members(getattr(annotation, inner))
    return [annotation]


def _any_subclass(classes: list[Any], *bases: type) -> bool:
    return any(isinstance(kind, type) and issubclass(kind, bases) for kind in classes)
