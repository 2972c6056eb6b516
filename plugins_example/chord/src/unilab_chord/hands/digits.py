"""Tells a hand's thumb from its fingers, and a left hand from a right one, by shape alone."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.distance import cdist

from unilab_chord.hands.anatomy import DIGITS
from unilab_chord.hands.shapes import collision_points
from unilab_chord.hands.trees import common_ancestor, jointed_leaves, lineage
from unilab_core import UserError

_DISTINCT, _APEX = 0.01, 0.001
"""Metres between joints that count as two, and the depth of the cap that is a fingertip."""
_CLEAR_LEAD, _CLEAR_CURL, _CLEAR_SIDE = 0.3, 0.1, 0.25


class Digit(NamedTuple):
    """In the palm's frame, with the hand straight, in metres."""

    base: np.ndarray
    """The knuckle: the first of its last three joints."""
    tip: np.ndarray
    curl: np.ndarray
    """How the tip sets off as those joints move to the middle of their ranges."""


class Anatomy(NamedTuple):
    order: list[int]
    """The digits from the thumb to the little finger."""
    is_sure: bool
    """Whether one digit clearly stands apart as the thumb."""
    side: str | None
    """None where the hand is symmetric, or does not show which way it closes."""


class StraightHand:
    """A compiled model, with each joint as near to 0 as it can be. Bodies and joints are IDs."""

    def __init__(self, model: mujoco.MjModel, palm: int) -> None:
        self.model, self.data, self.palm = model, mujoco.MjData(model), palm
        ranged = np.flatnonzero(model.jnt_limited & (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE))
        self.data.qpos[model.jnt_qposadr[ranged]] = np.clip(0, *model.jnt_range[ranged].T)
        mujoco.mj_kinematics(model, self.data)

    def in_frame_of(self, body: int, points_w: np.ndarray) -> np.ndarray:
        return (points_w - self.data.xpos[body]) @ self.data.xmat[body].reshape(3, 3)

    def in_world(self, body: int, points_b: np.ndarray) -> np.ndarray:
        return self.data.xpos[body] + points_b @ self.data.xmat[body].reshape(3, 3).T

    def joints_to(self, link: int) -> list[int]:
        """Those between the palm and `link`, from the palm outwards."""
        bodies = lineage(self.model, link)
        below_palm = bodies[bodies.index(self.palm) + 1 :]
        return np.flatnonzero(np.isin(self.model.jnt_bodyid, below_palm)).tolist()

    def shapes_moving_with(self, link: int) -> dict[int, np.ndarray]:
        """World points on the collision shapes of each body that is rigid with `link`."""
        rigid = np.flatnonzero(self.model.body_weldid == self.model.body_weldid[link]).tolist()
        points = {body: collision_points(self.model, body) for body in rigid if body}
        return {body: self.in_world(body, found) for body, found in points.items() if len(found)}

    def apex(self, link: int) -> tuple[int, np.ndarray] | None:
        """The body and the world point at which the digit that ends in `link` reaches farthest."""
        shapes, last = self.shapes_moving_with(link), self.joints_to(link)[-1]
        if not shapes:
            return None
        points = np.concatenate([*shapes.values()])
        outward = (points.min(0) + points.max(0)) / 2 - self.data.xanchor[last]
        across = outward - (outward @ self.data.xaxis[last]) * self.data.xaxis[last]
        outward = _unit(across if np.linalg.norm(across) > _APEX else outward)
        reach = {body: (found @ outward).max() for body, found in shapes.items()}
        body = max(reach, key=lambda body: reach[body])
        return body, shapes[body][shapes[body] @ outward > reach[body] - _APEX].mean(0)

    def end_of(self, link: int) -> np.ndarray:
        """The world point of the `apex`, or the link's origin if it has no shape."""
        apex = self.apex(link)
        return apex[1] if apex else self.data.xpos[link]

    def digit(self, link: int, tip_w: np.ndarray) -> Digit:
        model, data = self.model, self.data
        places: list[np.ndarray] = []
        curl = np.zeros(3)
        for joint in reversed(self.joints_to(link)):
            if not places or np.linalg.norm(data.xanchor[joint] - places[-1]) > _DISTINCT:
                if len(places) == 3:
                    break
                places.append(data.xanchor[joint])
            turn = model.jnt_range[joint].mean() - data.qpos[model.jnt_qposadr[joint]]
            curl += turn * np.cross(data.xaxis[joint], tip_w - data.xanchor[joint])
        base, tip, curled = self.in_frame_of(self.palm, np.array([places[-1], tip_w, tip_w + curl]))
        return Digit(base, tip, curled - tip)


