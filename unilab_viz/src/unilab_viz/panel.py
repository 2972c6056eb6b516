"""The controls beside the 3D view."""

from collections.abc import Callable
from functools import partial
from typing import Any

import viser

from unilab_core.contracts.playing import CheckpointPolicy
from unilab_viz.controls import Requests, Text
from unilab_viz.pace import Pace
from unilab_viz.player import Player
from unilab_viz.sliders import StepSlider

_SPEEDS = ("0.1×", "0.25×", "0.5×", "1×", "2×", "4×")
_NO_CHECKPOINT = "none yet"


class Panel:
    """Every page that is open shows the same one."""

    def __init__(self, gui: viser.GuiApi, player: Player, pace: Pace, grid: bool) -> None:
        self._gui, self._player, self._pace = gui, player, pace
        self.requests = requests = Requests()
        self._status = Text(gui)
        # Were these one button, a Pause that came just after an episode's end would mean Play.
        self._play = self._button("Play", partial(setattr, player, "paused", False))
        self._pause = self._button("Pause", partial(setattr, player, "paused", True))
        self._step = self._button("Step", self._step_once)
        self._button("Reset", player.reset)
        self._scrub = StepSlider(gui, "Episode step", requests, self._look_back)
        speed = gui.add_dropdown("Speed", _SPEEDS, initial_value="1×")
        speed.on_update(requests.calling(lambda text: pace.set_speed(float(text.rstrip("×")))))
        several = player.env.num_envs > 1
        self._world: Any = gui.add_number(
            "World", 0, min=0, max=player.env.num_envs - 1, step=1, visible=several
        )
        self._world.on_update(requests.calling(self._choose_world))
        self.grid = self.checkbox("All worlds", grid)
        self.grid.visible = several
        self.tracking = self.checkbox("Camera follows", False)
        self.checkbox(
            "Pause on done", player.pause_on_done, partial(setattr, player, "pause_on_done")
        )
        if checkpoints := player.checkpoints:
            self._choice: Any = gui.add_dropdown("Checkpoint", [_NO_CHECKPOINT])
            self._choice.on_update(requests.calling(partial(self._choose_checkpoint, checkpoints)))
            self._follow: Any = self.checkbox(
                "Follow training", checkpoints.following, checkpoints.follow
            )
            self.list_checkpoints()
        # Lines that come and go are below the buttons, which must not move under the pointer.
        self._notes = Text(gui)

    def checkbox(
        self, label: str, ticked: bool, changed: Callable[[bool], object] = lambda _: None
    ) -> viser.GuiCheckboxHandle:
        """One whose change redraws the view."""
        box = self._gui.add_checkbox(label, ticked)
        box.on_update(self.requests.calling(changed))
        return box

    def list_checkpoints(self) -> None:
        if checkpoints := self._player.checkpoints:
            names = tuple(checkpoints.paths()) or (_NO_CHECKPOINT,)
            if self._choice.options != names:
                self._choice.options = names

    def show(self) -> None:
        player, history = self._player, self._player.history
        self._play.visible, self._pause.visible = not player.playing, player.playing
        self._play.disabled, self._step.disabled = player.stuck, not self._may_step()
        self._scrub.show(history.step, history.steps)
        self._status.show(self._place(), self._activity())
        first = history.steps[0]
        self._notes.show(
            f"Steps before {first} are no longer kept" if first else "",
            *self._show_checkpoints(),
        )

    def _place(self) -> str:
        history = self._player.history
        axes = history.episode[history.step - history.steps[0]].axes
        own = "".join(f", {name} {round(axes[name][history.world], 2):g}" for name in axes)
        return f"Step {history.step}, {history.step * self._player.env.step_dt:.2f} s{own}"

    def _activity(self) -> str:
        player, pace = self._player, self._pace
        if player.waiting:
            return "Waiting for the first checkpoint"
        if player.ending or player.paused:
            return player.ending or "Paused"
        verb = "Playing" if player.history.looking_at is None else "Replaying"
        if pace.falls_to is None:
            return verb
        return f"{verb} at {pace.falls_to:.2g}×, short of {pace.speed:g}×"

    def _show_checkpoints(self) -> list[str]:
        """Returns the lines that they add to the notes."""
        checkpoints = self._player.checkpoints
        if not checkpoints:
            return []
        current, upcoming = checkpoints.current, checkpoints.upcoming
        if selected := (current if checkpoints.following else upcoming or current):
            self._choice.value = selected.path.name
        if not (current and upcoming):
            return [checkpoints.problem]
        return [
            f"This episode: {current.path.name}",
            f"The next: {upcoming.path.name}",
            checkpoints.problem,
        ]

    def _button(self, label: str, action: Callable[[], object]) -> viser.GuiButtonHandle:
        def press(_: object) -> None:
            self._scrub.release()
            action()

        button = self._gui.add_button(label)
        button.on_click(self.requests.calling(press))
        return button

    def _may_step(self) -> bool:
        """One click too many must not end the study of an episode."""
        player = self._player
        return not (player.stuck or (player.pause_on_done and player.ending))

    def _step_once(self) -> None:
        self._player.paused = True
        if self._may_step():
            self._player.step()

    def _look_back(self, step: int) -> None:
        self._player.paused = True
        self._player.history.look_at(step)

    def _choose_world(self, world: int) -> None:
        self._scrub.release()
        self._player.history.choose(min(max(world, 0), self._player.env.num_envs - 1))
        if world > self._player.world:
            self._world.value = self._player.world

    def _choose_checkpoint(self, checkpoints: CheckpointPolicy, name: str) -> None:
        self._follow.value = False
        checkpoints.choose(name)
        if checkpoints.upcoming and self._player.playing:
            self._player.reset()
        self._player.poll_checkpoints()
