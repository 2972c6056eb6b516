"""The scene: hands, objects, their supports and the ground."""

from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np

from unilab_chord.hands.rig import Rig
from unilab_chord.physics.surfaces import Collisions, Surface
from unilab_chord.reference import DEFAULT_FRICTION, Reference, RigidBody, Support
from unilab_core.sim import (
    ContactSensorCfg,
    EntityCfg,
    PenetrationSensorCfg,
    SceneCfg,
    Servo,
    SimCfg,
)

SIM = SimCfg(dt=0.01, impratio=20, max_contacts=256, max_constraints=512)
SUBSTEPS = 5
STEP_DT = SIM.dt * SUBSTEPS
HINGE = "hinge"
HINGE_ARMATURE = 0.01
"""In kg·m². Without it, MuJoCo's dry friction lets a light lid creep."""

PENETRATION = PenetrationSensorCfg("hands", others=["stage"])
"""Of the robot, into itself, the supports and the ground."""

_HINGE_SERVO = Servo(kp=50.0, kd=2.0, effort_limit=50.0)
_HIDDEN_GROUP = 3
_COLOURS = ([0.9, 0.5, 0.2, 1], [0.25, 0.6, 0.55, 1], [0.55, 0.4, 0.75, 1])


def body_name(index: int) -> str:
    """Of an object's body, and of its free joint if it has one."""
    return f"body_{index}"


def build_scene(
    rig: Rig, references: Sequence[Reference], assisted: bool, detailed: bool = True
) -> SceneCfg:
    """Each reference's supports are a variant of the stage, and each set of objects one of theirs.

    `assisted` gives a hinge the servo of its virtual controller. Unless `detailed`, objects are
    drawn as their convex pieces, which takes a fraction of the memory.
    """
    first, many = references[0], len(references) > 1
    stages: list[mujoco.MjSpec] = []
    objects: list[mujoco.MjSpec] = []
    for reference, kind in zip(references, object_variants(references), strict=True):
        stages.append(mujoco.MjSpec())
        add_stage(stages[-1], reference.supports, rig.collisions, on_a_body=many)
        if kind == len(objects):
            objects.append(mujoco.MjSpec())
            placed = replace(reference, motion=first.motion)
            add_objects(objects[-1], placed, rig.collisions, detailed)
    servos = {HINGE: _HINGE_SERVO} if assisted and first.hinge else {}
    return SceneCfg(
        entities={
            "stage": EntityCfg(stages[0], variants=stages[1:]),
            "hands": EntityCfg(rig.mjspec),
            "objects": EntityCfg(objects[0], servos=servos, variants=objects[1:]),
        },
        sensors={"grasp": ContactSensorCfg("hands", rig.contact_links, other="objects")},
    )


def object_variants(references: Sequence[Reference]) -> list[int]:
    """For each reference, which of the distinct sets of objects it has, counted as they appear."""
    seen: dict[bytes, int] = {}

    def contents(reference: Reference) -> bytes:
        numbers = [
            n for b in reference.bodies for n in (b.mass, b.friction, b.com, b.inertia, *b.hulls)
        ]
        numbers += vars(reference.hinge).values() if reference.hinge else []
        return b"".join(np.asarray(each).tobytes() for each in numbers)

    return [seen.setdefault(contents(reference), len(seen)) for reference in references]


def compile_alone(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """With the task's solver settings, for stepping outside an environment."""
    option = spec.option
    option.timestep, option.impratio = SIM.dt, SIM.impratio
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    return spec.compile()


def object_qpos(reference: Reference) -> np.ndarray:
    """The coordinates of the joints that `add_objects` makes, in their order, (T, ·)."""
    motion = reference.motion
    roots = np.concatenate([motion.object_pos, motion.object_quat], -1)[:, : reference.roots]
    return np.hstack([roots.reshape(len(motion), -1), motion.hinge_pos])


def add_objects(
    spec: mujoco.MjSpec, reference: Reference, collisions: Collisions, detailed: bool = True
) -> None:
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
        _give_shape(spec, body, item, _COLOURS[index % len(_COLOURS)], collisions, detailed)


def _give_shape(
    spec: mujoco.MjSpec,
    body: mujoco.MjsBody,
    item: RigidBody,
    rgba: list[float],
    collisions: Collisions,
    detailed: bool,
) -> None:
    body.explicitinertial, body.mass, body.ipos = True, item.mass, item.com
    body.fullinertia = item.inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    faces, kind = item.faces.astype(np.int32).ravel(), mujoco.mjtGeom.mjGEOM_MESH
    if detailed:
        visual = spec.add_mesh(name=body.name, uservert=item.vertices.ravel(), userface=faces)
        visual.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        body.add_geom(type=kind, meshname=visual.name, contype=0, conaffinity=0, rgba=rgba)
    for index, hull in enumerate(item.hulls):
        mesh = spec.add_mesh(name=f"{body.name}_hull_{index}", uservert=hull.ravel())
        collisions.limit_object_hull(mesh)
        geom = body.add_geom(
            type=kind, meshname=mesh.name, group=_HIDDEN_GROUP * detailed, rgba=rgba
        )
        collisions.set_surface(geom, Surface.OBJECT)
        # Between geoms of equal priority, MuJoCo takes the larger friction.
        geom.friction[0], geom.priority = item.friction, int(item.friction != DEFAULT_FRICTION)


def add_stage(
    spec: mujoco.MjSpec,
    supports: tuple[Support, ...],
    collisions: Collisions,
    on_a_body: bool = False,
) -> None:
    """Only supports that are `on_a_body` of their own can differ between worlds."""
    ground = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    collisions.set_surface(ground, Surface.GROUND)
    holder = spec.worldbody.add_body(name="supports") if on_a_body else spec.worldbody
    for support in supports:
        geom = holder.add_geom(pos=support.pos, quat=support.quat, rgba=[0.6, 0.5, 0.4, 1])
        if support.round:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_CYLINDER, [*support.half_size[1:], 0]
        else:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_BOX, support.half_size
        collisions.set_surface(geom, Surface.SUPPORT)
