"""What a robot's own controller must know to run a policy, beyond `describe()`.

Checkpoints record `describe()` and are held to it. This is worked out afresh at each export.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

from unilab_core import mdp
from unilab_core.managers import ObservationTerm
from unilab_core.managers.checks import is_plain, is_stock
from unilab_core.managers.handles import with_handles
from unilab_core.managers.measures import Measure, measure_of
from unilab_core.managers.runtime import ManagerRuntime
from unilab_core.sim import Entity, Joints, Scene
from unilab_core.sim.model.drives import actuators_on

_Bias, _Gain = mujoco.mjtBias, mujoco.mjtGain


def export_metadata(env: Any, group: str = "actor") -> dict[str, Any]:
    """Return `env.describe()` with what a robot's own controller needs besides.

    That is the layout of the observation `group`, the commands, and each entity's joints.
    """
    metadata = env.describe() | {"observations": policy_observations(env, group)}
    metadata.setdefault("commands", commands(env))
    if hasattr(env, "scene"):
        metadata.setdefault("entities", entities(env.scene))
    return metadata


def policy_observations(env: Any, group: str) -> list[dict[str, Any]]:
    """A group as the environment describes it, with each term's place and meaning."""
    runtime = getattr(env, "runtime", None)
    terms = list(_terms_in(runtime, group)) if isinstance(runtime, ManagerRuntime) else []
    described = env.describe()["observations"][group]
    # A subclass may describe a layout of its own.
    is_of_terms = [name for name, _ in terms] == [entry.get("name") for entry in described]
    layout, start = [], 0
    for index, entry in enumerate(described):
        meaning = _meaning(env.runtime, terms[index][1]) if is_of_terms else _stated(Measure())
        layout.append({**entry, "start": start, **meaning, **entry})
        start += entry.get("size", 0)
    return layout


def commands(env: Any) -> dict[str, Any]:
    """Each command's stock class and plain parameters, such as a gait's period."""
    runtime = getattr(env, "runtime", None)
    terms = runtime.cfg.commands if isinstance(runtime, ManagerRuntime) else {}
    return {
        name: {
            "function": term.func.__name__ if is_stock(term.func) else None,
            "params": {key: value for key, value in term.params.items() if is_plain(value)},
        }
        for name, term in terms.items()
    }


def entities(scene: Scene) -> dict[str, Any]:
    """Each entity's default pose, and its hinges and slides with their actuators."""
    rest = mujoco.MjData(scene.model)
    rest.qpos = scene.default_qpos.tolist()
    mujoco.mj_kinematics(scene.model, rest)
    return {
        name: {"root": _root(scene.model, rest, entity), "joints": _joints(scene.model, entity)}
        for name, entity in scene.entities.items()
    }


def _terms_in(runtime: ManagerRuntime, name: str) -> Iterator[tuple[str, ObservationTerm]]:
    if (group := runtime.cfg.observations.get(name)) is not None:
        if group.extends:
            yield from _terms_in(runtime, group.extends)
        yield from group.terms.items()


def _stated(measure: Measure) -> dict[str, Any]:
    return {"frame": measure.frame, "units": measure.units, "joint_names": None, "offset": None}


def _meaning(runtime: ManagerRuntime, term: ObservationTerm) -> dict[str, Any]:
    arguments = with_handles(runtime, term.func, term.params)
    measure = measure_of(type(arguments["name"]) if term.func is mdp.command else term.func)
    meaning = {"history_order": "oldest_first", **_stated(measure)}
    if (joints := _only_joints(arguments)) is not None:
        meaning["joint_names"] = list(joints.names)
        if measure.frame == "joint":
            zeros = [0.0] * len(joints.names)
            meaning["offset"] = joints.default_pos.tolist() if measure.from_default else zeros
    return meaning


def _only_joints(arguments: Mapping[str, Any]) -> Joints | None:
    found = [value for value in arguments.values() if isinstance(value, Joints)]
    return found[0] if len(found) == 1 else None


def _root(model: mujoco.MjModel, rest: mujoco.MjData, entity: Entity) -> dict[str, Any] | None:
    """The body on the entity's only free joint, or else its first."""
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
        "default_pos": rest.xpos[body].tolist(),
        "default_quat": rest.xquat[body].tolist(),
    }


def _joints(model: mujoco.MjModel, entity: Entity) -> list[dict[str, Any]]:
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
                _actuator(model, actuator, joint, entity.name)
                for actuator in actuators_on(model, joint).tolist()
            ],
        }
        for name, joint, default in zip(
            view.names, view.ids, view.default_pos.tolist(), strict=True
        )
    ]


def _actuator(model: mujoco.MjModel, actuator: int, joint: int, entity: str) -> dict[str, Any]:
    """Gains and effort are as the joint feels them, after the gear."""
    gear = float(model.actuator_gear[model.actuator_outadr[actuator], 0])
    kp, kd = _gains(model, actuator, gear)
    efforts = []
    if model.actuator_forcelimited[actuator]:
        efforts.append(np.abs(gear * model.actuator_forcerange[actuator]).max())
    if model.jnt_actfrclimited[joint]:
        efforts.append(np.abs(model.jnt_actfrcrange[joint]).max())
    ctrl = model.actuator_ctrladr[actuator]
    is_clamped = model.actuator_ctrllimited[ctrl]
    if is_clamped and _is_a_plain_motor(model, actuator):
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


def _is_a_plain_motor(model: mujoco.MjModel, actuator: int) -> bool:
    """Whether its force is its input times a constant."""
    return bool(
        model.actuator_gaintype[actuator] == _Gain.mjGAIN_FIXED
        and model.actuator_biastype[actuator] == _Bias.mjBIAS_NONE
        and model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_NONE
    )


def _gains(model: mujoco.MjModel, actuator: int, gear: float) -> list[float | None]:
    """None where no two numbers say how it acts, as for a muscle."""
    bias, gain = _Bias(model.actuator_biastype[actuator]), _Gain(model.actuator_gaintype[actuator])
    if gain == _Gain.mjGAIN_FIXED and bias == _Bias.mjBIAS_NONE:
        return [0.0, 0.0]
    if gain in (_Gain.mjGAIN_FIXED, _Gain.mjGAIN_PID) and bias == _Bias.mjBIAS_AFFINE:
        return (0.0 - gear**2 * model.actuator_biasprm[actuator, 1:3]).tolist()
    return [None, None]
