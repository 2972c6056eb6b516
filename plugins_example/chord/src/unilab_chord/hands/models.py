"""Where a hand's model comes from: the anatomy table, or a folder of MJCF files."""

import shutil
from pathlib import Path

import mujoco

from unilab_chord.hands.anatomy import CONTACT_LINKS, JOINTS, SIDES
from unilab_chord.hands.generated import generate_hand
from unilab_core import UserError


def load_hand(side: str, folder: str | None) -> mujoco.MjSpec:
    """One hand with its palm fixed at the origin. Mesh paths are absolute."""
    if folder is None:
        return generate_hand(side)
    path = _find(side, Path(folder).expanduser())
    try:
        spec = mujoco.MjSpec.from_file(str(path))
    except ValueError as error:
        raise UserError(f"Cannot load {path}: {error}") from error
    present = {part.name for part in (*spec.bodies, *spec.joints)}
    missing = [name for name in (*CONTACT_LINKS, *JOINTS) if f"{side}_{name}" not in present]
    if missing:
        raise UserError(f"{path} is not a Sharpa Wave hand: it has no {side}_{missing[0]}.")
    for mesh in spec.meshes:
        if mesh.file:
            mesh.file = str((path.parent / spec.meshdir / mesh.file).absolute())
            if not Path(mesh.file).is_file():
                raise UserError(f"{path} needs the mesh {mesh.file}, which is missing.")
    spec.meshdir = ""
    return spec


def copy_hands(folder: str | None, destination: Path) -> None:
    """Write both hands, with the meshes that they use, as a folder that `load_hand` reads."""
    for side in SIDES:
        spec, home = load_hand(side, folder), (destination / side).absolute()
        home.mkdir(parents=True, exist_ok=True)
        for index, mesh in enumerate(spec.meshes):
            if mesh.file:
                source = Path(mesh.file)
                mesh.name, mesh.file = mesh.name or source.stem, f"{index}{source.suffix}"
                shutil.copyfile(source, home / mesh.file)
        spec.modelfiledir = f"{home}/"
        (home / _file_name(side)).write_text(spec.to_xml(), encoding="utf-8")


def _file_name(side: str) -> str:
    return f"{side}_sharpa_wave.xml"


def _find(side: str, folder: Path) -> Path:
    name = _file_name(side)
    found = [*folder.glob(name), *folder.glob(f"*/{name}")]
    if len(found) != 1:
        raise UserError(
            f"task.hand_model: {folder} must hold one {name}, directly or one folder down, "
            f"and holds {len(found)}."
        )
    return found[0]
