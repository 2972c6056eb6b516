"""Sections that are for another command, whether or not its package is installed."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from unilab_core import Setup, TaskCfg, UserError, hookimpl, plugins, task
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_viz.config import PlaySetup

CAMERA = SimpleNamespace(unilab_config_sections=hookimpl(lambda: {"camera": "my-record"}))
EVERY_PART = "seed: 5\ntrain: {threads: 1}\nalgo:\nreplay.n_step: 2\neval: {}\nviser: {port: 1}\n"
WITHOUT_THE_OTHER_PARTS = """
import importlib.metadata as metadata
from pathlib import Path

installed = metadata.entry_points
metadata.entry_points = lambda group: metadata.EntryPoints(
    entry for entry in installed(group=group) if entry.name not in {absent}
)
from unilab_core import Setup
from unilab_core.runs import Run
from unilab_core.tasks import configure
"""


def without(absent, code):
    script = WITHOUT_THE_OTHER_PARTS.format(absent=absent) + code
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


@pytest.fixture(params=["preset", "file"])
def load(request, monkeypatch):
    mine = task(TaskCfg, presets=Path.cwd())(lambda setup: None)
    monkeypatch.setattr("unilab_core.tasks.load_task", lambda name: mine)
    source = {"preset": "mine"} if request.param == "preset" else {"file": Path("mine.yaml")}

    def load(text, schema=Setup):
        Path("mine.yaml").write_text(text)
        return configure(schema, "mine", **source)

    return load


def test_the_parts_declare_the_sections_that_their_models_have():
    every = TrainSetup.model_fields | PlaySetup.model_fields
    assert plugins.names("unilab_config_sections") == sorted(every.keys() - Setup.model_fields)


@pytest.mark.parametrize("schema", [Setup, TrainSetup, PlaySetup])
def test_declared_sections_pass_quietly(load, schema, capsys):
    with plugins.registered(CAMERA):
        assert load(EVERY_PART + "camera.fps: 30\n", schema).seed == 5
    assert capsys.readouterr().err == ""


def test_an_undeclared_section_gets_one_notice(load, capsys):
    assert [load("seed: 5\ncamera: {fps: 30}\n").seed for _ in range(2)] == [5, 5]
    (notice,) = capsys.readouterr().err.splitlines()
    assert "mine.yaml: left out 'camera', which no installed package reads" in notice


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("camrea: {fps: 30}", "Did you mean 'camera'"),
        ("evn.num_envs: 2", "Did you mean 'env'"),
        ("TRAIN: {threads: 1}", "Unknown section 'TRAIN'"),
        ("colour: red", "Unknown section 'colour'"),
    ],
)
def test_a_near_miss_or_a_loose_value_is_refused(load, text, message):
    with plugins.registered(CAMERA), pytest.raises(UserError, match=message):
        load(text)


def test_a_section_that_strayed_in_a_file_is_pointed_home():
    Path("mine.yaml").write_text("critic: {width: 4}")
    with pytest.raises(UserError, match=r"Did you mean 'algo\.critic'"):
        configure(TrainSetup, "toy", file=Path("mine.yaml"))


def test_only_the_viewer_passes_over_typed_sections_and_only_declared_ones(capsys):
    with plugins.registered(CAMERA):
        assert configure(PlaySetup, "toy", overrides=["camera.fps=1", "seed=2"]).seed == 2
        assert "does not read the 'camera' section" in capsys.readouterr().err
        with pytest.raises(UserError, match=r"Unknown key 'camera'.*for my-record"):
            configure(TrainSetup, "toy", overrides=["camera.fps=1"])
    for schema in (Setup, TrainSetup, PlaySetup):
        with pytest.raises(UserError, match="Unknown key 'camera'"):
            configure(schema, "toy", overrides=["camera.fps=1"])


@pytest.mark.slow
def test_core_alone_reads_a_file_written_for_every_part(monkeypatch):
    monkeypatch.setenv("UNILAB_PLUGINS", "toy_tasks")  # the outside learner imports the trainer
    Path("all.yaml").write_text(EVERY_PART)
    code = "print(configure(Setup, 'toy', file=Path('all.yaml')).seed)"
    result = without(["unilab_rl", "unilab_viz"], code)
    assert result.stdout == "5\n", result.stderr
    of_the_preset, of_the_file = result.stderr.splitlines()
    assert "left out 'train', 'algo', 'replay', 'eval', 'viser'," in of_the_file
    assert "left out 'train', 'algo', 'replay', 'eval', which" in of_the_preset


@pytest.mark.slow
def test_the_viewer_without_the_trainer_takes_its_runs_files_and_keys():
    Path("all.yaml").write_text(EVERY_PART + "camera: {fps: 30}\n")
    Run.create(Path("run"), configure(TrainSetup, "toy", overrides=["seed=7"]))
    code = """
from unilab_viz.config import PlaySetup
typed = ["train.threads=2", "camera.fps=1"]
print(configure(PlaySetup, "toy", file=Path("all.yaml"), overrides=typed).viser.port)
print(Run.open("run").setup(PlaySetup, ["eval.episodes=1"]).seed)
"""
    result = without(["unilab_rl"], code)
    assert result.stdout == "1\n7\n", result.stderr
