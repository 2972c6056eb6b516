"""Checked access to the one row of a ManoSharpaData Parquet file."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unilab_chord.recordings.unit_length import UNIT_TOLERANCE
from unilab_chord.reference import MAX_FRAMES
from unilab_core import UserError


class Columns:
    """Errors name the column and the frame; the caller adds the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._metadata = pq.read_metadata(path)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"not a Parquet file, or cut short ({error})") from error
        if self._metadata.num_rows != 1:
            raise UserError(f"a recording is one row, and this has {self._metadata.num_rows}.")
        self.names = set(self._metadata.schema.to_arrow_schema().names)
        self.frames = self.length("object_body_position")
        if not 2 <= self.frames <= MAX_FRAMES:
            raise UserError(
                f"column object_body_position has {self.frames:,} frames; "
                f"2 to {MAX_FRAMES:,} are supported."
            )

    def value(self, name: str) -> Any:
        return self._cell(name)[0].as_py()

    def items(self, name: str) -> list[Any]:
        value = self.value(name)
        return value if isinstance(value, list) else [] if value is None else [value]

    def length(self, name: str) -> int:
        cell = self._cell(name)
        return (pc.list_value_length(cell)[0].as_py() or 0) if _is_list(cell) else 0

    def series(self, name: str, *shape: int) -> np.ndarray:
        """(frames, *shape), finite, as float32 would hold it."""
        if (length := self.length(name)) != self.frames:
            hint = "" if length else " Use the `processed` stage, not a `_loaded` one."
            raise UserError(
                f"column {name} has {length} frames, and object_body_position {self.frames}.{hint}"
            )
        values = pc.list_flatten(self._cell(name))
        for size in shape:
            lengths = pc.list_value_length(values).fill_null(0) if _is_list(values) else [0]
            self.require(name, np.asarray(lengths) == size, f"does not have shape {shape}")
            values = pc.list_flatten(values)
        try:
            numbers = values.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowException as error:
            raise UserError(f"column {name} does not hold numbers of shape {shape}.") from error
        self.require(name, np.isfinite(numbers), "holds NaN, infinity or null")
        return numbers.astype(float).reshape(self.frames, *shape)

    def unit_series(self, name: str, *shape: int, where: np.ndarray | bool = True) -> np.ndarray:
        """As `series`, scaled to unit length `where` it is used, and zero elsewhere."""
        values = self.series(name, *shape)
        length = np.linalg.norm(values, axis=-1)
        used = np.broadcast_to(where, length.shape)
        self.require(name, ~used | (abs(length - 1) < UNIT_TOLERANCE), "is not of unit length")
        return np.where(used[..., None], values / np.maximum(length, 1e-9)[..., None], 0.0)

    def require(self, name: str, good: np.ndarray, problem: str) -> None:
        if not good.all():
            frame = int(good.argmin()) * self.frames // good.size
            raise UserError(f"column {name} {problem} at frame {frame}.")

    def _cell(self, name: str) -> pa.Array:
        if name not in self.names:
            raise UserError(f"there is no column {name}, so this is not ManoSharpaData.")
        try:
            with pq.ParquetFile(self._path, metadata=self._metadata) as file:
                return file.read([name]).column(0).combine_chunks()
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"column {name} is damaged ({error})") from error


def _is_list(array: pa.Array) -> bool:
    return isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
