"""Reads and checks a user's arrays with their objects. Nothing here is slow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike

from unilab_chord.hands.models import HandModel
from unilab_chord.recordings.arrays import Arrays
from unilab_chord.recordings.capture import Capture, check_names, read_capture
from unilab_chord.recordings.conventions import METRES, Conventions
from unilab_chord.recordings.findings import Finding
from unilab_chord.recordings.mistakes import likely_mistakes
from unilab_chord.recordings.objects import Link, Shape, load_mesh, read_urdf, uniform_link
from unilab_chord.recordings.resting import Setting
from unilab_chord.reference import MAX_BODIES, Hinge
from unilab_core import UserError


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
    files: Sequence[Path] | None,
    mass: float,
    table_height: float | None,
    no_table: bool,
) -> Reading:
    """With None for the objects' `files`, only what needs no shape is checked."""
    for name, value in {"fps": fps, "mass": mass}.items():
        if not 0 < value < math.inf:
            raise UserError(f"{name} must be a positive number, not {value}.")
    if table_height is not None and no_table:
        raise UserError("Give --table-height or --no-table, not both.")
    if table_height is not None and not math.isfinite(table_height):
        raise UserError(f"The table's height must be a number, not {table_height}.")
    check_names(arrays)
    source = Arrays(arrays, fps)
    links, hinge = ([], None) if files is None else _read_objects(files, mass, given)
    roots = 1 if hinge else len(links) or source.objects()
    hinged = hinge is not None if links else "hinge_pos" in source
    written = read_capture(source, fps, len(model.spec.joints), roots, hinged)
    shapes = [Shape(link.name, link.visual.vertices, link.visual.faces) for link in links]
    tables = () if table_height is None else (table_height,)
    mistakes = likely_mistakes(written, given, Setting(model, shapes, hinge, tables, no_table))
    return Reading(written.converted(given), links, hinge, source.notices + mistakes)


def _read_objects(
    files: Sequence[Path], mass: float, given: Conventions
) -> tuple[list[Link], Hinge | None]:
    if not 1 <= len(files) <= MAX_BODIES:
        raise UserError(f"Give 1 to {MAX_BODIES} objects, not {len(files)}.")
    links, hinge = [], None
    for file in files:
        if not file.is_file():
            raise UserError(f"There is no mesh or URDF at {file}.")
        if file.suffix.lower() == ".urdf":
            some, hinge = read_urdf(file)
            links += some
        else:
            mesh = load_mesh(file).apply_scale(METRES[given.units])
            links.append(uniform_link(str(file), mass, mesh))
        if hinge and len(files) > 1:
            raise UserError(f"{file} is articulated, so it must be the only object.")
    return links, hinge
