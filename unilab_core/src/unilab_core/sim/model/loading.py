"""Loading and copying MJCF and URDF models, with the asset files that they refer to."""

import hashlib
import os
import warnings
from itertools import product
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TypeAlias
from xml.etree import ElementTree
from xml.parsers import expat

import mujoco

from unilab_core.errors import UserError, printable
from unilab_core.files.paths import enclosing_task_files, require_inside, user_path, within_run

ModelSource: TypeAlias = Path | str | mujoco.MjSpec

_FOLDER_ATTRIBUTES = ("meshdir", "texturedir", "assetdir")
_NESTING_TAGS = ("include", "model")


class ModelWarning(UserWarning):
    """A warning that the simulation differs from a model's file, or that a change has no effect."""


def warn_about_model(message: str) -> None:
    warnings.warn(printable(message), ModelWarning, stacklevel=2)


def load_model(source: ModelSource, named_in: Path | None = None) -> mujoco.MjSpec:
    """Load an MJCF or URDF file, its text, or a copy of a spec, ready to attach to another spec.

    The result compiles inside a scene to the same numbers as it does alone. A file that lies in a
    run's `task_files`, or is `named_in` one that does, may only refer to files there.
    """
    file = model_file(source)
    owner = named_in or file
    if file and owner:
        _check_references(file, owner)
    try:
        if file:
            spec = mujoco.MjSpec.from_file(str(file))
        elif isinstance(source, str):
            spec = mujoco.MjSpec.from_string(source)
        else:
            assert isinstance(source, mujoco.MjSpec)
            spec = source.copy()
        # The compiler takes these settings only from the outermost model, so they are applied now.
        if spec.strippath:
            _strip_paths(spec)
        _locate_ros_meshes(spec, owner)
        if spec.compiler.discardvisual:
            spec.discard_visual()
        if spec.compiler.settotalmass > 0:
            _scale_to_total_mass(spec)
        if _length_range_settings(spec) != _length_range_settings(mujoco.MjSpec()):
            _bake_length_ranges(spec)
    except ValueError as error:
        bad_suffix = "could not find decoder" in str(error)
        hint = (
            "\nMuJoCo reads names that end in .xml or .urdf, in lower case." if bad_suffix else ""
        )
        raise UserError(f"cannot load its model: {error}{hint}") from error
    return spec


def model_file(source: ModelSource) -> Path | None:
    """Return the absolute path of a model given as a file, or None for text or a spec."""
    is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")
    if is_text or isinstance(source, mujoco.MjSpec):
        return None
    return user_path(source).absolute()


def copy_model(source: ModelSource, destination: Path) -> Path:
    """Write a model as the MJCF file `destination`, with every file that it reads beside it.

    Includes and attached models become part of that file. Returns `destination`.
    """
    spec = load_model(source)
    try:
        make_paths_absolute(spec, spec.compile())
        make_cube_paths_absolute(spec)
        spec.comment = ""
        root = ElementTree.fromstring(_exact_xml(spec))
    except (ValueError, mujoco.FatalError) as error:
        raise UserError(f"cannot copy the model {spec.modelname}: {error}") from error
    destination.parent.mkdir(parents=True, exist_ok=True)
    for compiler in root.iter("compiler"):
        compiler.attrib = {k: v for k, v in compiler.items() if k not in _FOLDER_ATTRIBUTES}
    for asset in root.iter():
        for attribute, file in list(asset.items()):
            if attribute.startswith("file"):
                content = spec.assets[file] if file in spec.assets else Path(file).read_bytes()
                # Files from different folders may share a name, so name each by its content.
                name = hashlib.sha256(content).hexdigest()[:16] + Path(file).suffix
                destination.with_name(name).write_bytes(content)
                asset.set(attribute, name)
    ElementTree.ElementTree(root).write(destination, encoding="utf-8")
    return destination


