"""Reads objects from URDF files and meshes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from unilab_chord.assets import find_asset
from unilab_chord.recordings.decomposition import convex_hulls
from unilab_chord.recordings.inertias import InertiaRules
from unilab_chord.recordings.mesh_sizes import refuse_too_many_faces
from unilab_chord.reference import DEFAULT_FRICTION, Hinge, RigidBody, quaternions
from unilab_core import UserError
from unilab_core.errors import located, notify

MAX_MESH_MEGABYTES, MAX_MESH_FACES, MAX_SIZE_METRES = 200, 2_000_000, 5.0
_MUJOCO_DENSITY = 1000.0


@dataclass(frozen=True)
class Shape:
    """A body's surface in its own frame, under the name that messages give it."""

    name: str
    vertices: np.ndarray
    faces: np.ndarray


@dataclass(frozen=True)
class Link:
    """A body as read. Its convex pieces, which are slow to find, are left for `solid`."""

    name: str
    mass: float
    com: np.ndarray
    inertia: np.ndarray
    visual: trimesh.Trimesh
    collisions: Sequence[trimesh.Trimesh]
    friction: float = DEFAULT_FRICTION

    def solid(self, radius: float | None = None) -> RigidBody:
        if radius is None:
            points = sample_surface(self.visual.vertices, self.visual.faces)[0]
            radius = float(np.linalg.norm(points - points.mean(0), axis=1).max())
        hulls = tuple(hull for shape in self.collisions for hull in convex_hulls(shape))
        vertices, faces = np.array(self.visual.vertices), np.array(self.visual.faces)
        return RigidBody(
            self.mass, self.com, self.inertia, radius, vertices, faces, hulls, self.friction
        )


def uniform_link(name: str, mass: float, *shapes: trimesh.Trimesh) -> Link:
    """Of even density. A surface with holes has no volume, so its convex hull stands in."""
    solid = trimesh.util.concatenate([s if s.is_volume else s.convex_hull for s in shapes])
    inertia = solid.moment_inertia * mass / solid.mass
    return Link(name, mass, solid.center_mass, inertia, trimesh.util.concatenate(shapes), shapes)


def sample_surface(
    vertices: np.ndarray, faces: np.ndarray, count: int = 20_000
) -> tuple[np.ndarray, np.ndarray]:
    """Seeded points on a mesh, and the normals that point into it."""
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    points, on_face = trimesh.sample.sample_surface(mesh, count, seed=0)[:2]
    return points, mesh.face_normals[on_face] * (1 if mesh.volume < 0 else -1)


def read_urdf(
    urdf: Path, meshes: Sequence[Path] = (), published_hinge: bool = False
) -> tuple[list[Link], Hinge | None]:
    """One link, or a parent and a child with their hinge.

    `meshes` stand in, link by link, for visual or collision shapes that the file lacks. A
    `published_hinge` has the published task's friction, whatever its `<dynamics>` say.
    """
    with located(str(urdf)):
        try:
            robot = ElementTree.parse(urdf).getroot()
        except ElementTree.ParseError as error:
            raise UserError(f"not valid XML ({error}).") from error
        links, joints = robot.findall("link"), robot.findall("joint")
        if (len(links), len(joints)) not in ((1, 0), (2, 1)):
            raise UserError(
                "an object is one link, or two links and a joint; "
                f"this has {len(links)} and {len(joints)}."
            )
        children = [child.get("link") for child in robot.findall("joint/child")]
        links.sort(key=lambda link: link.get("name") in children)
        hinge = _read_hinge(joints[0]) if joints else None
        if hinge and not published_hinge:
            hinge = _with_dynamics(hinge, joints[0], urdf)
        elif robot.find("joint/dynamics") is not None:
            notify(f"{urdf}: the task's own friction replaces the joint's <dynamics>.")
        mujoco = next(robot.iter("mujoco"), Element("mujoco"))
        read = [_read_link(link, urdf, mujoco, meshes[i : i + 1]) for i, link in enumerate(links)]
        return _with_total_mass(read, _compiler_number(mujoco, "settotalmass")), hinge


