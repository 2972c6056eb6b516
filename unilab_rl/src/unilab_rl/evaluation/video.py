"""Rendering the first env's episode as a video, offscreen, with MuJoCo's own renderer."""

import math
import os
import subprocess
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from ctypes.util import find_library
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
from PIL import Image
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv, UserError
from unilab_core.errors import notify, unknown
from unilab_core.files import output_file, require_replaceable
from unilab_core.overlays import Ghost
from unilab_rl.environments import scene_of, variants_of
from unilab_rl.evaluation.evaluator import EpisodeRecorder

_MAX_FPS, _MAX_SECONDS = 30, 60
_FORMATS = (".gif", ".mp4")

WIDTH, HEIGHT = 640, 480
_GHOST_OPACITY, _ALONE_OPACITY = 0.25, 1.0
_MAX_GEOMS = 20_000
_SMOOTHING_FRAMES = 15
_AZIMUTH, _ELEVATION, _MARGIN = 115, -22, 1.08
_BACKGROUND = np.array([228, 233, 240], np.uint8)


def check_video_path(path: Path) -> None:
    """Refuse a video that cannot be written, before the evaluation spends any time."""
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
    _open_gl_context().free()


class VideoRecorder(EpisodeRecorder):
    """Records the first episode. Each entity's ghost is drawn over the scene, and beside it."""

    def __init__(self, path: Path, env: ArrayRLEnv) -> None:
        if scene_of(env) is None:
            raise UserError("--video: this task's physics is not UniLab's, so it has no scene.")
        self._path, self._env = path, env
        self._steps_per_frame = math.ceil(1 / (_MAX_FPS * env.step_dt) - 1e-6)
        self._rounds = self._steps = 0
        self._qpos: list[np.ndarray] = []
        self._ghosts: dict[str, GhostTrack] = {}

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        self._rounds += 1
        if self._rounds == 1:
            self._model = self._env.scene.model_with(variants_of(self._env.scene, 0))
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
        write = _write_gif if self._path.suffix.lower() == ".gif" else _write_mp4
        frames = render_frames(self._model, self._qpos, [*self._ghosts.values()])
        with closing(frames), output_file(self._path) as draft:
            write(draft, next(frames), frames, self._steps_per_frame * self._env.step_dt)

    def _capture(self) -> None:
        scene = self._env.scene
        self._qpos.append(scene.state.qpos[0].numpy(force=True).copy())
        ghosts = [
            overlay for overlay in self._env.overlays().values() if isinstance(overlay, Ghost)
        ]
        for entity, ghost in {ghost.entity: ghost for ghost in reversed(ghosts)}.items():
            track = GhostTrack(scene[entity].bodies().ids, ghost.colour, [])
            poses = self._ghosts.setdefault(entity, track).qpos
            poses.append(scene.ghost_qpos(ghost)[0].numpy(force=True))


def _write_gif(path: Path, first: np.ndarray, rest: Iterable[np.ndarray], seconds: float) -> None:
    others = map(Image.fromarray, rest)
    Image.fromarray(first).save(
        path, "GIF", save_all=True, append_images=others, duration=1000 * seconds, loop=0
    )


