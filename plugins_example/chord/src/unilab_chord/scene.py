"""The scene: two hands, an object, its supports and the ground."""

import mujoco
import numpy as np

from unilab_chord.hands.anatomy import CONTACT_LINKS, both
from unilab_chord.reference.model import Reference, RigidObject, Support
from unilab_chord.surfaces import HULL_VERTICES, Surface, set_surface
from unilab_core.sim import ContactSensorCfg, EntityCfg, SceneCfg, SimCfg

SIM = SimCfg(dt=0.01, impratio=20, max_contacts=256, max_constraints=512)
SUBSTEPS = 5
STEP_DT = SIM.dt * SUBSTEPS
_HIDDEN_GROUP = 3


def build_scene(hands: mujoco.MjSpec, reference: Reference) -> SceneCfg:
    return SceneCfg(
        entities={
            "stage": EntityCfg(_stage(reference.supports)),
            "hands": EntityCfg(hands),
            "object": EntityCfg(_object(reference.object)),
        },
        sensors={"grasp": ContactSensorCfg("hands", both(*CONTACT_LINKS), other="object")},
    )


def _stage(supports: tuple[Support, ...]) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    ground = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    set_surface(ground, Surface.GROUND)
    for support in supports:
        geom = spec.worldbody.add_geom(pos=support.pos, quat=support.quat, rgba=[0.6, 0.5, 0.4, 1])
        if support.round:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_CYLINDER, [*support.half_size[1:], 0]
        else:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_BOX, support.half_size
        set_surface(geom, Surface.SUPPORT)
    return spec


def _object(item: RigidObject) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    body = spec.worldbody.add_body(name="object", mass=item.mass, ipos=item.com)
    body.explicitinertial = True
    body.fullinertia = item.inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    body.add_freejoint()
    visual = spec.add_mesh(
        name="visual", uservert=item.vertices.ravel(), userface=item.faces.astype(np.int32).ravel()
    )
    visual.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    mesh = mujoco.mjtGeom.mjGEOM_MESH
    body.add_geom(type=mesh, meshname="visual", contype=0, conaffinity=0, rgba=[0.9, 0.5, 0.2, 1])
    for index, hull in enumerate(item.hulls):
        spec.add_mesh(name=f"hull_{index}", uservert=hull.ravel(), maxhullvert=HULL_VERTICES)
        geom = body.add_geom(type=mesh, meshname=f"hull_{index}", group=_HIDDEN_GROUP)
        set_surface(geom, Surface.OBJECT)
    return spec
