"""Runs the manual's `python` and `sh` blocks. Blocks marked `text` need a person or their data."""

import os
import re
import runpy
import shlex
import sys
from ctypes.util import find_library
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

import pytest

import config_tables
from support import ROOT, curves, succeed, summary

pytestmark = pytest.mark.slow
TUTORIAL = ROOT / "docs/writing-a-task.md"
TUNING = ROOT / "docs/tuning.md"
PACKAGES = (TUTORIAL, TUNING, ROOT / "docs/your-own-robot.md")
"""Pages whose blocks are the files of one package. Each has a test of its own."""
PAGES = [p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if p not in PACKAGES]
# Short, yet past the warm-up, so that every example's learner runs.
BRIEF = [
    "train.total_steps=64",
    "train.warmup_steps=32",
    "train.updates_per_step=1",
    "train.collector=inline",
    "env.num_envs=2",
    "eval.episodes=2",
    "eval.max_steps=5",
]


def blocks(page):
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def call(name, *arguments):
    """Run a command in this process, which spares it the import of torch."""
    (script,) = entry_points(group="console_scripts", name=name)
    with patch.object(sys, "argv", [name, *arguments]):
        script.load()()


def train_briefly(words):
    is_resumed, is_ppo = "--resume" in words, "algo.name=ppo" in words
    brief = [*BRIEF, "algo.rollout_steps=8" if is_ppo else "algo.batch_size=16"]
    call(*words, *(["train.total_steps=96"] if is_resumed else brief))
    latest = max(Path().rglob("summary.json"), key=lambda path: path.stat().st_mtime_ns)
    result = summary(latest.parent)
    steps = 96 if is_resumed else 64
    assert result["environment_steps"] == steps
    if is_ppo or any(word.startswith("algo.teacher=") for word in words):
        # A student's first batch of 16 takes 8 of the 32 vector steps to gather.
        assert result["updates"] == (4 if is_ppo else 32 - 7)
    else:  # one for each step of both envs after the warm-up, which n-step windows prolong
        assert (steps - 32) / 2 - 4 <= result["updates"] <= (steps - 32) / 2 + 1


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, capsys):
    for language, code in blocks(page):
        if language == "python":
            Path("example.py").write_text(code, encoding="utf-8")
            runpy.run_path("example.py", run_name="__main__")
            continue
        run_commands(code, capsys)


def run_commands(code, capsys):
    for line in code.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words[0] == "unilab-train" and "--print-config" not in words:
            train_briefly(words)
        elif words[0].startswith("unilab-"):
            capsys.readouterr()
            call(*words)
            assert capsys.readouterr().out


def write_files(page, folder):
    """Write the blocks that follow a file's name, and return how many there were."""
    files = re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    for name, contents in files:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(contents)
    return len(files)


def test_the_tables_of_config_keys_are_current():
    written = config_tables.PAGE.read_text(encoding="utf-8")
    assert config_tables.page() == written, "run python scripts/config_tables.py"


def test_links_lead_somewhere():
    """`make docs` checks those between the manual's own pages."""
    for page in ROOT.glob("*.md"):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_tutorials_package_installs_and_learns(monkeypatch):
    assert write_files(TUTORIAL, "source") == 5
    succeed("pip", "install", "--no-build-isolation", "--no-index", "--target", "site", "./source")
    monkeypatch.setenv("PYTHONPATH", os.fspath(Path("site").absolute()))
    succeed(*blocks(TUTORIAL)[-1][1].splitlines()[-1].split())
    scores, drawn = summary("runs/puck"), curves("runs/puck")
    assert scores["trained"]["final_distance"] < 0.15 < 0.5 < scores["untrained"]["final_distance"]
    assert drawn["Curriculum/reach"][0][1] < drawn["Curriculum/reach"][-1][1] == 1
    assert drawn["LearningRate/actor/mean"][-1][1] == pytest.approx(
        30 * drawn["LearningRate/actor/noise"][-1][1]
    )


@pytest.mark.skipif(not find_library("OSMesa"), reason="OSMesa is not installed")
def test_the_everyday_loop_goes_round(monkeypatch):
    assert write_files(TUNING, ".") == 2
    install = ["install", "--no-build-isolation", "--no-index", "--no-deps", "--target", "site"]
    succeed("pip", *install, "./gentle")
    monkeypatch.setenv("PYTHONPATH", os.fspath(Path("site").absolute()))
    lines = [line for kind, code in blocks(TUNING) if kind == "sh" for line in code.splitlines()]
    for words in map(shlex.split, lines[1:]):
        brief = [*BRIEF, "algo.batch_size=16"] if words[0] == "unilab-train" else []
        shown = succeed(*words, *brief)
    assert re.search(r"env.rewards.tilt.weight +-20.0 +-40.0", shown)
    drawn = curves("runs/gentle")
    assert "RewardShare/power" in drawn
    assert "RewardShare/slip" not in drawn
    assert drawn["Curriculum/power_cost"][-1][1] == pytest.approx(-0.01 * 62 / 500_000)
