"""Applying the `env` section's overrides to a task's terms, and listing what can be overridden.

A value takes the type of its parameter's annotation, or else that of its current value. Only plain
values are ever built, so a config can never name code.
"""

import inspect
import json
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError

from unilab_core import plugins
from unilab_core.config.coercion import as_unquoted, coerce
from unilab_core.config.models import (
    TERM_SECTIONS,
    EnvCfg,
    TermPath,
    UnknownTermsError,
    term_changes,
)
from unilab_core.config.parsing import builtin_copy
from unilab_core.errors import UserError, located, unknown
from unilab_core.managers.binding import MISSING, SCALARS, configurable_parameters, is_plain
from unilab_core.managers.cfg import ActionTerm, ManagerEnvCfg

_CODE_FIELDS = ("func", "action")
_CONTAINERS = (tuple, list, dict, Sequence, Mapping)
_MAX_LISTED_LENGTH = 200


def apply_extensions(cfg: ManagerEnvCfg, env: EnvCfg) -> ManagerEnvCfg:
    """Return `cfg` after the edits of the tasks that extend it. Each is given a copy."""
    for edit in env.extensions:
        sections = {field.name: getattr(cfg, field.name) for field in fields(cfg)}
        copies: dict[str, Any] = {k: dict(v) for k, v in sections.items() if isinstance(v, Mapping)}
        copies["observations"] = {
            name: replace(group, terms=dict(group.terms))
            for name, group in cfg.observations.items()
        }
        cfg = edit(replace(cfg, **copies))
        if not isinstance(cfg, ManagerEnvCfg):
            raise UserError("A function under @extend must end with `return cfg`.")
    return cfg


def apply_overrides(cfg: ManagerEnvCfg, env: EnvCfg) -> ManagerEnvCfg:
    """Return a copy of `cfg` with the changes in `env`. Tasks share terms, so none is modified."""
    terms, changes = dict(_terms_of(cfg)), term_changes(env)
    for path in (path for path in changes if path in terms):
        cfg = _with_term(
            cfg, path, _override_term(terms[path], changes[path], f"env.{'.'.join(path)}")
        )
    if missing := [path for path in changes if path not in terms]:
        raise UnknownTermsError(missing, list(terms))
    return cfg


def list_terms(cfg: ManagerEnvCfg, reward_weights: Sequence[float]) -> list[str]:
    """Return each term's path, and under it a `KEY=VALUE` line for each of its plain settings.

    `reward_weights` are the current ones, which a curriculum may have changed already.
    """
    weights, lines = dict(zip(cfg.rewards, reward_weights, strict=True)), []
    for path, term in _terms_of(cfg):
        settings = {name: getattr(term, name) for name in _field_names(term) if name != "params"}
        defaults = {name: default for name, (_, default) in _parameters(term, path[0]).items()}
        settings |= {f"params.{name}": value for name, value in {**defaults, **term.params}.items()}
        if path[0] == "rewards":
            settings["weight"] = float(f"{weights[path[1]]:.6g}")
        key = ".".join(name.replace(".", r"\.") for name in ("env", *path))
        lines.append(".".join(path))
        for name, value in settings.items():
            lines += _assignments(f"{key}.{name}", value)
    return lines


def _assignments(key: str, value: Any) -> Iterator[str]:
    if _is_settings(value):
        for field in fields(value):
            yield from _assignments(f"{key}.{field.name}", getattr(value, field.name))
    elif is_plain(value):
        as_json = json.dumps(builtin_copy(value), separators=(",", ":"))
        text = value if isinstance(value, str) else as_json
        yield f"  {key}={text[:_MAX_LISTED_LENGTH]}{'…' * (len(text) > _MAX_LISTED_LENGTH)}"


def _terms_of(cfg: ManagerEnvCfg) -> Iterator[tuple[TermPath, Any]]:
    for section in TERM_SECTIONS:
        for name, entry in getattr(cfg, section).items():
            if section == "observations":
                yield from (((section, name, key), term) for key, term in entry.terms.items())
            else:
                yield (section, name), entry


def _with_term(cfg: ManagerEnvCfg, path: TermPath, term: Any) -> ManagerEnvCfg:
    section, name = path[:2]
    entries, entry = getattr(cfg, section), term
    if section == "observations":
        entry = replace(entries[name], terms={**entries[name].terms, path[2]: term})
    changed: dict[str, Any] = {section: {**entries, name: entry}}
    return replace(cfg, **changed)


def _override_term(term: Any, changes: Any, key: str) -> Any:
    names, values = _field_names(term), {}
    for name, value in _require_mapping(changes, key, names).items():
        if name in _CODE_FIELDS:
            raise UserError(f"{key}.{name}: a config never names code. Change: {', '.join(names)}.")
        if name not in names:
            is_parameter = name in _parameters(term, key.split(".")[1])
            hint = f" The parameter is {key}.params.{name}." if is_parameter else ""
            raise UserError(f"{key}: {unknown('field', name, names)}{hint}")
        if name == "params":
            values[name] = _override_params(term, value, f"{key}.params")
        else:
            annotation = _field_types(term).get(name, Any)
            values[name] = _override_value(
                (annotation,), getattr(term, name), value, f"{key}.{name}"
            )
    return replace(term, **values)


def _override_params(term: Any, changes: Any, key: str) -> dict[str, Any]:
    parameters, params = _parameters(term, key.split(".")[1]), dict(term.params)
    names = list(dict.fromkeys([*parameters, *params]))
    for name, value in _require_mapping(changes, key, names).items():
        if name not in names:
            raise UserError(f"{key}: {unknown('parameter', name, names)}")
        allowed, default = parameters.get(name, ((), MISSING))
        params[name] = _override_value(allowed, params.get(name, default), value, f"{key}.{name}")
    return params


