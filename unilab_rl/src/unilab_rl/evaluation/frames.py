"""Drawing recorded poses as a video's frames: the camera, the light, the floor and overlays."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import mujoco
import numpy as np

from unilab_core import UserError
from unilab_core.errors import unknown
from unilab_core.sim import OffscreenRenderer

_VIEWS = {
    "overview": (115, -22),
    "side": (90, -8),
    "front": (180, -8),
    "behind": (0, -15),
    "top": (0, -89),
}
"""The azimuth and elevation of each following camera, in degrees."""
_GHOST_OPACITY, _ALONE_OPACITY = 0.25, 1.0
_SMOOTHING_FRAMES, _MARGIN = 15, 1.08
_BACKGROUND = 228, 233, 240
_SUN, _FLOOR = "video_sun", "video_floor"
_SUN_DIRECTION = np.array([0.3, 0.35, -0.89])


class Shot(NamedTuple):
    """How a video is filmed."""

    camera: str = "overview"
    """One of the following cameras, or one of the model's own."""
    size: tuple[int, int] = (640, 480)
    """The width and height in pixels, which ghosts double in width."""


class GhostTrack(NamedTuple):
    """The bodies of a ghost, and their `qpos` in each frame."""

    bodies: list[int]
    color: tuple[int, int, int]
    qpos: list[np.ndarray]


class ArrowTrack(NamedTuple):
    """An overlay's arrows in each frame: their tails and tips in metres, (arrows, 2, 3)."""

    color: tuple[int, int, int]
    ends: list[np.ndarray]


def dress(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Add a light that casts shadows, and give bare planes squares of 0.5 m to judge motion by."""
    sun = {"type": mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, "dir": _SUN_DIRECTION}
    for light in spec.lights:
        light.castshadow = False  # each shadow draws the whole scene once more
    spec.worldbody.add_light(name=_SUN, diffuse=[0.4] * 3, specular=[0.1] * 3, **sun)
    checker = {
        "type": mujoco.mjtTexture.mjTEXTURE_2D,
        "builtin": mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
    }
    shades = {"rgb1": [0.6, 0.62, 0.65], "rgb2": [0.5, 0.52, 0.56]}
    spec.add_texture(name=_FLOOR, width=256, height=256, **checker, **shades)
    material = spec.add_material(name=_FLOOR, texuniform=True, texrepeat=[2, 2], specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = _FLOOR
    for geom in spec.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE and not geom.material:
            geom.material, geom.rgba = _FLOOR, [1, 1, 1, geom.rgba[3]]
            if spec.hfields:  # whose flat parts would flicker through it
                geom.pos[2] -= 0.01
    return spec


def fixed_camera(model: mujoco.MjModel, name: str) -> int | None:
    """Return the ID of the model's camera `name`, or None for a following camera."""
    own = [model.camera(index).name for index in range(model.ncam)]
    if name not in (*_VIEWS, *own):
        raise UserError(f"--camera: {unknown('camera', name, [*_VIEWS, *filter(None, own)])}")
    return None if name in _VIEWS else own.index(name)


def render_frames(
    model: mujoco.MjModel,
    qpos: Sequence[np.ndarray],
    ghosts: Sequence[GhostTrack],
    arrows: Sequence[ArrowTrack] = (),
    shot: Shot = Shot(),
) -> Generator[np.ndarray, None, None]:
    """Yield an RGB image for each pose, (height, width, 3). With ghosts it is twice as wide."""
    path = _camera_path(model, qpos, ghosts, arrows, shot)
    with closing(_OverlayRenderer(model, shot, path.distance.max())) as renderer:
        camera = renderer.camera
        for index, pose in enumerate(qpos):
            camera.lookat, camera.distance = path.lookat[index], path.distance[index]
            camera.azimuth, camera.elevation = path.azimuth[index], path.elevation
            panels = (False, True) if ghosts else (False,)
            yield np.hstack([renderer.render(pose, index, ghosts, arrows, a) for a in panels])


class _OverlayRenderer(OffscreenRenderer):
    def __init__(self, model: mujoco.MjModel, shot: Shot, distance: float) -> None:
        """`distance` is the camera's largest, in metres, which sets the reach of the shadows."""
        self._sun = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_LIGHT, _SUN)
        model.vis.headlight.ambient, model.vis.headlight.diffuse = [0.4] * 3, [0.3] * 3
        model.stat.extent, model.vis.map.shadowclip = distance, 1
        model.vis.quality.shadowsize = 1024
        super().__init__(model, *shot.size)
        self.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = True
        self._model, self.camera = model, mujoco.MjvCamera()
        if (fixed := fixed_camera(model, shot.camera)) is not None:
            self.camera.type, self.camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, fixed

    def render(
        self,
        qpos: np.ndarray,
        frame: int,
        ghosts: Sequence[GhostTrack],
        arrows: Sequence[ArrowTrack],
        alone: bool,
    ) -> np.ndarray:
        """Return one image. With `alone`, the ghosts replace the bodies that they stand for."""
        model, scene, everything = self._model, self.scene, mujoco.mjtCatBit.mjCAT_ALL
        self.pose(qpos)
        if self._sun >= 0:  # Shadows fall only near the light's axis.
            self.data.light_xpos[self._sun] = (
                self.camera.lookat - model.stat.extent * _SUN_DIRECTION
            )
        mujoco.mjv_updateScene(model, self.data, self.options, None, self.camera, everything, scene)
        replaced = {body for track in ghosts for body in track.bodies} if alone else set()
        for geom in scene.geoms[: scene.ngeom]:
            if self._body_of(geom) in replaced:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE
        for ghost in ghosts:
            self._add_ghost(ghost, ghost.qpos[frame], _ALONE_OPACITY if alone else _GHOST_OPACITY)
        for track in () if alone else arrows:
            for tail, tip in track.ends[frame]:
                self._add_arrow(tail, tip, track.color)
        return self.draw(_BACKGROUND)

    def _add_arrow(self, tail: np.ndarray, tip: np.ndarray, color: tuple[int, int, int]) -> None:
        scene, arrow = self.scene, mujoco.mjtGeom.mjGEOM_ARROW
        if (tip != tail).any() and scene.ngeom < scene.maxgeom:
            geom, rgba = scene.geoms[scene.ngeom], np.array([*color, 255], np.float32) / 255
            mujoco.mjv_initGeom(geom, arrow, np.zeros(3), np.zeros(3), np.eye(3).ravel(), rgba)
            # MuJoCo draws an arrow half as long as it is asked to.
            mujoco.mjv_connector(geom, arrow, self._model.stat.extent / 200, tail, 2 * tip - tail)
            scene.ngeom += 1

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


