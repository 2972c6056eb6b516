"""Reads and checks a user's arrays with their objects. Nothing here is slow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from unilab_chord.hands.models import HandModel
from unilab_chord.recordings.arrays import Arrays
from unilab_chord.recordings.capture import Capture, check_names, read_capture
from unilab_chord.recordings.conventions import METRES, Conventions
from unilab_chord.recordings.findings import Finding
from unilab_chord.recordings.given_objects import GivenObject, mass_mistakes, read_objects
from unilab_chord.recordings.mistakes import likely_mistakes
from unilab_chord.recordings.objects import Link, Shape
from unilab_chord.recordings.resting import Setting
from unilab_chord.reference import Hinge
from unilab_core import UserError

_MOST_FPS = 10_000


@dataclass(frozen=True)
class Reading:
    capture: Capture
    """In a reference's conventions."""
    links: list[Link]
    hinge: Hinge | None
    findings: list[Finding]


def read_arrays(
    arrays: Mapping[str, ArrayLike],
    given: Conventions,
    model: HandModel,
    *,
    fps: float,
    objects: Sequence[GivenObject],
    table_height: float | None,
    no_table: bool,
    start: int | None = None,
    end: int | None = None,
) -> Reading:
    """With no `objects`, only what needs no shape is checked. Frame `end` is included."""
    if not 0 < fps <= _MOST_FPS:
        raise UserError(f"fps must be a positive number, of at most {_MOST_FPS:,}, not {fps:g}.")
    if table_height is not None and no_table:
        raise UserError("Give --table-height or --no-table, not both.")
    if table_height is not None and not math.isfinite(table_height):
        raise UserError(f"The table's height must be a number, not {table_height}.")
    check_names(arrays)
    source = Arrays(arrays, fps, start, end)
    links, hinge = read_objects(objects, METRES[given.units])
    roots = 1 if hinge else len(links) or source.objects()
    hinged = hinge is not None if links else "hinge_pos" in source
    written = read_capture(source, fps, len(model.spec.joints), roots, hinged)
    shapes = [Shape(link.name, link.visual.vertices, link.visual.faces) for link in links]
    tables = () if table_height is None else (table_height,)
    mistakes = likely_mistakes(written, given, Setting(model, shapes, hinge, tables, no_table))
    if not any(mistake.stops for mistake in mistakes):  # wrong units would make any mass absurd
        mistakes += mass_mistakes(objects, links)
    return Reading(written.converted(given), links, hinge, source.notices + mistakes)
