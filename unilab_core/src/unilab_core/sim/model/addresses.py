"""Finds the file that a URDF names by a `package://` or `file://` address."""

from pathlib import Path, PurePosixPath

from unilab_core.sim.model.confinement import within_run


def resolve_address(
    address: str, folder: Path, meshdir: str = "", named_in: Path | None = None
) -> Path | None:
    """The file that a `package://` or `file://` address means to a model in `folder`.

    `package://NAME/REST` is REST in the nearest folder that has it, from `meshdir` upwards and then
    from `folder` upwards. Failing that, it is the longest tail of NAME/REST in either of those two.
    If no such file exists, the result is where it was first looked for. A plain path gives None.

    If `named_in` lies in a run's `task_files`, a file outside them is refused with a `UserError`.
    """
    folders = [(folder / meshdir).absolute(), folder.absolute()]
    # MuJoCo may have reduced the address's two slashes to one.
    if address.startswith("file:/"):
        candidates = [folders[0] / address.removeprefix("file:").removeprefix("//")]
    elif address.startswith("package:/"):
        path = address.removeprefix("package:").replace("\\", "/").lstrip("/")
        candidates = _in_package(PurePosixPath(path).parts, folders)
    else:
        return None
    found = next(filter(Path.is_file, candidates), candidates[0])
    return within_run(found, named_in) if named_in else found


def _in_package(parts: tuple[str, ...], folders: list[Path]) -> list[Path]:
    """Where to look, in order. `parts` begins with the package's name."""
    upwards = [home for folder in folders for home in (folder, *folder.parents)]
    whole = [home.joinpath(*parts[1:]) for home in upwards]
    tails = [folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders]
    return whole + tails
