"""Rendering the first env's episode as a video, offscreen, with MuJoCo's own renderer."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from PIL import Image
from torch import Tensor

from unilab_core import ArrayEnvState, ArrayRLEnv, UserError
from unilab_core.errors import notify, unknown
from unilab_core.files import output_file, require_replaceable
from unilab_core.overlays import Ghost
from unilab_core.sim import OffscreenRenderer
from unilab_rl.environments import scene_of, variants_of
from unilab_rl.evaluation.evaluator import EpisodeRecorder
from unilab_rl.mp4 import require_ffmpeg, write_mp4

_MAX_FPS, _MAX_SECONDS = 30, 60
_FORMATS = (".gif", ".mp4")

WIDTH, HEIGHT = 640, 480
_GHOST_OPACITY, _ALONE_OPACITY = 0.25, 1.0
_SMOOTHING_FRAMES = 15
_AZIMUTH, _ELEVATION, _MARGIN = 115, -22, 1.08
_BACKGROUND = 228, 233, 240


def check_video_path(path: Path) -> None:
    """Refuse a video that cannot be written, before the evaluation spends any time."""
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"--video: {unknown('file type', path.suffix, _FORMATS)}")
    if path.is_dir():
        raise UserError(f"--video: {path} is a folder.")
    require_replaceable(path)
    if path.suffix.lower() == ".mp4":
        require_ffmpeg()
    OffscreenRenderer(mujoco.MjSpec().compile(), WIDTH, HEIGHT).close()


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
        write = _write_gif if self._path.suffix.lower() == ".gif" else write_mp4
        frames = render_frames(self._model, self._qpos, [*self._ghosts.values()])
        with closing(frames), output_file(self._path) as draft:
            write(draft, frames, 1 / (self._steps_per_frame * self._env.step_dt))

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


def _write_gif(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    images = map(Image.fromarray, frames)
    next(images).save(path, "GIF", save_all=True, append_images=images, duration=1000 / fps, loop=0)


class GhostTrack(NamedTuple):
    """The bodies of a ghost, and their `qpos` in each frame."""

    bodies: list[int]
    color: tuple[int, int, int]
    qpos: list[np.ndarray]


def render_frames(
    model: mujoco.MjModel, qpos: Sequence[np.ndarray], ghosts: Sequence[GhostTrack]
) -> Generator[np.ndarray, None, None]:
    """Yield an RGB image for each pose, (height, width, 3). With ghosts it is twice as wide."""
    with closing(_GhostRenderer(model)) as renderer:
        centers, distances = _camera_path(model, qpos, ghosts)
        for index, pose in enumerate(qpos):
            renderer.camera.lookat, renderer.camera.distance = centers[index], distances[index]
            tracks = [(ghost, ghost.qpos[index]) for ghost in ghosts]
            panels = [
                renderer.render(pose, tracks, alone) for alone in (False, True)[: 1 + bool(ghosts)]
            ]
            yield np.hstack(panels)


class _GhostRenderer(OffscreenRenderer):
    def __init__(self, model: mujoco.MjModel) -> None:
        model.vis.headlight.ambient, model.vis.headlight.diffuse = [0.55] * 3, [0.5] * 3
        super().__init__(model, WIDTH, HEIGHT)
        self._model, self.camera = model, mujoco.MjvCamera()
        self.camera.azimuth, self.camera.elevation = _AZIMUTH, _ELEVATION

    def render(
        self, qpos: np.ndarray, ghosts: Sequence[tuple[GhostTrack, np.ndarray]], alone: bool
    ) -> np.ndarray:
        """Return one image. With `alone`, the ghosts replace the bodies that they stand for."""
        model, scene, everything = self._model, self.scene, mujoco.mjtCatBit.mjCAT_ALL
        self.pose(qpos)
        mujoco.mjv_updateScene(model, self.data, self.options, None, self.camera, everything, scene)
        replaced = {body for track, _ in ghosts for body in track.bodies} if alone else set()
        for geom in scene.geoms[: scene.ngeom]:
            if self._body_of(geom) in replaced:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE
        for track, pose in ghosts:
            self._add_ghost(track, pose, _ALONE_OPACITY if alone else _GHOST_OPACITY)
        return self.draw(_BACKGROUND)

    def _add_ghost(self, track: GhostTrack, qpos: np.ndarray, opacity: float) -> None:
        model, scene, first = self._model, self.scene, self.scene.ngeom
        self.pose(qpos)
        moving = mujoco.mjtCatBit.mjCAT_DYNAMIC | mujoco.mjtCatBit.mjCAT_STATIC
        mujoco.mjv_addGeoms(model, self.data, self.options, mujoco.MjvPerturb(), moving, scene)
        for geom in scene.geoms[first : scene.ngeom]:
            geom.rgba, geom.matid = [*np.divide(track.color, 255), opacity], -1
            geom.transparent = opacity < 1
            if self._body_of(geom) not in track.bodies:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE

    def _body_of(self, geom: mujoco.MjvGeom) -> int:
        is_geom = geom.objtype == mujoco.mjtObj.mjOBJ_GEOM
        return int(self._model.geom_bodyid[geom.objid]) if is_geom else -1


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
        data.qpos = pose
        mujoco.mj_fwdKinematics(model, data)
        return np.asarray(data.geom_xpos[geoms])

    paths = [np.array([centers(geoms, pose) for pose in poses]) for geoms, poses in subjects]
    return np.hstack(paths), np.hstack([model.geom_rbound[geoms] for geoms, _ in subjects])


def _sliding_windows(values: np.ndarray) -> np.ndarray:
    """Return each frame's neighbours, along a new last axis."""
    edges = [(_SMOOTHING_FRAMES // 2,) * 2] + [(0, 0)] * (values.ndim - 1)
    padded = np.pad(values, edges, "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, _SMOOTHING_FRAMES, 0)