def _field_names(term: Any) -> list[str]:
    return [field.name for field in fields(term) if field.init and field.name not in _CODE_FIELDS]


def _parameters(term: Any, section: str) -> Mapping[str, tuple[tuple[Any, ...], Any]]:
    """Return the types and the default of each parameter that a config may set."""
    func = term.action if isinstance(term, ActionTerm) else term.func
    if isinstance(func, str):
        with located(section):
            func = plugins.resolve("unilab_feedback_actions", func)
    # After the runtime, the manager passes an event function's mask or a curriculum's step count.
    skipped = section in ("events", "curricula") and not inspect.isclass(func)
    return dict(list(configurable_parameters(func).items())[skipped:])


def _override_value(allowed: Sequence[Any], current: Any, given: Any, key: str) -> Any:
    """Return the value that replaces `current`, built only from the plain `allowed` types."""
    if _is_settings(current):
        if isinstance(given, Mapping) or not _plain_types(allowed):
            return _override_fields(current, given, key)
        return _validate(_plain_types(allowed), given, key)
    if isinstance(current, torch.Tensor | np.ndarray):
        return _override_array(current, given, key)
    if current is not MISSING and not is_plain(current):
        raise UserError(f"{key} holds a {type(current).__name__}, which only code can give.")
    kinds = _plain_types(allowed)
    if current is not MISSING and current is not None and not _fits(kinds, current):
        kinds.append(_type_of(current))
    if allowed and set(kinds) <= {NoneType} and not {Any, object} & set(allowed):
        raise UserError(f"{key} takes an object, which only code can give.")
    if set(kinds) <= {NoneType}:
        kinds = [Any]
    return _validate(kinds, _merge(current, given, key), key)


def _require_mapping(given: Any, key: str, names: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise UserError(f"{key} is a section: set one of its keys ({', '.join(names) or 'none'}).")
    return given


def _field_types(instance: Any) -> dict[str, Any]:
    """Return a dataclass's annotations, or none if they name what only type checkers import."""
    with suppress(NameError):
        return get_type_hints(type(instance))
    return {}


def _is_settings(value: Any) -> bool:
    """Return whether the value is a dataclass of settings. One that holds arrays is data."""
    if not is_dataclass(value) or isinstance(value, type):
        return False
    parts = [getattr(value, field.name) for field in fields(value)]
    if any(isinstance(part, torch.Tensor | np.ndarray) for part in parts):
        return False
    return all(_is_settings(part) for part in parts if is_dataclass(part))


def _validate(kinds: Sequence[Any], given: Any, key: str) -> Any:
    annotation: Any = Union[tuple(kinds)]  # noqa: UP007
    value = coerce(annotation, as_unquoted(given), key)
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        expected = inspect.formatannotation(annotation).replace("collections.abc.", "")
        raise UserError(f"{key} takes {expected}, not {reprlib.repr(given)}.") from error


def _override_fields(current: Any, given: Any, key: str) -> Any:
    names, values = [field.name for field in fields(current) if field.init], {}
    for name, value in _require_mapping(given, key, names).items():
        if name not in names:
            raise UserError(f"{key}: {unknown('field', name, names)}")
        allowed = (_field_types(current).get(name, Any),)
        values[name] = _override_value(allowed, getattr(current, name), value, f"{key}.{name}")
    return replace(current, **values)


def _override_array(current: torch.Tensor | np.ndarray, given: Any, key: str) -> Any:
    values = _override_value((), current.tolist(), given, key)
    if isinstance(current, torch.Tensor):
        return current.new_tensor(values)
    return np.array(values, current.dtype)


def _merge(current: Any, given: Any, key: str) -> Any:
    """Merge mappings key by key, as everywhere in a config. A key may index a list."""
    if not isinstance(given, Mapping) or not isinstance(current, Mapping | list | tuple):
        return given
    if isinstance(current, Mapping):
        old = {str(name): value for name, value in current.items()}
        return old | {name: _merge(old.get(name), given[name], f"{key}.{name}") for name in given}
    items = list(current)
    for index, value in given.items():
        if index not in map(str, range(-len(items), len(items))):
            raise UserError(f"{key}: {index} is no index into a list of {len(items)}.")
        items[int(index)] = _merge(items[int(index)], value, f"{key}.{index}")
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
    return origin is Literal or origin in SCALARS


def _fits(kinds: Sequence[Any], value: Any) -> bool:
    for kind in kinds:
        with suppress(ValidationError):
            TypeAdapter(kind).validate_python(value)
            return True
    return False


def _type_of(value: Any) -> Any:
    """Infer a type from a value. An int may be a float that was written without a point."""
    if not isinstance(value, Mapping | list | tuple):
        kind = next(kind for kind in SCALARS if isinstance(value, kind))
        return int | float if kind is int else kind
    containers: Any = (dict, tuple, list)
    dict_type, tuple_type, list_type = containers
    if isinstance(value, Mapping):
        return dict_type[_type_of_all(list(value)), _type_of_all(list(value.values()))]
    item = _type_of_all(value)
    return tuple_type[item, ...] if isinstance(value, tuple) else list_type[item]


def _type_of_all(values: Sequence[Any]) -> Any:
    return Union[tuple(map(_type_of, values))] if values else Any  # noqa: UP007
