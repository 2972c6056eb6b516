"""Opens a URDF with its visual shapes, which MuJoCo would leave out."""

from pathlib import Path
from xml.etree import ElementTree

import mujoco

from unilab_core import UserError
from unilab_viz.ground import FIRST_HIDDEN_GROUP

_MESH_FORMATS = (".stl", ".obj")


def with_visuals(path: Path) -> mujoco.MjSpec:
    """A link shows its collision shapes only if it has no visual one that MuJoCo can read."""
    try:
        robot = ElementTree.parse(path).getroot()
        for link in robot.findall("link"):
            for visual in link.findall("visual"):
                files = (mesh.get("filename", "").lower() for mesh in visual.iter("mesh"))
                if not all(file.endswith(_MESH_FORMATS) for file in files):
                    link.remove(visual)
        _child(_child(robot, "mujoco"), "compiler").set("discardvisual", "false")
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, "unicode"))
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"Cannot load {path}: {error}") from error
    spec.modelfiledir = str(path.absolute().parent)
    for body in spec.bodies:
        solid = [geom for geom in body.geoms if geom.contype]
        for geom in solid if len(solid) < len(body.geoms) else ():
            geom.group = FIRST_HIDDEN_GROUP
    return spec


def _child(parent: ElementTree.Element, tag: str) -> ElementTree.Element:
    found = parent.find(tag)
    return ElementTree.SubElement(parent, tag) if found is None else found
