"""Kills a run again and again. It is done once, whatever `repeats` is."""

import random
import subprocess
import tempfile
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

from benchmarks.measure import command, report
from unilab_core.runs import Run
from unilab_rl.checkpoints import read_checkpoint

_KILLS, _INTERVAL = 50, 320


def kills(repeats: int) -> None:
    """SIGKILL at random moments; every other one waits for a save to be under way."""
    rng, in_saves, losses = random.Random(0), 0, []
    with tempfile.TemporaryDirectory() as folder:
        line = [
            "--task",
            "cartpole",
            "--run-dir",
            folder,
            "train.total_steps=1e9",
            "train.warmup_steps=64",
        ]
        line += [f"train.checkpoint_every={_INTERVAL}", "train.log_every=32", "eval.every=0"]
        for kill in range(_KILLS):
            logs = set(Path(folder).glob("events.*"))
            with subprocess.Popen(command("unilab-train", *line), stdout=subprocess.DEVNULL) as job:
                while job.poll() is None and not (
                    set(Path(folder).glob("events.*")) - logs and Run(Path(folder)).checkpoints()
                ):
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 1))
                while job.poll() is None and kill % 2 and not any(Path(folder).rglob("*.partial")):
                    pass
                if job.poll() is not None:
                    raise SystemExit(f"The run did not resume after kill {kill}.")
                job.kill()
            in_saves += any(Path(folder).rglob("*.partial"))
            saved = read_checkpoint(Run.open(folder).checkpoint)["clocks"]["environment_steps"]
            drawn = _logged_steps(Path(folder))
            losses.append(drawn[-1] - saved)
            if losses[-1] > _INTERVAL or len(set(drawn)) < len(drawn):
                raise SystemExit(f"Kill {kill} lost {losses[-1]} steps, or a step was drawn twice.")
            line = ["--resume", folder]
    print(f"  {_KILLS} kills, {in_saves} of them inside a save")
    report(f"steps lost, of an interval of {_INTERVAL}", losses)


def _logged_steps(folder: Path) -> list[int]:
    records = (
        r for path in sorted(folder.glob("events.*")) for r in RawEventFileLoader(str(path)).Load()
    )
    events = map(Event.FromString, records)
    return [e.step for e in events if any(v.tag == "Reward/total" for v in e.summary.value)]


BENCHMARKS = {"kills": kills}
