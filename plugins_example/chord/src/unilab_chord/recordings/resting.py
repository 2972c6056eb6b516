"""Checks what resting objects reveal: the table's height, the up axis and the quaternion order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.arrays import Capture, Conventions, Finding, HumanHand
from unilab_chord.recordings.contacts import link_surfaces
from unilab_chord.recordings.meshes import sample_surface
from unilab_chord.scene.geometry import as_rotation
from unilab_chord.scene.reference import Hinge

# Lengths are in metres. Trackers err by a few millimetres, and keypoints lie under the skin.
_EXACT_GAP, _SMALL_GAP, _WRONG_GAP, _HOLDING_DISTANCE = 0.004, 0.008, 0.015, 0.03
_REST_SECONDS, _STILL_DRIFT, _RESTING_DRIFT, _DEPARTED_DISTANCE = 0.2, 0.003, 0.02, 0.05
_GAP_MARGIN = 0.002
_MAX_FRAMES = 300


class NamedMesh(NamedTuple):
    """A body's surface in its own frame, under the name that messages give it."""

    name: str
    vertices: np.ndarray
    faces: np.ndarray
    in_urdf: bool = False


@dataclass(frozen=True)
class CheckContext:
    """What the checks know beside the capture: its hands' model, its objects and its tables."""

    model: HandModel
    shapes: Sequence[NamedMesh]
    hinge: Hinge | None
    tables: tuple[float, ...]
    """The heights of the tables' tops, in metres."""
    no_table: bool = False
    """Whether the user has said that there is no table."""


