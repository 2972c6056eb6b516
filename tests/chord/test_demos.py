"""`unilab-chord demos`."""

import json
import shutil
import subprocess
from contextlib import chdir, redirect_stdout
from ctypes.util import find_library
from dataclasses import replace
from io import StringIO
from pathlib import Path
from runpy import run_path

import mujoco
import numpy as np
import pandas as pd
import pytest
from imageio_ffmpeg import read_frames

from chord.robots import write_arm
from support import ROOT, close, command, refusal, succeed, wait_for
from unilab_chord import cli
from unilab_chord.config import ChordCfg
from unilab_chord.demos.adaptation import PlanAdapter
from unilab_chord.demos.variation import (
    DemosCfg,
    Variation,
    moved,
    placement_of,
    resized_motion,
)
from unilab_chord.planning.cache import find_plan
from unilab_chord.recordings.builtin import BUILT_INS
from unilab_chord.recordings.clips import ReferenceClip

ARMED = ["task.hand_model=hand.yaml", "task.arm=arm.xml", "task.arm_base=[-0.45,0,0.01,0]"]
KEYS = [*ARMED, "task.arm_speed_limits=1", "task.plan_budget=0.3", "demos.shift=0.08"]
SMALL_IMAGES = "task.cameras={width: 64, height: 48}"
shared_dataset = pytest.mark.xdist_group("demos")
needs_osmesa = pytest.mark.skipif(not find_library("OSMesa"), reason="OSMesa is not installed")


def demos(folder, episodes, *arguments):
    with redirect_stdout(said := StringIO()):
        cli.main(["demos", "lift.npz", folder, f"--episodes={episodes}", "--json", *arguments])
    return json.loads(said.getvalue())


@pytest.fixture(scope="module")
def made(claw_files, tmp_path_factory):
    folder = shutil.copytree(claw_files, tmp_path_factory.mktemp("demos") / "inputs")
    with chdir(folder):
        write_arm()
        return folder, demos("data", 4, "--no-images", "--instruction=Lift the cube", *KEYS)


@pytest.fixture
def report(made):
    """Return the command's report, with its inputs and its dataset `data` in the working folder."""
    shutil.copytree(made[0], ".", dirs_exist_ok=True)
    return made[1]


def episodes_of(folder):
    frames = pd.read_parquet(f"{folder}/data").groupby("episode_index")
    return [{name: np.stack(each[name]) for name in each} for _, each in frames]


def test_a_larger_object_rests_where_it_did_and_the_hands_make_room():
    reference = BUILT_INS["lift_and_turn"]()  # Its box is 14 cm wide and 11 cm high.
    motion, larger = reference.motion, resized_motion(reference, 1.2, np.inf)
    close(larger.object_pos - motion.object_pos, [[[0, 0, 0.011]]] * len(motion))
    close((larger.wrist_pos - motion.wrist_pos)[0], [[0, -0.014, 0.011], [0, 0.014, 0.011]], 1e-3)
    close((resized_motion(reference, 0.8, 0.002).wrist_pos - motion.wrist_pos)[..., 2], -0.002)


def test_a_placement_turns_the_motion_about_its_object():
    reference = BUILT_INS["lift_and_turn"]()
    motion = moved(reference.motion, np.array([1, 2, 0, 1, 0, 0, 0]))
    variation = Variation(np.array([0.1, 0]), np.pi / 2, 1, 1, 1, np.zeros(0))
    placed = moved(motion, placement_of(variation, replace(reference, motion=motion)))
    # The box starts at (1, 2), and ends 4 cm farther along x.
    close(placed.object_pos[[0, -1], 0, :2], [[1.1, 2], [1.1, 2.04]])


