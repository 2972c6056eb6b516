"""Applies a config's changes to a task's terms, and lists what can be changed."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from unilab_core import plugins
from unilab_core.config.models import EnvCfg, term_changes
from unilab_core.config.term_changes import TERM_SECTIONS, TermPath, UnknownTerms
from unilab_core.errors import UserError, located, unknown
from unilab_core.managers.actions import ActionTerm
from unilab_core.managers.cfg import ManagerEnvCfg
from unilab_core.managers.handles import written_parameters
from unilab_core.managers.tuned_values import ABSENT, changed_value, field_types, require_mapping

_CODE = ("func", "action")


def tuned(cfg: ManagerEnvCfg, env: EnvCfg) -> ManagerEnvCfg:
    """`cfg` with the changes in `env`. It is left as it was, since tasks share their terms."""
    terms, changes = dict(terms_of(cfg)), term_changes(env)
    for path in (path for path in changes if path in terms):
        cfg = _with_term(cfg, path, _changed(terms[path], changes[path], f"env.{'.'.join(path)}"))
    if missing := [path for path in changes if path not in terms]:
        raise UnknownTerms(missing, list(terms))
    return cfg


def terms_of(cfg: ManagerEnvCfg) -> Iterator[tuple[TermPath, Any]]:
    for section in TERM_SECTIONS:
        for name, entry in getattr(cfg, section).items():
            if section == "observations":
                yield from (((section, name, key), term) for key, term in entry.terms.items())
            else:
                yield (section, name), entry


def settings_of(term: Any, section: str) -> dict[str, Any]:
    """A term's fields and parameters, defaults included, by their keys within the term."""
    own = {name: getattr(term, name) for name in _field_names(term) if name != "params"}
    defaults = {name: default for name, (_, default) in _parameters(term, section).items()}
    params = {**defaults, **term.params}
    return own | {f"params.{name}": value for name, value in params.items() if value is not ABSENT}


def _with_term(cfg: ManagerEnvCfg, path: TermPath, term: Any) -> ManagerEnvCfg:
    section, name = path[:2]
    entries, entry = getattr(cfg, section), term
    if section == "observations":
        entry = replace(entries[name], terms={**entries[name].terms, path[2]: term})
    changed: dict[str, Any] = {section: {**entries, name: entry}}
    return replace(cfg, **changed)


def _changed(term: Any, changes: Any, key: str) -> Any:
    names, values = _field_names(term), {}
    for name, value in require_mapping(changes, key, names).items():
        if name in _CODE:
            raise UserError(f"{key}.{name}: a config never names code. Change: {', '.join(names)}.")
        if name not in names:
            is_parameter = name in _parameters(term, key.split(".")[1])
            hint = f" The parameter is {key}.params.{name}." if is_parameter else ""
            raise UserError(f"{key}: {unknown('field', name, names)}{hint}")
        if name == "params":
            values[name] = _changed_params(term, value, f"{key}.params")
        else:
            annotation = field_types(term).get(name, Any)
            values[name] = changed_value((annotation,), getattr(term, name), value, f"{key}.{name}")
    return replace(term, **values)


def _changed_params(term: Any, changes: Any, key: str) -> dict[str, Any]:
    parameters, params = _parameters(term, key.split(".")[1]), dict(term.params)
    names = list(dict.fromkeys([*parameters, *params]))
    for name, value in require_mapping(changes, key, names).items():
        if name not in names:
            raise UserError(f"{key}: {unknown('parameter', name, names)}")
        allowed, default = parameters.get(name, ((), ABSENT))
        params[name] = changed_value(allowed, params.get(name, default), value, f"{key}.{name}")
    return params


def _field_names(term: Any) -> list[str]:
    return [field.name for field in fields(term) if field.init and field.name not in _CODE]


def _parameters(term: Any, section: str) -> Mapping[str, tuple[tuple[Any, ...], Any]]:
    """The types and the default of each parameter that is not the manager's to pass."""
    func = term.action if isinstance(term, ActionTerm) else term.func
    if isinstance(func, str):
        with located(section):
            func = plugins.resolve("unilab_feedback_actions", func)
    # An event function's mask and a curriculum function's steps follow the runtime.
    passed = section in ("events", "curricula") and not inspect.isclass(func)
    return dict(list(written_parameters(func).items())[passed:])