def _write_mp4(path: Path, first: np.ndarray, rest: Iterable[np.ndarray], seconds: float) -> None:
    """Pipe the frames to ffmpeg. imageio's own writer ignores its exit status, and a full disk."""
    from imageio_ffmpeg import get_ffmpeg_exe

    height, width, _ = first.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {1 / seconds} -i -"
    options = f"-v error -y {source} -c:v libx264 -pix_fmt yuv420p -f mp4".split()
    command = [get_ffmpeg_exe(), *options, str(path.absolute())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin
        with suppress(BrokenPipeError):  # ffmpeg has stopped, and its error is raised below
            for frame in chain([first], rest):
                ffmpeg.stdin.write(frame.tobytes())
        _, errors = ffmpeg.communicate()
    if ffmpeg.returncode or errors:
        raise UserError(f"--video: ffmpeg failed. {errors.decode(errors='replace').strip()}")


class GhostTrack(NamedTuple):
    """The bodies of a ghost, and their `qpos` in each frame."""

    bodies: list[int]
    color: tuple[int, int, int]
    qpos: list[np.ndarray]


def _open_gl_context() -> Any:
    """Return an OpenGL context of the kind that `MUJOCO_GL` names, or else a headless one."""
    kind = os.environ.get("MUJOCO_GL", "")
    if not kind and sys.platform == "linux":
        kind = "osmesa" if find_library("OSMesa") else "egl"
    try:
        module = import_module(f"mujoco.{kind}") if kind in ("osmesa", "egl") else mujoco
        context = module.GLContext(WIDTH, HEIGHT)
        context.make_current()
        # Some kinds of context fail only when they are first used.
        mujoco.MjrContext(mujoco.MjSpec().compile(), mujoco.mjtFontScale.mjFONTSCALE_100).free()
    except Exception as error:
        raise UserError(
            f"--video needs OpenGL, which did not start ({type(error).__name__}: {error}). With no "
            "display, install OSMesa: `apt install libosmesa6` or `dnf install mesa-libOSMesa`."
        ) from error
    return context


def render_frames(
    model: mujoco.MjModel, qpos: Sequence[np.ndarray], ghosts: Sequence[GhostTrack]
) -> Generator[np.ndarray, None, None]:
    """Yield an RGB image for each pose, (height, width, 3). With ghosts it is twice as wide."""
    with ExitStack() as resources:
        resources.callback(_open_gl_context().free)
        renderer = _OffscreenRenderer(model)
        resources.callback(renderer.context.free)
        centers, distances = _camera_path(model, qpos, ghosts)
        for index, pose in enumerate(qpos):
            renderer.camera.lookat, renderer.camera.distance = centers[index], distances[index]
            tracks = [(ghost, ghost.qpos[index]) for ghost in ghosts]
            panels = [
                renderer.render(pose, tracks, alone) for alone in (False, True)[: 1 + bool(ghosts)]
            ]
            yield np.hstack(panels)


class _OffscreenRenderer:
    def __init__(self, model: mujoco.MjModel) -> None:
        model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
        model.vis.headlight.ambient, model.vis.headlight.diffuse = [0.55] * 3, [0.5] * 3
        model.vis.quality.offsamples = 0
        self._model, self._data = model, mujoco.MjData(model)
        self._scene, self._options = mujoco.MjvScene(model, _MAX_GEOMS), mujoco.MjvOption()
        self._options.sitegroup = [0] * len(self._options.sitegroup)
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[effect] = False  # each multiplies a CPU's rendering time
        self.camera = mujoco.MjvCamera()
        self.camera.azimuth, self.camera.elevation = _AZIMUTH, _ELEVATION
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)

    def render(
        self, qpos: np.ndarray, ghosts: Sequence[tuple[GhostTrack, np.ndarray]], alone: bool
    ) -> np.ndarray:
        """Return one image. With `alone`, the ghosts replace the bodies that they stand for."""
        model, scene, everything = self._model, self._scene, mujoco.mjtCatBit.mjCAT_ALL
        _pose(model, self._data, qpos)
        mujoco.mjv_updateScene(
            model, self._data, self._options, None, self.camera, everything, scene
        )
        replaced = {body for track, _ in ghosts for body in track.bodies} if alone else set()
        for geom in scene.geoms[: scene.ngeom]:
            if self._body_of(geom) in replaced:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE
        for track, pose in ghosts:
            self._add_ghost(track, pose, _ALONE_OPACITY if alone else _GHOST_OPACITY)
        frame, depth = np.empty((HEIGHT, WIDTH, 3), np.uint8), np.empty((HEIGHT, WIDTH), "f4")
        viewport = mujoco.MjrRect(0, 0, WIDTH, HEIGHT)
        mujoco.mjr_render(viewport, scene, self.context)
        mujoco.mjr_readPixels(frame, depth, viewport, self.context)
        frame[(depth == 1) & ~frame.any(2)] = _BACKGROUND
        return frame[::-1]

    def _add_ghost(self, track: GhostTrack, qpos: np.ndarray, opacity: float) -> None:
        model, scene, first = self._model, self._scene, self._scene.ngeom
        _pose(model, self._data, qpos)
        moving = mujoco.mjtCatBit.mjCAT_DYNAMIC | mujoco.mjtCatBit.mjCAT_STATIC
        mujoco.mjv_addGeoms(model, self._data, self._options, mujoco.MjvPerturb(), moving, scene)
        for geom in scene.geoms[first : scene.ngeom]:
            geom.rgba, geom.matid = [*np.divide(track.color, 255), opacity], -1
            geom.transparent = opacity < 1
            if self._body_of(geom) not in track.bodies:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE

    def _body_of(self, geom: mujoco.MjvGeom) -> int:
        is_geom = geom.objtype == mujoco.mjtObj.mjOBJ_GEOM
        return int(self._model.geom_bodyid[geom.objid]) if is_geom else -1


