"""Writing an evaluation's episodes as a dataset, in version 3.0 of LeRobot's format."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv, UserError
from unilab_rl.environments import scene_of, to_mjb, variants_of
from unilab_rl.evaluation.evaluator import EpisodeRecorder
from unilab_rl.signature import layout_of

_FORMAT_VERSION = 1
_SUCCESS = "success_rate"
_STATISTICS = ("min", "max", "mean", "std", "count")

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_FILES_PER_CHUNK = 1000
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


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill, whose contents move to `folder` only once they are complete."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"--dataset: {folder} is not an empty folder. Choose another name.")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    holder = Path(mkdtemp(prefix=".unilab-", suffix=".partial", dir=folder.parent))
    try:
        (draft := holder / "dataset").mkdir()
        yield draft
        folder.mkdir(exist_ok=True)
        for part in draft.iterdir():
            part.rename(folder / part.name)
    finally:
        shutil.rmtree(holder)


class DatasetRecorder(EpisodeRecorder):
    """Records frames, each with the observation before a step, the action and its result."""

    def __init__(self, folder: Path, env: ArrayRLEnv, task: str, group: str) -> None:
        """`group` is the policy's observation group, which becomes `observation.state`."""
        self._folder, self._env, self._task, self._group = folder, env, task, group
        self._layout = layout_of(env.describe())
        names = {
            "observation.state": _value_names(self._layout["observations"][group]),
            "action": _value_names(self._layout["actions"]),
        }
        self._writer = LeRobotWriter(folder, 1 / env.step_dt, names)
        self._scenes: dict[tuple[int, ...], str] = {}

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        names = self._env.cases or (self._task,)
        self._tasks = [names[case] for case in cases.tolist()]
        self._metadata = [self._write_scene(env_id) for env_id in range(self._env.num_envs)]
        self._frames: list[dict[str, np.ndarray]] = []
        self._lengths = torch.zeros_like(cases)
        self._scores: dict[str, Tensor] = {}
        self._observed, _ = self._read(state.obs)

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        observed, applied = self._read(state.final_obs)
        results = {
            "action": action.clamp(-1, 1),
            "next.reward": state.reward,
            "next.done": state.done,
        }
        self._frames.append(self._observed | _as_columns(results) | applied)
        self._observed, self._lengths = observed, self._lengths + running
        latest = {"diverged": state.info["diverged"], **state.info["metrics"]}
        self._scores = {k: v.where(running, self._scores.get(k, v)) for k, v in latest.items()}

    def end(self) -> None:
        frames, episodes = self._frames, []
        whole = {name: np.stack([frame[name] for frame in frames], 1) for name in frames[0]}
        for env_id, length in enumerate(self._lengths.tolist()):
            columns = {name: values[env_id, :length] for name, values in whole.items()}
            metadata = {f"scores/{name}": v[env_id].item() for name, v in self._scores.items()}
            if _SUCCESS in self._scores:
                metadata["success"] = metadata[f"scores/{_SUCCESS}"] >= 0.5
                is_last = np.arange(length)[:, None] == length - 1
                columns["next.success"] = is_last & metadata["success"]
            episodes.append(
                Episode(self._tasks[env_id], columns, metadata | self._metadata[env_id])
            )
        self._writer.add(episodes)

    def save(self) -> None:
        self._writer.finish(robot_type=self._task)
        text = json.dumps(
            {"version": _FORMAT_VERSION, "task": self._task, **self._layout}, indent=2
        )
        (self._folder / "meta" / "unilab.json").write_text(text, encoding="utf-8")

    def _read(self, obs: Mapping[str, Tensor]) -> tuple[dict[str, np.ndarray], ...]:
        """Return the columns that the next step starts from, and those that the last applied."""
        values = {"observation.state": obs[self._group], **self._env.records()}
        if scene := scene_of(self._env):
            values |= {"observation.qpos": scene.state.qpos, "observation.qvel": scene.state.qvel}
            # LeRobot's policies need this column, or an image.
            values["observation.environment_state"] = torch.cat(
                [scene.state.qpos, scene.state.qvel], 1
            )
            control = scene.backend.control
            values |= {"control.ctrl": control.ctrl, "control.joint_effort": control.joint_effort}
        columns = _as_columns(values)
        observed = {
            name: columns.pop(name) for name in list(columns) if name.startswith("observation.")
        }
        return observed, columns

    def _write_scene(self, env_id: int) -> dict[str, str]:
        """Write an env's scene, once for each set of variants, and return its episode column."""
        if not (scene := scene_of(self._env)):
            return {}
        variants = variants_of(scene, env_id)
        if (key := tuple(variants.values())) not in self._scenes:
            self._scenes[key] = f"scenes/scene-{len(self._scenes):03d}.mjb"
            (path := self._folder / self._scenes[key]).parent.mkdir(exist_ok=True)
            path.write_bytes(to_mjb(scene.model_with(variants)))
        return {"scene": self._scenes[key]}


