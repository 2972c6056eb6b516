"""The ground, the light and the cameras."""

import math

import mujoco
import numpy as np
import viser

from unilab_viz.drawing import grid_offsets
from unilab_viz.geometry import moving_bounds
from unilab_viz.ground import UNDER_TERRAIN, at_rest, drawn_planes, has_terrain, is_endless

_BACK = np.array([0.72, -0.5, 0.48]) / np.linalg.norm([0.72, -0.5, 0.48])
_RIGHT = np.cross([0, 0, 1], _BACK) / np.linalg.norm(_BACK[:2])
_UP = np.cross(_BACK, _RIGHT)
_MARGIN = 1.25


class Studio:
    """Poses are (nbody, 7) for each world, and offsets are where the worlds stand."""

    def __init__(self, server: viser.ViserServer, model: mujoco.MjModel, poses: np.ndarray) -> None:
        """`poses` are one world's."""
        self._server, self._model = server, model
        centre, self.radius = moving_bounds(model, poses[:, :3])
        self._framed, self._followed = centre[None], centre
        self.on_terrain = has_terrain(model)
        """Then the worlds stand where they really are, and cameras keep to the chosen one."""
        if not any(is_endless(model, plane) for plane in drawn_planes(model)):
            self._add_grid(centre)
        server.scene.configure_environment_map("city", environment_intensity=0.2)
        self._aimed_from: dict[int, np.ndarray] = {}
        """Where each page's camera was last put."""
        self.aiming = True
        """Cleared to leave the cameras to another studio."""
        server.on_client_connect(self._welcome)

    def offsets(self, worlds: int, spacing: float) -> np.ndarray:
        """Where each of so many worlds stands, (worlds, 3)."""
        return grid_offsets(worlds, 0.0 if self.on_terrain else spacing)

    def centres(self, poses: np.ndarray) -> np.ndarray:
        """The middle of what moves in each world, (worlds, 3)."""
        return np.nan_to_num([moving_bounds(self._model, world[:, :3])[0] for world in poses])

    def frame(self, poses: np.ndarray, offsets: np.ndarray, followed: int = 0) -> None:
        """Bring these worlds into every camera's view. `follow` goes on from the `followed`."""
        centres = self.centres(poses)
        self._framed, self._followed = centres + offsets, centres[followed]
        if self.on_terrain:
            self._framed = self._framed[[followed]]
        self._aim(self._server.initial_camera, aspect=1)
        for client in self._server.get_clients().values():
            self._fit(client.camera)

    def follow(self, poses: np.ndarray) -> None:
        """Keep every camera on one world's bodies, from the side and the distance that it has."""
        shift = self.centres(poses[None])[0] - self._followed
        # A camera climbs a hill with a robot, but does not bob with its gait.
        slack = self.radius / 2 if self.on_terrain else math.inf
        shift[2] -= np.clip(shift[2], -slack, slack)
        self._framed, self._followed = self._framed + shift, self._followed + shift
        for client in self._server.get_clients().values():
            # A page reports late, so where it says that it looks may be where the robot was.
            camera = client.camera
            back = camera.position - camera.look_at
            # By a detour, since Viser sends nothing that equals such a report.
            camera.position = self._target + 2 * back
            camera.position, camera.look_at = self._target + back, self._target

    @property
    def _target(self) -> np.ndarray:
        return np.asarray((self._framed.min(0) + self._framed.max(0)) / 2)

    def _add_grid(self, centre: np.ndarray) -> None:
        model, rest = self._model, at_rest(self._model)
        planes = np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
        floor = rest.geom_xpos[planes[0], 2] if len(planes) else min(centre[2] - self.radius, 0)
        if self.on_terrain or drawn_planes(model):
            floor -= 2 * UNDER_TERRAIN
        cell = 10 ** math.floor(math.log10(2 * self.radius))
        self._server.scene.add_grid(
            "/ground",
            infinite_grid=True,
            cell_size=cell,
            section_size=5 * cell,
            cell_color=(222, 226, 232),
            section_color=(196, 203, 213),
            fade_distance=60 * self.radius,
            shadow_opacity=0.15,
            position=(0, 0, floor),
        )

    async def _welcome(self, client: viser.ClientHandle) -> None:
        client.camera.on_update(self._refit)

    async def _refit(self, camera: viser.CameraHandle) -> None:
        """A page's shape settles only after it connects. A camera that was moved is left alone."""
        if not self.aiming:
            return
        start = self._server.initial_camera.position
        places = np.array([start, self._aimed_from.get(camera.client.client_id, start)])
        if np.linalg.norm(places - camera.position, axis=1).min() < 1e-3 * self.radius:
            self._fit(camera)

    def _fit(self, camera: viser.CameraHandle) -> None:
        if camera.image_width and camera.image_height:
            self._aim(camera, camera.aspect)
            self._aimed_from[camera.client.client_id] = camera.position

    def _aim(self, camera: viser.CameraHandle | viser.InitialCameraConfig, aspect: float) -> None:
        """Stand just far enough back to see a ball of `radius` at each framed point."""
        target = self._target
        points = self._framed - target
        slopes = math.tan(camera.fov / 2) * np.array([aspect, 1])
        aside = np.abs(points @ np.stack([_RIGHT, _UP], 1))
        clearance = _MARGIN * self.radius * np.hypot(1, slopes)
        distance = ((points @ _BACK)[:, None] + (aside + clearance) / slopes).max()
        camera.position, camera.look_at = target + distance * _BACK, target
