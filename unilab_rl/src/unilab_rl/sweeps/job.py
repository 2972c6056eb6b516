"""One run of a sweep."""

import io
import json
import os
import re
import traceback
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unilab_core.runs import Folder

RETRIES_AFTER_A_DEATH = 3
RUN_NAME = re.compile(r".*_[0-9a-f]{8}")
_FINISHED = ("train.total_steps", "train.max_minutes")


@dataclass(frozen=True)
class Job:
    choice: dict[str, str]
    setup: dict[str, Any]
    folder: Path
    inputs: str = ""
    """The digest of the files that it reads, which is kept beside the run as `NAME.inputs`."""

    def result(self) -> dict[str, Any] | None:
        """The trained policy's scores, once the run has finished."""
        try:
            summary = json.loads(Folder(self.folder).path("summary.json").read_bytes())
            return dict(summary["trained"]) if summary["stopped_by"] in _FINISHED else None
        except (OSError, ValueError, KeyError, TypeError):  # resuming replaces a damaged one
            return None


def run_job(job: Job, working_folder: Path) -> str:
    """Train or resume in this process. Returns the error, which is empty if the run finished."""
    # Not at the top: a worker must be given its threads and GPUs before torch loads.
    from unilab_rl.training.launch import resume, train

    sweep = Folder(job.folder.parent)
    log = io.TextIOWrapper(sweep.append(f"{job.folder.name}.log"), encoding="utf-8")
    with log, redirect_stdout(log), redirect_stderr(log):
        try:
            os.chdir(working_folder)
            if (sweep.path(job.folder.name) / "config.yaml").exists():
                resume(job.folder)
            else:
                with sweep.write(f"{job.folder.name}.inputs") as stream:
                    stream.write(job.inputs.encode())
                train(job.setup["task"]["name"], job.setup, run_dir=job.folder)
        except Exception as error:
            traceback.print_exc()
            return str(error) or repr(error)
    return "" if job.result() else "It was stopped early."
