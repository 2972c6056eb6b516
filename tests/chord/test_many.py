"""One policy for many recordings, and the commands that take a folder."""

import csv
import hashlib
import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from support import close, refusal, saved_state
from unilab_chord import cli, write_reference
from unilab_chord.cli import folders
from unilab_chord.cli.folders import read_clip_list
from unilab_chord.mdp.playback import ClipPlayback
from unilab_chord.recordings.clips import list_references
from unilab_chord.recordings.storage import read_reference
from unilab_core import UserError, make
from unilab_rl import evaluate, evaluate_zero, export, train
from unilab_rl.cli.evaluate import main as evaluate_main

LIST = "clip,object,fps,mass,table_height\nlow,cube,20,0.05,\nhigh,slab,20,0.08,0.3\n"
IMPORT = ["import", "raw", "clips", "--hand-model", "hand.yaml"]
MANY = {"task.references": "clips", "task.hand_model": "hand.yaml", "env.num_envs": 4}


def write_raw_clips():
    """The claw lifts a cube off the ground, and for longer a slab off a table."""
    Path("raw/meshes").mkdir(parents=True)
    shutil.copy("cube.stl", "raw/meshes")
    trimesh.creation.box([0.04, 0.07, 0.04]).export("raw/meshes/slab.obj")
    for name, height, frames in (("low", 0, 20), ("high", 0.3, 26)):
        rise = np.outer(np.linspace(height, height + 0.05, frames), [0, 0, 1])
        upright = np.tile([1, 0, 0, 0], (frames, 1))
        np.savez(
            f"raw/{name}.npz",
            object_pos=np.add(rise, [0, 0, 0.02]),
            object_quat=upright,
            left_wrist_pos=np.add(rise, [0, 0, 0.09]),
            left_wrist_quat=upright,
            left_finger_pos=np.tile([0, 0.06, 0, -0.06], (frames, 1)),
        )
    Path("raw/clips.csv").write_text(LIST)


@pytest.fixture
def raw(claw):
    write_raw_clips()


@pytest.fixture
def imported(raw):
    """Import the clips here, so that `imports.csv` names this test's own folder."""
    cli.main(IMPORT)


@pytest.fixture(scope="module")
def clip_files(claw_files, tmp_path_factory):
    with chdir(folder := shutil.copytree(claw_files, tmp_path_factory.mktemp("many") / "files")):
        write_raw_clips()
        cli.main(IMPORT)
    return folder


@pytest.fixture
def clips(clip_files):
    shutil.copytree(clip_files, ".", dirs_exist_ok=True)


def tensors_named(suffix, state):
    """Yield the tensors whose keys end in `suffix`, at any depth of a checkpoint's state."""
    for key, value in state.items():
        if isinstance(value, dict):
            yield from tensors_named(suffix, value)
        elif str(key).endswith(suffix):
            yield value


def table(path):
    with Path(path).open(newline="") as file:
        return {row["clip"]: row for row in csv.DictReader(file)}


def test_import_goes_past_a_bad_clip_and_resumes(raw, capsys):
    Path("raw/clips.csv").write_text(LIST.replace("low,cube", "gone,cube,20,1,\nlow,cube"))
    assert "1 of 3 clips failed" in refusal(cli.main, capsys, *IMPORT)
    statuses = {name: row["status"] for name, row in table("clips/imports.csv").items()}
    assert statuses == {"gone": "failed", "low": "imported", "high": "imported"}
    Path("raw/clips.csv").write_text(LIST.replace("0.08", "0.2"))
    cli.main(IMPORT)
    assert capsys.readouterr().err.count("as before") == 1
    assert read_reference(Path("clips/high.npz")).bodies[0].mass == 0.2
    Path("raw/clips.csv").write_text(LIST.partition("high")[0])
    cli.main(IMPORT)
    assert [file.name for file in Path("clips").glob("*.npz")] == ["low.npz"]
    (aside,) = Path("clips/set_aside").iterdir()
    assert read_reference(aside).bodies[0].mass == 0.2


def test_a_clip_of_another_folder_is_not_replaced_by_its_namesake(imported, capsys):
    shutil.copytree("raw", "other")
    again = ["import", "other", *IMPORT[2:]]
    assert "has a clip of the same name" in refusal(cli.main, capsys, *again)
    shutil.rmtree("raw")  # so it was only moved
    cli.main(again)
    assert capsys.readouterr().err.count("as before") == 2


def test_a_failed_import_leaves_no_stale_reference_to_train_on(imported, capsys):
    Path("raw/high.npz").write_text("damaged")
    assert "was moved to clips/set_aside/high." in refusal(cli.main, capsys, *IMPORT)
    assert list(list_references("clips")) == ["low"]


