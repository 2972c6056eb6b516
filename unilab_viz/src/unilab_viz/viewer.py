"""The interactive viewer: a `Player` in the browser, with its control panel and plots."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import viser

from unilab_core import ArrayRLEnv, ManagerBasedEnv
from unilab_core.contracts.playing import CheckpointPolicy
from unilab_viz.geometry import ENV_SPACING_IN_RADII
from unilab_viz.gui import EventQueue, NumberSlider, StatusText, StepSlider
from unilab_viz.layers import ContactLayer, EnvLabels, overlay_layer
from unilab_viz.player import CHECKPOINT_POLL_SECONDS, Player, RateLimiter
from unilab_viz.plots import EpisodePlots
from unilab_viz.scene_view import CameraRig, VariantMeshes, add_grid_and_lighting, cached_visuals

_MAX_FPS = 60
_PLOT_INTERVAL_SECONDS = 0.25
_MAX_WAIT_SECONDS = 0.1
_SPEEDS = ("0.1×", "0.25×", "0.5×", "1×", "2×", "4×")
_NO_CHECKPOINT = "none yet"


class Viewer:
    """Shows a player on a server that the caller opens and stops. `grid` shows all envs."""

    def __init__(self, player: Player, server: viser.ViserServer, grid: bool = False) -> None:
        self.player, self.server, self.running = player, server, True
        scene, env_poses = player.scene, player.history.latest.physics["poses"][0]
        visuals = cached_visuals(scene)
        add_grid_and_lighting(server, scene.model, env_poses)
        self.cameras = CameraRig(server, scene.model, env_poses)
        self._meshes = VariantMeshes(server, "/scene", visuals)
        self._labels = EnvLabels(server, scene.num_envs)
        self._rate = RateLimiter(player.env.step_dt)
        self.panel = ControlPanel(server.gui, player, self._rate, grid)
        self.driving = [
            CommandSliders(server.gui, player.env, name, self.panel.events)
            for name in player.env.sliders()
        ]
        self._layers = []
        with server.gui.add_folder("Show"):
            for index, (name, overlay) in enumerate(player.env.overlays().items()):
                layer = overlay_layer(server, f"/overlays/{index}", name, overlay, scene, visuals)
                self._layers.append((self.panel.add_checkbox(name, True), layer))
            contacts = ContactLayer(server, scene, self.cameras.radius)
            self._layers.append((self.panel.add_checkbox("Contact forces", False), contacts))
        self._plots = EpisodePlots(server.gui, player.env.step_dt)
        self._drawn_env_ids: list[int] = []
        self._drawn_selection = self._drawn_step = 0
        self._drawn_at = self._plotted_at = self._polled_at = 0.0
        self.draw()

    def run(self) -> None:
        """Step, draw and handle the page's events until `running` is cleared."""
        player, rate = self.player, self._rate
        while self.running:
            wait = rate.next_step_time - time.monotonic() if player.playing else _MAX_WAIT_SECONDS
            changed = self.panel.events.process(min(wait, _MAX_WAIT_SECONDS))
            now = time.monotonic()
            if now > self._polled_at + CHECKPOINT_POLL_SECONDS:
                self._polled_at, before = now, player.history.latest
                player.poll_checkpoints()
                self.panel.list_checkpoints()
                changed |= player.history.latest is not before
            if not player.playing:
                rate.reset()
            elif now >= rate.next_step_time:
                rate.tick(now)
                player.step()
                changed |= now > self._drawn_at + 1 / _MAX_FPS or not player.playing
            if changed:
                self.draw()
            elif not player.playing:
                self.panel.show()

    def draw(self) -> None:
        """Send the player's current snapshot to the page."""
        player, now = self.player, time.monotonic()
        with self.server.atomic():
            self._draw_envs()
            self.panel.show()
        self._drawn_at = now
        if not player.playing or now > self._plotted_at + _PLOT_INTERVAL_SECONDS:
            self._plots.show(player.history)
            self._plotted_at = now

    def _draw_envs(self) -> None:
        player, cameras, snapshot = self.player, self.cameras, self.player.history.shown
        env_ids = np.array(range(player.env.num_envs) if self.panel.grid.value else [player.env_id])
        poses = snapshot.physics["poses"][env_ids]
        offsets = cameras.env_offsets(len(env_ids), ENV_SPACING_IN_RADII * cameras.radius)
        self._meshes.show(poses, offsets, snapshot.physics["variants"][env_ids])
        for checkbox, layer in self._layers:
            if checkbox.value:
                layer.show(snapshot, env_ids, offsets)
            else:
                layer.hide()
        if len(env_ids) > 1:
            above = cameras.centers(poses) + offsets + [0, 0, cameras.radius]
            self._labels.show(above, player.failed)
        else:
            self._labels.hide()
        self._move_cameras(env_ids.tolist(), poses, offsets, snapshot.step(player.env_id))

    def _move_cameras(
        self, env_ids: list[int], poses: np.ndarray, offsets: np.ndarray, step: int
    ) -> None:
        selected, cameras = self.player.env_id, self.cameras
        # On terrain, another env or a new episode may be far out of view.
        new_episode = step < self._drawn_step or step == 0
        jumped = cameras.on_terrain and (selected != self._drawn_selection or new_episode)
        if len(env_ids) != len(self._drawn_env_ids):
            cameras.frame(poses, offsets, followed=env_ids.index(selected))
        elif self.panel.camera_follows.value or jumped or env_ids != self._drawn_env_ids:
            cameras.follow(poses[env_ids.index(selected)])
        self._drawn_env_ids, self._drawn_selection, self._drawn_step = env_ids, selected, step


