"""From `task.reference` to a reference."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from unilab_chord.builtin import BUILT_INS
from unilab_chord.recordings.stored import read_stored
from unilab_chord.reference import Reference
from unilab_core import UserError
from unilab_core.errors import located
from unilab_core.files import user_path

_MOST_LISTED = 20


def load_reference(name: str, joints: tuple[str, ...], object_urdf: str | None = None) -> Reference:
    """The reference, with its fingers' angles in the order of `joints`."""
    path = None if name in BUILT_INS else find_reference(name)
    if path and path.suffix.lower() != ".npz":
        # Arrow is slow to import, and only recordings need it.
        from unilab_chord.recordings.recording import read_recording

        return read_recording(path, joints, user_path(object_urdf) if object_urdf else None)
    if object_urdf:
        raise UserError(f"task.object_urdf is for Parquet recordings; {name} holds its objects.")
    reference = read_stored(path) if path else BUILT_INS[name]()
    with located(name):
        return replace(reference, motion=reference.motion.with_joints(joints))


def find_reference(name: str, key: str = "task.reference") -> Path:
    """The file that `name` is, or the one recording below it."""
    path = user_path(name)
    if not path.exists():
        raise UserError(
            f"{key}={name} is not a file, a folder or a built-in. "
            f"Built-ins: {', '.join(BUILT_INS)}."
        )
    found = recordings_under(path) if path.is_dir() else [path]
    if len(found) == 1:
        return found[0]
    if not found:
        raise UserError(f"There is no Parquet file under {path}.")
    listed = "".join(f"\n  {path}" for path in found[:_MOST_LISTED])
    more = f"\n  and {len(found) - _MOST_LISTED} more" if len(found) > _MOST_LISTED else ""
    raise UserError(f"{path} holds {len(found)} recordings. Choose one:{listed}{more}")


def recordings_under(folder: Path) -> list[Path]:
    """Its Parquet files, but for those of datasets that rollouts were written to."""
    datasets = {info.parent.parent for info in folder.rglob("meta/info.json")}
    files = _of_kind(folder.rglob("*"), ".parquet")
    return [file for file in files if datasets.isdisjoint(file.parents)]


def references_in(folder: Path) -> list[Path]:
    return _of_kind(folder.glob("*"), ".npz")


def _of_kind(paths: Iterable[Path], suffix: str) -> list[Path]:
    named = (path for path in paths if path.suffix.lower() == suffix and path.name[0] != ".")
    return sorted(path for path in named if path.is_file())
