"""Reads a hand's structure from its shape alone: its digits, its thumb, its side and its twin.

Bodies and joints are the IDs of a compiled model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import cdist

from unilab_chord.hands.spec import HandSpec
from unilab_chord.scene.geometry import as_rotation, normalize
from unilab_core import UserError
from unilab_core.sim import geom_mesh

DIGITS = ("thumb", "index", "middle", "ring", "pinky")
MIN_JOINT_SPACING = 0.01
"""Joints that are closer than this many metres count as one, such as a knuckle's two."""

_TIP_DEPTH = 0.001
"""The depth of the cap whose centre is a fingertip, in metres."""
_THUMB_MARGIN, _MIN_CURL, _MIN_THUMB_OFFSET = 0.3, 0.1, 0.25
"""The evidence that settles which digit is the thumb, how the hand closes, and its side."""
_POINT_TOLERANCE, _SHAPE_TOLERANCE = 0.002, 0.01
"""Mirror images may differ by these metres at a fingertip, and on average at a joint."""


def other_side(side: str) -> str:
    return "left" if side == "right" else "right"


def lineage(model: mujoco.MjModel, body: int) -> list[int]:
    """Return the chain of bodies from a child of the world body down to `body`."""
    return [*lineage(model, model.body_parentid[body]), int(body)] if body else []


def jointed_leaves(model: mujoco.MjModel) -> list[int]:
    """Return the bodies that have a joint, and no descendant with one."""
    jointed = np.flatnonzero(model.body_jntnum).tolist()
    ancestors = {body for link in jointed for body in lineage(model, link)[:-1]}
    return [body for body in jointed if body not in ancestors]


def common_ancestor(model: mujoco.MjModel, bodies: Sequence[int]) -> int:
    """Return the deepest body that is or carries each of `bodies`. It may be the world body."""
    lineages = [set(lineage(model, body)) for body in bodies]
    return max(set.intersection(*lineages), default=0) if lineages else 0


def collision_points(model: mujoco.MjModel, body: int) -> np.ndarray:
    """Return the vertices of a body's collision shapes in its frame, (n, 3). There may be none."""
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    points = [
        as_rotation(model.geom_quat[geom]).apply(geom_mesh(model, geom)[0].astype(float))
        + model.geom_pos[geom]
        for geom in np.flatnonzero(collides & (model.geom_bodyid == body)).tolist()
    ]
    return np.concatenate([np.zeros((0, 3)), *points])


class Digit(NamedTuple):
    """A digit of a straight hand, in the palm's frame, in metres."""

    base: np.ndarray
    """The knuckle, which is the first of its last three joints."""
    tip: np.ndarray
    curl: np.ndarray
    """The tip's motion, to first order, as those joints go to the middle of their ranges."""


class DigitLayout(NamedTuple):
    order: list[int]
    """The indices of the digits, from the thumb to the little finger."""
    has_clear_thumb: bool
    side: str | None
    """The hand's side, or None if it is symmetric or does not show which way it closes."""


