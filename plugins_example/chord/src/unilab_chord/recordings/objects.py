"""Reads objects from URDF files and meshes, each with its own mass and friction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from unilab_chord.recordings.arrays import Finding
from unilab_chord.recordings.meshes import convex_hulls, load_mesh, sample_surface
from unilab_chord.scene.assets import find_asset, is_urdf
from unilab_chord.scene.geometry import as_quat
from unilab_chord.scene.reference import DEFAULT_FRICTION, MAX_BODIES, Hinge, RigidBody
from unilab_core import UserError
from unilab_core.errors import located, notify

MAX_OBJECT_SIZE = 5.0
"""The length of the longest object that is accepted, in metres."""
_MUJOCO_DENSITY = 1000.0
PerObject = float | Sequence[float | None] | None
"""A value for all objects, or one for each, with None where an object has none."""

_AIR_DENSITY, _OSMIUM_DENSITY = 1.2, 22_600.0
"""No solid object has a density outside this range, in kg/m³."""
_MAX_FRICTION = 10.0


@dataclass(frozen=True)
class ObjectLink:
    """A body as it was read, before its slow decomposition into convex pieces."""

    name: str
    mass: float
    com: np.ndarray
    inertia: np.ndarray
    visual: trimesh.Trimesh
    collisions: Sequence[trimesh.Trimesh]
    friction: float = DEFAULT_FRICTION

    def to_rigid_body(self, radius: float | None = None) -> RigidBody:
        if radius is None:
            points = sample_surface(self.visual.vertices, self.visual.faces)[0]
            radius = float(np.linalg.norm(points - points.mean(0), axis=1).max())
        hulls = tuple(hull for shape in self.collisions for hull in convex_hulls(shape))
        vertices, faces = np.array(self.visual.vertices), np.array(self.visual.faces)
        return RigidBody(
            self.mass, self.com, self.inertia, radius, vertices, faces, hulls, self.friction
        )


def uniform_link(name: str, mass: float, *shapes: trimesh.Trimesh) -> ObjectLink:
    """Make a link of uniform density. An open mesh has no volume, so its hull stands in."""
    solid = trimesh.util.concatenate([s if s.is_volume else s.convex_hull for s in shapes])
    inertia = solid.moment_inertia * mass / solid.mass
    return ObjectLink(
        name, mass, solid.center_mass, inertia, trimesh.util.concatenate(shapes), shapes
    )


def read_urdf(
    urdf: Path, meshes: Sequence[Path] = (), published_hinge: bool = False
) -> tuple[list[ObjectLink], Hinge | None]:
    """Return a URDF's one link, or its parent and its child with their hinge.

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


def _read_link(
    link: Element, urdf: Path, mujoco: Element, fallback_meshes: Sequence[Path]
) -> ObjectLink:
    """Read a link. `mujoco` is the URDF's element that holds the compiler's settings."""
    name = link.get("name", "the link")
    meshdir = _compiler_text(mujoco, "meshdir") or _compiler_text(mujoco, "assetdir")
    visuals, collisions = (
        [_read_shape(element, urdf, meshdir) for element in link.findall(kind)]
        or list(map(load_mesh, fallback_meshes))
        for kind in ("visual", "collision")
    )
    if not visuals and not collisions:
        raise UserError(f"{name} has no <visual> or <collision> shape.")
    visual = trimesh.util.concatenate(visuals or collisions)
    if (length := max(shape.extents.max() for shape in (visual, *collisions))) > MAX_OBJECT_SIZE:
        raise UserError(
            f"{name} is {length:.0f} m long. Is it in millimetres? A URDF is always in metres, "
            "so give its <mesh> a `scale`."
        )
    solids = collisions or visuals
    if _compiler_text(mujoco, "inertiafromgeom") == "true":
        volume = sum((shape if shape.is_volume else shape.convex_hull).volume for shape in solids)
        uniform = uniform_link(name, _MUJOCO_DENSITY * volume, *solids)
        mass, com, inertia = uniform.mass, uniform.com, uniform.inertia
        notify(f"{urdf}: by inertiafromgeom, the triangles of {name} make it {mass:.4g} kg.")
    else:
        mass, com, inertia = _read_inertial(link)
    mass, inertia = _bound_inertia(mujoco, f"{name} of {urdf.name}", mass, inertia)
    return ObjectLink(name, mass, com, inertia, visual, solids)


def _bound_inertia(
    mujoco: Element, name: str, mass: float, inertia: np.ndarray
) -> tuple[float, np.ndarray]:
    """Apply the compiler's bounds as MuJoCo does, and repair an inertia that it would refuse."""
    stated, axes = np.linalg.eigh(inertia)
    mass = max(mass, _compiler_number(mujoco, "boundmass"))
    moments = np.maximum(stated, _compiler_number(mujoco, "boundinertia"))
    if mass <= 0 or moments[0] <= 0:
        raise UserError(f"{name}: the mass and the principal inertias must be positive.")
    if moments[2] > moments[0] + moments[1]:
        if _compiler_text(mujoco, "balanceinertia") == "true":
            moments[:] = moments.mean()
        else:
            moments[2] = (moments[0] + moments[1]) * (1 - 1e-6)
            notify(
                f"{name}: no body has a principal inertia above the sum of the other "
                f"two, so {stated[2]:.4g} kg·m² is lowered to {moments[2]:.4g}."
            )
    return mass, inertia if (moments == stated).all() else axes * moments @ axes.T


