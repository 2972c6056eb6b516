"""Validated access to `.npz` files. Shapes are checked from headers, before unpacking anything."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from unilab_core.errors import UserError

_MAX_ARRAYS = 20_000
_MAX_MAGNITUDE = 1e12
"""The limit on a number's magnitude, so that its square fits in float32."""
_READ_ERRORS = (ValueError, EOFError, RuntimeError, SyntaxError, TokenError, BadZipFile, zlib.error)
_KINDS: dict[type, tuple[str, str]] = {
    float: ("fiu", "numbers"),
    int: ("iu", "whole numbers"),
    bool: ("biu", "true or false"),
    str: ("US", "text"),
}


class DamagedError(UserError):
    """The file is not an `.npz` file, or is truncated."""


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def megabytes(self) -> float:
        """The array's size in memory, once its numbers are converted to 64 bits."""
        return math.prod(self.shape) * max(self.dtype.itemsize, 8) / 1e6


class Archive:
    """An `.npz` file from `open_archive`. Errors name the array, and the caller adds the file."""

    def __init__(self, file: ZipFile, most_megabytes: int) -> None:
        self._file = file
        self._kinds: dict[str, type] = {}
        members = {name.removesuffix(".npy"): file.getinfo(name) for name in file.namelist()}
        if len(members) > _MAX_ARRAYS:
            raise UserError(f"it holds {len(members):,} arrays; at most {_MAX_ARRAYS:,} are read.")
        self._members = members
        # Check the zip directory's sizes first, since reading a header already unpacks data.
        _check_size({name: m.file_size / 1e6 for name, m in members.items()}, most_megabytes)
        self._headers = {name: self._header(name) for name in members}
        _check_size({name: h.megabytes for name, h in self._headers.items()}, most_megabytes)

    def names(self, prefix: str = "") -> list[str]:
        """Return the names of the arrays that begin with `prefix`."""
        return [name for name in self._headers if name.startswith(prefix)]

    def version(self, name: str) -> int:
        """Return the format version stored under `name`.

        A file that lacks it is a `DamagedError`.
        """
        if name not in self._headers:
            raise DamagedError
        self.expect(name, kind=int)
        return self.value(name)

    def length(self, name: str, counted: str, fewest: int, most: int, axis: int = 0) -> int:
        """Return the length of one axis, checked to be in range.

        `counted` names it in the error.
        """
        shape = self._shape(name)
        length = shape[axis] if axis < len(shape) else 0
        if not fewest <= length <= most:
            raise UserError(f"{name} has {length:,} {counted}; {fewest} to {most:,} are supported.")
        return length

    def expect(self, name: str, *shape: int, kind: type = float) -> None:
        """Check an array's shape and type from its header, and allow `value` to read it."""
        if self._shape(name) != shape:
            raise UserError(f"{name} must have shape {shape}, not {self._shape(name)}.")
        (codes, wanted), dtype = _KINDS[kind], self._headers[name].dtype
        if dtype.kind not in codes:
            raise UserError(f"{name} must hold {wanted}, not {dtype.name}.")
        self._kinds[name] = kind

    def values(self, part: str) -> dict[str, Any]:
        """Return the expected arrays under `part/`, by the rest of their names."""
        names = (name for name in self._kinds if name.startswith(f"{part}/"))
        return {name.removeprefix(f"{part}/"): self.value(name) for name in names}

    def value(self, name: str) -> Any:
        """Return an expected array, checked to be finite.

        Text becomes a tuple, and an array with no axes becomes a Python scalar.
        """
        kind, array = self._kinds[name], self.array(name)
        if kind is float:
            array = array.astype(float, copy=False)
            require(name, abs(array) <= _MAX_MAGNITUDE, "holds NaN, infinity or a huge number")
        elif kind is int:
            array = array.astype(int, copy=False)
        elif array.dtype.kind == "S":
            array = np.char.decode(array, errors="replace")
        if array.ndim == 0:
            return kind(array.item())
        return tuple(array.tolist()) if kind is str else array

    def array(self, name: str) -> np.ndarray:
        """Return an array as it is stored, unchecked. Nothing is ever unpickled."""
        with self._open(name) as stream:
            return npy.read_array(stream, allow_pickle=False)

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self._headers:
            raise UserError(f"the array {name} is missing.")
        return self._headers[name].shape

    def _header(self, name: str) -> _Header:
        with self._open(name) as stream:
            is_version_1 = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, _, dtype = read(stream)
            if min(shape, default=0) < 0:
                raise ValueError("a negative length")
        return _Header(shape, dtype)

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._file.open(self._members[name]) as stream:
                yield stream
        except _READ_ERRORS as error:
            raise DamagedError(f"not a whole .npz file of numeric arrays, at {name}.") from error


@contextmanager
def open_archive(path: Path, most_megabytes: int) -> Iterator[Archive]:
    """Open an `.npz` file, unless it would unpack to more than `most_megabytes`."""
    try:
        file = ZipFile(path)
    except _READ_ERRORS as error:
        raise DamagedError("not a whole .npz file of numeric arrays.") from error
    with file:
        yield Archive(file, most_megabytes)


def require(name: str, good: np.ndarray | np.bool_ | bool, problem: str) -> None:
    """Raise a `UserError` with `problem` and the first bad row, unless all of `good` is true."""
    if not np.all(good):
        first = np.unravel_index(np.argmin(good), np.shape(good))
        row = f" in row {first[0]}" if first else ""
        raise UserError(f"{name} {problem}{row}.")


def _check_size(megabytes: dict[str, float], limit: int) -> None:
    if (total := sum(megabytes.values())) > limit:
        largest = max(megabytes, key=lambda name: megabytes[name])
        raise UserError(
            f"it unpacks to {total:,.0f} MB, and at most {limit} MB are read. "
            f"Its largest array is {largest}."
        )
