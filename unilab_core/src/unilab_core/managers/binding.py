"""Binding a term to its runtime: checking its parameters and resolving names to handles.

This happens once, while an environment is built, so that mistakes show early and name their term.
"""

import inspect
import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from functools import partial
from numbers import Real
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from torch import Tensor

from unilab_core.config.parsing import builtin_copy
from unilab_core.errors import UserError, located
from unilab_core.managers.cfg import Term
from unilab_core.managers.context import Action, Command, Stateful, TermContext
from unilab_core.sim.bodies import Bodies, Geoms, Sites
from unilab_core.sim.entity import Entity
from unilab_core.sim.joints import Actuators, BallJoints, Joints
from unilab_core.sim.model.parts import Names
from unilab_core.sim.rays import DepthCamera, HeightScanner
from unilab_core.sim.sensors import ContactSensor, Sensors

NonZero = Annotated[float, "not zero"]
"""The annotation of a stock term's parameter that must not be 0, such as a divisor."""
MISSING = inspect.Parameter.empty
SCALARS = (bool, int, float, str, NoneType)

_VIEWS: dict[type, Callable[[Entity, Any], object]] = {
    Actuators: Entity.actuators,
    BallJoints: Entity.ball_joints,
    Bodies: Entity.bodies,
    Geoms: Entity.geoms,
    Joints: Entity.joints,
    Sensors: Entity.sensors,
    Sites: Entity.sites,
}
_NAMED_HANDLES = (Entity, ContactSensor, DepthCamera, HeightScanner, Command, Action)
_MAX_DESCRIBED_ARRAY = 1000


def bind(runtime: TermContext, path: str, term: Term) -> Any:
    """Return the term as a callable that needs neither the runtime nor its parameters."""
    with term_errors(path):
        _check_parameters(term.func, term.params)
        arguments = resolve_handles(runtime, term.func, term.params)
        if not isinstance(term.func, type):
            return partial(term.func, runtime, **arguments)
        instance = term.func(runtime, **arguments)
    if isinstance(instance, Stateful):
        runtime.stateful[path] = instance
    elif callable(getattr(instance, "reset", None)):
        runtime.stateful[path] = _StatefulAdapter(instance)
    return instance


def bind_reader(
    runtime: TermContext, path: str, reader: Term | Callable[..., Any]
) -> Callable[[], Any]:
    """Bind an overlay, a log or a publisher, which needs a `Term` only if it has parameters."""
    return bind(runtime, path, reader if isinstance(reader, Term) else Term(reader))


def bind_per_env(runtime: TermContext, path: str, term: Term) -> Callable[[], Tensor]:
    """Bind a term that returns one value per env, and call it once to check its result."""
    compute = bind(runtime, path, term)
    with term_errors(path):
        value = compute()
        if not isinstance(value, Tensor):
            raise UserError(f"must return a tensor, not {type(value).__name__}.")
        if value.shape != (runtime.num_envs,):
            raise UserError(f"must return shape ({runtime.num_envs},), not {tuple(value.shape)}.")
    return compute


class _StatefulAdapter(Stateful):
    """Resets, and if possible saves, a term that has a `reset` but is not a `Stateful`."""

    def __init__(self, term: Any) -> None:
        self._term = term

    def reset(self, mask: Tensor) -> None:
        self._term.reset(mask)

    def state_dict(self) -> dict[str, Any]:
        return self._term.state_dict() if hasattr(self._term, "load_state_dict") else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._term.load_state_dict(state)


@contextmanager
def term_errors(path: str) -> Iterator[None]:
    """Report any exception inside the block as a mistake in the term at `path`."""
    with located(path):
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            origin = traceback.extract_tb(error.__traceback__)[-1]
            advice = "Check the term and its parameters."
            if isinstance(error, AttributeError) and isinstance(error.obj, str):
                advice = "To get a name's object, annotate its parameter, as in `entity: Entity`."
            raise UserError(
                f"{type(error).__name__}: {error} (in {origin.name}, "
                f"{origin.filename}:{origin.lineno}). {advice}"
            ) from error


