"""Counts a mesh file's triangles without building the mesh, which takes seconds a million."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from unilab_core import UserError

_STL_HEADER, _STL_TRIANGLE = 84, 50
_GLTF_TRIANGLES = 4


def refuse_too_many_faces(path: Path, most: int) -> None:
    """A file that cannot be counted passes, and is left to the mesh's reader."""
    faces, count = 0, _COUNTERS.get(path.suffix.lower())
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        faces = count(path.read_bytes()) if count else 0
    if faces > most:
        raise UserError(f"the mesh {path} has over {most:,} faces ({faces:,}); simplify it.")


def _in_obj(contents: bytes) -> int:
    polygons = re.finditer(rb"\n[ \t]*f[ \t]([^\n#]*)", contents)
    return sum(len(corners[1].split()) - 2 for corners in polygons)


def _in_stl(contents: bytes) -> int:
    stated = int.from_bytes(contents[_STL_HEADER - 4 : _STL_HEADER], "little")
    is_binary = len(contents) == _STL_HEADER + _STL_TRIANGLE * stated
    return stated if is_binary else contents.count(b"endfacet")


def _in_ply(contents: bytes) -> int:
    header = contents[: contents.index(b"end_header")]
    return int(re.findall(rb"element\s+face\s+(\d+)", header)[0])


def _in_off(contents: bytes) -> int:
    return int(re.findall(rb"OFF\s+(?:#.*\s+)*\d+\s+(\d+)", contents[:4096])[0])


def _in_glb(contents: bytes) -> int:
    length = int.from_bytes(contents[12:16], "little")
    return _in_gltf(contents[20 : 20 + length])


def _in_gltf(contents: bytes) -> int:
    """A mesh counts once for each node that shows it."""
    scene, corners = json.loads(contents), 0
    for mesh in (scene["meshes"][node["mesh"]] for node in scene["nodes"] if "mesh" in node):
        for part in mesh["primitives"]:
            if part.get("mode", _GLTF_TRIANGLES) == _GLTF_TRIANGLES:
                accessor = part.get("indices", part["attributes"]["POSITION"])
                corners += scene["accessors"][accessor]["count"]
    return corners // 3


_COUNTERS: dict[str, Callable[[bytes], int]] = {
    ".obj": _in_obj,
    ".stl": _in_stl,
    ".ply": _in_ply,
    ".off": _in_off,
    ".glb": _in_glb,
    ".gltf": _in_gltf,
}
