"""Saves a reference as one self-contained `.npz` file, and reads it back with every check."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from unilab_chord.migrations import REFERENCE_VERSION, open_reference
from unilab_chord.recordings.meshes import MAX_MESH_FACES
from unilab_chord.recordings.objects import MAX_OBJECT_SIZE
from unilab_chord.scene.reference import (
    MAX_BODIES,
    MAX_FRAMES,
    MAX_HULLS,
    NUM_KEYPOINTS,
    SIDES,
    UNIT_TOLERANCE,
    Hinge,
    Motion,
    Reference,
    RigidBody,
    Support,
)
from unilab_core import UserError
from unilab_core.files import Archive, atomic_write, require

_MIN_THICKNESS = 1e-7
_MAX_PARTS_PER_HAND = 256


def save_reference(reference: Reference, path: Path) -> None:
    _check_hull_count(sum(len(body.hulls) for body in reference.bodies))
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
    """Return whether a file has a reference's arrays, unlike a user's own `.npz` files."""
    try:
        with ZipFile(path) as archive:
            return any(name.startswith("motion/") for name in archive.namelist())
    except (OSError, BadZipFile, NotImplementedError, ValueError):
        return False


def read_reference(path: Path) -> Reference:
    """Read a reference with an import's checks, since anything may have written the file."""
    if_damaged = "is damaged or is no reference. `unilab-chord import` makes one from arrays."
    with open_reference(path, if_damaged) as archive:
        return _read_reference(archive)


def _read_reference(archive: Archive) -> Reference:
    sizes = expect_motion(archive)
    _check_hull_count(len(archive.names("hulls")))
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


def _check_hull_count(count: int) -> None:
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
    smallest, middle, largest = np.linalg.eigvalsh(body.inertia, "U")
    is_physical = smallest > 0 and smallest + middle >= largest * (1 - 1e-6)
    require(f"{name}/inertia", is_physical, "must be positive, with no moment over the others' sum")
    in_range = (body.faces >= 0) & (body.faces < len(body.vertices))
    require(f"{name}/faces", in_range, "names no vertex")
    for shape, points in {f"{name}/vertices": body.vertices, **hulls}.items():
        length = np.ptp(points, axis=0).max()
        too_long = f"is {length:,.0f} m long, and at most {MAX_OBJECT_SIZE:g} m are supported"
        require(shape, length <= MAX_OBJECT_SIZE, too_long)
    corners = body.vertices[body.faces]
    has_area = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).any()
    require(f"{name}/faces", has_area, "has no area")
    for hull, points in hulls.items():
        dimensions = np.linalg.matrix_rank(points - points.mean(0), tol=_MIN_THICKNESS)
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


class MotionSizes(NamedTuple):
    frames: int
    hands: int
    joints: int
    bodies: int
    hinges: int

    @property
    def roots(self) -> int:
        return self.bodies - self.hinges


def expect_motion(archive: Archive) -> MotionSizes:
    """Check the shapes of the `motion/` arrays of a reference or a plan, from their headers."""
    frames = archive.length("motion/object_pos", "frames", 2, MAX_FRAMES)
    bodies = archive.length("motion/object_pos", "objects", 1, MAX_BODIES, axis=1)
    hinges = archive.length("motion/hinge_pos", "hinges", 0, int(bodies == 2), axis=1)
    hands = archive.length("motion/sides", "hands", 1, len(SIDES))
    joints = archive.length("motion/joints", "joints", 1, _MAX_PARTS_PER_HAND)
    slots = archive.length("motion/slot_links", "contact slots", 1, _MAX_PARTS_PER_HAND)
    for name, count in {"sides": hands, "joints": joints, "slot_links": slots}.items():
        archive.expect(f"motion/{name}", count, kind=str)
    per_frame = {
        "wrist_pos": (hands, 3),
        "wrist_quat": (hands, 4),
        "finger_pos": (hands, joints),
        "object_pos": (bodies, 3),
        "object_quat": (bodies, 4),
        "hinge_pos": (hinges,),
        "contact_pos": (hands, slots, 3),
        "contact_normal": (hands, slots, 3),
    }
    if "motion/keypoints" in archive.names():
        per_frame["keypoints"] = (hands, NUM_KEYPOINTS, 3)
    for name, shape in per_frame.items():
        archive.expect(f"motion/{name}", frames, *shape)
    archive.expect("motion/contact_body", frames, hands, slots, kind=int)
    archive.expect("motion/fps")
    return MotionSizes(frames, hands, joints, bodies, hinges)


def read_motion(archive: Archive) -> Motion:
    """Read the `motion/` arrays, after `expect_motion`, and check their values."""
    motion = Motion(**archive.values("motion"))
    in_order = motion.sides == tuple(side for side in SIDES if side in motion.sides)
    require("motion/sides", in_order, "must be right, left, or both in that order")
    require("motion/joints", len(set(motion.joints)) == len(motion.joints), "repeats a name")
    require("motion/fps", motion.fps > 0, f"must be a positive number, not {motion.fps:g}")
    touched, bodies = motion.contact_body, motion.object_pos.shape[1]
    require("motion/contact_body", (touched >= -1) & (touched < bodies), "names no body")
    require_unit("motion/wrist_quat", motion.wrist_quat)
    require_unit("motion/object_quat", motion.object_quat)
    require_unit("motion/contact_normal", motion.contact_normal, unused=~motion.touching)
    return motion


def require_unit(name: str, vectors: np.ndarray, unused: np.ndarray | bool = False) -> None:
    is_unit = abs(np.linalg.norm(vectors, axis=-1) - 1) < UNIT_TOLERANCE
    require(name, is_unit | unused, "is not of unit length")
