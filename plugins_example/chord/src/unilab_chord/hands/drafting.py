"""Drafts a hand's spec from the shape of its model, and checks a written spec against it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from unilab_chord.hands.models import HandModel, compile_hand_file
from unilab_chord.hands.morphology import (
    DIGITS,
    Digit,
    StraightHand,
    collision_points,
    digit_layout,
    digits_root,
    distal_links,
    jointed_leaves,
    lineage,
)
from unilab_chord.hands.rig import Rig
from unilab_chord.hands.spec import SPEED_LIMIT, HandSpec
from unilab_chord.scene.reference import SIDES
from unilab_core import UserError
from unilab_core.errors import located

_MIN_PALM_LENGTH, _MAX_PALM_LENGTH = 0.6, 1.4
"""The range of distances from the knuckles to the wrist, in finger lengths."""
_EFFORT = 0.7
"""A motor that the model does not limit gets these N·m, which a weak hand such as Allegro has."""
_MAX_TIP_DISTANCE = 0.02
"""A fingertip may lie this many metres outside the box around its link's shapes."""


@dataclass(frozen=True)
class Draft:
    spec: HandSpec
    report: list[str]
    """The lines that say what was found and how, for the user to check."""


class _Fingertip(NamedTuple):
    link: int
    pos_w: np.ndarray


def draft_spec(file: Path, folder: Path, side: str | None = None) -> Draft:
    """Draft a spec to be saved in `folder`. Without a `side`, the hand's shape decides it."""
    with located(str(file)):
        model = compile_hand_file(file)
        ends = distal_links(model)
        hand = StraightHand(model, digits_root(model, ends))
        tips = [_find_fingertip(hand, end) for end in ends]
        hand.palm = _extend_palm(hand, tips)
        digits = [hand.digit(*tip) for tip in tips]
        names = f"{file.stem} {model.names.decode(errors='replace')}"
        side, reason = _choose_side(digit_layout(digits).side, side, names)
        layout = digit_layout(digits, side)
        tips, digits = [tips[i] for i in layout.order], [digits[i] for i in layout.order]
        values = _spec_values(hand, tips, digits, side)
    spec = HandSpec.parse(
        {"version": 2, side: _relative_path(file, folder), **values, "finger_effort": _EFFORT}
    )
    rig = Rig(HandModel(spec, folder.absolute()), (side,))
    report = [f"Side: {side}, {reason}", *_describe(rig, digits)]
    if not layout.has_clear_thumb:
        report.append("No digit stands apart as a thumb: check their order.")
    return Draft(spec, report)


def draft_pair(file: Path, other_file: Path, folder: Path, side: str | None = None) -> Draft:
    """Draft one spec for two hands, with the right one's names. `side` is that of `file`."""
    first, second = draft_spec(file, folder, side), draft_spec(other_file, folder)
    if first.spec.sides == second.spec.sides:
        raise UserError(
            f"Both models seem to be {first.spec.sides[0]} hands. Give one of each side."
        )
    right, left = (first, second) if first.spec.right else (second, first)
    spec = right.spec.model_copy(update={"left": left.spec.left, "pair_by_shape": True})
    wrist, *tips = _rounded(Rig(HandModel(spec, folder), SIDES).points[1])
    line = f"Left hand: the wrist at {wrist}, and the fingertips at {', '.join(map(str, tips))}"
    return Draft(spec, [*right.report, line])


def _relative_path(file: Path, folder: Path) -> str:
    file, folder = file.absolute(), folder.absolute()
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()


def _rounded(points: np.ndarray) -> list[Any]:
    return (points.round(4) + 0.0).tolist()  # Adding zero turns −0 into 0.


def _find_fingertip(hand: StraightHand, end: int) -> _Fingertip:
    if (apex := hand.apex(end)) is None:
        raise UserError(
            f"the link {hand.model.body(end).name!r} has no collision shape to touch with."
        )
    link, pos_w = apex
    return _Fingertip(link if hand.model.body(link).name else end, pos_w)


