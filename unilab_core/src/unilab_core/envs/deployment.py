"""The metadata that a robot's own controller needs to run an exported policy.

Checkpoints record `describe()` and are checked against it. The rest is computed at each export.
"""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from unilab_core import mdp
from unilab_core.config.parsing import builtin_copy
from unilab_core.managers.binding import is_plain, is_stock, resolve_handles
from unilab_core.managers.cfg import ObservationTerm
from unilab_core.managers.observations import Measurement, measurement_of
from unilab_core.managers.runtime import ManagerRuntime
from unilab_core.sim.entity import Entity
from unilab_core.sim.joints import Joints
from unilab_core.sim.model.actuators import actuators_on, gear_of
from unilab_core.sim.scene import Scene

_Bias, _Gain = mujoco.mjtBias, mujoco.mjtGain


def export_metadata(env: Any, group: str = "actor") -> dict[str, Any]:
    """Return `env.describe()`, extended with what a robot's own controller needs.

    That is the layout of the observation `group`, the commands, and each entity's joints.
    """
    metadata = env.describe() | {"observations": policy_observations(env, group)}
    metadata.setdefault("commands", commands(env))
    if hasattr(env, "scene"):
        metadata.setdefault("entities", entities(env.scene))
    return metadata


def policy_observations(env: Any, group: str) -> list[dict[str, Any]]:
    """Describe an observation group, with each term's position, frame and units."""
    runtime = getattr(env, "runtime", None)
    terms = list(_terms_in(runtime, group)) if isinstance(runtime, ManagerRuntime) else []
    described = env.describe()["observations"][group]
    # A subclass may describe a layout of its own.
    matches_terms = [name for name, _ in terms] == [entry.get("name") for entry in described]
    layout, start = [], 0
    for index, entry in enumerate(described):
        details = (
            _describe_term(env.runtime, terms[index][1])
            if matches_terms
            else _describe_measurement(Measurement())
        )
        layout.append({**entry, "start": start, **details, **entry})
        start += entry.get("size", 0)
    return layout


def commands(env: Any) -> dict[str, Any]:
    """Describe each command by its stock class and plain parameters, such as a gait's period."""
    runtime = getattr(env, "runtime", None)
    terms = runtime.cfg.commands if isinstance(runtime, ManagerRuntime) else {}
    return {
        name: {
            "function": term.func.__name__ if is_stock(term.func) else None,
            "params": {
                key: builtin_copy(value) for key, value in term.params.items() if is_plain(value)
            },
        }
        for name, term in terms.items()
    }


def entities(scene: Scene) -> dict[str, Any]:
    """Describe each entity's default pose, and its hinges and slides with their actuators."""
    data = mujoco.MjData(scene.model)
    data.qpos = scene.default_qpos.tolist()
    mujoco.mj_kinematics(scene.model, data)
    return {
        name: {
            "root": _describe_root(scene.model, data, entity),
            "joints": _describe_joints(scene.model, entity),
        }
        for name, entity in scene.entities.items()
    }


def _terms_in(runtime: ManagerRuntime, name: str) -> Iterator[tuple[str, ObservationTerm]]:
    if (group := runtime.cfg.observations.get(name)) is not None:
        if group.extends:
            yield from _terms_in(runtime, group.extends)
        yield from group.terms.items()


def _describe_measurement(measurement: Measurement) -> dict[str, Any]:
    return {
        "frame": measurement.frame,
        "units": measurement.units,
        "joint_names": None,
        "offset": None,
    }


def _describe_term(runtime: ManagerRuntime, term: ObservationTerm) -> dict[str, Any]:
    arguments = resolve_handles(runtime, term.func, term.params)
    measurement = measurement_of(type(arguments["name"]) if term.func is mdp.command else term.func)
    details = {"history_order": "oldest_first", **_describe_measurement(measurement)}
    views = [value for value in arguments.values() if isinstance(value, Joints)]
    if len(views) == 1:
        (joints,) = views
        details["joint_names"] = list(joints.names)
        if measurement.frame == "joint":
            zeros = [0.0] * len(joints.names)
            details["offset"] = joints.default_pos.tolist() if measurement.from_default else zeros
    return details


