"""Checks that a hand's spec lists its digits as keypoints do."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.retargeting import landmarks
from unilab_chord.recordings.findings import Finding

_APART = 1.3
"""A thumb's base is this many times farther from any other than a finger's is."""


def fingertip_mistakes(hand: PosedHands) -> Iterator[Finding]:
    """For a one-handed rig. Where no digit stands apart as a thumb, any order is believed."""
    names = list(hand.rig.spec.fingertips)
    if len(names) < 3:
        return
    straight = np.clip(0, *hand.model.jnt_range[hand.fingers[0]].T)
    hand.pose(np.zeros(3), np.array([1.0, 0, 0, 0]), straight)
    keypoints, bodies, points = landmarks(hand)
    places, digits = hand.points_w(bodies, points), (keypoints - 1) // 4
    tips, bases = np.stack([places[digits == digit][[0, -1]] for digit in range(len(names))], 1)
    order = _anatomical(bases, tips)
    if order != sorted(order):
        yield Finding(
            "The hand spec's `fingertips` must run from the thumb to the little finger, as "
            f"keypoints do. By the hand's shape, that is: {', '.join(names[i] for i in order)}.",
            stops=True,
        )


def _anatomical(bases: np.ndarray, tips: np.ndarray) -> list[int]:
    """The order of digits with these (digits, 3) ends, or none if it cannot be told."""
    nearest = np.sort(cdist(bases, bases))[:, 1]
    thumb = int(nearest.argmax())
    fingers = np.delete(np.arange(len(bases)), thumb)
    if nearest[thumb] <= _APART * nearest[fingers].max():
        return []
    centred = bases - bases[fingers].mean(0)
    centred[thumb] += tips[thumb] - bases[thumb]
    across = centred @ np.linalg.svd(centred[fingers])[2][0]
    # The index finger is on the side of the thumb's tip, unless that faces the row's middle.
    sided = abs(across[thumb]) > 0.25 * np.ptp(across[fingers])
    towards_index = across[thumb] if sided else across[fingers[0]] - across[fingers[-1]]
    return [thumb, *fingers[np.argsort(-towards_index * across[fingers])].tolist()]
