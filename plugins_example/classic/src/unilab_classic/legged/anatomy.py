"""What the task needs to know of a robot, measured from its model in the standing pose."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import mujoco
import numpy as np

from unilab_classic.legged.description import LeggedRobot
from unilab_core import UserError
from unilab_core.robots import check_drives
from unilab_core.sim import Entity, EntityCfg, Scene, SceneCfg, SimCfg

_PHYSICS_DT = 0.005
_SOLE_DEPTH = 0.01


@dataclass(frozen=True)
class Anatomy:
    entity: EntityCfg
    sim: SimCfg
    """The model's own options, at the task's rate."""
    base: str
    """The heaviest of the bodies that are fixed to the free one, which may itself be a dummy."""
    hull: list[str]
    """Those of them that can touch the ground."""
    feet: list[str]
    """Geoms. A foot may have several."""
    feet_have_priority: bool
    legs: list[str]
    """The geoms that collide, other than the feet. The base's count only if there are no others."""
    feet_from_base: np.ndarray
    """In metres, with x ahead and z up, (feet, 3)."""
    joints_per_metre: np.ndarray
    """From small moves of the feet under a still base to the joints', (joints, feet × 3)."""
    action_scale: list[float]
    foot_radius: float
    """How far a standing foot's centre is above the ground, in metres."""
    height: float
    """The base's in walking, in metres."""
    lift_to_stand: float
    """What must be added to the default height for the feet to rest on the ground, in metres."""
    stride_seconds: float
    swing_offsets: list[float]
    """When each foot's swing begins, as a share of the stride."""

    @classmethod
    def of(cls, robot: LeggedRobot, source: Path | str) -> Self:
        entity = robot.entity(source)
        # Servos' damping is stable at this step only if it is integrated implicitly.
        sim = SimCfg.from_model(entity.model, dt=_PHYSICS_DT, integrator="implicitfast")
        with closing(Scene(SceneCfg({"robot": entity}), sim, threads=1)) as scene:
            return cls._measured(robot, entity, sim, scene)

    @classmethod
    def _measured(cls, robot: LeggedRobot, entity: EntityCfg, sim: SimCfg, scene: Scene) -> Self:
        parts, model = scene["robot"], scene.model
        data = mujoco.MjData(model)
        data.qpos = scene.state.qpos[0].numpy()
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)

        base, joints = _free_body(model, parts, robot.base), parts.joints()
        fixed_to_base = [body for body in parts.bodies().ids if model.body_weldid[body] == base]
        check_drives(model, joints)
        geoms = {name: model.geom(f"robot/{name}") for name in parts.geoms().names}
        # The terrain's contype and conaffinity are 1.
        solid = {name: g for name, g in geoms.items() if (g.contype[0] | g.conaffinity[0]) & 1}
        feet = _feet(model, data, parts, robot.feet, solid)
        others = [name for name in solid if name not in feet]
        legs = [name for name in others if solid[name].bodyid[0] not in fixed_to_base] or others
        solid_bodies = {geom.bodyid[0] for geom in solid.values()}

        to_heading = _to_heading(data.xmat[base].reshape(3, 3))
        foot_ids = [solid[foot].id for foot in feet]
        from_base = (data.geom_xpos[foot_ids] - data.xpos[base]) @ to_heading.T
        foot_radius = max(_reach_below(model, data, foot) for foot in foot_ids)
        standing = foot_radius - float(from_base[:, 2].min())

        jacobians = [to_heading @ _jacobian(model, data, foot, joints.ids) for foot in foot_ids]
        return cls(
            entity=entity,
            sim=sim,
            base=_name(model, max(fixed_to_base, key=lambda body: model.body_mass[body])),
            hull=[_name(model, body) for body in fixed_to_base if body in solid_bodies],
            feet=feet,
            feet_have_priority=bool((model.geom_priority[foot_ids] > 0).all()),
            legs=legs,
            feet_from_base=from_base,
            joints_per_metre=np.linalg.pinv(np.concatenate(jacobians), rcond=0.02),
            action_scale=robot.action_scales(parts),
            foot_radius=foot_radius,
            height=robot.height or standing,
            lift_to_stand=standing - float(data.xpos[base, 2]),
            stride_seconds=robot.stride_seconds,
            swing_offsets=_swing_offsets(from_base, model.body_weldid[model.geom_bodyid[foot_ids]]),
        )


