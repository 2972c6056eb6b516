"""The files that a model reads: meshes, textures, height fields and skins."""

import hashlib
from pathlib import Path
from xml.etree import ElementTree

import mujoco

from unilab_core.errors import UserError
from unilab_core.sim.model.confinement import FOLDER_ATTRIBUTES
from unilab_core.sim.model.loading import Source, load_model


def pin_files(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Name each file by the full path at which `model`, compiled from `spec`, found it.

    Saving a spec as XML loses the folders of the models that were attached to it.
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


def pin_cube_faces(spec: mujoco.MjSpec) -> None:
    """As `pin_files`, for textures of six files, whose paths a compiled model does not keep."""
    for texture in spec.textures:
        folder = Path(spec.modelfiledir, texture.compiler.texturedir).absolute()
        for side, name in enumerate(texture.cubefiles):
            if name and (folder / name).is_file():
                texture.cubefiles[side] = str(folder / name)


def copy_model(source: Source, destination: Path) -> Path:
    """Write a model as the MJCF file `destination`, with every file that it reads beside it.

    Includes and attached models become part of that file. Returns `destination`.
    """
    spec = load_model(source)
    try:
        pin_files(spec, spec.compile())
        pin_cube_faces(spec)
        spec.comment = ""
        root = ElementTree.fromstring(_exact_xml(spec))
    except (ValueError, mujoco.FatalError) as error:
        raise UserError(f"cannot copy the model {spec.modelname}: {error}") from error
    destination.parent.mkdir(parents=True, exist_ok=True)
    for compiler in root.iter("compiler"):
        compiler.attrib = {k: v for k, v in compiler.items() if k not in FOLDER_ATTRIBUTES}
    for asset in root.iter():
        for attribute, file in list(asset.items()):
            if attribute.startswith("file"):
                content = spec.assets[file] if file in spec.assets else Path(file).read_bytes()
                # By content, since files from several folders may share a name.
                name = hashlib.sha256(content).hexdigest()[:16] + Path(file).suffix
                destination.with_name(name).write_bytes(content)
                asset.set(attribute, name)
    ElementTree.ElementTree(root).write(destination, encoding="utf-8")
    return destination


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
