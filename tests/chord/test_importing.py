"""Arrays as users have them. The clean clip is a hand of plain arithmetic that lifts a box."""

import csv
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from support import close, refusal
from unilab_chord import cli, write_reference
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.sharpa import SHARPA
from unilab_chord.recordings.arrays import Conventions
from unilab_chord.recordings.checks import read_arrays
from unilab_chord.recordings.objects import ObjectOptions
from unilab_chord.recordings.storage import read_reference
from unilab_core import UserError

FRAMES, SIZE = 30, np.array([0.04, 0.06, 0.12])
IMPORT = ["import", "clip.npz", "made.npz", "--fps", "20", "--object", "box.obj", "--no-fit"]
IMPORT += ["--mass", "0.1"]
TABLE = ["--table-height", "0.5"]
# Which of the wrist, thumb 1-4, index 5-8, middle 9-12, ring 13-16 and little 17-20 MANO lists.
MANO = [0, 5, 6, 7, 9, 10, 11, 17, 18, 19, 13, 14, 15, 1, 2, 3, 4, 8, 12, 16, 20]


def right_hand(bend=0.4):
    """Palm down, with the fingers along +x and so the thumb towards +y."""
    thumb = np.outer(range(4), [0.022, 0.012, -0.04 * bend]) + np.array([0.025, 0.025, 0])
    angles = bend * np.arange(1, 4)
    bones = np.stack([np.cos(angles), 0 * angles, -np.sin(angles)], 1) * [[0.04], [0.025], [0.02]]
    finger = np.cumsum([[0.09, 0, 0], *bones], axis=0)
    fingers = [finger + np.array([0, y, 0]) for y in (0.03, 0.01, -0.01, -0.03)]
    return np.concatenate([[[0, 0, 0]], thumb, *fingers])


def lift(table=0.5, bend=0.4):
    """The hand comes down on the upright box, which then rises by 20 cm and turns with it."""
    down, up = (np.clip((np.arange(FRAMES) - first) / n, 0, 1) for first, n in ((0, 8), (9, 20)))
    pos = np.outer(up, [0, 0, 0.2]) + np.array([0.1, 0.3, table + 0.06])
    turns = Rotation.from_rotvec(np.outer(up, [0.5, 0.3, 0.9]))
    hand = right_hand(bend) + np.array([-0.12, 0, 0.085])
    hand = hand + np.outer(1 - down, [0, 0, 0.15])[:, None]
    return {
        "object_pos": pos,
        "object_quat": turns.as_quat(scalar_first=True),
        "right_keypoints": pos[:, None] + hand @ turns.inv().as_matrix(),
    }


def save(arrays, mesh_scale=1):
    trimesh.creation.box(SIZE * mesh_scale).export("box.obj")
    np.savez("clip.npz", **arrays)


def moved(arrays, change):
    return {k: v if k.endswith("quat") else change(v) for k, v in arrays.items()}


def y_up(arrays):
    turns = Rotation.from_quat(arrays["object_quat"], scalar_first=True)
    quat = (Rotation.from_rotvec([-np.pi / 2, 0, 0]) * turns).as_quat(scalar_first=True)
    return moved(arrays, lambda v: v[..., [0, 2, 1]] * [1, 1, -1]) | {"object_quat": quat}


def xyzw(arrays):
    return {k: np.roll(v, -1, -1) if k.endswith("quat") else v for k, v in arrays.items()}


def mano(arrays):
    return arrays | {"right_keypoints": arrays["right_keypoints"][:, MANO]}


def mirrored(arrays):
    flipped = moved(arrays, lambda v: v * [1, -1, 1])
    flipped["left_keypoints"] = flipped.pop("right_keypoints")
    return flipped | {"object_quat": arrays["object_quat"] * [1, -1, 1, -1]}


def noisy(arrays):
    random = np.random.default_rng(0)
    return {k: random.normal(v, 0.002) if "keypoints" in k else v for k, v in arrays.items()}