class _CameraPath(NamedTuple):
    """A following camera's pose in each frame, in metres and degrees."""

    lookat: np.ndarray
    distance: np.ndarray
    azimuth: np.ndarray
    elevation: float


def _camera_path(
    model: mujoco.MjModel,
    qpos: Sequence[np.ndarray],
    ghosts: Sequence[GhostTrack],
    arrows: Sequence[ArrowTrack],
    shot: Shot,
) -> _CameraPath:
    """Keep the moving bodies and the overlays in view, and stand still unless they travel."""
    points, radii = _bounding_spheres(model, qpos, ghosts)
    low, high = (points - radii[:, None]).min(1), (points + radii[:, None]).max(1)
    travels = (high.max(0) - low.min(0)).max() > 3 * np.median((high - low).max(1))
    middle = np.tile((low.min(0) + high.max(0)) / 2, (len(qpos), 1))
    centers = _sliding_windows((low + high) / 2).mean(-1) if travels else middle
    for track in arrows:
        tails = np.array(track.ends)[:, :, 0]
        points, radii = np.hstack([points, tails]), np.pad(radii, (0, tails.shape[1]))

    azimuth, elevation = np.radians(_VIEWS.get(shot.camera, _VIEWS["overview"]))
    azimuth += np.zeros(len(qpos)) if shot.camera == "overview" else _headings(model, qpos)
    cos, sin, zero = np.cos(azimuth), np.sin(azimuth), np.zeros(len(qpos))
    right = np.stack([sin, -cos, zero], 1)
    forward = np.stack([cos, sin, zero + np.tan(elevation)], 1) * np.cos(elevation)
    axes = np.stack([right, np.cross(right, forward), forward], 2)
    in_camera = (points - centers[:, None]) @ axes
    aspect = np.array([shot.size[0] / shot.size[1], 1])
    slopes = np.tan(np.radians(model.vis.global_.fovy) / 2) * aspect / _MARGIN
    extent = abs(in_camera[..., :2]) + radii[:, None] * np.hypot(1, slopes)
    needed = (extent / slopes - in_camera[..., 2:]).max((1, 2))
    eased = _sliding_windows(_sliding_windows(needed).max(-1)).mean(-1).clip(min=np.median(needed))
    distances = eased if travels else zero + needed.max()
    return _CameraPath(centers, distances, np.degrees(azimuth), np.degrees(elevation))


def _headings(model: mujoco.MjModel, qpos: Sequence[np.ndarray]) -> np.ndarray:
    """Return the smoothed yaw of a scene's only free body, in radians, or else zeros, (frames,)."""
    free = model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    if len(free) != 1:
        return np.zeros(len(qpos))
    w, x, y, z = np.array(qpos)[:, free[0] + 3 : free[0] + 7].T
    yaw = np.unwrap(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))
    return np.asarray(_sliding_windows(_sliding_windows(yaw).mean(-1)).mean(-1))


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
