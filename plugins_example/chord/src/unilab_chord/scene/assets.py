"""Finds the meshes that a model or a recording names, often by another machine's paths."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import mujoco
import trimesh

from unilab_core import UserError
from unilab_core.sim import resolve_address, within_run

_NOT_READ_BY_MUJOCO = (".dae", ".glb", ".ply")


def find_asset(stored: str, owner: Path, meshdir: str = "") -> Path:
    """Return the file that the model or recording `owner` refers to as `stored`.

    An address such as `package://…` is resolved as for any model. A stale path is tried in the
    owner's `meshdir` and as it is. Then what follows its last `assets` is tried under the owner's
    nearest `assets` folder, and finally ever shorter tails of it under the `search_folders`.
    """
    addressed = resolve_address(stored, owner.parent, meshdir, named_in=owner)
    if addressed and addressed.is_file():
        return addressed
    written = PureWindowsPath(stored.split("://")[-1] if addressed else stored)
    parts = written.parts[1:] if written.anchor else written.parts
    in_meshdir = (written.as_posix(), written.name) if meshdir else ()
    candidates = [owner.parent / meshdir / name for name in in_meshdir]
    candidates.append(owner.parent / written.as_posix())
    roots = [folder for folder in owner.parents if folder.name == "assets"]
    if roots and "assets" in parts:
        after_last_assets = len(parts) - parts[::-1].index("assets")
        candidates.append(roots[0].joinpath(*parts[after_last_assets:]))
    for start in range(len(parts)):
        candidates += [folder.joinpath(*parts[start:]) for folder in search_folders(owner)]
    found = next(filter(Path.is_file, candidates), None)
    if found is None:
        raise UserError(f"cannot find {stored}. Put {written.name} in {owner.parent}.")
    return found


def search_folders(owner: Path) -> list[Path]:
    """Return a file's folder and, under `DATASET/STAGE/sequence_id=…/`, the data set's too."""
    sequences = [folder for folder in owner.parents if folder.name.startswith("sequence_id=")]
    return [owner.parent, *(folder.parent.parent for folder in sequences[:1])]


def resolve_meshes(robot: mujoco.MjSpec, path: Path, named_in: Path) -> None:
    """Point the model that was read from `path` to its meshes."""
    compiler = robot.compiler
    for mesh in robot.meshes:
        # Only MuJoCo can find the meshes of an attached model, which has its own compiler.
        if mesh.file and mesh.compiler is compiler:
            beside = path.parent / robot.meshdir / mesh.file
            found = beside if beside.is_file() else find_asset(mesh.file, path)
            mesh.file = str(within_run(found, named_in))
            if found.suffix.lower() in _NOT_READ_BY_MUJOCO:
                _read_with_trimesh(mesh)


def _read_with_trimesh(mesh: mujoco.MjsMesh) -> None:
    try:
        shape = trimesh.load_mesh(mesh.file)
    except Exception as error:
        raise UserError(f"cannot read {mesh.file}: {error}") from error
    mesh.file, mesh.content_type = "", ""
    mesh.uservert, mesh.userface = shape.vertices.ravel(), shape.faces.ravel()


def urdf_meshes(file: Path) -> list[Path]:
    """Return the meshes that a URDF names. Any other kind of file has none."""
    if not is_urdf(file):
        return []
    robot = ElementTree.parse(file)
    meshdir = next((part.get("meshdir", "") for part in robot.iter("compiler")), "")
    return [find_asset(mesh.get("filename", ""), file, meshdir) for mesh in robot.iter("mesh")]


def is_urdf(file: Path) -> bool:
    return file.suffix.lower() == ".urdf"
