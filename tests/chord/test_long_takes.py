"""Long takes, other forms of pose and mixed units. A claw handles a 4 cm cube at 20 Hz."""

from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from support import close, refusal
from unilab_chord import cli, write_reference
from unilab_chord.hands.models import HandModel
from unilab_chord.recordings.arrays import Conventions
from unilab_chord.recordings.checks import read_arrays
from unilab_chord.recordings.clips import list_references
from unilab_chord.recordings.cutting import find_cuts
from unilab_chord.recordings.objects import ObjectOptions
from unilab_chord.recordings.storage import read_reference
from unilab_core import UserError

pytestmark = pytest.mark.usefixtures("claw")
FRAMES = np.arange(240)
FLAGS = ["--fps=20", "--object=cube.stl", "--mass=0.05", "--table-height=0.5", "--quat=wxyz"]
FLAGS += ["--hand-model=hand.yaml"]
SPLIT = ["import", "take.npz", "cuts", "--split", "--no-fit", *FLAGS]


def ramp(*knots):
    return np.interp(FRAMES, knots[::2], knots[1::2])


LIFTS = ramp(40, 0, 45, 0.1, 70, 0.1, 75, 0, 160, 0, 165, 0.1, 170, 0)
# The fingertips reach 13 mm below the top of the cube. At 3 cm a frame, they are 5 cm clear of it
# after three frames: in frames 27, 88, 137 and 183.
AWAY = ramp(15, 0.45, 30, 0, 85, 0, 100, 0.45, 125, 0.45, 140, 0, 180, 0, 195, 0.45)
CUTS = [(17, 98), (127, 193)]
"""Each reaches 0.5 s past those frames."""


def take(lift=LIFTS, away=AWAY, x=None):
    """The cube pauses in the air in its first lift, and is put down 20 cm along in its second."""
    x = ramp(162, 1, 168, 1.2) if x is None else x
    pos, upright = np.stack([x, 0 * x, 0.52 + lift], 1), np.tile([1.0, 0, 0, 0], (240, 1))
    return {
        "object_pos": pos,
        "object_quat": upright,
        "left_wrist_pos": pos + np.outer(0.085 + away, [0, 0, 1]),
        "left_wrist_quat": upright,
        "left_finger_pos": np.zeros((240, 4)),
    }


def read(arrays, count=1, start=None, end=None, **conventions):
    objects = [ObjectOptions(Path("cube.stl"), None, None)] * count
    options = {"fps": 20, "table_height": 0.5, "no_table": False, "start": start, "end": end}
    model = HandModel.find("hand.yaml")
    return read_arrays(arrays, Conventions(**conventions), model, objects=objects, **options)


def cuts_of(arrays, **options):
    return [(cut.first, cut.last) for cut in find_cuts(read(arrays, **options))]


def names(folder="cuts"):
    return list(list_references(folder))


def test_cuts_hold_the_approach_and_the_release_and_share_a_table(capsys):
    np.savez("take.npz", **take())
    cli.main(SPLIT)
    said = capsys.readouterr().err
    assert "Cut 2 of 2: frames 127–193, 3.3 s." in said
    assert "in frames 0–16, 99–126, 194–239." in said
    assert names() == ["take_0017", "take_0127"]
    made = [read_reference(Path(f"cuts/{name}.npz")) for name in names()]
    for reference, (first, last) in zip(made, CUTS, strict=True):
        close(reference.motion.object_pos[:, 0], take()["object_pos"][first : last + 1])
        (table,) = reference.supports
        close([*table.pos, *table.half_size], [1.1, 0, 0.49, 0.4, 0.3, 0.01])
    cli.main(["inspect", "take.npz", "--split", *FLAGS])
    assert "Cut 1 of 2: frames 17–98" in capsys.readouterr().out


def test_a_trackers_noise_and_spikes_do_not_cut():
    arrays = take()
    arrays["object_pos"] = np.random.default_rng(0).normal(arrays["object_pos"], 0.002)
    arrays["object_pos"][[10, 110, 111]] += 0.05
    close(cuts_of(arrays), CUTS, 1.5)


