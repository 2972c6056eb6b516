"""`unilab-eval --dataset` and `--video`."""

import json
import os
from ctypes.util import find_library
from pathlib import Path

import mujoco
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageSequence
from scipy.ndimage import label

from support import ROOT, close, refusal, run
from unilab_core import UserError
from unilab_rl import DatasetWriter, Episode, evaluate
from unilab_rl.cli.evaluate import main
from unilab_rl.evaluation.frames import ArrowTrack, GhostTrack, Shot, dress, render_frames

RUN, FEW = ROOT / "tests/rl/trained_cartpole", ["env.num_envs=2", "eval.episodes=4"]
ZERO = ["--task", "cartpole", "--policy", "zero"]
needs_osmesa = pytest.mark.skipif(not find_library("OSMesa"), reason="OSMesa is not installed")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    return folder, evaluate(RUN, FEW, dataset=folder / "data")


@pytest.fixture
def scores(recorded, monkeypatch):
    """Return an evaluation's scores, with its dataset in the working folder as `data`."""
    monkeypatch.chdir(recorded[0])
    return recorded[1]


def test_a_dataset_holds_every_episode_as_it_was_scored(scores):
    frames, episodes = pd.read_parquet("data/data"), pd.read_parquet("data/meta/episodes")
    info, stats = (
        json.loads(Path(f"data/meta/{name}.json").read_bytes()) for name in ("info", "stats")
    )
    assert (info["total_episodes"], info["total_frames"]) == (4, 4 * scores["mean_length"])
    assert frames["index"].tolist() == list(range(info["total_frames"]))
    assert frames["next.reward"].sum() / 4 == pytest.approx(scores["mean_return"], rel=1e-4)
    assert frames["next.success"].sum() == episodes["success"].sum() == 4 * scores["success_rate"]
    assert frames.index[frames["next.done"]].tolist() == (episodes["dataset_to_index"] - 1).tolist()
    assert pd.read_parquet("data/meta/tasks.parquet").index.tolist() == ["cartpole"]
    states = np.stack(frames["observation.state"])
    close(stats["observation.state"]["std"], states.std(0), 1e-4)
    close(stats["observation.state"]["q90"], np.quantile(states, 0.9, axis=0), 1e-4)
    assert len(info["features"]["observation.state"]["names"]) == states.shape[1]


@pytest.mark.usefixtures("scores")
def test_a_frames_action_leads_to_the_next_frame_in_plain_mujoco():
    frames, layout = (
        pd.read_parquet("data/data"),
        json.loads(Path("data/meta/unilab.json").read_bytes()),
    )
    model = mujoco.MjModel.from_binary_path("data/scenes/scene-000.mjb")
    data, (now, later) = mujoco.MjData(model), (frames.iloc[index] for index in (7, 8))
    data.qpos, data.qvel = now["observation.qpos"], now["observation.qvel"]
    close(now["observation.environment_state"], [*data.qpos, *data.qvel], 0)
    data.qfrc_applied = now["control.joint_effort"]
    mujoco.mj_step(model, data, round(1 / (layout["control_hz"] * model.opt.timestep)))
    assert np.sign(data.qfrc_applied[0]) == np.sign(now["action"]) != 0
    close(data.qvel, later["observation.qvel"], 1e-4)


def test_a_robot_of_position_servos_has_joint_targets_as_its_action():
    zero = ["--task", "legged_velocity", "--policy", "zero", "eval.max_steps=20", *FEW]
    main([*zero, "--dataset", "data", "--instruction", "Stand still"])
    frames, info = (
        pd.read_parquet("data/data"),
        json.loads(Path("data/meta/info.json").read_bytes()),
    )
    model = mujoco.MjModel.from_binary_path("data/scenes/scene-000.mjb")
    last, names = frames.iloc[19], info["features"]["action"]["names"]
    joints = [model.joint(f"robot/{name}") for name in names]
    # The encoders have a bias, which the targets share.
    biases = last["observation.state"] - last["observation.qpos"][[j.qposadr[0] for j in joints]]
    servos = [model.actuator_trnid[:, 0].tolist().index(joint.id) for joint in joints]
    close(last["action"] - biases, last["control.ctrl"][servos])
    assert abs(last["action"]).max() > 0.5
    assert not last["policy.action"].any()
    assert abs(last["observation.effort"]).max() > 1
    assert pd.read_parquet("data/meta/tasks.parquet").index.tolist() == ["Stand still"]


@pytest.mark.slow
@needs_osmesa
def test_a_tasks_cameras_become_videos_of_as_many_frames():
    from imageio_ffmpeg import read_frames

    keys = ["task.plan=false", "task.cameras={width: 64, height: 48}", "eval.max_steps=3"]
    main(["--task", "chord_bimanual", "--policy", "zero", "--dataset", "data", *keys, *FEW])
    videos = sorted(Path("data/videos").rglob("*.mp4"))
    assert len(videos) == 3 * 4
    assert {len(list(read_frames(str(video)))) - 1 for video in videos} == {3}
    assert len({video.read_bytes() for video in videos}) == 12


