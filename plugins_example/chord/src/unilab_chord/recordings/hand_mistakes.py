"""Checks a hand's spec against the shape of its model."""

from collections.abc import Iterator

import mujoco
import numpy as np

from unilab_chord.hands.digits import StraightHand, anatomy_of
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.trees import jointed_leaves, lineage
from unilab_chord.recordings.findings import Finding

_OFF_THE_LINK = 0.02
"""Metres from a fingertip to the box around its link's shapes."""


def hand_mistakes(model: HandModel, side: str, retargeted: bool) -> Iterator[Finding]:
    """They stop the work only for a hand that is `retargeted`, which would come out wrong."""
    if model.folder is not None:
        for message in _mistakes(model, side):
            yield Finding(f"The hand spec's {message}", stops=retargeted)


def _mistakes(model: HandModel, side: str) -> Iterator[str]:
    spec, compiled = model.spec, model.load(side).compile()
    hand = StraightHand(compiled, compiled.body(spec.palm).id)
    links = {name: compiled.body(name).id for name in spec.fingertips}
    tips = dict(zip(links, map(hand.in_world, links.values(), model.points[side][1:]), strict=True))
    if misplaced := [found for name in links if (found := _misplaced(hand, name, tips[name]))]:
        yield from misplaced
    elif len({hand.joints_to(link)[-1] for link in links.values()}) < len(links):
        yield "`fingertips` has two on one digit."
    elif len(links) >= 3:
        anatomy = anatomy_of([hand.digit(links[name], tips[name]) for name in links])
        if anatomy.is_sure and anatomy.order != sorted(anatomy.order):
            in_order = ", ".join(list(links)[index] for index in anatomy.order)
            yield (
                "`fingertips` must run from the thumb to the little finger, as keypoints do. "
                f"By the hand's shape, that is: {in_order}."
                + " If only one side's is so, set `pair_by_shape: true`."
                * (len(spec.sides) > 1)
            )
        if anatomy.is_sure and anatomy.side not in (None, side):
            yield f"`{side}` is {getattr(spec, side)}, which by its shape is a {anatomy.side} hand."


def _misplaced(hand: StraightHand, name: str, tip_w: np.ndarray) -> str | None:
    model, link = hand.model, hand.model.body(name).id
    if hand.palm not in lineage(model, link) or not hand.joints_to(link):
        return f"fingertip {name} is on no digit of the palm: no joint lies between them."
    last = model.body_weldid[link]
    beyond = [b for b in jointed_leaves(model) if last in lineage(model, b)[:-1]]
    has_linkages = (model.eq_type == mujoco.mjtEq.mjEQ_CONNECT.value).any()
    if beyond and not has_linkages:
        return f"fingertip {name} is not its digit's last link. {model.body(beyond[-1]).name} is."
    if (apex := hand.apex(link)) is None:
        return None
    shapes = np.concatenate([*hand.shapes_moving_with(link).values()])
    if (gap := np.linalg.norm(tip_w - tip_w.clip(shapes.min(0), shapes.max(0)))) > _OFF_THE_LINK:
        end = (hand.in_frame_of(link, apex[1]).round(4) + 0.0).tolist()
        return f"fingertip {name} is {gap:.3g} m off its link, which ends at {end}, in metres."
    return None