def test_a_nudge_is_no_manipulation_but_a_slow_push_is():
    on_it = np.zeros(240)
    assert len(cuts_of(take(away=on_it, x=ramp(110, 1, 114, 1.012)))) == 2
    # At 8 mm/s it passes for still over 0.3 s.
    ((first, last),) = cuts_of(take(on_it, on_it, ramp(60, 1, 160, 1.04)))
    close([first, last], [50, 170], 10)


def test_a_pause_on_an_edge_is_no_rest():
    tilt = ramp(40, 0, 50, 0.4, 90, 0.4, 100, 0)
    arrays = take(0.02 * (np.cos(tilt) + np.sin(tilt) - 1), np.zeros(240), np.ones(240))
    arrays["object_quat"] = np.stack([np.cos(tilt / 2), np.sin(tilt / 2), 0 * tilt, 0 * tilt], 1)
    arrays["object_pos"][:, 1] = -0.06 * tilt
    assert len(cuts_of(arrays)) == 1


def test_an_object_on_an_unrecorded_shelf_rests_too():
    arrays = take()
    shelved = np.tile([1, 0.4, 0.8], (240, 1))
    arrays["object_pos"] = np.stack([arrays["object_pos"], shelved], 1)
    arrays["object_quat"] = np.stack([arrays["object_quat"]] * 2, 1)
    assert cuts_of(arrays, count=2) == CUTS


@pytest.mark.parametrize(
    ("start", "end", "first", "last", "remark"),
    [
        (42, 73, 42, 73, "never rest"),
        (50, 120, 50, 98, "It starts where the take does"),
        (100, 166, 127, 166, "It ends where the take does"),
        (90, 150, 90, 150, "No hand moves an object by 2 cm"),
    ],
)
def test_a_cut_that_is_not_from_rest_to_rest_says_so(start, end, first, last, remark):
    (cut,) = find_cuts(read(take(), start=start, end=end))
    assert (cut.first, cut.last) == (first, last)
    assert remark in cut.remark


def test_splitting_again_sets_aside_stale_cuts_and_replaces_no_other_file(capsys):
    np.savez("take.npz", **take())
    cli.main(SPLIT)
    cli.main(SPLIT)
    assert "as before. Its cuts are frames 17–98, 127–193." in capsys.readouterr().err
    Path("cuts/take_0127.npz").unlink()
    cli.main(SPLIT)
    cli.main([*SPLIT, "--start=20"])
    assert names() == ["take_0020", "take_0127"]
    assert [file.name[:9] for file in Path("cuts/set_aside").iterdir()] == ["take_0017"]
    theirs = Path("lift.npz").read_bytes()
    Path("cuts/take_0127.npz").write_bytes(theirs)
    assert "did not write it" in refusal(cli.main, capsys, *SPLIT)
    assert Path("cuts/take_0127.npz").read_bytes() == theirs
    assert "a folder of their own" in refusal(cli.main, capsys, *SPLIT[:2], "a.npz", *SPLIT[3:])


def test_a_folder_is_split_with_each_clips_own_units():
    Path("raw").mkdir()
    np.savez("raw/a.npz", **take())
    np.savez("raw/b.npz", **take() | {"object_pos": 1000 * take()["object_pos"]})
    Path("raw/clips.csv").write_text("clip,object_units\na,\nb,mm\n")
    command = ["import", "raw", "cuts", "--no-fit", *FLAGS]
    cli.main([*command, "--split"])
    assert names() == ["a_0017", "a_0127", "b_0017", "b_0127"]
    Path("raw/clips.csv").write_text("clip\na\n")
    cli.main(command)
    assert names() == ["a"]


def test_python_splits_into_a_folder_and_spares_a_users_file():
    options = {"fps": 20, "objects": "cube.stl", "mass": 0.05, "table_height": 0.5, "fit": False}
    options |= {"hand_model": "hand.yaml", "split": True}
    assert names(str(write_reference("cube", take(), **options))) == ["cube_0017", "cube_0127"]
    Path("cube/mine_0127.npz").write_text("mine")
    with pytest.raises(UserError, match=r"mine_0127\.npz exists already"):
        write_reference("cube", take(), name="mine", **options)
    assert not Path("cube/mine_0017.npz").exists()


def posed(**poses):
    return {name: values for name, values in take().items() if "object" not in name} | poses