def anatomy_of(digits: Sequence[Digit], side: str | None = None) -> Anatomy:
    """For three digits or more. `side` orders the fingers where the thumb faces their middle."""
    bases, tips, curls = np.swapaxes(digits, 0, 1)
    oddness = _to_nearest(cdist(bases, bases))
    oddness /= max(np.median(oddness), _APEX)
    for directions in (_unit(tips - bases), _unit(curls)):
        oddness += _to_nearest(cdist(directions, directions))
    *_, runner_up, thumb = np.argsort(oddness, kind="stable").tolist()
    fingers = np.delete(np.arange(len(digits)), thumb)

    centre, forward = bases[fingers].mean(0), (tips - bases)[fingers].mean(0)
    row = np.linalg.svd(bases[fingers] - centre)[2][0]
    # A right hand closes towards row × forward, when `row` points to its index finger.
    closing = curls[fingers].mean(0) @ _unit(np.cross(row, forward)) / np.linalg.norm(forward)
    across, of_thumb = (bases[fingers] - centre) @ row, (tips[thumb] - centre) @ row
    seen = None
    if abs(of_thumb) > _CLEAR_SIDE * np.ptp(across):
        towards_index = of_thumb
        if abs(closing) > _CLEAR_CURL:
            seen = "right" if closing * of_thumb > 0 else "left"
    elif side and abs(closing) > _CLEAR_CURL:
        towards_index = closing if side == "right" else -closing
    else:
        towards_index = across[0] - across[-1]
    order = [thumb, *fingers[np.argsort(-towards_index * across)].tolist()]
    return Anatomy(order, bool(oddness[thumb] > oddness[runner_up] + _CLEAR_LEAD), seen)


def digit_ends(model: mujoco.MjModel) -> list[int]:
    """The last jointed body of each digit."""
    leaves = jointed_leaves(model)
    if len(leaves) > 1:
        leaves = _without_linkages(StraightHand(model, fork_of(model, leaves)), leaves)
    if not 3 <= len(leaves) <= len(DIGITS):
        names = ", ".join(model.body(body).name or "an unnamed body" for body in leaves)
        raise UserError(
            f"it has {len(leaves)} chain(s) of joints{f', ending in {names}' * bool(names)}. "
            f"A spec is drafted for one hand of 3 to {len(DIGITS)} digits."
        )
    return leaves


def _without_linkages(hand: StraightHand, leaves: list[int]) -> list[int]:
    """Of the branches that a constraint ties together, the digit is the one that reaches far."""
    model, knuckles = hand.model, hand.data.xpos[hand.palm]

    def reach(leaf: int) -> float:
        return float(np.linalg.norm(hand.end_of(leaf) - knuckles))

    bars = set()
    for equality in np.flatnonzero(model.eq_type == mujoco.mjtEq.mjEQ_CONNECT.value):
        tied = np.array([model.eq_obj1id[equality], model.eq_obj2id[equality]])
        if model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE.value:
            tied = model.site_bodyid[tied]
        ends = [leaf for leaf in leaves if set(model.body_weldid[tied]) & set(lineage(model, leaf))]
        if len(ends) == 2:
            bars.add(min(ends, key=reach))
    return [leaf for leaf in leaves if leaf not in bars]


def fork_of(model: mujoco.MjModel, bodies: list[int]) -> int:
    if not (fork := common_ancestor(model, bodies)):
        raise UserError("its digits hang from the world, not from one body. Put them in a palm.")
    return fork


def _to_nearest(distances: np.ndarray) -> np.ndarray:
    return np.sort(distances)[:, 1]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True).clip(1e-9)
