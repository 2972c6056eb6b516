"""The CSV and W&B loggers."""

import csv
import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from support import curves, on_loopback_only
from unilab_core.runs import Run
from unilab_rl import resume, train

BOTH = ["train.loggers=[tensorboard,csv]"]
# It notes what W&B's own run object held as it was closed.
WITH_WANDB = """
import json, os, wandb
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
for kind in ("CACHE", "CONFIG", "DATA"):
    os.environ[f"WANDB_{kind}_DIR"] = os.path.abspath("wandb_home")
from unilab_rl import resume, train

seen, finish = [], wandb.Run.finish

def noting(run, exit_code=None):
    kept = ("environment_steps", "Eval/mean_return", "stopped_by")
    summary = {key: run.summary.get(key) for key in kept}
    summary["project"] = run.project
    seen.append({"id": run.id, "train": run.config["train"], "code": exit_code, **summary})
    finish(run, exit_code)

wandb.Run.finish = noting
os.environ["WANDB_PROJECT"] = "mine"
first = train("toy", ["train.loggers=[wandb]"], run_dir="run")
del os.environ["WANDB_PROJECT"]
wandb.teardown()
second = resume("run", ["train.total_steps=300"])
json.dump([seen, first, second], open("seen.json", "w"))
"""


def table(path="run/scalars.csv"):
    points = {}
    for row in csv.DictReader(Path(path).read_text().splitlines()):
        points.setdefault(row["tag"], []).append(
            (int(row["environment_steps"]), float(row["value"]))
        )
    return points


def test_the_table_has_what_tensorboard_has_even_after_going_back_to_a_checkpoint(copy_of_run):
    copy_of_run("toy", BOTH)
    with Path("run/scalars.csv").open("a") as file:
        file.write("2")  # as a kill leaves a row of step 220
    resume(Run.open("run").checkpoints()[0], ["train.total_steps=140"])
    drawn = curves("run")
    assert table().keys() == drawn.keys()
    for tag, points in table().items():
        np.testing.assert_allclose(points, drawn[tag], rtol=1e-6)
    assert [step for step, _ in table()["Reward/total"]] == list(range(20, 141, 20))
    (superseded,) = Path("run").glob("superseded_scalars.*.csv")
    assert "\n200,Reward/total," in superseded.read_text()


def test_a_table_that_a_spreadsheet_saved_is_continued(copy_of_run):
    copy_of_run("toy", BOTH)
    path = Path("run/scalars.csv")
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    resume("run", ["train.total_steps=240"])
    assert [step for step, _ in table()["Reward/total"]] == list(range(20, 241, 20))


def test_another_table_of_that_name_is_left_alone_and_training_goes_on(capsys):
    Path("run").mkdir()
    Path("run/scalars.csv").write_text("mine,too\n")
    assert train("toy", BOTH, run_dir="run")["environment_steps"] == 200
    assert capsys.readouterr().err.count("has other columns") == 1
    assert Path("run/scalars.csv").read_text() == "mine,too\n"


def test_without_wandb_the_run_says_what_to_install_and_goes_on(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert train("toy", ["train.loggers=[wandb]"])["environment_steps"] == 200
    assert capsys.readouterr().err.count("pip install 'unilab-rl[wandb]'") == 1


@pytest.mark.slow
def test_wandb_gets_the_config_and_scalars_in_one_run_across_a_resume():
    if find_spec("wandb") is None:
        pytest.skip("wandb is not installed")
    on_loopback_only(WITH_WANDB)
    seen, *summaries = json.loads(Path("seen.json").read_text())
    assert seen[0]["id"] == seen[1]["id"]
    assert seen[0]["project"] == seen[1]["project"] == "mine"
    assert Path("run/wandb_run.txt").read_text() == f"/mine/{seen[0]['id']}\n"
    for run, summary, steps in zip(seen, summaries, [200, 300], strict=True):
        assert run["environment_steps"] == run["train"]["total_steps"] == steps
        assert run["Eval/mean_return"] == summary["trained"]["mean_return"]
        assert (run["stopped_by"], run["code"]) == ("train.total_steps", 0)
    assert len(list(Path("run/wandb").glob(f"offline-run-*/run-{seen[0]['id']}.wandb"))) == 2
