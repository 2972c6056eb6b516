"""Recordings as users have them. The clean one is written here, in the published layout."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import trimesh
from scipy.spatial import Delaunay

from chord.conftest import BRIEF
from support import close, refusal
from unilab_chord import cli
from unilab_chord.hands.sharpa import SHARPA
from unilab_chord.recordings import meshes
from unilab_chord.recordings.clips import load_reference
from unilab_core import UserError
from unilab_rl import evaluate, train

SET = Path("assets/human_motion_data/mine")
FILE = SET / "processed/sequence_id=one/robot_name=sharpa_wave/0.parquet"
LINK = """<link name="{}"><inertial><mass value="0.2"/><inertia ixx="1e-3" iyy="1e-3" izz="1e-3"/>
</inertial><collision><geometry><mesh filename="box.obj"/></geometry></collision></link>"""
JOINT = """<joint name="rotation" type="revolute"><parent link="bottom"/><child link="top"/>
<origin xyz="0 0 0.1"/><axis xyz="0 2 0"/><limit lower="0" upper="2"/></joint>"""
CYLINDER = """#usda 1.0
def Cylinder "table" {
    double radius = 0.3
    double height = 0.02
    double3 xformOp:translate = (0, 0, 0.49)
    uniform token[] xformOpOrder = ["xformOp:translate"]
}"""


def fixed(values):
    """One row: a list over frames of nested fixed-size float32 lists."""
    array = pa.array(values.ravel(), pa.int32() if values.dtype.kind == "i" else pa.float32())
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return pa.ListArray.from_arrays([0, len(values)], array)


def save(columns):
    cells = {k: fixed(v) if isinstance(v, np.ndarray) else [v] for k, v in columns.items()}
    pq.write_table(pa.table(cells), FILE)


@pytest.fixture(scope="module")
def source():
    return load_reference("two_objects", SHARPA.joints).motion.between(5, 20)


@pytest.fixture
def columns(source):
    for folder in (FILE.parent, SET / "object_assets/urdfs/mine", SET / "reconstructed_stage"):
        folder.mkdir(parents=True)
    trimesh.creation.box([0.048, 0.08, 0.08]).export(SET / "object_assets/box.obj")
    (SET / "object_assets/box.urdf").write_text(f"<robot>{LINK.format('box')}</robot>")
    (SET / "reconstructed_stage/one_support.usda").write_text(CYLINDER)
    stale = "/home/someone/assets/human_motion_data/mine/object_assets/box"
    columns = {
        "fps": 30.0,
        "object_name": "chest",
        "object_body_names": ["a", "b"],
        "object_body_position": source.object_pos.copy(),
        "object_body_wxyz": source.object_quat,
        "object_articulation": [],
        "object_mesh_radius": [0.06, 0.07],
        "object_mesh_paths": [f"{stale}.obj"] * 2,
        "object_urdf_paths": [f"{stale}.urdf"] * 2,
    }
    for hand, side in enumerate(source.sides):
        columns |= {
            f"robot_{side}_wrist_position": source.wrist_pos[:, hand],
            f"robot_{side}_wrist_wxyz": source.wrist_quat[:, hand],
            f"robot_{side}_finger_joints": source.finger_pos[:, hand],
            f"{side}_robot_finger_joint_names": [f"{side}_{joint}" for joint in source.joints],
            f"mano_{side}_object_contact_positions": source.contact_pos[:, hand],
            f"mano_{side}_object_contact_normals": source.contact_normal[:, hand],
            f"mano_{side}_object_contact_part_ids": source.contact_body[:, hand] + 1,
        }
    save(columns)
    return columns


def read(name="assets", urdf=None):
    return load_reference(str(name), SHARPA.joints, urdf)


def assert_same(reference, source):
    ours, theirs = (motion.resampled(0.05, 0.5).arrays() for motion in (reference.motion, source))
    for name, values in theirs.items():
        close(ours[name], values)
    close(np.ptp(reference.bodies[1].hulls[0], axis=0), [0.048, 0.08, 0.08])
    assert [(body.mass, round(body.radius, 5)) for body in reference.bodies] == [
        (0.2, 0.06),
        (0.2, 0.07),
    ]


def test_the_clean_file_is_read_with_its_support(columns, source):
    assert_same(read(), source)
    (table,) = read().supports
    close([*table.pos, *table.half_size], [0, 0, 0.49, 0.3, 0.3, 0.01])


def reverse_joints(c):
    names, angles = "left_robot_finger_joint_names", "robot_left_finger_joints"
    save(c | {names: c[names][::-1], angles: c[angles][:, ::-1]})


def disturb_quaternions(c):
    signs = np.random.default_rng(0).choice([-1.003, 0.998], 16)
    save(c | {k: (v.T * signs).T for k, v in c.items() if k.endswith("wxyz")})


def windows_paths(c):
    save(
        c
        | {k: ["C:" + p.replace("/", "\\") for p in v] for k, v in c.items() if k.endswith("paths")}
    )


def mesh_as(suffix):
    def convert(c):
        old = SET / "object_assets/box.obj"
        trimesh.load_mesh(old).export(old.with_suffix(suffix))
        old.unlink()
        old.with_suffix(".urdf").write_text(
            old.with_suffix(".urdf").read_text().replace(".obj", suffix)
        )
        save(c | {"object_mesh_paths": [p.replace(".obj", suffix) for p in c["object_mesh_paths"]]})

    return convert


HARMLESS = {
    "pandas": lambda c: pd.read_parquet(FILE).assign(note="x").iloc[:, ::-1].to_parquet(FILE),
    "polars": lambda c: pl.read_parquet(FILE, hive_partitioning=False).write_parquet(FILE),
    "float64 lists": lambda c: save(
        {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in c.items()}
    ),
    "joint order": reverse_joints,
    "quaternions": disturb_quaternions,
    "windows paths": windows_paths,
    "stl": mesh_as(".stl"),
    "glb": mesh_as(".glb"),
    "no support": lambda c: shutil.rmtree(SET / "reconstructed_stage"),
    "accents": lambda c: shutil.move(SET, "assets/mes données"),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_gives_the_same_reference(columns, source, change):
    HARMLESS[change](columns)
    assert_same(read(), source)


def with_nan(c):
    c["object_body_position"][7, 1, 2] = np.nan
    save(c)


WRIST = "robot_left_wrist_position"
BROKEN = {
    "object_body_position holds NaN.* at frame 7": with_nan,
    f"{WRIST} has 15 frames": lambda c: save(c | {WRIST: c[WRIST][1:]}),
    "object_mesh_paths: cannot find": lambda c: (SET / "object_assets/box.obj").unlink(),
    "robot_right_wrist_position has 0 frames.*processed": lambda c: save(
        c | {k: [] for k in c if k.startswith("robot_")}
    ),
    "cut short": lambda c: FILE.write_bytes(FILE.read_bytes()[:-99]),
    "object_body_wxyz is not of unit length at frame 0": lambda c: save(
        c | {"object_body_wxyz": c["object_body_wxyz"] * 2}
    ),
    "100,001 frames; 2 to 100,000": lambda c: save(
        c | {"object_body_position": np.zeros((100_001, 2, 3))}
    ),
    "lists 9 bodies; 1 to 8": lambda c: save(c | {"object_body_names": list("abcdefghi")}),
    "Name the file with task.object_urdf": lambda c: save(c | {"object_urdf_paths": []}),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_named_with_its_column(columns, message):
    BROKEN[message](columns)
    with pytest.raises(UserError, match=rf"0\.parquet: .*{message}"):
        read()


def test_a_folder_with_several_sequences_lists_them(columns):
    shutil.copytree(FILE.parents[1], SET / "processed/sequence_id=two")
    with pytest.raises(UserError, match=r"(?s)2 recordings.*id=one.*id=two"):
        read()


def test_one_hands_columns_may_be_empty(columns):
    save(columns | {name: [] for name in columns if "left" in name})
    assert read().motion.sides == ("right",)


@pytest.fixture
def articulated(columns):
    urdf = SET / "object_assets/urdfs/mine/chest.urdf"
    urdf.write_text(f"<robot>{LINK.format('top')}{LINK.format('bottom')}{JOINT}</robot>")
    shutil.copy(SET / "object_assets/box.obj", urdf.parent)
    changes = {"object_urdf_paths": [], "object_articulation": np.linspace(0, 1, 16)}
    save(columns | changes | {"object_body_names": ["top", "bottom"]})
    return urdf


def test_a_recordings_hinge_is_the_published_one_whatever_its_urdf_says(articulated, capsys):
    dynamics = '<dynamics friction="0.02" damping="0.3"/></joint>'
    articulated.write_text(articulated.read_text().replace("</joint>", dynamics))
    hinge = read().hinge
    assert (hinge.friction, hinge.damping) == (0.1, 0)
    assert "the task's own friction replaces the joint's <dynamics>" in capsys.readouterr().err


def test_an_articulated_object_is_found_and_its_parent_comes_first(articulated, source):
    reference = read()
    close(
        [*reference.hinge.pos, *reference.hinge.axis, *reference.hinge.limits],
        [0, 0, 0.1, 0, 1, 0, 0, 2],
    )
    close(reference.motion.object_pos, source.object_pos[:, ::-1])
    assert reference.motion.contact_body[-1].max(1).tolist() == [1, 0]


@pytest.mark.slow
def test_a_run_needs_no_urdf_that_the_user_named(articulated):
    named = {
        "task.reference": "assets",
        "task.object_urdf": str(articulated.rename(articulated.with_stem("x"))),
    }
    short = BRIEF | {"train.total_steps": 2, "env.num_envs": 1, "eval.episodes": 1}
    scores = train("chord_bimanual", named | short, run_dir="run")["trained"]
    shutil.rmtree("assets")
    assert evaluate("run")["mppe_cm"] == scores["mppe_cm"]


def test_inspect_shows_what_was_read_and_what_will_hurt(columns, capsys):
    angles, wrist = columns["robot_right_finger_joints"].copy(), columns[WRIST].copy()
    angles[3, 4], wrist[12, 2] = -0.5, wrist[12, 2] + 0.2
    columns["object_body_position"][9, 0, 2] -= 0.03
    save(columns | {"robot_right_finger_joints": angles, WRIST: wrist})
    cli.main(["inspect", "assets"])
    said = capsys.readouterr().out
    for expected in (
        "Frames: 16 at 30 Hz",
        "box.urdf",
        "one_support.usda",
        "Penetration: over 5 mm",
        "0.5 rad at frame 3, right_thumb_IP",
        "3 m/s in frames 12–13",
        "out of reach: over 2.5 cm in frame 12",
    ):
        assert expected in said


def test_resampling_gives_the_published_count(source):
    long = replace(source, **{k: v[np.arange(390) % 16] for k, v in source.arrays().items()})
    assert len(long.resampled(0.05, 0.5)) == 518


@pytest.mark.slow
def test_the_real_recording_is_read(whisk):
    reference = read(whisk)
    assert (len(reference.motion), reference.motion.fps, reference.supports) == (189, 40, ())
    assert reference.motion.without_idle_hand().sides == ("right",)
    assert len(reference.bodies[0].hulls) > 10


@pytest.fixture
def arrays(source):
    trimesh.creation.box([0.048, 0.08, 0.08]).export("box.glb")
    return {
        "object_pos": source.object_pos[:, 0],
        "object_quat": source.object_quat[:, 0],
        "right_wrist_pos": source.wrist_pos[:, 0],
        "right_wrist_quat": source.wrist_quat[:, 0],
        "right_finger_pos": source.finger_pos[:, 0],
    }


IMPORT = ["import", "arrays.npz", "made.npz", "--fps", "30", "--object", "box.glb"]


def test_imported_contacts_are_where_the_fingers_touch(arrays, source):
    np.savez("arrays.npz", **arrays)
    cli.main([*IMPORT, "--mass", "0.15", "--table-height", "0.5"])
    reference = read("made.npz")
    motion = reference.motion
    for link in ("thumb_DP", "index_DP", "middle_DP"):
        ours, theirs = (
            (-1, 0, motion.slot_links.index(link)),
            (-1, 0, source.slot_links.index(link)),
        )
        close(motion.contact_normal[ours], source.contact_normal[theirs])
        close(motion.contact_pos[ours], source.contact_pos[theirs], 0.01)
    assert motion.contact_body[-1, 0, motion.slot_links.index("hand_C_MC")] == -1
    close(reference.bodies[0].inertia[0, 0], 0.15 * 2 * 0.08**2 / 12, 1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"right_finger_pos": np.zeros((16, 21))}, "must have shape (16, 22)"),
        ({"object_quat": np.full((16, 4), np.nan)}, "object_quat holds NaN or infinity at frame 0"),
        ({"right_keypoint": np.zeros((16, 21, 3))}, "Did you mean 'right_keypoints'"),
    ],
)
def test_bad_arrays_are_refused_by_name(arrays, change, message, capsys):
    np.savez("arrays.npz", **arrays | change)
    assert message in refusal(cli.main, capsys, *IMPORT)
    assert not Path("made.npz").exists()


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "unilab/hulls"


def covered(hulls, points):
    return np.any([Delaunay(hull).find_simplex(points) >= 0 for hull in hulls], axis=0)


def open_bar(length=0.2):
    bar = trimesh.creation.box([length, 0.04, 0.04]).subdivide().subdivide()
    bar.update_faces(np.arange(len(bar.faces)) > 0)
    return bar


def test_a_decomposition_is_cached_by_the_meshs_content_and_the_settings(cache, monkeypatch):
    for length in (0.1, 0.1, 0.2):
        meshes.convex_hulls(open_bar(length))
    assert len(list(cache.glob("*.npz"))) == 2
    monkeypatch.setattr(meshes, "SETTINGS", meshes.DecompositionSettings(max_parts=9))
    meshes.convex_hulls(open_bar())
    assert len(list(cache.glob("*.npz"))) == 3


def test_an_open_mesh_keeps_its_size(cache):
    (hull,) = meshes.convex_hulls(open_bar())
    close(np.ptp(hull, axis=0), [0.2, 0.04, 0.04])


def test_a_ring_keeps_its_hole_and_does_not_swell(cache):
    hulls = meshes.convex_hulls(trimesh.creation.torus(0.05, 0.015))
    turn = np.linspace(0, 2 * np.pi, 200)
    circle = np.stack([np.cos(turn), np.sin(turn), 0 * turn], 1)
    assert len(hulls) <= 20
    for radius in (0.038, 0.05, 0.062):
        assert covered(hulls, radius * circle).all()
    for radius in (0.031, 0.0655):
        assert not covered(hulls, radius * circle).any()
