"""Reads a model, so that it compiles inside a scene to what it compiles to alone."""

from pathlib import Path

import mujoco

from unilab_core.errors import UserError
from unilab_core.sim.confinement import check_references, within_run
from unilab_core.sim.notices import announce

Source = Path | str | mujoco.MjSpec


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
        _locate_ros_meshes(spec, owner)
        # The compiler applies these two only to the outermost model.
        if spec.compiler.discardvisual:
            spec.discard_visual()
        if spec.compiler.settotalmass > 0:
            _scale_to_total_mass(spec)
    except ValueError as error:
        raise UserError(f"cannot load its model: {error}") from error
    return spec


def file_of(source: Source) -> Path | None:
    is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")
    if is_text or isinstance(source, mujoco.MjSpec):
        return None
    return Path(source).expanduser().absolute()


def _locate_ros_meshes(spec: mujoco.MjSpec, owner: Path | None) -> None:
    folder = Path(spec.modelfiledir, spec.meshdir).absolute()
    for mesh in spec.meshes:
        if mesh.file:
            mesh.name = mesh.name or Path(mesh.file).stem
        if mesh.file.startswith(("package://", "file://")) and not spec.strippath:
            path = _mesh_path(folder, mesh.file)
            mesh.file = str(within_run(path, owner) if owner else path)


def _mesh_path(folder: Path, written: str) -> Path:
    """A URDF's `package://NAME/` means the nearest folder that has the rest of the path."""
    if not written.startswith("package://"):
        return folder / written.removeprefix("file://")
    inside = written.removeprefix("package://").partition("/")[2]
    candidates = (home / inside for home in (folder, *folder.parents))
    return next(filter(Path.is_file, candidates), folder / inside)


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
