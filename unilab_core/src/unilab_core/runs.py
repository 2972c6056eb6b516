"""A run's folder: its config, its own copy of the task's files, and its checkpoints."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self, runtime_checkable

from pydantic import ValidationError

from unilab_core import plugins
from unilab_core.config.migrations import Migration, latest_version, migrate_config, migrate_keys
from unilab_core.config.models import Config, EnvCfg, Setup, TaskCfg
from unilab_core.config.parsing import Overrides, read_yaml
from unilab_core.errors import UserError, located, printable
from unilab_core.files.paths import MANIFEST, TASK_FILES, Folder, file_sha256, user_path
from unilab_core.hookspecs import Policy
from unilab_core.sim.cores import using_cores
from unilab_core.tasks import SetupT, load_task, validate

__all__ = ["Folder", "Run"]

_CONFIG = "config.yaml"
_WEIGHTS_HEADING = (
    "\n# The reward weights in force at the latest step, as keys that can change them:\n"
)
_WEIGHT_LINE = re.compile(
    r"^#   env\.rewards\.(.+)\.weight=(-?[\d.]+(?:e[-+]\d+)?)\n", re.MULTILINE
)
_UNFINISHED = f"{TASK_FILES}/.unilab-unfinished"
"""A marker that lets a later run remove the folder, if this one is killed while filling it."""


class _Manifest(Config):
    """The contents of `task_files.json`. Paths are relative to the `task_files` folder."""

    version: Literal[1] = 1
    task_version: int = 1
    """The version of `task_keys`. A resume migrates the config, but does not rewrite this file."""
    task_keys: dict[str, str | None]
    sha256: dict[str, str]


@runtime_checkable
class _CheckedPolicy(Protocol):
    def check_against(self, run: "Run", env: Any) -> None: ...


@dataclass(frozen=True)
class Run:
    """A run's folder and, if the user named one, a checkpoint in it."""

    folder: Path
    """The folder that holds the config, the task's files and the checkpoints."""
    chosen: Path | None = None
    """The chosen checkpoint's file, or None for the latest."""
    CHECKPOINTS: ClassVar[str] = "checkpoints"
    """The name of the folder that holds the checkpoints."""
    TASK_FILES: ClassVar[str] = TASK_FILES
    """The name of the folder that holds the run's own copy of the task's files."""
    MANIFEST: ClassVar[str] = MANIFEST
    """The name of the file that lists the task's files."""

    @classmethod
    def create(cls, folder: Path, setup: Setup[Any]) -> Self:
        """Write the config and the task's files into `folder`, without overwriting anything."""
        run, files = cls(folder), Folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(folder / _CONFIG) or any(files.path(Run.CHECKPOINTS).glob("*")):
            raise UserError(
                f"{folder} already holds a run, or a {_CONFIG} or {Run.CHECKPOINTS} of yours. "
                "Continue a run with --resume, or choose another --run-dir."
            )
        if not (folder / TASK_FILES).is_symlink() and os.path.lexists(folder / _UNFINISHED):
            files.remove(TASK_FILES)
        for name in (TASK_FILES, MANIFEST):
            if os.path.lexists(folder / name):
                raise cls.name_taken(folder / name)
        _write_task_files(files, setup.task, setup.env)
        try:
            (folder / Run.CHECKPOINTS).mkdir(exist_ok=True)
            run.write_config(setup)
        except BaseException:
            run.discard()
            raise
        return run

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Open a run from its folder, for the latest checkpoint, or from one checkpoint."""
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
        _remove_task_files(self.files)
        self.files.remove(_CONFIG)
        with suppress(OSError):
            (self.folder / Run.CHECKPOINTS).rmdir()

    def write_config(self, setup: Setup[Any]) -> None:
        """Replace the run's `config.yaml`."""
        self._write_config_text(setup.to_yaml(), self.reward_weights() if self.is_created else {})

    def note_reward_weights(self, weights: Mapping[str, float]) -> None:
        """End `config.yaml` with the reward weights in force, by term.

        They are comments, since a key would hold against the task's code and its curricula.
        """
        settings = _WEIGHT_LINE.sub("", self._config_text().replace(_WEIGHTS_HEADING, ""))
        self._write_config_text(settings, weights)

    def reward_weights(self) -> dict[str, float]:
        """Return what `note_reward_weights` last wrote, which is nothing in the oldest runs."""
        noted = self._config_text().partition(_WEIGHTS_HEADING)[2]
        return {name: float(weight) for name, weight in _WEIGHT_LINE.findall(noted)}

    def _config_text(self) -> str:
        return self.files.path(_CONFIG).read_text(encoding="utf-8", errors="surrogateescape")

    def _write_config_text(self, settings: str, weights: Mapping[str, float]) -> None:
        lines = [f"#   env.rewards.{printable(name)}.weight={weights[name]}\n" for name in weights]
        with self.files.write(_CONFIG) as stream:
            text = settings + (_WEIGHTS_HEADING + "".join(lines) if lines else "")
            stream.write(text.encode(errors="surrogateescape"))

    def written_setup(self, schema: type[SetupT], *overrides: Overrides) -> SetupT:
        """Return the run's migrated config, with paths as typed and `overrides` applied."""
        stored = self._stored(self._migrations())
        return validate(schema, self._name_in("task"), stored, *overrides)

    def written_section(self, name: str) -> Any:
        """Return the values of a section other than `task`, or None.

        The task need not be installed.
        """
        return self._stored(None).get(name)

    def setup(self, schema: type[SetupT], overrides: Overrides = ()) -> SetupT:
        """Return the run's config, pointed at the run's own files, with `overrides` applied."""
        own = self.own_paths()
        _require_bundled_keys(self.files, self.written_setup(Setup, own).task)
        return self.written_setup(schema, own, overrides)

    def checkpoint_path(self, environment_steps: int) -> Path:
        """Return the path for the checkpoint of that step."""
        return self.folder / Run.CHECKPOINTS / f"step_{environment_steps:012d}.pt"

    def checkpoints(self) -> list[Path]:
        """Return the checkpoints' paths, oldest first."""
        return self.files.matching(r"step_[0-9]{12}\.pt", Run.CHECKPOINTS)

    @property
    def checkpoint(self) -> Path:
        """The chosen checkpoint, or else the latest."""
        candidates = [self.chosen] if self.chosen else self.checkpoints()
        if not candidates:
            raise UserError(f"The run {self.folder} has no checkpoint yet.")
        self.files.path(candidates[-1].absolute())
        return candidates[-1]

    def load_policy(self, env: Any = None) -> Policy:
        """Load the checkpoint's deterministic policy, with whichever package trained it.

        If `env` is given and the policy has `check_against(run, env)`, that refuses an environment
        whose observations or actions differ from those in training.
        """
        policy = plugins.resolve("unilab_policy_loaders", self._name_in("algo"))(self.checkpoint)
        if env is not None and isinstance(policy, _CheckedPolicy):
            policy.check_against(self, env)
        return policy

    @property
    def task_name(self) -> str:
        """The name of the run's task."""
        return self._name_in("task")

    @property
    def files(self) -> Folder:
        """The run's folder, for confined reading and writing."""
        return Folder(self.folder)

    @property
    def is_created(self) -> bool:
        """Whether the folder holds all that `create` writes."""
        return all((self.folder / name).exists() for name in (_CONFIG, MANIFEST))

    def own_paths(self) -> dict[str, str | None]:
        """Return the overrides that point the task at the run's own files, after checking them."""
        manifest, home = _read_manifest(self.files), Folder(self.files.path(TASK_FILES))
        for path in home.root.rglob("*"):
            home.path(path.relative_to(home.root))  # raises for a link that leads outside
        for name, digest in manifest.sha256.items():
            if not (path := home.path(name)).is_file() or file_sha256(path) != digest:
                raise UserError(f"{path} is missing or has changed since the run began.")
        keys = _migrated_keys(self.files, manifest, self._migrations())
        return {f"task.{key}": name and str(home.path(name)) for key, name in keys.items()}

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


