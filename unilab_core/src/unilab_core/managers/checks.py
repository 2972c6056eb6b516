"""Finds mistakes in terms while an environment is built, and says which term has them."""

import inspect
import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from numbers import Real
from typing import Annotated, Any

from unilab_core.errors import UserError, located

Divisor = Annotated[float, "not zero"]
_MOST_PARAMETER_VALUES = 1000


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Report whatever goes wrong inside as a mistake in the term at `path`."""
    with located(path):
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            origin = traceback.extract_tb(error.__traceback__)[-1]
            raise UserError(
                f"{type(error).__name__}: {error} (in {origin.name}, "
                f"{origin.filename}:{origin.lineno}). Check the term and its parameters."
            ) from error


def is_stock(func: object) -> bool:
    return str(getattr(func, "__module__", "")).startswith("unilab_core.")


def is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(value[key]) for key in value)
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def plain_parameters(func: Callable[..., Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """Those that JSON can hold, with the defaults of a task's own term, which may change too."""
    declared = list(inspect.signature(func).parameters.values())[1:]
    defaults = {} if is_stock(func) else {each.name: each.default for each in declared}
    values = {name: _as_lists(value) for name, value in (defaults | dict(params)).items()}
    return {name: value for name, value in values.items() if is_plain(value)}


def _as_lists(value: Any) -> Any:
    is_a_short_array = hasattr(value, "tolist") and math.prod(value.shape) <= _MOST_PARAMETER_VALUES
    return value.tolist() if is_a_short_array else value


def is_number(value: Any) -> bool:
    """One number that is not NaN, bare or in an array."""
    if hasattr(value, "shape") and math.prod(value.shape) == 1:
        value = value.item()
    return isinstance(value, Real) and not math.isnan(value)


def require_finite(name: str, value: Any) -> None:
    if not is_number(value) or abs(value) == math.inf:
        raise UserError(f"{name} must be one finite number, not {value!r}.")


def require_range(name: str, value: Any) -> None:
    """Its ends may be arrays, which give each world or joint its own."""
    if isinstance(value, str | Mapping) or not isinstance(value, Sized) or len(value) != 2:
        raise UserError(f"{name} must be a range (low, high), not {value!r}.")
    for end in value:  # type: ignore[attr-defined]
        if not getattr(end, "shape", None):
            require_finite(f"each end of {name}", end)


def check_parameters(func: Callable[..., Any], params: Mapping[str, Any]) -> None:
    if not isinstance(params, Mapping):
        raise UserError(f"params must be a dictionary of names and values, not {params!r}.")
    signature = inspect.signature(func)
    try:
        signature.bind_partial(None, **params)
    except TypeError as error:
        names = ", ".join(list(signature.parameters)[1:]) or "none"
        raise UserError(f"{error}. Its parameters: {names}.") from error
    # Only the stock terms' annotations are known to mean just what they say.
    if is_stock(func):
        for name, value in params.items():
            _check_annotated(name, value, signature.parameters[name].annotation)


def _check_annotated(name: str, value: Any, annotation: Any) -> None:
    is_optional_range = annotation == tuple[float, float] | None
    if annotation == tuple[float, float] or (is_optional_range and value is not None):
        require_range(name, value)
    elif annotation in (float, Divisor) and not getattr(value, "shape", None):
        if not is_number(value):
            raise UserError(f"{name} must be a number, not {value!r}.")
        if annotation == Divisor and value == 0:
            raise UserError(f"{name} cannot be 0.")
