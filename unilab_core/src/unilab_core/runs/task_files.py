"""A run's own copy of the files that its task reads, and `task_files.json`, which lists them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from unilab_core.config.migrations import Migration, latest_version, with_todays_keys
from unilab_core.config.models import Config, EnvCfg, TaskCfg
from unilab_core.cores import using_cores
from unilab_core.errors import UserError, located
from unilab_core.files.digests import file_sha256
from unilab_core.runs.folders import Folder

TASK_FILES, MANIFEST = "task_files", "task_files.json"
_UNFINISHED = f"{TASK_FILES}/.unilab-unfinished"
"""Marks the folder as ours while it is filled, which takes long enough for a kill to land."""


class _Manifest(Config):
    """Paths are relative to `TASK_FILES`."""

    version: Literal[1] = 1
    task_version: int = 1
    """That of `task_keys`. A resume rewrites the config in today's keys, but not this file."""
    task_keys: dict[str, str | None]
    sha256: dict[str, str]


def remove_unfinished(run: Folder) -> None:
    if not (run.root / TASK_FILES).is_symlink() and os.path.lexists(run.root / _UNFINISHED):
        run.remove(TASK_FILES)


def write_task_files(run: Folder, task: TaskCfg, env: EnvCfg) -> None:
    """It leaves nothing behind if it fails."""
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


def remove_task_files(run: Folder) -> None:
    """Remove those that the manifest lists, and the folders that this empties."""
    if not run.path(MANIFEST).exists():
        return
    home = Folder(run.path(TASK_FILES))
    for name in _read_manifest(run).sha256:
        home.remove(name)
    for folder, _, _ in os.walk(home.root, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()
    run.remove(MANIFEST)


def own_paths(run: Folder, migrations: Sequence[Migration]) -> dict[str, str | None]:
    """The overrides that point the run's task at the run's own files."""
    manifest, home = _read_manifest(run), Folder(run.path(TASK_FILES))
    for path in home.root.rglob("*"):
        home.path(path.relative_to(home.root))
    for name, digest in manifest.sha256.items():
        if not (path := home.path(name)).is_file() or file_sha256(path) != digest:
            raise UserError(f"{path} is missing or has changed since the run began.")
    keys = _todays_keys(run, manifest, migrations)
    return {f"task.{key}": name and str(home.path(name)) for key, name in keys.items()}


def require_every_key(run: Folder, task: TaskCfg) -> None:
    """A key that the manifest lacks would keep the path that was typed, outside the run."""
    manifest = _read_manifest(run)
    listed = _todays_keys(run, manifest, task.migrations)
    unlisted = [f"task.{key}" for key in task.bundled_keys() if key not in listed]
    if manifest.sha256 and not manifest.task_keys:
        # A task need not declare its keys, so take any that names a file.
        unlisted = unlisted or [f"task.{key}" for key in _naming_files(task, manifest)]
    if unlisted:
        raise UserError(
            f"{run.root / MANIFEST} does not say where the run keeps "
            f"{', '.join(unlisted)}, and a run reads nothing outside itself."
        )


def _todays_keys(
    run: Folder, manifest: _Manifest, migrations: Sequence[Migration]
) -> dict[str, str | None]:
    with located(str(run.root / MANIFEST)):
        return with_todays_keys(manifest.task_keys, manifest.task_version, migrations)


def _naming_files(task: TaskCfg, manifest: _Manifest) -> Iterator[str]:
    kept = {part for name in manifest.sha256 for part in Path(name).parts}
    for key, value in task:
        if key != "name" and isinstance(value, str | Path):
            path = Path(value)
            if path.name in kept or (len(path.parts) > 1 and os.path.lexists(path)):
                yield key


def _read_manifest(run: Folder) -> _Manifest:
    path = run.path(MANIFEST)
    try:
        return _Manifest.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise UserError(f"{path} is missing, damaged or from a later release.") from error
