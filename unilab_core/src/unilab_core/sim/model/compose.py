"""Joins entities' models into one MuJoCo model."""

from collections import Counter
from dataclasses import replace

import mujoco

from unilab_core.errors import UserError, located
from unilab_core.sim.model.assets import pin_cube_faces, pin_files
from unilab_core.sim.model.cfg import EntityCfg, SceneCfg, SimCfg
from unilab_core.sim.model.global_settings import share_global_settings
from unilab_core.sim.model.loading import file_of, load_model
from unilab_core.sim.model.notices import announce
from unilab_core.sim.model.options import read_option, stated_options, write_option
from unilab_core.sim.model.servos import add_servos
from unilab_core.sim.model.speed_limits import state_stall_efforts
from unilab_core.sim.model.variants import (
    VariantTable,
    asset_prefix,
    assets_of,
    make_room,
    require_alike,
)

_ASKS_TO_FUSE = mujoco.MjSpec.from_string(
    '<mujoco><compiler fusestatic="true"/></mujoco>'
).compiler.authored


Composed = tuple[mujoco.MjSpec, mujoco.MjModel]


def compose_with_variants(
    scene: SceneCfg, sim: SimCfg
) -> tuple[*Composed, dict[str, VariantTable]]:
    """As `compose`, with a table for each entity that has variants. The model has their first."""
    alone = {name: _each_alone(name, e, sim) for name, e in scene.entities.items() if e.variants}
    world, model = compose(scene, sim, alone)
    tables = {name: VariantTable.of(model, name, [m for _, m in alone[name]]) for name in alone}
    for table in tables.values():
        table.write(model, 0)
    return world, model, tables


def _each_alone(name: str, entity: EntityCfg, sim: SimCfg) -> list[Composed]:
    if not isinstance(entity.variants, list | tuple):
        raise UserError(f"{_label(name, entity)}: `variants` must be a list of models.")
    composed: list[Composed] = []
    for index, model in enumerate([entity.model, *entity.variants]):
        with located(f"variant {index} of entity {name!r}"):
            composed.append(compose(SceneCfg({name: replace(entity, model=model)}), sim))
            require_alike(composed[0][1], composed[-1][1])
    return composed


def compose(
    scene: SceneCfg, sim: SimCfg, variants: dict[str, list[Composed]] | None = None
) -> Composed:
    """Every element of the entity `robot` is named `robot/...` in the result."""
    world = mujoco.MjSpec()
    world.compiler.degree = False
    write_option(world.option, dict(sim))
    if sim.memory_kb is not None:
        world.memory = 1024 * sim.memory_kb
    children = {}
    for name, entity in scene.entities.items():
        with located(_label(name, entity)):
            if not name.isidentifier():
                raise UserError("names are made of letters, digits and underscores.")
            children[name] = child = _prepared(entity)
        _announce_replaced_options(name, child, world)
        _announce_unfused_bodies(name, child)
    for name, each in (variants or {}).items():
        make_room(children[name], [model for _, model in each])
        for index, composed in enumerate(each[1:], start=1):
            assets = assets_of(*composed)
            world.attach(assets, asset_prefix(index), frame=world.worldbody.add_frame())
    share_global_settings(world, list(children.values()))
    for name, entity in scene.entities.items():
        frame = world.worldbody.add_frame(pos=entity.pos, quat=entity.quat)
        try:
            world.attach(children[name], prefix=f"{name}/", frame=frame)
        except ValueError as error:
            raise UserError(f"{_label(name, entity)}: {error}") from error
    try:
        model = world.compile()
    except ValueError as error:
        culprits = [_label(n, e) for n, e in scene.entities.items() if f"'{n}/" in str(error)]
        where = f"{culprits[0]}: " if culprits else ""
        change = "Lower" if "could not allocate" in str(error).lower() else "Raise"
        hint = f"\n{change} env.sim.memory_kb." if "memory" in str(error) else ""
        raise UserError(f"The scene does not compile: {where}{error}{hint}") from error
    pin_files(world, model)
    return world, model


def _label(name: str, entity: EntityCfg) -> str:
    file = file_of(entity.model)
    return f"entity {name!r} ({file})" if file else f"entity {name!r}"


def _prepared(entity: EntityCfg) -> mujoco.MjSpec:
    spec = load_model(entity.model)
    pin_cube_faces(spec)
    # Parts are told apart by their entity's prefix, which only named ones receive. Unnamed
    # keyframes would all get the prefix alone as their name.
    kinds = {"body": spec.bodies, "joint": spec.joints, "geom": spec.geoms, "key": spec.keys}
    kinds |= {"site": spec.sites, "sensor": spec.sensors}
    for kind, parts in kinds.items():
        for index, part in enumerate(parts):
            part.name = part.name or f"unnamed_{kind}_{index}"
    if entity.floating:
        _set_free(spec)
    add_servos(spec, entity.servos)
    state_stall_efforts(spec, entity)
    _name_actuators(spec)
    return spec


def _name_actuators(spec: mujoco.MjSpec) -> None:
    """An unnamed one takes its target's name, unless that would not tell it from another."""
    wanted = Counter(actuator.name or actuator.target for actuator in spec.actuators)
    for index, actuator in enumerate(spec.actuators):
        if not actuator.name:
            is_distinct = actuator.target and wanted[actuator.target] == 1
            actuator.name = actuator.target if is_distinct else f"unnamed_actuator_{index}"


def _set_free(spec: mujoco.MjSpec) -> None:
    base = spec.worldbody.first_body()
    if base is None or base.joints:
        raise UserError("`floating` needs a first body that has no joint yet.")
    base.add_freejoint(name="floating_base")
    for key in spec.keys:
        if len(key.qpos):
            key.qpos = [*base.pos, *base.quat, *key.qpos]
        if len(key.qvel):
            key.qvel = [0] * 6 + list(key.qvel)


def _announce_replaced_options(name: str, child: mujoco.MjSpec, world: mujoco.MjSpec) -> None:
    used = read_option(world.option)
    changes = [
        f"{'the timestep dt' if setting == 'dt' else setting} is {used[setting]}, not {stated}"
        for setting, stated in stated_options(child).items()
        if stated != used[setting]
    ]
    if changes:
        announce(
            f"SimCfg replaces the <option> of entity {name!r}: {'; '.join(changes)}. "
            "SimCfg.from_model(model) has the model's own."
        )


def _announce_unfused_bodies(name: str, child: mujoco.MjSpec) -> None:
    """A URDF is fused by MuJoCo's default alone, and there its author's links are expected."""
    if child.compiler.fusestatic and child.compiler.authored & _ASKS_TO_FUSE:
        kept = [body.name for body in child.bodies[1:] if not body.joints and not body.mocap]
        if kept:
            announce(
                f"Entity {name!r} keeps the bodies that fusestatic would remove, so that they can "
                f"be named: {', '.join(kept)}. It moves the same."
            )
