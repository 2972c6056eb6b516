"""The table of an imported recording, and flat feet for objects that would roll on it.

Real objects overhang small tables, and fingers reach under their edges. A table that is too large
would push those fingers out of their grasp. So a rectangle grows from under the resting objects, in
stages, until something that was recorded would be inside it. The nearer a stage is to the objects,
the deeper a point must be to stop it, since trackers err and the objects must not fall.

A rectangle is held as its *reach*, (4,): how far it extends along +x, +y, −x and −y of a frame that
is rotated by its yaw about the world's origin.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from scipy.spatial import ConvexHull

from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.recordings.contacts import link_surfaces
from unilab_chord.recordings.meshes import sample_surface
from unilab_chord.scene.building import Collisions, PassiveObjects
from unilab_chord.scene.geometry import as_rotation, yaw_quat
from unilab_chord.scene.reference import Reference, RigidBody, Support
from unilab_core import UserError

# Lengths are in metres.
_THICKNESS, _FINGER_RADIUS = 0.02, 0.008
_MAX_OVERHANG = 0.3
"""A table may reach this far past the box around the objects' paths."""
_SHIFT, _MIN_SUPPORT = 0.02, 0.01
"""An episode may shift an object this far, and this much table must remain around its centre."""
_SURE_DEPTH, _LIKELY_DEPTH, _GRAZING_DEPTH, _PASSING_DEPTH = 0.012, 0.005, -0.002, -0.04
"""A keypoint stops each stage of growth from these depths below the top."""
_NEAR_OBJECTS = 0.08
"""Farther than this from the objects, the table gives way to a low hand."""
_CLEAR_BELOW = 0.06
"""The last stages also leave room for a hand this far down, since a robot's is bulkier."""
_TOUCHING, _MISPLACED, _STEADY_SECONDS = 0.006, 0.015, 0.2
_YAWS = np.radians(np.arange(0, 90, 5))
_GRID = 0.002
_MAX_FRAMES, _MAX_FOOTPRINTS, _POINTS_PER_BODY, _MAX_FACES = 1500, 40, 500, 5000
_FOOT_HEIGHTS = (0.0005, 0.001, 0.002)
"""A collision shape may grow by these metres, tried in turn. A tracker is no more exact."""
_STILL_SECONDS, _STILL_DISTANCE, _STILL_ANGLE = 0.25, 0.003, 0.05
_ON_THE_TABLE = 0.005
_WATCHED_STEPS = (3, 6, 12, 24, 48)
_MAX_SETTLING_ANGLE = 0.15
"""A body that turns by less than this many radians only settles."""


class _RestingPlaces(NamedTuple):
    """The places where the objects lie on the table, seen from above."""

    centers: np.ndarray
    """The centres of mass, (N, 2)."""
    footprints: np.ndarray
    """The lowest points, (M, 2)."""


class _Obstacles(NamedTuple):
    xy: np.ndarray
    depth: np.ndarray
    """The depth of each point below the top, as evidence that no table was there, (N,)."""


def make_table(rectangle: Sequence[float], height: float) -> Support:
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


def supports_resting_objects(table: Support, reference: Reference) -> bool:
    """Return whether the table is under every centre of mass wherever an object rests."""
    centers = _find_resting_places(reference, table.top).centers
    offsets = (centers - table.pos[:2]) @ as_rotation(table.quat).as_matrix()[:2, :2]
    return bool((abs(offsets) <= table.half_size[:2]).all())


