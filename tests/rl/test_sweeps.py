"""Sweeps in real processes. Ray starts only where there is no network but loopback."""

import csv
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import torch

from support import command, on_loopback_only, refusal, summary, wait_for
from unilab_core.runs import Run
from unilab_rl.cli.sweep import main
from unilab_rl.sweeps import jobs
from unilab_rl.sweeps.jobs import is_cluster_address
from unilab_rl.sweeps.planning import plan
from unilab_rl.tables import plain_console, sweep_table

TOY = ["--task", "toy", "--sweep-dir", "sweep"]
WITH_A_CLUSTER = """
import os, subprocess, sys, tempfile
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ["RAY_worker_niceness"] = "0"  # or a busy machine starves the runs
import ray

small = dict(num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    with ray.init("local", _temp_dir=folder, **small) as cluster:
        subprocess.run([*sys.argv[1:], "--address", cluster.address_info["address"]], timeout=240)
"""
# Python loads this into every process, and it notes what each one that trained was given.
WITNESS = """
import os, sys

def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".log"):
        given = os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("OMP_NUM_THREADS")
        with open(f"{os.getpid()}.given", "w") as file:
            file.write(repr(given))

sys.addaudithook(note)
"""


@pytest.fixture
def site(monkeypatch):
    """A folder on the path of the commands, with a stand-in for Ray that notes its import."""
    folder = Path("site").absolute()
    folder.mkdir()
    (folder / "ray.py").write_text("open('ray_was_imported', 'w').close(); raise SystemExit(9)")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    return folder


def sweep(*arguments):
    """Run the command in this process, and return its exit status."""
    with pytest.raises(SystemExit) as stop:
        main([*TOY, *arguments])
    return stop.value.code


@contextmanager
def started(*arguments):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    line = command("unilab-sweep", *TOY, *arguments)
    with subprocess.Popen(line, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def results():
    return list(csv.DictReader(Path("sweep/results.csv").read_text().splitlines()))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_printed_table_gives_each_run_one_line_of_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    scores = {"wall_seconds": 41.7, "mean_return": 257.87, "success_rate": 1.0, "mppe_cm": 0.5}
    scores |= {f"another_score_{index}": 0.1 for index in range(8)}
    scores |= {"diverged_rate": 0.0, "solved": True}
    folder = "/home/robotics/projects/manipulation/recordings/references"
    rows = [
        {"task.reference": f"{folder}/left/mug.npz", "seed": "0", "run": "a", "error": "Died."},
        {"task.reference": f"{folder}/right/mug.npz", "seed": "1", "run": "b", **scores},
    ]
    plain_console().print(sweep_table(rows, ["task.reference", "seed"]))
    assert [line.split() for line in capsys.readouterr().out.splitlines()] == [
        ["task.reference", "seed", "mean_return", "success_rate", "mppe_cm", "solved"],
        ["left/mug.npz", "0", "failed", "failed", "failed", "failed"],
        ["right/mug.npz", "1", "257.9", "1", "0.5", "true"],
    ]
    rows[1]["diverged_rate"] = 0.25
    assert sweep_table(rows, ["task.reference", "seed"]).columns[-1].header == "diverged_rate"


@pytest.mark.slow
def test_a_local_sweep_lists_a_bad_run_and_redoes_only_the_unfinished_without_ray(
    site, monkeypatch, capsys
):
    (site / "sitecustomize.py").write_text(WITNESS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert sweep("--over", "task.fault=raise,none") == 1
    bad, good = results()
    assert (bad["error"], good["error"]) == ("the toy broke", "")
    assert [path.read_text() for path in Path().glob("*.given")] == ["('', '1')"] * 2

    folder, again = Path("sweep", good["run"]), ["--over", "task.fault=none"]
    saved = Run.open(folder).checkpoint.stat().st_mtime_ns
    capsys.readouterr()
    assert sweep(*again) == 0
    assert "1 are finished" in capsys.readouterr().out
    assert len(list(Path().glob("*.given"))) == 2

    os.truncate(folder / "summary.json", 40)
    assert sweep(*again, "--address", "local") == 0
    assert "0 are finished" in capsys.readouterr().out
    assert results() == [bad, good]
    assert Run.open(folder).checkpoint.stat().st_mtime_ns == saved
    assert not Path("ray_was_imported").exists()


@pytest.mark.slow
def test_a_run_that_dies_is_resumed_three_times_and_harms_no_other(site):
    (site / "sitecustomize.py").write_text(WITNESS)
    # The toy dies at its 20th step in each process: by then it has saved, but is not done.
    steps = ["train.total_steps=400", "train.checkpoint_every=40"]
    assert sweep("--over", "task.fault=kill,none", *steps) == 1
    bad, good = results()
    assert bad["error"] == "Its process died 4 times."
    assert summary(Path("sweep", bad["run"]))["environment_steps"] > 80  # one life's steps
    assert (good["error"], good["environment_steps"]) == ("", "400")
    assert len(list(Path().glob("*.given"))) == 4 + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -9)],
    ids=["ctrl-c", "killed"],
)
def test_a_stopped_sweep_saves_its_runs_and_leaves_no_process(send, number, status):
    endless = ["train.total_steps=1000000000", "train.checkpoint_every=400"]
    with started("--over", "seed=0", *endless) as process:
        wait_for(lambda: list(Path("sweep").glob("*/summary.json")))
        family = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, number)
        said = process.communicate(timeout=90)[0]
        wait_for(lambda: not any(map(is_alive, family)))
    assert (process.returncode, "Traceback" in said) == (status, False), said
    (folder,) = Path("sweep").glob("*/")
    assert summary(folder)["stopped_by"] in ("SIGINT", "SIGTERM")