def _read_link(link: Element, urdf: Path, mujoco: Element, stand_in: Sequence[Path]) -> Link:
    """`mujoco` is the URDF's element of that name, which holds the compiler's settings."""
    name = link.get("name", "the link")
    meshdir = _compiler_text(mujoco, "meshdir") or _compiler_text(mujoco, "assetdir")
    visuals, collisions = (
        [_read_shape(element, urdf, meshdir) for element in link.findall(kind)]
        or list(map(load_mesh, stand_in))
        for kind in ("visual", "collision")
    )
    if not visuals and not collisions:
        raise UserError(f"{name} has no <visual> or <collision> shape.")
    visual = trimesh.util.concatenate(visuals or collisions)
    if (length := max(shape.extents.max() for shape in (visual, *collisions))) > MAX_SIZE_METRES:
        raise UserError(
            f"{name} is {length:.0f} m long. Is it in millimetres? A URDF is always in metres, "
            "so give its <mesh> a `scale`."
        )
    solids = collisions or visuals
    if _compiler_text(mujoco, "inertiafromgeom") == "true":
        volume = sum((shape if shape.is_volume else shape.convex_hull).volume for shape in solids)
        even = uniform_link(name, _MUJOCO_DENSITY * volume, *solids)
        mass, com, inertia = even.mass, even.com, even.inertia
        notify(f"{urdf}: by inertiafromgeom, the triangles of {name} make it {mass:.4g} kg.")
    else:
        mass, com, inertia = _read_inertial(link)
    rules = InertiaRules(
        _compiler_number(mujoco, "boundmass"),
        _compiler_number(mujoco, "boundinertia"),
        _compiler_text(mujoco, "balanceinertia") == "true",
    )
    mass, inertia = rules.applied(f"{name} of {urdf.name}", mass, inertia)
    return Link(name, mass, com, inertia, visual, solids)


def _with_total_mass(links: list[Link], total: float) -> list[Link]:
    if total <= 0:
        return links
    factor = total / sum(link.mass for link in links)
    return [replace(link, mass=factor * link.mass, inertia=factor * link.inertia) for link in links]


def _compiler_text(mujoco: Element, attribute: str) -> str:
    return next((compiler.get(attribute, "") for compiler in mujoco.iter("compiler")), "")


def _compiler_number(mujoco: Element, attribute: str) -> float:
    return float(_numbers(mujoco, "compiler", attribute, "0").item())


def _read_hinge(joint: Element) -> Hinge:
    kind, axis = joint.get("type"), _numbers(joint, "axis", "xyz", "1 0 0")
    if kind not in ("revolute", "continuous") or not axis.any():
        raise UserError("the joint must be revolute or continuous, about a non-zero axis.")
    limits = np.concatenate([_numbers(joint, "limit", end, "0") for end in ("lower", "upper")])
    pos, turn = _origin(joint)
    quat = quaternions(Rotation.from_matrix(turn))
    return Hinge(pos, quat, axis / np.linalg.norm(axis), limits * (kind == "revolute"))


def _with_dynamics(hinge: Hinge, joint: Element, urdf: Path) -> Hinge:
    if joint.find("dynamics") is None:
        notify(
            f"{urdf}: the joint has no <dynamics>, so it gets the default friction of "
            f"{hinge.friction:g} N·m, and no damping."
        )
        return hinge
    # By URDF's rules, an attribute that is left out is zero.
    friction, damping = (
        _numbers(joint, "dynamics", name, "0").item() for name in ("friction", "damping")
    )
    if min(friction, damping) < 0:
        raise UserError("the friction and the damping in <dynamics> must not be negative.")
    return replace(hinge, friction=friction, damping=damping)


def load_mesh(path: Path) -> trimesh.Trimesh:
    if path.stat().st_size > MAX_MESH_MEGABYTES * 1e6:
        raise UserError(f"the mesh {path} is over {MAX_MESH_MEGABYTES} MB; simplify it.")
    refuse_too_many_faces(path, MAX_MESH_FACES)
    try:
        loaded = trimesh.load_mesh(path, skip_materials=True)
        # Rebuilt from positions alone, which joins the seams that textures and normals cut.
        mesh = trimesh.Trimesh(loaded.vertices.astype(np.float32), loaded.faces)
    except Exception as error:
        raise UserError(f"cannot read the mesh {path} ({error}).") from error
    if len(mesh.faces) < 4:
        raise UserError(f"the mesh {path} has no closed surface.")
    if len(mesh.faces) > MAX_MESH_FACES:
        raise UserError(f"the mesh {path} has over {MAX_MESH_FACES:,} faces; simplify it.")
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
    com, turn = _origin(inertial)
    return mass, com, turn @ tensor @ turn.T


def _read_shape(element: Element, urdf: Path, meshdir: str) -> trimesh.Trimesh:
    def size(tag: str, attribute: str, default: str | None = None) -> np.ndarray:
        return _numbers(element, f"geometry/{tag}", attribute, default).squeeze()

    geometry = element.find("geometry/*")
    if geometry is None or geometry.tag not in ("mesh", "box", "cylinder", "sphere"):
        raise UserError(f"<{element.tag}> needs a mesh, box, cylinder or sphere.")
    if geometry.tag == "mesh":
        shape = load_mesh(find_asset(geometry.get("filename", ""), urdf, meshdir))
        shape.apply_scale(size("mesh", "scale", "1 1 1"))
    elif geometry.tag == "box":
        shape = trimesh.creation.box(size("box", "size", "1 1 1"))
    elif geometry.tag == "cylinder":
        shape = trimesh.creation.cylinder(size("cylinder", "radius"), size("cylinder", "length"))
    else:
        shape = trimesh.creation.icosphere(radius=float(size("sphere", "radius")))
    offset, turn = _origin(element)
    return trimesh.Trimesh(shape.vertices @ turn.T + offset, shape.faces)