def _extend_palm(hand: StraightHand, tips: list[_Fingertip]) -> int:
    """Return the rearmost body that is fixed to the palm and no farther back than a wrist."""
    model, palm = hand.model, hand.palm
    bases, ends, _ = np.swapaxes([hand.digit(*tip) for tip in tips], 0, 1)
    knuckles = hand.to_world(palm, np.median(bases, 0))
    max_distance = _MAX_PALM_LENGTH * np.linalg.norm(ends - bases, axis=1).max()
    while not model.body_jntnum[palm] and (parent := model.body_parentid[palm]):
        is_far = np.linalg.norm(hand.data.xpos[parent] - knuckles) > max_distance
        if is_far or not model.body(parent).name:
            break
        palm = int(parent)
    return palm


def _choose_side(detected: str | None, given: str | None, names: str) -> tuple[str, str]:
    """Return the hand's side, and the reason for it."""
    if given and detected and given != detected:
        return given, f"as given, but BY ITS SHAPE IT IS A {detected.upper()} HAND"
    if given:
        return given, "as given"
    if detected:
        return detected, "by its thumb and the way that it closes"
    named = [side for side in SIDES if re.search(side, names, re.IGNORECASE)]
    side = named[0] if len(named) == 1 else SIDES[0]
    return side, "a guess, since its shape does not say. --side sets it"


def _spec_values(
    hand: StraightHand, tips: list[_Fingertip], digits: list[Digit], side: str
) -> dict[str, Any]:
    model, palm = hand.model, hand.palm

    def name_of(kind: str, index: int) -> str:
        if not (name := getattr(model, kind)(index).name):
            raise UserError(f"a {kind} of the hand has no name, and a spec needs one for it.")
        return name.removeprefix(f"{side}_")

    links = [body for body in range(model.nbody) if palm in lineage(model, body)]
    digit_joints = [joint for tip in tips for joint in hand.joints_to(tip.link)]
    all_joints = np.flatnonzero(np.isin(model.jnt_bodyid, links[1:])).tolist()
    solid = [b for b in links if model.body(b).name and len(collision_points(model, b))]
    return {
        "palm": name_of("body", palm),
        "wrist": _rounded(_find_wrist(hand, links, digits[1:])),
        "joints": [name_of("joint", joint) for joint in dict.fromkeys(digit_joints + all_joints)],
        "fingertips": {name_of("body", tip.link): _rounded(hand.to_local(*tip)) for tip in tips},
        "contact_links": [name_of("body", body) for body in solid],
        "never_colliding": [
            [name_of("body", body) for body in pair] for pair in _overlapping_links(hand, solid)
        ],
    }


def _find_wrist(hand: StraightHand, links: list[int], fingers: list[Digit]) -> np.ndarray:
    """Return the palm's origin if a wrist could be there, and otherwise the palm's back end."""
    bases, tips, _ = np.swapaxes(fingers, 0, 1)
    knuckles, forward = bases.mean(0), (tips - bases).mean(0)
    behind = knuckles @ forward / (forward @ forward)
    aside = np.linalg.norm(knuckles - behind * forward) / np.linalg.norm(forward)
    if _MIN_PALM_LENGTH <= behind <= _MAX_PALM_LENGTH and aside < 0.3:
        return np.zeros(3)
    shapes = [points for body, points in hand.welded_shapes(hand.palm).items() if body in links]
    points = hand.to_local(hand.palm, np.concatenate([np.zeros((0, 3)), *shapes]))
    behind = ((knuckles - points) @ forward / (forward @ forward)).max(initial=_MIN_PALM_LENGTH)
    return knuckles - min(behind, _MAX_PALM_LENGTH) * forward


def _overlapping_links(hand: StraightHand, links: list[int]) -> list[tuple[int, int]]:
    """Return the pairs that the model excludes, and those that touch in a straight hand."""
    model, data = hand.model, hand.data
    mujoco.mj_collision(model, data)
    pairs = [divmod(int(signature), 1 << 16) for signature in model.exclude_signature]
    pairs += [tuple(sorted(bodies)) for bodies in model.geom_bodyid[data.contact.geom].tolist()]
    return sorted(pair for pair in set(pairs) if set(pair) <= set(links))


