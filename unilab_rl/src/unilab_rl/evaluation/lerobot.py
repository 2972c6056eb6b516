"""Writes episodes as a dataset in version 3.0 of LeRobot's format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_FILES_IN_A_CHUNK = 1000
# LeRobot reads the tasks with pandas, and takes their names from the frame's index.
_INDEXED_BY_TASK = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": held,
            "metadata": None,
        }
        for name, kind, held in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


@dataclass(frozen=True)
class Episode:
    task: str
    columns: Mapping[str, np.ndarray]
    """Each is (frames, size)."""
    facts: Mapping[str, Any]
    """Further columns of its row in the table of episodes."""


class LeRobotWriter:
    def __init__(self, folder: Path, fps: float, names: Mapping[str, Sequence[str]]) -> None:
        """`names` are those of the values in a column, where they have any."""
        self._folder, self._names = folder, names
        self._fps = round(fps) if abs(fps - round(fps)) < 1e-6 else fps
        self._tasks: dict[str, int] = {}
        self._rows: list[dict[str, Any]] = []
        self._features: dict[str, Any] = {}
        self._files = self._frames = 0

    def add(self, episodes: Sequence[Episode]) -> None:
        """They become one file."""
        chunk, file = divmod(self._files, _FILES_IN_A_CHUNK)
        each = [self._numbered(episode, chunk, file) for episode in episodes]
        columns = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        self._features = {
            name: {"dtype": v.dtype.name, "shape": [v.shape[1]], "names": self._names.get(name)}
            for name, v in columns.items()
        }
        table = pa.table({name: _as_arrow(values) for name, values in columns.items()})
        self._write(table, _DATA_PATH.format(chunk_index=chunk, file_index=file))
        self._files += 1

    def finish(self, robot_type: str) -> None:
        self._write(pa.Table.from_pylist(self._rows), "meta/episodes/chunk-000/file-000.parquet")
        tasks = pa.table({"task_index": list(self._tasks.values()), "task": list(self._tasks)})
        pandas = {"pandas": json.dumps(_INDEXED_BY_TASK)}
        self._write(tasks.replace_schema_metadata(pandas), "meta/tasks.parquet")
        info = {
            "codebase_version": "v3.0",
            "robot_type": robot_type,
            "total_episodes": len(self._rows),
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_IN_A_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": self._fps,
            "splits": {"train": f"0:{len(self._rows)}"},
            "data_path": _DATA_PATH,
            "video_path": None,
            "features": self._features,
        }
        stats = {name: self._pooled_stats(name) for name in self._features}
        for name, contents in {"info": info, "stats": stats}.items():
            text = json.dumps(contents, indent=2)
            (self._folder / "meta" / f"{name}.json").write_text(text, encoding="utf-8")

    def _numbered(self, episode: Episode, chunk: int, file: int) -> dict[str, np.ndarray]:
        """Enters it in the table of episodes, and returns its columns with LeRobot's own."""
        length, index = len(episode.columns["action"]), len(self._rows)
        frames = np.arange(length, dtype=np.int64)[:, None]
        columns = {
            **episode.columns,
            "timestamp": (frames / self._fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, index),
            "index": self._frames + frames,
            "task_index": np.full_like(
                frames, self._tasks.setdefault(episode.task, len(self._tasks))
            ),
        }
        row = {
            "episode_index": index,
            "tasks": [episode.task],
            "length": length,
            "data/chunk_index": chunk,
            "data/file_index": file,
            "dataset_from_index": self._frames,
            "dataset_to_index": self._frames + length,
            "meta/episodes/chunk_index": 0,
            "meta/episodes/file_index": 0,
        }
        for name, values in columns.items():
            for stat in ("min", "max", "mean", "std"):
                row[f"stats/{name}/{stat}"] = getattr(values.astype(float), stat)(0)
            row[f"stats/{name}/count"] = [length]
        self._rows.append({**episode.facts, **row})
        self._frames += length
        return columns

    def _pooled_stats(self, name: str) -> dict[str, list[float]]:
        least, most, means, deviations, counts = (
            np.array([row[f"stats/{name}/{stat}"] for row in self._rows])
            for stat in ("min", "max", "mean", "std", "count")
        )
        mean = np.average(means, 0, counts[:, 0])
        variance = np.average(deviations**2 + (means - mean) ** 2, 0, counts[:, 0])
        pooled = least.min(0), most.max(0), mean, np.sqrt(variance), counts.sum(0)
        return {
            s: v.tolist()
            for s, v in zip(("min", "max", "mean", "std", "count"), pooled, strict=True)
        }

    def _write(self, table: pa.Table, name: str) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(table, self._folder / name)


def _as_arrow(values: np.ndarray) -> pa.Array:
    """A column of one value holds plain numbers."""
    flat = pa.array(values.ravel())
    return (
        flat if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    )
