"""What users of a release rely on: its names, and what they stored with it."""

import re
import shutil

import pytest

from support import ROOT, summary
from unilab_chord.planning import cache
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl import evaluate, export, resume
from unilab_rl.config import TrainSetup

STORED = sorted(path.name for path in (ROOT / "tests/stored").iterdir())
OF_CHORD = [
    name for name in STORED if name.startswith(("version_", "clips_", "planned_", "slowed_"))
]


@pytest.fixture(autouse=True)
def _with_no_plan_but_a_runs_own(monkeypatch):
    """A search and a cached plan both go through the cache."""
    monkeypatch.setattr(cache, "cached", lambda *given: pytest.fail("planned afresh"))


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_scores_as_it_did_and_resumes_with_its_replay(name, capsys):
    shutil.copytree(ROOT / "tests/stored" / name, "run")
    before = summary("run")
    score = "mppe_cm" if name in OF_CHORD else "mean_return"
    assert evaluate("run")[score] == pytest.approx(before["trained"][score], rel=0.02)
    after = resume("run", {"train.total_steps": before["environment_steps"] + 4})
    assert after["updates"] > before["updates"] > 0
    said = capsys.readouterr()
    assert "with its replay" in said.out
    assert "Unlike in training" not in said.err


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_exports(name):
    folder = export(ROOT / "tests/stored" / name, "export")
    assert (folder / "policy.onnx").exists()
    assert (folder / "tables.npz").exists() == (
        name in [*OF_CHORD, "motion_tracking", "guided_tracking"]
    )


@pytest.mark.parametrize("name", STORED)
def test_a_stored_config_means_the_same_as_a_file_whatever_the_presets_now_say(name):
    run = Run.open(ROOT / "tests/stored" / name)
    files = run.own_paths()
    as_file = configure(TrainSetup, run.task_name, file=run.folder / "config.yaml", overrides=files)
    assert as_file.model_dump() == run.setup(TrainSetup).model_dump()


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
