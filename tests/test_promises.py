"""What users of a release rely on: its names, and what they stored with it."""

import re
import shutil
from runpy import run_path

import pytest

from support import ROOT, summary
from unilab_rl import evaluate, export, resume

REFERENCE = run_path(str(ROOT / "scripts/reference.py"))
STORED = sorted(path.name for path in (ROOT / "tests/stored").iterdir())


def test_the_public_names_flags_and_keys_are_the_listed_ones():
    current = set(REFERENCE["public_surface"]())
    listed = set((ROOT / "tests/public_surface.txt").read_text().splitlines())
    assert current <= listed
    for line in listed - current:
        grown = line.removesuffix(")") + ", "
        assert any(other.startswith(grown) for other in current), f"{line} is gone"


def test_the_configuration_page_is_current():
    assert REFERENCE["configuration_page"]() == (ROOT / "docs/configuration.md").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_scores_as_it_did_and_resumes_with_its_replay(name, capsys):
    shutil.copytree(ROOT / "tests/stored" / name, "run")
    before = summary("run")
    assert evaluate("run")["mppe_cm"] == pytest.approx(before["trained"]["mppe_cm"], rel=0.02)
    after = resume("run", {"train.total_steps": before["environment_steps"] + 4})
    assert after["updates"] > before["updates"] > 0
    said = capsys.readouterr()
    assert "with its replay" in said.out
    assert "Unlike in training" not in said.err


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_exports(name):
    assert (export(ROOT / "tests/stored" / name, "export") / "tables.npz").exists()


def test_the_framework_names_no_task():
    sources = [
        path for part in ("core", "rl", "viz") for path in ROOT.glob(f"unilab_{part}/src/**/*.py")
    ]
    assert len(sources) > 50
    assert not [
        p
        for p in sources
        if re.search("chord|sharpa|cartpole|quadruped", p.read_text(encoding="utf-8"), re.I)
    ]