@pytest.mark.slow
def test_objects_are_drawn_only_where_the_table_is():
    cfg = ChordCfg(reference="lift_and_turn", end_frame=30, plan=True, plan_budget=0.1)
    clip = ReferenceClip.load(cfg)
    adapter = PlanAdapter(clip, find_plan(clip), DemosCfg(shift=0.4))
    goals = [adapter.draw(np.random.default_rng(seed)) for seed in range(12)]
    distances = [np.linalg.norm(goal.clip.reference.motion.object_pos[0, 0, :2]) for goal in goals]
    assert 0.15 < max(distances) < 0.25  # the round table's radius
    starts = np.array([goal.clip.reference.motion.wrist_pos[0, 0] for goal in goals])
    assert ((np.ptp(starts, axis=0) > 0.03) & (np.ptp(starts, axis=0) <= 0.1)).all()


@pytest.mark.slow
@shared_dataset
def test_episodes_differ_and_each_lifts_its_cube_within_the_limits(report):
    rows, episodes = pd.read_parquet("data/meta/episodes"), episodes_of("data")
    assert (report["episodes"], report["yield"]) == (4, 4 / (rows["attempt"].max() + 1))
    assert rows["variation/x"].nunique() == 4
    for (_, row), episode in zip(rows.iterrows(), episodes, strict=True):
        cube, size = episode["observation.object_poses"], row["variation/size"]
        close(cube[0, :3], [row["variation/x"], row["variation/y"], 0.02 * size], 1e-3)
        close(episode["observation.environment_state"], np.c_[cube, [size] * len(cube)])
        assert cube[-1, 2] - cube[0, 2] > 0.035
        assert episode["next.success"].tolist() == [False] * (len(cube) - 1) + [True]
        close(episode["observation.state"], episode["observation.qpos"][:, :10])
        speed = abs(np.diff(episode["observation.state"][:, :6], axis=0)).max() * 20
        assert row["scores/arm_speed"] == pytest.approx(speed, rel=1e-3)
        assert speed <= 1
        model = mujoco.MjModel.from_binary_path(f"data/{row['scene']}")
        state = mujoco.MjData(model)
        state.qpos = episode["observation.qpos"][-1]
        mujoco.mj_forward(model, state)
        # The shoulder moves slowly, and bears the arm's weight with little else.
        assert episode["observation.effort"][-1, 1] == pytest.approx(state.qfrc_bias[1], rel=0.25)


@pytest.mark.slow
@shared_dataset
@pytest.mark.usefixtures("report")
def test_the_actions_alone_repeat_an_episode_in_plain_mujoco(capsys):
    example = run_path(ROOT / "examples/replay_chord_dataset.py")
    for index in range(4):
        example["main"]("data", index)
        assert float(capsys.readouterr().out.split()[-2]) < 1  # millimetres


@pytest.mark.slow
@shared_dataset
@pytest.mark.usefixtures("report")
def test_the_metadata_names_the_joints_and_the_task_and_has_quantiles():
    info, stats = (json.loads(Path(f"data/meta/{n}.json").read_bytes()) for n in ("info", "stats"))
    joints = [f"left_arm_j{index}" for index in range(6)]
    joints += ["left_a_1", "left_a_2", "left_b_1", "left_b_2"]
    for column in ("action", "observation.state", "observation.effort"):
        assert info["features"][column]["names"] == joints
    actions = np.concatenate([episode["action"] for episode in episodes_of("data")])
    close(stats["action"]["q10"], np.quantile(actions, 0.1, axis=0))
    assert pd.read_parquet("data/meta/tasks.parquet").index.tolist() == ["Lift the cube"]


