"""A run's folder: its config, its own copy of the task's files, and its checkpoints."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

from pydantic import ValidationError

from unilab_core import plugins
from unilab_core.config import Config, Overrides, Setup, read_yaml
from unilab_core.errors import UserError
from unilab_core.hookspecs import Policy
from unilab_core.tasks import SetupT, validate

__all__ = ["Run", "atomic_write"]


class _Manifest(Config):
    """`task_files.json`. Paths are relative to the run's `task_files` folder."""

    version: Literal[1] = 1
    task_keys: dict[str, str | None]
    sha256: dict[str, str]


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write a file that is, at every moment, either the old one or the whole new one."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class Run:
    """A run's folder and, where the user named one, a checkpoint in it."""

    folder: Path
    chosen: Path | None = None

    @classmethod
    def create(cls, folder: Path, setup: Setup[Any]) -> Self:
        """Write the config and the task's files into `folder`."""
        home = folder / "task_files"
        home.mkdir(parents=True, exist_ok=True)
        keys = setup.task.bundle(home)
        files = sorted(path for path in home.rglob("*") if path.is_file())
        manifest = _Manifest(
            task_keys={
                key: path.relative_to(home).as_posix() if path else None
                for key, path in keys.items()
            },
            sha256={path.relative_to(home).as_posix(): _sha256(path) for path in files},
        )
        (folder / "task_files.json").write_text(
            manifest.model_dump_json(indent=2), encoding="utf-8"
        )
        (folder / "checkpoints").mkdir(exist_ok=True)
        run = cls(folder)
        run.write_config(setup)
        return run

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """`path` is a run's folder, which means its last checkpoint, or one checkpoint."""
        path = Path(path).expanduser()
        if not path.exists():
            raise UserError(f"There is no run at {path}.")
        run = cls(path.absolute().parent.parent, path) if path.is_file() else cls(path)
        if not (run.folder / "config.yaml").is_file():
            raise UserError(
                f"{path} is neither a run's folder, which holds config.yaml, "
                "nor a file in a run's checkpoints folder."
            )
        return run

    def discard(self) -> None:
        """Undo `create`, for a run that failed before it had anything to keep."""
        for name in ("task_files", "checkpoints"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        for name in ("task_files.json", "config.yaml"):
            (self.folder / name).unlink(missing_ok=True)

    def write_config(self, setup: Setup[Any]) -> None:
        with atomic_write(self.folder / "config.yaml") as stream:
            stream.write(setup.to_yaml().encode())

    def written_setup(self, schema: type[SetupT], *overrides: Overrides) -> SetupT:
        """The run's config as it is written, with `overrides` on top."""
        stored = read_yaml(self.folder / "config.yaml")
        return validate(schema, self._name_in("task"), stored, *overrides)

    def setup(self, schema: type[SetupT], overrides: Overrides = ()) -> SetupT:
        """The run's config, pointed at the run's own files, with `overrides` on top."""
        return self.written_setup(schema, self._own_files(), overrides)

    def checkpoint_path(self, environment_steps: int) -> Path:
        return self.folder / "checkpoints" / f"step_{environment_steps:012d}.pt"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted((self.folder / "checkpoints").glob("step_*.pt"))

    @property
    def checkpoint(self) -> Path:
        """The chosen checkpoint, else the last."""
        candidates = [self.chosen] if self.chosen else self.checkpoints()
        if not candidates:
            raise UserError(f"The run {self.folder} has no checkpoint yet.")
        return candidates[-1]

    def load_policy(self) -> Policy:
        """The checkpoint's deterministic policy, from whichever package trained it."""
        return plugins.resolve("unilab_policy_loaders", self._name_in("algo"))(self.checkpoint)

    def _name_in(self, section: str) -> str:
        path = self.folder / "config.yaml"
        try:
            return str(read_yaml(path)[section]["name"])
        except (KeyError, TypeError):
            raise UserError(f"{path} has no {section}.name, so it is not a run's config.") from None

    def _own_files(self) -> dict[str, str | None]:
        path, home = self.folder / "task_files.json", self.folder / "task_files"
        try:
            manifest = _Manifest.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            raise UserError(f"{path} is missing, damaged or from a later release.") from error
        for name, digest in manifest.sha256.items():
            if not (home / name).is_file() or _sha256(home / name) != digest:
                raise UserError(f"{home / name} is missing or has changed since the run began.")
        return {
            f"task.{key}": name and str(home / name) for key, name in manifest.task_keys.items()
        }
