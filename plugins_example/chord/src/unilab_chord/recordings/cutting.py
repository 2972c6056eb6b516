"""Cuts a long take into its manipulations, where the objects rest.

An object rests while it is still and needs no hand: it stands on the table, or is left alone. What
happens between two rests is a manipulation. Its cut reaches into both rests, to take in the hands'
approach and release, so neighbouring cuts may share frames in which nothing moves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, minimum_filter1d
from scipy.spatial import KDTree

from unilab_chord.recordings.checks import CheckedCapture
from unilab_chord.recordings.meshes import sample_surface
from unilab_chord.recordings.objects import ObjectLink
from unilab_chord.recordings.resting import hand_points
from unilab_chord.scene.geometry import as_rotation
from unilab_chord.scene.reference import in_frames, true_spans

# Lengths are in metres.
_SMOOTHING_SECONDS = 0.2
_REST_SECONDS, _REST_DRIFT, _NOISE_ALLOWANCE = 0.3, 0.003, 2.0
"""A still object drifts by at most this in this time, plus so many times the tracker's noise."""
_CREEP_SECONDS, _CREEP_DRIFT = 3.0, 0.01
"""One that drifts this far in this time is being moved slowly."""
_ALONE_SECONDS = 1.0
"""Off the table a rest lasts this long, since a hand that was not recorded may be pausing."""
_TOUCHING, _MISPLACED, _SAMPLED_FRAMES = 0.006, 0.015, 9
_MIN_TRAVEL = 0.02
"""An object that moves less between two rests was only nudged."""
_CLEAR_DISTANCE, _FAR_DISTANCE, _LEAD_SECONDS = 0.05, 0.5, 0.5
"""A hand this far from an object is clear of it. A cut follows it for this long beyond there."""
_MAX_HAND_POINTS = 150
_COMPASS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(16) * np.pi / 8])


@dataclass(frozen=True)
class Cut:
    """The frames of one manipulation, inclusive, as the whole recording counts them."""

    first: int
    last: int
    remark: str = ""
    """A sentence for the user, if it is not a manipulation from one rest to the next."""


@dataclass(frozen=True)
class _Body:
    """A link in each frame of the take, with positions (T, 3) and rotation matrices (T, 3, 3)."""

    link: ObjectLink
    pos: np.ndarray
    axes: np.ndarray

    def to_world(self, points_b: np.ndarray, frames: int | slice = slice(None)) -> np.ndarray:
        return self.pos[frames, None] + points_b @ self.axes[frames].swapaxes(-1, -2)

    def corners(self) -> np.ndarray:
        """Return its bounding box's corners in the world, (T, 8, 3)."""
        return self.to_world(np.array(list(product(*self.link.visual.bounds.T))))

    def distances(self, hands: Sequence[np.ndarray]) -> np.ndarray:
        """Return the metres, (T, H), to each hand of (T, N, 3) points in the world."""
        mesh = self.link.visual
        surface = KDTree(sample_surface(mesh.vertices, mesh.faces)[0])
        local = ((points - self.pos[:, None]) @ self.axes for points in hands)
        each = [surface.query(at, distance_upper_bound=_FAR_DISTANCE)[0].min(1) for at in local]
        return np.minimum(np.stack(each, 1), _FAR_DISTANCE)


class _TrackedObject:
    """One free object, with any hinged part."""

    def __init__(self, bodies: Sequence[_Body], hands: Sequence[np.ndarray], fps: float) -> None:
        self._bodies, self._fps = bodies, fps
        self.hand_distances = np.min([body.distances(hands) for body in bodies], 0)
        corners = np.hstack([body.corners() for body in bodies])
        # A median removes a tracker's spikes, and leaves the moment of a lift where it is.
        size = self._window(_SMOOTHING_SECONDS), 1, 1
        self._corners = median_filter(corners, size, mode="mirror")
        # Of white noise, the fourth difference has a median size of 5.6 standard deviations.
        jitter = abs(np.diff(corners, 4, axis=0))
        self._noise = np.median(jitter, 0).max() / 5.6 if len(jitter) else 0.0

    def travel(self, first: int, last: int) -> float:
        """Return the most metres that a corner gets from its place just before these frames."""
        corners = self._corners[max(first - 1, 0) : last + 2]
        return float(np.linalg.norm(corners - corners[0], axis=-1).max())

    def resting(self, table_height: float) -> np.ndarray:
        """Return whether it rests in each frame, (T,)."""
        resting = self._still()
        # A tracker may misplace an object for as long as it lies where it starts.
        first_gap = self._vertices(0)[:, 2].min() - table_height
        top = table_height + (first_gap if resting[0] and 0 < first_gap < _MISPLACED else 0)
        for first, last in true_spans(resting):
            frames = np.linspace(first, last, _SAMPLED_FRAMES).astype(int)
            stands = np.mean([self._stands(frame, top) for frame in frames]) > 0.5
            is_long = last - first >= _ALONE_SECONDS * self._fps
            is_alone = self.hand_distances[first : last + 1].min(1) >= _CLEAR_DISTANCE
            at_an_end = first == 0 or last == len(resting) - 1
            resting[first : last + 1] = stands or (is_alone.any() and (is_long or at_an_end))
        return resting

    def _still(self) -> np.ndarray:
        allowance, window = _NOISE_ALLOWANCE * self._noise, self._window(_REST_SECONDS)
        in_the_middle = _drift(self._corners, window) < _REST_DRIFT + allowance
        still = maximum_filter1d(in_the_middle, window)
        for first, last in true_spans(still):
            creep = _drift(self._corners[first : last + 1], self._window(_CREEP_SECONDS))
            still[first : last + 1] = creep < _CREEP_DRIFT + 2 * allowance
        return np.asarray(still)

    def _stands(self, frame: int, top: float) -> bool:
        """Return whether it touches the table, with its centre of mass over what touches."""
        vertices = self._vertices(frame)
        bottom = vertices[:, 2].min()
        centers = [body.to_world(body.link.com[None], frame)[0] for body in self._bodies]
        center = np.average(centers, 0, [body.link.mass for body in self._bodies])
        feet = vertices[vertices[:, 2] < bottom + _TOUCHING + 2 * self._noise, :2] - center[:2]
        is_balanced = (feet @ _COMPASS.T).max(0).min() > -_TOUCHING
        return bool(-_MISPLACED < bottom - top < _TOUCHING and is_balanced)

    def _vertices(self, frame: int) -> np.ndarray:
        return np.vstack([body.to_world(body.link.visual.vertices, frame) for body in self._bodies])

    def _window(self, seconds: float) -> int:
        """Return an odd number of frames that lasts about this long."""
        return 1 + 2 * max(1, round(seconds * self._fps / 2))