class ControlPanel:
    """The controls beside the 3D view, which all open pages share."""

    def __init__(self, gui: viser.GuiApi, player: Player, rate: RateLimiter, grid: bool) -> None:
        self._gui, self._player, self._rate = gui, player, rate
        self.events = events = EventQueue()
        self._status = StatusText(gui)
        # With one toggle, a click on Pause just after an episode's end would mean Play.
        self._play = self._add_button("Play", partial(setattr, player, "paused", False))
        self._pause = self._add_button("Pause", partial(setattr, player, "paused", True))
        self._step = self._add_button("Step", self._step_once)
        self._add_button("Reset", player.reset)
        self._step_slider = StepSlider(gui, "Episode step", events, self._seek)
        speed = gui.add_dropdown("Speed", _SPEEDS, initial_value="1×")
        speed.on_update(events.deferred(lambda text: rate.set_speed(float(text.rstrip("×")))))
        last = player.env.num_envs - 1
        self._env_id: Any = gui.add_number("Env", 0, min=0, max=last, step=1, visible=last > 0)
        self._env_id.on_update(events.deferred(self._select_env))
        self.grid = self.add_checkbox("All envs", grid)
        self.grid.visible = last > 0
        self.camera_follows = self.add_checkbox("Camera follows", False)
        self.add_checkbox(
            "Pause on done", player.pause_on_done, partial(setattr, player, "pause_on_done")
        )
        if checkpoints := player.checkpoints:
            self._checkpoint: Any = gui.add_dropdown("Checkpoint", [_NO_CHECKPOINT])
            self._checkpoint.on_update(events.deferred(partial(self._choose, checkpoints)))
            self._follow_training: Any = self.add_checkbox(
                "Follow training", checkpoints.following, checkpoints.follow
            )
            self.list_checkpoints()
        # Notes come and go, so they are last: the buttons must not move under the pointer.
        self._notes = StatusText(gui)

    def add_checkbox(
        self, label: str, checked: bool, on_change: Callable[[bool], object] = lambda _: None
    ) -> viser.GuiCheckboxHandle:
        """Add a checkbox whose change redraws the view."""
        checkbox = self._gui.add_checkbox(label, checked)
        checkbox.on_update(self.events.deferred(on_change))
        return checkbox

    def list_checkpoints(self) -> None:
        """Refresh the options of the checkpoint dropdown."""
        if checkpoints := self._player.checkpoints:
            names = tuple(checkpoints.paths()) or (_NO_CHECKPOINT,)
            if self._checkpoint.options != names:
                self._checkpoint.options = names

    def show(self) -> None:
        """Update the widgets from the player."""
        player, history = self._player, self._player.history
        self._play.visible, self._pause.visible = not player.playing, player.playing
        self._play.disabled, self._step.disabled = player.blocked, not self._can_step()
        self._step_slider.show(history.step, history.steps)
        self._status.show(self._progress_text(), self._activity_text())
        first = history.steps[0]
        notes = [f"Steps before {first} are no longer kept"] if first else []
        if checkpoints := player.checkpoints:
            current, upcoming = checkpoints.current, checkpoints.upcoming
            if selected := (current if checkpoints.following else upcoming or current):
                self._checkpoint.value = selected.path.name
            if current and upcoming:
                notes += [f"This episode: {current.path.name}", f"The next: {upcoming.path.name}"]
            notes.append(checkpoints.problem)
        self._notes.show(*notes)

    def _progress_text(self) -> str:
        history = self._player.history
        axes = history.episode[history.step - history.steps[0]].axes
        progress = "".join(f", {name} {round(axes[name][history.env_id], 2):g}" for name in axes)
        return f"Step {history.step}, {history.step * self._player.env.step_dt:.2f} s{progress}"

    def _activity_text(self) -> str:
        player, rate = self._player, self._rate
        if player.awaiting_checkpoint:
            return "Waiting for the first checkpoint"
        if player.outcome or player.paused:
            return player.outcome or "Paused"
        activity = "Playing" if player.history.cursor is None else "Playing recorded steps"
        if rate.reduced_speed is None:
            return activity
        return f"{activity} at {rate.reduced_speed:.2g}×, short of {rate.speed:g}×"

    def _add_button(self, label: str, action: Callable[[], object]) -> viser.GuiButtonHandle:
        def on_click(_: object) -> None:
            self._step_slider.release()
            action()

        button = self._gui.add_button(label)
        button.on_click(self.events.deferred(on_click))
        return button

    def _can_step(self) -> bool:
        # With pause-on-done, one click too many must not discard the finished episode.
        player = self._player
        return not (player.blocked or (player.pause_on_done and player.outcome))

    def _step_once(self) -> None:
        self._player.paused = True
        if self._can_step():
            self._player.step()

    def _seek(self, step: int) -> None:
        self._player.paused = True
        self._player.history.seek(step)

    def _select_env(self, env_id: int) -> None:
        self._step_slider.release()
        self._player.history.select_env(min(max(env_id, 0), self._player.env.num_envs - 1))
        if env_id > self._player.env_id:
            self._env_id.value = self._player.env_id

    def _choose(self, checkpoints: CheckpointPolicy, name: str) -> None:
        self._follow_training.value = False
        checkpoints.choose(name)
        if checkpoints.upcoming and self._player.playing:
            self._player.reset()
        self._player.poll_checkpoints()


class CommandSliders:
    """A command's sliders. Moving one takes over from the task, until Drive is unticked."""

    def __init__(
        self, gui: viser.GuiApi, env: ArrayRLEnv | ManagerBasedEnv, name: str, events: EventQueue
    ) -> None:
        self._env, self._name = env, name
        self._ranges = env.sliders()[name]
        self._values = [min(max(0.0, each.low), each.high) for each in self._ranges]
        with gui.add_folder(f"Command: {name}"):
            self._drive: Any = gui.add_checkbox("Drive", False)
            self._drive.on_update(events.deferred(self._set_driving))
            self._sliders = [
                NumberSlider(gui, label, (low, high), events, partial(self._move, index))
                for index, (label, low, high) in enumerate(self._ranges)
            ]
        for slider, value in zip(self._sliders, self._values, strict=True):
            slider.show(value, None)

    def _move(self, index: int, value: float) -> None:
        self._values[index], self._drive.value = value, True
        self._sliders[index].show(value, None)
        self._set_driving(True)

    def _set_driving(self, driving: bool) -> None:
        self._env.steer(self._name, self._values if driving else None)
