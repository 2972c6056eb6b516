"""The `viser` renderer, which is `SimApp`'s window and starts the interactive viewer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unilab_core.contracts.playing import Playback
from unilab_core.sim import RenderCfg, Scene
from unilab_viz.geometry import body_poses, variant_indices
from unilab_viz.gui import open_server
from unilab_viz.scene_view import CameraRig, VariantMeshes, add_grid_and_lighting, cached_visuals

if TYPE_CHECKING:
    from unilab_core import ArrayRLEnv, ManagerBasedEnv


class ViserRenderer:
    """Shows every env in the browser. The page's Quit button closes it; closing a tab does not."""

    def __init__(self, scene: Scene, config: RenderCfg, spacing: float) -> None:
        self._scene = scene
        self.server = open_server(config.host, config.port)
        """The Viser server, to which a program may add its own controls."""
        self.is_closed = self._stopped = False
        poses = body_poses(scene)
        add_grid_and_lighting(self.server, scene.model, poses[0])
        self.cameras = CameraRig(self.server, scene.model, poses[0])
        self._offsets = self.cameras.env_offsets(scene.num_envs, spacing)
        self.cameras.frame(poses, self._offsets)
        self._meshes = VariantMeshes(self.server, "/scene", cached_visuals(scene))
        self._quit = self.server.gui.add_button("Quit")
        self._quit.on_click(lambda _: setattr(self, "is_closed", True))
        self.render()

    def render(self) -> None:
        if not self._stopped:
            poses, variants = body_poses(self._scene), variant_indices(self._scene)
            with self.server.atomic():
                self._meshes.show(poses, self._offsets, variants)

    def take_over(self, playback: Playback[ArrayRLEnv | ManagerBasedEnv]) -> None:
        """Replace the page's contents with the interactive viewer, and run it until Ctrl-C."""
        # These import the environments and managers, which a `SimApp` does not need.
        from unilab_viz.player import Player
        from unilab_viz.viewer import Viewer

        self.cameras.enabled = False
        self._quit.remove()
        self.server.scene.reset()
        player = Player(playback.env, playback.policy, playback.pause_on_done)
        Viewer(player, self.server, playback.grid).run()

    def close(self) -> None:
        if not self._stopped:
            self.is_closed = self._stopped = True
            self.server.stop()
