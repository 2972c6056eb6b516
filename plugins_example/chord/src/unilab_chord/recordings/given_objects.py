"""The objects that a user names for an import, each with its own mass and friction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unilab_chord.recordings.findings import Finding
from unilab_chord.recordings.objects import Link, load_mesh, read_urdf, uniform_link
from unilab_chord.reference import DEFAULT_FRICTION, MAX_BODIES, Hinge
from unilab_core import UserError
from unilab_core.errors import notify

PerObject = float | Sequence[float | None] | None
"""One value for all objects, or one for each, with None where an object has none."""

_AIR_DENSITY, _OSMIUM_DENSITY = 1.2, 22_600.0
"""In kg/m³. No solid object lies outside this range."""
_MOST_FRICTION = 10.0


def is_urdf(file: Path | str) -> bool:
    return Path(file).suffix.lower() == ".urdf"


@dataclass(frozen=True)
class GivenObject:
    """A mesh or a URDF file. What the user did not state is None."""

    file: Path
    mass: float | None
    """In kg. It is None for a URDF, which has its own."""
    friction: float | None

    @property
    def lacks_mass(self) -> bool:
        return self.mass is None and not is_urdf(self.file)


def given_objects(files: Sequence[Path], mass: PerObject, friction: PerObject) -> list[GivenObject]:
    """Pair each file with its values, and give notice of any that is shared or unused."""
    if not 1 <= len(files) <= MAX_BODIES:
        raise UserError(f"Give 1 to {MAX_BODIES} objects, not {len(files)}.")
    masses, frictions = _for_each("mass", mass, files), _for_each("friction", friction, files)
    if (most := max(value or 0 for value in frictions)) > _MOST_FRICTION:
        raise UserError(
            f"friction is a coefficient of at most {_MOST_FRICTION:g}, such as 0.5, not {most:g}."
        )
    meshes = sum(not is_urdf(file) for file in files)
    if _is_shared(mass) and meshes and len(files) > 1:
        which = f"each of the {meshes} meshes" if meshes > 1 else "the mesh, and not for a URDF"
        notify(f"One mass was given, so {max(filter(None, masses)):g} kg is used for {which}.")
    else:
        for file, value in zip(files, masses, strict=True):
            if is_urdf(file) and value is not None:
                notify(f"--mass is not used for {file}, since a URDF has its own.")
    if _is_shared(friction) and len(files) > 1:
        notify(f"One friction was given, so {most:g} is used for each of the {len(files)} objects.")
    return [
        GivenObject(file, None if is_urdf(file) else kg, mu)
        for file, kg, mu in zip(files, masses, frictions, strict=True)
    ]


def _is_shared(given: PerObject) -> bool:
    return given is not None and np.ndim(np.array(given, object)) == 0


def _for_each(name: str, given: PerObject, files: Sequence[Path]) -> list[float | None]:
    array = np.array(given, object)
    values = list(array) if array.ndim else [given] * len(files)
    if len(values) != len(files):
        raise UserError(
            f"{name} has {len(values)} value(s) for {len(files)} object(s). Give one for each, in "
            "their order. To skip an object, leave its place empty in clips.csv, or None in Python."
        )
    return [None if value is None else _positive(name, value) for value in values]


def _positive(name: str, value: object) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 < value < math.inf:
        raise UserError(f"{name} must be a positive number, not {value}.")
    return float(value)


def read_objects(objects: Sequence[GivenObject], scale: float) -> tuple[list[Link], Hinge | None]:
    """Read the files, with meshes multiplied by `scale` to be in metres.

    A mesh that lacks a mass is read at 1 kg, so that its shape can still be checked.
    """
    links, hinge = [], None
    for given in objects:
        if not given.file.is_file():
            raise UserError(f"There is no mesh or URDF at {given.file}.")
        if is_urdf(given.file):
            some, hinge = read_urdf(given.file)
        else:
            mesh = load_mesh(given.file).apply_scale(scale)
            some = [uniform_link(str(given.file), given.mass or 1.0, mesh)]
        if hinge and len(objects) > 1:
            raise UserError(f"{given.file} is articulated, so it must be the only object.")
        links += [replace(link, friction=given.friction or DEFAULT_FRICTION) for link in some]
    return links, hinge


def mass_mistakes(objects: Sequence[GivenObject], links: Sequence[Link]) -> Iterator[Finding]:
    """Refuse the mass of a mesh if no material would give it."""
    for given, link in zip(objects, links, strict=False):  # only a lone URDF has two links
        if given.mass is None:
            continue
        mesh = link.visual
        solid = mesh.volume if mesh.is_volume else mesh.convex_hull.volume
        # A mesh's walls may be thinner than the real ones, so its hull has to be too small as well.
        if given.mass > _OSMIUM_DENSITY * solid and (
            given.mass > _OSMIUM_DENSITY * mesh.convex_hull.volume
        ):
            verdict = f"denser than any metal. If that is grams, pass --mass {given.mass / 1000:g}"
        elif given.mass < _AIR_DENSITY * solid:
            verdict = "lighter than air. --mass is in kg"
        else:
            continue
        size = " × ".join(f"{100 * extent:.3g}" for extent in mesh.extents)
        yield Finding(f"{given.file} is {size} cm, so at {given.mass:g} kg it is {verdict}.", True)