def find_cuts(checked: CheckedCapture) -> list[Cut]:
    """Return a take's cuts in order. A take that cannot be cut is returned whole, with a remark."""
    capture, objects = checked.capture, _track_objects(checked)
    start, count = capture.start, len(capture.object_pos)
    table_height = max(checked.context.tables, default=0.0)
    resting = np.all([each.resting(table_height) for each in objects], 0)
    if not resting.any():
        return [Cut(start, start + count - 1, "The objects never rest, so the take is one clip.")]
    moves = [
        (first, last, moved)
        for first, last in true_spans(~resting).tolist()
        if (moved := [each for each in objects if each.travel(first, last) >= _MIN_TRAVEL])
    ]
    cuts = []
    for index, (first, last, moved) in enumerate(moves):
        distances = np.min([each.hand_distances for each in moved], 0)
        if distances[first : last + 1].min() >= _CLEAR_DISTANCE:
            continue
        earliest = moves[index - 1][1] + 1 if index else 0
        latest = moves[index + 1][0] - 1 if index + 1 < len(moves) else count - 1
        before, after = np.arange(first, earliest - 1, -1), np.arange(last, latest + 1)
        begin, end = (_lead(frames, resting, distances, capture.fps) for frames in (before, after))
        loose = [word for word, at in (("starts", begin), ("ends", end)) if not resting[at]]
        remark = f"It {loose[0]} where the take does, with no rest." if loose else ""
        cuts.append(Cut(start + begin, start + end, remark))
    unmoved = f"No hand moves an object by {100 * _MIN_TRAVEL:g} cm, so the take is one clip."
    return cuts or [Cut(start, start + count - 1, unmoved)]


def describe_cuts(cuts: Sequence[Cut], checked: CheckedCapture) -> Iterator[str]:
    """Yield a line for each cut, and one for the frames that are in none."""
    capture = checked.capture
    left_out = np.ones(len(capture.object_pos), bool)
    for number, cut in enumerate(cuts, 1):
        left_out[cut.first - capture.start : cut.last - capture.start + 1] = False
        frames = f"frames {cut.first}–{cut.last}, {(cut.last - cut.first) / capture.fps:.1f} s"
        yield f"Cut {number} of {len(cuts)}: {frames}. {cut.remark}".strip()
    if len(cuts) == 1 and not cuts[0].remark:
        yield "The objects do not rest between two manipulations, so there is one clip."
    if left_out.any():
        yield f"Left out: no hand moves an object {in_frames(left_out, capture.start)}."


def _track_objects(checked: CheckedCapture) -> list[_TrackedObject]:
    capture = checked.capture
    pos, quat = capture.body_poses(checked.hinge)
    bodies = [
        _Body(link, pos[:, index], as_rotation(quat[:, index]).as_matrix())
        for index, link in enumerate(checked.links)
    ]
    hands = hand_points(capture, checked.context.model, range(len(pos)), _MAX_HAND_POINTS)
    groups = [bodies] if checked.hinge else [[body] for body in bodies]
    return [_TrackedObject(group, hands, capture.fps) for group in groups]


def _drift(points: np.ndarray, window: int) -> np.ndarray:
    """Return the most that any of (T, N, 3) points moves along an axis around each frame, (T,)."""
    ranges = maximum_filter1d(points, window, axis=0) - minimum_filter1d(points, window, axis=0)
    return np.asarray(ranges.max((1, 2)))


def _lead(frames: np.ndarray, resting: np.ndarray, distances: np.ndarray, fps: float) -> int:
    """Return the frame at which a cut ends, of the `frames` that lead from its motion into a rest.

    Each hand that is at the object is followed until it is clear, and then to its farthest.
    `distances` are the hands' from the object, (T, H), and `resting` is (T,).
    """
    rest = frames[resting[frames]]
    if not len(rest):
        return int(frames[0])
    extra, reaches = round(_LEAD_SECONDS * fps), []
    for away in distances[rest][:, distances[frames[0]] < _CLEAR_DISTANCE].T:
        if (is_clear := away >= _CLEAR_DISTANCE).any():
            stretch = np.arange(is_clear.argmax(), len(away))[: extra + 1][::-1]
            reaches.append(stretch[away[stretch].argmax()])
    reach = max(max(reaches, default=extra), round(_REST_SECONDS * fps))
    return int(rest[min(reach, len(rest) - 1)])
