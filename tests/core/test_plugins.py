"""Discovering plugins and tasks. A plugin's error stops only what depends on it."""

import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import ROOT, refusal, run
from unilab_core import UserError, hookimpl, hookspecs, plugins
from unilab_core.cli import list_tasks
from unilab_rl.cli import train
from unilab_viz.cli import play

HOOKS = [name for name in vars(hookspecs) if name.startswith("unilab_")]
PROVIDES = "from unilab_core import hookimpl\n@hookimpl\ndef {}():\n    return {{'mine': 42}}\n"


@pytest.fixture
def rediscover(monkeypatch):
    """Make the next look-up discover plugins anew, as a new process would."""
    discover = plugins._registry.__wrapped__  # noqa: SLF001

    def rediscover():
        monkeypatch.setattr(plugins, "_registry", cache(discover))
        plugins.find_task.cache_clear()

    yield rediscover
    plugins.find_task.cache_clear()


@pytest.fixture
def install(monkeypatch, rediscover):
    monkeypatch.syspath_prepend(Path.cwd())

    def install(name, source, groups=("plugins",)):
        Path(f"{name}.py").write_text(source)
        (info := Path(f"{name}-0.dist-info")).mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n")
        entries = "".join(f"[unilab.{group}]\n{name} = {name}\n" for group in groups)
        entries += f"[unilab.tasks]\nmine = {name}:task\n"
        (info / "entry_points.txt").write_text(entries)
        sys.modules.pop(name, None)
        rediscover()

    return install


def actor(name):
    return plugins.resolve("unilab_actors", name)


def test_a_plugin_that_fails_to_import_breaks_only_what_needs_it(install, monkeypatch, capsys):
    built_in = actor("flash_sac")
    install("shaky", "import not_installed")
    report = "Plugin 'shaky' is broken: ModuleNotFoundError"
    with pytest.warns(RuntimeWarning, match=report):
        assert actor("flash_sac") is built_in
    with pytest.raises(UserError, match=report):
        actor("mine")
    monkeypatch.setattr(sys, "argv", ["unilab-tasks"])
    list_tasks()
    assert "mine" in capsys.readouterr().out
    message = refusal(train.main, capsys, "--task", "mine", "--print-config")
    assert "package shaky failed to load" in message


def test_a_misspelt_hook_is_named_with_the_right_spelling(install):
    install("typo", PROVIDES.format("unilab_actor"))
    with pytest.raises(UserError, match="Did you mean 'unilab_actors'"):
        actor("mine")


def test_two_packages_that_claim_one_name_are_both_named(install, rediscover, monkeypatch, capsys):
    for name in ("first", "second"):
        install(name, PROVIDES.format("unilab_actors"))
    with pytest.raises(UserError, match="Plugins first and second both provide"):
        actor("mine")
    assert "first and second both" in refusal(
        train.main, capsys, "--task", "mine", "--print-config"
    )
    monkeypatch.setenv("UNILAB_PLUGINS", "second")
    rediscover()
    assert actor("mine") == 42


def test_discovery_can_be_turned_off(install, monkeypatch):
    install("extra", PROVIDES.format("unilab_actors"))
    monkeypatch.setenv("UNILAB_PLUGINS", "")
    with pytest.raises(UserError, match=r"Choices: calm, flash_sac\."):
        actor("mine")


@pytest.mark.parametrize("arguments", [["unilab-tasks"], ["unilab-play", "--help"]])
def test_listing_tasks_and_asking_for_help_import_nothing_heavy(arguments, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.rpartition("|")[2].strip() for line in run(*arguments).stderr.splitlines()}
    assert "unilab_core.cli" in imported
    assert not {"torch", "numpy", "mujoco", "pydantic"} & imported


@pytest.mark.parametrize("listed", ["", "unilab_core,unilab_rl unilab_viz,extra"])
@pytest.mark.parametrize("groups", [["parts"], ["parts", "plugins"]])
def test_a_part_is_loaded_whatever_is_listed(install, monkeypatch, listed, groups):
    install("extra", PROVIDES.format("unilab_actors"), groups)
    monkeypatch.setenv("UNILAB_PLUGINS", listed)
    assert actor("mine") == 42


@pytest.mark.slow
def test_with_discovery_off_a_task_trains_and_the_viewer_is_on_offer(
    rediscover, monkeypatch, capsys
):
    monkeypatch.setenv("UNILAB_PLUGINS", "")
    rediscover()
    train.main(["--task", "toy", "train.total_steps=8", "--run-dir", "run"])
    assert list(Path("run/checkpoints").glob("step_*.pt"))
    arguments = "--task", "cartpole", "--policy", "zero", "viser.renderer=none"
    assert "Choices: viser." in refusal(play, capsys, *arguments)


def plugin(**hooks):
    return SimpleNamespace(**{name: hookimpl(hook) for name, hook in hooks.items()})


def fails():
    raise KeyError("oops")


@pytest.mark.parametrize("hook", HOOKS)
def test_any_hook_that_raises_is_reported(hook):
    sound = plugin(**{hook: lambda: {"mine": 42}})
    with plugins.registered(plugin(**{hook: fails}), "shaky"), plugins.registered(sound):
        report = rf"Plugin 'shaky' is broken: {hook} raised KeyError\('oops'\)"
        with pytest.warns(RuntimeWarning, match=report):
            assert plugins.resolve(hook, "mine") == 42
        with pytest.warns(RuntimeWarning, match=report):
            assert plugins.find(hook, "other") is None
        with pytest.raises(UserError, match=report):
            plugins.resolve(hook, "other")


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (hookimpl(fails), "raised KeyError"),
        (hookimpl(lambda: ["mine"]), "raised AttributeError"),
        (lambda: {"mine": 1}, "is not marked with @hookimpl"),
    ],
)
def test_an_actor_is_not_used_without_the_groups_that_its_plugin_failed_to_give(groups, message):
    both = plugin(unilab_actors=lambda: {"mine": 42})
    both.unilab_param_groups = groups
    with plugins.registered(both), pytest.raises(UserError, match=f"param_groups {message}"):
        plugins.find("unilab_param_groups", "mine")


def test_a_plugin_with_a_malformed_hook_is_not_half_registered():
    half = plugin(unilab_actors=lambda: {"mine": 42}, unilab_param_groups=lambda actor: {})
    with pytest.raises(UserError, match="unilab_param_groups"), plugins.registered(half):
        pass
    assert plugins.find("unilab_actors", "mine") is None


def test_a_hook_may_list_the_names_of_another_and_hears_of_a_broken_plugin():
    derived = plugin(
        unilab_replay_rewards=lambda: {"second": 2, "first": 1},
        unilab_renderers=lambda: {
            f"for_{name}": name for name in plugins.names("unilab_replay_rewards")
        },
    )
    with plugins.registered(derived):
        assert plugins.resolve("unilab_renderers", "for_second") == "second"
        with (
            plugins.registered(plugin(unilab_replay_rewards=fails), "shaky"),
            pytest.warns(RuntimeWarning, match="'shaky' is broken"),
        ):
            offered = plugins.names("unilab_replay_rewards")
    assert [name for name in offered if name in ("first", "second")] == ["first", "second"]
    with pytest.raises(UserError, match="Did you mean 'unilab_actors'"):
        plugins.names("unilab_actor")


def test_core_names_no_other_part():
    sources = list(ROOT.glob("unilab_core/src/**/*.py"))
    assert sources
    for path in sources:
        text = path.read_text(encoding="utf-8")
        assert "unilab_rl" not in text, path
        assert "unilab_viz" not in text, path
