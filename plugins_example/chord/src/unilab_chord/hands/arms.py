"""An arm's model: its chain of hinges, and the flange that carries a hand."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import mujoco
import numpy as np

from unilab_chord.hands.repairs import compiled, drop_options, opened, repair_inertias, strip
from unilab_chord.hands.trees import common_ancestor, jointed_leaves, lineage
from unilab_chord.physics.actuators import effort_range, or_else
from unilab_core import UserError
from unilab_core.errors import located, notify_once, unknown
from unilab_core.files import user_path
from unilab_core.sim import actuators_on, copy_model

_USUAL_EFFORT = 100.0
"""N·m, for a joint whose model sets no limit."""
_ON_THE_AXIS = 0.005
_AT_ITS_ORIGIN = np.array([0, 0, 0, 1.0, 0, 0, 0])


class Flange(NamedTuple):
    name: str
    body: str
    """The body that carries the hand."""
    pose: np.ndarray
    """In that body's frame: a position, and a quaternion whose z axis points outwards, (7,)."""


@dataclass(frozen=True)
class ArmModel:
    path: Path
    spec: mujoco.MjSpec
    """Without its actuators, and without whatever it held beyond its flange."""
    joints: tuple[str, ...]
    """From the base outwards."""
    efforts: np.ndarray
    """The least and the most torque of each, in N·m, (joints, 2)."""
    flange: Flange
    geometry: np.ndarray
    """Each joint's place, axis and range, which tell this arm from another, (joints, 8)."""

    @classmethod
    def read(cls, file: str, flange_name: str | None = None) -> Self:
        """`flange_name` is a site's or a body's. The arm ends there."""
        path = user_path(file).absolute()
        with located(f"task.arm: {path}"):
            spec = _opened(path)
            strip(spec)
            drop_options(spec, str(path))
            model = compiled(spec)
            mujoco.mj_kinematics(model, data := mujoco.MjData(model))
            flange = _named(model, flange_name) if flange_name else _usual_flange(model, data)
            chain = _chain_to(model, flange)
            efforts = np.array([effort_range(model, actuators_on(model, j), j) for j in chain])
            _cut_down(spec, model, flange, path)
        return cls(
            path,
            spec,
            tuple(model.joint(joint).name for joint in chain),
            or_else(efforts, _USUAL_EFFORT),
            flange,
            np.hstack([data.xanchor[chain], data.xaxis[chain], model.jnt_range[chain]]),
        )

    def copy_to(self, file: Path) -> Path:
        return copy_model(_opened(self.path), file)


def _opened(path: Path) -> mujoco.MjSpec:
    spec = opened(path, path.parent)
    for kind, parts in {"link": spec.bodies, "joint": spec.joints}.items():
        for index, part in enumerate(parts):
            part.name = part.name or f"{kind}_{index}"
    if base := spec.worldbody.first_body():
        repair_inertias(spec, base.name, str(path))
    return spec


def _places(model: mujoco.MjModel, bodies: list[int]) -> list[Flange]:
    """The bodies themselves, and then their sites."""
    names = {body: model.body(body).name for body in bodies}
    places = [Flange(name, name, _AT_ITS_ORIGIN) for name in names.values()]
    for site in map(model.site, np.flatnonzero(np.isin(model.site_bodyid, bodies))):
        body = names[site.bodyid[0]]
        places.append(Flange(site.name or body, body, np.concatenate([site.pos, site.quat])))
    return places


def _named(model: mujoco.MjModel, name: str) -> Flange:
    places = {place.name: place for place in _places(model, list(range(1, model.nbody)))}
    if name not in places:
        raise UserError(unknown("site or body", name, places))
    return places[name]


def _usual_flange(model: mujoco.MjModel, data: mujoco.MjData) -> Flange:
    """Where a gripper stood, or else the outermost site or body on the last joint's axis."""
    leaves = jointed_leaves(model)
    fork = common_ancestor(model, leaves)
    if not (last := model.body_weldid[fork]):
        raise UserError("it is not one arm: no chain of joints carries all that moves in it.")
    if len(leaves) > 1 and fork != last:
        pose = np.concatenate([model.body_pos[fork], model.body_quat[fork]])
        return Flange(model.body(fork).name, model.body(model.body_parentid[fork]).name, pose)
    joint = model.body_jntadr[last] + model.body_jntnum[last] - 1

    def is_on_the_axis(place: Flange) -> bool:
        body = data.body(place.body)
        lever = body.xpos + body.xmat.reshape(3, 3) @ place.pose[:3] - data.xanchor[joint]
        return bool(np.linalg.norm(np.cross(lever, data.xaxis[joint])) < _ON_THE_AXIS)

    places = _places(model, np.flatnonzero(model.body_weldid == last).tolist())
    return next(filter(is_on_the_axis, reversed(places)), places[0])


def _chain_to(model: mujoco.MjModel, flange: Flange) -> list[int]:
    links = lineage(model, model.body(flange.body).id)
    if not (chain := np.flatnonzero(np.isin(model.jnt_bodyid, links)).tolist()):
        raise UserError(f"no joint moves {flange.name!r}.")
    on_joints = model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value
    coupled = {*model.eq_obj1id[on_joints], *model.eq_obj2id[on_joints]}
    for joint in chain:
        if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_HINGE or joint in coupled:
            name = model.joint(joint).name
            raise UserError(f"the joint {name!r} must be a hinge, and coupled to no other.")
    return chain


def _cut_down(spec: mujoco.MjSpec, model: mujoco.MjModel, flange: Flange, path: Path) -> None:
    """To the arm alone: the hand takes the place of a tool, and the task has its own floor."""
    links = lineage(model, model.body(flange.body).id)
    removed = []
    for body in range(1, model.nbody):
        if body not in links and model.body_parentid[body] in links:
            branch = spec.body(model.body(body).name)
            is_tool = model.body_parentid[body] == links[-1] and branch.find_all("geom")
            removed += [branch] if is_tool or branch.find_all("joint") else []
    if removed:
        names = ", ".join(body.name for body in removed)
        notify_once(f"{path}: the hand takes the place of {names}, with all that is on it.")
    base = model.body(links[0]).name
    beside = [body for body in spec.worldbody.bodies if body.name != base]
    if beside or spec.worldbody.geoms:
        notify_once(f"{path}: only {base} and what it carries are used, not the scene around it.")
    for part in (*spec.actuators, *removed, *beside):
        spec.delete(part)
