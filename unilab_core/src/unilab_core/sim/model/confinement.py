"""Keeps a model that is stored in a run from reading any file outside that run."""

import os
from itertools import product
from pathlib import Path
from xml.parsers import expat

from unilab_core.errors import UserError
from unilab_core.runs.task_files import MANIFEST, TASK_FILES

FOLDER_ATTRIBUTES = ("meshdir", "texturedir", "assetdir")
_NESTING_TAGS = ("include", "model")


def within_run(file: Path, owner: Path) -> Path:
    """`file`, which `owner` names. If `owner` is in a run's `task_files`, `file` must be too."""
    home = _task_files_around(owner)
    if home is not None:
        _require_inside(file, home)
    return file


def check_references(model: Path, owner: Path) -> None:
    """Refuse a run's model that names an outside file, before MuJoCo opens any of them.

    Where MuJoCo looks for a name depends on the kind of file and on the compiler's settings, so
    every place where it might look is checked.
    """
    home = _task_files_around(owner)
    if home is None:
        return
    documents: set[Path] = set()
    bases: set[Path] = set()
    names, nested, folders = set[str](), set[str](), {""}
    unread = {model}
    while unread:
        for document in unread:
            _require_inside(document, home)
            documents.add(document)
            bases.add(document.parent)
            for tag, attribute, value in _attributes(document):
                if attribute in FOLDER_ATTRIBUTES:
                    folders.add(value)
                elif attribute.startswith("file"):
                    (nested if tag in _NESTING_TAGS else names).add(value)
        unread = _existing(bases, folders, nested) - documents
    for file in _existing(bases, folders, names):
        _require_inside(file, home)


def _task_files_around(path: Path) -> Path | None:
    """Judged by the path as it is written, since a link in the run may lead out of it."""
    path = Path(os.path.normpath(path.absolute()))
    for folder in (path, *path.parents):
        if folder.name == TASK_FILES and folder.with_name(MANIFEST).exists():
            return folder.parent.resolve() / folder.name
    return None


def _require_inside(file: Path, home: Path) -> None:
    # MuJoCo cancels `..` before it follows links, and the system after.
    for reading in (file, os.path.normpath(file)):
        if not Path(os.path.realpath(reading)).is_relative_to(home):
            raise UserError(f"{str(file)!r} leads outside {home}. A run reads only its own files.")


def _existing(bases: set[Path], folders: set[str], names: set[str]) -> set[Path]:
    found = set()
    for base, folder, name in product(bases, folders, names):
        folder, name = folder.replace("\\", "/"), name.replace("\\", "/")
        for tail in (name, Path(name).name):  # the second is what `strippath` leaves
            path = base / folder / tail
            found |= {path, Path(os.path.normpath(path))}
    return {path.parent.resolve() / path.name for path in found if _is_readable(path)}


def _is_readable(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_dir()


def _attributes(document: Path) -> list[tuple[str, str, str]]:
    """The tag, name and value of each, read as MuJoCo does: with no namespaces and no entities."""
    found: list[tuple[str, str, str]] = []

    def collect(tag: str, attributes: dict[str, str]) -> None:
        found.extend((tag, *attribute) for attribute in attributes.items())

    def refuse_doctype(*_: object) -> None:
        raise expat.ExpatError("a DOCTYPE is not allowed")

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = collect, refuse_doctype
    try:
        parser.Parse(document.read_bytes(), True)
    except (OSError, expat.ExpatError) as error:
        raise UserError(f"cannot load {str(document)!r} from the run: {error}") from error
    return found
