"""Gives a config's value the type that a term's annotation, or its present value, calls for."""

import inspect
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError

from unilab_core.config.field_types import as_typed
from unilab_core.config.term_changes import as_unread
from unilab_core.errors import UserError, unknown

ABSENT = inspect.Parameter.empty
_SCALARS = (bool, int, float, str, NoneType)
_CONTAINERS = (tuple, list, dict, Sequence, Mapping)


def changed_value(allowed: Sequence[Any], present: Any, given: Any, key: str) -> Any:
    """What replaces `present`. Only plain types among the `allowed` are ever built."""
    if is_settings(present):
        if isinstance(given, Mapping) or not _plain_types(allowed):
            return _changed_fields(present, given, key)
        return _validated(_plain_types(allowed), given, key)
    if isinstance(present, torch.Tensor | np.ndarray):
        return _changed_array(present, given, key)
    if present is not ABSENT and not is_plain(present):
        raise UserError(f"{key} holds a {type(present).__name__}, which only code can give.")
    kinds = _plain_types(allowed)
    if present is not ABSENT and present is not None and not _fits(kinds, present):
        kinds.append(_type_of(present))
    if allowed and set(kinds) <= {NoneType} and not {Any, object} & set(allowed):
        raise UserError(f"{key} takes an object, which only code can give.")
    if set(kinds) <= {NoneType}:
        kinds = [Any]
    return _validated(kinds, _merged(present, given, key), key)


def require_mapping(given: Any, key: str, names: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise UserError(f"{key} is a section: set one of its keys ({', '.join(names) or 'none'}).")
    return given


def field_types(instance: Any) -> dict[str, Any]:
    """A dataclass's annotations, or none if they name what is imported only for type checkers."""
    with suppress(NameError):
        return get_type_hints(type(instance))
    return {}


def is_settings(value: Any) -> bool:
    """A dataclass's instance. One with arrays in it is data, which others hold copies of."""
    if not is_dataclass(value) or isinstance(value, type):
        return False
    parts = [getattr(value, field.name) for field in fields(value)]
    if any(isinstance(part, torch.Tensor | np.ndarray) for part in parts):
        return False
    return all(is_settings(part) for part in parts if is_dataclass(part))


def is_plain(value: Any) -> bool:
    """Whether YAML can say it."""
    if isinstance(value, Mapping):
        return all(map(is_plain, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, _SCALARS)


def _validated(kinds: Sequence[Any], given: Any, key: str) -> Any:
    annotation: Any = Union[tuple(kinds)]  # noqa: UP007
    value = as_typed(annotation, as_unread(given), key)
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        wanted = inspect.formatannotation(annotation).replace("collections.abc.", "")
        raise UserError(f"{key} takes {wanted}, not {reprlib.repr(given)}.") from error


def _changed_fields(present: Any, given: Any, key: str) -> Any:
    names, values = [field.name for field in fields(present) if field.init], {}
    for name, value in require_mapping(given, key, names).items():
        if name not in names:
            raise UserError(f"{key}: {unknown('field', name, names)}")
        allowed = (field_types(present).get(name, Any),)
        values[name] = changed_value(allowed, getattr(present, name), value, f"{key}.{name}")
    return replace(present, **values)


def _changed_array(present: torch.Tensor | np.ndarray, given: Any, key: str) -> Any:
    values = changed_value((), present.tolist(), given, key)
    if isinstance(present, torch.Tensor):
        return present.new_tensor(values)
    return np.array(values, present.dtype)


def _merged(present: Any, given: Any, key: str) -> Any:
    """As everywhere in a config, mappings merge key by key, and a key may name a list's item."""
    if not isinstance(given, Mapping) or not isinstance(present, Mapping | list | tuple):
        return given
    if isinstance(present, Mapping):
        old = {str(name): value for name, value in present.items()}
        return old | {name: _merged(old.get(name), given[name], f"{key}.{name}") for name in given}
    items = list(present)
    for index, value in given.items():
        if index not in map(str, range(-len(items), len(items))):
            raise UserError(f"{key}: {index} is no index into a list of {len(items)}.")
        items[int(index)] = _merged(items[int(index)], value, f"{key}.{index}")
    return items


def _plain_types(allowed: Sequence[Any]) -> list[Any]:
    kinds = []
    for kind in allowed:
        if get_origin(kind) in (Union, UnionType):
            kinds += _plain_types(get_args(kind))
        elif get_origin(kind) is Annotated:
            kinds += _plain_types(get_args(kind)[:1])
        elif _is_plain_type(kind):
            kinds.append(kind)
    return kinds


def _is_plain_type(kind: Any) -> bool:
    origin = get_origin(kind) or kind
    if origin in (*_CONTAINERS, Union, UnionType):
        return all(inner in (..., Any) or _is_plain_type(inner) for inner in get_args(kind))
    return origin is Literal or origin in _SCALARS


def _fits(kinds: Sequence[Any], value: Any) -> bool:
    for kind in kinds:
        with suppress(ValidationError):
            TypeAdapter(kind).validate_python(value)
            return True
    return False


def _type_of(value: Any) -> Any:
    """A whole number may be a real one that its author wrote without a point."""
    if not isinstance(value, Mapping | list | tuple):
        kind = next(kind for kind in _SCALARS if isinstance(value, kind))
        return int | float if kind is int else kind
    containers: Any = (dict, tuple, list)
    mapping, fixed, growing = containers
    if isinstance(value, Mapping):
        return mapping[_type_of_all(list(value)), _type_of_all(list(value.values()))]
    item = _type_of_all(value)
    return fixed[item, ...] if isinstance(value, tuple) else growing[item]


def _type_of_all(values: Sequence[Any]) -> Any:
    return Union[tuple(map(_type_of, values))] if values else Any  # noqa: UP007
