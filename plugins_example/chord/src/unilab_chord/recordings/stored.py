"""A reference as one `.npz` file: nothing to look up and nothing to redo."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from unilab_chord.migrations import REFERENCE_VERSION, UnknownVersionError, open_reference
from unilab_chord.recordings.objects import MAX_MESH_FACES, MAX_SIZE_METRES
from unilab_chord.recordings.stored_motion import MAX_STORED_MEGABYTES, expect_motion, read_motion
from unilab_chord.recordings.unit_length import require_unit
from unilab_chord.reference import MAX_HULLS, Hinge, Reference, RigidBody, Support
from unilab_core import UserError
from unilab_core.files import Archive, DamagedError, atomic_write, require

_THINNEST_METRES = 1e-7


def store_reference(reference: Reference, path: Path) -> None:
    _limit_hulls(sum(len(body.hulls) for body in reference.bodies))
    parts = {"motion": vars(reference.motion)}
    for index, body in enumerate(reference.bodies):
        fields = parts[f"body{index}"] = dict(vars(body))
        parts[f"hulls{index}"] = {str(i): hull for i, hull in enumerate(fields.pop("hulls"))}
    parts |= {f"support{i}": vars(support) for i, support in enumerate(reference.supports)}
    if reference.hinge:
        parts["hinge"] = vars(reference.hinge)
    arrays = {f"{name}/{key}": value for name in parts for key, value in parts[name].items()}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, version=REFERENCE_VERSION, **arrays)


def is_reference(path: Path) -> bool:
    """Whether it has a reference's arrays, and so is neither a recording nor anything else."""
    try:
        with ZipFile(path) as archive:
            return any(name.startswith("motion/") for name in archive.namelist())
    except (OSError, BadZipFile, NotImplementedError, ValueError):
        return False


def read_stored(path: Path) -> Reference:
    """Checked as an import is, since the file may have been made or changed by anything."""
    try:
        with open_reference(path, MAX_STORED_MEGABYTES) as archive:
            return _read_reference(archive)
    except UnknownVersionError:
        raise
    except (OSError, DamagedError) as error:
        raise UserError(
            f"{path} is damaged or is no reference. `unilab-chord import` makes one from arrays."
        ) from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _read_reference(archive: Archive) -> Reference:
    sizes = expect_motion(archive)
    _limit_hulls(len(archive.names("hulls")))
    for index in range(sizes.bodies):
        _expect_body(archive, index)
    supports = dict.fromkeys(name.partition("/")[0] for name in archive.names("support"))
    for support in supports:
        archive.expect(f"{support}/round", kind=bool)
        _expect_vectors(archive, support, pos=3, quat=4, half_size=3)
    if hinged := bool(sizes.hinges or archive.names("hinge/")):
        archive.length("motion/hinge_pos", "hinges", 1, 1, axis=1)
        _expect_vectors(archive, "hinge", pos=3, quat=4, axis=3, limits=2)
        archive.expect("hinge/friction")
        archive.expect("hinge/damping")
    return Reference(
        read_motion(archive),
        tuple(_read_body(archive, index) for index in range(sizes.bodies)),
        tuple(_read_support(archive, support) for support in supports),
        _read_hinge(archive) if hinged else None,
    )


def _limit_hulls(count: int) -> None:
    if not 1 <= count <= MAX_HULLS:
        raise UserError(
            f"the objects have {count:,} convex pieces; 1 to {MAX_HULLS:,} are supported."
        )


def _expect_vectors(archive: Archive, part: str, **lengths: int) -> None:
    for name, length in lengths.items():
        archive.expect(f"{part}/{name}", length)


def _expect_body(archive: Archive, index: int) -> None:
    body, hulls = f"body{index}", archive.names(f"hulls{index}/")
    require(body, bool(hulls), "has no convex piece")
    shapes = {"mass": (), "friction": (), "radius": (), "com": (3,), "inertia": (3, 3)}
    for name, shape in shapes.items():
        archive.expect(f"{body}/{name}", *shape)
    faces = archive.length(f"{body}/faces", "faces", 4, MAX_MESH_FACES)
    archive.expect(f"{body}/faces", faces, 3, kind=int)
    for name in (f"{body}/vertices", *hulls):
        archive.expect(name, archive.length(name, "vertices", 4, 3 * MAX_MESH_FACES), 3)


def _read_body(archive: Archive, index: int) -> RigidBody:
    name = f"body{index}"
    hulls = {hull: archive.value(hull) for hull in archive.names(f"hulls{index}/")}
    body = RigidBody(**archive.values(name), hulls=tuple(hulls.values()))
    require(f"{name}/mass", body.mass > 0, "must be positive")
    require(f"{name}/friction", body.friction > 0, "must be positive")
    require(f"{name}/radius", body.radius > 0, "must be positive")
    least, middle, most = np.linalg.eigvalsh(body.inertia, "U")
    is_physical = least > 0 and least + middle >= most * (1 - 1e-6)
    require(f"{name}/inertia", is_physical, "must be positive, with no moment over the others' sum")
    in_range = (body.faces >= 0) & (body.faces < len(body.vertices))
    require(f"{name}/faces", in_range, "names no vertex")
    for shape, points in {f"{name}/vertices": body.vertices, **hulls}.items():
        length = np.ptp(points, axis=0).max()
        too_long = f"is {length:,.0f} m long, and at most {MAX_SIZE_METRES:g} m are supported"
        require(shape, length <= MAX_SIZE_METRES, too_long)
    corners = body.vertices[body.faces]
    has_area = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).any()
    require(f"{name}/faces", has_area, "has no area")
    for hull, points in hulls.items():
        dimensions = np.linalg.matrix_rank(points - points.mean(0), tol=_THINNEST_METRES)
        require(hull, dimensions == 3, "has no volume")
    return body


def _read_support(archive: Archive, name: str) -> Support:
    support = Support(**archive.values(name))
    require_unit(f"{name}/quat", support.quat)
    require(f"{name}/half_size", (support.half_size > 0).all(), "must be positive")
    return support


def _read_hinge(archive: Archive) -> Hinge:
    hinge = Hinge(**archive.values("hinge"))
    require_unit("hinge/quat", hinge.quat)
    require_unit("hinge/axis", hinge.axis)
    require("hinge/friction", hinge.friction >= 0, "must not be negative")
    require("hinge/damping", hinge.damping >= 0, "must not be negative")
    return hinge
