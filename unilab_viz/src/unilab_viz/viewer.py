"""Plays an environment in the browser, in real time."""

import time
from contextlib import suppress
from queue import Empty

import numpy as np

from unilab_core.runs import Run
from unilab_viz.checkpoints import Checkpoints
from unilab_viz.config import ViserCfg
from unilab_viz.drawing import Meshes, Studio, grid_offsets
from unilab_viz.geometry import visible_shapes
from unilab_viz.layers import ContactLayer, Layer, overlay_layer
from unilab_viz.panel import Panel
from unilab_viz.player import Player
from unilab_viz.plots import Plot
from unilab_viz.server import open_server

_MOST_FPS = 60
_SECONDS_BETWEEN_PLOTS = 0.25


class Viewer:
    def __init__(self, player: Player, cfg: ViserCfg, run: Run | None = None) -> None:
        self.player, scene = player, player.env.scene
        self.server = server = open_server(cfg.host, cfg.port)
        self.running = True
        shapes = visible_shapes(scene.model)
        self._studio = Studio(server, scene.model, player.latest.physics["poses"][0])
        self._meshes = Meshes(server, "/scene", shapes)
        self.panel = Panel(server, cfg, player, Checkpoints(run, player) if run else None)
        layers: dict[str, Layer] = {
            name: overlay_layer(server, f"/overlays/{index}", name, overlay, scene, shapes)
            for index, (name, overlay) in enumerate(player.env.overlays().items())
        }
        contacts = ContactLayer(server, scene, self._studio.radius)
        with server.gui.add_folder("Show"):
            self._layers = [(self.panel.checkbox(server.gui, n, True), layers[n]) for n in layers]
            self._layers.append(
                (self.panel.checkbox(server.gui, "Contact forces", False), contacts)
            )
        self._plots = {"rewards": Plot(server, "Reward terms"), "metrics": Plot(server, "Metrics")}
        self._worlds_framed, self._plotted_at = 0, 0.0
        self.draw()

    def run(self) -> None:
        """Until `running` is cleared, or Ctrl-C."""
        player, due, drawn_at, polled_at = self.player, time.monotonic(), 0.0, 0.0
        while self.running:
            idle = player.paused or player.finished
            with suppress(Empty):
                wait = 0.1 if idle else min(max(due - time.monotonic(), 0), 0.1)
                self.panel.requests.get(timeout=wait)()
                self.draw()
                continue
            now = time.monotonic()
            if now > polled_at + 1:
                self.panel.poll_checkpoints()
                polled_at = now
            if not idle and now >= due:
                player.step()
                due = max(due + player.env.step_dt / self.panel.speed, now)
                if now > drawn_at + 1 / _MOST_FPS or player.endings[player.world]:
                    self.draw()
                    drawn_at = now

    def draw(self) -> None:
        player, panel = self.player, self.panel
        episode = player.episode()
        steps = [int(frame.physics["steps"][player.world]) for frame in episode]
        index = (
            -1
            if panel.scrubbed_to is None
            else int(np.abs(np.subtract(steps, panel.scrubbed_to)).argmin())
        )
        frame = episode[index]
        worlds = np.arange(player.env.num_envs) if panel.grid.value else np.array([player.world])
        offsets = grid_offsets(len(worlds), 3 * self._studio.radius)
        with self.server.atomic():
            self._meshes.show(frame.physics["poses"][worlds], offsets)
            for box, layer in self._layers:
                layer.show(frame, worlds, offsets) if box.value else layer.hide()
            panel.show(steps[index], steps[-1])
        if len(worlds) != self._worlds_framed:
            self._studio.frame(offsets)
            self._worlds_framed = len(worlds)
        if panel.tracking.value:
            self._studio.follow(frame.physics["poses"][player.world])
        if player.paused or time.monotonic() > self._plotted_at + _SECONDS_BETWEEN_PLOTS:
            self._plotted_at, seconds = time.monotonic(), [player.env.step_dt * s for s in steps]
            for part, plot in self._plots.items():
                plot.show(seconds, [getattr(frame, part) for frame in episode], player.world)

    def close(self) -> None:
        self.server.stop()
