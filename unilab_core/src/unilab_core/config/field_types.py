"""Gives each value of a config the meaning that its field's type calls for."""

import json
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from unilab_core.config.term_changes import Changes, as_stored
from unilab_core.config.yaml_text import Unquoted
from unilab_core.errors import UserError


def as_typed(annotation: Any, value: Any, key: str = "") -> Any:
    """`value` with no `Unquoted` left in it, ready to be validated. Errors name `key`."""
    if annotation is Changes:
        return as_stored(value)
    choices = _choices(annotation)
    if isinstance(value, Unquoted | int | float):
        value = _meant(choices, value, key)
    if isinstance(value, Mapping):
        return _typed_mapping(choices, value, key)
    if isinstance(value, list):
        kinds = _item_types(choices, len(value))
        return [as_typed(kinds[i], item, f"{key}.{i}") for i, item in enumerate(value)]
    return value


def _meant(choices: list[Any], value: Unquoted | float, key: str) -> Any:
    """The text as typed, if the field takes text and not what the text would otherwise be."""
    classes = [get_origin(choice) or choice for choice in choices]
    takes_text = _any_is(classes, str, PurePath)
    try:
        reading = value.reading() if isinstance(value, Unquoted) else value
    except ValueError as error:
        if takes_text:
            return str(value)
        raise UserError(f"{key}: {error}") from error
    others = [kind for kind in classes if not _any_is([kind], str, PurePath)]
    if Any in classes or _takes(others, reading):
        return reading
    if takes_text:
        return str(value) if isinstance(value, Unquoted) else json.dumps(value)
    # `off` for 0 is plain enough, but `on` does not say how much.
    if reading is True and _any_is(classes, Number):
        raise UserError(f"{key} takes a number, not {str(value).lower()}.")
    return reading


def _takes(classes: list[Any], reading: Any) -> bool:
    if isinstance(reading, bool):
        return bool in classes
    if isinstance(reading, int | float):
        return _any_is([kind for kind in classes if kind is not bool], Number)
    return _any_is(classes, Collection) or any(map(_fields, classes))


def _typed_mapping(choices: list[Any], values: Mapping[Any, Any], key: str) -> dict[Any, Any]:
    fields: dict[str, Any] = {}
    key_type = value_type = Any
    meant_choices = [choice for choice in choices if _tags_agree(choice, values)]
    for choice in reversed(meant_choices or choices):
        fields |= _fields(choice)
        if _any_is([get_origin(choice)], Mapping) and len(get_args(choice)) == 2:
            key_type, value_type = get_args(choice)
    typed = {}
    for name, value in values.items():
        inner = f"{key}.{name}".removeprefix(".")
        meant = as_typed(str if fields else key_type, name, inner)
        typed[meant] = as_typed(fields.get(name, value_type), value, inner)
    return typed


def _tags_agree(kind: Any, values: Mapping[Any, Any]) -> bool:
    """Whether a union's member is the one meant, as far as its `Literal` fields tell."""
    return all(
        str(values[name]) in map(str, get_args(annotation))
        for name, annotation in _fields(kind).items()
        if name in values and get_origin(annotation) is Literal
    )


def _item_types(choices: list[Any], count: int) -> list[Any]:
    for choice in choices:
        origin, arguments = get_origin(choice), get_args(choice)
        if _any_is([choice], tuple) and (named := _fields(choice)):
            return [*named.values(), *[Any] * count]
        if origin is tuple and ... not in arguments:
            return [*arguments, *[Any] * count]
        if arguments and _any_is([origin], Collection) and not _any_is([origin], Mapping):
            return [arguments[0]] * count
    return [Any] * count


def _fields(kind: Any) -> dict[str, Any]:
    """The types of a model's, a dataclass's, a TypedDict's or a NamedTuple's keys."""
    if _any_is([kind], BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return get_type_hints(kind) if is_dataclass(kind) or _any_is([kind], dict, tuple) else {}


def _choices(annotation: Any) -> list[Any]:
    """The types that an annotation admits, with unions, aliases and literals taken apart."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return [choice for member in arguments for choice in _choices(member)]
    if origin is Annotated:
        return _choices(arguments[0])
    if origin is Literal:
        return [type(literal) for literal in arguments]
    if _any_is([annotation], Enum):
        return [type(member.value) for member in annotation]
    for inner in ("__supertype__", "__value__"):  # of a NewType, and of a `type` statement
        if hasattr(annotation, inner):
            return _choices(getattr(annotation, inner))
    return [annotation]


def _any_is(classes: list[Any], *bases: type) -> bool:
    return any(isinstance(kind, type) and issubclass(kind, bases) for kind in classes)