def read(arrays, mesh="box.obj", table=0.5, fps=20, hand=None, **conventions):
    options = {"fps": fps, "table_height": table, "no_table": False}
    given, model = Conventions(**conventions), HandModel.find(hand)
    return read_arrays(
        arrays, given, model, objects=[ObjectOptions(Path(mesh), None, None)], **options
    )


def doubts(said):
    """What import said, beside the scene that it made."""
    scene = ("notice: Object 0, box.obj: 0.1 kg", "notice: Table: ")
    return [line for line in said.splitlines() if not line.startswith(scene)]


@pytest.fixture(autouse=True)
def _box(_in_a_scratch_folder):
    save(lift())


WRITTEN = {
    "--units mm": (lambda a: moved(a, lambda v: 1000 * v), 1000),
    "--units cm": (lambda a: moved(a, lambda v: 100 * v), 100),
    "--up y": (y_up, 1),
    "--quat xyzw": (xyzw, 1),
    "--keypoint-order mano": (mano, 1),
}


@pytest.mark.parametrize("flag", WRITTEN)
def test_the_flag_that_is_named_gives_the_clean_reference(flag, capsys):
    clean = write_reference(
        "clean.npz", lift(), fps=20, objects="box.obj", mass=0.1, table_height=0.5, fit=False
    )
    change, mesh_scale = WRITTEN[flag]
    save(change(lift()), mesh_scale)
    assert flag in refusal(cli.main, capsys, *IMPORT, *TABLE)
    cli.main([*IMPORT, *TABLE, *flag.split()])
    said = capsys.readouterr()
    assert (doubts(said.err), said.out.split(": ")[-1]) == ([], "unilab-chord plan made.npz\n")
    made = read_reference(Path("made.npz"))
    close(made.motion.object_pos[:, 0], lift()["object_pos"])
    close(abs((made.motion.object_quat[:, 0] * lift()["object_quat"]).sum(1)), 1)
    close(made.motion.keypoints[:, 0], lift()["right_keypoints"])
    close(made.motion.wrist_pos, read_reference(clean).motion.wrist_pos, 1e-3)
    close(np.ptp(made.bodies[0].vertices, axis=0), SIZE)


def test_several_conventions_combine_and_a_urdf_stays_in_metres():
    Path("box.urdf").write_text(
        """<robot><link name="box"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/>
        </inertial><collision><geometry><mesh filename="box.obj"/></geometry></collision></link>
        </robot>"""
    )
    written = moved(mano(xyzw(y_up(lift()))), lambda v: 1000 * v)
    reading = read(written, "box.urdf", units="mm", up="y", quat="xyzw", keypoint_order="mano")
    assert not reading.findings
    close(reading.capture.keypoints()["right"], lift()["right_keypoints"])
    close(reading.links[0].visual.extents, SIZE)


def robot(scale=1):
    """The default hand, flat and upright beside the box."""
    arrays = lift()
    del arrays["right_keypoints"]
    arrays["right_wrist_pos"] = arrays["object_pos"] + [-0.035, 0, -0.05]
    arrays = moved(arrays, lambda v: scale * v)
    upright = np.tile([1, 0, 0, 0], (FRAMES, 1))
    return arrays | {
        "object_quat": upright,
        "right_wrist_quat": upright,
        "right_finger_pos": np.zeros((FRAMES, 22)),
    }


def left_as_right():
    arrays = mirrored(lift())
    arrays["right_keypoints"] = arrays.pop("left_keypoints")
    return arrays


