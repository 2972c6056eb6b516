"""What an object at rest tells of the table, the up axis and the order of quaternions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.capture import Capture, HumanHand
from unilab_chord.recordings.conventions import Conventions
from unilab_chord.recordings.findings import Finding
from unilab_chord.recordings.labelling import link_surfaces
from unilab_chord.recordings.objects import Shape, sample_surface
from unilab_chord.recordings.steadiness import other_order
from unilab_chord.reference import Hinge, rotations

# Metres. Trackers misplace an object by a few millimetres, and keypoints lie under the skin.
_EXACT, _NEAR, _WRONG, _HELD = 0.004, 0.008, 0.015, 0.03
_REST_SECONDS, _STILL, _NOT_THROWN, _LEFT = 0.2, 0.003, 0.02, 0.05
_FLUSH = 0.002
_MOST_FRAMES = 300


@dataclass(frozen=True)
class Setting:
    """What the recording's poses are poses of, and what its objects may lie on."""

    model: HandModel
    shapes: Sequence[Shape]
    hinge: Hinge | None
    tables: tuple[float, ...]
    """The heights of their tops, in metres."""
    no_table: bool = False
    """Whether the user has said that there is none."""


class _Placed:
    """One free object, with its hinged part, under one reading of the recording."""

    def __init__(self, written: Capture, given: Conventions, setting: Setting, index: int) -> None:
        self.given, self.capture = given, written.converted(given)
        self._setting, self._bodies = setting, [0, 1] if setting.hinge else [index]
        self._pos, self._quat = self.capture.body_poses(setting.hinge)
        self.name = setting.shapes[index].name
        centre = setting.shapes[index].vertices.mean(0)
        self.path = self._pos[:, index] + rotations(self._quat[:, index]).apply(centre)

    def vertices(self, frame: int) -> np.ndarray:
        return self._placed([self._setting.shapes[b].vertices for b in self._bodies], frame)

    def bottom(self, frame: int) -> float:
        return float(self.vertices(frame)[:, 2].min())

    def above_support(self, frame: int = 0) -> float:
        """Its height over the nearest table or, with none, the ground. Negative if below."""
        return min((self.bottom(frame) - top for top in self._setting.tables or (0.0,)), key=abs)

    def drift(self, frame: int) -> float:
        """How far it moves just after frame 0, or just before frame −1."""
        count = max(2, round(_REST_SECONDS * self.capture.fps) + 1)
        path = self.path[:count] if frame == 0 else self.path[-count:]
        return float(np.linalg.norm(path - self.path[frame], axis=1).max())

    def to_hand(self, frame: int) -> float:
        """The distance from the nearest hand, if that is near enough to hold it."""
        shapes = [self._setting.shapes[body] for body in self._bodies]
        surface = self._placed([sample_surface(s.vertices, s.faces)[0] for s in shapes], frame)
        hands = _hand_points(self.capture, self._setting.model, frame)
        return float(KDTree(surface).query(hands, distance_upper_bound=_HELD)[0].min())

    def held(self, frame: int) -> bool:
        return self.to_hand(frame) < _HELD

    def rests(self, frame: int) -> bool:
        return self.drift(frame) < _NOT_THROWN and not self.held(frame)

    def lies_on(self, other: "_Placed") -> bool:
        ours, theirs = self.vertices(0), other.vertices(0)
        overlap = (ours.min(0) < theirs.max(0) + _WRONG) & (theirs.min(0) < ours.max(0))
        return bool(overlap.all()) and other.bottom(0) < self.bottom(0) - _EXACT

    def lowest(self) -> tuple[float, int]:
        """The least height that it reaches, and the frame, as the whole recording counts."""
        frames = range(0, len(self.path), 1 + len(self.path) // _MOST_FRAMES)
        return min((self.bottom(frame), self.capture.start + frame) for frame in frames)

    def is_lifted(self) -> bool:
        """Whether it leaves its place more upwards than not, and never sinks below it."""
        moves = self.path - self.path[0]
        away = moves[np.linalg.norm(moves, axis=1) > _LEFT]
        return len(away) > 0 and away[0, 2] > _LEFT / 2 and moves[:, 2].min() > -_WRONG

    def _placed(self, points: list[np.ndarray], frame: int) -> np.ndarray:
        return np.concatenate(
            [
                rotations(self._quat[frame, body]).apply(some) + self._pos[frame, body]
                for body, some in zip(self._bodies, points, strict=True)
            ]
        )


def resting_mistakes(written: Capture, given: Conventions, setting: Setting) -> Iterator[Finding]:
    other_up = replace(given, up="y" if given.up == "z" else "z")
    others = other_order(given), other_up, other_order(other_up)
    things = [_Placed(written, given, setting, i) for i in range(written.object_pos.shape[1])]
    # One object on the table vouches for its height, and another may lie on something unrecorded.
    vouched = bool(setting.tables) and any(abs(t.above_support()) <= _WRONG for t in things)
    for index, thing in enumerate(things):
        if not any(thing.lies_on(other) for other in things if other is not thing):
            rivals = [_Placed(written, other, setting, index) for other in others]
            for finding in _of_one(thing, rivals, setting):
                yield replace(finding, stops=finding.stops and not (vouched or setting.no_table))


def fits_only_this_order(written: Capture, given: Conventions, setting: Setting) -> bool:
    """Whether, in the other order of quaternions, an object would leave its support or the hand."""
    for index in range(written.object_pos.shape[1]):
        ours, theirs = (_Placed(written, c, setting, index) for c in (given, other_order(given)))
        gap, other_gap = abs(ours.above_support()), abs(theirs.above_support())
        if gap < _EXACT and other_gap > 3 * gap + _FLUSH:
            return True
        farthest = int(np.linalg.norm(ours.path - ours.path[0], axis=1).argmax())
        if ours.to_hand(farthest) < _NEAR and not theirs.held(farthest):
            return True
    return False


def _of_one(thing: _Placed, rivals: list[_Placed], setting: Setting) -> Iterator[Finding]:
    gap, rests = thing.above_support(), thing.rests(0)
    if gap < -_WRONG or (gap > _WRONG and rests and not setting.no_table):
        yield Finding(_off_support(thing, rivals, setting), stops=True)
        return
    if rests and not setting.no_table and abs(gap) > _EXACT:
        yield Finding(_off_support(thing, rivals, setting))
    elif gap > _WRONG and not setting.tables and not setting.no_table:
        if thing.drift(0) < _STILL:
            yield Finding(
                f"{thing.name} starts still, with a hand at it, and is taken to be held. "
                f"If it lies on a table, pass --table-height {thing.bottom(0):.3f}."
            )
        elif thing.above_support(-1) > _WRONG and thing.rests(-1):
            yield Finding(
                f"{thing.name} ends at rest in the air. "
                f"If it is put on a table, pass --table-height {thing.bottom(-1):.3f}."
            )
    lowest, frame = thing.lowest()
    if (depth := min(setting.tables, default=0.0) - lowest) > _WRONG:
        where = "the table" if setting.tables else "the ground"
        sinks = f"{thing.name} goes {100 * depth:.1f} cm under {where} at frame {frame}."
        yield Finding(f"{sinks} {_other_up(thing, rivals[1])}".strip())
    elif setting.no_table and rests and (hint := _other_up(thing, rivals[1])):
        yield Finding(f"{thing.name} starts at rest. {hint}")


def _off_support(thing: _Placed, rivals: list[_Placed], setting: Setting) -> str:
    gap, bottom = thing.above_support(), thing.bottom(0)
    where = f"the table at {bottom - gap:g} m" if setting.tables else "the ground"
    how = "at rest {:.1f} cm above" if gap > 0 else "{:.1f} cm under"
    seen = f"{thing.name} starts {how.format(100 * abs(gap))} {where}."
    if bottom < -_EXACT:
        mend = f"The ground is at a height of 0, so raise the recording by {-bottom:.3f} m or more."
    elif setting.tables:
        mend = f"Its lowest point suggests --table-height {bottom:.3f} (always in metres)."
    else:
        mend = f"Pass --table-height {bottom:.3f}, or --no-table if there is none."
    for rival in rivals:
        if abs(rival.above_support()) < min(_NEAR, abs(gap) / 3):
            flags = " ".join(
                f"--{name} {value}"
                for name, value in vars(rival.given).items()
                if value != getattr(thing.given, name)
            )
            return f"{seen} With {flags} it would lie on it. If that is not the cause: {mend}"
    return f"{seen} {mend} {_other_up(thing, rivals[1])}".strip()


def _other_up(thing: _Placed, rival: _Placed) -> str:
    if thing.is_lifted() or not rival.is_lifted():
        return ""
    up = rival.given.up
    return (
        f"It seems to be lifted along {up}: if that is up, pass --up {up}, "
        f"and its lowest point is then at {rival.bottom(0):.3f} m."
    )


def _hand_points(capture: Capture, model: HandModel, frame: int) -> np.ndarray:
    points = []
    for side, hand in capture.hands.items():
        if isinstance(hand, HumanHand):
            points.append(hand.keypoints[frame])
        else:
            posed = PosedHands(Rig(model, (side,)))
            posed.pose(hand.wrist_pos[frame], hand.wrist_quat[frame], hand.finger_pos[frame])
            links = posed.bodies(*model.spec.contact_links).ravel()
            on_links = posed.points_w(links[:, None], link_surfaces(posed, links))
            points.append(on_links.reshape(-1, 3))
    return np.concatenate(points)