def matrices(block=((0, -1, 0), (1, 0, 0), (0, 0, 1))):
    """By default the cube has a quarter turn about z."""
    poses = np.tile(np.eye(4), (240, 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = block, take()["object_pos"]
    return poses


def rotvecs(angle=np.pi / 2):
    return {"object_pos": take()["object_pos"], "object_rotvec": np.tile([0, 0, angle], (240, 1))}


@pytest.mark.parametrize("order", ["wxyz", "xyzw"])
@pytest.mark.parametrize("name", ["object_pose", "object_rotvec"])
def test_other_forms_give_the_same_poses_whatever_the_wrists_order(name, order):
    arrays = posed(**({name: matrices()} if name == "object_pose" else rotvecs()))
    arrays[name][42] = np.nan
    arrays["left_wrist_quat"] = np.roll(arrays["left_wrist_quat"], order.index("w"), 1)
    checked = read(arrays, quat=order)
    close(checked.capture.object_pos[:, 0], take()["object_pos"])
    close(checked.capture.object_quat, np.tile([0.5**0.5, 0, 0, 0.5**0.5], (240, 1, 1)))
    close(checked.capture.hands["left"].wrist_quat, take()["left_wrist_quat"])
    assert [f.message.split(":")[0] for f in checked.findings] == [f"{name} is lost in frame 42"]


@pytest.mark.parametrize(
    ("poses", "message"),
    [
        ({"object_pose": matrices().swapaxes(1, 2)}, "object_pose is transposed"),
        ({"object_pose": 0 * matrices()}, "not 0 0 0 1 at frame 5"),
        ({"object_pose": matrices(2 * np.eye(3))}, "not a rotation at frame 5.* by 2, 2, 2"),
        ({"object_pose": matrices(np.diag([1, 1, -1]))}, "a reflection"),
        ({"object_pose": matrices()[:, :3]}, r"must have shape \(240, 1, 4, 4\)"),
        (rotvecs(90), "by 90 at frame 5, which looks like degrees"),
        (rotvecs() | {"object_quat": take()["object_quat"]}, "twice, in .*quat, object_rotvec"),
        ({"object_pose": matrices(), "object_pos": take()["object_pos"]}, "given twice"),
        ({"object_pos": take()["object_pos"]}, "object_quat is missing.* object_rotvec"),
    ],
)
def test_a_bad_pose_is_refused_by_its_cause(poses, message):
    with pytest.raises(UserError, match=message):
        read(posed(**poses), start=5)


def test_transposed_rotations_are_found_by_the_hand_that_turns_the_other_way():
    turns = Rotation.from_rotvec(np.outer(ramp(45, 0, 70, 1.5), [0, 0, 1]))
    wrist = {"left_wrist_quat": turns.as_quat(scalar_first=True)}
    assert read(posed(object_pose=matrices(turns.as_matrix())) | wrist).findings == []
    (finding,) = read(posed(object_pose=matrices(turns.inv().as_matrix())) | wrist).findings
    assert finding.fatal
    assert "seem to be transposed" in finding.message


@pytest.mark.parametrize(
    ("hand", "position", "mesh", "flags"),
    [
        (1, 1000, 1, ["--object-units mm"]),
        (1, 1, 1000, ["--mesh-units mm"]),
        (1, 1000, 1000, ["--object-units mm", "--mesh-units mm"]),
        (1000, 1, 1000, ["--units mm --object-units m"]),
    ],
)
def test_the_flags_for_mixed_units_are_named_and_give_metres(hand, position, mesh, flags, capsys):
    arrays = take()
    arrays["left_wrist_pos"] *= hand
    arrays["object_pos"] *= position
    np.savez("take.npz", **arrays)
    trimesh.creation.box([0.04 * mesh] * 3).export("cube.stl")
    command = ["import", "take.npz", "made.npz", "--no-fit", "--end=50", *FLAGS]
    said = refusal(cli.main, capsys, *command)
    assert all(flag in said for flag in flags), said
    cli.main([*command, *" ".join(flags).split()])
    made = read_reference(Path("made.npz"))
    close(made.motion.object_pos[0, 0], [1, 0, 0.52])
    close(made.motion.wrist_pos[40, 0], [1, 0, 0.605])
    close(np.ptp(made.bodies[0].vertices, axis=0), 0.04)