def make_paths_absolute(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Give each asset the full path at which `model`, compiled from `spec`, found it.

    Saving a spec as XML would otherwise lose the folders of the models attached to it.
    """
    kinds = (
        (spec.meshes, model.mesh_pathadr),
        (spec.textures, model.tex_pathadr),
        (spec.hfields, model.hfield_pathadr),
        (spec.skins, model.skin_pathadr),
    )
    paths = model.paths
    for assets, addresses in kinds:
        for asset, address in zip(assets, addresses, strict=True):
            if asset.file and asset.file not in spec.assets:
                found = Path(paths[address : paths.index(0, address)].decode()).absolute()
                asset.file = str(found) if found.is_file() else asset.file


def make_cube_paths_absolute(spec: mujoco.MjSpec) -> None:
    """Give six-file textures full paths. A compiled model does not record theirs."""
    for texture in spec.textures:
        folder = Path(spec.modelfiledir, texture.compiler.texturedir).absolute()
        for side, name in enumerate(texture.cubefiles):
            if name and (folder / name).is_file():
                texture.cubefiles[side] = str(folder / name)


def _exact_xml(spec: mujoco.MjSpec) -> str:
    spec.compiler.savecompiled = False
    try:
        return spec.to_xml()
    except mujoco.FatalError:
        # One file cannot hold an attached model's own compiler settings, only their results,
        # which MuJoCo writes to six digits.
        spec.compiler.savecompiled = spec.compiler.saveinertial = True
        root = ElementTree.fromstring(spec.to_xml())
        for compiler in root.iter("compiler"):
            compiler.attrib = {"angle": "radian"}
        return ElementTree.tostring(root, "unicode")


def resolve_address(
    address: str, folder: Path, meshdir: str = "", named_in: Path | None = None
) -> Path | None:
    """Return the file that a `package://` or `file://` address means for a model in `folder`.

    `package://NAME/REST` is REST in the nearest folder that has it, searching upwards from
    `meshdir` and then from `folder`. Failing that, it is the longest tail of NAME/REST in either of
    those two. If no such file exists, the first candidate is returned. A plain path gives None.

    If `named_in` lies in a run's `task_files`, a file outside them raises a `UserError`.
    """
    folders = [(folder / meshdir).absolute(), folder.absolute()]
    # MuJoCo may have reduced the address's two slashes to one.
    if address.startswith("file:/"):
        candidates = [folders[0] / address.removeprefix("file:").removeprefix("//")]
    elif address.startswith("package:/"):
        path = address.removeprefix("package:").replace("\\", "/").lstrip("/")
        candidates = _package_candidates(PurePosixPath(path).parts, folders)
    else:
        return None
    found = next(filter(Path.is_file, candidates), candidates[0])
    return within_run(found, named_in) if named_in else found


def _package_candidates(parts: tuple[str, ...], folders: list[Path]) -> list[Path]:
    """List the paths to try, in order. `parts` begins with the package's name."""
    upwards = [root for folder in folders for root in (folder, *folder.parents)]
    whole = [root.joinpath(*parts[1:]) for root in upwards]
    tails = [folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders]
    return whole + tails


def _strip_paths(spec: mujoco.MjSpec) -> None:
    """Apply `strippath`, except to files that can only be found with their folders."""
    in_meshdir = (*spec.meshes, *spec.hfields, *spec.skins)
    for folder, assets in ((spec.meshdir, in_meshdir), (spec.texturedir, spec.textures)):
        for asset in assets:
            name = PureWindowsPath(asset.file).name
            if name in spec.assets or Path(spec.modelfiledir, folder, name).is_file():
                asset.file = name
    spec.strippath = False


def _locate_ros_meshes(spec: mujoco.MjSpec, owner: Path | None) -> None:
    for mesh in spec.meshes:
        if mesh.file:
            mesh.name = mesh.name or Path(mesh.file).stem
        if mesh.file not in spec.assets:
            path = resolve_address(mesh.file, Path(spec.modelfiledir), spec.meshdir, owner)
            mesh.file = str(path) if path else mesh.file


def _scale_to_total_mass(spec: mujoco.MjSpec) -> None:
    """Apply `settotalmass` to every value from which the compiler derives a mass."""
    compiler = spec.compiler
    target, compiler.settotalmass = compiler.settotalmass, -1
    factor = target / max(_total_mass(spec), mujoco.mjMINVAL)
    compiler.boundmass *= factor
    compiler.boundinertia *= factor
    for geom in spec.geoms:
        geom.mass *= factor
        geom.density *= factor
    for body in spec.bodies:
        body.mass *= factor
        body.inertia *= factor
        body.fullinertia *= factor
    if abs((total := _total_mass(spec)) - target) > 1e-6 * target:
        warn_about_model(
            f"{spec.modelname} weighs {total:g} kg, not its settotalmass of {target:g}."
        )


def _total_mass(spec: mujoco.MjSpec) -> float:
    return float(spec.copy().compile().body_mass.sum())


def _length_range_settings(spec: mujoco.MjSpec) -> list[object]:
    settings = spec.compiler.LRopt
    return [getattr(settings, name) for name in dir(settings) if not name.startswith("_")]


def _bake_length_ranges(spec: mujoco.MjSpec) -> None:
    model = spec.copy().compile()
    for actuator, output in zip(spec.actuators, model.actuator_outadr, strict=True):
        actuator.lengthrange = model.actuator_lengthrange[output]


def _check_references(model: Path, owner: Path) -> None:
    """Refuse a run's model that refers to a file outside the run, before MuJoCo opens any.

    MuJoCo's search path depends on the kind of file and on the compiler's settings, so every place
    where it might look is checked.
    """
    root = enclosing_task_files(owner)
    if root is None:
        return
    documents: set[Path] = set()
    bases: set[Path] = set()
    names, nested, folders = set[str](), set[str](), {""}
    unread = {model}
    while unread:
        for document in unread:
            require_inside(document, root)
            documents.add(document)
            bases.add(document.parent)
            for tag, attribute, value in _xml_attributes(document):
                if attribute in _FOLDER_ATTRIBUTES:
                    folders.add(value)
                elif attribute.startswith("file"):
                    (nested if tag in _NESTING_TAGS else names).add(value)
        unread = _existing_files(bases, folders, nested) - documents
    for file in _existing_files(bases, folders, names):
        require_inside(file, root)


def _existing_files(bases: set[Path], folders: set[str], names: set[str]) -> set[Path]:
    found = set()
    for base, folder, name in product(bases, folders, names):
        folder, name = folder.replace("\\", "/"), name.replace("\\", "/")
        for tail in (name, Path(name).name):  # `strippath` leaves only the second
            path = base / folder / tail
            found |= {path, Path(os.path.normpath(path))}
    return {
        path.parent.resolve() / path.name
        for path in found
        if os.path.lexists(path) and not path.is_dir()
    }


def _xml_attributes(document: Path) -> list[tuple[str, str, str]]:
    """List (tag, attribute, value), parsing as MuJoCo does: without namespaces or entities."""
    found: list[tuple[str, str, str]] = []

    def collect(tag: str, attributes: dict[str, str]) -> None:
        found.extend((tag, *attribute) for attribute in attributes.items())

    def refuse_doctype(*_: object) -> None:
        raise expat.ExpatError("a DOCTYPE is not allowed")

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = collect, refuse_doctype
    try:
        parser.Parse(document.read_bytes(), True)
    except (OSError, expat.ExpatError) as error:
        raise UserError(f"cannot load {str(document)!r} from the run: {error}") from error
    return found
