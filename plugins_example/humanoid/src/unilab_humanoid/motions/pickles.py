"""Reads the arrays in a pickle without running anything that it names."""

import pickle
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from unilab_core import UserError

_LONGEST_NAME, _MOST_NAMES, _MOST_VALUES = 200, 1000, 10**7


def read_pickled_arrays(path: Path, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Those of the `names` that the pickled dictionary has."""
    try:
        with path.open("rb") as stream:
            held = _Inert(stream).load()
        return {name: _array(held[name]) for name in names if held.get(name) is not None}
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError("it is not a pickled dictionary of NumPy arrays and numbers.") from error


class _Call:
    """The record of a call that the pickle asked for."""

    function = ""
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Inert(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Call]:
        return type("Call", (_Call,), {"function": name})


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, _Call):
        return _plain(value)
    if value.function == "_reconstruct":
        _, shape, dtype, is_fortran, data = value.state
        order = "F" if is_fortran else "C"
    elif value.function == "_frombuffer":
        data, dtype, shape, order = value.args
    else:
        (dtype, data), shape, order = value.args, (), "C"
    if isinstance(data, list):
        return _plain(data)
    if isinstance(data, _Call):  # protocol 2 has bytes as text
        data = data.args[0].encode("latin-1")
    flat: Any = np.frombuffer(data, np.dtype(dtype.state[1] + dtype.args[0]))
    return np.asarray(flat.reshape(shape, order=order))


def _plain(value: Any) -> np.ndarray:
    """A number, a list or a list of rows. One row can stand in a pickle any number of times."""
    items = value if isinstance(value, list | tuple) else [value]
    rows = [item if isinstance(item, list | tuple) else [item] for item in items]
    if (count := sum(map(len, rows))) > _MOST_VALUES:
        raise ValueError("too many values")
    for item in chain(*rows):
        is_a_name = isinstance(item, str | bytes) and len(item) <= _LONGEST_NAME
        if not (isinstance(item, int | float) or (is_a_name and count <= _MOST_NAMES)):
            raise TypeError(type(item))
    return np.array(value)
