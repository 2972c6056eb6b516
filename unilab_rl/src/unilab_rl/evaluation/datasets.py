"""Recording an evaluation's episodes as a dataset."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv, UserError
from unilab_core.sim import Joints, Scene, actuators_on, drive_of
from unilab_rl.datasets import DatasetWriter, Episode, VideoFrames
from unilab_rl.environments import scene_of, variants_of
from unilab_rl.evaluation.evaluator import EpisodeRecorder
from unilab_rl.signature import layout_of

_SUCCESS = "success_rate"
_BEFORE_A_STEP = ("observation.", "policy.observation")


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

    def __init__(
        self, folder: Path, env: ArrayRLEnv, task: str, group: str, instruction: str | None
    ) -> None:
        """`group` is the policy's observation group, and `instruction` any text for `task`."""
        self._env, self._task, self._group, self._instruction = env, task, group, instruction
        self._layout, self._scene = layout_of(env.describe()), scene_of(env)
        self._servos = _JointServos.find(self._scene) if self._scene else None
        observed = _value_names(self._layout["observations"][group])
        acted = _value_names(self._layout["actions"])
        names = {"policy.observation": observed, "observation.state": observed}
        names |= {"policy.action": acted, "action": acted}
        if self._servos:
            names |= dict.fromkeys(self._servos.columns(), self._servos.names)
        self._writer = DatasetWriter(folder, 1 / env.step_dt, {**names, **env.record_names})
        self._scenes: dict[tuple[int, ...], str] = {}

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        names, envs = self._env.cases or (self._task,), range(self._env.num_envs)
        self._tasks = [self._instruction or names[case] for case in cases.tolist()]
        self._metadata = [self._write_scene(env_id) for env_id in envs]
        if self._env.cases:
            for metadata, case in zip(self._metadata, cases.tolist(), strict=True):
                metadata["case"] = names[case]
        self._frames: list[dict[str, np.ndarray]] = []
        self._videos: list[dict[str, VideoFrames]] = [defaultdict(VideoFrames) for _ in envs]
        self._lengths = torch.zeros_like(cases)
        self._scores: dict[str, Tensor] = {}
        self._observed, _ = self._read(state.obs)
        self._images = self._render(list(envs))

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        observed, applied = self._read(state.final_obs)
        results = {"next.reward": state.reward, "next.done": state.done}
        results |= dict.fromkeys(("policy.action", "action"), action.clamp(-1, 1))
        self._frames.append(self._observed | _as_columns(results) | applied)
        for (env_id, camera), image in self._images.items():
            self._videos[env_id][camera].append(image)
        self._observed, self._lengths = observed, self._lengths + running
        self._images = self._render((running & ~state.done).nonzero()[:, 0].tolist())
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
            row = {**metadata, **self._metadata[env_id]}
            episodes.append(Episode(self._tasks[env_id], columns, row, self._videos[env_id]))
        self._writer.add(episodes)

    def save(self) -> None:
        self._writer.finish(self._task, {"task": self._task, **self._layout})

    def _read(self, obs: Mapping[str, Tensor]) -> tuple[dict[str, np.ndarray], ...]:
        """Return the columns that the next step starts from, and those that the last applied."""
        values = dict.fromkeys(("policy.observation", "observation.state"), obs[self._group])
        if self._scene:
            qpos, qvel = self._scene.state.qpos, self._scene.state.qvel
            values |= {"observation.qpos": qpos, "observation.qvel": qvel}
            # LeRobot's policies need this column, or an image.
            values["observation.environment_state"] = torch.cat([qpos, qvel], 1)
            control = self._scene.backend.control
            values |= {"control.ctrl": control.ctrl, "control.joint_effort": control.joint_effort}
        if self._servos:
            values |= self._servos.columns()
        columns = _as_columns({**values, **self._env.records()})
        before = [name for name in columns if name.startswith(_BEFORE_A_STEP)]
        return {name: columns.pop(name) for name in before}, columns

    def _render(self, envs: list[int]) -> dict[tuple[int, str], np.ndarray]:
        """Return each colour camera's image in these envs, by env and camera."""
        cameras = self._scene.cameras if self._scene and envs else {}
        return {
            (env_id, name): image
            for name, camera in cameras.items()
            for env_id, image in zip(envs, camera.render(envs), strict=True)
        }

    def _write_scene(self, env_id: int) -> dict[str, str]:
        """Write an env's scene, once for each set of variants, and return its episode column."""
        if not self._scene:
            return {}
        variants = variants_of(self._scene, env_id)
        if (key := tuple(variants.values())) not in self._scenes:
            model = self._scene.model_with(variants)
            self._scenes[key] = self._writer.add_scene(len(self._scenes), model)
        return {"scene": self._scenes[key]}


class _JointServos:
    """The joints of a robot whose every actuator is a position servo on a joint of its own."""

    def __init__(self, scene: Scene, views: list[Joints]) -> None:
        model, self._scene, self._views = scene.model, scene, views
        self.names = [name for view in views for name in view.names]
        actuators = [int(actuators_on(model, joint)[0]) for view in views for joint in view.ids]
        drives = [drive for actuator in actuators if (drive := drive_of(model, actuator))]
        gears = model.actuator_gear[model.actuator_outadr[actuators], 0]
        self._inputs = model.actuator_ctrladr[actuators].tolist()
        lines = [[drive.offset for drive in drives], gears * [drive.slope for drive in drives]]
        self._offsets, self._slopes = scene.state.qpos.new_tensor(np.array(lines))

    @classmethod
    def find(cls, scene: Scene) -> "_JointServos | None":
        """Return the scene's servos, or None if it has no actuators or has others too."""
        model = scene.model

        def has_servo(joint: int) -> bool:
            drives = [drive_of(model, actuator) for actuator in actuators_on(model, joint)]
            return [drive and drive.quantity for drive in drives] == ["position"]

        views = []
        for entity in scene.entities.values():
            joints = entity.joints()
            if names := [n for n, i in zip(joints.names, joints.ids, strict=True) if has_servo(i)]:
                views.append(entity.joints(names))
        count = sum(len(view.names) for view in views)
        return cls(scene, views) if 0 < count == len(model.actuator_trntype) else None

    def columns(self) -> dict[str, Tensor]:
        """Return the joints' readings, their efforts and their targets."""
        ctrl, views = self._scene.backend.control.ctrl[:, self._inputs], self._views
        targets = ((ctrl - self._offsets) / self._slopes).split([len(v.names) for v in views], 1)
        by_entity = {
            "observation.state": [view.to_encoder(view.pos) for view in views],
            "observation.effort": [view.effort for view in views],
            "action": [view.to_encoder(own) for view, own in zip(views, targets, strict=True)],
        }
        return {name: torch.cat(parts, 1) for name, parts in by_entity.items()}


def _as_columns(values: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Return copies of the values, each (num_envs, size), with non-finite numbers as zero."""
    flat = {
        name: v.reshape(len(v), -1).numpy(force=True) for name, v in values.items() if v.numel()
    }
    return {name: np.nan_to_num(v, posinf=0, neginf=0) for name, v in flat.items()}


def _value_names(terms: list[dict[str, Any]]) -> list[str]:
    return [f"{term['name']}_{index}" for term in terms for index in range(term["size"])]