class StraightHand:
    """A compiled hand, posed with each joint as near to 0 as its range allows."""

    def __init__(self, model: mujoco.MjModel, palm: int) -> None:
        self.model, self.data, self.palm = model, mujoco.MjData(model), palm
        ranged = np.flatnonzero(model.jnt_limited & (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE))
        self.data.qpos[model.jnt_qposadr[ranged]] = np.clip(0, *model.jnt_range[ranged].T)
        mujoco.mj_kinematics(model, self.data)

    def to_local(self, body: int, points_w: np.ndarray) -> np.ndarray:
        return (points_w - self.data.xpos[body]) @ self.data.xmat[body].reshape(3, 3)

    def to_world(self, body: int, points_b: np.ndarray) -> np.ndarray:
        return self.data.xpos[body] + points_b @ self.data.xmat[body].reshape(3, 3).T

    def joints_to(self, link: int) -> list[int]:
        """Return the joints between the palm and `link`, from the palm outwards."""
        bodies = lineage(self.model, link)
        below_palm = bodies[bodies.index(self.palm) + 1 :]
        return np.flatnonzero(np.isin(self.model.jnt_bodyid, below_palm)).tolist()

    def welded_shapes(self, link: int) -> dict[int, np.ndarray]:
        """Return the world collision vertices of each body that is rigidly joined to `link`."""
        welded = np.flatnonzero(self.model.body_weldid == self.model.body_weldid[link]).tolist()
        points = {body: collision_points(self.model, body) for body in welded if body}
        return {body: self.to_world(body, found) for body, found in points.items() if len(found)}

    def apex(self, link: int) -> tuple[int, np.ndarray] | None:
        """Return the body and the world point where the digit ending in `link` reaches farthest."""
        shapes, last = self.welded_shapes(link), self.joints_to(link)[-1]
        if not shapes:
            return None
        points = np.concatenate([*shapes.values()])
        outward = (points.min(0) + points.max(0)) / 2 - self.data.xanchor[last]
        across = outward - (outward @ self.data.xaxis[last]) * self.data.xaxis[last]
        outward = normalize(across if np.linalg.norm(across) > _TIP_DEPTH else outward)
        reach = {body: (found @ outward).max() for body, found in shapes.items()}
        body = max(reach, key=lambda body: reach[body])
        return body, shapes[body][shapes[body] @ outward > reach[body] - _TIP_DEPTH].mean(0)

    def tip_w(self, link: int) -> np.ndarray:
        """Return the point of the `apex`, or the link's origin if it has no shape."""
        apex = self.apex(link)
        return apex[1] if apex else self.data.xpos[link]

    def digit(self, link: int, tip_w: np.ndarray) -> Digit:
        model, data = self.model, self.data
        anchors: list[np.ndarray] = []
        curl = np.zeros(3)
        for joint in reversed(self.joints_to(link)):
            if not anchors or np.linalg.norm(data.xanchor[joint] - anchors[-1]) > MIN_JOINT_SPACING:
                if len(anchors) == 3:
                    break
                anchors.append(data.xanchor[joint])
            angle = model.jnt_range[joint].mean() - data.qpos[model.jnt_qposadr[joint]]
            curl += angle * np.cross(data.xaxis[joint], tip_w - data.xanchor[joint])
        base, tip, curled = self.to_local(self.palm, np.array([anchors[-1], tip_w, tip_w + curl]))
        return Digit(base, tip, curled - tip)


def digit_layout(digits: Sequence[Digit], side: str | None = None) -> DigitLayout:
    """Order three digits or more. `side` decides where the thumb faces the fingers' middle."""
    bases, tips, curls = np.swapaxes(digits, 0, 1)
    # The thumb differs most from its nearest neighbour, in place, direction and way of curling.
    oddness = _nearest_neighbor_distances(bases)
    oddness /= max(np.median(oddness), _TIP_DEPTH)
    for directions in (normalize(tips - bases), normalize(curls)):
        oddness += _nearest_neighbor_distances(directions)
    *_, runner_up, thumb = np.argsort(oddness, kind="stable").tolist()
    fingers = np.delete(np.arange(len(digits)), thumb)

    center, forward = bases[fingers].mean(0), (tips - bases)[fingers].mean(0)
    row = np.linalg.svd(bases[fingers] - center)[2][0]
    # A right hand closes towards row × forward, when `row` points to its index finger.
    closing = curls[fingers].mean(0) @ normalize(np.cross(row, forward)) / np.linalg.norm(forward)
    across, thumb_across = (bases[fingers] - center) @ row, (tips[thumb] - center) @ row
    detected = None
    if abs(thumb_across) > _MIN_THUMB_OFFSET * np.ptp(across):
        towards_index = thumb_across
        if abs(closing) > _MIN_CURL:
            detected = "right" if closing * thumb_across > 0 else "left"
    elif side and abs(closing) > _MIN_CURL:
        towards_index = closing if side == "right" else -closing
    else:
        towards_index = across[0] - across[-1]
    order = [thumb, *fingers[np.argsort(-towards_index * across)].tolist()]
    return DigitLayout(order, bool(oddness[thumb] > oddness[runner_up] + _THUMB_MARGIN), detected)


def _nearest_neighbor_distances(points: np.ndarray) -> np.ndarray:
    return np.sort(cdist(points, points))[:, 1]


def distal_links(model: mujoco.MjModel) -> list[int]:
    """Return the last jointed body of each digit."""
    leaves = jointed_leaves(model)
    if len(leaves) > 1:
        leaves = _without_linkages(StraightHand(model, digits_root(model, leaves)), leaves)
    if not 3 <= len(leaves) <= len(DIGITS):
        names = ", ".join(model.body(body).name or "an unnamed body" for body in leaves)
        ending = f", ending in {names}" if names else ""
        raise UserError(
            f"it has {len(leaves)} chain(s) of joints{ending}. "
            f"A spec is drafted for one hand of 3 to {len(DIGITS)} digits."
        )
    return leaves


def digits_root(model: mujoco.MjModel, links: list[int]) -> int:
    """Return the body from which the digits that end in `links` branch."""
    if not (root := common_ancestor(model, links)):
        raise UserError("its digits hang from the world, not from one body. Put them in a palm.")
    return root


