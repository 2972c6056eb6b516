"""Plays an environment in the browser, in real time."""

import time

import numpy as np
import viser

from unilab_viz.config import ViserCfg
from unilab_viz.drawing import WorldLabels
from unilab_viz.geometry import RADII_BETWEEN_WORLDS
from unilab_viz.layers import ContactLayer, Layer, overlay_layer
from unilab_viz.pace import Pace
from unilab_viz.panel import Panel
from unilab_viz.player import SECONDS_BETWEEN_POLLS, Player
from unilab_viz.plots import Plots
from unilab_viz.server import open_server
from unilab_viz.studio import Studio
from unilab_viz.wardrobe import Wardrobe, shapes_of

_MOST_FPS = 60
_SECONDS_BETWEEN_PLOTS = 0.25
_LONGEST_WAIT = 0.1


class Viewer:
    def __init__(
        self, player: Player, cfg: ViserCfg, server: viser.ViserServer | None = None
    ) -> None:
        """With no `server`, it opens one at the address in `cfg`."""
        self.player, scene = player, player.scene
        self.server = server = server or open_server(cfg.host, cfg.port)
        self.running = True
        shapes = shapes_of(scene)
        self._studio = Studio(server, scene.model, player.latest.physics["poses"][0])
        self._meshes = Wardrobe(server, "/scene", shapes)
        self._labels = WorldLabels(server, scene.num_envs)
        self._pace = Pace(player.env.step_dt)
        self.panel = Panel(server.gui, player, self._pace, cfg.grid)
        layers: dict[str, Layer] = {
            name: overlay_layer(server, f"/overlays/{index}", name, overlay, scene, shapes)
            for index, (name, overlay) in enumerate(player.env.overlays().items())
        }
        contacts = ContactLayer(server, scene, self._studio.radius)
        with server.gui.add_folder("Show"):
            self._layers = [(self.panel.checkbox(name, True), layers[name]) for name in layers]
            self._layers.append((self.panel.checkbox("Contact forces", False), contacts))
        self._plots = Plots(server.gui, player.env.step_dt)
        self._framed: list[int] = []
        self._world_drawn = self._step_drawn = 0
        self._drawn_at = self._plotted_at = self._polled_at = 0.0
        self.draw()

    def run(self) -> None:
        """Until `running` is cleared, or Ctrl-C."""
        player, pace = self.player, self._pace
        while self.running:
            wait = pace.due - time.monotonic() if player.playing else _LONGEST_WAIT
            changed = self.panel.requests.serve(min(wait, _LONGEST_WAIT))
            now = time.monotonic()
            if now > self._polled_at + SECONDS_BETWEEN_POLLS:
                self._polled_at, before = now, player.latest
                player.poll_checkpoints()
                self.panel.list_checkpoints()
                changed |= player.latest is not before
            if not player.playing:
                pace.rest()
            elif now >= pace.due:
                pace.tick(now)
                player.step()
                changed |= now > self._drawn_at + 1 / _MOST_FPS or not player.playing
            if changed:
                self.draw()
            elif not player.playing:
                self.panel.show()

    def draw(self) -> None:
        player, now = self.player, time.monotonic()
        with self.server.atomic():
            self._draw_worlds()
            self.panel.show()
        self._drawn_at = now
        if not player.playing or now > self._plotted_at + _SECONDS_BETWEEN_PLOTS:
            self._plots.show(player.history)
            self._plotted_at = now

    def close(self) -> None:
        self.server.stop()

    def _draw_worlds(self) -> None:
        player, studio, frame = self.player, self._studio, self.player.history.shown
        worlds = (
            np.arange(player.env.num_envs) if self.panel.grid.value else np.array([player.world])
        )
        poses, offsets = (
            frame.physics["poses"][worlds],
            studio.offsets(len(worlds), RADII_BETWEEN_WORLDS * studio.radius),
        )
        self._meshes.show(poses, offsets, frame.physics["variants"][worlds])
        for box, layer in self._layers:
            layer.show(frame, worlds, offsets) if box.value else layer.hide()
        if len(worlds) > 1:
            self._labels.show(
                studio.centres(poses) + offsets + [0, 0, studio.radius], player.failed
            )
        else:
            self._labels.hide()
        # On terrain, another world or a new episode may be far out of view.
        episode_began = frame.step(player.world) < self._step_drawn or not frame.step(player.world)
        jumped = studio.on_terrain and (player.world != self._world_drawn or episode_began)
        if len(worlds) != len(self._framed):
            studio.frame(poses, offsets, followed=worlds.tolist().index(player.world))
        elif self.panel.tracking.value or jumped or worlds.tolist() != self._framed:
            studio.follow(frame.physics["poses"][player.world])
        self._framed = worlds.tolist()
        self._world_drawn, self._step_drawn = player.world, frame.step(player.world)
