"""Makes a hand's model fit for the task, and says what that changes."""

from functools import cache

import mujoco
import numpy as np

from unilab_core import UserError
from unilab_core.sim import SimCfg
from unilab_core.terminal import notify

_LEAST_MASS, _LEAST_INERTIA = 1e-4, 1e-9
"""In kg and kg·m², for links that have none."""
_AS_MATRIX = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])


def strip(hand: mujoco.MjSpec, side: str, file: str) -> None:
    """Take the side out of the names, and remove what the task has its own version of."""
    prefix = f"{side}_"
    renamed = [part for part in (*hand.bodies[1:], *hand.joints) if part.name.startswith(prefix)]
    # MuJoCo cannot point a tendon at a joint's new name.
    joints = {part.name for part in renamed if isinstance(part, mujoco.MjsJoint)}
    tendons = [tendon for tendon in hand.tendons if joints & _joints_of(tendon)]
    if couplings := len(tendons) + len(hand.equalities):
        _notify(
            f"{file}: the task drives each joint by itself, so {couplings} of its equality "
            "constraints and tendons are left out."
        )
    unused = (*hand.keys, *hand.sensors, *hand.actuators, *hand.excludes, *hand.equalities)
    for element in (*unused, *hand.tuples, *tendons):
        hand.delete(element)
    for part in renamed:
        part.name = part.name.removeprefix(prefix)
    for skin in hand.skins:
        skin.bodyname = [name.removeprefix(prefix) for name in skin.bodyname]
    for observer in (*hand.cameras, *hand.lights):
        observer.targetbody = observer.targetbody.removeprefix(prefix)


def drop_options(hand: mujoco.MjSpec, file: str) -> None:
    plain = mujoco.MjSpec()
    own, default = (dict(SimCfg.of(spec)) for spec in (hand, plain))
    if stated := [name for name in own if own[name] != default[name]]:
        _notify(f"{file}: the task's solver settings replace its <option>: {', '.join(stated)}.")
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
    _notify(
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


def _joints_of(tendon: mujoco.MjsTendon) -> set[str]:
    return {wrap.target.name for wrap in tendon.path if isinstance(wrap.target, mujoco.MjsJoint)}


@cache
def _notify(message: str) -> None:
    """Once, though a hand is loaded for every scene that holds it."""
    notify(message)
