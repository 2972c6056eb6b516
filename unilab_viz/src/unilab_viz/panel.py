"""The controls beside the 3D view."""

import html
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

import viser

from unilab_viz.checkpoints import Checkpoints
from unilab_viz.config import ViserCfg
from unilab_viz.player import Player

_SPEEDS = ("0.1×", "0.25×", "0.5×", "1×", "2×", "4×")


class Panel:
    """The page's events arrive on other threads, so they wait in `requests` for the main one."""

    def __init__(
        self,
        server: viser.ViserServer,
        cfg: ViserCfg,
        player: Player,
        checkpoints: Checkpoints | None,
    ) -> None:
        self._player, self._checkpoints, gui = player, checkpoints, server.gui
        self.requests: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.scrubbed_to: int | None = None
        """The step being looked back at, if it is not the latest."""
        self._status = gui.add_html("")
        self._pause = gui.add_button("Pause")
        self._pause.on_click(self._queued(self._toggle_pause))
        gui.add_button("Step").on_click(self._queued(self._step))
        gui.add_button("Reset").on_click(self._queued(self._reset))
        self._scrub: Any = gui.add_slider("Episode step", 0, 1, 1, 0)
        self._scrub.on_update(self._queued(self._look_back))
        self._speed = gui.add_dropdown("Speed", _SPEEDS, initial_value="1×")
        several = player.env.num_envs > 1
        world = gui.add_number(
            "World", 0, min=0, max=player.env.num_envs - 1, step=1, visible=several
        )
        world.on_update(self._queued(self._choose_world))
        self.grid = self.checkbox(gui, "All worlds", cfg.grid)
        self.grid.visible = several
        self.tracking = self.checkbox(gui, "Camera follows", False)
        stop = gui.add_checkbox("Pause on done", cfg.pause_on_done)
        stop.on_update(self._queued(partial(setattr, player, "pause_on_done")))
        if checkpoints:
            self._choice: Any = gui.add_dropdown(
                "Checkpoint", checkpoints.names(), initial_value=checkpoints.current
            )
            self._choice.on_update(self._queued(self._choose_checkpoint))
            self._follow: Any = gui.add_checkbox("Follow training", cfg.follow_training)

    @property
    def speed(self) -> float:
        return float(self._speed.value.removesuffix("×"))

    def checkbox(self, gui: viser.GuiApi, label: str, ticked: bool) -> viser.GuiCheckboxHandle:
        """One whose change redraws the view."""
        box = gui.add_checkbox(label, ticked)
        box.on_update(self._queued(lambda _: None))
        return box

    def poll_checkpoints(self) -> None:
        if self._checkpoints:
            if self._follow.value:
                self._checkpoints.switch(self._checkpoints.names()[-1])
            if self._choice.options != (names := tuple(self._checkpoints.names())):
                self._choice.options = names
            self._choice.value = self._checkpoints.current

    def show(self, step: int, last_step: int) -> None:
        player = self._player
        self._pause.label, self._pause.disabled = (
            "Play" if player.paused else "Pause",
            player.finished,
        )
        self._scrub.max = max(last_step, 1)
        if self.scrubbed_to is None:
            self._scrub.value = step
        ending = player.endings[player.world] if step == last_step else ""
        lines = [
            f"Step {step}, {step * player.env.step_dt:.2f} s",
            ending or ("Paused" if player.paused else "Playing"),
        ]
        if self._checkpoints and self._checkpoints.problem:
            lines.append(self._checkpoints.problem)
        text = "<br>".join(map(html.escape, lines))
        self._status.content = f'<p style="margin: 0.4em 0.8em; font-size: 0.9em">{text}</p>'

    def _queued(self, request: Callable[[Any], object]) -> Callable[[Any], Any]:
        async def put(event: Any) -> None:
            if event.client is not None:  # the rest are echoes of our own changes
                self.requests.put(partial(request, event.target.value))

        return put

    def _toggle_pause(self, _: object) -> None:
        self._player.paused, self.scrubbed_to = not self._player.paused, None

    def _step(self, _: object) -> None:
        self._player.paused = True
        if self.scrubbed_to is not None and self.scrubbed_to < self._scrub.max:
            self._scrub.value = self.scrubbed_to = self.scrubbed_to + 1
        else:
            self.scrubbed_to = None
            self._player.step()

    def _reset(self, _: object) -> None:
        self.scrubbed_to = None
        self._player.reset()

    def _look_back(self, step: float) -> None:
        self._player.paused, self.scrubbed_to = True, int(step)

    def _choose_world(self, world: float) -> None:
        self._player.world = min(max(int(world), 0), self._player.env.num_envs - 1)
        self.scrubbed_to = None

    def _choose_checkpoint(self, name: str) -> None:
        assert self._checkpoints is not None
        self._follow.value = False
        self._checkpoints.switch(name)
        self._reset(None)
