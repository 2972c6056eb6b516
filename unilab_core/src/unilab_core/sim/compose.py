"""Joins entities' models into one MuJoCo model, and finds their parts by name."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import mujoco

from unilab_core.errors import UserError, located, unknown
from unilab_core.sim.cfg import EntityCfg, Names, SceneCfg, Servo, SimCfg


def compose(scene: SceneCfg, sim: SimCfg) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    """Every element of the entity `robot` is named `robot/...` in the result."""
    world = mujoco.MjSpec()
    world.compiler.degree = False
    option = world.option
    option.timestep, option.gravity, option.impratio = sim.dt, sim.gravity, sim.impratio
    option.iterations, option.ls_iterations = sim.iterations, sim.ls_iterations
    option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{sim.integrator.upper()}")
    option.cone = getattr(mujoco.mjtCone, f"mjCONE_{sim.cone.upper()}")
    if sim.memory_kb is not None:
        world.memory = 1024 * sim.memory_kb
    for name, entity in scene.entities.items():
        with located(f"entity {name!r}"):
            if not name.isidentifier():
                raise UserError("names are made of letters, digits and underscores.")
            child = _load(entity)
            child.option, child.memory = option, world.memory
            frame = world.worldbody.add_frame(pos=entity.pos, quat=entity.quat)
            world.attach(child, prefix=f"{name}/", frame=frame)
    try:
        return world, world.compile()
    except ValueError as error:
        hint = "\nRaise env.sim.memory_kb." if "memory" in str(error) else ""
        raise UserError(f"The scene does not compile: {error}{hint}") from error


def _load(entity: EntityCfg) -> mujoco.MjSpec:
    source = entity.model
    try:
        if isinstance(source, mujoco.MjSpec):
            spec = source.copy()
        elif isinstance(source, str) and source.lstrip().startswith("<"):
            spec = mujoco.MjSpec.from_string(source)
        else:
            spec = mujoco.MjSpec.from_file(str(Path(source).expanduser().absolute()))
    except ValueError as error:
        raise UserError(f"cannot load its model: {error}") from error
    # Parts are told apart by their entity's prefix, which only named ones receive.
    kinds = {"body": spec.bodies, "joint": spec.joints, "geom": spec.geoms}
    for kind, parts in kinds.items():
        for index, part in enumerate(parts):
            part.name = part.name or f"unnamed_{kind}_{index}"
    # Saving a composed scene as XML loses each model's own folders.
    for mesh in spec.meshes:
        if mesh.file and mesh.file not in spec.assets:
            mesh.name = mesh.name or Path(mesh.file).stem
            mesh.file = str(_mesh_path(Path(spec.modelfiledir, spec.meshdir).absolute(), mesh.file))
    if entity.floating:
        spec.worldbody.first_body().add_freejoint(name="floating_base")
    _add_servos(spec, entity.servos)
    return spec


def _mesh_path(folder: Path, written: str) -> Path:
    """A URDF's `package://NAME/` means the nearest folder that has the rest of the path."""
    if not written.startswith("package://"):
        return folder / written.removeprefix("file://")
    inside = written.removeprefix("package://").partition("/")[2]
    candidates = (home / inside for home in (folder, *folder.parents))
    return next(filter(Path.is_file, candidates), folder / inside)


def _add_servos(spec: mujoco.MjSpec, servos: Mapping[str, Servo]) -> None:
    scalar = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
    joints = {joint.name: 0 for joint in spec.joints if joint.type in scalar}
    chosen = {name: servos[key] for key in servos for name in match("joint", joints, key)}
    for name, servo in chosen.items():
        actuator = spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        if servo.kp:
            actuator.set_to_position(kp=servo.kp, kv=servo.kd)
        else:
            actuator.set_to_velocity(kv=servo.kd)
        if servo.effort_limit is not None:
            actuator.forcerange = [-servo.effort_limit, servo.effort_limit]


def parts_of(model: mujoco.MjModel, entity: str, kind: str) -> dict[str, int]:
    """Name to ID for an entity's parts of one kind: "body", "joint" or "geom"."""
    count = {"body": model.nbody, "joint": model.njnt, "geom": model.ngeom}[kind]
    names = (getattr(model, kind)(index).name for index in range(count))
    prefix = f"{entity}/"
    return {
        name.removeprefix(prefix): index
        for index, name in enumerate(names)
        if name.startswith(prefix)
    }


def match(kind: str, available: Mapping[str, int], names: Names) -> dict[str, int]:
    """The entries that `names` asks for, in the order it asks."""
    if names is None:
        return dict(available)
    chosen: dict[str, int] = {}
    for pattern in [names] if isinstance(names, str) else names:
        found = [name for name in available if name == pattern or fnmatchcase(name, pattern)]
        if not found:
            raise UserError(unknown(kind, pattern, available))
        chosen.update((name, available[name]) for name in found)
    return chosen