def test_a_writer_adds_only_episodes_like_the_earlier_ones_and_notices_a_gap():
    episode = Episode("wave", {"action": np.ones((3, 2), np.float32)})
    for _ in range(3):
        DatasetWriter(Path("data"), 20, {}).add([episode])
    wider = Episode("wave", {"action": np.ones((3, 5), np.float32)})
    for fps, other, cause in ((50, episode, "fps"), (20, wider, "action")):
        with pytest.raises(UserError, match=f"differ in .*{cause}"):
            DatasetWriter(Path("data"), fps, {}).add([other])
    DatasetWriter(Path("data"), 20, {}).finish("robot", {})
    assert pd.read_parquet("data/data")["index"].tolist() == list(range(9))
    Path("data/meta/episodes/chunk-000/file-001.parquet").unlink()
    with pytest.raises(UserError, match=r"file-001\.parquet is missing"):
        DatasetWriter(Path("data"), 20, {})


def test_outputs_are_checked_before_any_work_and_replace_no_folder(capsys):
    Path("data").mkdir()
    Path("data/mine").touch()
    assert "not an empty folder" in refusal(main, capsys, *ZERO, "--dataset", "data")
    assert ".mp4" in refusal(main, capsys, *ZERO, "--video", "video.avi")
    assert "not_a_key" in refusal(main, capsys, *ZERO, "--dataset", "new", "env.sim.not_a_key=1")
    assert [path.name for path in Path().iterdir()] == ["data"]


def rendered(*arguments, **variables):
    headless = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "MUJOCO_GL")}
    few = ["env.num_envs=1", "eval.episodes=1", "eval.max_steps=12"]
    return run("unilab-eval", *arguments, *few, env=headless | variables)


@pytest.mark.slow
@needs_osmesa
def test_an_mp4_shows_the_motion_with_no_display():
    from imageio_ffmpeg import read_frames

    rendered(RUN, "--video", "videos/pole.mp4").check_returncode()
    video, *pictures = read_frames("videos/pole.mp4")
    assert video["size"] == (640, 480)
    first, last = (np.frombuffer(pictures[index], np.uint8).astype(int) for index in (0, -1))
    assert (abs(first - last) > 40).sum() > 1000


@pytest.mark.slow
@needs_osmesa
def test_chords_gif_has_the_recordings_ghost_beside_the_result(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    zero = ["--task", "chord_bimanual", "--policy", "zero", "task.plan=false"]
    main([*zero, "--video", "hands.gif", "env.num_envs=1", "eval.episodes=1", "eval.max_steps=2"])
    with Image.open("hands.gif") as gif:
        *_, last = (np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif))
    red, green, blue = np.moveaxis(last.reshape(480, 2, 640, 3), (3, 1), (0, 1))
    assert (green[1] > 1.5 * np.maximum(red[1], blue[1])).sum() > 2000  # the box's ghost
    assert (red[0] > 1.5 * blue[0]).sum() > 2000  # the box itself


@pytest.mark.slow
def test_without_opengl_the_message_names_what_to_install():
    result = rendered(*ZERO, "--video", "pole.gif", MUJOCO_GL="glfw")
    assert result.returncode == 2
    assert "apt install libosmesa6" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("flag", "name"), [("--plot", "paper.pdf"), ("--video", "talk.gif")])
def test_a_plot_or_a_video_replaces_no_file_of_the_users(capsys, flag, name):
    Path(name).write_text("mine")
    assert "exists already" in refusal(main, capsys, *ZERO, flag, name)
    assert Path(name).read_text() == "mine"


@pytest.mark.slow
@needs_osmesa
@pytest.mark.parametrize("speed", [0, 0.3])
def test_a_video_holds_all_of_a_tall_robot_and_of_its_far_ghost(speed):
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><body><joint type="slide" axis="1 0 0"/>
        <geom size=".05" rgba="1 0 0 1"/><geom size=".05" pos="0 -.9 .9" rgba="0 1 0 1"/>
        </body></worldbody></mujoco>"""
    )
    path = [np.array([speed * step]) for step in range(20)]
    ghost = GhostTrack([1], (0, 0, 255), [place + 3 for place in path])
    width = Shot().size[0]
    for picture in render_frames(model, path, [ghost]):
        colours = picture.astype(int) - picture.min(2, keepdims=True) > 60
        assert colours[:, :width, :2].any((0, 1)).all()
        assert label(colours[:, width:, 2])[1] == 2
        assert not colours[[0, -1]].any()
        assert not colours[:, [0, width - 1, width, -1]].any()


@pytest.mark.slow
@needs_osmesa
def test_a_video_has_a_squared_floor_a_shadow_and_arrows_at_the_size_asked_for():
    spec = mujoco.MjSpec.from_string(
        """<mujoco><worldbody><geom type="plane" size="0 0 1"/>
        <body pos="0 0 1"><freejoint/><geom size=".5" rgba="0 1 0 1"/></body>
        </worldbody></mujoco>"""
    )
    model = dress(spec).compile()
    arrow = ArrowTrack((255, 0, 0), [np.array([[[0, 0, 1.6], [0.2, 0, 1.6]]])])
    (picture,) = render_frames(model, [model.qpos0], [], [arrow], Shot("top", (200, 160)))
    assert picture.shape == (160, 200, 3)
    red, green, blue = picture.astype(int).transpose(2, 0, 1)
    rows, _ = np.nonzero(red > green + 60)
    assert 0 < rows.min() < 60 < rows.max() <= 82  # From above, forward is up.
    floor = blue[abs(red - green) < 15]
    shades = np.flatnonzero(np.bincount(floor // 8) > 150)
    assert len(shades) >= 3  # two kinds of square, and at least one in shadow
    with pytest.raises(UserError, match="overview"):
        next(render_frames(model, [model.qpos0], [], [], Shot("sideways")))
