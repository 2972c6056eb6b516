"""Takes a vendor's floor out of a robot's model, where it would cut through the task's terrain."""

import mujoco

from unilab_core.errors import notify_once


def without_scenery(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """The same spec, with a notice of all that went."""
    scenery = list(spec.worldbody.geoms)
    # Without a free joint, as in a URDF, the robot's own base is still fixed to the world.
    if any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints):
        fixed = [body for body in spec.worldbody.bodies if not body.find_all("joint")]
        scenery += [geom for body in fixed for geom in body.find_all("geom")]
    if not scenery:
        return spec
    names = ", ".join(geom.name or "an unnamed geom" for geom in scenery)
    referring = _referring_to(spec, {geom.name for geom in scenery if geom.name})
    for part in (*referring, *scenery):
        spec.delete(part)
    lost = len(referring)
    notify_once(
        f"The task's terrain takes the place of the model's own ground: {names}."
        + (f" So go the {lost} contact pair(s) and sensor(s) that name it." if lost else "")
    )
    return spec


def _referring_to(spec: mujoco.MjSpec, geoms: set[str]) -> list[mujoco.MjsPair | mujoco.MjsSensor]:
    def is_one(kind: mujoco.mjtObj, name: str) -> bool:
        return kind == mujoco.mjtObj.mjOBJ_GEOM and name in geoms

    return [
        *(pair for pair in spec.pairs if {pair.geomname1, pair.geomname2} & geoms),
        *(s for s in spec.sensors if is_one(s.objtype, s.objname) or is_one(s.reftype, s.refname)),
    ]