@pytest.mark.parametrize(
    ("arrays", "mesh_scale", "flags", "message"),
    [
        (left_as_right(), 1, TABLE, "Name the array left_keypoints"),
        (lift(), 1, [], "Pass --table-height 0.500, or --no-table"),
        (lift(), 1, ["--table-height", "0.55"], "suggests --table-height 0.500"),
        (lift(), 1, ["--table-height", "0.4"], "10.0 cm above the table"),
        (lift(), 1, [*TABLE, "--no-table"], "not both"),
        (lift(-0.2), 1, [], "raise the recording by 0.200 m"),
        (y_up(lift()), 1, [], "--up y"),
        (lift(), 1, [*TABLE, "--units", "mm"], "Pass --units m."),
        (lift(), 1, [*TABLE, "--keypoint-order", "mano"], "Pass --keypoint-order openpose"),
        (lift(), 1000, TABLE, "--mesh-units mm to make it 0.12 m"),
        (moved(lift(), lambda v: 100 * v), 1, [*TABLE, "--units", "cm"], "--mesh-units m to"),
        (robot(1000), 1000, TABLE, "Pass --units mm"),
        (robot() | {"right_finger_pos": np.full((FRAMES, 22), 45)}, 1, TABLE, "radians"),
    ],
)
def test_a_mistake_is_named_before_the_slow_work(
    arrays, mesh_scale, flags, message, capsys, monkeypatch
):
    monkeypatch.delattr("unilab_chord.retargeting.importing.retarget")
    monkeypatch.delattr("unilab_chord.recordings.objects.convex_hulls")
    save(arrays, mesh_scale)
    assert message in refusal(cli.main, capsys, *IMPORT, *flags)
    assert not Path("made.npz").exists()


def test_a_keyword_argument_lists_its_choices():
    with pytest.raises(UserError, match="Choices: m, cm, mm"):
        write_reference("made.npz", lift(), fps=20, objects="box.obj", units="in")


@pytest.mark.parametrize(
    ("arrays", "table"),
    [
        (noisy(lift()), 0.5),
        (noisy(mirrored(lift())), 0.5),
        (noisy(lift(bend=0)), 0.5),
        (lift(0), None),
        ({name: values[12:] for name, values in lift().items()}, None),
    ],
    ids=["noisy", "left", "flat hand", "on the ground", "held from the start"],
)
def test_good_data_passes_in_silence(arrays, table):
    assert read(arrays, table=table).findings == []


def test_weak_evidence_gives_a_notice():
    (near,) = read(lift(), table=0.507).findings
    (gripped,) = read(robot(), table=None).findings
    for finding in (near, gripped):
        assert "--table-height 0.500" in finding.message
        assert not finding.fatal


def test_no_table_is_believed_and_inspect_still_mentions_it(capsys):
    cli.main([*IMPORT, "--no-table"])
    assert read_reference(Path("made.npz")).supports == ()
    assert doubts(capsys.readouterr().err) == []
    cli.main(["inspect", "made.npz"])
    assert "--table-height 0.500" in capsys.readouterr().out


def test_an_object_may_lie_on_another():
    arrays = lift()
    base = np.tile([0.1, 0.3, 0.44], (FRAMES, 1))
    arrays["object_pos"] = np.stack([arrays["object_pos"], base], 1)
    arrays["object_quat"] = np.stack([arrays["object_quat"], robot()["object_quat"]], 1)
    options = {"fps": 20, "table_height": 0.38, "no_table": False}
    both = [ObjectOptions(Path("box.obj"), 0.1, None)] * 2
    reading = read_arrays(arrays, Conventions(), HandModel.find(None), objects=both, **options)
    assert reading.findings == []


def test_short_losses_are_filled_with_a_notice():
    arrays = lift()
    arrays["object_pos"][12:16] = arrays["object_quat"][12:16] = np.nan
    arrays["object_quat"][16:] *= -1
    arrays["right_keypoints"][3], arrays["right_keypoints"][29, 8] = 0, np.nan
    reading = read(arrays)
    close(reading.capture.object_pos[:, 0], lift()["object_pos"])
    close(abs((reading.capture.object_quat[:, 0] * lift()["object_quat"]).sum(1)), 1)
    keypoints = reading.capture.keypoints()["right"]
    close(keypoints[:29], lift()["right_keypoints"][:29])
    close(keypoints[29, 8], keypoints[28, 8])
    assert [(f.message.split(":")[0], f.fatal) for f in reading.findings] == [
        ("object_pos is lost in frames 12–15", False),
        ("object_quat is lost in frames 12–15", False),
        ("right_keypoints is lost in frames 3, 29", False),
    ]
    assert np.isnan(arrays["object_pos"][12]).all()


