"""The table of an imported recording: as it is given, or as large as the recording allows.

Real objects overhang small tables, and fingers reach under their edges. A table that is too large
would push those fingers out of their grasp. So a rectangle grows from under the resting objects,
in stages, until something that was recorded would be inside it. The nearer a stage is to the
objects, the deeper a point must be to stop it, since trackers err and the objects must not fall.

A rectangle is held as its `reach`, (4,): how far it extends along +x, +y, −x and −y of a frame
that is turned by its yaw about the world's origin.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.recordings.labelling import link_surfaces
from unilab_chord.recordings.objects import sample_surface
from unilab_chord.reference import Reference, RigidBody, Support, rotations
from unilab_core import UserError

# Lengths are in metres.
_THICKNESS, _FINGER_RADIUS = 0.02, 0.008
_MOST_OVERHANG = 0.3
"""How far a table may reach past the box around the objects' paths."""
_SHIFT, _LEAST_SUPPORT = 0.02, 0.01
"""How far an episode may move an object, and the table that must remain around its centre."""
_SURE, _LIKELY, _GRAZING, _PASSING = 0.012, 0.005, -0.002, -0.04
"""The depths below the top from which a keypoint stops each stage."""
_AROUND = 0.08
"""Past this from the objects, the table gives way to a low hand, lest a bulkier palm catch it."""
_CLEAR_BELOW = 0.06
"""The last stages also leave room for a hand this far down, since a robot's is the bulkier."""
_TOUCHING, _MISPLACED, _STEADY_SECONDS = 0.006, 0.015, 0.2
_YAWS = np.radians(np.arange(0, 90, 5))
_GRID = 0.002
_MOST_FRAMES, _MOST_FOOTPRINTS, _POINTS_PER_BODY, _MOST_FACES = 1500, 40, 500, 5000


class _Rests(NamedTuple):
    """Where the objects lie on the table, seen from above."""

    centres: np.ndarray
    """Their centres of mass, (N, 2)."""
    footprints: np.ndarray
    """Their lowest points, (M, 2)."""


class _Obstacles(NamedTuple):
    xy: np.ndarray
    depth: np.ndarray
    """How far below the top each is, as evidence that no table was there, (N,)."""


def given_table(rectangle: Sequence[float], height: float) -> Support:
    """Make a table from its centre's x and y, length and width in metres, and a yaw in radians."""
    try:
        values = np.asarray_chkfinite(rectangle, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape not in ((4,), (5,)):
        raise UserError(f"--table takes the numbers X Y LENGTH WIDTH [YAW], not {rectangle}.")
    yaw = values[4] if len(values) == 5 else 0.0
    if values[2:4].min() <= 0:
        raise UserError("The LENGTH and WIDTH of --table must be positive.")
    if abs(yaw) > 2 * np.pi:
        raise UserError(f"The YAW of --table is in radians: {yaw:g}° is {np.radians(yaw):.4f}.")
    return _slab(values[:2], values[2:4], yaw, height)


def stands_under(table: Support, reference: Reference) -> bool:
    """Tell whether the table is under every centre of mass wherever an object rests."""
    centres = _rests(reference, table.top).centres
    offsets = (centres - table.pos[:2]) @ rotations(table.quat).as_matrix()[:2, :2]
    return bool((abs(offsets) <= table.half_size[:2]).all())


def fit_table(reference: Reference, height: float, hands: PosedHands) -> Support:
    """Find the largest table, with its top at `height` metres, that the recording allows.

    `hands` give their shape to any hand of the motion that has no keypoints.
    """
    rests = _rests(reference, height)
    if not len(rests.centres):  # nothing is put down, so it grows from under the lowest pass
        path = _centres_of_mass(reference, range(len(reference.bodies)), slice(None))
        rests = _Rests(*[path[path[:, 2].argmin(), None, :2]] * 2)
    points = [*_hand_points(reference, height, hands), *_object_points(reference, height)]
    obstacles = _obstacles(np.concatenate(points), height)
    origins = reference.motion.object_pos[..., :2].reshape(-1, 2)
    bounds = _extents(origins, 0).max(0) + _MOST_OVERHANG
    if (_extents(rests.centres, 0) + _SHIFT > bounds).any():  # a mesh lies far from its origin
        bounds = _extents(rests.centres, 0).max(0) + _MOST_OVERHANG
    tables = [(*_grown_at(yaw, rests, obstacles, bounds), yaw) for yaw in _YAWS]
    _, reach, yaw = max(tables, key=lambda table: table[0])
    centre = (reach[:2] - reach[2:]) / 2 @ _axes(yaw)
    return _slab(centre, reach[:2] + reach[2:], yaw, height)


def _slab(centre: np.ndarray, size: np.ndarray, yaw: float, height: float) -> Support:
    pos = np.append(centre, height - _THICKNESS / 2)
    quat = np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])
    return Support(False, pos, quat, np.append(size, _THICKNESS) / 2)


