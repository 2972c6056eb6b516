"""Reads a model, so that it compiles inside a scene to what it compiles to alone."""

from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import mujoco

from unilab_core.errors import UserError
from unilab_core.files.paths import user_path
from unilab_core.sim.model.addresses import resolve_address
from unilab_core.sim.model.confinement import check_references
from unilab_core.sim.model.notices import announce

Source: TypeAlias = Path | str | mujoco.MjSpec


def load_model(source: Source, named_in: Path | None = None) -> mujoco.MjSpec:
    """An MJCF or URDF file, its text, or a copy of a spec, ready to be attached to another.

    A file that lies in a run's `task_files`, or is `named_in` one that does, may read only there.
    """
    file = file_of(source)
    owner = named_in or file
    if file and owner:
        check_references(file, owner)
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
            _state_length_ranges(spec)
    except ValueError as error:
        unread = "could not find decoder" in str(error)
        hint = "\nMuJoCo reads names that end in .xml or .urdf, in lower case." if unread else ""
        raise UserError(f"cannot load its model: {error}{hint}") from error
    return spec


def file_of(source: Source) -> Path | None:
    is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")
    if is_text or isinstance(source, mujoco.MjSpec):
        return None
    return user_path(source).absolute()


def _strip_paths(spec: mujoco.MjSpec) -> None:
    """A name that leads nowhere without its folders keeps them, to be looked for as written."""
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
    """Put `settotalmass` into everything from which the compiler derives a mass."""
    compiler = spec.compiler
    wanted, compiler.settotalmass = compiler.settotalmass, -1
    factor = wanted / max(_total_mass(spec), mujoco.mjMINVAL)
    compiler.boundmass *= factor
    compiler.boundinertia *= factor
    for geom in spec.geoms:
        geom.mass *= factor
        geom.density *= factor
    for body in spec.bodies:
        body.mass *= factor
        body.inertia *= factor
        body.fullinertia *= factor
    if abs((total := _total_mass(spec)) - wanted) > 1e-6 * wanted:
        announce(f"{spec.modelname} weighs {total:g} kg, not its settotalmass of {wanted:g}.")


def _total_mass(spec: mujoco.MjSpec) -> float:
    return float(spec.copy().compile().body_mass.sum())


def _length_range_settings(spec: mujoco.MjSpec) -> list[object]:
    settings = spec.compiler.LRopt
    return [getattr(settings, name) for name in dir(settings) if not name.startswith("_")]


def _state_length_ranges(spec: mujoco.MjSpec) -> None:
    model = spec.copy().compile()
    for actuator, output in zip(spec.actuators, model.actuator_outadr, strict=True):
        actuator.lengthrange = model.actuator_lengthrange[output]