def resolve_handles(
    runtime: TermContext, func: Callable[..., Any], params: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `params`, with a handle for each parameter whose annotation asks for one."""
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
        if isinstance(value, kind):
            continue
        if kind in _VIEWS:
            views.append((name, kind, value))
        elif isinstance(value, str) or (value is MISSING and issubclass(kind, Command | Action)):
            with located(name):
                arguments[name] = _find_handle(runtime, kind, None if value is MISSING else value)
            if kind is Entity:
                entities.append(arguments[name])
        elif name in params and _must_be_a_name(value, kind, allowed):
            raise UserError(f"{name} must be one name, not {value!r}.")

    for name, kind, value in views:
        if len(entities) == 1:
            arguments[name] = _VIEWS[kind](entities[0], None if value is MISSING else value)
        elif value is not None:
            raise UserError(
                f"{name} chooses parts of an entity, so the term needs one parameter annotated "
                f"Entity, and its name in params. It has {len(entities)}."
            )
    return arguments


def configurable_parameters(func: Callable[..., Any]) -> dict[str, tuple[tuple[Any, ...], Any]]:
    """Return the types that a config may give each parameter, and its default.

    Handles are names.
    """
    found = {}
    for parameter in _keyword_parameters(func):
        kinds, default = [], parameter.default
        for kind in _allowed_types(func, parameter):
            if not _is_handle_type(kind):
                kinds.append(kind)
            elif kind in _VIEWS:
                kinds.append(Names)
                default = None if default is MISSING else default
            else:
                kinds.append(str)
        found[parameter.name] = (() if parameter.annotation is MISSING else tuple(kinds), default)
    return found


def _find_handle(runtime: TermContext, kind: type, name: Any) -> Any:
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
    return is_class and (kind in _VIEWS or issubclass(kind, _NAMED_HANDLES))


def _keyword_parameters(func: Callable[..., Any]) -> list[inspect.Parameter]:
    """List the parameters after the runtime that can be passed by name."""
    parameters = list(inspect.signature(func).parameters.values())[1:]
    return [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _allowed_types(func: Callable[..., Any], parameter: inspect.Parameter) -> tuple[Any, ...]:
    """Return the members of a parameter's annotation, or nothing if it cannot be evaluated.

    Each annotation is evaluated alone, so a name imported only for type checkers spoils no other.
    """
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        annotation = get_type_hints(holder, _namespace_of(func))["it"]
    except Exception:
        return ()
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _namespace_of(func: Any) -> dict[str, Any]:
    """Return the globals of the code in which the parameters of `func` were written."""
    func = inspect.unwrap(func)
    if isinstance(func, partial):
        return _namespace_of(func.func)
    if not inspect.isroutine(func):
        method = "__init__" if isinstance(func, type) else "__call__"
        func = inspect.unwrap(getattr(func, method))
    return getattr(func, "__globals__", {})


def _check_parameters(func: Callable[..., Any], params: Mapping[str, Any]) -> None:
    if not isinstance(params, Mapping):
        raise UserError(f"params must be a dictionary of names and values, not {params!r}.")
    signature = inspect.signature(func)
    try:
        signature.bind_partial(None, **params)
    except TypeError as error:
        names = ", ".join(list(signature.parameters)[1:]) or "none"
        raise UserError(f"{error}. Its parameters: {names}.") from error
    # A user's annotations may be loose, so only the stock terms are held to theirs.
    if is_stock(func):
        for name, value in params.items():
            _check_annotated(name, value, signature.parameters[name].annotation)


def _check_annotated(name: str, value: Any, annotation: Any) -> None:
    is_optional_range = annotation == tuple[float, float] | None
    if annotation == tuple[float, float] or (is_optional_range and value is not None):
        require_range(name, value)
    elif annotation in (float, NonZero) and not getattr(value, "shape", None):
        if not is_number(value):
            raise UserError(f"{name} must be a number, not {value!r}.")
        if annotation == NonZero and value == 0:
            raise UserError(f"{name} cannot be 0.")


def is_number(value: Any) -> bool:
    """Return whether the value is one number other than NaN, bare or in an array."""
    if hasattr(value, "shape") and math.prod(value.shape) == 1:
        value = value.item()
    return isinstance(value, Real) and not math.isnan(value)


def require_finite(name: str, value: Any) -> None:
    if not is_number(value) or abs(value) == math.inf:
        raise UserError(f"{name} must be one finite number, not {value!r}.")


def require_range(name: str, value: Any) -> None:
    """Require a (low, high) pair. Its ends may be arrays, with values for each env or joint."""
    if isinstance(value, str | Mapping) or not isinstance(value, Sized) or len(value) != 2:
        raise UserError(f"{name} must be a range (low, high), not {value!r}.")
    for end in value:  # type: ignore[attr-defined]
        if not getattr(end, "shape", None):
            require_finite(f"each end of {name}", end)


def is_stock(func: object) -> bool:
    """Return whether a term is one of UniLab's own."""
    return str(getattr(func, "__module__", "")).startswith("unilab_core.")


def is_plain(value: object) -> bool:
    """Return whether YAML and JSON can hold the value."""
    if isinstance(value, Mapping):
        return all(isinstance(key, SCALARS) and is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, SCALARS)


def plain_parameters(func: Callable[..., Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a term's plain parameters for `describe`, with the defaults of a task's own term."""
    declared = list(inspect.signature(func).parameters.values())[1:]
    defaults = {} if is_stock(func) else {each.name: each.default for each in declared}
    values = {name: _as_lists(value) for name, value in (defaults | dict(params)).items()}
    return {name: builtin_copy(value) for name, value in values.items() if is_plain(value)}


def _as_lists(value: Any) -> Any:
    is_small_array = hasattr(value, "tolist") and math.prod(value.shape) <= _MAX_DESCRIBED_ARRAY
    return value.tolist() if is_small_array else value
