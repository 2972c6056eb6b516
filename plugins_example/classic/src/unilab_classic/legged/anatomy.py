"""What the task needs to know of a robot, measured from its model in the standing pose."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import mujoco
import numpy as np

from unilab_classic.legged.description import LeggedRobot
from unilab_core import UserError
from unilab_core.sim import EntityCfg, Scene, SceneCfg, Servo, SimCfg, load_model
from unilab_core.terminal import notify

_PHYSICS_DT = 0.005
_ACTION_SCALE = 0.5


@dataclass(frozen=True)
class Anatomy:
    entity: EntityCfg
    sim: SimCfg
    """The model's own options, at the task's rate."""
    base: str
    feet: list[str]
    legs: list[str]
    """The geoms that collide, other than the feet. The base's count only if there are no others."""
    feet_from_base: np.ndarray
    """In metres, (feet, 3)."""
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
        spec = _without_scenery(load_model(source))
        entity = EntityCfg(
            spec,
            keyframe=robot.keyframe,
            joint_pos=robot.joint_pos,
            floating=not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints),
            servos={joints: Servo(**dict(gains)) for joints, gains in robot.gains.items()},
        )
        # Servos' damping is stable at this step only if it is integrated implicitly.
        sim = SimCfg.from_model(spec, dt=_PHYSICS_DT, integrator="implicitfast")
        with closing(Scene(SceneCfg({"robot": entity}), sim, threads=1)) as scene:
            return cls._measured(robot, entity, sim, scene)

    @classmethod
    def _measured(cls, robot: LeggedRobot, entity: EntityCfg, sim: SimCfg, scene: Scene) -> Self:
        parts, model = scene["robot"], scene.model
        data = mujoco.MjData(model)
        data.qpos = scene.state.qpos[0].numpy()
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)

        base = parts.bodies(robot.base).ids[0]
        if model.body_parentid[base] != 0:
            root = model.body(model.body_rootid[base]).name.removeprefix("robot/")
            raise UserError(
                f"The robot's base must be its free body, {root!r}, not {robot.base!r}."
            )
        geoms = {name: model.geom(f"robot/{name}") for name in parts.geoms().names}
        feet = list(parts.geoms(robot.feet).names)
        if len(feet) < 2:
            raise UserError(
                f"A robot needs at least two feet, and has: {', '.join(feet) or 'none'}."
            )
        solid = [name for name, geom in geoms.items() if geom.contype or geom.conaffinity]
        if hollow := [foot for foot in feet if foot not in solid]:
            raise UserError(
                f"The feet {', '.join(hollow)} have contype and conaffinity 0, so they would fall "
                "through the terrain. A <pair> with the model's own floor does not carry over."
            )
        others = [name for name in solid if name not in feet]
        legs = [name for name in others if geoms[name].bodyid != base] or others

        from_base = data.geom_xpos[[geoms[foot].id for foot in feet]] - data.xpos[base]
        foot_radius = max(_reach_below(model, data, geoms[foot].id) for foot in feet)
        standing = foot_radius - float(from_base[:, 2].min())
        ahead, to_the_left, _ = (from_base - from_base.mean(0)).T > 0
        swings_first = to_the_left == ahead if len(feet) > 2 else to_the_left

        joints = parts.joints()
        scales = dict.fromkeys(joints.names, _ACTION_SCALE)
        for pattern, scale in robot.action_scale.items():
            scales |= dict.fromkeys(parts.joints(pattern).names, scale)
        jacobians = [_jacobian(model, data, geoms[foot].id, joints.ids) for foot in feet]
        return cls(
            entity=entity,
            sim=sim,
            base=robot.base,
            feet=feet,
            legs=legs,
            feet_from_base=from_base,
            joints_per_metre=np.linalg.pinv(np.concatenate(jacobians), rcond=0.02),
            action_scale=list(scales.values()),
            foot_radius=foot_radius,
            height=robot.height or standing,
            lift_to_stand=standing - float(data.xpos[base, 2]),
            stride_seconds=robot.stride_seconds,
            swing_offsets=[0.0 if first else 0.5 for first in swings_first],
        )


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


def _without_scenery(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """A vendor's `scene.xml` has a floor, which would cut through the task's terrain."""
    if scenery := list(spec.worldbody.geoms):
        names = ", ".join(geom.name or "an unnamed geom" for geom in scenery)
        notify(f"The task's terrain takes the place of the model's own ground: {names}.")
        for geom in scenery:
            spec.delete(geom)
    return spec
