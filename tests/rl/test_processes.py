"""Runs in real processes: signals, crashes, full disks and memory limits."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import command, curves, run, summary, wait_for
from unilab_core import UserError
from unilab_core.runs import Run
from unilab_rl import evaluate, resume, train

pytestmark = pytest.mark.slow
ENDLESS = [
    "--task",
    "toy",
    "--run-dir",
    "run",
    "train.total_steps=1000000000",
    "train.collector=process",
]


@pytest.fixture
def job():
    with subprocess.Popen(command("unilab-train", *ENDLESS), stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(Path("run/summary.json").exists)
            yield process
        finally:
            process.kill()


def children_of(job):
    """The collector, and then the tracker of resources that `multiprocessing` keeps."""
    children = psutil.Process(job.pid).children()
    return sorted(children, key=lambda child: "resource_tracker" in " ".join(child.cmdline()))


def gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_weights_then_replay_and_leaves_no_child(job, number):
    collector, tracker = children_of(job)
    job.send_signal(number)
    assert job.wait(60) == 128 + number
    assert gone(collector)
    wait_for(lambda: gone(tracker))
    saved = Run.open("run").checkpoint
    assert saved == Run.open("run").checkpoint_path(summary("run")["environment_steps"])
    assert saved.stat().st_mtime_ns <= Path("run/checkpoints/replay_0.pt").stat().st_mtime_ns
    assert evaluate("run")["mean_length"] == 5


def test_a_killed_run_takes_its_child_along_and_resumes_with_no_step_drawn_twice(job):
    children = children_of(job)
    job.kill()
    job.wait()
    wait_for(lambda: all(map(gone, children)))
    total = summary("run")["environment_steps"] + 200
    resume("run", {"train.total_steps": total, "train.collector": "inline"})
    assert [steps for steps, _ in curves("run")["Reward/total"]] == list(range(20, total + 1, 20))


@pytest.mark.parametrize(("fault", "cause"), [("raise", "the toy broke"), ("kill", "signal 9")])
def test_a_crash_in_the_collector_reaches_the_user(fault, cause):
    with pytest.raises(UserError, match=cause):
        train("toy", {"task.fault": fault, "train.collector": "process"}, run_dir="run")


def test_a_failed_write_leaves_the_last_checkpoint_whole(copy_of_run):
    copy_of_run("toy")
    last = Run.open("run").checkpoint
    before = last.read_bytes()

    def room_for_half_a_checkpoint():
        resource.setrlimit(resource.RLIMIT_FSIZE, [len(before) // 2] * 2)

    result = run(
        "unilab-train",
        "--resume",
        "run",
        "train.total_steps=300",
        preexec_fn=room_for_half_a_checkpoint,
    )
    assert result.returncode == 2
    assert result.stderr.startswith("error: Cannot write")
    assert Run.open("run").checkpoint.read_bytes() == before
    assert resume("run")["environment_steps"] == 300


def test_a_closed_pipe_loses_no_training():
    line = command("unilab-train", "--task", "toy", "--run-dir", "run", "eval.every=20")
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
        assert process.wait(90) == 0
    assert summary("run")["environment_steps"] == 200


def test_ctrl_c_reaches_the_whole_job_and_the_run_still_saves():
    line = command("unilab-train", *ENDLESS)
    with subprocess.Popen(line, stderr=subprocess.PIPE, process_group=0) as job:
        try:
            wait_for(Path("run/summary.json").exists)
        finally:
            os.killpg(job.pid, signal.SIGINT)
        assert b"Traceback" not in job.communicate(timeout=60)[1]
    assert summary("run")["stopped_by"] == "SIGINT"


UNGUARDED = """
import multiprocessing
from unilab_rl import train

def job(folder):
    train("toy", {"train.collector": "process"}, run_dir=folder)

print("the script begins", flush=True)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(job, ["in_a_pool"])
job("plain")
multiprocessing.set_start_method("forkserver")
"""


def test_the_collector_runs_nothing_of_the_users_script_or_working_folder():
    Path("code").mkdir()
    Path("code/script.py").write_text(UNGUARDED)
    Path("signal.py").write_text("raise SystemExit('the working folder was imported')")
    printed = subprocess.check_output([sys.executable, "code/script.py"], text=True, timeout=120)
    assert printed.count("the script begins") == 1
    assert [summary(run)["environment_steps"] for run in ("in_a_pool", "plain")] == [200, 200]


UNDER_A_LIMIT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, 8 * 10**9))
from unilab_rl.cli.train import main

brief = ["--task", "cartpole", "train.total_steps=256", "train.warmup_steps=64", "eval.max_steps=1"]
main([*brief, "--run-dir", "few", "env.num_envs=64"])
assert "torch._dynamo" not in sys.modules
main([*brief, "--run-dir", "many", "env.num_envs=65536"])
"""


def test_a_few_envs_train_without_torchs_compiler_and_too_many_for_ulimit_get_a_message():
    result = run("python", "-c", UNDER_A_LIMIT)
    assert summary("few")["updates"]
    assert result.returncode == 2, result.stderr
    assert "Lower env.num_envs" in result.stderr
    assert "Traceback" not in result.stderr
    assert not Path("many").exists()
