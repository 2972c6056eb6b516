"""Shows one model, with a slider for each hinge and slide."""

import math
import time
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import mujoco
import torch

from unilab_core import SimApp, UserError
from unilab_core.sim import EntityCfg, RenderCfg, SceneCfg, SimCfg
from unilab_viz.config import ViserCfg
from unilab_viz.renderer import ViserRenderer
from unilab_viz.urdf import with_visuals

_FPS = 50


class ModelView:
    """The model stands still, for posing, until Simulate is ticked."""

    def __init__(self, path: Path, cfg: ViserCfg) -> None:
        model, window = _load(path), RenderCfg(host=cfg.host, port=cfg.port)
        self.app = SimApp(SceneCfg({"model": EntityCfg(model)}), _physics_of(model), render=window)
        assert isinstance(self.app.renderer, ViserRenderer)
        self._window, self._joints = self.app.renderer, self.app.scene["model"].joints()
        # The page's events arrive on other threads, and only this one may touch the simulation.
        self._requests: SimpleQueue[Any] = SimpleQueue()
        gui = self._window.server.gui
        self._simulate = gui.add_checkbox("Simulate", False)
        gui.add_button("Reset").on_click(lambda _: self._requests.put(self.app.scene.reset))
        self._sliders: list[Any] = []
        limits = self._joints.limits.nan_to_num(posinf=math.pi, neginf=-math.pi).tolist()
        for name, (low, high) in zip(self._joints.names, limits, strict=True):
            self._sliders.append(slider := gui.add_slider(name, low, high, 0.001, low))
            slider.on_update(partial(self._on_slide, name))

    def run(self) -> None:
        with self.app as app:
            while not self._window.is_closed:
                due = time.monotonic() + 1 / _FPS
                while not self._requests.empty():
                    self._requests.get()()
                if self._simulate.value:
                    app.step(max(round(1 / _FPS / app.backend.dt), 1))
                for slider, angle in zip(self._sliders, self._joints.pos[0].tolist(), strict=True):
                    if self._requests.empty():
                        slider.value = min(max(round(angle, 3), slider.min), slider.max)
                app.render()
                time.sleep(max(due - time.monotonic(), 0))

    def _on_slide(self, name: str, event: Any) -> None:
        if event.client is not None:
            joint = self.app.scene["model"].joints(name)
            self._requests.put(partial(joint.write_pos, torch.tensor(event.target.value)))


def _load(path: Path) -> mujoco.MjSpec:
    if not path.is_file():
        raise UserError(f"There is no model at {path}.")
    if path.suffix.lower() == ".urdf":
        return with_visuals(path)
    try:
        return mujoco.MjSpec.from_file(str(path.absolute()))
    except ValueError as error:
        raise UserError(f"Cannot load {path}: {error}") from error


def _physics_of(model: mujoco.MjSpec) -> SimCfg:
    """A scene ignores its models' options, but a model's gains are tuned to them."""
    option = model.option
    settings = {
        "dt": option.timestep,
        "gravity": tuple(option.gravity),
        "cone": "elliptic" if option.cone == mujoco.mjtCone.mjCONE_ELLIPTIC else "pyramidal",
        "impratio": option.impratio,
    }
    return SimCfg.parse(settings, "The model's ")
