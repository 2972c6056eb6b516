"""Gives a hand's bodies and joints the names that its spec knows them by."""

from collections.abc import Callable, Mapping

import mujoco

from unilab_chord.hands.spec import HandSpec

_TENDON_FIELDS = (
    *("actfrclimited", "actfrcrange", "armature", "damping", "frictionloss", "group", "limited"),
    *("margin", "range", "solimp_friction", "solimp_limit", "solref_friction", "solref_limit"),
    *("springlength", "stiffness"),
)
_BODY, _JOINT = mujoco.mjtObj.mjOBJ_BODY, mujoco.mjtObj.mjOBJ_JOINT


def rename(hand: mujoco.MjSpec, side: str, spec: HandSpec) -> None:
    """Take the side out of its names, or swap a prefix such as `lh_` for the spec's `rh_`."""
    old, new = f"{side}_", ""
    bodies = [body.name for body in hand.bodies]
    if spec.palm not in bodies and old + spec.palm not in bodies:
        old = _prefix([joint.name for joint in hand.joints if joint.name]) or old
        new = _prefix([spec.palm, *spec.joints])

    def renamed(name: str) -> str:
        return new + name.removeprefix(old) if name.startswith(old) else name

    _rename_parts(hand, renamed)


def take_names(hand: mujoco.MjSpec, names: Mapping[str, str]) -> None:
    """In two steps, since two parts may swap names."""
    _rename_parts(hand, lambda name: f"?{name}" if name in names else name)
    marked = {f"?{old}": new for old, new in names.items()}
    _rename_parts(hand, lambda name: marked.get(name, name))


def _rename_parts(hand: mujoco.MjSpec, renamed: Callable[[str], str]) -> None:
    fixed_tendons = [(tendon, _coefficients(tendon)) for tendon in hand.tendons]
    for part in (*hand.bodies[1:], *hand.joints):
        part.name = renamed(part.name)
    for tendon, coefficients in fixed_tendons:
        if any(renamed(joint) != joint for joint in coefficients):
            _rewrap(hand, tendon, {renamed(joint): c for joint, c in coefficients.items()})
    for actuator in hand.actuators:
        if actuator.trntype in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT):
            actuator.target = renamed(actuator.target)
    for equality in hand.equalities:
        if equality.type == mujoco.mjtEq.mjEQ_JOINT or equality.objtype in (_BODY, _JOINT):
            equality.name1, equality.name2 = renamed(equality.name1), renamed(equality.name2)
    for exclude in hand.excludes:
        exclude.bodyname1, exclude.bodyname2 = map(renamed, (exclude.bodyname1, exclude.bodyname2))
    for skin in hand.skins:
        skin.bodyname = list(map(renamed, skin.bodyname))
    for observer in (*hand.cameras, *hand.lights):
        observer.targetbody = renamed(observer.targetbody)


def _prefix(names: list[str]) -> str:
    """The first word that they all share, with its underscore."""
    words = {"".join(name.partition("_")[:2]) for name in names}
    return words.pop() if len(words) == 1 else ""


def _coefficients(tendon: mujoco.MjsTendon) -> dict[str, float]:
    on_joints = (wrap for wrap in tendon.path if isinstance(wrap.target, mujoco.MjsJoint))
    return {wrap.target.name: wrap.coef for wrap in on_joints}


def _rewrap(hand: mujoco.MjSpec, old: mujoco.MjsTendon, coefficients: dict[str, float]) -> None:
    """MuJoCo cannot point a tendon at a joint's new name, so it is made again."""
    new, name = hand.add_tendon(), old.name
    for field in _TENDON_FIELDS:
        setattr(new, field, getattr(old, field))
    for joint, coefficient in coefficients.items():
        new.wrap_joint(joint, coefficient)
    hand.delete(old)
    new.name = name
