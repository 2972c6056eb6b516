"""The `viser` renderer: `SimApp`'s window, and the way to the full viewer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unilab_core.contracts.playing import Playback
from unilab_core.sim import RenderCfg, Scene
from unilab_viz.config import ViserCfg
from unilab_viz.geometry import body_poses, variants_of
from unilab_viz.server import open_server
from unilab_viz.studio import Studio
from unilab_viz.wardrobe import Wardrobe, shapes_of

if TYPE_CHECKING:
    from unilab_core import ArrayRLEnv, ManagerBasedEnv


class ViserRenderer:
    """Shows every world. Closing the tab leaves it open; its Quit button closes it."""

    def __init__(self, scene: Scene, config: RenderCfg, spacing: float) -> None:
        self._scene = scene
        self.server = open_server(config.host, config.port)
        """For adding controls of one's own."""
        self.is_closed = self._stopped = False
        poses = body_poses(scene)
        self._studio = Studio(self.server, scene.model, poses[0])
        self._offsets = self._studio.offsets(scene.num_envs, spacing)
        self._studio.frame(poses, self._offsets)
        self._meshes = Wardrobe(self.server, "/scene", shapes_of(scene))
        self._quit = self.server.gui.add_button("Quit")
        self._quit.on_click(lambda _: setattr(self, "is_closed", True))
        self.render()

    def render(self) -> None:
        if not self._stopped:
            with self.server.atomic():
                self._meshes.show(body_poses(self._scene), self._offsets, variants_of(self._scene))

    def take_over(self, playback: Playback[ArrayRLEnv | ManagerBasedEnv]) -> None:
        """Clear the page for the viewer with its panel and plots, and run that until Ctrl-C."""
        # These import the environments and managers, which a `SimApp` does without.
        from unilab_viz.player import Player
        from unilab_viz.viewer import Viewer

        self._studio.aiming = False
        self._quit.remove()
        self.server.scene.reset()
        player = Player(playback.env, playback.policy, playback.pause_on_done)
        Viewer(player, ViserCfg(grid=playback.grid), self.server).run()

    def close(self) -> None:
        if not self._stopped:
            self.is_closed = self._stopped = True
            self.server.stop()
