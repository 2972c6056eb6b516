"""Keeps an evaluation's episodes as training data."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv, UserError
from unilab_rl.evaluation.evaluator import Watcher
from unilab_rl.runs.meaning import layout_of
from unilab_rl.scene_files import as_mjb, variants_in

VERSION = 1
_SUCCESS = "success_rate"


@contextmanager
def new_dataset(folder: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `folder` only once it is whole."""
    if not find_spec("pyarrow"):
        raise UserError("--dataset needs pyarrow. Install the extra `unilab-rl[dataset]`.")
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


class DatasetRecorder(Watcher):
    """A frame has what was seen before a step, the action, and what the step led to."""

    def __init__(self, folder: Path, env: ArrayRLEnv, task: str, group: str) -> None:
        """`group` is the policy's, which becomes `observation.state`."""
        from unilab_rl.evaluation.lerobot import LeRobotWriter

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
        self._facts = [self._scene_of(world) for world in range(self._env.num_envs)]
        self._frames: list[dict[str, np.ndarray]] = []
        self._lengths = torch.zeros_like(cases)
        self._scores: dict[str, Tensor] = {}
        self._seen, _ = self._read(state.obs)

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        seen, applied = self._read(state.final_obs)
        results = {
            "action": action.clamp(-1, 1),
            "next.reward": state.reward,
            "next.done": state.done,
        }
        self._frames.append(self._seen | _as_columns(results) | applied)
        self._seen, self._lengths = seen, self._lengths + running
        latest = {"diverged": state.info["diverged"], **state.info["metrics"]}
        self._scores = {k: v.where(running, self._scores.get(k, v)) for k, v in latest.items()}

    def end(self) -> None:
        from unilab_rl.evaluation.lerobot import Episode

        frames, episodes = self._frames, []
        whole = {name: np.stack([frame[name] for frame in frames], 1) for name in frames[0]}
        for world, length in enumerate(self._lengths.tolist()):
            columns = {name: values[world, :length] for name, values in whole.items()}
            facts = {f"scores/{name}": v[world].item() for name, v in self._scores.items()}
            if _SUCCESS in self._scores:
                facts["success"] = facts[f"scores/{_SUCCESS}"] >= 0.5
                is_last = np.arange(length)[:, None] == length - 1
                columns["next.success"] = is_last & facts["success"]
            episodes.append(Episode(self._tasks[world], columns, facts | self._facts[world]))
        self._writer.add(episodes)

    def save(self) -> None:
        self._writer.finish(robot_type=self._task)
        text = json.dumps({"version": VERSION, "task": self._task, **self._layout}, indent=2)
        (self._folder / "meta" / "unilab.json").write_text(text, encoding="utf-8")

    def _read(self, obs: Mapping[str, Tensor]) -> tuple[dict[str, np.ndarray], ...]:
        """What the next step starts from, and what the last one applied."""
        values = {"observation.state": obs[self._group], **self._env.records()}
        if scene := getattr(self._env, "scene", None):
            values |= {"observation.qpos": scene.state.qpos, "observation.qvel": scene.state.qvel}
            # LeRobot's policies need this column, or an image.
            values["observation.environment_state"] = torch.cat(
                [scene.state.qpos, scene.state.qvel], 1
            )
            control = scene.backend.control
            values |= {"control.ctrl": control.ctrl, "control.joint_effort": control.joint_effort}
        columns = _as_columns(values)
        seen = {
            name: columns.pop(name) for name in list(columns) if name.startswith("observation.")
        }
        return seen, columns

    def _scene_of(self, world: int) -> dict[str, str]:
        if not (scene := getattr(self._env, "scene", None)):
            return {}
        variants = variants_in(scene, world)
        if (key := tuple(variants.values())) not in self._scenes:
            self._scenes[key] = f"scenes/scene-{len(self._scenes):03d}.mjb"
            (path := self._folder / self._scenes[key]).parent.mkdir(exist_ok=True)
            path.write_bytes(as_mjb(scene.model_with(variants)))
        return {"scene": self._scenes[key]}


def _as_columns(values: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Copies, each (num_envs, size). A diverged world's numbers become finite."""
    flat = {
        name: v.reshape(len(v), -1).numpy(force=True) for name, v in values.items() if v.numel()
    }
    return {name: np.nan_to_num(v, posinf=0, neginf=0) for name, v in flat.items()}


def _value_names(terms: list[dict[str, Any]]) -> list[str]:
    return [f"{term['name']}_{index}" for term in terms for index in range(term["size"])]
