"""The checks on stored references and plans, and on the sizes of meshes."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT
from unilab_chord.control.plan import read_plan
from unilab_chord.recordings.arrays import load_arrays
from unilab_chord.recordings.builtin import BUILT_INS
from unilab_chord.recordings.meshes import check_face_count, load_mesh
from unilab_chord.recordings.storage import read_reference, save_reference
from unilab_core import UserError

STORED = ROOT / "tests/stored/version_2/task_files"
CUBE = trimesh.creation.box([0.1] * 3)


def changed(name, change):
    """A stored file's copy, with the arrays that `change` gives. None removes one."""
    with np.load(STORED / name) as stored:
        arrays = {**stored, **change(stored)}
    np.savez(name, **{key: value for key, value in arrays.items() if value is not None})
    return Path(name)


def with_entry(key, row, value):
    def change(arrays):
        array = arrays[key]
        array[row] = value
        return {key: array}

    return change


def claiming(path, name, shape):
    """Add an array that is only a header."""
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{name}.npy", header.getvalue())
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_entry("motion/wrist_pos", 7, np.nan), "wrist_pos holds NaN.* in row 7"),
        (with_entry("hulls0/0", 1, np.inf), "hulls0/0 holds NaN, infinity"),
        (with_entry("motion/object_quat", 3, 0), "object_quat is not of unit length in row 3"),
        (with_entry("motion/contact_body", 2, 1), "names no body in row 2"),
        (with_entry("body0/faces", 5, 8), "names no vertex in row 5"),
        (with_entry("support0/half_size", 2, -1), "half_size must be positive"),
        (lambda a: {"motion/fps": 0}, "fps must be a positive number, not 0"),
        (lambda a: {"motion/fps": "30"}, "fps must hold numbers"),
        (lambda a: {"motion/sides": ["left", "left"]}, "sides must be right, left"),
        (lambda a: {"motion/finger_pos": a["motion/finger_pos"][:9]}, r"shape \(91, 2, 22\)"),
        (lambda a: {"motion/object_pos": np.zeros((91, 9, 3))}, "has 9 objects; 1 to 8"),
        (lambda a: {"motion/object_pos": np.zeros((100_001, 1, 3))}, "has 100,001 frames"),
        (lambda a: {"motion/hinge_pos": np.zeros((91, 1))}, "has 1 hinges"),
        (lambda a: {"motion/wrist_quat": None}, "wrist_quat is missing"),
        (lambda a: {"body0/mass": -1.0}, "mass must be positive"),
        (lambda a: {"body0/inertia": np.diag([1, 1, -1])}, "inertia must be positive"),
        (lambda a: {"body0/vertices": 1000 * CUBE.vertices}, "is 100 m long"),
        (lambda a: {"hulls0/0": CUBE.vertices * [1, 1, 0]}, "has no volume"),
        (lambda a: {f"hulls0/{i}": CUBE.vertices for i in range(1025)}, "1,025 convex pieces"),
        (lambda a: {"version": 3}, "format version 3"),
        (lambda a: {"body0/friction": 0.0}, "friction must be positive"),
        (lambda a: {"motion/keypoints": np.ones((91, 2, 20, 3))}, "keypoints must have shape"),
        (lambda a: {"version": None}, "is no reference"),
    ],
)
def test_a_stored_reference_gets_an_imports_checks(change, message):
    with pytest.raises(UserError, match=rf"reference\.npz.*{message}"):
        read_reference(changed("reference.npz", change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_entry("drive", 4, np.nan), "drive holds NaN.* in row 4"),
        (with_entry("drive", 4, 0), "quaternion is not of unit length in row 4"),
        (with_entry("motion/contact_body", 0, 5), "names no body"),
        (lambda a: {"anchor": a["anchor"][:3]}, r"anchor must have shape \(32, 2, 1\)"),
        (lambda a: {"purpose": 1}, "purpose must hold text"),
    ],
)
def test_a_stored_plan_is_checked_too(change, message):
    with pytest.raises(UserError, match=rf"plan\.npz.*{message}"):
        read_plan(changed("plan.npz", change))


@pytest.mark.parametrize("read", [read_reference, read_plan, load_arrays])
def test_a_size_is_refused_from_the_header_alone(read):
    path = claiming(changed("reference.npz", lambda a: {}), "huge", (125_000_000,))
    with pytest.raises(UserError, match=r"unpacks to 1,000 MB.*largest array is huge"):
        read(path)


@given(st.data())
def test_a_damaged_reference_is_refused_or_is_whole(data):
    contents = bytearray((STORED / "reference.npz").read_bytes())
    # The directory at the end is where damage is not caught by a checksum.
    contents[-data.draw(st.integers(1, 2500))] = data.draw(st.integers(0, 255))
    Path("damaged.npz").write_bytes(contents)
    try:
        outcome = read_reference(Path("damaged.npz")).motion.wrist_pos.shape
    except UserError as error:
        outcome = str(error)[:11]
    assert outcome in ((91, 2, 3), "damaged.npz")


@pytest.mark.parametrize("name", BUILT_INS)
def test_a_built_in_is_read_back_as_it_was_stored(name):
    reference = BUILT_INS[name]()
    save_reference(reference, Path("stored.npz"))
    read = read_reference(Path("stored.npz"))
    for ours, theirs in zip(vars(read).values(), vars(reference).values(), strict=True):
        parts = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
        for one, other in parts:
            np.testing.assert_equal(one and vars(one), other and vars(other))


@pytest.mark.parametrize("kind", ["obj", "stl", "stl_ascii", "ply", "off", "glb"])
def test_a_meshs_faces_are_counted_without_building_it(kind):
    path = Path(f"cube.{kind[:3].upper()}")
    CUBE.export(path, file_type=kind)
    check_face_count(path, 12)
    with pytest.raises(UserError, match=r"over 11 faces \(12\)"):
        check_face_count(path, 11)


def test_polygons_count_as_their_triangles():
    Path("two.obj").write_bytes(b"v 0 0 0\r\nf 1/1 2/2 3/3 4/4\r\n f 1 2 3 # a b\r\n")
    with pytest.raises(UserError, match=r"\(3\)"):
        check_face_count(Path("two.obj"), 2)


@pytest.mark.parametrize("line_end", [b"\r", b"\r\n"])
def test_an_obj_is_read_and_counted_with_any_line_end(line_end):
    CUBE.export(path := Path("cube.obj"))
    path.write_bytes(path.read_bytes().replace(b"\n", line_end))
    assert load_mesh(path).volume == pytest.approx(0.1**3)
    with pytest.raises(UserError, match=r"\(12\)"):
        check_face_count(path, 11)


def test_an_oversized_mesh_is_refused_before_it_is_read():
    part = {"attributes": {"POSITION": 0}}
    scene = {
        "nodes": [{"mesh": 0}, {"mesh": 0}],
        "meshes": [{"primitives": [part]}],
        "accessors": [{"count": 3 * 1_000_050}],
    }
    Path("claimed.gltf").write_text(json.dumps(scene))
    with pytest.raises(UserError, match=r"over 2,000,000 faces \(2,000,100\)"):
        load_mesh(Path("claimed.gltf"))
