"""An arm's model: its chain of hinges, and the flange that carries a hand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import mujoco
import numpy as np

from unilab_chord.assets import find_meshes
from unilab_chord.hands.digits import lineage
from unilab_chord.hands.repairs import drop_options, strip
from unilab_chord.physics.actuators import effort_range
from unilab_core import UserError
from unilab_core.errors import located, unknown
from unilab_core.paths import user_path
from unilab_core.sim import actuators_on, copy_model, load_model
from unilab_core.terminal import notify_once

_USUAL_EFFORT = 100.0
"""N·m, for a joint whose model sets no limit."""


@dataclass(frozen=True)
class ArmModel:
    path: Path
    spec: mujoco.MjSpec
    """Without its actuators, and without whatever it held beyond its last joint."""
    joints: tuple[str, ...]
    """From the base outwards."""
    efforts: np.ndarray
    """The least and the most torque of each, in N·m, (joints, 2)."""
    flange: str
    """The body that carries the hand."""
    flange_pose: np.ndarray
    """In that body's frame: a position, and a quaternion whose z axis points outwards, (7,)."""

    @classmethod
    def read(cls, file: str, flange: str | None = None) -> Self:
        """`flange` is a site or a body. By default it is the last of these on the last link."""
        path = user_path(file).absolute()
        with located(f"task.arm: {path}"):
            spec = _opened(path)
            strip(spec)
            drop_options(spec, str(path))
            model = _compiled(spec)
            chain, tool = _chain(model)
            body, pose = _flange(model, chain, tool, flange)
            efforts = np.array([effort_range(model, actuators_on(model, j), j) for j in chain])
            _remove_tool(spec, model, chain, tool, path)
        joints = tuple(model.joint(joint).name for joint in chain)
        usual = _USUAL_EFFORT * np.array([-1, 1])
        return cls(path, spec, joints, np.where(np.isinf(efforts), usual, efforts), body, pose)

    def copy_to(self, file: Path) -> Path:
        return copy_model(_opened(self.path), file)


def _opened(path: Path) -> mujoco.MjSpec:
    if not path.is_file():
        raise UserError("there is no such file. Give an arm's MJCF or URDF.")
    spec = load_model(path)
    spec.compiler.fusestatic = False
    find_meshes(spec, path, path.parent)
    for kind, parts in {"link": spec.bodies, "joint": spec.joints}.items():
        for index, part in enumerate(parts):
            part.name = part.name or f"{kind}_{index}"
    return spec


def _compiled(spec: mujoco.MjSpec) -> mujoco.MjModel:
    try:
        return spec.copy().compile()
    except ValueError as error:
        raise UserError(f"cannot load it: {error}") from error


def _chain(model: mujoco.MjModel) -> tuple[list[int], int]:
    """The joints that all the others hang from, and the body at which those others fork."""
    jointed = np.flatnonzero(model.body_jntnum).tolist()
    carrying = {body for link in jointed for body in lineage(model, link)[:-1]}
    lineages = [set(lineage(model, body)) for body in jointed if body not in carrying]
    shared = sorted(set.intersection(*lineages)) if lineages else []
    chain = np.flatnonzero(np.isin(model.jnt_bodyid, shared)).tolist()
    if not chain:
        raise UserError("it is not one arm: no chain of joints carries all that moves in it.")
    for joint in chain:
        if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_HINGE:
            raise UserError(f"the joint {model.joint(joint).name!r} must be a hinge.")
    return chain, shared[-1] if len(lineages) > 1 else 0


def _flange(
    model: mujoco.MjModel, chain: list[int], tool: int, name: str | None
) -> tuple[str, np.ndarray]:
    last = model.jnt_bodyid[chain[-1]]
    rigid = [body for body in range(model.nbody) if model.body_weldid[body] == last]
    kept = [body for body in rigid if body == last or tool not in lineage(model, body)]

    def on(body: int, pos: np.ndarray, quat: np.ndarray) -> tuple[str, np.ndarray]:
        return model.body(body).name, np.concatenate([pos, quat])

    places = {model.body(body).name: on(body, np.zeros(3), np.eye(4)[0]) for body in kept}
    for site in np.flatnonzero(np.isin(model.site_bodyid, kept)).tolist():
        place = on(model.site_bodyid[site], model.site_pos[site], model.site_quat[site])
        places.pop(model.site(site).name, None)
        places[model.site(site).name] = place
    if name is not None:
        if name not in places:
            raise UserError(unknown("site or body on the last link", name, filter(None, places)))
        return places[name]
    if tool and tool != last:
        return on(model.body_parentid[tool], model.body_pos[tool], model.body_quat[tool])
    return [*places.values()][-1]


def _remove_tool(
    spec: mujoco.MjSpec, model: mujoco.MjModel, chain: list[int], tool: int, path: Path
) -> None:
    """The hand takes the place of a gripper. The task has its own servos and its own floor."""
    last, removed = model.jnt_bodyid[chain[-1]], []
    if tool:
        fork = spec.body(model.body(tool).name)
        removed = [fork] if tool != last else [body for body in fork.bodies if _moves(body)]
        names = ", ".join(body.name for body in removed)
        notify_once(f"{path}: the hand takes the place of {names}, with all that is on it.")
    base = model.body(lineage(model, last)[0]).name
    beside = [body for body in spec.worldbody.bodies if body.name != base]
    if beside or spec.worldbody.geoms:
        notify_once(f"{path}: only {base} and what it carries are used, not the scene around it.")
    for part in (*spec.actuators, *removed, *beside):
        spec.delete(part)


def _moves(body: mujoco.MjsBody) -> bool:
    return bool(body.find_all("joint"))