def _name(model: mujoco.MjModel, body: int) -> str:
    return model.body(body).name.removeprefix("robot/")


def _free_body(model: mujoco.MjModel, parts: Entity, base: str) -> int:
    body = parts.bodies(base).ids[0]
    root = int(model.body_rootid[body])
    if model.body_weldid[body] != root:
        raise UserError(
            f"The robot's base must be its free body, {_name(model, root)!r}, or be fixed to it. "
            f"{base!r} is not."
        )
    return root


def _feet(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    parts: Entity,
    patterns: Sequence[str],
    solid: Mapping[str, Any],
) -> list[str]:
    """The geoms that each pattern names or, failing that, the soles of the bodies that it names."""
    feet: dict[str, None] = {}
    for pattern in patterns:
        names_geoms = any(fnmatchcase(name, pattern) for name in parts.geoms().names)
        of_bodies = [n for n, g in solid.items() if fnmatchcase(_name(model, g.bodyid[0]), pattern)]
        if of_bodies and not names_geoms:
            feet |= dict.fromkeys(_soles(model, data, {name: solid[name] for name in of_bodies}))
        else:
            feet |= dict.fromkeys(parts.geoms(pattern).names)
    if hollow := [foot for foot in feet if foot not in solid]:
        raise UserError(
            f"The feet {', '.join(hollow)} would fall through the terrain: they need a contype or "
            "conaffinity of 1. A <pair> with the model's own floor does not carry over."
        )
    if len({model.body_weldid[solid[foot].bodyid[0]] for foot in feet}) < 2:
        raise UserError(
            f"A robot needs at least two separate feet, and has: {', '.join(feet) or 'none'}."
        )
    return list(feet)


def _soles(model: mujoco.MjModel, data: mujoco.MjData, geoms: Mapping[str, Any]) -> list[str]:
    """Those that reach as low as any of their body's. The rest of a shank is no foot."""
    ids = [geom.id for geom in geoms.values()]
    bottoms = np.array([data.geom_xpos[g, 2] - _reach_below(model, data, g) for g in ids])
    bodies = model.geom_bodyid[ids]
    return [
        name
        for name, bottom, body in zip(geoms, bottoms, bodies, strict=True)
        if bottom < bottoms[bodies == body].min() + _SOLE_DEPTH
    ]


def _jacobian(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int, joints: list[int]
) -> np.ndarray:
    of_all_joints = np.zeros((3, model.nv))
    mujoco.mj_jacGeom(model, data, of_all_joints, None, geom)
    return of_all_joints[:, model.jnt_dofadr[joints]]


def _reach_below(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """From a geom's centre down to its lowest point, or to that of the box around it."""
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE:
        return float(model.geom_size[geom, 0])
    up = data.geom_xmat[geom].reshape(3, 3)[2]
    centre, half_sizes = model.geom_aabb[geom].reshape(2, 3)
    return float(abs(up) @ half_sizes - up @ centre)


def _to_heading(base_rotation: np.ndarray) -> np.ndarray:
    """The rotation about z from the world's frame to the one in which the base faces along x."""
    yaw = np.arctan2(base_rotation[1, 0], base_rotation[0, 0])
    return np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])


def _swing_offsets(from_base: np.ndarray, links: np.ndarray) -> list[float]:
    """Geoms that have one link, such as a heel and a toe, swing together."""
    centres = np.stack([from_base[links == link].mean(0) for link in links])
    ahead, to_the_left, _ = (centres - centres.mean(0)).T > 0
    swings_first = to_the_left == ahead if len(set(links)) > 2 else to_the_left
    return [0.0 if first else 0.5 for first in swings_first]