@pytest.mark.parametrize(
    ("cpus", "gpus", "expected"),
    [
        (3, 0, ["", ""]),
        (1, 1, ["4", "6", "7"]),
        (4, 1, ["4", "6"]),
        (1, 2, ["46"]),
        (1, 0.4, ["4", "6", "7", "4", "6", "7"]),
        (2, 0.1, ["4", "6", "7", "4"]),
    ],
)
def test_eight_cpus_and_three_gpus_are_shared_out(monkeypatch, cpus, gpus, expected):
    monkeypatch.setattr(jobs, "usable_cores", lambda: 8)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    assert ["".join(share.gpus) for share in jobs.allocate_machine(cpus, gpus)] == expected


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--cpus=1000", "lacks the 1000 CPUs"),
        ("--gpus=99", "and 99 GPUs"),
        ("--gpus=1.5", "a whole number"),
        ("--address=127.0.0.1:1", "unilab-rl[sweep]"),
    ],
)
def test_what_the_machine_cannot_do_is_refused(monkeypatch, capsys, option, message):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert message in refusal(main, capsys, *TOY, "--over", "seed=0", option)


def test_no_address_that_would_start_ray_is_passed_to_it(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert is_cluster_address("auto")
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert not any(map(is_cluster_address, ["", "local", "auto"]))
    assert is_cluster_address("127.0.0.1:6379")


@pytest.mark.slow
def test_a_sweep_runs_on_a_ray_cluster():
    if find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    line = command("unilab-sweep", *TOY, "--over", "task.fault=raise,none")
    on_loopback_only(WITH_A_CLUSTER, *line)  # since Ray queries cloud metadata
    assert [row["error"] for row in results()] == ["the toy broke", ""]


@pytest.mark.parametrize(("cpus", "gpus", "fits"), [(8, 0, True), (2, 1, True), (8, 1, False)])
def test_a_run_that_fits_no_node_of_the_cluster_is_told(capsys, cpus, gpus, fits):
    offers = [(True, {"CPU": 8}), (True, {"CPU": 2, "GPU": 1}), (False, {"CPU": 8, "GPU": 8})]
    nodes = [{"Alive": alive, "Resources": offer} for alive, offer in offers]
    jobs.notify_if_no_node_fits(nodes, cpus, gpus)
    assert ("No node" not in capsys.readouterr().err) == fits


def test_a_folder_stands_for_each_recording_in_it():
    for name in ("a: 1", "b, é"):
        Path("data", name).mkdir(parents=True)
        Path("data", name, "0.parquet").touch()
    planned = plan(
        "chord_bimanual", "default", None, [], ["task.reference=data", "seed=0,1"], Path()
    )
    assert [Path(job.setup["task"]["reference"]).parent.name for job in planned] == ["a: 1"] * 2 + [
        "b, é"
    ] * 2
    assert len({job.folder for job in planned}) == 4


def test_a_sweep_keeps_other_rows_and_repeats_a_run_whose_file_has_changed(monkeypatch):
    def in_this_process(waiting, cpus, gpus):
        return ((job, jobs.run_job(job, Path.cwd())) for job in waiting)

    def seeds_after(seed):
        assert sweep("--over", f"seed={seed}", "task.notes=notes.txt", "train.total_steps=8") == 0
        return sorted(row["seed"] for row in results())

    monkeypatch.setattr(jobs, "run_locally", in_this_process)
    Path("notes.txt").write_text("first")
    assert seeds_after("1") == ["1"]
    assert seeds_after("2") == seeds_after("1") == ["1", "2"]
    Path("notes.txt").write_text("other")
    assert seeds_after("1") == ["1", "1", "2"]


def test_a_table_of_the_users_with_a_sweeps_columns_is_left_alone(capsys):
    Path("sweep").mkdir()
    Path("sweep/results.csv").write_text("run,error\nmonday,0.3\n")
    assert "not a sweep's table" in refusal(main, capsys, *TOY, "--over", "seed=1")