def _describe(rig: Rig, digits: list[Digit]) -> Iterator[str]:
    spec, (transmission,) = rig.spec, rig.transmissions
    yield f"Palm: {spec.palm}, with the wrist at {list(spec.wrist)} in its frame"
    for name, link, digit in zip(DIGITS, spec.fingertips, digits, strict=False):
        length = 100 * np.linalg.norm(digit.tip - digit.base)
        yield f"{name.title()}: {length:.1f} cm, ending at {list(spec.fingertips[link])} in {link}"
    yield f"Joints: {len(spec.joints)}, driven by {len(transmission.motors)} motors"
    for motor, rates in zip(transmission.motors, transmission.coupling.T, strict=True):
        if len(moved := np.compress(abs(rates) > 0.01, spec.joints)) > 1:
            yield f"  {motor.name} moves {', '.join(moved)}"
    if len(passive := np.compress(~transmission.coupling.any(1), spec.joints)):
        yield f"  No motor moves {', '.join(passive)}"
    efforts = [max(map(abs, motor.effort)) for motor in transmission.motors]
    yield (
        f"Efforts: {min(efforts):g} to {max(efforts):g} N·m. They are the model's or, where it has "
        f"none, finger_effort ({spec.finger_effort:g}): check that against the datasheet"
    )
    if not any(numeric.name.endswith(SPEED_LIMIT) for numeric in rig.mjspec.numerics):
        yield "Speeds: the model limits none. Give finger_speed, and planning will keep to it"
    yield f"Servos: the task's, of finger_kp {spec.finger_kp:g} and finger_kd {spec.finger_kd:g}"
    yield f"Contact links: {len(spec.contact_links)}"


def check_spec(model: HandModel, side: str) -> Iterator[str]:
    """Yield a message for each way in which a spec contradicts the shape of one of its hands."""
    if model.folder is None:
        return
    spec, compiled = model.spec, model.load(side).compile()
    hand = StraightHand(compiled, compiled.body(spec.palm).id)
    links = {name: compiled.body(name).id for name in spec.fingertips}
    tips = dict(zip(links, map(hand.to_world, links.values(), model.points[side][1:]), strict=True))
    if misplaced := [found for name in links if (found := _check_tip(hand, name, tips[name]))]:
        yield from (f"The hand spec's {message}" for message in misplaced)
    elif len({hand.joints_to(link)[-1] for link in links.values()}) < len(links):
        yield "The hand spec's `fingertips` has two on one digit."
    elif len(links) >= 3:
        layout = digit_layout([hand.digit(links[name], tips[name]) for name in links])
        if layout.has_clear_thumb and layout.order != sorted(layout.order):
            in_order = ", ".join(list(links)[index] for index in layout.order)
            hint = " If only one side's is so, set `pair_by_shape: true`."
            yield (
                "The hand spec's `fingertips` must run from the thumb to the little finger, as "
                f"keypoints do. By the hand's shape, that is: {in_order}."
                + (hint if len(spec.sides) > 1 else "")
            )
        if layout.has_clear_thumb and layout.side not in (None, side):
            file = getattr(spec, side)
            yield f"The hand spec's `{side}` is {file}, which by its shape is a {layout.side} hand."


def _check_tip(hand: StraightHand, name: str, tip_w: np.ndarray) -> str | None:
    model, link = hand.model, hand.model.body(name).id
    if hand.palm not in lineage(model, link) or not hand.joints_to(link):
        return f"fingertip {name} is on no digit of the palm: no joint lies between them."
    last = model.body_weldid[link]
    beyond = [leaf for leaf in jointed_leaves(model) if last in lineage(model, leaf)[:-1]]
    has_linkages = (model.eq_type == mujoco.mjtEq.mjEQ_CONNECT.value).any()
    if beyond and not has_linkages:
        return f"fingertip {name} is not its digit's last link. {model.body(beyond[-1]).name} is."
    if (apex := hand.apex(link)) is None:
        return None
    shapes = np.concatenate([*hand.welded_shapes(link).values()])
    distance = np.linalg.norm(tip_w - tip_w.clip(shapes.min(0), shapes.max(0)))
    if distance > _MAX_TIP_DISTANCE:
        end = _rounded(hand.to_local(link, apex[1]))
        return f"fingertip {name} is {distance:.3g} m off its link, which ends at {end}, in metres."
    return None
