"""Lets an object that lay still on the table lie still in the simulator too.

A scan rounds off a box's bottom and misses that a can is round, and a simulated table has no
rolling resistance. So the shape rocks or rolls away where the real thing stayed.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull

from unilab_chord.fitting.alone import ObjectsAlone
from unilab_chord.physics.surfaces import Collisions
from unilab_chord.reference import Reference, rotations

FOOT_HEIGHTS = (0.0005, 0.001, 0.002)
"""Metres by which a collision shape may grow, tried in turn. A tracker is no more exact."""
_STILL_SECONDS, _STILL_METRES, _STILL_RADIANS = 0.25, 0.003, 0.05
_ON_THE_TABLE = 0.005
_WATCHED_STEPS = (3, 6, 12, 24, 48)
_MOST_TURN = 0.15
"""Radians. Up to this, a body only settles."""


def with_feet(reference: Reference, table_height: float) -> tuple[Reference, dict[int, float]]:
    """The reference, and by body the height of each flat foot that was needed and that helps."""
    heights = {}
    for body in range(reference.roots):
        if _lies_still(reference, body, table_height) and _rolls(reference, body):
            for height in FOOT_HEIGHTS:
                if not _rolls(footed := _with_foot(reference, body, height), body):
                    reference, heights[body] = footed, height
                    break
    return reference, heights


def _lies_still(reference: Reference, body: int, table_height: float) -> bool:
    motion = reference.motion
    start = slice(round(_STILL_SECONDS * motion.fps) + 1)
    pos, turns = motion.object_pos[start, body], rotations(motion.object_quat[start, body])
    lowest = pos[0, 2] + turns[0].apply(reference.bodies[body].vertices)[:, 2].min()
    return bool(
        abs(lowest - table_height) < _ON_THE_TABLE
        and np.linalg.norm(pos - pos[0], axis=1).max() < _STILL_METRES
        and (turns * turns[0].inv()).magnitude().max() < _STILL_RADIANS
    )


def _rolls(reference: Reference, body: int) -> bool:
    alone = ObjectsAlone(reference, Collisions(whole_objects=True))
    later = rotations(np.array([alone.left_at(0, steps)[body, 3:] for steps in _WATCHED_STEPS]))
    first = rotations(reference.motion.object_quat[0, body])
    return bool((later * first.inv()).magnitude().max() > _MOST_TURN)


def _with_foot(reference: Reference, body: int, height: float) -> Reference:
    """What is within `height` of the body's lowest point is carried down to that level."""
    up = rotations(reference.motion.object_quat[0, body]).as_matrix()[2]
    bodies, hulls = list(reference.bodies), []
    lowest = min((hull @ up).min() for hull in bodies[body].hulls)
    for hull in bodies[body].hulls:
        outline = _section(hull, hull @ up - lowest - height)
        grown = np.concatenate([hull, outline - height * up])
        hulls.append(grown[ConvexHull(grown).vertices] if len(outline) else hull)
    bodies[body] = replace(bodies[body], hulls=tuple(hulls))
    return replace(reference, bodies=tuple(bodies))


def _section(hull: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Where the hull's edges cross a plane, given each vertex's height `above` it."""
    triangles = ConvexHull(hull).simplices
    start, end = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    crossing = (above[start] < 0) != (above[end] < 0)
    start, end = start[crossing], end[crossing]
    share = above[start] / (above[start] - above[end])
    return hull[start] + share[:, None] * (hull[end] - hull[start])
