"""From `task.reference` to a reference."""

from pathlib import Path

from unilab_chord.reference.builtin import BUILT_INS
from unilab_chord.reference.model import Reference
from unilab_chord.reference.stored import read_reference
from unilab_core import UserError

_MOST_LISTED = 20


def load_reference(name: str) -> Reference:
    if name in BUILT_INS:
        return BUILT_INS[name]()
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(
            f"task.reference={name} is not a file, a folder or a built-in. "
            f"Built-ins: {', '.join(BUILT_INS)}."
        )
    if path.suffix == ".npz":
        return read_reference(path)
    # Arrow, USD and CoACD are slow to import, and only recordings need them.
    from unilab_chord.reference.recording import read_recording

    return read_recording(_only_recording(path) if path.is_dir() else path)


def _only_recording(folder: Path) -> Path:
    found = sorted(p for p in folder.rglob("*.parquet") if p.is_file() and p.name[0] != ".")
    if len(found) == 1:
        return found[0]
    if not found:
        raise UserError(f"There is no Parquet file under {folder}.")
    listed = "".join(f"\n  {path}" for path in found[:_MOST_LISTED])
    more = f"\n  and {len(found) - _MOST_LISTED} more" if len(found) > _MOST_LISTED else ""
    raise UserError(f"{folder} holds {len(found)} recordings. Choose one:{listed}{more}")