def _axes(yaw: float) -> np.ndarray:
    return np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])


def _extents(xy: np.ndarray, yaw: float) -> np.ndarray:
    """Return the reach that just takes in each of (N, 2) points, (N, 4)."""
    along = xy @ _axes(yaw).T
    return np.hstack([along, -along])


def _grown_at(
    yaw: float, rests: _Rests, obstacles: _Obstacles, bounds: np.ndarray
) -> tuple[tuple[float, ...], np.ndarray]:
    """Return the merits, the most important first, and the reach of the table with this yaw."""
    centres, feet = _extents(rests.centres, yaw).max(0), _extents(rests.footprints, yaw)
    stops = _extents(obstacles.xy, yaw) - _FINGER_RADIUS
    outline = _extents(_outline(bounds), yaw)
    # Only a turned table can poke a corner through the bounds.
    fence = outline - _FINGER_RADIUS if yaw else outline[:0]
    most = outline.max(0)
    reach = centres + _LEAST_SUPPORT
    for wanted, depth in (
        (centres + _LEAST_SUPPORT + _SHIFT, _SURE),
        (feet.max(0) + _SHIFT, _LIKELY),
        (feet.max(0) + _AROUND, _GRAZING),
        (most, _PASSING),
    ):
        in_the_way = np.concatenate([stops[obstacles.depth >= depth], fence])
        reach = _grown(reach, np.minimum(wanted, most), in_the_way)
    pierced = (stops[obstacles.depth >= _SURE] < reach - 1e-9).all(1).sum()
    support = min((reach - centres).min(), _LEAST_SUPPORT + _SHIFT)
    covered = (feet <= reach).all(1).mean()
    area = (reach[:2] + reach[2:]).prod()
    return (-pierced, round(support, 3), round(covered, 1), area), reach


