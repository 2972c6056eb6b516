"""Builds a reference's objects and supports in MuJoCo, and decides what collides with what."""

from dataclasses import dataclass
from enum import IntFlag

import mujoco
import numpy as np

from unilab_chord.scene.reference import DEFAULT_FRICTION, Motion, Reference, RigidBody, Support
from unilab_core.sim import SimCfg

SIM = SimCfg(dt=0.01, impratio=20, max_contacts=256, max_constraints=512)
SUBSTEPS = 5
STEP_DT = SIM.dt * SUBSTEPS
HINGE = "hinge"
HINGE_ARMATURE = 0.01
"""The hinge's armature, in kg·m². Without one, MuJoCo's dry friction lets a light lid creep."""

_HIDDEN_GROUP = 3
_COLORS = ([0.9, 0.5, 0.2, 1], [0.25, 0.6, 0.55, 1], [0.55, 0.4, 0.75, 1])
_DROP_TEST_STEPS, _MAX_DROP = 3, 0.02
"""A supported body drops by less than these metres in these steps. A free one falls by 11 cm."""
_NEARLY_TOUCHING = 0.004


class CollisionGroup(IntFlag):
    """The bits of MuJoCo's `contype` and `conaffinity`."""

    RIGHT_HAND = 1
    LEFT_HAND = 2
    OBJECT = 4
    SUPPORT = 8
    GROUND = 16
    RIGHT_ARM = 32
    LEFT_ARM = 64
    HANDS = RIGHT_HAND | LEFT_HAND
    ARMS = RIGHT_ARM | LEFT_ARM


_RIGHT = CollisionGroup.RIGHT_HAND | CollisionGroup.RIGHT_ARM
_LEFT = CollisionGroup.LEFT_HAND | CollisionGroup.LEFT_ARM
_SAME_SIDE = {group: side for side in (_RIGHT, _LEFT) for group in side}
_COLLIDES_WITH = {
    CollisionGroup.RIGHT_HAND: CollisionGroup.LEFT_HAND,
    CollisionGroup.LEFT_HAND: CollisionGroup.RIGHT_HAND,
    CollisionGroup.OBJECT: CollisionGroup.HANDS | CollisionGroup.OBJECT,
    CollisionGroup.SUPPORT: CollisionGroup.OBJECT,
    CollisionGroup.GROUND: CollisionGroup.HANDS | CollisionGroup.OBJECT,
    CollisionGroup.RIGHT_ARM: _LEFT | CollisionGroup.OBJECT | CollisionGroup.GROUND,
    CollisionGroup.LEFT_ARM: _RIGHT | CollisionGroup.OBJECT | CollisionGroup.GROUND,
}


@dataclass(frozen=True)
class Collisions:
    """The settings of collision filtering and of convex hulls."""

    self_collision: bool = False
    """Whether the links of a hand, and of its arm, collide with each other."""
    hull_vertices: int | None = 32
    """The most vertices that a mesh's hull keeps. None keeps them all."""
    solid_supports: bool = False
    """Whether supports stop hands and arms. In the published task they hold only the objects."""
    exact_object_hulls: bool = False
    """Whether objects keep every vertex, since a limit can cut off the face that one rests on."""

    def configure(self, geom: mujoco.MjsGeom, group: CollisionGroup) -> None:
        """Give a geom its collision filter and the task's contact parameters."""
        affinity = _COLLIDES_WITH[group]
        if self.self_collision and group in _SAME_SIDE:
            affinity |= _SAME_SIDE[group]
        if self.solid_supports and group is CollisionGroup.SUPPORT:
            affinity |= CollisionGroup.HANDS | CollisionGroup.ARMS
        geom.contype, geom.conaffinity = int(group), int(affinity)
        geom.condim, geom.friction = 3, [DEFAULT_FRICTION, 0.005, 1e-4]
        geom.solref = [0.02, 1.0 if group is CollisionGroup.GROUND else 1.581]

    def limit_hull(self, mesh: mujoco.MjsMesh) -> None:
        mesh.maxhullvert = self.hull_vertices or -1


def body_name(index: int) -> str:
    """Return the name of an object's body, which its free joint shares."""
    return f"body_{index}"


def add_objects(
    spec: mujoco.MjSpec, reference: Reference, collisions: Collisions, visual_meshes: bool = True
) -> None:
    """Add the bodies. Without `visual_meshes` they are drawn as their hulls, to save memory."""
    spec.compiler.degree, hinge = False, reference.hinge
    for index, item in enumerate(reference.bodies):
        name = body_name(index)
        if index < reference.roots:
            body = spec.worldbody.add_body(name=name, pos=reference.motion.object_pos[0, index])
            body.add_freejoint(name=name)
        elif hinge:
            body = spec.body(body_name(0)).add_body(name=name, pos=hinge.pos, quat=hinge.quat)
            body.add_joint(
                name=HINGE,
                axis=hinge.axis,
                range=hinge.limits,
                armature=HINGE_ARMATURE,
                frictionloss=hinge.friction,
                damping=hinge.damping,
            )
        body.explicitinertial, body.mass, body.ipos = True, item.mass, item.com
        body.fullinertia = item.inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        _add_geoms(spec, body, item, _COLORS[index % len(_COLORS)], collisions, visual_meshes)


