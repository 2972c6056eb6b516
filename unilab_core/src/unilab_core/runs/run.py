"""A run's folder: its config, its own copy of the task's files, and its checkpoints."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

from unilab_core import plugins
from unilab_core.config import Overrides, migrate_config, read_yaml
from unilab_core.config.migrations import Migration
from unilab_core.config.models import Setup
from unilab_core.errors import UserError, located
from unilab_core.files.paths import user_path
from unilab_core.hookspecs import Policy
from unilab_core.runs import task_files
from unilab_core.runs.folders import Folder
from unilab_core.tasks import SetupT, load_task, validate

_CONFIG = "config.yaml"


@runtime_checkable
class _CheckedPolicy(Protocol):
    def check_against(self, run: "Run", env: Any) -> None: ...


@dataclass(frozen=True)
class Run:
    """A run's folder and, where the user named one, a checkpoint in it."""

    folder: Path
    """It holds the config, the task's files and the checkpoints."""
    chosen: Path | None = None
    """One checkpoint's file, or None for the last."""
    CHECKPOINTS: ClassVar[str] = "checkpoints"
    """The name of the folder that holds the checkpoints."""
    TASK_FILES: ClassVar[str] = task_files.TASK_FILES
    """The name of the folder that holds the run's own copy of the task's files."""
    MANIFEST: ClassVar[str] = task_files.MANIFEST
    """The name of the file that lists the task's files."""

    @classmethod
    def create(cls, folder: Path, setup: Setup[Any]) -> Self:
        """Write the config and the task's files into `folder`, over nothing that is there."""
        run, files = cls(folder), Folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(folder / _CONFIG) or any(files.path(Run.CHECKPOINTS).glob("*")):
            raise UserError(
                f"{folder} already holds a run, or a {_CONFIG} or {Run.CHECKPOINTS} of yours. "
                "Continue a run with --resume, or choose another --run-dir."
            )
        task_files.remove_unfinished(files)
        for name in (task_files.TASK_FILES, task_files.MANIFEST):
            if os.path.lexists(folder / name):
                raise cls.name_taken(folder / name)
        task_files.write_task_files(files, setup.task, setup.env)
        try:
            (folder / Run.CHECKPOINTS).mkdir(exist_ok=True)
            run.write_config(setup)
        except BaseException:
            run.discard()
            raise
        return run

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """`path` is a run's folder, which means its last checkpoint, or one checkpoint."""
        path = user_path(path)
        if not path.exists():
            raise UserError(f"There is no run at {path}.")
        run = cls(path.absolute().parent.parent, path) if path.is_file() else cls(path)
        if not (run.folder / _CONFIG).is_file():
            raise UserError(
                f"{path} is neither a run's folder, which holds {_CONFIG}, "
                "nor a file in a run's checkpoints folder."
            )
        return run

    @staticmethod
    def name_taken(path: Path) -> UserError:
        """Return the error for a user's file that has a name which a run needs."""
        return UserError(
            f"{path} exists, and a run needs that name. Move it, or choose another --run-dir."
        )

    def discard(self) -> None:
        """Undo `create`, for a run that failed before it had anything to keep."""
        task_files.remove_task_files(self.files)
        self.files.remove(_CONFIG)
        with suppress(OSError):
            (self.folder / Run.CHECKPOINTS).rmdir()

    def write_config(self, setup: Setup[Any]) -> None:
        """Replace the run's `config.yaml`."""
        with self.files.write(_CONFIG) as stream:
            stream.write(setup.to_yaml().encode())

    def written_setup(self, schema: type[SetupT], *overrides: Overrides) -> SetupT:
        """The run's config, in today's keys and with paths as typed, with `overrides` on top."""
        stored = self._stored(self._migrations())
        return validate(schema, self._name_in("task"), stored, *overrides)

    def written_section(self, name: str) -> Any:
        """The values of a section other than `task`, or None. The task need not be installed."""
        return self._stored(None).get(name)

    def setup(self, schema: type[SetupT], overrides: Overrides = ()) -> SetupT:
        """The run's config, pointed at the run's own files, with `overrides` on top."""
        own = self.own_paths()
        task_files.require_every_key(self.files, self.written_setup(Setup, own).task)
        return self.written_setup(schema, own, overrides)

    def checkpoint_path(self, environment_steps: int) -> Path:
        """Where the checkpoint of that step belongs."""
        return self.folder / Run.CHECKPOINTS / f"step_{environment_steps:012d}.pt"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return self.files.matching(r"step_[0-9]{12}\.pt", Run.CHECKPOINTS)

    @property
    def checkpoint(self) -> Path:
        """The chosen checkpoint, else the last."""
        candidates = [self.chosen] if self.chosen else self.checkpoints()
        if not candidates:
            raise UserError(f"The run {self.folder} has no checkpoint yet.")
        self.files.path(candidates[-1].absolute())
        return candidates[-1]

    def load_policy(self, env: Any = None) -> Policy:
        """The checkpoint's deterministic policy, from whichever package trained it.

        Given the environment in which it is to act, a policy that has `check_against(run, env)`
        refuses one whose observations or actions are not those that it learned with.
        """
        policy = plugins.resolve("unilab_policy_loaders", self._name_in("algo"))(self.checkpoint)
        if env is not None and isinstance(policy, _CheckedPolicy):
            policy.check_against(self, env)
        return policy

    @property
    def task_name(self) -> str:
        """The task that it trained."""
        return self._name_in("task")

    @property
    def files(self) -> Folder:
        """For reading and writing in the run's folder."""
        return Folder(self.folder)

    @property
    def is_created(self) -> bool:
        """Whether the folder holds all that `create` writes."""
        return all((self.folder / name).exists() for name in (_CONFIG, task_files.MANIFEST))

    def own_paths(self) -> dict[str, str | None]:
        """The overrides that point the task at the run's own files, whose contents are checked."""
        return task_files.own_paths(self.files, self._migrations())

    def _stored(self, migrations: Sequence[Migration] | None) -> dict[str, Any]:
        path = self.files.path(_CONFIG)
        values = read_yaml(path)
        with located(str(path)):
            return migrate_config(values, migrations)

    def _migrations(self) -> Sequence[Migration]:
        return load_task(self._name_in("task")).config.migrations

    def _name_in(self, section: str) -> str:
        path = self.files.path(_CONFIG)
        try:
            return str(read_yaml(path)[section]["name"])
        except (KeyError, TypeError):
            raise UserError(f"{path} has no {section}.name, so it is not a run's config.") from None