def _describe_root(
    model: mujoco.MjModel, data: mujoco.MjData, entity: Entity
) -> dict[str, Any] | None:
    """Describe the body on the entity's only free joint, or else its first body."""
    bodies = entity.bodies()
    names = dict(zip(bodies.ids, bodies.names, strict=True))
    on_free_joints = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE].tolist()
    free = [body for body in names if body in on_free_joints]
    if not names:
        return None
    body = free[0] if len(free) == 1 else bodies.ids[0]
    return {
        "body": names[body],
        "free": body in free,
        "default_pos": data.xpos[body].tolist(),
        "default_quat": data.xquat[body].tolist(),
    }


def _describe_joints(model: mujoco.MjModel, entity: Entity) -> list[dict[str, Any]]:
    view = entity.joints()
    return [
        {
            "name": name,
            "units": "rad" if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE else "m",
            "default_pos": default,
            "limits": model.jnt_range[joint].tolist() if model.jnt_limited[joint] else None,
            "damping": float(model.dof_damping[model.jnt_dofadr[joint]]),
            "armature": float(model.dof_armature[model.jnt_dofadr[joint]]),
            "actuators": [
                _describe_actuator(model, actuator, joint, entity.name)
                for actuator in actuators_on(model, joint).tolist()
            ],
        }
        for name, joint, default in zip(
            view.names, view.ids, view.default_pos.tolist(), strict=True
        )
    ]


def _describe_actuator(
    model: mujoco.MjModel, actuator: int, joint: int, entity: str
) -> dict[str, Any]:
    """Describe an actuator, with its gains and effort limit at the joint, after the gear."""
    gear = gear_of(model, actuator)
    kp, kd = _gains(model, actuator, gear)
    efforts = []
    if model.actuator_forcelimited[actuator]:
        efforts.append(np.abs(gear * model.actuator_forcerange[actuator]).max())
    if model.jnt_actfrclimited[joint]:
        efforts.append(np.abs(model.jnt_actfrcrange[joint]).max())
    ctrl = model.actuator_ctrladr[actuator]
    is_clamped = model.actuator_ctrllimited[ctrl]
    if is_clamped and _is_plain_motor(model, actuator):
        gain = model.actuator_gainprm[actuator, 0]
        efforts.append(np.abs(gear * gain * model.actuator_ctrlrange[ctrl]).max())
    return {
        "name": model.actuator(actuator).name.removeprefix(f"{entity}/") or None,
        "kp": kp,
        "kd": kd,
        "gear": gear,
        "effort_limit": float(min(efforts)) if efforts else None,
        "ctrl_range": model.actuator_ctrlrange[ctrl].tolist() if is_clamped else None,
    }


def _is_plain_motor(model: mujoco.MjModel, actuator: int) -> bool:
    """Return whether the actuator's force is its input times a constant."""
    return bool(
        model.actuator_gaintype[actuator] == _Gain.mjGAIN_FIXED
        and model.actuator_biastype[actuator] == _Bias.mjBIAS_NONE
        and model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_NONE
    )


def _gains(model: mujoco.MjModel, actuator: int, gear: float) -> list[float | None]:
    """Return kp and kd, or None for both if they cannot describe the actuator, as for a muscle."""
    bias, gain = _Bias(model.actuator_biastype[actuator]), _Gain(model.actuator_gaintype[actuator])
    if gain == _Gain.mjGAIN_FIXED and bias == _Bias.mjBIAS_NONE:
        return [0.0, 0.0]
    if gain in (_Gain.mjGAIN_FIXED, _Gain.mjGAIN_PID) and bias == _Bias.mjBIAS_AFFINE:
        return (0.0 - gear**2 * model.actuator_biasprm[actuator, 1:3]).tolist()
    return [None, None]
