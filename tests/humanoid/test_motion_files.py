"""Motions as users save them, for the built-in humanoid."""

import math
import os
import pickle
import re
from pathlib import Path

import mujoco
import numpy as np
import pandas
import pytest

from support import close
from unilab_core import UserError
from unilab_humanoid import config
from unilab_humanoid.builtin import MODEL, walk
from unilab_humanoid.config import TrackingCfg
from unilab_humanoid.robot import ROBOTS, HumanoidModel

LEG = ("hip_yaw", "hip_roll", "hip_pitch", "knee", "ankle_pitch", "ankle_roll")
ARM = ("shoulder_pitch", "shoulder_roll", "elbow")
JOINTS = [
    *(f"{side}_{name}" for side in ("left", "right") for name in LEG),
    "waist",
    *(f"{side}_{name}" for side in ("left", "right") for name in ARM),
]
ROOT_COLUMNS = ["x", "y", "z", "qx", "qy", "qz", "qw"]
STANDING = 0.05 + 2 * 0.33 + 0.05
WAIST, ELBOW = JOINTS.index("waist"), JOINTS.index("right_elbow")


@pytest.fixture(scope="module")
def humanoid():
    return HumanoidModel(*ROBOTS.load("humanoid", None))


@pytest.fixture(autouse=True)
def _compile_the_built_in_robot_once(humanoid, monkeypatch):
    def build(robot, source, scenery):
        is_plain = source == MODEL and not scenery
        return humanoid if is_plain else HumanoidModel(robot, source, scenery)

    monkeypatch.setattr(config, "HumanoidModel", build)


def rows(fps=30):
    """Return a second of sliding at 0.5 m/s, turning at 1 rad/s, twisting and bending an elbow."""
    time = np.arange(fps + 1) / fps
    table = np.zeros((fps + 1, 7 + len(JOINTS)))
    table[:, 0], table[:, 1], table[:, 2] = 0.5 * time, 2, STANDING
    table[:, 5], table[:, 6] = np.sin(time / 2), np.cos(time / 2)
    table[:, 7 + WAIST], table[:, 7 + ELBOW] = 0.3 * time, -time
    return table


def frame(fps=30):
    return pandas.DataFrame(rows(fps), columns=ROOT_COLUMNS + JOINTS)


def qpos(fps=30):
    return rows(fps)[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 26)]]


def load(name="m.csv", **keys):
    has_clock = name != "m.csv" or re.search(r"time|t \[", Path(name).read_text())
    rate = {} if has_clock else {"motion_fps": 30}
    return TrackingCfg(motion=name, **rate | keys).load()[1]


def assert_is_the_saved_motion(motion, start=0.0, end=1.0):
    time = np.linspace(start, end, round(50 * (end - start)) + 1)
    close(motion.root_pos, [[0.5 * t, 2, STANDING] for t in time])
    signs = np.sign(motion.root_quat[:, :1])
    close(signs * motion.root_quat, [[math.cos(t / 2), 0, 0, math.sin(t / 2)] for t in time])
    close(motion.joint_pos[:, [WAIST, ELBOW]], [[0.3 * t, -t] for t in time])
    close(np.delete(motion.joint_pos, [WAIST, ELBOW], 1), 0)


def save(table):
    np.savetxt("m.csv", table, delimiter=",")


def with_flipped_signs():
    table = rows()
    table[::2, 3:7] *= -1
    save(table)


