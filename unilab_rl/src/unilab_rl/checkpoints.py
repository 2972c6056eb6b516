"""Checkpoints and saved replay buffers. They hold tensors and plain values, and never code."""

import uuid
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any

import torch

from unilab_core import UserError
from unilab_core.runs import Folder, Run
from unilab_rl.contracts import Checkpointable
from unilab_rl.distributed import TorchRanks
from unilab_rl.migrations import CHECKPOINT_VERSION, migrate_checkpoint, require_known_version

_SCALAR_TYPES = (NoneType, bool, int, float, str, bytes, torch.Size, torch.dtype, torch.device)


class CheckpointStore:
    """The `checkpoints` folder of a run. Each rank saves its replay buffer, and rank 0 the rest."""

    def __init__(self, run: Run, ranks: TorchRanks, keep_checkpoints: int) -> None:
        self._run, self._files, self._ranks, self._keep = run, run.files, ranks, keep_checkpoints
        self._checkpoint_id = ""

    def continue_from(self, environment_steps: int) -> None:
        """Set later checkpoints aside, and remove the partial files that a killed run left."""
        current = self._run.checkpoint_path(environment_steps)
        for path in self._run.checkpoints():
            if path > current:
                self._files.set_aside(Path(Run.CHECKPOINTS, path.name))
        for folder in (".", Run.CHECKPOINTS):
            self._files.remove_drafts(folder)

    def save_checkpoint(self, contents: Mapping[str, Any], environment_steps: int) -> None:
        """Write a checkpoint, then remove the oldest ones and any saved replay buffers."""
        self._checkpoint_id = uuid.uuid4().hex
        path = self._run.checkpoint_path(environment_steps)
        _write_archive(self._files, path.name, {**contents, "id": self._checkpoint_id})
        too_old = [old.name for old in self._run.checkpoints()[: -self._keep]]
        for stale in (*too_old, *map(_replay_name, range(self._ranks.count))):
            self._files.remove(Path(Run.CHECKPOINTS, stale))

    def save_replay(self, replay: Checkpointable) -> None:
        """Write this rank's replay buffer, which belongs to the checkpoint just saved."""
        checkpoint_id = self._ranks.broadcast(self._checkpoint_id)
        contents = {"checkpoint_id": checkpoint_id, "replay": replay.state_dict()}
        _write_archive(self._files, _replay_name(self._ranks.index), contents)

    def restore_replay(self, replay: Checkpointable, checkpoint_id: str) -> bool:
        """Load the replay buffer of that checkpoint, and return whether there was one."""
        name = Path(Run.CHECKPOINTS, _replay_name(self._ranks.index))
        try:
            saved = _read_archive(self._files.path(name), mmap=True)
        except UserError:
            saved = {}
        # The ranks must begin updating together, so all of them load or none does.
        found = all(self._ranks.gather(saved.get("checkpoint_id") == checkpoint_id))
        if found:
            replay.load_state_dict(saved["replay"])
        return found


def _replay_name(rank: int) -> str:
    return f"replay_{rank}.pt"


def require_storable(value: object, where: str) -> None:
    """Refuse a value that could be saved, but not loaded again without running code."""
    if isinstance(value, dict) and type(value) in (dict, OrderedDict, Counter):
        for key, inner in value.items():
            require_storable(inner, f"{where}[{key!r}]")
    elif isinstance(value, list | tuple) and type(value) in (list, tuple):
        for index, inner in enumerate(value):
            require_storable(inner, f"{where}[{index}]")
    elif not isinstance(value, torch.Tensor) and type(value) not in _SCALAR_TYPES:
        raise UserError(
            f"{where} is of type {type(value).__name__}. A checkpoint holds only tensors, and "
            "Python's own numbers, strings, lists, tuples and dicts."
        )


def _write_archive(run: Folder, name: str, contents: Mapping[str, Any]) -> None:
    path = Path(Run.CHECKPOINTS, name)
    try:
        with run.write(path) as stream:
            torch.save({"version": CHECKPOINT_VERSION, **contents}, stream)
    except (OSError, RuntimeError) as error:
        # torch reports a failed write as its own error, with the system's as the context.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(
            f"Cannot write {run.root / path}: {cause}. Earlier files are untouched."
        ) from error


def _read_archive(path: Path, mmap: bool = False) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch itself ignores the checksums
                raise ValueError("a checksum is wrong")
        contents = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        version = contents["version"]
    except Exception as error:
        raise UserError(f"{path} is damaged or is not a UniLab checkpoint.") from error
    require_known_version(path, version)
    return contents


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return a checkpoint in the current format. An error names the run's last readable one."""
    try:
        checkpoint = migrate_checkpoint(_read_archive(path))
        if "algorithm" not in checkpoint:
            raise UserError(f"{path} is not a checkpoint.")
    except UserError as error:
        if (good := _last_readable(path.parent.parent)) is None:
            raise
        raise UserError(f"{error} The last good checkpoint is {good}.") from error
    return checkpoint


def _last_readable(folder: Path) -> Path | None:
    for path in reversed(Run(folder).checkpoints()):
        with suppress(UserError):
            _read_archive(Run(folder, path).checkpoint)
            return path
    return None
