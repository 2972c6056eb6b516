"""A run touches only what it made, and reads only inside itself."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

from support import curves, refusal
from toy_tasks import ToyCfg
from unilab_core import UserError
from unilab_core.runs import Run
from unilab_rl import evaluate, export, resume, train
from unilab_rl.algorithms.flash_sac.learner import Learner
from unilab_rl.cli import evaluate as eval_cli
from unilab_rl.cli import sweep as sweep_cli
from unilab_rl.sweeps.jobs import Job
from unilab_rl.tables import plain_console, score_table

BRIEF = {"train.total_steps": 40, "train.checkpoint_every": 8, "train.keep_checkpoints": 2}
MORE = {"train.total_steps": 60}


def plant(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text("mine")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def run(copy_of_run):
    plant("notes.txt")
    return copy_of_run("toy", {**BRIEF, "task.notes": "notes.txt"})


@pytest.mark.parametrize(
    "name",
    [
        "task_files/notes.txt",
        "task_files.json",
        "checkpoints/model.pt",
        "config.yaml",
        "summary.json",
        ".lock",
        "events.out.tfevents.1798261207401788718",
    ],
)
def test_a_file_whose_name_a_run_needs_stops_it(name):
    plant(f"mine/{name}")
    before = contents("mine")
    with pytest.raises(UserError, match="another --run-dir"):
        train("toy", BRIEF, run_dir="mine")
    assert contents("mine") == before


@pytest.mark.parametrize("names", [[], ["mine/a.partial", "mine/deep/b.txt"]])
@pytest.mark.parametrize("mistake", [{"train.device": "cuda:9"}, {"task.notes": "absent"}])
def test_a_failed_start_leaves_a_folder_as_it_was(names, mistake):
    Path("mine/checkpoints").mkdir(parents=True)
    plant("notes.txt", *names)
    before = contents(".")
    with pytest.raises((UserError, FileNotFoundError)):
        train("toy", {"task.notes": "notes.txt", **mistake}, run_dir="mine")
    assert contents(".") == before


def test_a_start_that_was_killed_while_it_bundled_can_be_repeated(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ToyCfg, "bundle", lambda *_: shutil.copytree("first", "killed") and {})
        train("toy", BRIEF, run_dir="first")
    assert train("toy", BRIEF, run_dir="killed")["environment_steps"] == 40


def test_training_resuming_and_pruning_leave_other_files_alone():
    early = ["events.out.tfevents.1700000000.host.7.0", "config.yaml.partial", "data/x.partial"]
    late = ["checkpoints/step_0.pt", "checkpoints/step_best.pt", "checkpoints/replay_notes.pt"]
    plant(*(f"run/{name}" for name in early))
    train("toy", BRIEF, run_dir="run")
    plant(*(f"run/{name}" for name in late))
    resume(Run.open("run").checkpoints()[0], MORE)
    assert {Path("run", name).read_text() for name in early + late} == {"mine"}


def test_what_a_resume_takes_out_of_the_logs_is_kept(run):
    resume(Run.open(run).checkpoints()[0], MORE)
    (kept,) = run.glob("superseded_events.*")
    Path("kept").mkdir()
    kept.rename("kept/events.out.tfevents.1")
    assert [step for step, _ in curves("kept")["Reward/total"]] == [40]


@pytest.mark.parametrize("also", [[], ["summary.json"]])
@pytest.mark.parametrize("emptied", [False, True])
def test_a_run_whose_checkpoints_are_gone_is_not_started_again(run, emptied, also):
    shutil.rmtree(run / "checkpoints")
    if emptied:
        (run / "checkpoints").mkdir()
    for name in also:
        (run / name).unlink()
    before = contents(run)
    with pytest.raises(UserError, match="none is in its checkpoints"):
        resume(run)
    assert contents(run) == before


def test_a_run_that_failed_before_its_first_checkpoint_starts_again():
    with pytest.raises(ZeroDivisionError):
        train("toy", {"task.fault": "raise", "train.checkpoint_every": 1000}, run_dir="run")
    assert resume("run", MORE)["environment_steps"] == 60


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml.partial",
        "summary.json",
        "checkpoints/replay_0.pt",
        "checkpoints/step_000000000048.pt.partial",
        "events.out.tfevents.1798261207401788718",
    ],
)
def test_nothing_is_written_through_a_link(run, name):
    plant("victim")
    (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(Path("victim").absolute())
    assert resume(run, MORE)["environment_steps"] == 60
    assert Path("victim").read_text() == "mine"


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "task_files.json",
        "task_files",
        "task_files/notes.txt",
        "checkpoints",
        "checkpoints/step_000000000040.pt",
    ],
)
def test_a_link_out_of_the_run_is_not_followed(run, name):
    Path("outside").mkdir()
    (run / name).symlink_to((run / name).rename("outside/moved").absolute())
    before = contents("outside")
    for command in (evaluate, resume):
        with pytest.raises(UserError, match="leads out of"):
            command(run)
    assert contents("outside") == before


def test_a_run_may_be_moved_and_reached_by_a_link(run):
    Path("notes.txt").unlink()
    Path("latest").symlink_to(run.rename("moved"))
    assert resume("latest", MORE)["environment_steps"] == 60


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task_keys": {"notes": "../../notes.txt"}}, "leads out of"),
        ({"task_keys": {"notes": "/notes.txt"}}, "leads out of"),
        ({"sha256": {"../../notes.txt": ""}}, "leads out of"),
        ({"task_keys": {}}, "task.notes"),
        ({"task_keys": {}, "sha256": {}}, "task.notes"),
    ],
)
def test_a_manifest_cannot_point_outside(run, changes, message):
    manifest = run / "task_files.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        evaluate(run)


def test_a_task_that_declares_no_keys_is_held_to_its_files_too(run, monkeypatch):
    monkeypatch.setattr(ToyCfg, "bundled_keys", lambda cfg: [])
    manifest = run / "task_files.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"task_keys": {}}))
    with pytest.raises(UserError, match=r"task\.notes"):
        evaluate(run)
    monkeypatch.setattr(ToyCfg, "bundle", lambda cfg, folder: plant(folder / "credits") or {})
    assert train("toy", BRIEF, run_dir="other")["environment_steps"] == 40


def test_escapes_are_shown_and_not_obeyed(run, capsys):
    with (run / "config.yaml").open("a") as config:
        config.write('task: {name: "\\e]0;title\\a\\u009b2J"}\n')
    shown = refusal(eval_cli.main, capsys, run / "\x1b[2J")
    plain_console().print(score_table({"\x1b[1m": {"a\x1b[2J\x9b": 1.0}}), "\x1b[H")
    shown += capsys.readouterr().out + refusal(eval_cli.main, capsys, run)
    assert shown.count(r"\x1b[") == 4
    assert not set(shown) & set("\x1b\x07\x9b")


def test_a_signal_ends_a_long_series_of_updates(monkeypatch):
    update = Learner.update

    def signalling(self, batch, count):
        if count == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return update(self, batch, count)

    monkeypatch.setattr(Learner, "update", signalling)
    result = train("toy", {"train.updates_per_step": 1000}, run_dir="run")
    assert (result["stopped_by"], result["updates"]) == ("SIGTERM", 16)
    assert torch.load(Run.open("run").checkpoint)["clocks"]["updates"] == 16


@pytest.mark.parametrize("text", ["", '{"version": 1, "sto', "[]", "null", '{"stopped_by": 1}'])
def test_a_sweep_takes_a_damaged_summary_for_an_unfinished_run(text):
    Path("summary.json").write_text(text)
    assert Job({}, {}, Path()).result() is None


def test_a_sweep_does_not_replace_another_table(capsys):
    plant("mine/results.csv")
    arguments = "--task", "toy", "--over", "seed=1", "--sweep-dir", "mine"
    assert "not a sweep's table" in refusal(sweep_cli.main, capsys, *arguments)
    assert contents("mine") == {Path("mine/results.csv"): b"mine"}


@pytest.mark.slow
def test_an_export_replaces_only_an_export_and_names_no_source(run):
    plant("mine/metadata.json", "victim/policy.onnx")
    with pytest.raises(UserError, match="not part of an earlier export"):
        export(run, "mine")
    (run / "export").symlink_to(Path("victim").absolute())
    with pytest.raises(UserError, match="leads out of"):
        export(run)
    assert {*contents("mine").values(), *contents("victim").values()} == {b"mine"}

    plant("out/notes.txt", "out/tables.npz", "out/policy.onnx")
    earlier = {"checkpoint": "", "mujoco_version": "", "actions": {"table": "table_0"}}
    Path("out/metadata.json").write_text(json.dumps(earlier))
    export(run, "out")
    assert {p.name for p in contents("out")} == {"policy.onnx", "metadata.json", "notes.txt"}
    assert b".py" not in Path("out/policy.onnx").read_bytes()
    plant("out/scene.mjb")
    export(run, "out")
    assert Path("out/scene.mjb").read_text() == "mine"