@pytest.mark.slow
@shared_dataset
def test_resuming_on_other_cores_gives_the_same_dataset(report, capsys):
    whole, keys = (
        pd.read_parquet("data/data"),
        ["--no-images", "--instruction=Lift the cube", *KEYS],
    )
    # This is as if the command had been killed between an episode's frames and its row.
    for name in ("meta/episodes/chunk-000/file-002", "meta/episodes/chunk-000/file-003"):
        Path(f"data/{name}.parquet").unlink()
    Path("data/data/chunk-000/file-003.parquet").unlink()
    assert demos("data", 2, *keys)["seconds_per_episode"] is None
    assert pd.read_parquet("data/data")["episode_index"].max() == 1
    assert demos("data", 4, *keys, "env.threads=1")["attempts"] == report["attempts"]
    pd.testing.assert_frame_equal(pd.read_parquet("data/data"), whole)
    other = ["demos", "lift.npz", "data", "--episodes=5", *keys, "seed=1"]
    assert "other settings: seed" in refusal(cli.main, capsys, *other)


@pytest.mark.slow
@shared_dataset
@pytest.mark.usefixtures("report")
def test_the_cloning_example_scores_a_policy_beside_its_baselines():
    said = succeed("python", ROOT / "examples/clone_chord_demos.py", "data", "data", "--updates=5")
    assert "Each start's own demonstration: 4 of 4" in said
    assert "Replaying the nearest episode: 4 of 4" in said
    assert "The cloned policy: " in said


@pytest.mark.slow
def test_a_terminated_command_leaves_a_whole_dataset(claw):
    keys = ["--episodes=50", "--no-images", "task.hand_model=hand.yaml", "env.threads=1"]
    line = command("unilab-chord", "demos", "lift.npz", "data", *keys)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        wait_for(Path("data/meta/episodes/chunk-000/file-000.parquet").exists)
        process.terminate()
        assert "Traceback" not in process.communicate()[1]
    info = json.loads(Path("data/meta/info.json").read_bytes())
    assert 0 < info["total_episodes"] < 50
    assert info["total_frames"] == len(pd.read_parquet("data/data"))


@pytest.mark.slow
@needs_osmesa
def test_cameras_film_every_frame_of_floating_hands(claw):
    demos("data", 2, "task.hand_model=hand.yaml", SMALL_IMAGES, "env.threads=1")
    rows, info = pd.read_parquet("data/meta/episodes"), Path("data/meta/info.json").read_bytes()
    corners = []
    for key in ("observation.images.front", "observation.images.left_wrist"):
        assert json.loads(info)["features"][key]["shape"] == [48, 64, 3]
        for index, length in enumerate(rows["length"]):
            _, *frames = read_frames(f"data/videos/{key}/chunk-000/file-{index:03d}.mp4")
            images = np.array([np.frombuffer(f, np.uint8) for f in frames], int)
            assert len(images) == length
            assert "wrist" in key or (abs(images[-1] - images[0]) > 15).sum() > 20
            mean = rows[f"stats/{key}/mean"][index]
            close(np.hstack(np.hstack(mean)), images.reshape(-1, 3).mean(0) / 255, 0.05)
            corners.append(images[0, :3])
    assert abs(corners[0] - corners[1]).max() > 10
    example = run_path(ROOT / "examples/replay_chord_dataset.py")
    example["main"]("data", 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine", "--episodes=1"], "neither empty nor a dataset"),
        (["task.arm=robots/panda.xml", "--episodes=1"], "FOLDER is missing"),
        (["new", "--episodes=1", "task.disturbance=1"], "varied by the `demos` keys"),
        (["new", "--episodes=0"], "at least 1"),
        (["new", "--episodes=1", "demos.mass=[2,1]"], "must rise"),
        (["new", "--episodes=1", "demo.yaw=3"], "demos"),
        (["new", "--episodes=1", "task.plan=false"], "task.plan must be true"),
        (["new", "--episodes=1", "task.cameras.width=101"], "multiple of 2"),
    ],
)
def test_mistakes_are_refused_before_any_work(arguments, cause, capsys):
    Path("mine").mkdir()
    Path("mine/notes").touch()
    assert cause in refusal(cli.main, capsys, "demos", "lift_and_turn", *arguments)
    assert [str(path) for path in sorted(Path().rglob("*"))] == ["mine", "mine/notes"]