def _grown(reach: np.ndarray, wanted: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Move all sides out at one pace, each until it is as `wanted` or meets one of the `stops`.

    Those are (N, 4) reaches that must not be passed on all four sides. Any that are passed already
    have been overruled, and stop nothing.
    """
    reach, free = reach.copy(), wanted > reach
    stops = stops[(stops >= reach - 1e-9).any(1)]
    while free.any():
        gaps = stops - reach
        gaps = np.where(free, gaps[(gaps[:, ~free] < -1e-9).all(1)], -np.inf)
        room = np.where(free, wanted - reach, np.inf)
        if len(gaps):
            first = gaps[gaps.max(1).argmin()]
            room[first.argmax()] = min(room[first.argmax()], first.max())
        reach[free] += room.min()
        free[room.argmin()] = False
    return reach


def _outline(bounds: np.ndarray) -> np.ndarray:
    """Return (N, 2) points around a rectangle of no yaw, at most a finger's radius apart."""
    (right, back), (left, front) = bounds[:2], -bounds[2:]
    corners = np.array([[left, front], [right, front], [right, back], [left, back]])
    count = min(int(np.ptp(corners, axis=0).max() / _FINGER_RADIUS) + 2, 2000)
    return np.linspace(corners, np.roll(corners, 1, 0), count).reshape(-1, 2)


def _rests(reference: Reference, height: float) -> _Rests:
    motion, frames = reference.motion, _thinned(len(reference.motion), _MOST_FRAMES)
    window = 1 + 2 * round(_STEADY_SECONDS / 2 * motion.fps * len(frames) / len(motion))
    centres, footprints = [np.zeros((0, 2))], [np.zeros((0, 2))]
    for root in range(reference.roots):
        parts = [0, 1] if reference.hinge else [root]
        corners = {part: _extreme_points(reference.bodies[part]) for part in parts}
        heights = np.hstack([_heights(reference, part, frames, corners[part]) for part in parts])
        gap = heights.min(1) - height
        lying = abs(gap) < _TOUCHING
        # A tracker may misplace an object for as long as it lies where it starts or ends.
        for end in gap[[0, -1]]:
            lying |= (abs(end) <= _MISPLACED) & (abs(gap - end) < _TOUCHING / 2)
        # One that is lowered past the table's edge is at that height for a moment too.
        passing = maximum_filter1d(gap, window) - minimum_filter1d(gap, window) > 2 * _TOUCHING
        lying[1:-1] &= ~passing[1:-1]
        if not len(resting := frames[lying]):
            continue
        centres.append(_centres_of_mass(reference, parts, resting)[:, :2])
        some = resting[_thinned(len(resting), _MOST_FOOTPRINTS)]
        points = np.hstack([_placed(reference, part, some, corners[part]) for part in parts])
        lowest = points[..., 2] < points[..., 2].min(1, keepdims=True) + _TOUCHING
        footprints.append(points[lowest, :2])
    return _Rests(np.concatenate(centres), np.concatenate(footprints))


def _extreme_points(body: RigidBody) -> np.ndarray:
    """Return the (N, 3) vertices that the body can lie on, thinned to a few hundred."""
    vertices = np.concatenate(body.hulls)
    directions = np.random.default_rng(0).standard_normal((_POINTS_PER_BODY, 3))
    return vertices[np.unique([(vertices @ direction).argmax() for direction in directions])]


def _centres_of_mass(
    reference: Reference, parts: Sequence[int], frames: np.ndarray | slice
) -> np.ndarray:
    """Return the parts' common centre of mass in the world, (frames, 3)."""
    each = [_placed(reference, part, frames, reference.bodies[part].com[None]) for part in parts]
    return np.average(each, 0, [reference.bodies[part].mass for part in parts])[:, 0]


def _placed(
    reference: Reference, body: int, frames: np.ndarray | slice, points_b: np.ndarray
) -> np.ndarray:
    """Return a body's (N, 3) points in the world, (frames, N, 3)."""
    axes = rotations(reference.motion.object_quat[frames, body]).as_matrix()
    return reference.motion.object_pos[frames, body, None] + points_b @ axes.swapaxes(1, 2)


def _heights(
    reference: Reference, body: int, frames: np.ndarray, points_b: np.ndarray
) -> np.ndarray:
    """Return only the heights of what `_placed` gives, (frames, N)."""
    up_b = rotations(reference.motion.object_quat[frames, body]).as_matrix()[:, 2]
    return reference.motion.object_pos[frames, body, 2:] + up_b @ points_b.T


def _hand_points(reference: Reference, height: float, hands: PosedHands) -> Iterator[np.ndarray]:
    motion = reference.motion
    yield motion.keypoints[:, motion.has_keypoints].reshape(-1, 3)
    if motion.has_keypoints.all():
        return
    links = hands.bodies(*hands.rig.spec.contact_links)[~motion.has_keypoints].ravel()
    on_links = link_surfaces(hands, links)[:, ::8].swapaxes(1, 2)
    for frame in _thinned(len(motion), _MOST_FRAMES):
        hands.pose_at(motion, frame)
        points = (
            hands.data.xpos[links, :, None] + hands.data.xmat[links].reshape(-1, 3, 3) @ on_links
        )
        yield _as_keypoints(points.swapaxes(1, 2), height)


def _object_points(reference: Reference, height: float) -> Iterator[np.ndarray]:
    frames = _thinned(len(reference.motion), _MOST_FRAMES)
    for index, body in enumerate(reference.bodies):
        faces = body.faces[_thinned(len(body.faces), _MOST_FACES)]
        surface = sample_surface(body.vertices, faces, _POINTS_PER_BODY)[0]
        points = np.concatenate([surface, _extreme_points(body)])
        low = frames[_heights(reference, index, frames, points).min(1) < height - _TOUCHING]
        if len(low):
            yield _as_keypoints(_placed(reference, index, low, points), height)


def _as_keypoints(surface: np.ndarray, height: float) -> np.ndarray:
    """Raise the (..., 3) points that are under the top, since a keypoint lies within the skin."""
    return surface[surface[..., 2] < height] + [0, 0, _FINGER_RADIUS]


def _obstacles(points: np.ndarray, height: float) -> _Obstacles:
    """Keep, of (N, 3) keypoints, the one in each cell of a grid that says most against a table."""
    depth = height - points[:, 2]
    near = (depth >= _PASSING) & (depth < _CLEAR_BELOW)
    xy, depth = points[near, :2], depth[near]
    # What passes beneath the slab is no reason to give up any of an object's support.
    depth[depth > _THICKNESS + _FINGER_RADIUS] = _GRAZING
    order = np.argsort(-depth)
    cells = np.floor(xy[order] / _GRID).astype(np.int64) @ [1 << 32, 1]
    kept = order[np.unique(cells, return_index=True)[1]]
    return _Obstacles(xy[kept], depth[kept])


def _thinned(count: int, most: int) -> np.ndarray:
    """Return at most so many evenly spaced indices, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
