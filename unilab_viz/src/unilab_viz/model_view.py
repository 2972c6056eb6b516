"""Shows one model, with a slider for each hinge and slide."""

import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import mujoco

from unilab_core import SimApp, UserError
from unilab_core.sim import EntityCfg, RenderCfg, SceneCfg, SimCfg
from unilab_viz.config import ViserCfg
from unilab_viz.controls import Requests, Text
from unilab_viz.pace import Pace
from unilab_viz.posing import Poser
from unilab_viz.renderer import ViserRenderer
from unilab_viz.sliders import JointSlider
from unilab_viz.urdf import with_visuals

_FPS = 50


class ModelView:
    """The model stands still, for posing, until Simulate is ticked."""

    def __init__(self, path: Path, cfg: ViserCfg) -> None:
        model = _load(path)
        self.app = SimApp(SceneCfg({"model": EntityCfg(model)}), SimCfg.from_model(model))
        self._poser = Poser(self.app.scene)
        self.app.open(RenderCfg(host=cfg.host, port=cfg.port))
        assert isinstance(self.app.renderer, ViserRenderer)
        self._window, self._requests = self.app.renderer, Requests()
        self._substeps = max(round(1 / _FPS / self.app.backend.dt), 1)
        self._pace = Pace(self._substeps * self.app.backend.dt)
        gui = self._window.server.gui
        self._simulate: Any = gui.add_checkbox("Simulate", False)
        self._simulate.on_update(self._requests.calling(self._release_sliders))
        gui.add_button("Reset").on_click(self._requests.calling(self._reset))
        self._status = Text(gui)
        joints = self.app.scene["model"].joints()
        limits = joints.nominal_limits.nan_to_num(posinf=math.pi, neginf=-math.pi).tolist()
        self._sliders = {
            joint: JointSlider(gui, name, span, self._requests, partial(self._move, joint))
            for joint, name, span in zip(joints.ids, joints.names, limits, strict=True)
        }
        self._show()

    def run(self) -> None:
        with self.app as app:
            while not self._window.is_closed:
                simulating = self._simulate.value and not app.scene.state.diverged[0]
                self._requests.serve(self._pace.due - time.monotonic() if simulating else 0.1)
                if not simulating:
                    self._pace.rest()
                elif (now := time.monotonic()) >= self._pace.due:
                    self._pace.tick(now)
                    app.step(self._substeps)
                self._show()

    def _show(self) -> None:
        self.app.render()
        for joint, slider in self._sliders.items():
            target = self._poser.target(joint) if self._aiming(joint) else None
            slider.show(self._poser.position(joint), target)
        if self.app.scene.state.diverged[0]:
            self._status.show("The simulation diverged. Reset starts it again.")
        else:
            speed = self._pace.falls_to
            self._status.show("" if speed is None else f"Simulating at {speed:.2g}× real time")

    def _aiming(self, joint: int) -> bool:
        """Whether the joint's slider is its servo's target, and not its position."""
        return self._simulate.value and self._poser.has_servo(joint)

    def _move(self, joint: int, position: float) -> None:
        (self._poser.aim if self._aiming(joint) else self._poser.place)(joint, position)

    def _reset(self, _: object) -> None:
        self._poser.reset()
        self._release_sliders(None)

    def _release_sliders(self, _: object) -> None:
        for slider in self._sliders.values():
            slider.release()


def _load(path: Path) -> mujoco.MjSpec:
    if not path.is_file():
        raise UserError(f"There is no model at {path}.")
    if path.suffix.lower() == ".urdf":
        return with_visuals(path)
    try:
        return mujoco.MjSpec.from_file(str(path.absolute()))
    except ValueError as error:
        raise UserError(f"Cannot load {path}: {error}") from error