def fit_table(reference: Reference, height: float, hands: HandKinematics) -> Support:
    """Find the largest table, with its top at `height` metres, that the recording allows.

    `hands` give their shape to any hand of the motion that has no keypoints.
    """
    rests = _find_resting_places(reference, height)
    if not len(rests.centers):  # Nothing is put down, so it grows from under the lowest pass.
        path = _centers_of_mass(reference, range(len(reference.bodies)), slice(None))
        rests = _RestingPlaces(*[path[path[:, 2].argmin(), None, :2]] * 2)
    points = [*_hand_points(reference, height, hands), *_object_points(reference, height)]
    obstacles = _obstacles(np.concatenate(points), height)
    origins = reference.motion.object_pos[..., :2].reshape(-1, 2)
    bounds = _extents(origins, 0).max(0) + _MAX_OVERHANG
    if (_extents(rests.centers, 0) + _SHIFT > bounds).any():  # A mesh lies far from its origin.
        bounds = _extents(rests.centers, 0).max(0) + _MAX_OVERHANG
    tables = [(*_grow_at_yaw(yaw, rests, obstacles, bounds), yaw) for yaw in _YAWS]
    _, reach, yaw = max(tables, key=lambda table: table[0])
    center = (reach[:2] - reach[2:]) / 2 @ _axes(yaw)
    return _slab(center, reach[:2] + reach[2:], yaw, height)


def _slab(center: np.ndarray, size: np.ndarray, yaw: float, height: float) -> Support:
    pos = np.append(center, height - _THICKNESS / 2)
    quat = yaw_quat(yaw)
    return Support(False, pos, quat, np.append(size, _THICKNESS) / 2)


def _axes(yaw: float) -> np.ndarray:
    return np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])


def _extents(xy: np.ndarray, yaw: float) -> np.ndarray:
    """Return the reach that just takes in each of (N, 2) points, (N, 4)."""
    along = xy @ _axes(yaw).T
    return np.hstack([along, -along])


def _grow_at_yaw(
    yaw: float, rests: _RestingPlaces, obstacles: _Obstacles, bounds: np.ndarray
) -> tuple[tuple[float, ...], np.ndarray]:
    """Return the merits, the most important first, and the reach of the table with this yaw."""
    centers, feet = _extents(rests.centers, yaw).max(0), _extents(rests.footprints, yaw)
    stops = _extents(obstacles.xy, yaw) - _FINGER_RADIUS
    outline = _extents(_outline(bounds), yaw)
    # Only a turned table can poke a corner through the bounds.
    fence = outline - _FINGER_RADIUS if yaw else outline[:0]
    limit = outline.max(0)
    reach = centers + _MIN_SUPPORT
    for wanted, depth in (
        (centers + _MIN_SUPPORT + _SHIFT, _SURE_DEPTH),
        (feet.max(0) + _SHIFT, _LIKELY_DEPTH),
        (feet.max(0) + _NEAR_OBJECTS, _GRAZING_DEPTH),
        (limit, _PASSING_DEPTH),
    ):
        in_the_way = np.concatenate([stops[obstacles.depth >= depth], fence])
        reach = _grow(reach, np.minimum(wanted, limit), in_the_way)
    pierced = (stops[obstacles.depth >= _SURE_DEPTH] < reach - 1e-9).all(1).sum()
    support = min((reach - centers).min(), _MIN_SUPPORT + _SHIFT)
    covered = (feet <= reach).all(1).mean()
    area = (reach[:2] + reach[2:]).prod()
    return (-pierced, round(support, 3), round(covered, 1), area), reach


