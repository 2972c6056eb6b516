"""The worlds in which candidates are tried: the recording's own, and ones that differ from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unilab_chord.limits import FRICTION_FACTORS, MASS_FACTORS, MOST_SHIFT, MOST_YAW
from unilab_chord.planning import turns
from unilab_chord.reference import Reference
from unilab_chord.scene import object_qpos

CALM = np.isin(np.arange(36), [0, 3, 9, 13, 16, 19, *range(24, 36)])
"""Which worlds are undisturbed, but for an evaluation's jitter.

Half are. Most of them come last, since a disturbed world tells grasps apart sooner.
"""
_JITTER = 0.0035
"""More than an evaluation's, since the best of many candidates has also been the luckiest."""


class World(NamedTuple):
    """How a world differs from the recording's. Mass and friction are factors."""

    mass: float
    friction: float
    shift: np.ndarray
    """Of each free body's start, in metres, (roots, 3)."""
    yaw: np.ndarray
    """Radians about each one's centre of mass, (roots,)."""


def draw_worlds(at_rest: np.ndarray, rng: np.random.Generator) -> list[World]:
    """One for each of `CALM`, of which the first is the recording's own."""
    roots = len(at_rest)
    worlds = [World(1.0, 1.0, np.zeros((roots, 3)), np.zeros(roots))]
    # Evenly spread, so that few worlds already cover the corners.
    count = int(np.count_nonzero(~CALM))
    draws = np.transpose([_halton(base, count, rng) for base in (5, 7, 11, 3, 2)])
    # The most slippery comes first, since it tells grasps apart soonest.
    draws = np.roll(draws, -draws[:, 4].argmin(), axis=0)
    # Each body is moved in its own way, as in an evaluation.
    moves = np.stack([draws[:, :3], *(rng.permuted(draws[:, :3], axis=0) for _ in at_rest[1:])], -1)
    spread = zip(draws, moves, strict=True)
    for calm in CALM[1:]:
        shift = rng.uniform(-_JITTER, _JITTER, (roots, 3))
        if calm:
            worlds.append(World(1.0, 1.0, shift, np.zeros(roots)))
            continue
        draw, move = next(spread)
        x, y, yaw = (2 * move - 1) * at_rest
        shift[:, :2] += MOST_SHIFT * np.transpose([x, y])
        mass = np.interp(draw[3], [0, 1], MASS_FACTORS)
        worlds.append(
            World(mass, np.interp(draw[4], [0, 1], FRICTION_FACTORS), shift, MOST_YAW * yaw)
        )
    return worlds


def object_starts(reference: Reference, worlds: Sequence[World]) -> np.ndarray:
    """The objects' first coordinates, laid out as `object_qpos`, (worlds, ·)."""
    shift, yaw = (np.array([getattr(world, name) for world in worlds]) for name in ("shift", "yaw"))
    starts = np.tile(object_qpos(reference)[0], (len(worlds), 1))
    for root in range(reference.roots):
        pose = starts[:, 7 * root : 7 * root + 7]
        turn = turns.from_rotvec(np.outer(yaw[:, root], [0, 0, 1]))
        lever = turns.apply(pose[:, 3:], reference.bodies[root].com)
        pose[:, :3] += shift[:, root] + lever - turns.apply(turn, lever)
        pose[:, 3:] = turns.product(turn, pose[:, 3:])
    return starts


def _halton(base: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """One axis of a scrambled Halton sequence. SciPy's takes half a second to import."""
    places = base ** np.arange(10)
    digits = [rng.permutation(base)[np.arange(count) // place % base] for place in places]
    return (1 / (base * places)) @ digits