def test_an_import_resumes_when_stopped_just_after_a_reference_was_written(raw, monkeypatch):
    def write_and_stop(*arguments, **options):
        write_reference(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(folders, "write_reference", write_and_stop)
        with pytest.raises(KeyboardInterrupt):
            folders.import_folder(Path("raw"), Path("clips"), {"hand_model": "hand.yaml"})
    cli.main(IMPORT)
    assert {row["status"] for row in table("clips/imports.csv").values()} == {"imported"}


def test_a_table_of_the_last_release_still_owns_its_references(clips):
    written = hashlib.sha256(b"None" + hashlib.sha256(Path("clips/low.npz").read_bytes()).digest())
    header = "clip,status,written,message,digest\r\n"
    Path("clips/imports.csv").write_text(f"{header}low,imported,{written.hexdigest()[:16]},,ab\r\n")
    Path("clips/high.npz").unlink()
    cli.main(IMPORT)
    assert table("clips/imports.csv")["low"]["status"] == "imported"


def test_planning_a_folder_takes_its_own_clips_as_they_are_now(raw):
    def mass_of_low(source):
        table = folders.import_for_planning(Path(source), "hand.yaml")
        return read_reference(table.path.with_name("low.npz")).bodies[0].mass

    shutil.copytree("raw", "other/raw")
    Path("other/raw/clips.csv").write_text(LIST.replace("0.05", "0.06"))
    assert [mass_of_low("raw"), mass_of_low("other/raw")] == [0.05, 0.06]
    assert read_reference(Path("raw_hand_references/low.npz")).bodies[0].mass == 0.05
    Path("raw/clips.csv").write_text(LIST.replace("0.05", "0.07"))
    assert mass_of_low("raw") == 0.07

    Path("raw/clips.csv").write_text(LIST.replace("0.05", ""))
    cli.main(["import", "raw", "raw_hand_references", "--hand-model=hand.yaml", "--mass=0.04"])
    assert mass_of_low("raw") == 0.04


def test_a_clips_name_stays_text_in_a_spreadsheet(raw, capsys):
    Path("raw/low.npz").rename("raw/=1+1.npz")
    Path("raw/clips.csv").write_text(LIST.replace("low", "=1+1"))
    for _ in range(2):
        cli.main(IMPORT)
    assert set(table("clips/imports.csv")) == {"'=1+1", "high"}
    assert "=1+1: imported, as before" in capsys.readouterr().err


def test_a_dataset_among_the_references_is_no_clip(clips):
    keys = [f"{key}={value}" for key, value in (MANY | {"eval.episodes": 4}).items()]
    keys += ["task.plan=false", "eval.max_steps=3"]
    evaluate_main(["--task=chord_bimanual", "--policy=zero", "--dataset=clips/episodes", *keys])
    assert list(list_references("clips")) == ["high", "low"]


def test_a_recording_is_never_replaced_by_its_reference(raw):
    before, options = Path("raw/low.npz").read_bytes(), {"fps": 20, "mass": 0.05}
    with pytest.raises(UserError, match="exists already, and is no reference"):
        write_reference("raw/low.npz", dict(np.load("raw/low.npz")), objects="cube.stl", **options)
    assert Path("raw/low.npz").read_bytes() == before


def test_the_order_of_quaternions_is_asked_where_nothing_shows_it(raw, capsys):
    arrays = dict(np.load("raw/low.npz"))
    w_last = np.tile([0, 0, 0, 1], (20, 1))
    np.savez("raw/low.npz", **arrays | {"object_quat": w_last, "left_wrist_quat": w_last})
    assert "Pass --quat wxyz or --quat xyzw" in refusal(cli.main, capsys, *IMPORT)
    Path("raw/clips.csv").write_text(LIST.replace("height", "height,quat").replace("5,", "5,,xyzw"))
    cli.main(IMPORT)
    close(read_reference(Path("clips/low.npz")).motion.object_quat[0, 0], [1, 0, 0, 0])


def test_import_writes_over_no_file_of_the_users(raw, capsys):
    Path("clips").mkdir()
    Path("clips/low.npz").write_text("mine")
    for listed, cause in ((LIST.replace("cube", "cub"), "no mesh"), (LIST, "did not write it")):
        Path("raw/clips.csv").write_text(listed)
        assert cause in refusal(cli.main, capsys, *IMPORT)
    assert Path("clips/low.npz").read_text() == "mine"
    assert "of their own" in refusal(cli.main, capsys, "import", "raw", "raw")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + LIST.replace("\n", "\r\n"),
        "sep=;\n" + LIST.replace(",", ";").replace(".", ","),
        LIST.replace(",", "\t"),
        "\n" + LIST.replace(",", ", ").replace("table_height", "Table Height") + ",,,,\n\n",
        LIST.replace("low,cube", '"low.npz",cube.stl'),
    ],
    ids=["windows", "semicolons", "tabs", "typed", "suffixes"],
)
def test_a_list_is_read_as_spreadsheets_save_it(raw, saved):
    Path("raw/clips.csv").write_bytes(saved.encode())
    low, high = (clip.options() for clip in read_clip_list(Path("raw")))
    assert low == {"fps": 20, "mass": 0.05, "objects": [Path("raw/meshes/cube.stl")]}
    assert (high["mass"], high["table_height"]) == (0.08, 0.3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("high", "low", "listed twice"),
        ("clip,", "name,", "must name the columns"),
        ("0.05", "50 g", "mass must be a number"),
        ("0.05,", "0,05,1", "more cells"),
        ("low", "../low", "with no folder"),
        ("cube", "ball", "no mesh or URDF named ball"),
    ],
)
def test_a_mistake_in_a_list_is_named(raw, old, new, message):
    Path("raw/clips.csv").write_text(LIST.replace(old, new))
    with pytest.raises(UserError, match=message):
        read_clip_list(Path("raw"))[0].options()


