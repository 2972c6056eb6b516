"""Makes a hand's or an arm's model fit for the task, and says what that changes."""

from pathlib import Path

import mujoco
import numpy as np

from unilab_chord.assets import find_meshes
from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_core.sim import SimCfg, load_model

_LEAST_MASS, _LEAST_INERTIA = 1e-4, 1e-9
"""In kg and kg·m², for links that have none."""
_FREE, _OF_JOINTS = mujoco.mjtJoint.mjJNT_FREE, mujoco.mjtEq.mjEQ_JOINT
_AS_MATRIX = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])


def opened(path: Path, named_in: Path) -> mujoco.MjSpec:
    """With every link kept as a body, and its meshes found."""
    if not path.is_file():
        raise UserError("cannot load it: there is no such file.")
    robot = load_model(path, named_in=named_in)
    robot.compiler.fusestatic = False
    find_meshes(robot, path, named_in)
    return robot


def compiled(robot: mujoco.MjSpec) -> mujoco.MjModel:
    try:
        return robot.copy().compile()
    except ValueError as error:
        raise UserError(f"cannot load it: {error}") from error


def strip(hand: mujoco.MjSpec) -> None:
    """Remove what the task has its own version of."""
    for element in (*hand.keys, *hand.sensors, *hand.tuples):
        hand.delete(element)


def free_joints(hand: mujoco.MjSpec, file: str) -> None:
    """Remove the actuators and whatever couples the joints, as version 1 of a spec has it."""
    tendons = [tendon for tendon in hand.tendons if _spans_a_sided_joint(tendon)]
    if couplings := len(tendons) + len(hand.equalities):
        notify_once(
            f"{file}: a spec of version 1 drives each joint by itself, so {couplings} of its "
            "equality constraints and tendons are left out. `version: 2` keeps them."
        )
    for element in (*hand.actuators, *hand.equalities, *hand.excludes, *tendons):
        hand.delete(element)


def cut_at_the_palm(hand: mujoco.MjSpec, palm: str, file: str) -> None:
    """The task takes the palm with all that it carries, and no more."""
    kept = {palm, *(body.name for body in hand.body(palm).find_all("body"))}
    behind = [body for body in hand.bodies[1:] if body.name not in kept]
    hinges = [j for body in (*behind, hand.body(palm)) for j in body.joints if j.type != _FREE]
    gone = {joint.name for joint in hinges}
    ties = [e for e in hand.equalities if e.type == _OF_JOINTS and {e.name1, e.name2} & gone]
    for tie in ties:
        notify_once(f"{file}: the constraint between {tie.name1} and {tie.name2} is left out.")
        hand.delete(tie)
    if names := [part.name for part in (*(b for b in behind if b.geoms), *hinges) if part.name]:
        notify_once(f"{file}: the task's wrist takes the place of {', '.join(names)}.")


def bound_followers(hand: mujoco.MjSpec, file: str) -> None:
    """A joint that a constraint moves needs no range of its own, but observations need one."""
    followers = {tie.name1 for tie in hand.equalities if tie.type == _OF_JOINTS}
    has_linkages = any(tie.type == mujoco.mjtEq.mjEQ_CONNECT for tie in hand.equalities)
    half_turn = 180 if hand.compiler.degree else np.pi
    for joint in hand.joints:
        is_endless = joint.type == mujoco.mjtJoint.mjJNT_HINGE and not joint.range.any()
        if is_endless and (has_linkages or joint.name in followers):
            joint.range, joint.limited = [-half_turn, half_turn], mujoco.mjtLimited.mjLIMITED_TRUE
            notify_once(f"{file}: {joint.name} has no range, and gets half a turn either way.")


def drop_options(hand: mujoco.MjSpec, file: str) -> None:
    plain = mujoco.MjSpec()
    own, default = (dict(SimCfg.from_model(spec)) for spec in (hand, plain))
    if stated := [name for name in own if own[name] != default[name]]:
        notify_once(
            f"{file}: the task's solver settings replace its <option>: {', '.join(stated)}."
        )
    hand.option = plain.option


def repair_inertias(hand: mujoco.MjSpec, palm: str, file: str) -> None:
    """Stock URDFs have links with no mass, or with an inertia that no body can have."""
    if (problem := _problem(hand, palm)) is None:
        return
    compiler = hand.compiler
    compiler.balanceinertia = True
    compiler.boundmass = max(compiler.boundmass, _LEAST_MASS)
    compiler.boundinertia = max(compiler.boundinertia, _LEAST_INERTIA)
    for body in hand.bodies:
        if not np.isnan(body.fullinertia[0]):
            moments = np.linalg.eigvalsh(body.fullinertia[_AS_MATRIX])
            if moments[0] < _LEAST_INERTIA:
                body.fullinertia = [max(np.abs(moments).mean(), _LEAST_INERTIA)] * 3 + [0] * 3
    if remaining := _problem(hand, palm):
        raise UserError(f"cannot load it: {remaining}")
    notify_once(
        f"{file}: MuJoCo refuses it as written ({' '.join(problem.split())}). Impossible inertias "
        f"are replaced by the mean of their moments, and each link gets at least {_LEAST_MASS} kg."
    )


def _problem(hand: mujoco.MjSpec, palm: str) -> str | None:
    """Why it does not compile with its palm moving, as it will on the task's wrist."""
    trial = hand.copy()
    if not trial.body(palm).joints:
        trial.body(palm).add_joint(type=mujoco.mjtJoint.mjJNT_BALL, limited=False)
    try:
        trial.compile()
    except ValueError as error:
        return str(error)
    return None


def _spans_a_sided_joint(tendon: mujoco.MjsTendon) -> bool:
    joints = (wrap.target for wrap in tendon.path if isinstance(wrap.target, mujoco.MjsJoint))
    return any(joint.name.startswith(("right_", "left_")) for joint in joints)
