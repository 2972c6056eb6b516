"""Discovery, in fresh interpreters with packages that the tests install."""

import os
from pathlib import Path

import pytest

from support import ROOT, run, succeed

LOOK_UP = "from unilab_core import plugins; print(plugins.resolve('unilab_actors', {!r}))"
PROVIDES = "from unilab_core import hookimpl\n@hookimpl\ndef {}():\n    return {{'mine': 42}}\n"


@pytest.fixture
def install(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)

    def install(name, source, groups=("plugins",)):
        Path(f"{name}.py").write_text(source)
        (info := Path(f"{name}-0.dist-info")).mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n")
        entries = "".join(f"[unilab.{group}]\n{name} = {name}\n" for group in groups)
        entries += f"[unilab.tasks]\nmine = {name}:task\n"
        (info / "entry_points.txt").write_text(entries)

    return install


def look_up(name):
    result = run("python", "-c", LOOK_UP.format(name))
    return result.stdout + result.stderr


@pytest.mark.slow
def test_a_plugin_that_fails_to_import_breaks_only_what_needs_it(install):
    install("shaky", "import not_installed")
    assert "GaussianActor" in look_up("flash_sac")
    assert "Plugin 'shaky' is broken: ModuleNotFoundError" in look_up("mine")
    assert "mine" in succeed("unilab-tasks")
    assert (
        "package shaky failed to load"
        in run("unilab-train", "--task", "mine", "--print-config").stderr
    )


@pytest.mark.slow
def test_a_misspelt_hook_is_named_with_the_right_spelling(install):
    install("typo", PROVIDES.format("unilab_actor"))
    assert "Did you mean 'unilab_actors'" in look_up("mine")


@pytest.mark.slow
def test_two_packages_that_claim_one_name_are_both_named(install, monkeypatch):
    for name in ("first", "second"):
        install(name, PROVIDES.format("unilab_actors"))
    assert "Plugins first and second both provide" in look_up("mine")
    assert "first and second both" in run("unilab-train", "--task", "mine", "--print-config").stderr
    monkeypatch.setenv("UNILAB_PLUGINS", "second")
    assert look_up("mine") == "42\n"


def test_discovery_can_be_turned_off(install, monkeypatch):
    install("extra", PROVIDES.format("unilab_actors"))
    monkeypatch.setenv("UNILAB_PLUGINS", "")
    assert "Choices: calm, flash_sac." in look_up("mine")


@pytest.mark.parametrize("arguments", [["unilab-tasks"], ["unilab-play", "--help"]])
def test_listing_tasks_and_asking_for_help_import_nothing_heavy(arguments, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.rpartition("|")[2].strip() for line in run(*arguments).stderr.splitlines()}
    assert "unilab_core.cli" in imported
    assert not {"torch", "pydantic"} & imported


@pytest.mark.parametrize("listed", ["", "unilab_core,unilab_rl unilab_viz,extra"])
@pytest.mark.parametrize("groups", [["parts"], ["parts", "plugins"]])
@pytest.mark.slow
def test_a_part_is_loaded_whatever_is_listed(install, monkeypatch, listed, groups):
    install("extra", PROVIDES.format("unilab_actors"), groups)
    monkeypatch.setenv("UNILAB_PLUGINS", listed)
    assert look_up("mine") == "42\n"


@pytest.mark.slow
def test_with_discovery_off_a_task_trains_and_the_viewer_is_on_offer(monkeypatch):
    monkeypatch.setenv("UNILAB_PLUGINS", "")
    succeed("unilab-train", "--task", "toy", "train.total_steps=8", "--run-dir", "run")
    assert list(Path("run/checkpoints").glob("step_*.pt"))
    refused = run("unilab-play", "--task", "cartpole", "--policy", "zero", "viser.renderer=none")
    assert "Choices: viser." in refused.stderr


def test_core_names_no_other_part():
    sources = list(ROOT.glob("unilab_core/src/**/*.py"))
    assert sources
    for path in sources:
        text = path.read_text(encoding="utf-8")
        assert "unilab_rl" not in text, path
        assert "unilab_viz" not in text, path
