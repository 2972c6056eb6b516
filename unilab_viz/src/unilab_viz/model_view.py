"""`unilab-view MODEL`: one MJCF or URDF model, with a slider for each hinge and slide joint."""

import math
import time
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
import torch

from unilab_core import SimApp, UserError
from unilab_core.sim import EntityCfg, RenderCfg, Scene, SceneCfg, SimCfg, drive_of
from unilab_viz.config import ViserCfg
from unilab_viz.geometry import FIRST_HIDDEN_GROUP
from unilab_viz.gui import EventQueue, NumberSlider, StatusText
from unilab_viz.player import RateLimiter
from unilab_viz.renderer import ViserRenderer

_FPS = 50
_SCALAR_JOINTS = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)


class ModelView:
    """The page for one model. The physics is paused, for posing, until Simulate is ticked."""

    def __init__(self, path: Path, cfg: ViserCfg) -> None:
        model = load_for_viewing(path)
        self.app = SimApp(SceneCfg({"model": EntityCfg(model)}), SimCfg.from_model(model))
        self._poser = JointPoser(self.app.scene)
        self.app.open(RenderCfg(host=cfg.host, port=cfg.port))
        assert isinstance(self.app.renderer, ViserRenderer)
        self._renderer, self._events = self.app.renderer, EventQueue()
        self._substeps = max(round(1 / _FPS / self.app.backend.dt), 1)
        self._rate = RateLimiter(self._substeps * self.app.backend.dt)
        gui = self._renderer.server.gui
        self._simulate: Any = gui.add_checkbox("Simulate", False)
        self._simulate.on_update(self._events.deferred(self._release_sliders))
        gui.add_button("Reset").on_click(self._events.deferred(self._reset))
        keys = [self.app.scene.model.key(index) for index in range(self.app.scene.model.nkey)]
        if len(keys) > 1:
            self._key_names = [key.name.removeprefix("model/") for key in keys]
            self._keyframe: Any = gui.add_slider("Keyframe", 0, len(keys) - 1, 1, 0)
            self._keyframe.on_update(self._events.deferred(self._choose_keyframe))
            self._key_name = StatusText(gui)
            self._key_name.show(self._key_names[0])
        self._status = StatusText(gui)
        joints = self.app.scene["model"].joints()
        ranges = joints.nominal_limits.nan_to_num(posinf=math.pi, neginf=-math.pi).tolist()
        self._sliders = {
            joint: NumberSlider(gui, name, limits, self._events, partial(self._move, joint))
            for joint, name, limits in zip(joints.ids, joints.names, ranges, strict=True)
        }
        self._draw()

    def run(self) -> None:
        """Handle the page's events, and simulate if asked to, until the renderer closes."""
        rate = self._rate
        with self.app as app:
            while not self._renderer.is_closed:
                simulating = self._simulate.value and not app.scene.state.diverged[0]
                self._events.process(rate.next_step_time - time.monotonic() if simulating else 0.1)
                if not simulating:
                    rate.reset()
                elif (now := time.monotonic()) >= rate.next_step_time:
                    rate.tick(now)
                    app.step(self._substeps)
                self._draw()

    def _draw(self) -> None:
        self.app.render()
        for joint, slider in self._sliders.items():
            target = self._poser.target(joint) if self._slider_sets_target(joint) else None
            slider.show(self._poser.position(joint), target)
        if self.app.scene.state.diverged[0]:
            self._status.show("The simulation diverged. Reset starts it again.")
        else:
            speed = self._rate.reduced_speed
            self._status.show("" if speed is None else f"Simulating at {speed:.2g}× real time")

    def _slider_sets_target(self, joint: int) -> bool:
        return self._simulate.value and self._poser.has_servo(joint)

    def _move(self, joint: int, position: float) -> None:
        if self._slider_sets_target(joint):
            self._poser.set_target(joint, position)
        else:
            self._poser.set_position(joint, position)

    def _reset(self, _: object) -> None:
        self._poser.reset()
        self._release_sliders(None)

    def _choose_keyframe(self, index: int) -> None:
        self._poser.key = min(max(int(index), 0), len(self._key_names) - 1)
        self._key_name.show(self._key_names[self._poser.key])
        self._reset(None)

    def _release_sliders(self, _: object) -> None:
        for slider in self._sliders.values():
            slider.release()