def _pose(model: mujoco.MjModel, data: mujoco.MjData, qpos: np.ndarray) -> None:
    data.qpos = qpos
    mujoco.mj_fwdKinematics(model, data)


def _camera_path(
    model: mujoco.MjModel, qpos: Sequence[np.ndarray], ghosts: Sequence[GhostTrack]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the camera's look-at point and distance in each frame, in metres.

    It keeps the moving bodies and their ghosts in view, and stands still unless they travel.
    """
    points, radii = _bounding_spheres(model, qpos, ghosts)
    low, high = (points - radii[:, None]).min(1), (points + radii[:, None]).max(1)
    travels = (high.max(0) - low.min(0)).max() > 3 * np.median((high - low).max(1))
    middle = np.tile((low.min(0) + high.max(0)) / 2, (len(qpos), 1))
    centers = _sliding_windows((low + high) / 2).mean(-1) if travels else middle

    azimuth, elevation = np.radians([_AZIMUTH, _ELEVATION])
    right = np.array([np.sin(azimuth), -np.cos(azimuth), 0])
    forward = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
    in_camera = (points - centers[:, None]) @ np.stack(
        [right, np.cross(right, forward), forward], 1
    )
    slopes = (
        np.tan(np.radians(model.vis.global_.fovy) / 2) * np.array([WIDTH / HEIGHT, 1]) / _MARGIN
    )
    extent = abs(in_camera[..., :2]) + radii[:, None] * np.hypot(1, slopes)
    needed = (extent / slopes - in_camera[..., 2:]).max((1, 2))
    if not travels:
        return centers, np.full(len(qpos), needed.max())
    return centers, _sliding_windows(_sliding_windows(needed).max(-1)).mean(-1).clip(
        min=np.median(needed)
    )


def _bounding_spheres(
    model: mujoco.MjModel, qpos: Sequence[np.ndarray], ghosts: Sequence[GhostTrack]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres, (frames, geoms, 3), and radii of the geoms to keep in view."""
    data, solid = mujoco.MjData(model), model.geom_rbound > 0
    moving = solid & (model.body_weldid[model.geom_bodyid] > 0)
    subjects = [(moving if moving.any() else solid, qpos)]
    subjects += [(moving & np.isin(model.geom_bodyid, each.bodies), each.qpos) for each in ghosts]

    def centers(geoms: np.ndarray, pose: np.ndarray) -> np.ndarray:
        _pose(model, data, pose)
        return np.asarray(data.geom_xpos[geoms])

    paths = [np.array([centers(geoms, pose) for pose in poses]) for geoms, poses in subjects]
    return np.hstack(paths), np.hstack([model.geom_rbound[geoms] for geoms, _ in subjects])


def _sliding_windows(values: np.ndarray) -> np.ndarray:
    """Return each frame's neighbours, along a new last axis."""
    edges = [(_SMOOTHING_FRAMES // 2,) * 2] + [(0, 0)] * (values.ndim - 1)
    padded = np.pad(values, edges, "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, _SMOOTHING_FRAMES, 0)
