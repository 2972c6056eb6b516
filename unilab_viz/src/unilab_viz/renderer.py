"""`SimApp`'s window."""

from unilab_core.sim import RenderCfg, Scene
from unilab_viz.drawing import Meshes, body_poses, grid_offsets
from unilab_viz.geometry import visible_shapes
from unilab_viz.server import open_server
from unilab_viz.studio import Studio


class ViserRenderer:
    """Shows every world. Closing the tab leaves it open; its Quit button closes it."""

    def __init__(self, scene: Scene, config: RenderCfg, spacing: float) -> None:
        self._scene, self._offsets = scene, grid_offsets(scene.num_envs, spacing)
        self.server = open_server(config.host, config.port)
        """For adding controls of one's own."""
        self.is_closed = self._stopped = False
        poses = body_poses(scene)
        Studio(self.server, scene.model, poses[0]).frame(poses, self._offsets)
        self._meshes = Meshes(self.server, "/scene", visible_shapes(scene.model))
        self.server.gui.add_button("Quit").on_click(lambda _: setattr(self, "is_closed", True))
        self.render()

    def render(self) -> None:
        if not self._stopped:
            with self.server.atomic():
                self._meshes.show(body_poses(self._scene), self._offsets)

    def close(self) -> None:
        if not self._stopped:
            self.is_closed = self._stopped = True
            self.server.stop()
