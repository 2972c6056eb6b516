"""What a model has only one of, and so a scene's entities must share."""

import mujoco
import numpy as np

_USER_DATA = {
    "nuser_body": "bodies",
    "nuser_jnt": "joints",
    "nuser_geom": "geoms",
    "nuser_site": "sites",
    "nuser_cam": "cameras",
    "nuser_tendon": "tendons",
    "nuser_actuator": "actuators",
    "nuser_sensor": "sensors",
}
_SIZES = ("nkey", "nuserdata", *_USER_DATA)
_CAPACITIES = ("memory", "nstack", "njmax", "nconmax", "nemax")
_STATISTICS = ("meaninertia", "meanmass", "meansize", "extent", "center")
_VISUAL_PARTS = [name for name in dir(mujoco.MjsAuthored) if name.startswith("visual_")]


def share_global_settings(world: mujoco.MjSpec, children: list[mujoco.MjSpec]) -> None:
    """Attaching drops these, so the world takes them over: the largest size, else the first."""
    for size in _SIZES:
        setattr(world, size, max(getattr(spec, size) for spec in (world, *children)))
    for size, kind in _USER_DATA.items():
        # A size that one model states must leave room for what another gives without one.
        if getattr(world, size) >= 0:
            lengths = [len(part.userdata) for child in children for part in getattr(child, kind)]
            setattr(world, size, max([getattr(world, size), *lengths]))
    for child in reversed(children):
        if any(getattr(child.authored, part) for part in _VISUAL_PARTS):
            world.visual = child.visual
        for statistic in _STATISTICS:
            if not np.isnan(value := getattr(child.stat, statistic)).any():
                setattr(world.stat, statistic, value)
    for child in children:
        for shared in ("option", "visual", *_SIZES, *_CAPACITIES):
            setattr(child, shared, getattr(world, shared))
