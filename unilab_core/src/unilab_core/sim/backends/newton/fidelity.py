"""Compares the model that Newton's solver runs with the one that MuJoCo compiled."""

from typing import Any

import mujoco
import numpy as np

from unilab_core.errors import UserError
from unilab_core.sim.model.notices import announce
from unilab_core.sim.model.options import read_option

_PASSED_APART = ("dt", "gravity")
_FLAGS_BUILT_IN = {"filterparent", "gravity"}
"""Newton puts these into its own model, so its solver's flags do not tell."""
_COUNTS = {
    "nactuator": "actuators",
    "nu": "actuators of several inputs, such as <pid>",
    "na": "actuator dynamics",
    "ntendon": "tendons",
    "neq": "equality constraints",
    "npair": "contact pairs",
    "nflex": "flexes",
}
_VALUES = {
    "body": "mass gravcomp",
    "jnt": "stiffness stiffnesspoly margin",
    "dof": "armature damping dampingpoly frictionloss",
    "geom": "friction condim priority margin gap solref solimp adhesion surfacevel",
    "pair": "friction dim margin solref solimp",
    "tendon": "stiffness damping frictionloss armature",
    "actuator": "gaintype biastype dyntype gainprm gear ctrlrange forcerange armature damping",
}


def check_import(source: mujoco.MjModel, imported: mujoco.MjModel) -> None:
    """Refuse what Newton leaves out altogether, and announce numbers that it changes."""
    missing = _ignored_options(source.opt, imported.opt)
    missing += [
        kind for size, kind in _COUNTS.items() if getattr(imported, size) < getattr(source, size)
    ]
    if missing:
        raise UserError(
            f"The newton backend cannot simulate this scene's {', '.join(missing)}. "
            "Use the mujoco backend."
        )
    arrays = (f"{kind}_{name}" for kind, names in _VALUES.items() for name in names.split())
    changed = [name for name in arrays if not _kept(_values(source, name), _values(imported, name))]
    if changed:
        announce(f"Newton does not keep this scene's {', '.join(changed)} as MuJoCo does.")


def check_tendons(source: mujoco.MjModel) -> None:
    """Newton merges a body's joints into one, and then leaves them out of fixed tendons."""
    for tendon in range(source.ntendon):
        path = source.tendon_adr[tendon] + np.arange(source.tendon_num[tendon])
        on_joints = path[source.wrap_type[path] == int(mujoco.mjtWrap.mjWRAP_JOINT)]
        for joint in source.wrap_objid[on_joints]:
            if source.body_jntnum[source.jnt_bodyid[joint]] > 1:
                raise UserError(
                    f"The newton backend cannot run the tendon {source.tendon(tendon).name!r} over "
                    f"{source.joint(joint).name!r}, whose body has other joints. Give that joint "
                    "a body of its own, or use the mujoco backend."
                )


def _ignored_options(source: mujoco.MjOption, imported: mujoco.MjOption) -> list[str]:
    used, ignored = read_option(imported), []
    for name, wanted in read_option(source).items():
        if name in ("disable", "enable"):
            flags = set(wanted).symmetric_difference(used[name]) - _FLAGS_BUILT_IN
            ignored += [f"flag {flag}" for flag in sorted(flags)]
        elif name not in _PASSED_APART and not _same(wanted, used[name]):
            ignored.append(f"{name} {wanted}")
    return ignored


def _same(wanted: Any, used: Any) -> bool:
    if isinstance(wanted, str) or np.shape(wanted) != np.shape(used):
        return wanted == used
    return bool(np.allclose(wanted, used, rtol=1e-4, atol=0))


def _values(model: mujoco.MjModel, name: str) -> np.ndarray:
    """The distinct ones, since Newton reorders parts and drops geoms that never collide."""
    values = getattr(model, name)
    if name.startswith("geom_"):
        values = values[(model.geom_contype | model.geom_conaffinity) != 0]
    return np.unique(values[values != 0])


def _kept(wanted: np.ndarray, used: np.ndarray) -> bool:
    return all(np.isclose(value, used, rtol=1e-3, atol=0).any() for value in wanted)
