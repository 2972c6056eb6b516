"""The scene: hands, objects, their supports and the ground."""

import mujoco
import numpy as np

from unilab_chord.hands.rig import Rig
from unilab_chord.physics.surfaces import Collisions, Surface
from unilab_chord.reference import Reference, RigidBody, Support
from unilab_core.sim import ContactSensorCfg, EntityCfg, SceneCfg, Servo, SimCfg

SIM = SimCfg(dt=0.01, impratio=20, max_contacts=256, max_constraints=512)
SUBSTEPS = 5
STEP_DT = SIM.dt * SUBSTEPS
HINGE = "hinge"

_HINGE_SERVO = Servo(kp=50.0, kd=2.0, effort_limit=50.0)
_HIDDEN_GROUP = 3
_COLOURS = ([0.9, 0.5, 0.2, 1], [0.25, 0.6, 0.55, 1], [0.55, 0.4, 0.75, 1])


def body_name(index: int) -> str:
    """Of an object's body, and of its free joint if it has one."""
    return f"body_{index}"


def build_scene(rig: Rig, reference: Reference, assisted: bool) -> SceneCfg:
    """`assisted` gives a hinge the servo of its virtual controller."""
    servos = {HINGE: _HINGE_SERVO} if assisted and reference.hinge else {}
    stage, objects = mujoco.MjSpec(), mujoco.MjSpec()
    add_stage(stage, reference.supports, rig.collisions)
    add_objects(objects, reference, rig.collisions)
    return SceneCfg(
        entities={
            "stage": EntityCfg(stage),
            "hands": EntityCfg(rig.mjspec),
            "objects": EntityCfg(objects, servos=servos),
        },
        sensors={"grasp": ContactSensorCfg("hands", rig.contact_links, other="objects")},
    )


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


def add_objects(spec: mujoco.MjSpec, reference: Reference, collisions: Collisions) -> None:
    spec.compiler.degree, hinge = False, reference.hinge
    for index, item in enumerate(reference.bodies):
        name = body_name(index)
        if index < reference.roots:
            body = spec.worldbody.add_body(name=name, pos=reference.motion.object_pos[0, index])
            body.add_freejoint(name=name)
        elif hinge:
            body = spec.body(body_name(0)).add_body(name=name, pos=hinge.pos, quat=hinge.quat)
            body.add_joint(
                name=HINGE, axis=hinge.axis, range=hinge.limits, armature=0.01, frictionloss=0.1
            )
        _give_shape(spec, body, item, _COLOURS[index % len(_COLOURS)], collisions)


def _give_shape(
    spec: mujoco.MjSpec,
    body: mujoco.MjsBody,
    item: RigidBody,
    rgba: list[float],
    collisions: Collisions,
) -> None:
    body.explicitinertial, body.mass, body.ipos = True, item.mass, item.com
    body.fullinertia = item.inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    faces, kind = item.faces.astype(np.int32).ravel(), mujoco.mjtGeom.mjGEOM_MESH
    visual = spec.add_mesh(name=body.name, uservert=item.vertices.ravel(), userface=faces)
    visual.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    body.add_geom(type=kind, meshname=visual.name, contype=0, conaffinity=0, rgba=rgba)
    for index, hull in enumerate(item.hulls):
        mesh = spec.add_mesh(name=f"{body.name}_hull_{index}", uservert=hull.ravel())
        collisions.limit_object_hull(mesh)
        geom = body.add_geom(type=kind, meshname=mesh.name, group=_HIDDEN_GROUP)
        collisions.set_surface(geom, Surface.OBJECT)


def add_stage(spec: mujoco.MjSpec, supports: tuple[Support, ...], collisions: Collisions) -> None:
    ground = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    collisions.set_surface(ground, Surface.GROUND)
    for support in supports:
        geom = spec.worldbody.add_geom(pos=support.pos, quat=support.quat, rgba=[0.6, 0.5, 0.4, 1])
        if support.round:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_CYLINDER, [*support.half_size[1:], 0]
        else:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_BOX, support.half_size
        collisions.set_surface(geom, Surface.SUPPORT)
