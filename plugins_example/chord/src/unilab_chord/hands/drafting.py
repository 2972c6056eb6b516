"""Drafts a hand's spec from its model: the palm, the joints, the digits in order and their tips."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from unilab_chord.hands.anatomy import DIGITS, SIDES
from unilab_chord.hands.digits import Digit, StraightHand, anatomy_of, digit_ends, fork_of
from unilab_chord.hands.models import HandModel, read_hand
from unilab_chord.hands.pairing import other_side
from unilab_chord.hands.rig import Rig
from unilab_chord.hands.shapes import collision_points
from unilab_chord.hands.spec import HandSpec
from unilab_chord.hands.trees import lineage
from unilab_core import UserError
from unilab_core.errors import located

_LONGEST_PALM, _USUAL_PALM = 1.4, 0.6
"""From the knuckles to the wrist, in lengths of a finger: at most, and at least."""
_DECIMALS = 4


@dataclass(frozen=True)
class Draft:
    spec: HandSpec
    guesses: list[str]
    """What was found and how, for the user to check."""


@dataclass(frozen=True)
class _Fingertip:
    link: int
    pos_w: np.ndarray


def draft_spec(file: Path, folder: Path, side: str | None = None) -> Draft:
    """The spec is for a file in `folder`. Without a `side`, the hand's shape says which it is."""
    with located(str(file)):
        model = read_hand(file)
        ends = digit_ends(model)
        hand = StraightHand(model, fork_of(model, ends))
        hand.palm = _whole_palm(hand, ends)
        tips = [_fingertip(hand, end) for end in ends]
        digits = [hand.digit(tip.link, tip.pos_w) for tip in tips]
        side, why = _choose_side(anatomy_of(digits).side, side, f"{file.stem} {_names_in(model)}")
        anatomy = anatomy_of(digits, side)
        tips, digits = [tips[i] for i in anatomy.order], [digits[i] for i in anatomy.order]
        values = _spec_values(hand, tips, digits, side)
    spec = HandSpec.parse({"version": 2, side: _relative(file, folder), **values})
    rig = Rig(HandModel(spec, folder.absolute()), (side,))
    doubt = [] if anatomy.is_sure else ["No digit stands apart as a thumb: check their order."]
    return Draft(spec, [f"Side: {side}, {why}", *_described(rig, digits), *doubt])


def with_other_side(draft: Draft, file: Path, folder: Path) -> Draft:
    """The draft, for a pair of hands whose digits are matched by their shapes."""
    (side,) = draft.spec.sides
    other = other_side(side)
    if draft_spec(file, folder).spec.sides != (other,):
        raise UserError(f"Both models seem to be {side} hands. Give one of each side.")
    if other == "right":  # whose names a pair takes
        first = folder / getattr(draft.spec, side)
        return with_other_side(draft_spec(file, folder, other), first, folder)
    spec = draft.spec.model_copy(update={"left": _relative(file, folder), "pair_by_shape": True})
    wrist, *tips = Rig(HandModel(spec, folder), SIDES).points[1].round(_DECIMALS).tolist()
    found = f"Left hand: the wrist at {wrist}, and the fingertips at {', '.join(map(str, tips))}"
    return Draft(spec, [*draft.guesses, found])


def _relative(file: Path, folder: Path) -> str:
    file, folder = file.absolute(), folder.absolute()
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()


def _whole_palm(hand: StraightHand, ends: list[int]) -> int:
    """With the bodies that are fixed behind it, as far back as a wrist could be."""
    model, palm = hand.model, hand.palm
    tips = [_fingertip(hand, end) for end in ends]
    bases, reached, _ = np.swapaxes([hand.digit(tip.link, tip.pos_w) for tip in tips], 0, 1)
    knuckles = hand.in_world(palm, np.median(bases, 0))
    farthest = _LONGEST_PALM * np.linalg.norm(reached - bases, axis=1).max()
    while not model.body_jntnum[palm] and (parent := model.body_parentid[palm]):
        is_far = np.linalg.norm(hand.data.xpos[parent] - knuckles) > farthest
        if is_far or not model.body(parent).name:
            break
        palm = int(parent)
    return palm


def _fingertip(hand: StraightHand, end: int) -> _Fingertip:
    if (apex := hand.apex(end)) is None:
        raise UserError(
            f"the link {hand.model.body(end).name!r} has no collision shape to touch with."
        )
    link, pos_w = apex
    return _Fingertip(link if hand.model.body(link).name else end, pos_w)


