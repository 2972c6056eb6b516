"""The 3D view: instanced meshes for all envs, the ground grid, the lighting and the cameras.

Throughout, `poses` are body poses from `body_poses`, (envs, nbody, 7), and `offsets` say where
each env is drawn, in metres, (envs, 3).
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

import mujoco
import numpy as np
import trimesh
import viser
from PIL import Image

from unilab_core.sim import Scene
from unilab_viz.geometry import (
    PLANE_DROP,
    TriangleMesh,
    Visual,
    build_visuals,
    drawn_planes,
    has_terrain,
    moving_bounds,
    rest_kinematics,
    variant_model,
)

Color = tuple[int, int, int]
VisualsByVariant = Callable[[tuple[int, ...]], Sequence[Visual]]
"""Maps a row of `variant_indices` to the visuals of such an env."""

_GHOST_OPACITY = 0.25
_GAMMA = 2.2  # Viser takes an instance's colour to be linear.
_MAX_TEXTURE_SIZE = 2048
# The default camera's axes in the world frame.
_BACK = np.array([0.72, -0.5, 0.48]) / np.linalg.norm([0.72, -0.5, 0.48])
_RIGHT = np.cross([0, 0, 1], _BACK) / np.linalg.norm(_BACK[:2])
_UP = np.cross(_BACK, _RIGHT)
_FRAMING_MARGIN = 1.25


def cached_visuals(scene: Scene) -> VisualsByVariant:
    """Return a function that builds the visuals of each combination of variants once."""
    return cache(lambda variants: build_visuals(variant_model(scene, variants)))


class InstancedMeshes:
    """Draws many copies of some visuals. Each mesh is sent once, and after that only its poses."""

    def __init__(
        self,
        server: viser.ViserServer,
        path: str,
        visuals: Sequence[Visual],
        ghost_color: Color | None = None,
    ) -> None:
        self.group = server.scene.add_frame(path, show_axes=False)
        self._moving = []
        for index, visual in enumerate(visuals):
            handle = _add_instances(server.scene, f"{path}/{index}", visual, ghost_color)
            if not visual.is_ground:  # The ground stays one copy, where the model has it.
                self._moving.append((visual.body, handle))

    def show(self, poses: np.ndarray, offsets: np.ndarray) -> None:
        self.group.visible = True
        poses = np.nan_to_num(poses)
        for body, handle in self._moving:
            handle.batched_positions = poses[:, body, :3] + offsets
            handle.batched_wxyzs = poses[:, body, 3:]


class VariantMeshes:
    """Draws each env with its own variants, whose meshes are sent when they are first shown.

    With `bodies`, only those IDs are drawn. With `ghost_color`, they are translucent.
    """

    def __init__(
        self,
        server: viser.ViserServer,
        path: str,
        visuals: VisualsByVariant,
        bodies: Collection[int] | None = None,
        ghost_color: Color | None = None,
    ) -> None:
        self._server, self._path, self._visuals = server, path, visuals
        self._bodies, self._ghost_color = bodies, ghost_color
        self._meshes: dict[tuple[int, ...], InstancedMeshes] = {}

    def show(self, poses: np.ndarray, offsets: np.ndarray, variants: np.ndarray) -> None:
        """Draw one env for each row of `poses`, `offsets` and `variants`."""
        shown = dict.fromkeys(map(tuple, variants.tolist()))
        for row in shown:
            if row not in self._meshes:
                self._add(row)
            envs = (variants == row).all(1)
            self._meshes[row].show(poses[envs], offsets[envs])
        for row in self._meshes.keys() - shown.keys():
            self._meshes[row].group.visible = False

    def hide(self) -> None:
        for meshes in self._meshes.values():
            meshes.group.visible = False

    def _add(self, row: tuple[int, ...]) -> None:
        visuals = [v for v in self._visuals(row) if not self._bodies or v.body in self._bodies]
        path = "_".join([self._path, *map(str, row)])
        self._meshes[row] = InstancedMeshes(self._server, path, visuals, self._ghost_color)


def _add_instances(
    scene: viser.SceneApi, path: str, visual: Visual, ghost_color: Color | None
) -> viser.BatchedMeshHandle | viser.BatchedGlbHandle:
    options: dict[str, Any] = {
        "batched_wxyzs": np.eye(4)[:1],
        "batched_positions": np.zeros((1, 3)),
        "cast_shadow": not (ghost_color or visual.is_ground),
        "receive_shadow": visual.is_ground,
        # The level of detail depends on the distance to a mesh's origin, and tears texture seams.
        "lod": "off" if visual.body == 0 or visual.texture is not None else "auto",
    }
    if visual.texture is not None and not ghost_color:
        return scene.add_batched_glb(path, to_glb(visual), **options)
    *rgb, alpha = visual.rgba
    return scene.add_batched_meshes_simple(
        path,
        visual.mesh.vertices,
        visual.mesh.faces,
        batched_colors=np.array(ghost_color or 255 * np.power(rgb, _GAMMA), np.uint8),
        opacity=_GHOST_OPACITY if ghost_color else alpha if alpha < 1 else None,
        flat_shading=visual.flat_shading,
        **options,
    )


def to_glb(visual: Visual) -> bytes:
    """Encode a textured visual as binary glTF, the only format in which Viser takes textures."""
    vertices, faces, uv = visual.mesh
    assert visual.texture is not None
    assert uv is not None
    image = Image.fromarray(visual.texture)
    image.thumbnail((_MAX_TEXTURE_SIZE, _MAX_TEXTURE_SIZE))
    *rgb, alpha = visual.rgba
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=image,
        baseColorFactor=np.array([*np.power(rgb, _GAMMA), alpha], float),
        metallicFactor=0,
        roughnessFactor=1,
        alphaMode="BLEND" if alpha < 1 else "OPAQUE",
    )
    # trimesh measures v from the bottom of the image.
    texture = trimesh.visual.TextureVisuals([0, 1] + uv * [1, -1], material)
    normals = None if visual.flat_shading else _smooth_normals(visual.mesh)
    mesh = trimesh.Trimesh(vertices, faces, vertex_normals=normals, visual=texture, process=False)
    return trimesh.exchange.gltf.export_glb(mesh, include_normals=not visual.flat_shading)


def _smooth_normals(mesh: TriangleMesh) -> np.ndarray:
    """Return vertex normals that coincident vertices share, so that seams show no creases."""
    points, point_of_vertex = np.unique(mesh.vertices, axis=0, return_inverse=True)
    point_of_vertex = point_of_vertex.ravel()
    a, b, c = mesh.vertices[mesh.faces.T]
    sums = np.zeros_like(points)
    np.add.at(sums, point_of_vertex[mesh.faces], np.cross(b - a, c - a)[:, None])
    return trimesh.util.unitize(sums)[point_of_vertex]


def add_grid_and_lighting(
    server: viser.ViserServer, model: mujoco.MjModel, env_poses: np.ndarray
) -> None:
    """Light the scene, and add a grid scaled to one env unless an infinite plane is drawn."""
    server.scene.configure_environment_map("city", environment_intensity=0.2)
    drawn = drawn_planes(model)
    if any(not model.geom_size[plane, :2].any() for plane in drawn):
        return
    center, radius = moving_bounds(model, env_poses)
    planes = rest_kinematics(model).geom_xpos[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE]
    height = planes[0, 2] if len(planes) else min(center[2] - radius, 0)
    if drawn or has_terrain(model):
        height -= 2 * PLANE_DROP
    cell_size = 10 ** math.floor(math.log10(2 * radius))
    server.scene.add_grid(
        "/ground",
        infinite_grid=True,
        cell_size=cell_size,
        section_size=5 * cell_size,
        cell_color=(222, 226, 232),
        section_color=(196, 203, 213),
        fade_distance=60 * radius,
        shadow_opacity=0.15,
        position=(0, 0, height),
    )


class CameraRig:
    """Lays out the envs, and aims the camera of every connected browser at them."""

    def __init__(
        self, server: viser.ViserServer, model: mujoco.MjModel, env_poses: np.ndarray
    ) -> None:
        self._server, self._model = server, model
        center, self.radius = moving_bounds(model, env_poses)
        self.on_terrain = has_terrain(model)
        """On terrain, envs are drawn where they really are and only the followed one is framed."""
        self.enabled = True
        """Clear this to leave the cameras to another rig."""
        self._framed_points, self._followed_center = center[None], center
        self._last_position_by_client: dict[int, np.ndarray] = {}
        server.on_client_connect(self._on_connect)

    def env_offsets(self, num_envs: int, spacing: float) -> np.ndarray:
        """Return the `offsets` of a square grid whose rows recede from the camera."""
        row, column = np.divmod(np.arange(num_envs), math.ceil(math.sqrt(num_envs)))
        return (0.0 if self.on_terrain else spacing) * np.stack([-row, column, 0 * row], 1)

    def centers(self, poses: np.ndarray) -> np.ndarray:
        """Return the centre of each env's movable geoms, (envs, 3)."""
        return np.nan_to_num([moving_bounds(self._model, env_poses)[0] for env_poses in poses])

    def frame(self, poses: np.ndarray, offsets: np.ndarray, followed: int = 0) -> None:
        """Bring these envs into view. A later `follow` continues from the row `followed`."""
        centers = self.centers(poses)
        self._framed_points, self._followed_center = centers + offsets, centers[followed]
        if self.on_terrain:
            self._framed_points = self._framed_points[[followed]]
        self._aim(self._server.initial_camera, aspect=1)
        self._update_clients(self._aim_client)

    def follow(self, env_poses: np.ndarray) -> None:
        """Move every camera with one env, keeping its direction and distance."""
        shift = self.centers(env_poses[None])[0] - self._followed_center
        # The dead band lets a camera climb a hill with a robot, without bobbing with its gait.
        dead_band = self.radius / 2 if self.on_terrain else math.inf
        shift[2] -= np.clip(shift[2], -dead_band, dead_band)
        self._framed_points = self._framed_points + shift
        self._followed_center = self._followed_center + shift
        self._update_clients(self._recenter)

    @property
    def _target(self) -> np.ndarray:
        return np.asarray((self._framed_points.min(0) + self._framed_points.max(0)) / 2)

    def _update_clients(self, update: Callable[[viser.CameraHandle], None]) -> None:
        # On Viser's event loop, nothing is sent or received halfway through an update. A browser
        # would otherwise report a half-moved camera, whose distance `_recenter` would then keep.
        for client in self._server.get_clients().values():
            self._server.get_event_loop().call_soon_threadsafe(update, client.camera)

    def _recenter(self, camera: viser.CameraHandle) -> None:
        # A browser reports its camera late, so only the direction and distance are trusted.
        target, back = self._target, camera.position - camera.look_at
        # Viser skips a value that equals the last report, so another is set first.
        camera.position = target + 2 * back
        camera.position, camera.look_at = target + back, target

    async def _on_connect(self, client: viser.ClientHandle) -> None:
        client.camera.on_update(self._on_camera_update)

    async def _on_camera_update(self, camera: viser.CameraHandle) -> None:
        """Aim again once the page's aspect ratio is known, unless the user has moved the camera."""
        if not self.enabled:
            return
        initial = self._server.initial_camera.position
        last = self._last_position_by_client.get(camera.client.client_id, initial)
        moved = np.linalg.norm(np.array([initial, last]) - camera.position, axis=1).min()
        if moved < 1e-3 * self.radius:
            self._aim_client(camera)

    def _aim_client(self, camera: viser.CameraHandle) -> None:
        if camera.image_width and camera.image_height:
            self._aim(camera, camera.aspect)
            self._last_position_by_client[camera.client.client_id] = camera.position

    def _aim(self, camera: viser.CameraHandle | viser.InitialCameraConfig, aspect: float) -> None:
        """Place the camera just far enough back to see a sphere of `radius` at each point."""
        target = self._target
        points = self._framed_points - target
        slopes = math.tan(camera.fov / 2) * np.array([aspect, 1])
        lateral = np.abs(points @ np.stack([_RIGHT, _UP], 1))
        clearance = _FRAMING_MARGIN * self.radius * np.hypot(1, slopes)
        distance = ((points @ _BACK)[:, None] + (lateral + clearance) / slopes).max()
        camera.position, camera.look_at = target + distance * _BACK, target
