"""Finds the files that go with a recording, whose stored paths are usually another machine's."""

from pathlib import Path, PureWindowsPath
from urllib.parse import unquote
from xml.etree import ElementTree

import mujoco
import trimesh

from unilab_core import UserError
from unilab_core.sim import resolve_address, within_run

_NOT_READ_BY_MUJOCO = (".dae", ".glb", ".ply")


def find_asset(stored: str, owner: Path, meshdir: str = "") -> Path:
    """The file that `owner` calls `stored`.

    An address means what it does to any model. A stale path or address is tried in the owner's
    `meshdir` and as it is, then what follows its last `assets` under the owner's nearest `assets`
    folder, then ever shorter tails of it under the owner's data set.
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
        candidates += [folder.joinpath(*parts[start:]) for folder in _homes(owner)]
    found = next((candidate for candidate in candidates if candidate.is_file()), None)
    if found is None:
        raise UserError(f"cannot find {stored}. Put {written.name} in {owner.parent}.")
    return found


def find_meshes(robot: mujoco.MjSpec, path: Path, named_in: Path) -> None:
    """Point the model at `path` to its meshes. Those of an attached model only MuJoCo can find."""
    compiler = robot.compiler
    for mesh in robot.meshes:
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


def meshes_named_in(file: Path) -> list[Path]:
    """Those of a URDF. Any other file has none."""
    if file.suffix.lower() != ".urdf":
        return []
    robot = ElementTree.parse(file)
    meshdir = next((part.get("meshdir", "") for part in robot.iter("compiler")), "")
    return [find_asset(mesh.get("filename", ""), file, meshdir) for mesh in robot.iter("mesh")]


def find_support_file(recording: Path) -> Path | None:
    partitions = dict(unquote(part).partition("=")[::2] for part in recording.parent.parts)
    sequence = partitions.get("sequence_id", recording.stem)
    robot = partitions.get("robot_name", "sharpa_wave")
    candidates = (
        folder / inside / name
        for name in (f"{sequence}_{robot}_support.usda", f"{sequence}_support.usda")
        for folder in _homes(recording)
        for inside in ("reconstructed_stage", "")
    )
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def find_articulated_urdf(recording: Path, object_name: str) -> Path:
    candidates = [recording.parent / f"{object_name}.urdf"]
    for home in _homes(recording)[1:]:
        urdfs = home / "object_assets" / "urdfs"
        candidates += [
            urdfs / home.name / f"{object_name}.urdf",
            urdfs / "arctic" / f"{object_name}_art.urdf",
        ]
    found = next((candidate for candidate in candidates if candidate.is_file()), None)
    if found is None:
        raise UserError(
            "column object_urdf_paths is empty, which means an articulated object, and there is "
            f"no {' or '.join(map(str, candidates))}. Name the file with task.object_urdf."
        )
    return found


def _homes(owner: Path) -> list[Path]:
    """The owner's folder and, for `DATASET/STAGE/sequence_id=…/robot_name=…/`, the data set's."""
    sequences = [folder for folder in owner.parents if folder.name.startswith("sequence_id=")]
    return [owner.parent, *(folder.parent.parent for folder in sequences[:1])]
