"""Carries a spec from the hand that it was written for to that hand's other side."""

import mujoco
import numpy as np
from scipy.linalg import orthogonal_procrustes

from unilab_chord.hands.digits import StraightHand, anatomy_of, digit_ends, fork_of
from unilab_chord.hands.spec import HandSpec
from unilab_chord.hands.trees import jointed_leaves, lineage

_SAME_POINT, _SAME_SHAPE = 0.002, 0.01
"""Metres by which mirror images may differ: at a fingertip, and at the mean joint."""


def other_side(side: str) -> str:
    return "left" if side == "right" else "right"


def matching_names(hand: mujoco.MjModel, twin: mujoco.MjModel, side: str) -> dict[str, str]:
    """The twin's name for each body and joint of `hand`. Empty if the two are not built alike."""
    ours, theirs = _in_order(hand, side), _in_order(twin, other_side(side))
    if hand.body_jntnum[ours].tolist() != twin.body_jntnum[theirs].tolist():
        return {}
    names = {}
    for body, match in zip(map(hand.body, ours), map(twin.body, theirs), strict=True):
        names[body.name] = match.name
        for index in range(body.jntnum[0]):
            joint = hand.joint(body.jntadr[0] + index)
            names[joint.name] = twin.joint(match.jntadr[0] + index).name
    return {name: match for name, match in names.items() if name and match}


def _in_order(model: mujoco.MjModel, side: str) -> list[int]:
    """The bodies, depth first, with the digits from the thumb to the little finger."""
    if len(jointed_leaves(model)) < 3:  # a gripper has no thumb to tell
        return list(range(1, model.nbody))
    ends = digit_ends(model)
    hand = StraightHand(model, fork_of(model, ends))
    order = anatomy_of([hand.digit(end, hand.end_of(end)) for end in ends], side).order
    rank = np.full(model.nbody, len(ends))
    for place, digit in reversed(list(enumerate(order))):
        rank[lineage(model, ends[digit])] = place
    return sorted(range(1, model.nbody), key=lambda b: [(rank[a], a) for a in lineage(model, b)])


def points_of_pair(spec: HandSpec, models: dict[str, mujoco.MjModel]) -> dict[str, np.ndarray]:
    """By side, the wrist in the palm's frame, then each fingertip in its link's, (1 + digits, 3).

    The spec's own are for the side whose digits end nearest to them, and are mirrored to the other.
    """
    home, away = (_Pointed(spec, models, side) for side in ("right", "left"))
    if away.miss < home.miss - _SAME_POINT:
        home, away = away, home
    ours, theirs = (each.skeleton - each.skeleton.mean(0) for each in (home, away))
    mirror = orthogonal_procrustes(ours, theirs)[0]
    if np.linalg.norm(ours @ mirror - theirs, axis=1).mean() > _SAME_SHAPE:
        return dict.fromkeys(models, spec.points)  # which `hand_mistakes` then checks
    wrist = (home.points_w[0] - home.skeleton.mean(0)) @ mirror + away.skeleton.mean(0)
    tips = away.ends + (home.points_w[1:] - home.ends) @ mirror
    mirrored = np.array(list(map(away.hand.in_frame_of, away.links, [wrist, *tips])))
    differs = np.linalg.norm(mirrored - spec.points, axis=1, keepdims=True) > _SAME_POINT
    return {home.side: spec.points, away.side: np.where(differs, mirrored, spec.points)}


class _Pointed:
    """A straight hand with the spec's points on it, in the world's frame."""

    def __init__(self, spec: HandSpec, models: dict[str, mujoco.MjModel], side: str) -> None:
        self.side, model = side, models[side]
        self.links = [model.body(name).id for name in (spec.palm, *spec.fingertips)]
        self.hand = hand = StraightHand(model, self.links[0])
        self.points_w = np.array(list(map(hand.in_world, self.links, spec.points)))
        self.ends = np.array([hand.end_of(link) for link in self.links[1:]])
        self.miss = float(np.linalg.norm(self.points_w[1:] - self.ends, axis=1).sum())
        # A straight hand may be flat, so the way that it curls tells its palm from its back.
        digits = list(map(hand.digit, self.links[1:], self.ends))
        curled = [hand.in_world(hand.palm, digit.tip + 0.2 * digit.curl) for digit in digits]
        joints = hand.data.xanchor[[model.joint(name).id for name in spec.joints]]
        self.skeleton = np.vstack([joints, self.ends, curled])
