"""Rendering the first env's episode as a video, offscreen, with MuJoCo's own renderer."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv, UserError
from unilab_core.errors import notify, unknown
from unilab_core.files import output_file, require_replaceable
from unilab_core.overlays import Arrows, Ghost
from unilab_core.sim import OffscreenRenderer
from unilab_rl.environments import scene_of, variants_of
from unilab_rl.evaluation.evaluator import EpisodeRecorder
from unilab_rl.evaluation.frames import (
    ArrowTrack,
    GhostTrack,
    Shot,
    dress,
    fixed_camera,
    render_frames,
)
from unilab_rl.mp4 import require_ffmpeg, write_mp4

_MAX_FPS, _MAX_SECONDS = 30, 60
_FORMATS = (".gif", ".mp4")
_MIN_PIXELS, _MAX_PIXELS = 16, 4096


def check_video(path: Path, shot: Shot) -> None:
    """Refuse a video that cannot be written, before the evaluation spends any time."""
    if not all(_MIN_PIXELS <= side <= _MAX_PIXELS and side % 2 == 0 for side in shot.size):
        raise UserError(f"--size: each side is an even number from {_MIN_PIXELS} to {_MAX_PIXELS}.")
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"--video: {unknown('file type', path.suffix, _FORMATS)}")
    if path.is_dir():
        raise UserError(f"--video: {path} is a folder.")
    require_replaceable(path)
    if path.suffix.lower() == ".mp4":
        require_ffmpeg()
    OffscreenRenderer(mujoco.MjSpec().compile(), *shot.size).close()


class VideoRecorder(EpisodeRecorder):
    """Records the first episode with its arrows. Ghosts are drawn over the scene, and beside it."""

    def __init__(self, path: Path, env: ArrayRLEnv, shot: Shot) -> None:
        if scene_of(env) is None:
            raise UserError("--video: this task's physics is not UniLab's, so it has no scene.")
        fixed_camera(env.scene.model, shot.camera)  # to refuse an unknown one now
        self._path, self._env, self._shot = path, env, shot
        self._steps_per_frame = math.ceil(1 / (_MAX_FPS * env.step_dt) - 1e-6)
        self._rounds = self._steps = 0
        self._qpos: list[np.ndarray] = []
        self._ghosts: dict[str, GhostTrack] = {}
        self._arrows: dict[str, ArrowTrack] = {}

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        self._rounds += 1
        if self._rounds == 1:
            scene = self._env.scene
            self._model = scene.model_with(variants_of(scene, 0), dress(scene.spec()))
            self._capture()

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        if self._rounds == 1 and running[0] and not state.info["diverged"][0]:
            self._steps += 1
            within_limit = self._steps * self._env.step_dt <= _MAX_SECONDS
            if within_limit and self._steps % self._steps_per_frame == 0:
                self._capture()

    def save(self) -> None:
        if self._steps * self._env.step_dt > _MAX_SECONDS:
            notify(f"The video has the episode's first {_MAX_SECONDS} s.")
        write = _write_gif if self._path.suffix.lower() == ".gif" else write_mp4
        ghosts, arrows = [*self._ghosts.values()], [*self._arrows.values()]
        frames = render_frames(self._model, self._qpos, ghosts, arrows, self._shot)
        with closing(frames), output_file(self._path) as draft:
            write(draft, frames, 1 / (self._steps_per_frame * self._env.step_dt))

    def _capture(self) -> None:
        scene = self._env.scene
        self._qpos.append(scene.state.qpos[0].numpy(force=True).copy())
        overlays = self._env.overlays()
        for name, each in overlays.items():
            if isinstance(each, Arrows):
                tails, vectors = each.pos_w[0].numpy(force=True), each.vector_w[0].numpy(force=True)
                ends = np.stack([tails, tails + vectors], 1).astype(float)
                self._arrows.setdefault(name, ArrowTrack(each.colour, [])).ends.append(ends)
        ghosts = [overlay for overlay in overlays.values() if isinstance(overlay, Ghost)]
        for entity, ghost in {ghost.entity: ghost for ghost in reversed(ghosts)}.items():
            track = GhostTrack(scene[entity].bodies().ids, ghost.colour, [])
            poses = self._ghosts.setdefault(entity, track).qpos
            poses.append(scene.ghost_qpos(ghost)[0].numpy(force=True))


def _write_gif(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    images = map(Image.fromarray, frames)
    next(images).save(path, "GIF", save_all=True, append_images=images, duration=1000 / fps, loop=0)