def _as_columns(values: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Return copies of the values, each (num_envs, size), with non-finite numbers as zero."""
    flat = {
        name: v.reshape(len(v), -1).numpy(force=True) for name, v in values.items() if v.numel()
    }
    return {name: np.nan_to_num(v, posinf=0, neginf=0) for name, v in flat.items()}


def _value_names(terms: list[dict[str, Any]]) -> list[str]:
    return [f"{term['name']}_{index}" for term in terms for index in range(term["size"])]


@dataclass(frozen=True)
class Episode:
    task: str
    columns: Mapping[str, np.ndarray]
    """The episode's frames by column, each (frames, size)."""
    metadata: Mapping[str, Any]
    """Further columns of its row in the table of episodes, by name."""


class LeRobotWriter:
    """Writes the Parquet and JSON files of a LeRobot dataset."""

    def __init__(self, folder: Path, fps: float, names: Mapping[str, Sequence[str]]) -> None:
        """`names` labels the values within a column, for the columns that have labels."""
        self._folder, self._names = folder, names
        self._fps = round(fps) if abs(fps - round(fps)) < 1e-6 else fps
        self._tasks: dict[str, int] = {}
        self._rows: list[dict[str, Any]] = []
        self._features: dict[str, Any] = {}
        self._files = self._frames = 0

    def add(self, episodes: Sequence[Episode]) -> None:
        """Write the episodes as one data file."""
        chunk, file = divmod(self._files, _FILES_PER_CHUNK)
        each = [self._add_episode(episode, chunk, file) for episode in episodes]
        columns = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        self._features = {
            name: {"dtype": v.dtype.name, "shape": [v.shape[1]], "names": self._names.get(name)}
            for name, v in columns.items()
        }
        table = pa.table({name: _as_arrow(values) for name, values in columns.items()})
        self._write(table, _DATA_PATH.format(chunk_index=chunk, file_index=file))
        self._files += 1

    def finish(self, robot_type: str) -> None:
        """Write the `meta` folder, after the last episode."""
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
            "chunks_size": _FILES_PER_CHUNK,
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

    def _add_episode(self, episode: Episode, chunk: int, file: int) -> dict[str, np.ndarray]:
        """Add a row to the table of episodes, and return the columns with LeRobot's indices."""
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
        self._rows.append({**episode.metadata, **row})
        self._frames += length
        return columns

    def _pooled_stats(self, name: str) -> dict[str, list[float]]:
        minima, maxima, means, stds, counts = (
            np.array([row[f"stats/{name}/{stat}"] for row in self._rows]) for stat in _STATISTICS
        )
        mean = np.average(means, 0, counts[:, 0])
        variance = np.average(stds**2 + (means - mean) ** 2, 0, counts[:, 0])
        pooled = minima.min(0), maxima.max(0), mean, np.sqrt(variance), counts.sum(0)
        return {s: v.tolist() for s, v in zip(_STATISTICS, pooled, strict=True)}

    def _write(self, table: pa.Table, name: str) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(table, self._folder / name)


def _as_arrow(values: np.ndarray) -> pa.Array:
    """Return a column as fixed-size lists, or as plain numbers if its size is one."""
    flat = pa.array(values.ravel())
    return (
        flat if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    )