def _add_geoms(
    spec: mujoco.MjSpec,
    body: mujoco.MjsBody,
    item: RigidBody,
    rgba: list[float],
    collisions: Collisions,
    visual_mesh: bool,
) -> None:
    kind, group = mujoco.mjtGeom.mjGEOM_MESH, _HIDDEN_GROUP if visual_mesh else 0
    if visual_mesh:
        faces = item.faces.astype(np.int32).ravel()
        visual = spec.add_mesh(name=body.name, uservert=item.vertices.ravel(), userface=faces)
        visual.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        body.add_geom(type=kind, meshname=visual.name, contype=0, conaffinity=0, rgba=rgba)
    for index, hull in enumerate(item.hulls):
        mesh = spec.add_mesh(name=f"{body.name}_hull_{index}", uservert=hull.ravel())
        if not collisions.exact_object_hulls:
            collisions.limit_hull(mesh)
        geom = body.add_geom(type=kind, meshname=mesh.name, group=group, rgba=rgba)
        collisions.configure(geom, CollisionGroup.OBJECT)
        # Between geoms of equal priority, MuJoCo takes the larger friction.
        geom.friction[0], geom.priority = item.friction, int(item.friction != DEFAULT_FRICTION)


def add_stage(
    spec: mujoco.MjSpec,
    supports: tuple[Support, ...],
    collisions: Collisions,
    on_own_body: bool = False,
) -> None:
    """Add the ground and the supports, which can differ between envs only `on_own_body`."""
    ground = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    collisions.configure(ground, CollisionGroup.GROUND)
    parent = spec.worldbody.add_body(name="supports") if on_own_body else spec.worldbody
    for support in supports:
        geom = parent.add_geom(pos=support.pos, quat=support.quat, rgba=[0.6, 0.5, 0.4, 1])
        if support.round:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_CYLINDER, [*support.half_size[1:], 0]
        else:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_BOX, support.half_size
        collisions.configure(geom, CollisionGroup.SUPPORT)


def compile_standalone(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile a model with the task's solver settings, to be stepped outside an environment."""
    option = spec.option
    option.timestep, option.impratio = SIM.dt, SIM.impratio
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    return spec.compile()


def pose_objects(data: mujoco.MjData, motion: Motion, frame: int) -> None:
    """Write one frame's coordinates into the joints that `add_objects` made."""
    hinges = motion.hinge_pos.shape[1]
    for root in range(motion.object_pos.shape[1] - hinges):
        pose = motion.object_pos[frame, root], motion.object_quat[frame, root]
        data.joint(body_name(root)).qpos = np.concatenate(pose)
    if hinges:
        data.joint(HINGE).qpos = motion.hinge_pos[frame]


class PassiveObjects:
    """A simulation of what a reference's objects do with no hand on them."""

    def __init__(self, reference: Reference, collisions: Collisions) -> None:
        spec = mujoco.MjSpec()
        add_objects(spec, reference, collisions, visual_meshes=False)
        add_stage(spec, reference.supports, collisions)
        self._model, self._reference = compile_standalone(spec), reference
        self._data = mujoco.MjData(self._model)

    def release(self, frame: int, steps: int) -> np.ndarray:
        """Return the bodies' poses, (B, 7), some control steps after their release in `frame`."""
        data = self._reset_to(frame)
        mujoco.mj_step(self._model, data, steps * SUBSTEPS)
        mujoco.mj_kinematics(self._model, data)
        return np.hstack([data.xpos[1:], data.xquat[1:]])

    def supported(self, frame: int) -> np.ndarray:
        """Return whether each body would stay up if it were released in `frame`, (B,)."""
        heights = self._reset_to(frame).xipos[1:, 2].copy()
        self.release(frame, _DROP_TEST_STEPS)
        return heights - self._data.xipos[1:, 2] < _MAX_DROP

    def touching_stage(self, frame: int) -> np.ndarray:
        """Return whether each body is on a support or the ground in `frame`, or nearly, (B,)."""
        data = self._reset_to(frame)
        for root in range(self._reference.roots):
            data.qpos[7 * root + 2] -= _NEARLY_TOUCHING
        mujoco.mj_kinematics(self._model, data)
        mujoco.mj_collision(self._model, data)
        bodies = self._model.geom_bodyid[data.contact.geom]
        return np.isin(np.arange(1, self._model.nbody), bodies[(bodies == 0).any(1)])

    def stage_penetration(self, frame: int) -> np.ndarray:
        """Return how deep each free body, with any lid, is in a support, in metres, (roots,)."""
        data, depths = self._reset_to(frame), np.zeros(1 + self._model.nbody)
        mujoco.mj_collision(self._model, data)
        trees = self._model.body_rootid[self._model.geom_bodyid[data.contact.geom]]
        on_stage = (trees == 0).any(1)
        np.maximum.at(depths, trees[on_stage].max(1), -data.contact.dist[on_stage])
        return depths[1 : 1 + self._reference.roots]

    def _reset_to(self, frame: int) -> mujoco.MjData:
        mujoco.mj_resetData(self._model, self._data)
        pose_objects(self._data, self._reference.motion, frame)
        mujoco.mj_kinematics(self._model, self._data)
        return self._data