def _grow(reach: np.ndarray, wanted: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Move all sides out at one pace, each until it is as `wanted` or meets one of the `stops`.

    The stops are (N, 4) reaches that must not be passed on all four sides. Any that are passed
    already have been overruled, and stop nothing.
    """
    reach, free = reach.copy(), wanted > reach
    stops = stops[(stops >= reach - 1e-9).any(1)]
    while free.any():
        gaps = stops - reach
        gaps = np.where(free, gaps[(gaps[:, ~free] < -1e-9).all(1)], -np.inf)
        slack = np.where(free, wanted - reach, np.inf)
        if len(gaps):
            first = gaps[gaps.max(1).argmin()]
            slack[first.argmax()] = min(slack[first.argmax()], first.max())
        reach[free] += slack.min()
        free[slack.argmin()] = False
    return reach


def _outline(bounds: np.ndarray) -> np.ndarray:
    """Return (N, 2) points around a rectangle of no yaw, at most a finger's radius apart."""
    (right, back), (left, front) = bounds[:2], -bounds[2:]
    corners = np.array([[left, front], [right, front], [right, back], [left, back]])
    count = min(int(np.ptp(corners, axis=0).max() / _FINGER_RADIUS) + 2, 2000)
    return np.linspace(corners, np.roll(corners, 1, 0), count).reshape(-1, 2)


def _find_resting_places(reference: Reference, height: float) -> _RestingPlaces:
    motion, frames = reference.motion, _subsample(len(reference.motion), _MAX_FRAMES)
    window = 1 + 2 * round(_STEADY_SECONDS / 2 * motion.fps * len(frames) / len(motion))
    centers, footprints = [np.zeros((0, 2))], [np.zeros((0, 2))]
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
        centers.append(_centers_of_mass(reference, parts, resting)[:, :2])
        some = resting[_subsample(len(resting), _MAX_FOOTPRINTS)]
        points = np.hstack([_points_w(reference, part, some, corners[part]) for part in parts])
        lowest = points[..., 2] < points[..., 2].min(1, keepdims=True) + _TOUCHING
        footprints.append(points[lowest, :2])
    return _RestingPlaces(np.concatenate(centers), np.concatenate(footprints))


def _extreme_points(body: RigidBody) -> np.ndarray:
    """Return the (N, 3) vertices that the body can lie on, thinned to a few hundred."""
    vertices = np.concatenate(body.hulls)
    directions = np.random.default_rng(0).standard_normal((_POINTS_PER_BODY, 3))
    return vertices[np.unique([(vertices @ direction).argmax() for direction in directions])]


def _centers_of_mass(
    reference: Reference, parts: Sequence[int], frames: np.ndarray | slice
) -> np.ndarray:
    """Return the parts' common centre of mass in the world, (frames, 3)."""
    each = [_points_w(reference, part, frames, reference.bodies[part].com[None]) for part in parts]
    return np.average(each, 0, [reference.bodies[part].mass for part in parts])[:, 0]


def _points_w(
    reference: Reference, body: int, frames: np.ndarray | slice, points_b: np.ndarray
) -> np.ndarray:
    """Return a body's (N, 3) points in the world, (frames, N, 3)."""
    axes = as_rotation(reference.motion.object_quat[frames, body]).as_matrix()
    return reference.motion.object_pos[frames, body, None] + points_b @ axes.swapaxes(1, 2)


def _heights(
    reference: Reference, body: int, frames: np.ndarray, points_b: np.ndarray
) -> np.ndarray:
    """Return the world heights of a body's (N, 3) points, (frames, N)."""
    up_b = as_rotation(reference.motion.object_quat[frames, body]).as_matrix()[:, 2]
    return reference.motion.object_pos[frames, body, 2:] + up_b @ points_b.T


def _hand_points(
    reference: Reference, height: float, hands: HandKinematics
) -> Iterator[np.ndarray]:
    motion = reference.motion
    yield motion.keypoints[:, motion.has_keypoints].reshape(-1, 3)
    if motion.has_keypoints.all():
        return
    links = hands.body_ids(*hands.rig.spec.contact_links)[~motion.has_keypoints].ravel()
    on_links = link_surfaces(hands, links)[:, ::8].swapaxes(1, 2)
    for frame in _subsample(len(motion), _MAX_FRAMES):
        hands.set_frame(motion, frame)
        points = (
            hands.data.xpos[links, :, None] + hands.data.xmat[links].reshape(-1, 3, 3) @ on_links
        )
        yield _as_keypoints(points.swapaxes(1, 2), height)


def _object_points(reference: Reference, height: float) -> Iterator[np.ndarray]:
    frames = _subsample(len(reference.motion), _MAX_FRAMES)
    for index, body in enumerate(reference.bodies):
        faces = body.faces[_subsample(len(body.faces), _MAX_FACES)]
        surface = sample_surface(body.vertices, faces, _POINTS_PER_BODY)[0]
        points = np.concatenate([surface, _extreme_points(body)])
        low = frames[_heights(reference, index, frames, points).min(1) < height - _TOUCHING]
        if len(low):
            yield _as_keypoints(_points_w(reference, index, low, points), height)


def _as_keypoints(surface: np.ndarray, height: float) -> np.ndarray:
    """Raise the (..., 3) points that are under the top, since a keypoint lies within the skin."""
    return surface[surface[..., 2] < height] + [0, 0, _FINGER_RADIUS]


def _obstacles(points: np.ndarray, height: float) -> _Obstacles:
    """Keep, of (N, 3) keypoints, the one in each cell of a grid that says most against a table."""
    depth = height - points[:, 2]
    near = (depth >= _PASSING_DEPTH) & (depth < _CLEAR_BELOW)
    xy, depth = points[near, :2], depth[near]
    # What passes beneath the slab is no reason to give up any of an object's support.
    depth[depth > _THICKNESS + _FINGER_RADIUS] = _GRAZING_DEPTH
    order = np.argsort(-depth)
    cells = np.floor(xy[order] / _GRID).astype(np.int64) @ [1 << 32, 1]
    kept = order[np.unique(cells, return_index=True)[1]]
    return _Obstacles(xy[kept], depth[kept])


def _subsample(count: int, limit: int) -> np.ndarray:
    """Return at most so many evenly spaced indices, with the first and the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)


def add_flat_feet(reference: Reference, table_height: float) -> tuple[Reference, dict[int, float]]:
    """Give a flat foot to each object that lay still but would roll, and return their heights.

    A scan rounds off a box's bottom, and a simulated table has no rolling resistance. So the shape
    may rock or roll away where the real object stayed.
    """
    heights = {}
    for body in range(reference.roots):
        if _lies_still(reference, body, table_height) and _rolls(reference, body):
            for height in _FOOT_HEIGHTS:
                if not _rolls(footed := _with_foot(reference, body, height), body):
                    reference, heights[body] = footed, height
                    break
    return reference, heights


def _lies_still(reference: Reference, body: int, table_height: float) -> bool:
    motion = reference.motion
    start = slice(round(_STILL_SECONDS * motion.fps) + 1)
    pos, turns = motion.object_pos[start, body], as_rotation(motion.object_quat[start, body])
    lowest = pos[0, 2] + turns[0].apply(reference.bodies[body].vertices)[:, 2].min()
    return bool(
        abs(lowest - table_height) < _ON_THE_TABLE
        and np.linalg.norm(pos - pos[0], axis=1).max() < _STILL_DISTANCE
        and (turns * turns[0].inv()).magnitude().max() < _STILL_ANGLE
    )


def _rolls(reference: Reference, body: int) -> bool:
    passive = PassiveObjects(reference, Collisions(exact_object_hulls=True))
    later = as_rotation(np.array([passive.release(0, steps)[body, 3:] for steps in _WATCHED_STEPS]))
    first = as_rotation(reference.motion.object_quat[0, body])
    return bool((later * first.inv()).magnitude().max() > _MAX_SETTLING_ANGLE)


def _with_foot(reference: Reference, body: int, height: float) -> Reference:
    """Extend what is within `height` of the body's lowest point down to that level."""
    up = as_rotation(reference.motion.object_quat[0, body]).as_matrix()[2]
    bodies, hulls = list(reference.bodies), []
    lowest = min((hull @ up).min() for hull in bodies[body].hulls)
    for hull in bodies[body].hulls:
        outline = _section(hull, hull @ up - lowest - height)
        grown = np.concatenate([hull, outline - height * up])
        hulls.append(grown[ConvexHull(grown).vertices] if len(outline) else hull)
    bodies[body] = replace(bodies[body], hulls=tuple(hulls))
    return replace(reference, bodies=tuple(bodies))


def _section(hull: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Return where a hull's edges cross a plane, given each vertex's height `above` it."""
    triangles = ConvexHull(hull).simplices
    start, end = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    crossing = (above[start] < 0) != (above[end] < 0)
    start, end = start[crossing], end[crossing]
    share = above[start] / (above[start] - above[end])
    return hull[start] + share[:, None] * (hull[end] - hull[start])
