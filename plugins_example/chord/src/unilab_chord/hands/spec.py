"""A hand's spec, and the renaming of a model's parts to the names that the spec uses."""

from collections.abc import Callable, Mapping
from typing import Literal, Self

import mujoco
import numpy as np
from pydantic import Field, model_validator

from unilab_chord.scene.reference import SIDES
from unilab_core import Config

SPEED_LIMIT = "/speed_limit"
"""MJCF has no attribute for one, so a `<numeric>` with this after a joint's name gives it."""

_TENDON_FIELDS = (
    *("actfrclimited", "actfrcrange", "armature", "damping", "frictionloss", "group", "limited"),
    *("margin", "range", "solimp_friction", "solimp_limit", "solref_friction", "solref_limit"),
    *("springlength", "stiffness"),
)
_BODY, _JOINT = mujoco.mjtObj.mjOBJ_BODY, mujoco.mjtObj.mjOBJ_JOINT


class HandSpec(Config):
    """The contents of `hand.yaml`. In the models, a name may start with `right_` or `left_`."""

    version: Literal[1, 2] = 2
    """How joints are driven: 2 keeps the model's couplings, and 1 gives each joint a servo."""
    right: str | None = None
    """The right hand's MJCF or URDF file, relative to this file."""
    left: str | None = None
    """The left hand's MJCF or URDF file, relative to this file. One side is enough."""
    pair_by_shape: bool = False
    """Whether the left hand's parts are matched to the right hand's by position, not by name."""
    palm: str
    """The palm's body, whose frame a reference's wrist poses give."""
    wrist: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The point in the palm's frame that follows the human wrist, in metres."""
    joints: tuple[str, ...] = Field(min_length=1)
    """Every hinge joint of the digits. The action has their motors in this order."""
    fingertips: dict[str, tuple[float, float, float]] = Field(min_length=1, max_length=5)
    """Each distal link, thumb first, with its fingertip in that link's frame, in metres."""
    contact_links: tuple[str, ...] = Field(min_length=1)
    """The links whose contacts are observed and rewarded."""
    never_colliding: tuple[tuple[str, str], ...] = ()
    """The pairs of links that are excluded from `task.self_collision`."""
    finger_kp: float = Field(default=1.7, gt=0)
    """The stiffness of each finger joint's servo, in N·m/rad."""
    finger_kd: float = Field(default=0.1, ge=0)
    """The damping of each finger joint's servo, in N·m·s/rad."""
    finger_effort: float = Field(default=10.0, gt=0)
    """The torque limit of a motor for which the model sets none, in N·m."""
    finger_speed: float | None = Field(default=None, gt=0)
    """Each joint's speed limit, in rad/s. None takes the model's, if it has any."""
    finger_acceleration: float | None = Field(default=None, gt=0)
    """Each joint's acceleration limit, in rad/s². None is no limit."""

    @property
    def keeps_couplings(self) -> bool:
        """Whether the model's tendons, equality constraints and effort limits apply."""
        return self.version > 1

    @property
    def points(self) -> np.ndarray:
        """The wrist and then the fingertips, as written, (1 + digits, 3)."""
        return np.array([self.wrist, *self.fingertips.values()])

    @property
    def sides(self) -> tuple[str, ...]:
        """The sides that have a model."""
        return tuple(side for side in SIDES if getattr(self, side))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.sides:
            raise ValueError("give a model as `right`, `left` or both.")
        for names in (self.joints, self.contact_links):
            for name in {name for name in names if names.count(name) > 1}:
                raise ValueError(f"{name} is listed twice.")
        return self


def remove_side_prefix(hand: mujoco.MjSpec, side: str, spec: HandSpec) -> None:
    """Take the side out of a model's names, or swap a prefix such as `lh_` for the spec's `rh_`."""
    old, new = f"{side}_", ""
    bodies = [body.name for body in hand.bodies]
    if spec.palm not in bodies and old + spec.palm not in bodies:
        old = _common_prefix([joint.name for joint in hand.joints if joint.name]) or old
        new = _common_prefix([spec.palm, *spec.joints])
    _rename(hand, lambda name: new + name.removeprefix(old) if name.startswith(old) else name)


def rename_parts(hand: mujoco.MjSpec, new_names: Mapping[str, str]) -> None:
    """Rename bodies and joints. It takes two passes, since two parts may swap names."""
    _rename(hand, lambda name: f"?{name}" if name in new_names else name)
    marked = {f"?{old}": new for old, new in new_names.items()}
    _rename(hand, lambda name: marked.get(name, name))


def tendon_joints(tendon: mujoco.MjsTendon) -> dict[str, float]:
    """Return the coefficient of each joint that a fixed tendon spans, by name."""
    on_joints = (wrap for wrap in tendon.path if isinstance(wrap.target, mujoco.MjsJoint))
    return {wrap.target.name: wrap.coef for wrap in on_joints}


def _rename(hand: mujoco.MjSpec, renamed: Callable[[str], str]) -> None:
    """Rename the bodies and the joints, and every reference to them."""
    tendons = [(tendon, tendon_joints(tendon)) for tendon in hand.tendons]
    for part in (*hand.bodies[1:], *hand.joints):
        part.name = renamed(part.name)
    for tendon, coefficients in tendons:
        if any(renamed(joint) != joint for joint in coefficients):
            _replace_tendon(hand, tendon, {renamed(joint): c for joint, c in coefficients.items()})
    for actuator in hand.actuators:
        if actuator.trntype in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT):
            actuator.target = renamed(actuator.target)
    for equality in hand.equalities:
        if equality.type == mujoco.mjtEq.mjEQ_JOINT or equality.objtype in (_BODY, _JOINT):
            equality.name1, equality.name2 = renamed(equality.name1), renamed(equality.name2)
    for exclude in hand.excludes:
        exclude.bodyname1, exclude.bodyname2 = map(renamed, (exclude.bodyname1, exclude.bodyname2))
    for numeric in hand.numerics:
        if numeric.name.endswith(SPEED_LIMIT):
            numeric.name = renamed(numeric.name.removesuffix(SPEED_LIMIT)) + SPEED_LIMIT
    for skin in hand.skins:
        skin.bodyname = list(map(renamed, skin.bodyname))
    for observer in (*hand.cameras, *hand.lights):
        observer.targetbody = renamed(observer.targetbody)


def _common_prefix(names: list[str]) -> str:
    """Return the first word that all the names share, with its underscore, or nothing."""
    words = {"".join(name.partition("_")[:2]) for name in names}
    return words.pop() if len(words) == 1 else ""


def _replace_tendon(hand: mujoco.MjSpec, old: mujoco.MjsTendon, joints: dict[str, float]) -> None:
    """Make a tendon again, since MuJoCo cannot point it at a joint's new name."""
    new, name = hand.add_tendon(), old.name
    for field in _TENDON_FIELDS:
        setattr(new, field, getattr(old, field))
    for joint, coefficient in joints.items():
        new.wrap_joint(joint, coefficient)
    hand.delete(old)
    new.name = name
