"""Turns the names in a term's parameters into the objects that its annotations ask for."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from unilab_core.contracts.terms import Action, Command
from unilab_core.errors import UserError, located
from unilab_core.managers.context import TermContext
from unilab_core.sim import (
    Actuators,
    BallJoints,
    Bodies,
    ContactSensor,
    DepthCamera,
    Entity,
    Geoms,
    HeightScanner,
    Joints,
    Names,
    Sensors,
    Sites,
)

_VIEWS: dict[type, Callable[[Entity, Any], object]] = {
    Actuators: Entity.actuators,
    BallJoints: Entity.ball_joints,
    Bodies: Entity.bodies,
    Geoms: Entity.geoms,
    Joints: Entity.joints,
    Sensors: Entity.sensors,
    Sites: Entity.sites,
}
_NAMED = (Entity, ContactSensor, DepthCamera, HeightScanner, Command, Action)
_LEFT_OUT = inspect.Parameter.empty


def with_handles(
    runtime: TermContext, func: Callable[..., Any], params: Mapping[str, Any]
) -> dict[str, Any]:
    """`params`, with a handle for each parameter of `func` whose annotation asks for one."""
    arguments = dict(params)
    entities: list[Entity] = []
    views: list[tuple[str, type, Any]] = []
    for parameter in _keyword_parameters(func):
        name, value = parameter.name, params.get(parameter.name, parameter.default)
        allowed = _allowed_types(func, parameter)
        kinds = [kind for kind in allowed if _is_handle_type(kind)]
        if len(kinds) != 1:
            continue
        kind = kinds[0]
        if kind in _VIEWS:
            views.append((name, kind, value))
        elif isinstance(value, str) or (value is _LEFT_OUT and issubclass(kind, Command | Action)):
            with located(name):
                arguments[name] = _look_up(runtime, kind, None if value is _LEFT_OUT else value)
            if kind is Entity:
                entities.append(arguments[name])
        elif name in params and _must_be_a_name(value, kind, allowed):
            raise UserError(f"{name} must be one name, not {value!r}.")

    for name, kind, value in views:
        if len(entities) == 1:
            arguments[name] = _VIEWS[kind](entities[0], None if value is _LEFT_OUT else value)
        elif isinstance(value, str | list | tuple):
            raise UserError(
                f"{name} chooses parts of an entity, so the term needs one parameter annotated "
                f"Entity, and its name in params. It has {len(entities)}."
            )
    return arguments


def written_parameters(func: Callable[..., Any]) -> dict[str, tuple[tuple[Any, ...], Any]]:
    """The types that `params` may give each parameter, with names for handles, and its default."""
    found = {}
    for parameter in _keyword_parameters(func):
        kinds: list[Any] = []
        for kind in _allowed_types(func, parameter):
            if not _is_handle_type(kind):
                kinds.append(kind)
            else:
                kinds.append(Names if kind in _VIEWS else str)
        is_annotated = parameter.annotation is not _LEFT_OUT
        found[parameter.name] = (tuple(kinds) if is_annotated else (), parameter.default)
    return found


def _look_up(runtime: TermContext, kind: type, name: Any) -> Any:
    if issubclass(kind, Command):
        return runtime.command(name, kind)
    if issubclass(kind, Action):
        return runtime.action(name, kind)
    return runtime.scene[name] if issubclass(kind, Entity) else runtime.scene.sensor(name, kind)


def _must_be_a_name(value: Any, kind: type, allowed: tuple[Any, ...]) -> bool:
    admits_more = any(other not in (kind, str, NoneType) for other in allowed)
    return not admits_more and not isinstance(value, allowed)


def _is_handle_type(kind: Any) -> bool:
    is_class = isinstance(kind, type) and get_origin(kind) is None
    return is_class and (kind in _VIEWS or issubclass(kind, _NAMED))


def _keyword_parameters(func: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those after the runtime that can be passed by name."""
    parameters = list(inspect.signature(func).parameters.values())[1:]
    return [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _allowed_types(func: Callable[..., Any], parameter: inspect.Parameter) -> tuple[Any, ...]:
    """The members of its annotation's union, or nothing if that cannot be evaluated.

    Each is evaluated alone, so that a name imported only for type checkers spoils no other.
    """
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        annotation = get_type_hints(holder, _namespace_of(func))["it"]
    except Exception:
        return ()
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _namespace_of(func: Any) -> dict[str, Any]:
    """The globals of the code in which the parameters of `func` were written."""
    func = inspect.unwrap(func)
    if isinstance(func, partial):
        return _namespace_of(func.func)
    if not inspect.isroutine(func):
        method = "__init__" if isinstance(func, type) else "__call__"
        func = inspect.unwrap(getattr(func, method))
    return getattr(func, "__globals__", {})