def _with_total_mass(links: list[ObjectLink], total: float) -> list[ObjectLink]:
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
    quat = as_quat(Rotation.from_matrix(turn))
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


@dataclass(frozen=True)
class ObjectOptions:
    """An object's mesh or URDF file, with the user's values for it, or None where unstated."""

    file: Path
    mass: float | None
    """The mass in kg. It is None for a URDF, which has its own."""
    friction: float | None

    @property
    def lacks_mass(self) -> bool:
        return self.mass is None and not is_urdf(self.file)


def object_options(
    files: Sequence[Path], mass: PerObject, friction: PerObject
) -> list[ObjectOptions]:
    """Pair each file with its values, and give notice of any that is shared or unused."""
    if not 1 <= len(files) <= MAX_BODIES:
        raise UserError(f"Give 1 to {MAX_BODIES} objects, not {len(files)}.")
    masses, frictions = _per_object("mass", mass, files), _per_object("friction", friction, files)
    if (highest := max(value or 0 for value in frictions)) > _MAX_FRICTION:
        raise UserError(
            f"friction is a coefficient of at most {_MAX_FRICTION:g}, such as 0.5, not {highest:g}."
        )
    meshes = sum(not is_urdf(file) for file in files)
    if _is_shared(mass) and meshes and len(files) > 1:
        which = f"each of the {meshes} meshes" if meshes > 1 else "the mesh, and not for a URDF"
        notify(f"One mass was given, so {max(filter(None, masses)):g} kg is used for {which}.")
    else:
        for file, value in zip(files, masses, strict=True):
            if is_urdf(file) and value is not None:
                notify(f"--mass is not used for {file}, since a URDF has its own.")
    if _is_shared(friction) and len(files) > 1:
        notify(
            f"One friction was given, so {highest:g} is used for each of the {len(files)} objects."
        )
    return [
        ObjectOptions(file, None if is_urdf(file) else kg, mu)
        for file, kg, mu in zip(files, masses, frictions, strict=True)
    ]


def _is_shared(given: PerObject) -> bool:
    return given is not None and np.ndim(np.array(given, object)) == 0


def _per_object(name: str, given: PerObject, files: Sequence[Path]) -> list[float | None]:
    array = np.array(given, object)
    values = list(array) if array.ndim else [given] * len(files)
    if len(values) != len(files):
        raise UserError(
            f"{name} has {len(values)} value(s) for {len(files)} object(s). Give one for each, in "
            "their order. To skip an object, leave its place empty in clips.csv, or None in Python."
        )
    return [None if value is None else _positive(name, value) for value in values]


def _positive(name: str, value: object) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 < value < math.inf:
        raise UserError(f"{name} must be a positive number, not {value}.")
    return float(value)


def read_objects(
    objects: Sequence[ObjectOptions], scale: float
) -> tuple[list[ObjectLink], Hinge | None]:
    """Read the files, with meshes multiplied by `scale` to be in metres.

    A mesh that lacks a mass is read at 1 kg, so that its shape can still be checked.
    """
    links, hinge = [], None
    for given in objects:
        if not given.file.is_file():
            raise UserError(f"There is no mesh or URDF at {given.file}.")
        if is_urdf(given.file):
            some, hinge = read_urdf(given.file)
        else:
            mesh = load_mesh(given.file).apply_scale(scale)
            some = [uniform_link(str(given.file), given.mass or 1.0, mesh)]
        if hinge and len(objects) > 1:
            raise UserError(f"{given.file} is articulated, so it must be the only object.")
        links += [replace(link, friction=given.friction or DEFAULT_FRICTION) for link in some]
    return links, hinge


def check_masses(
    objects: Sequence[ObjectOptions], links: Sequence[ObjectLink]
) -> Iterator[Finding]:
    """Refuse the mass of a mesh if no material would give it."""
    for given, link in zip(objects, links, strict=False):  # Only a lone URDF has two links.
        if given.mass is None:
            continue
        mesh = link.visual
        solid = mesh.volume if mesh.is_volume else mesh.convex_hull.volume
        # A mesh's walls may be thinner than the real ones, so its hull has to be too small as well.
        if given.mass > _OSMIUM_DENSITY * max(solid, mesh.convex_hull.volume):
            verdict = f"denser than any metal. If that is grams, pass --mass {given.mass / 1000:g}"
        elif given.mass < _AIR_DENSITY * solid:
            verdict = "lighter than air. --mass is in kg"
        else:
            continue
        size = " × ".join(f"{100 * extent:.3g}" for extent in mesh.extents)
        message = f"{given.file} is {size} cm, so at {given.mass:g} kg it is {verdict}."
        yield Finding(message, fatal=True)
