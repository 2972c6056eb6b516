"""A plugin's error stops what depends on it, and is announced otherwise."""

from types import SimpleNamespace

import pytest

from unilab_core import UserError, hookimpl, hookspecs, plugins

HOOKS = [name for name in vars(hookspecs) if name.startswith("unilab_")]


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