class JointPoser:
    """Sets the positions and servo targets of hinges and slides, by ID, in a scene of one env."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._model = scene, scene.model
        model = scene.model
        servos = {
            actuator: drive
            for actuator in range(model.nactuator)
            if (drive := drive_of(model, actuator))
            and drive.quantity == "position"
            and _driven_joints(model, actuator)
        }
        self._ctrl_indices = model.actuator_ctrladr[list(servos)]
        self._slope = np.array([drive.slope for drive in servos.values()])
        self._offset = np.array([drive.offset for drive in servos.values()])
        self._transmission = np.zeros((len(servos), model.nq))
        """The matrix that maps qpos to the servos' actuator lengths."""
        for row, servo in enumerate(servos):
            gear = model.actuator_gear[model.actuator_outadr[servo], 0]
            for joint, coefficient in _driven_joints(model, servo).items():
                self._transmission[row, model.jnt_qposadr[joint]] = coefficient * gear
        self.key = 0
        """The index of the keyframe that `reset` goes to."""
        self.reset()

    def reset(self) -> None:
        """Go to the keyframe, or else to `qpos0` clamped to the joint limits."""
        model, backend = self._model, self._scene.backend
        self._scene.reset()
        qpos = (model.key_qpos[self.key] if model.nkey else model.qpos0).copy()
        if model.nkey:
            backend.state.qvel[0] = torch.tensor(model.key_qvel[self.key])
            backend.control.ctrl[0] = torch.tensor(model.key_ctrl[self.key])
        else:
            for joint in np.flatnonzero(np.isin(model.jnt_type, _SCALAR_JOINTS)).tolist():
                address = model.jnt_qposadr[joint]
                qpos[address] = self._clamp(joint, qpos[address])
        self._write_qpos(dict(enumerate(qpos)))
        self._targets = qpos
        if model.nkey and model.key_ctrl[self.key].any():
            lengths = (model.key_ctrl[self.key, self._ctrl_indices] - self._offset) / self._slope
            errors = lengths - self._transmission @ qpos
            self._targets += np.linalg.lstsq(self._transmission, errors)[0]
        self._write_ctrl()

    def has_servo(self, joint: int) -> bool:
        return bool(self._transmission[:, self._model.jnt_qposadr[joint]].any())

    def position(self, joint: int) -> float:
        return float(self._scene.state.qpos[0, self._model.jnt_qposadr[joint]])

    def target(self, joint: int) -> float:
        return float(self._targets[self._model.jnt_qposadr[joint]])

    def set_position(self, joint: int, position: float) -> None:
        """Move the joint at once, and have its servos hold it there."""
        self._write_qpos(self._coupled_qpos(joint, position))
        self.set_target(joint, position)

    def set_target(self, joint: int, position: float) -> None:
        for address, value in self._coupled_qpos(joint, position).items():
            self._targets[address] = value
        self._write_ctrl()

    def _clamp(self, joint: int, position: float) -> float:
        limited = self._model.jnt_limited[joint]
        return float(np.clip(position, *self._model.jnt_range[joint])) if limited else position

    def _coupled_qpos(self, joint: int, position: float) -> dict[int, float]:
        """Return qpos by address, for this joint and those that linear equalities couple to it."""
        model, address = self._model, self._model.jnt_qposadr[joint]
        position = self._clamp(joint, position)
        qpos, travel = {address: position}, position - model.qpos0[address]
        couples_joints = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0)
        for eq in np.flatnonzero(couples_joints & model.eq_active0):
            follower, leader = model.jnt_qposadr[[model.eq_obj1id[eq], model.eq_obj2id[eq]]]
            offset, ratio, *higher_order = model.eq_data[eq, :5]
            if ratio and not any(higher_order):
                if address == leader:
                    qpos[follower] = model.qpos0[follower] + offset + ratio * travel
                elif address == follower:
                    qpos[leader] = model.qpos0[leader] + (travel - offset) / ratio
        return qpos

    def _write_qpos(self, qpos: dict[int, float]) -> None:
        backend = self._scene.backend
        backend.state.qpos[0, list(qpos)] = torch.tensor(list(qpos.values()), dtype=torch.float32)
        backend.commit(torch.ones(1, dtype=torch.bool))

    def _write_ctrl(self) -> None:
        ctrl = self._offset + self._slope * (self._transmission @ self._targets)
        self._scene.backend.control.ctrl[0, self._ctrl_indices] = torch.tensor(ctrl).float()


def _driven_joints(model: mujoco.MjModel, actuator: int) -> dict[int, float]:
    """Return the coefficient of each joint that an actuator drives, directly or by a tendon."""
    kind, driven = model.actuator_trntype[actuator], model.actuator_trnid[actuator, 0]
    if kind in (mujoco.mjtTrn.mjTRN_JOINT.value, mujoco.mjtTrn.mjTRN_JOINTINPARENT.value):
        return {driven: 1.0} if model.jnt_type[driven] in _SCALAR_JOINTS else {}
    if kind != mujoco.mjtTrn.mjTRN_TENDON:
        return {}
    return {
        model.wrap_objid[wrap]: model.wrap_prm[wrap]
        for wrap in model.tendon_adr[driven] + np.arange(model.tendon_num[driven])
        if model.wrap_type[wrap] == mujoco.mjtWrap.mjWRAP_JOINT
    }


def load_for_viewing(path: Path) -> mujoco.MjSpec:
    """Load an MJCF file, or a URDF file with the visual shapes that MuJoCo would discard."""
    if not path.is_file():
        raise UserError(f"There is no model at {path}.")
    try:
        if path.suffix.lower() == ".urdf":
            return _load_urdf(path)
        return mujoco.MjSpec.from_file(str(path.absolute()))
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"Cannot load {path}: {error}") from error


def _load_urdf(path: Path) -> mujoco.MjSpec:
    robot = ElementTree.parse(path).getroot()
    for link in robot.findall("link"):
        for visual in link.findall("visual"):
            files = (mesh.get("filename", "").lower() for mesh in visual.iter("mesh"))
            if not all(file.endswith((".stl", ".obj")) for file in files):
                link.remove(visual)
    _child(_child(robot, "mujoco"), "compiler").set("discardvisual", "false")
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, "unicode"))
    spec.modelfiledir = str(path.absolute().parent)
    # A link shows its collision shapes only if it has no visual one that MuJoCo can read.
    for body in spec.bodies:
        colliding = [geom for geom in body.geoms if geom.contype]
        if len(colliding) < len(body.geoms):
            for geom in colliding:
                geom.group = FIRST_HIDDEN_GROUP
    return spec


def _child(parent: ElementTree.Element, tag: str) -> ElementTree.Element:
    found = parent.find(tag)
    return ElementTree.SubElement(parent, tag) if found is None else found
