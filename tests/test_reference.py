"""The pages that scripts/reference.py writes."""

import re
from importlib import import_module

import pytest

from generators import api, configuration, sources, surface


@pytest.fixture(scope="module")
def page():
    return api.api_page()


def entry(page, path):
    return page.partition(f"### `{path}`\n")[2].partition("\n##")[0]


def test_the_api_page_is_current(page):
    assert page == api.PAGE.read_text(encoding="utf-8"), "run scripts/reference.py"


def test_the_configuration_page_is_current():
    written = configuration.PAGE.read_text(encoding="utf-8")
    assert configuration.configuration_page() == written, "run scripts/reference.py"


def test_every_public_name_and_member_has_a_docstring():
    assert api.names_without_docstring() == []


def test_every_config_key_has_a_meaning():
    assert configuration.keys_without_meaning() == []


@pytest.mark.parametrize("module", sources.PUBLIC_MODULES)
def test_the_index_has_every_name_that_a_module_exports_when_imported(module, page):
    (row,) = (line for line in page.splitlines() if line.startswith(f"| [`{module}`]"))
    assert set(import_module(module).__all__) <= set(re.findall(r"\[`(\w+)`\]", row))


def test_a_name_is_described_under_its_first_path_with_types_and_defaults(page):
    signature = "`make(task: str, overrides: Overrides = (), *, preset: str = 'default') -> "
    assert signature in entry(page, "unilab_core.make")
    assert not entry(page, "unilab_core.tasks.make")
    assert entry(page, "unilab_core.hookspecs.unilab_backends")


def test_a_class_shows_what_a_subclass_needs_and_what_it_has_from_internal_bases(page):
    described = entry(page, "unilab_core.ArrayRLEnv")
    assert re.search(r"`_step_worlds\(action: Tensor\) -> StepOutcome` \(abstract\)", described)
    for member in ("episode_steps", "state"):
        assert re.search(rf"^- `{member}\b", described, re.M)
    assert "`_restart" not in described
    assert "extends [`BatchedEnv`]" in described
    assert re.search(r"^- `scale\b", entry(page, "unilab_core.mdp.JointEffortAction"), re.M)


def test_the_surface_has_inherited_members_and_the_attributes_of_instances():
    assert {
        "name unilab_core.ManagerRLEnv.step(self, action)",
        "name unilab_core.ManagerRLEnv.step_dt",
        "name unilab_core.ArrayRLEnv._reset_worlds(self, mask)",
        "name unilab_core.ArrayEnvState.final_obs",
    } <= set(surface.public_surface())
