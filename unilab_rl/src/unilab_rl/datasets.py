"""Writing episodes as a dataset, in version 3.0 of LeRobot's format."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import mujoco
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from unilab_core import UserError
from unilab_core.files import atomic_write
from unilab_rl.environments import to_mjb
from unilab_rl.mp4 import require_ffmpeg, write_mp4

_FORMAT_VERSION = 2
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_PLACE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _ROWS_PATH = f"data/{_PLACE}.parquet", f"meta/episodes/{_PLACE}.parquet"
_VIDEO_PATH = "videos/{video_key}/" + _PLACE + ".mp4"
_FILES_PER_CHUNK = 1000
_FOR_RANDOM_ACCESS = ("-g", "2", "-crf", "23", "-preset", "veryfast")
"""A trainer reads single frames, so every other one is a key frame."""
_PIXEL_STRIDE = 8
"""An image's statistics are of one pixel in this many, in each direction."""
# LeRobot reads the tasks with pandas, and takes their names from the frame's index.
_INDEXED_BY_TASK = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": dtype,
            "metadata": None,
        }
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class _EncodedVideo(NamedTuple):
    mp4: bytes
    shape: tuple[int, ...]
    stats: dict[str, list[Any]]


class VideoFrames:
    """One camera's images in an episode. They are held compressed, since they are large."""

    def __init__(self) -> None:
        require_ffmpeg()
        self._packed: list[bytes] = []
        self._shape: tuple[int, ...] = ()

    def append(self, image: np.ndarray) -> None:
        """Add a frame, (height, width, 3) uint8."""
        height, width, _ = self._shape = image.shape
        if height % 2 or width % 2:
            raise UserError(f"A video's width and height must be even, not {width} and {height}.")
        self._packed.append(zlib.compress(image.tobytes(), 1))

    def encode(self, fps: float) -> _EncodedVideo:
        """Return the contents of an `.mp4` file, the images' shape and their statistics."""
        with TemporaryDirectory() as folder:
            write_mp4(path := Path(folder, "video.mp4"), self._images(), fps, _FOR_RANDOM_ACCESS)
            mp4 = path.read_bytes()
        pixels = np.array([image[::_PIXEL_STRIDE, ::_PIXEL_STRIDE] for image in self._images()])
        stats = _statistics(pixels.reshape(-1, 3, 1, 1) / 255) | {"count": [len(pixels)]}
        return _EncodedVideo(mp4, self._shape, stats)

    def _images(self) -> Iterator[np.ndarray]:
        for packed in self._packed:
            yield np.frombuffer(zlib.decompress(packed), np.uint8).reshape(self._shape)


@dataclass(frozen=True)
class Episode:
    """One episode of a dataset."""

    task: str
    """What the robot does, in words."""
    columns: Mapping[str, np.ndarray]
    """The episode's frames by column, each (frames, size). One must be `action`."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Further columns of its row in the table of episodes, by name."""
    videos: Mapping[str, VideoFrames] = field(default_factory=dict)
    """Each camera's images, by the camera's name."""