def _without_linkages(hand: StraightHand, leaves: list[int]) -> list[int]:
    """Of two branches that a constraint connects, keep the one that reaches farther."""
    model = hand.model

    def reach(leaf: int) -> float:
        return float(np.linalg.norm(hand.tip_w(leaf) - hand.data.xpos[hand.palm]))

    linkages = set()
    for equality in np.flatnonzero(model.eq_type == mujoco.mjtEq.mjEQ_CONNECT.value):
        tied = np.array([model.eq_obj1id[equality], model.eq_obj2id[equality]])
        if model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE.value:
            tied = model.site_bodyid[tied]
        ends = [leaf for leaf in leaves if set(model.body_weldid[tied]) & set(lineage(model, leaf))]
        if len(ends) == 2:
            linkages.add(min(ends, key=reach))
    return [leaf for leaf in leaves if leaf not in linkages]


def match_names(hand: mujoco.MjModel, twin: mujoco.MjModel, side: str) -> dict[str, str]:
    """Map the names of `hand` to its twin's, or return nothing if their trees differ."""
    ours, theirs = _bodies_in_order(hand, side), _bodies_in_order(twin, other_side(side))
    if hand.body_jntnum[ours].tolist() != twin.body_jntnum[theirs].tolist():
        return {}
    names = {}
    for body, match in zip(map(hand.body, ours), map(twin.body, theirs), strict=True):
        names[body.name] = match.name
        for index in range(body.jntnum[0]):
            joint = hand.joint(body.jntadr[0] + index)
            names[joint.name] = twin.joint(match.jntadr[0] + index).name
    return {name: match for name, match in names.items() if name and match}


def _bodies_in_order(model: mujoco.MjModel, side: str) -> list[int]:
    """Return the bodies depth first, with the digits from the thumb to the little finger."""
    if len(jointed_leaves(model)) < 3:  # A gripper has no thumb.
        return list(range(1, model.nbody))
    ends = distal_links(model)
    hand = StraightHand(model, digits_root(model, ends))
    order = digit_layout([hand.digit(end, hand.tip_w(end)) for end in ends], side).order
    rank = np.full(model.nbody, len(ends))
    for place, digit in reversed(list(enumerate(order))):
        rank[lineage(model, ends[digit])] = place
    return sorted(range(1, model.nbody), key=lambda b: [(rank[a], a) for a in lineage(model, b)])


def mirror_spec_points(spec: HandSpec, models: dict[str, mujoco.MjModel]) -> dict[str, np.ndarray]:
    """Return each side's wrist and fingertips in their links' frames, (1 + digits, 3).

    The spec's own points belong to the side whose digits end nearest to them, and are mirrored to
    the other side.
    """
    source, target = (_AnnotatedHand(spec, models[side], side) for side in ("right", "left"))
    if target.tip_error < source.tip_error - _POINT_TOLERANCE:
        source, target = target, source
    ours, theirs = (each.skeleton - each.skeleton.mean(0) for each in (source, target))
    mirror = orthogonal_procrustes(ours, theirs)[0]
    if np.linalg.norm(ours @ mirror - theirs, axis=1).mean() > _SHAPE_TOLERANCE:
        return dict.fromkeys(models, spec.points)  # They are no mirror images.
    wrist = (source.points_w[0] - source.skeleton.mean(0)) @ mirror + target.skeleton.mean(0)
    tips = target.tips_w + (source.points_w[1:] - source.tips_w) @ mirror
    mirrored = np.array(list(map(target.hand.to_local, target.links, [wrist, *tips])))
    differs = np.linalg.norm(mirrored - spec.points, axis=1, keepdims=True) > _POINT_TOLERANCE
    return {source.side: spec.points, target.side: np.where(differs, mirrored, spec.points)}


class _AnnotatedHand:
    """A straight hand with the spec's points on it, in the world frame."""

    def __init__(self, spec: HandSpec, model: mujoco.MjModel, side: str) -> None:
        self.side = side
        self.links = [model.body(name).id for name in (spec.palm, *spec.fingertips)]
        self.hand = hand = StraightHand(model, self.links[0])
        self.points_w = np.array(list(map(hand.to_world, self.links, spec.points)))
        self.tips_w = np.array([hand.tip_w(link) for link in self.links[1:]])
        self.tip_error = float(np.linalg.norm(self.points_w[1:] - self.tips_w, axis=1).sum())
        # A straight hand may be flat, so the way that it curls tells its palm from its back.
        digits = list(map(hand.digit, self.links[1:], self.tips_w))
        curled = [hand.to_world(hand.palm, digit.tip + 0.2 * digit.curl) for digit in digits]
        joints = hand.data.xanchor[[model.joint(name).id for name in spec.joints]]
        self.skeleton = np.vstack([joints, self.tips_w, curled])
