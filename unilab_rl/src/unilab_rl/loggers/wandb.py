"""Scalars for Weights & Biases, whose own `WANDB_*` variables choose the account and the mode."""

import os
import re
import uuid
from collections.abc import Mapping
from typing import Any

from unilab_core import UserError
from unilab_core.contracts.loggers import Logger, LoggerSpec
from unilab_core.runs import Folder

_ID_FILE, _STEPS = "wandb_id.txt", "environment_steps"


class WandbLogger(Logger):
    def __init__(self, spec: LoggerSpec) -> None:
        try:
            import wandb
        except ImportError as error:
            raise UserError("It needs `pip install 'unilab-rl[wandb]'`.") from error
        files = Folder(spec.folder)
        files.path("wandb")  # W&B writes there, which must not lead out of the run
        self._run = wandb.init(
            id=_run_id(files, is_resumed=spec.resumed_at is not None),
            resume="allow",
            reinit="create_new",
            dir=spec.folder,
            project=os.environ.get("WANDB_PROJECT", "unilab"),
            name=os.environ.get("WANDB_NAME", f"{spec.setup.task.name}/{spec.folder.name}"),
            config=spec.setup.model_dump(mode="json"),
            allow_val_change=True,
            settings=wandb.Settings(console="off", symlink=False),
        )
        # W&B drops what is logged at an earlier step of its own, as a resumed run's may be.
        self._run.define_metric("*", step_metric=_STEPS)
        self._exit_code = 1

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        self._run.log({**scalars, _STEPS: environment_steps})

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._run.summary.update({key: summary[key] for key in ("stopped_by", "wall_seconds")})
        self._exit_code = 0

    def close(self) -> None:
        self._run.finish(self._exit_code)


def _run_id(files: Folder, is_resumed: bool) -> str:
    """The one that the folder keeps. A run that starts again gets a new one."""
    path = files.path(_ID_FILE)
    if path.exists():
        kept = path.read_text(encoding="utf-8-sig").strip()
        if not re.fullmatch(r"[\w-]+", kept):
            raise UserError(f"{path} does not hold a W&B run's ID, so it is left as it is.")
        if is_resumed:
            return kept
        files.set_aside(_ID_FILE)
    with files.write(_ID_FILE) as stream:
        stream.write(f"{(new := uuid.uuid4().hex)}\n".encode())
    return new
