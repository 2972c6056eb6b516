"""Reads a rigid object from its URDF."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from unilab_chord.reference.assets import find_asset
from unilab_chord.reference.decomposition import convex_hulls
from unilab_chord.reference.model import RigidObject
from unilab_core import UserError
from unilab_core.errors import located

MAX_MESH_MEGABYTES = 200


def read_object(urdf: Path, mesh: Path, radius: float) -> RigidObject:
    """`mesh` stands in for the visual or collision shapes where the URDF has none."""
    with located(str(urdf)):
        try:
            links = ElementTree.parse(urdf).getroot().findall("link")
        except ElementTree.ParseError as error:
            raise UserError(f"not valid XML ({error}).") from error
        if len(links) != 1:
            raise UserError(f"a rigid object has one link, and this has {len(links)}.")
        mass, com, inertia = _read_inertial(links[0])
        visuals, collisions = (
            [_read_shape(element, urdf) for element in links[0].findall(kind)] or [load_mesh(mesh)]
            for kind in ("visual", "collision")
        )
    visual = trimesh.util.concatenate(visuals)
    hulls = tuple(hull for shape in collisions for hull in convex_hulls(shape))
    vertices, faces = np.array(visual.vertices), np.array(visual.faces)
    return RigidObject(mass, com, inertia, radius, vertices, faces, hulls)


def load_mesh(path: Path) -> trimesh.Trimesh:
    if path.stat().st_size > MAX_MESH_MEGABYTES * 1e6:
        raise UserError(f"the mesh {path} is over {MAX_MESH_MEGABYTES} MB; simplify it.")
    try:
        loaded = trimesh.load_mesh(path, skip_materials=True)
        # Rebuilt from positions alone, which joins the seams that textures and normals cut.
        mesh = trimesh.Trimesh(loaded.vertices.astype(np.float32), loaded.faces)
    except Exception as error:
        raise UserError(f"cannot read the mesh {path} ({error}).") from error
    if len(mesh.faces) < 4:
        raise UserError(f"the mesh {path} has no closed surface.")
    return mesh


def _numbers(parent: Element, tag: str, attribute: str, default: str | None = None) -> np.ndarray:
    element = parent.find(tag)
    text = default if element is None else element.get(attribute, default)
    count = len(default.split()) if default else 1
    try:
        values = np.array((text or "").split(), dtype=float).reshape(count)
        return np.asarray_chkfinite(values)
    except ValueError:
        raise UserError(
            f"<{tag}> needs {count} number(s) in `{attribute}`, not {text!r}."
        ) from None


def _origin(element: Element) -> tuple[np.ndarray, np.ndarray]:
    turn = Rotation.from_euler("xyz", _numbers(element, "origin", "rpy", "0 0 0"))
    return _numbers(element, "origin", "xyz", "0 0 0"), turn.as_matrix()


def _read_inertial(link: Element) -> tuple[float, np.ndarray, np.ndarray]:
    inertial = link.find("inertial")
    if inertial is None:
        raise UserError("the link needs an <inertial> with its mass and inertia.")
    mass = _numbers(inertial, "mass", "value").item()
    entries = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")
    tensor = np.array([_numbers(inertial, "inertia", name, "0") for name in entries]).reshape(3, 3)
    if mass <= 0 or np.linalg.eigvalsh(tensor)[0] <= 0:
        raise UserError("the mass and the principal inertias must be positive.")
    com, turn = _origin(inertial)
    return mass, com, turn @ tensor @ turn.T


def _read_shape(element: Element, urdf: Path) -> trimesh.Trimesh:
    def size(tag: str, attribute: str, default: str | None = None) -> np.ndarray:
        return _numbers(element, f"geometry/{tag}", attribute, default).squeeze()

    geometry = element.find("geometry/*")
    if geometry is None or geometry.tag not in ("mesh", "box", "cylinder", "sphere"):
        raise UserError(f"<{element.tag}> needs a mesh, box, cylinder or sphere.")
    if geometry.tag == "mesh":
        shape = load_mesh(find_asset(geometry.get("filename", ""), urdf))
        shape.apply_scale(size("mesh", "scale", "1 1 1"))
    elif geometry.tag == "box":
        shape = trimesh.creation.box(size("box", "size", "1 1 1"))
    elif geometry.tag == "cylinder":
        shape = trimesh.creation.cylinder(size("cylinder", "radius"), size("cylinder", "length"))
    else:
        shape = trimesh.creation.icosphere(radius=float(size("sphere", "radius")))
    offset, turn = _origin(element)
    return trimesh.Trimesh(shape.vertices @ turn.T + offset, shape.faces)