class _PlacedObject:
    """One free object, with any hinged part, when the recording is read in `given` conventions."""

    def __init__(
        self, written: Capture, given: Conventions, context: CheckContext, index: int
    ) -> None:
        self.given, self.capture = given, written.converted(given)
        self._context, self._bodies = context, [0, 1] if context.hinge else [index]
        self._pos, self._quat = self.capture.body_poses(context.hinge)
        self.name = context.shapes[index].name
        center = context.shapes[index].vertices.mean(0)
        self.path = self._pos[:, index] + as_rotation(self._quat[:, index]).apply(center)

    def vertices(self, frame: int) -> np.ndarray:
        return self._to_world([self._context.shapes[b].vertices for b in self._bodies], frame)

    def bottom(self, frame: int) -> float:
        return float(self.vertices(frame)[:, 2].min())

    def above_support(self, frame: int = 0) -> float:
        """Return its signed height over the nearest table or, with none, the ground."""
        return min((self.bottom(frame) - top for top in self._context.tables or (0.0,)), key=abs)

    def drift(self, frame: int) -> float:
        """Return how far it moves just after frame 0, or just before frame −1."""
        count = max(2, round(_REST_SECONDS * self.capture.fps) + 1)
        path = self.path[:count] if frame == 0 else self.path[-count:]
        return float(np.linalg.norm(path - self.path[frame], axis=1).max())

    def hand_distance(self, frame: int) -> float:
        """Return its distance from the nearest hand, or infinity if that cannot be holding it."""
        shapes = [self._context.shapes[body] for body in self._bodies]
        surface = self._to_world([sample_surface(s.vertices, s.faces)[0] for s in shapes], frame)
        hands = np.hstack(hand_points(self.capture, self._context.model, [frame]))[0]
        return float(KDTree(surface).query(hands, distance_upper_bound=_HOLDING_DISTANCE)[0].min())

    def held(self, frame: int) -> bool:
        return self.hand_distance(frame) < _HOLDING_DISTANCE

    def rests(self, frame: int) -> bool:
        return self.drift(frame) < _RESTING_DRIFT and not self.held(frame)

    def lies_on(self, other: Self) -> bool:
        ours, theirs = self.vertices(0), other.vertices(0)
        overlap = (ours.min(0) < theirs.max(0) + _WRONG_GAP) & (theirs.min(0) < ours.max(0))
        return bool(overlap.all()) and other.bottom(0) < self.bottom(0) - _EXACT_GAP

    def lowest(self) -> tuple[float, int]:
        """Return its lowest height, and that frame as the whole recording counts it."""
        frames = range(0, len(self.path), 1 + len(self.path) // _MAX_FRAMES)
        return min((self.bottom(frame), self.capture.start + frame) for frame in frames)

    def is_lifted(self) -> bool:
        """Return whether it leaves its place mostly upwards, and never sinks below it."""
        moves = self.path - self.path[0]
        away = moves[np.linalg.norm(moves, axis=1) > _DEPARTED_DISTANCE]
        return (
            len(away) > 0
            and away[0, 2] > _DEPARTED_DISTANCE / 2
            and moves[:, 2].min() > -_WRONG_GAP
        )

    def _to_world(self, points: list[np.ndarray], frame: int) -> np.ndarray:
        return np.concatenate(
            [
                as_rotation(self._quat[frame, body]).apply(some) + self._pos[frame, body]
                for body, some in zip(self._bodies, points, strict=True)
            ]
        )


def check_resting(written: Capture, given: Conventions, context: CheckContext) -> Iterator[Finding]:
    """Yield a finding for each object that starts in the air, or sinks into its support."""
    other_up = replace(given, up="y" if given.up == "z" else "z")
    others = given.with_other_quat_order(), other_up, other_up.with_other_quat_order()
    objects = [
        _PlacedObject(written, given, context, i) for i in range(written.object_pos.shape[1])
    ]
    # One object on the table confirms its height, and another may lie on something unrecorded.
    confirmed = bool(context.tables) and any(abs(t.above_support()) <= _WRONG_GAP for t in objects)
    for index, placed in enumerate(objects):
        if not any(placed.lies_on(other) for other in objects if other is not placed):
            alternatives = [_PlacedObject(written, other, context, index) for other in others]
            for finding in _check_object(placed, alternatives, context):
                yield replace(finding, fatal=finding.fatal and not (confirmed or context.no_table))


def fits_only_this_order(written: Capture, given: Conventions, context: CheckContext) -> bool:
    """Return whether the other quaternion order takes an object off its support or the hand."""
    for index in range(written.object_pos.shape[1]):
        ours, theirs = (
            _PlacedObject(written, c, context, index)
            for c in (given, given.with_other_quat_order())
        )
        gap, other_gap = abs(ours.above_support()), abs(theirs.above_support())
        if gap < _EXACT_GAP and other_gap > 3 * gap + _GAP_MARGIN:
            return True
        farthest = int(np.linalg.norm(ours.path - ours.path[0], axis=1).argmax())
        if ours.hand_distance(farthest) < _SMALL_GAP and not theirs.held(farthest):
            return True
    return False


def start_gap(written: Capture, given: Conventions, context: CheckContext) -> float:
    """Return the metres, up or down, from its support to the object that starts nearest to one."""
    indices = range(written.object_pos.shape[1])
    return min(abs(_PlacedObject(written, given, context, i).above_support()) for i in indices)


def _check_object(
    placed: _PlacedObject, alternatives: list[_PlacedObject], context: CheckContext
) -> Iterator[Finding]:
    gap, rests = placed.above_support(), placed.rests(0)
    if gap < -_WRONG_GAP or (gap > _WRONG_GAP and rests and not context.no_table):
        yield Finding(_explain_gap(placed, alternatives, context), fatal=True)
        return
    if rests and not context.no_table and abs(gap) > _EXACT_GAP:
        yield Finding(_explain_gap(placed, alternatives, context))
    elif gap > _WRONG_GAP and not context.tables and not context.no_table:
        if placed.drift(0) < _STILL_DRIFT:
            yield Finding(
                f"{placed.name} starts still, with a hand at it, and is taken to be held. "
                f"If it lies on a table, pass --table-height {placed.bottom(0):.3f}."
            )
        elif placed.above_support(-1) > _WRONG_GAP and placed.rests(-1):
            yield Finding(
                f"{placed.name} ends at rest in the air. "
                f"If it is put on a table, pass --table-height {placed.bottom(-1):.3f}."
            )
    lowest, frame = placed.lowest()
    if (depth := min(context.tables, default=0.0) - lowest) > _WRONG_GAP:
        where = "the table" if context.tables else "the ground"
        sinks = f"{placed.name} goes {100 * depth:.1f} cm under {where} at frame {frame}."
        yield Finding(f"{sinks} {_up_axis_hint(placed, alternatives[1])}".strip())
    elif context.no_table and rests and (hint := _up_axis_hint(placed, alternatives[1])):
        yield Finding(f"{placed.name} starts at rest. {hint}")


def _explain_gap(
    placed: _PlacedObject, alternatives: list[_PlacedObject], context: CheckContext
) -> str:
    gap, bottom = placed.above_support(), placed.bottom(0)
    where = f"the table at {bottom - gap:g} m" if context.tables else "the ground"
    how = "at rest {:.1f} cm above" if gap > 0 else "{:.1f} cm under"
    seen = f"{placed.name} starts {how.format(100 * abs(gap))} {where}."
    if bottom < -_EXACT_GAP:
        advice = (
            f"The ground is at a height of 0, so raise the recording by {-bottom:.3f} m or more."
        )
    elif context.tables:
        advice = f"Its lowest point suggests --table-height {bottom:.3f} (always in metres)."
    else:
        advice = f"Pass --table-height {bottom:.3f}, or --no-table if there is none."
    for alternative in alternatives:
        if abs(alternative.above_support()) < min(_SMALL_GAP, abs(gap) / 3):
            flags = " ".join(
                f"--{name} {value}"
                for name, value in vars(alternative.given).items()
                if value != getattr(placed.given, name)
            )
            return f"{seen} With {flags} it would lie on it. If that is not the cause: {advice}"
    return f"{seen} {advice} {_up_axis_hint(placed, alternatives[1])}".strip()


def _up_axis_hint(placed: _PlacedObject, alternative: _PlacedObject) -> str:
    if placed.is_lifted() or not alternative.is_lifted():
        return ""
    up = alternative.given.up
    return (
        f"It seems to be lifted along {up}: if that is up, pass --up {up}, "
        f"and its lowest point is then at {alternative.bottom(0):.3f} m."
    )


def hand_points(
    capture: Capture, model: HandModel, frames: Sequence[int], limit: int | None = None
) -> list[np.ndarray]:
    """Return each hand's points in the world, (frames, N, 3).

    They are its keypoints or else points on the robot's links, of which there are at most `limit`.
    """
    points = []
    for side, hand in capture.hands.items():
        if isinstance(hand, HumanHand):
            points.append(hand.keypoints[list(frames)])
            continue
        posed = HandKinematics(Rig(model, (side,)))
        links = posed.body_ids(*model.spec.contact_links).ravel()
        on_links, each = link_surfaces(posed, links), []
        if limit:
            on_links = on_links[:, :: math.ceil(on_links.shape[1] / max(1, limit // len(links)))]
        for frame in frames:
            posed.set_pose(hand.wrist_pos[frame], hand.wrist_quat[frame], hand.finger_pos[frame])
            each.append(posed.points_w(links[:, None], on_links).reshape(-1, 3))
        points.append(np.stack(each))
    return points