def _write_task_files(run: Folder, task: TaskCfg, env: EnvCfg) -> None:
    """Bundle the task's files and write their manifest. A failure leaves nothing behind."""
    home = run.path(TASK_FILES)
    home.mkdir()
    try:
        run.append(_UNFINISHED).close()
        with using_cores(env.threads):  # A task may plan or simulate to make its files.
            keys = task.bundle(home)
        run.remove(_UNFINISHED)
        files = sorted(path.relative_to(home) for path in home.rglob("*") if path.is_file())
        manifest = _Manifest(
            task_version=latest_version(task.migrations),
            task_keys={
                key: path.relative_to(home).as_posix() if path else None
                for key, path in keys.items()
            },
            sha256={name.as_posix(): file_sha256(Folder(home).path(name)) for name in files},
        )
        with run.write(MANIFEST) as stream:
            stream.write(manifest.model_dump_json(indent=2).encode())
    except BaseException:
        run.remove(TASK_FILES)
        raise


def _remove_task_files(run: Folder) -> None:
    """Remove the files that the manifest lists, and the folders that this empties."""
    if not run.path(MANIFEST).exists():
        return
    home = Folder(run.path(TASK_FILES))
    for name in _read_manifest(run).sha256:
        home.remove(name)
    for folder, _, _ in os.walk(home.root, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()
    run.remove(MANIFEST)


def _require_bundled_keys(run: Folder, task: TaskCfg) -> None:
    """Refuse a manifest that lacks a key, which would keep its typed path outside the run."""
    manifest = _read_manifest(run)
    listed = _migrated_keys(run, manifest, task.migrations)
    unlisted = [f"task.{key}" for key in task.bundled_keys() if key not in listed]
    if manifest.sha256 and not manifest.task_keys:
        # A task need not declare `bundled_keys`, so suspect any key that names a file.
        unlisted = unlisted or [f"task.{key}" for key in _keys_naming_files(task, manifest)]
    if unlisted:
        raise UserError(
            f"{run.root / MANIFEST} does not say where the run keeps "
            f"{', '.join(unlisted)}, and a run reads nothing outside itself."
        )


def _keys_naming_files(task: TaskCfg, manifest: _Manifest) -> Iterator[str]:
    stored_names = {part for name in manifest.sha256 for part in Path(name).parts}
    for key, value in task:
        if key != "name" and isinstance(value, str | Path):
            path = Path(value)
            if path.name in stored_names or (len(path.parts) > 1 and os.path.lexists(path)):
                yield key


def _migrated_keys(
    run: Folder, manifest: _Manifest, migrations: Sequence[Migration]
) -> dict[str, str | None]:
    with located(str(run.root / MANIFEST)):
        return migrate_keys(manifest.task_keys, manifest.task_version, migrations)


def _read_manifest(run: Folder) -> _Manifest:
    path = run.path(MANIFEST)
    try:
        return _Manifest.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise UserError(f"{path} is missing, damaged or from a later release.") from error