WAYS_TO_SAVE = {
    "LAFAN1": lambda: save(rows()),
    "either sign of a quaternion": with_flipped_signs,
    "spaces": lambda: np.savetxt("m.csv", rows(), fmt="%14.8f"),
    "tabs": lambda: np.savetxt("m.csv", rows(), delimiter="\t"),
    "a comma after each row": lambda: np.savetxt("m.csv", rows(), delimiter=", ", newline=",\n\n"),
    "a remark": lambda: np.savetxt("m.csv", rows(), delimiter=",", header="take 3, retargeted"),
    "NumPy's header": lambda: np.savetxt(
        "m.csv", frame().iloc[:, ::-1], delimiter=",", header=",".join(frame().columns[::-1])
    ),
    "pandas without names": lambda: pandas.DataFrame(rows()).to_csv("m.csv"),
    "pandas without an index": lambda: pandas.DataFrame(rows()).to_csv("m.csv", index=False),
    "sorted names": lambda: frame().sort_index(axis=1).to_csv("m.csv"),
    "numbered joints": lambda: frame().to_csv(
        "m.csv", header=ROOT_COLUMNS + [f"joint_{index}" for index in range(19)]
    ),
    "w first, by name": lambda: pandas.DataFrame(qpos()).to_csv(
        "m.csv",
        header=[f"root_pos_{a}" for a in "xyz"] + [f"root_rot_{a}" for a in "wxyz"] + JOINTS,
    ),
    "decorated names": lambda: (
        frame()[ROOT_COLUMNS + JOINTS[::-1]]
        .rename(columns={name: f"{name.title()}_joint (rad)" for name in JOINTS})
        .to_csv("m.csv", index_label="Frame")
    ),
    "times": lambda: frame(120).assign(time=7 + np.arange(121) / 120).to_csv("m.csv"),
    "a European spreadsheet": lambda: frame().to_csv(
        "m.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
    "all quoted": lambda: frame().to_csv("m.csv", quoting=1),
    "a header with another separator, above a remark": lambda: np.savetxt(
        "m.csv", frame().iloc[:, ::-1], header=",".join(frame().columns[::-1]) + "\nin radians"
    ),
    "a header of the joints alone": lambda: np.savetxt(
        "m.csv", frame()[ROOT_COLUMNS + JOINTS[::-1]], header=f"root (7), then {JOINTS[::-1]}"
    ),
    "a list of names with spaces": lambda: np.savetxt(
        "m.csv",
        frame()[ROOT_COLUMNS + JOINTS[::-1]],
        header="joints: " + ", ".join(JOINTS[::-1]).replace("_", " ").title(),
    ),
    "times that fall": lambda: (
        frame().assign(time=np.arange(31) / 30)[::-1].to_csv("m.csv", index=False)
    ),
    "a count of footsteps": lambda: frame().assign(step=0).to_csv("m.csv", index=False),
    "Excel's first line": lambda: Path("m.csv").write_text("sep=;\n" + frame().to_csv(sep=";")),
    "a clock with a unit": lambda: (
        frame(60).assign(**{"t [s]": np.arange(61) / 60}).to_csv("m.csv")
    ),
    "a clock in ms": lambda: frame(100).assign(time_ms=10 * np.arange(101)).to_csv("m.csv"),
    "other columns": lambda: (
        frame().assign(label="a walk", root_vel_x=3, waist_vel=1).to_csv("m.csv")
    ),
    "the last frame first": lambda: frame()[::-1].to_csv("m.csv", index_label="frame"),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_a_csv_is_the_same_motion_however_it_was_saved(way):
    WAYS_TO_SAVE[way]()
    assert_is_the_saved_motion(load())


def test_an_npz_has_its_own_rate_w_first_and_any_order_of_joints():
    reordered = np.hstack([qpos(60)[:, :7], qpos(60)[:, :6:-1]])
    np.savez("named.npz", joint_pos=reordered, joint_names=JOINTS[::-1], fps=[60])
    np.savez("bare.npz", joint_pos=qpos(60))
    assert_is_the_saved_motion(load("named.npz"))
    assert_is_the_saved_motion(load("bare.npz", motion_fps=60))
    with pytest.raises(UserError, match=r"bare\.npz.*no array fps"):
        load("bare.npz")


def test_a_part_of_a_motion_can_be_chosen():
    save(rows(100))
    assert_is_the_saved_motion(load(motion_fps=100, motion_start=0.25, motion_end=0.75), 0.25, 0.75)
    with pytest.raises(UserError, match=r"lasts 1\.00 s"):
        load(motion_fps=100, motion_end=3)
    with pytest.raises(UserError, match=r"from 2 s to 1\.00 s"):
        load(motion_fps=100, motion_start=2)


def changed(where, value):
    table = rows()
    table[where] = value
    return table


def y_up():
    table, half = changed(np.s_[:, 1:3], [STANDING, 0]), math.sqrt(0.5)
    table[:, 3:7] = [-half, 0, 0, half]
    return table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (rows()[:, :-1], "25 values in a frame, and this robot needs 26"),
        (changed(np.s_[4, 9], np.nan), "line 5, column 10 holds 'nan'"),
        (changed(np.s_[0, 0], np.inf), "line 1, column 1 holds 'inf'"),
        (changed(np.s_[:, 2], STANDING - 0.2), "starts 20 cm under the floor"),
        (changed(np.s_[:, 2], STANDING + 0.5), "never comes within 10 cm"),
        (changed(np.s_[7, 3:7], 0), "not of unit length in row 7"),
        (changed(np.s_[:, 7:], np.degrees(rows()[:, 7:])), "right_elbow.*not degrees"),
        (changed(np.s_[:, :3], 100 * rows()[:, :3]), "not centimetres"),
        (changed(np.s_[:, :3], 1000 * rows()[:, :3]), "not millimetres"),
        (qpos(), "task.motion_quat were wxyz"),
        (y_up(), "z were up"),
        (rows()[:1], "fewer than two rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_numbers_get_their_cause_named(table, message):
    save(table)
    with pytest.raises(UserError, match=f"m.csv.*{message}"):
        load()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (frame().rename(columns={"waist": "spine"}), "lacks .*'waist'.*no joints 'spine'"),
        (frame().rename(columns={"waist": "left_knee"}), "names twice 'left_knee'"),
        (frame().drop(index=[5, 6]), "frame 4 is followed by 7"),
        (pandas.concat([frame(), frame()]), "frame 0 is followed by 0"),
        (frame().assign(waist=None), "line 2, column 21 holds nothing"),
        (frame().assign(time=np.arange(31) ** 2), "do not rise evenly"),
        (frame().assign(time=np.arange(31) * 33), "Times are in seconds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_columns_get_their_cause_named(table, message):
    table.to_csv("m.csv")
    with pytest.raises(UserError, match=message):
        load()


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#####"])
def test_a_spreadsheets_error_in_the_first_column_is_no_comment(error):
    table = frame().astype(object)
    table.iloc[3, 0] = error
    table.to_csv("m.csv", index=False)
    with pytest.raises(UserError, match=f"line 5, column 1 holds '{error[:4]}"):
        load()


def test_files_that_are_cut_short_missing_or_of_another_kind_are_refused():
    save(rows())
    Path("cut.csv").write_text(Path("m.csv").read_text()[:-200])
    Path("binary.csv").write_bytes(bytes(range(256)))
    Path("titled.csv").write_text("Take 3\n" + Path("m.csv").read_text())
    Path("text.npz").write_text("1,2")
    np.savez("nan.npz", joint_pos=changed(np.s_[3, 8], np.nan), fps=30)
    np.savez("narrow.npz", joint_pos=qpos()[:, 7:], fps=30)
    np.savez("pickled.npz", joint_pos=qpos(), fps=30, joint_names=np.array(JOINTS, object))
    for name, message in {
        "cut.csv": "line 31 has 19 values",
        "binary.csv": "not an .npz, a .pkl or UTF-8",
        "titled.csv": "start a title or a note with #",
        "text.npz": "not a whole .npz",
        "nan.npz": "NaN.* in row 3",
        "narrow.npz": "19 values in a frame",
        "pickled.npz": "joint_names must hold text",
        "absent.csv": "no such file",
    }.items():
        with pytest.raises(UserError, match=message):
            load(name, motion_fps=30)


def test_what_no_policy_can_follow_gets_a_notice(capsys):
    table = changed(np.s_[15, 2], STANDING - 0.1)
    table[:, 7 + ELBOW] = 0.3
    save(table)
    close(load().joint_pos[:, ELBOW], 0.3)
    said = " ".join(capsys.readouterr().err.split())
    assert "right_elbow out of range, by up to 0.30 rad" in said
    assert "10 cm into the ground, 0.5 s after its start" in said


def test_scenery_counts_as_ground():
    Path("stage.xml").write_text(
        '<mujoco><worldbody><geom type="box" size="4 4 .5"/></worldbody></mujoco>'
    )
    save(changed(np.s_[:, 2], STANDING + 0.5))
    assert len(load(scenery="stage.xml")) == 51
    save(changed(np.s_[:, 2], STANDING + 0.4))
    with pytest.raises(UserError, match="under the floor"):
        load(scenery="stage.xml")


def test_a_csv_without_times_is_asked_for_its_rate():
    save(rows(60))
    with pytest.raises(UserError, match=r"task\.motion_fps"):
        TrackingCfg(motion="m.csv").load()
    assert_is_the_saved_motion(load(motion_fps=60))


def test_a_table_of_millions_of_short_rows_is_refused_unread():
    Path("long.csv").write_text("1,2\n" * 1_000_001)
    with pytest.raises(UserError, match="over 1,000,000 lines"):
        load("long.csv")


def bodies_of(poses):
    """Return the bodies' poses by plain MuJoCo, without the world body's."""
    model = mujoco.MjModel.from_xml_string(MODEL)
    data, pos, quat = mujoco.MjData(model), [], []
    for data.qpos[:] in poses:
        mujoco.mj_kinematics(model, data)
        pos.append(data.xpos[1:].copy())
        quat.append(data.xquat[1:].copy())
    return {"body_pos_w": np.array(pos), "body_quat_w": np.array(quat)}


BY_DEPTH = [0, 6, 12, 1, 7, 13, 16, 2, 8, 14, 17, 3, 9, 15, 18, 4, 10, 5, 11]
GMR = {"root_pos": rows()[:, :3], "root_rot": rows()[:, 3:7], "dof_pos": rows()[:, 7:]}
BODIES = bodies_of(qpos())
ARCHIVES = {
    "mjlab": {"joint_pos": qpos()[:, 7:], **BODIES},
    "BeyondMimic": {"joint_pos": qpos()[:, 7:][:, BY_DEPTH], **BODIES},
    "BeyondMimic, with the root": {
        "joint_pos": np.hstack([qpos()[:, :7], qpos()[:, 7:][:, BY_DEPTH]]),
        **BODIES,
    },
    "bodies with w last": {
        "joint_pos": qpos()[:, 7:],
        "body_pos_w": BODIES["body_pos_w"],
        "body_quat_w": np.roll(BODIES["body_quat_w"], -1, 2),
    },
    "Holosoma": {"qpos": qpos(), "cost": np.array([None])},
    "Holosoma, with an object": {"qpos": np.hstack([qpos(), np.ones((31, 7))])},
    "the quaternion first": {"qpos": qpos()[:, [3, 4, 5, 6, 0, 1, 2, *range(7, 26)]]},
    "GMR": GMR,
    "names with the free joint's": {"qpos": qpos(), "joint_names": ["root", *JOINTS]},
    "names as bytes": {
        "qpos": np.hstack([qpos()[:, :7], qpos()[:, :6:-1]]),
        "dof_names": np.array(JOINTS[::-1], "S"),
    },
}


@pytest.mark.parametrize("maker", ARCHIVES)
def test_an_archive_is_the_same_motion_whoever_made_it(maker):
    np.savez("m.npz", fps=[30], **ARCHIVES[maker])
    assert_is_the_saved_motion(load("m.npz"))


def test_joints_that_its_bodies_contradict_are_refused():
    np.savez("m.npz", fps=30, joint_pos=qpos()[:, 7:] + 0.4, **BODIES)
    with pytest.raises(UserError, match="cm from body_pos_w"):
        load("m.npz")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_gmrs_pickle_is_read_and_nothing_in_it_is_run(protocol):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    held = {**GMR, "fps": np.float64(30), "local_body_pos": None, "link_body_list": Trap()}
    held["root_pos"] = held["root_pos"].tolist()
    Path("m.pkl").write_bytes(pickle.dumps(held, protocol))
    assert_is_the_saved_motion(load("m.pkl"))
    Path("m.pkl").write_bytes(pickle.dumps({**held, "dof_pos": Trap()}, protocol))
    with pytest.raises(UserError, match="not a pickled dictionary"):
        load("m.pkl")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"root_pos": None}, "root_pos is missing"),
        ({"root_pos": GMR["root_pos"][:-1]}, r"root_pos must have shape \(31, 3\), not \(30, 3\)"),
        ({"root_rot": GMR["root_pos"]}, r"root_rot must have shape \(31, 4\)"),
        ({"dof_pos": GMR["dof_pos"][:1]}, "dof_pos has 1 frames"),
        ({"dof_pos": GMR["dof_pos"].astype(str)}, "dof_pos must hold numbers"),
        ({"dof_pos": changed(np.s_[3, 8], np.nan)[:, 7:]}, "dof_pos holds NaN.* in row 3"),
        ({"dof_names": JOINTS[1:]}, "dof_names has 18 names"),
        ({"fps": [30, 60]}, "fps must be one number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pickle_and_an_archive_get_the_same_checks(change, message):
    arrays = {
        name: value for name, value in (GMR | {"fps": 30} | change).items() if value is not None
    }
    Path("m.pkl").write_bytes(pickle.dumps(arrays))
    np.savez("m.npz", **arrays)
    for name in ("m.pkl", "m.npz"):
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            load(name)


def test_a_walk_that_would_face_backwards_is_asked_for_its_order():
    steps = walk().with_joint_order(JOINTS)
    xyzw = np.roll(steps.root_quat, -1, 1)
    np.savez("m.npz", joint_pos=np.hstack([steps.root_pos, xyzw, steps.joint_pos]), fps=steps.fps)
    with pytest.raises(UserError, match=r"fits xyzw.*task\.motion_quat"):
        load("m.npz")
    assert load("m.npz", motion_quat="xyzw").root_quat[:, 0].min() > 0.99


def test_a_motion_that_hovers_is_lowered_and_that_is_said(capsys):
    save(changed(np.s_[:, 2], STANDING + 0.08))
    assert_is_the_saved_motion(load())
    assert "lowered by 8.0 cm" in capsys.readouterr().err
    close(load(motion_as_written=True).root_pos[:, 2], STANDING + 0.08)


def test_real_motions_of_g1_are_read(data):
    g1 = {"robot": "g1", "robot_model": str(data / "robots")}
    kick = load(str(data / "g1_motions/mjlab_side_kick.npz"), **g1)
    with np.load(data / "g1_motions/mjlab_side_kick.npz") as file:
        close(kick.joint_pos[::5][:100], file["joint_pos"][::6][:100])
        close(kick.root_pos[::5, :2][:100], file["body_pos_w"][::6, 0, :2][:100])
    front = load(str(data / "g1_motions/front_kick_60fps.csv"), motion_fps=60, **g1)
    assert front.seconds == pytest.approx(15, abs=0.05)