def test_each_clip_plays_among_others_as_it_does_alone(clips):
    nominal = {"task": {"plan": False, "grip": 3, "eval_jitter": 0}, "eval.episodes": 3}
    scores = evaluate_zero("chord_bimanual", MANY | nominal)
    assert scores["episodes"] == 8
    for name, length in (("low", 38), ("high", 50)):
        one = {"task.references": None, "task.reference": f"clips/{name}.npz"}
        alone, among = evaluate_zero("chord_bimanual", MANY | nominal | one), scores["cases"][name]
        assert among["mean_length"] == length
        for score in ("mppe_cm", "still_mppe_cm", "mean_return", "add_auc"):
            assert among[score] == pytest.approx(alone[score], rel=0.02)


def test_a_clip_that_fails_is_sampled_more_often(clips):
    env = make("chord_bimanual", MANY | {"task.plan": False, "task.grip": 3, "env.num_envs": 32})
    env.reset()
    playback, drawn = env.runtime.command(None, ClipPlayback), []
    for _ in range(50):
        flung = torch.zeros(32, 10)
        flung[playback.clip == 0, :3] = 1
        done = env.step(flung).done
        drawn += playback.clip[done].tolist()
    assert np.mean(np.equal(drawn[len(drawn) // 2 :], 0)) > 0.65
    assert torch.equal(env.scene["objects"].variants.index, playback.clip)
    close(env.scene["objects"].bodies().pos_w[:, 0, 2] > 0.2, playback.clip == 0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task.references": ["clips/low.npz", "clips"]}, "two clips named low"),
        ({"task.references": "raw"}, "unilab-chord import"),
        ({"task.references": "nowhere"}, "task.references=nowhere is not"),
        ({"task.reference": "clips/low.npz"}, "both set"),
        (
            {"task.references": ["open_lid", "two_objects"], "task.hand_model": None},
            "open_lid has .* a hinged object",
        ),
    ],
)
def test_mistaken_references_are_named(clips, keys, message):
    with pytest.raises(UserError, match=message):
        make("chord_bimanual", MANY | {"task.plan": False} | keys)


@pytest.mark.slow
def test_a_folder_is_planned_trained_on_and_left_behind(raw, capsys):
    command = ["plan", "raw", "--json", "task.hand_model=hand.yaml", "env.num_envs=4"]
    for resumed in (0, 2):
        cli.main([*command, "eval.episodes=4"])
        printed = capsys.readouterr()
        assert json.loads(printed.out)["solved"] == 2
        assert printed.err.count("solved, as before") == resumed
    assert float(table("raw_hand_references/plans.csv")["high"]["mppe_cm"]) < 1.25

    brief = {
        "train": {"total_steps": 40, "warmup_steps": 8, "collector": "inline", "precision": "fp32"}
    }
    brief |= {"algo.batch_size": 8, "replay.capacity": 1000}
    keys = MANY | brief | {"task.references": "raw_hand_references", "eval.episodes": 2}
    summary = train("chord_bimanual", keys, run_dir="run")
    assert summary["trained"]["solved_share"] == 1
    # The plans solve these clips unaided, so only the weights show that the actor has learned.
    gains = list(tensors_named("mean_head.gain", saved_state("run")))
    assert gains
    assert any(gain.any() for gain in gains)
    shutil.rmtree("raw_hand_references")
    capsys.readouterr()
    assert list(evaluate("run")["cases"]) == ["high", "low"]
    assert "Planning" not in capsys.readouterr().err
    assert evaluate("run", ["task.references=lift.npz"])["cases"]["lift"]["solved"]
    metadata = export("run", overrides=["task.references=lift.npz"]) / "metadata.json"
    assert json.loads(metadata.read_bytes())["actions"][0]["size"] == 4