def _choose_side(seen: str | None, given: str | None, names: str) -> tuple[str, str]:
    if given and seen and given != seen:
        return given, f"as given, but BY ITS SHAPE IT IS A {seen.upper()} HAND"
    if given:
        return given, "as given"
    if seen:
        return seen, "by its thumb and the way that it closes"
    named = [side for side in SIDES if re.search(side, names, re.IGNORECASE)]
    side = named[0] if len(named) == 1 else SIDES[0]
    return side, "a guess, since its shape does not say. --side sets it"


def _names_in(model: mujoco.MjModel) -> str:
    return model.names.decode(errors="replace")


def _spec_values(
    hand: StraightHand, tips: list[_Fingertip], digits: list[Digit], side: str
) -> dict[str, Any]:
    model, palm = hand.model, hand.palm

    def named(kind: str, index: int) -> str:
        if not (name := getattr(model, kind)(index).name):
            raise UserError(f"a {kind} of the hand has no name, and a spec needs one for it.")
        return name.removeprefix(f"{side}_")

    def rounded(point: np.ndarray) -> list[float]:
        return (point.round(_DECIMALS) + 0.0).tolist()

    links = [body for body in range(model.nbody) if palm in lineage(model, body)]
    of_digits = [joint for tip in tips for joint in hand.joints_to(tip.link)]
    every_joint = np.flatnonzero(np.isin(model.jnt_bodyid, links[1:])).tolist()
    solid = [b for b in links if model.body(b).name and len(collision_points(model, b))]
    return {
        "palm": named("body", palm),
        "wrist": rounded(_wrist(hand, links, digits[1:])),
        "joints": [named("joint", joint) for joint in dict.fromkeys(of_digits + every_joint)],
        "fingertips": {
            named("body", tip.link): rounded(hand.in_frame_of(tip.link, tip.pos_w)) for tip in tips
        },
        "contact_links": [named("body", body) for body in solid],
        "never_colliding": [
            [named("body", body) for body in pair] for pair in _overlapping(hand, solid)
        ],
    }


def _wrist(hand: StraightHand, links: list[int], fingers: list[Digit]) -> np.ndarray:
    """The palm's origin if a wrist could be there, and otherwise the back end of the palm."""
    bases, tips, _ = np.swapaxes(fingers, 0, 1)
    knuckles, forward = bases.mean(0), (tips - bases).mean(0)
    behind = knuckles @ forward / (forward @ forward)
    aside = np.linalg.norm(knuckles - behind * forward) / np.linalg.norm(forward)
    if _USUAL_PALM <= behind <= _LONGEST_PALM and aside < 0.3:
        return np.zeros(3)
    shapes = [v for body, v in hand.shapes_moving_with(hand.palm).items() if body in links]
    points = hand.in_frame_of(hand.palm, np.concatenate([np.zeros((0, 3)), *shapes]))
    behind = ((knuckles - points) @ forward / (forward @ forward)).max(initial=_USUAL_PALM)
    return knuckles - min(behind, _LONGEST_PALM) * forward


def _overlapping(hand: StraightHand, links: list[int]) -> list[tuple[int, int]]:
    """The pairs that the model excludes, and those that touch in a straight hand."""
    model, data = hand.model, hand.data
    mujoco.mj_collision(model, data)
    pairs = [divmod(int(signature), 1 << 16) for signature in model.exclude_signature]
    pairs += [tuple(sorted(bodies)) for bodies in model.geom_bodyid[data.contact.geom].tolist()]
    return sorted(pair for pair in set(pairs) if set(pair) <= set(links))


def _described(rig: Rig, digits: list[Digit]) -> Iterator[str]:
    spec, (motors,) = rig.spec, rig.motors
    yield f"Palm: {spec.palm}, with the wrist at {list(spec.wrist)} in its frame"
    for name, link, digit in zip(DIGITS, spec.fingertips, digits, strict=False):
        length = 100 * np.linalg.norm(digit.tip - digit.base)
        yield f"{name.title()}: {length:.1f} cm, ending at {list(spec.fingertips[link])} in {link}"
    yield f"Joints: {len(spec.joints)}, driven by {len(motors.each)} motors"
    for motor, moves in zip(motors.each, motors.spread.T, strict=True):
        if len(moved := np.compress(abs(moves) > 0.01, spec.joints)) > 1:
            yield f"  {motor.name} moves {', '.join(moved)}"
    if len(idle := np.compress(~motors.spread.any(1), spec.joints)):
        yield f"  No motor moves {', '.join(idle)}"
    efforts = [max(map(abs, motor.effort)) for motor in motors.each]
    yield (
        f"Efforts: {min(efforts):g} to {max(efforts):g} N·m. They are the model's, or "
        f"finger_effort ({spec.finger_effort:g}) where it has none"
    )
    yield f"Servos: the task's, of finger_kp {spec.finger_kp:g} and finger_kd {spec.finger_kd:g}"
    yield f"Contact links: {len(spec.contact_links)}"
