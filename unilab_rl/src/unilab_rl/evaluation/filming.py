"""Films the first world's episode, with no window."""

import math
import subprocess
from collections.abc import Iterable
from contextlib import closing, suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv, UserError
from unilab_core.errors import notify, unknown
from unilab_core.files import output_file, require_replaceable
from unilab_core.overlays import Ghost
from unilab_rl.evaluation.evaluator import Watcher
from unilab_rl.evaluation.offscreen import Figure, open_context, pictures_of
from unilab_rl.scene_files import variants_in

_MOST_FPS, _MOST_SECONDS = 30, 60
_FORMATS = (".gif", ".mp4")


def require_means_to_film(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"--video: {unknown('file type', path.suffix, _FORMATS)}")
    if path.is_dir():
        raise UserError(f"--video: {path} is a folder.")
    require_replaceable(path)
    if path.suffix.lower() == ".mp4" and not find_spec("imageio_ffmpeg"):
        raise UserError(
            "An .mp4 needs `pip install imageio-ffmpeg`, which is the extra `unilab-rl[video]`. "
            "A .gif needs nothing."
        )
    open_context().free()


class Film(Watcher):
    """It shows each entity's first ghost, over the scene and again alone beside it."""

    def __init__(self, path: Path, env: ArrayRLEnv) -> None:
        if not hasattr(env, "scene"):
            raise UserError("--video: this task's physics is not UniLab's, so it has no scene.")
        self._path, self._env = path, env
        self._steps_per_picture = math.ceil(1 / (_MOST_FPS * env.step_dt) - 1e-6)
        self._rounds = self._steps = 0
        self._qpos: list[np.ndarray] = []
        self._ghosts: dict[str, Figure] = {}

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        self._rounds += 1
        if self._rounds == 1:
            self._model = self._env.scene.model_with(variants_in(self._env.scene, 0))
            self._keep()

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        if self._rounds == 1 and running[0] and not state.info["diverged"][0]:
            self._steps += 1
            is_in_time = self._steps * self._env.step_dt <= _MOST_SECONDS
            if is_in_time and self._steps % self._steps_per_picture == 0:
                self._keep()

    def save(self) -> None:
        if self._steps * self._env.step_dt > _MOST_SECONDS:
            notify(f"The video has the episode's first {_MOST_SECONDS} s.")
        write = _write_gif if self._path.suffix.lower() == ".gif" else _write_mp4
        pictures = pictures_of(self._model, self._qpos, [*self._ghosts.values()])
        with closing(pictures), output_file(self._path) as draft:
            write(draft, next(pictures), pictures, self._steps_per_picture * self._env.step_dt)

    def _keep(self) -> None:
        scene = self._env.scene
        self._qpos.append(scene.state.qpos[0].numpy(force=True).copy())
        ghosts = [
            overlay for overlay in self._env.overlays().values() if isinstance(overlay, Ghost)
        ]
        for entity, ghost in {ghost.entity: ghost for ghost in reversed(ghosts)}.items():
            figure = Figure(scene[entity].bodies().ids, ghost.colour, [])
            poses = self._ghosts.setdefault(entity, figure).qpos
            poses.append(scene.ghost_qpos(ghost)[0].numpy(force=True))


def _write_gif(path: Path, first: np.ndarray, rest: Iterable[np.ndarray], seconds: float) -> None:
    others = map(Image.fromarray, rest)
    Image.fromarray(first).save(
        path, "GIF", save_all=True, append_images=others, duration=1000 * seconds, loop=0
    )


def _write_mp4(path: Path, first: np.ndarray, rest: Iterable[np.ndarray], seconds: float) -> None:
    """imageio's own writer ignores ffmpeg's exit status, and so a full disk."""
    from imageio_ffmpeg import get_ffmpeg_exe

    height, width, _ = first.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {1 / seconds} -i -"
    options = f"-v error -y {source} -c:v libx264 -pix_fmt yuv420p -f mp4".split()
    command = [get_ffmpeg_exe(), *options, str(path.absolute())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin
        with suppress(BrokenPipeError):  # it has stopped, and says why below
            for picture in chain([first], rest):
                ffmpeg.stdin.write(picture.tobytes())
        _, said = ffmpeg.communicate()
    if ffmpeg.returncode or said:
        raise UserError(f"--video: ffmpeg failed. {said.decode(errors='replace').strip()}")