class DatasetWriter:
    """Writes a LeRobot dataset into `folder`, after any episodes that it has written there before.

    `names` labels the values within a column, for the columns that have labels. An episode is safe
    on disk once `add` returns, and LeRobot can open the dataset after `finish`.
    """

    rows: list[dict[str, Any]]
    """The table of episodes so far."""

    def __init__(self, folder: Path, fps: float, names: Mapping[str, Sequence[str]]) -> None:
        self._folder, self._names = folder, names
        self._fps = round(fps) if abs(fps - round(fps)) < 1e-6 else fps
        self._read_rows()

    def _read_rows(self) -> None:
        paths = set(self._folder.glob("meta/episodes/chunk-*/file-*.parquet"))
        self.rows, self._files = [], len(paths)
        for file in range(self._files):
            if (path := self._folder / _ROWS_PATH.format(**_place(file))) not in paths:
                raise UserError(f"{path} is missing, though later ones are there.")
            self.rows += parquet.read_table(path).to_pylist()
        self._tasks = list(dict.fromkeys(row["tasks"][0] for row in self.rows))

    def add(self, episodes: Sequence[Episode]) -> None:
        """Write the episodes as one data file, with a video for each of their cameras."""
        place, rows, frames = _place(self._files), list(self.rows), []
        for episode in episodes:
            if any(values.ndim != 2 for values in episode.columns.values()):
                raise UserError("Each of an episode's columns must be (frames, size).")
            frames.append(self._indexed_columns(episode, rows))
            rows.append(self._row(episode, frames[-1], place))
            if different := _layout(rows[-1]) ^ _layout(rows[0]):
                raise UserError(
                    "A dataset's episodes must have the same rate, columns, metadata and cameras, "
                    f"and these differ in {min(different)[0]}."
                )
        columns = {name: np.concatenate([each[name] for each in frames]) for name in frames[0]}
        table = pa.table({name: _as_arrow(values) for name, values in columns.items()})
        self._write_table(table, _DATA_PATH.format(**place))
        # The rows come last, so that an interruption leaves no episode half there.
        self._write_table(pa.Table.from_pylist(rows[len(self.rows) :]), _ROWS_PATH.format(**place))
        self.rows, self._files = rows, self._files + 1

    def add_scene(self, index: int, model: mujoco.MjModel) -> str:
        """Write a model as an `.mjb` file, and return its path within the dataset."""
        self._write(name := f"scenes/scene-{index:03d}.mjb", to_mjb(model))
        return name

    def finish(self, robot_type: str, description: Mapping[str, Any]) -> None:
        """Write what sums up the episodes, and `description` as `meta/unilab.json`."""
        self._read_rows()  # An interrupted `add` may have got as far as writing them.
        if not self.rows:
            raise UserError("A dataset needs at least one episode.")
        self._remove_unfinished_data()
        features, stats = self._describe_columns()
        first = self.rows[0]
        keys = [name.split("/")[1] for name in first if name.endswith("/from_timestamp")]
        for key in keys:
            features[key] = self._video_feature(first[f"videos/{key}/shape"])
            stats[key] = self._pooled_image_statistics(key)
        tasks = pa.table({"task_index": range(len(self._tasks)), "task": self._tasks})
        pandas = {"pandas": json.dumps(_INDEXED_BY_TASK)}
        self._write_table(tasks.replace_schema_metadata(pandas), "meta/tasks.parquet")
        info = {
            "codebase_version": "v3.0",
            "robot_type": robot_type,
            "total_episodes": len(self.rows),
            "total_frames": self.rows[-1]["dataset_to_index"],
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": self._fps,
            "splits": {"train": f"0:{len(self.rows)}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if keys else None,
            "features": features,
        }
        own = {"version": _FORMAT_VERSION, **description}
        for name, contents in {"stats": stats, "unilab": own, "info": info}.items():
            self._write(f"meta/{name}.json", json.dumps(contents, indent=2).encode())

    def _indexed_columns(
        self, episode: Episode, earlier: Sequence[Mapping[str, Any]]
    ) -> dict[str, np.ndarray]:
        """Return the episode's columns, with those by which LeRobot finds a frame."""
        if episode.task not in self._tasks:
            self._tasks.append(episode.task)
        frames = np.arange(len(episode.columns["action"]), dtype=np.int64)[:, None]
        return {
            **episode.columns,
            "timestamp": (frames / self._fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, len(earlier)),
            "index": frames + (earlier[-1]["dataset_to_index"] if earlier else 0),
            "task_index": np.full_like(frames, self._tasks.index(episode.task)),
        }

    def _row(
        self, episode: Episode, columns: Mapping[str, np.ndarray], place: Mapping[str, int]
    ) -> dict[str, Any]:
        """Write an episode's videos, and return its row in the table of episodes."""
        index, first = (int(columns[name][0, 0]) for name in ("episode_index", "index"))
        length = len(columns["index"])
        row = {
            **episode.metadata,
            "episode_index": index,
            "tasks": [episode.task],
            "length": length,
            "fps": self._fps,
            "dataset_from_index": first,
            "dataset_to_index": first + length,
            **_prefixed("data", place),
            **_prefixed("meta/episodes", place),
        }
        for name, values in columns.items():
            row |= _prefixed(f"stats/{name}", _statistics(values))
        for camera, frames in episode.videos.items():
            key, video = f"observation.images.{camera}", frames.encode(self._fps)
            self._write(_VIDEO_PATH.format(video_key=key, **_place(index)), video.mp4)
            span = {"from_timestamp": 0.0, "to_timestamp": length / self._fps}
            row |= _prefixed(f"videos/{key}", {**_place(index), **span, "shape": list(video.shape)})
            row |= _prefixed(f"stats/{key}", video.stats)
        return row

    def _remove_unfinished_data(self) -> None:
        """Remove frames that were written just before an interruption, and have no rows."""
        (self._folder / _DATA_PATH.format(**_place(self._files))).unlink(missing_ok=True)

    def _describe_columns(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return each column's feature, and its statistics over all the frames."""
        files = [self._folder / _DATA_PATH.format(**_place(file)) for file in range(self._files)]
        table, features, stats = pa.concat_tables(map(parquet.read_table, files)), {}, {}
        for name in table.column_names:
            values = _from_arrow(table[name].combine_chunks())
            labels = self._names.get(name)
            features[name] = {
                "dtype": values.dtype.name,
                "shape": [values.shape[1]],
                "names": labels and list(labels),
            }
            stats[name] = _statistics(values)
        return features, stats

    def _video_feature(self, shape: Sequence[int]) -> dict[str, Any]:
        info: dict[str, Any] = {
            "height": shape[0],
            "width": shape[1],
            "channels": 3,
            "fps": self._fps,
        }
        info |= {"codec": "h264", "pix_fmt": "yuv420p", "is_depth_map": False}
        return {
            "dtype": "video",
            "shape": shape,
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": value for name, value in info.items()} | {"has_audio": False},
        }

    def _pooled_image_statistics(self, key: str) -> dict[str, list[Any]]:
        """Pool the episodes' statistics. A quantile is the mean of theirs, as in LeRobot."""

        def each(name: str) -> np.ndarray:
            return np.array([row[f"stats/{key}/{name}"] for row in self.rows])

        counts = each("count")[:, 0]
        pooled = {name: np.average(each(name), 0, counts) for name in ("mean", *_QUANTILES)}
        variances = each("std") ** 2 + (each("mean") - pooled["mean"]) ** 2
        pooled["std"] = np.sqrt(np.average(variances, 0, counts))
        pooled |= {"min": each("min").min(0), "max": each("max").max(0)}
        return {name: v.tolist() for name, v in pooled.items()} | {"count": [int(counts.sum())]}

    def _write_table(self, table: pa.Table, name: str) -> None:
        parquet.write_table(table, buffer := pa.BufferOutputStream())
        self._write(name, buffer.getvalue().to_pybytes())

    def _write(self, name: str, contents: bytes) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._folder / name) as stream:
            stream.write(contents)


def _place(file: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(file, _FILES_PER_CHUNK), strict=True))


def _layout(row: Mapping[str, Any]) -> set[tuple[str, float]]:
    """Return what all of a dataset's rows must share: their names and sizes, and the rate."""
    return {(name, np.size(value)) for name, value in row.items()} | {("fps", row["fps"])}


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}


def _statistics(values: np.ndarray) -> dict[str, list[Any]]:
    """Return LeRobot's statistics over the first axis."""
    values = values.astype(float)
    stats = {name: getattr(values, name)(0) for name in ("min", "max", "mean", "std")}
    stats |= dict(zip(_QUANTILES, np.quantile(values, [*_QUANTILES.values()], 0), strict=True))
    return {name: value.tolist() for name, value in stats.items()} | {"count": [len(values)]}


def _as_arrow(values: np.ndarray) -> pa.Array:
    """Return a column as fixed-size lists, or as plain numbers if its size is one."""
    flat, size = pa.array(values.ravel()), values.shape[1]
    return flat if size == 1 else pa.FixedSizeListArray.from_arrays(flat, size)


def _from_arrow(column: pa.Array) -> np.ndarray:
    flat = column.flatten() if pa.types.is_fixed_size_list(column.type) else column
    return np.reshape(flat.to_numpy(zero_copy_only=False), (len(column), -1))
