"""Scalars for Weights & Biases, whose own `WANDB_*` variables choose the account and the mode."""

import os
import re
import uuid
from collections.abc import Mapping
from typing import Any

from unilab_core import UserError
from unilab_core.runs import Folder
from unilab_rl.contracts import Logger, LoggerSpec

_RUN_FILE, _STEPS = "wandb_run.txt", "environment_steps"
_RUN_PATH = re.compile(r"(?P<entity>[^/]*)/(?P<project>[^/]+)/(?P<id>[\w-]+)")


class WandbLogger(Logger):
    def __init__(self, spec: LoggerSpec) -> None:
        try:
            import wandb
        except ImportError as error:
            raise UserError("It needs `pip install 'unilab-rl[wandb]'`.") from error
        files = Folder(spec.folder)
        files.path("wandb")  # W&B writes there, which must not lead out of the run
        new = {"project": os.environ.get("WANDB_PROJECT", "unilab"), "id": uuid.uuid4().hex}
        which: dict[str, Any] = _kept_run(files, is_resumed=spec.resumed_at is not None) or new
        self._run = run = wandb.init(
            **which,
            resume="allow",
            reinit="create_new",
            dir=spec.folder,
            name=os.environ.get("WANDB_NAME", f"{spec.setup.task.name}/{spec.folder.name}"),
            config=spec.setup.model_dump(mode="json"),
            allow_val_change=True,
            settings=wandb.Settings(console="off", symlink=False),
        )
        with files.write(_RUN_FILE) as stream:
            stream.write(f"{run.entity or ''}/{run.project}/{run.id}\n".encode())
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


def _kept_run(files: Folder, is_resumed: bool) -> dict[str, Any] | None:
    """The `entity`, `project` and `id` to go on with. A run that starts again has none."""
    path = files.path(_RUN_FILE)
    if not path.exists():
        return None
    kept = _RUN_PATH.fullmatch(path.read_text(encoding="utf-8-sig").strip())
    if kept is None:
        raise UserError(f"{path} does not name a W&B run, so it is left as it is.")
    if is_resumed:
        return {key: value or None for key, value in kept.groupdict().items()}
    files.set_aside(_RUN_FILE)
    return None