def test_a_long_loss_is_refused_by_its_frames():
    arrays = lift()
    arrays["right_keypoints"][2], arrays["right_keypoints"][10:22] = np.nan, np.nan
    with pytest.raises(UserError, match=r"right_keypoints .* in frames 10–21\."):
        read(arrays)


@pytest.mark.parametrize("order", [sorted, lambda names: [names[0], *names[:0:-1]]])
def test_fingertips_out_of_order_are_named(order):
    HandModel.find(None).copy_to(Path("hand"))
    spec = HandModel.find("hand").spec
    assert read(lift(), hand="hand").findings == []
    tips = {name: spec.fingertips[name] for name in order(list(spec.fingertips))}
    Path("hand/hand.yaml").write_text(spec.model_copy(update={"fingertips": tips}).to_yaml())
    (finding,) = read(lift(), hand="hand").findings
    assert finding.fatal
    assert "thumb_DP, index_DP, middle_DP, ring_DP, pinky_DP" in finding.message


def test_fitting_brings_joints_into_range_unless_declined():
    arrays = robot()
    arrays["right_finger_pos"][:, SHARPA.joints.index("index_PIP")] = -0.3
    for fit, least in ((True, 0), (False, -0.3)):
        path = write_reference("made.npz", arrays, fps=20, objects="box.obj", mass=0.1, fit=fit)
        angles = read_reference(path).motion.finger_pos[..., SHARPA.joints.index("index_PIP")]
        close(angles.min(), least, 0.05)


def test_inspect_says_of_plain_arrays_what_import_would(capsys):
    save(moved(mano(lift()), lambda v: 1000 * v), 1000)
    flags = ["--units", "mm", "--keypoint-order", "mano"]
    for given, expected in (
        ([], ["Pass --units mm", "Pass --keypoint-order mano"]),
        ([*flags, "--object", "box.obj"], ["Pass --table-height 0.500"]),
        ([*flags, "--object", "box.obj", *TABLE], ["No likely mistake"]),
    ):
        cli.main(["inspect", "clip.npz", *given])
        said = capsys.readouterr().out
        assert all(words in said for words in expected), said
    assert "for plain arrays" in refusal(cli.main, capsys, "inspect", "open_lid", "--up", "y")


def test_inspect_counts_the_table_as_solid_for_hands(capsys):
    arrays = robot()
    arrays["right_wrist_pos"][4:7, 2] = 0.47
    arrays["right_wrist_pos"][:, 0] -= 0.02
    save(arrays)
    cli.main([*IMPORT, *TABLE, "--table", "0.1", "0.3", "0.6", "0.6"])
    cli.main(["inspect", "made.npz"])
    assert "Penetration: over 5 mm in frames 4–6." in capsys.readouterr().out


@pytest.mark.slow
def test_no_real_clip_is_doubted_and_its_mistakes_are_found(data):
    with (data / "dexycb/clips.csv").open(newline="") as table:
        clips = list(csv.DictReader(table))
    for clip in clips[::3]:
        arrays = noisy(dict(np.load(data / f"dexycb/{clip['clip']}.npz")))
        setting = data / f"dexycb/meshes/{clip['object']}.obj", float(clip["table_height"]), 30
        assert read(arrays, *setting).findings == []
        for change, flag in ((mano, "--keypoint-order mano"), (y_up, "--up y")):
            findings = read(change(arrays), *setting).findings
            assert any(finding.fatal and flag in finding.message for finding in findings)
