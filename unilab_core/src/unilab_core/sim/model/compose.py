"""Composing the entities' models into one MuJoCo model."""

from collections import Counter
from dataclasses import replace

import mujoco
import numpy as np

from unilab_core.errors import UserError, located
from unilab_core.sim.model.actuators import add_servos, set_stall_efforts
from unilab_core.sim.model.cfg import (
    EntityCfg,
    SceneCfg,
    SimCfg,
    authored_options,
    read_option,
    write_option,
)
from unilab_core.sim.model.loading import (
    load_model,
    make_cube_paths_absolute,
    make_paths_absolute,
    model_file,
    warn_about_model,
)
from unilab_core.sim.model.variants import (
    VariantTable,
    add_spare_geoms,
    asset_prefix,
    check_same_structure,
    strip_to_assets,
)

Composed = tuple[mujoco.MjSpec, mujoco.MjModel]

_AUTHORED_FUSESTATIC = mujoco.MjSpec.from_string(
    '<mujoco><compiler fusestatic="true"/></mujoco>'
).compiler.authored

_USER_DATA = {
    "nuser_body": "bodies",
    "nuser_jnt": "joints",
    "nuser_geom": "geoms",
    "nuser_site": "sites",
    "nuser_cam": "cameras",
    "nuser_tendon": "tendons",
    "nuser_actuator": "actuators",
    "nuser_sensor": "sensors",
}
_SIZES = ("nkey", "nuserdata", *_USER_DATA)
_CAPACITIES = ("memory", "nstack", "njmax", "nconmax", "nemax")
_STATISTICS = ("meaninertia", "meanmass", "meansize", "extent", "center")
_VISUAL_PARTS = [name for name in dir(mujoco.MjsAuthored) if name.startswith("visual_")]


def compose_with_variants(
    scene: SceneCfg, sim: SimCfg
) -> tuple[*Composed, dict[str, VariantTable]]:
    """Compose the scene, with a table for each entity that has variants.

    The compiled model holds the first variant of each.
    """
    alone = {
        name: _compile_variants(name, e, sim) for name, e in scene.entities.items() if e.variants
    }
    parent, model = compose(scene, sim, alone)
    tables = {name: VariantTable.build(model, name, [m for _, m in alone[name]]) for name in alone}
    for table in tables.values():
        table.write(model, 0)
    return parent, model, tables


def compose(
    scene: SceneCfg, sim: SimCfg, variants: dict[str, list[Composed]] | None = None
) -> Composed:
    """Attach all entities to one spec and compile it. Parts are named `entity/part`."""
    parent = mujoco.MjSpec()
    parent.compiler.degree = False
    write_option(parent.option, dict(sim))
    if sim.memory_kb is not None:
        parent.memory = 1024 * sim.memory_kb
    children = {}
    for name, entity in scene.entities.items():
        with located(_label(name, entity)):
            if not name.isidentifier():
                raise UserError("names are made of letters, digits and underscores.")
            children[name] = child = _load_entity(entity)
        _warn_of_replaced_options(name, child, parent)
        _warn_of_unfused_bodies(name, child)
    for name, each in (variants or {}).items():
        add_spare_geoms(children[name], [model for _, model in each])
        for index, composed in enumerate(each[1:], start=1):
            assets = strip_to_assets(*composed)
            parent.attach(assets, asset_prefix(index), frame=parent.worldbody.add_frame())
    _share_global_settings(parent, list(children.values()))
    for name, entity in scene.entities.items():
        frame = parent.worldbody.add_frame(pos=entity.pos, quat=entity.quat)
        try:
            parent.attach(children[name], prefix=f"{name}/", frame=frame)
        except ValueError as error:
            raise UserError(f"{_label(name, entity)}: {error}") from error
    try:
        model = parent.compile()
    except ValueError as error:
        culprits = [_label(n, e) for n, e in scene.entities.items() if f"'{n}/" in str(error)]
        where = f"{culprits[0]}: " if culprits else ""
        change = "Lower" if "could not allocate" in str(error).lower() else "Raise"
        hint = f"\n{change} env.sim.memory_kb." if "memory" in str(error) else ""
        raise UserError(f"The scene does not compile: {where}{error}{hint}") from error
    make_paths_absolute(parent, model)
    return parent, model


def _compile_variants(name: str, entity: EntityCfg, sim: SimCfg) -> list[Composed]:
    if not isinstance(entity.variants, list | tuple):
        raise UserError(f"{_label(name, entity)}: `variants` must be a list of models.")
    composed: list[Composed] = []
    for index, model in enumerate([entity.model, *entity.variants]):
        with located(f"variant {index} of entity {name!r}"):
            composed.append(compose(SceneCfg({name: replace(entity, model=model)}), sim))
            check_same_structure(composed[0][1], composed[-1][1])
    return composed


def _label(name: str, entity: EntityCfg) -> str:
    file = model_file(entity.model)
    return f"entity {name!r} ({file})" if file else f"entity {name!r}"


def _load_entity(entity: EntityCfg) -> mujoco.MjSpec:
    spec = load_model(entity.model)
    make_cube_paths_absolute(spec)
    # Only named parts receive their entity's prefix, by which they are found later. Unnamed
    # keyframes would all be called by the prefix alone.
    kinds = {"body": spec.bodies, "joint": spec.joints, "geom": spec.geoms, "key": spec.keys}
    kinds |= {"site": spec.sites, "sensor": spec.sensors}
    for kind, parts in kinds.items():
        for index, part in enumerate(parts):
            part.name = part.name or f"unnamed_{kind}_{index}"
    if entity.floating:
        _add_free_joint(spec)
    add_servos(spec, entity.servos)
    set_stall_efforts(spec, entity)
    _name_actuators(spec)
    return spec


def _name_actuators(spec: mujoco.MjSpec) -> None:
    """Name each unnamed actuator after its target, unless that would be ambiguous."""
    counts = Counter(actuator.name or actuator.target for actuator in spec.actuators)
    for index, actuator in enumerate(spec.actuators):
        if not actuator.name:
            is_distinct = actuator.target and counts[actuator.target] == 1
            actuator.name = actuator.target if is_distinct else f"unnamed_actuator_{index}"


def _add_free_joint(spec: mujoco.MjSpec) -> None:
    base = spec.worldbody.first_body()
    if base is None or base.joints:
        raise UserError("`floating` needs a first body that has no joint yet.")
    base.add_freejoint(name="floating_base")
    for key in spec.keys:
        if len(key.qpos):
            key.qpos = [*base.pos, *base.quat, *key.qpos]
        if len(key.qvel):
            key.qvel = [0] * 6 + list(key.qvel)


def _share_global_settings(parent: mujoco.MjSpec, children: list[mujoco.MjSpec]) -> None:
    """Copy the settings that attaching drops: the largest of each size, and otherwise the first."""
    for size in _SIZES:
        setattr(parent, size, max(getattr(spec, size) for spec in (parent, *children)))
    for size, kind in _USER_DATA.items():
        # A size that one model states must also fit the user data of models that state none.
        if getattr(parent, size) >= 0:
            lengths = [len(part.userdata) for child in children for part in getattr(child, kind)]
            setattr(parent, size, max([getattr(parent, size), *lengths]))
    for child in reversed(children):
        if any(getattr(child.authored, part) for part in _VISUAL_PARTS):
            parent.visual = child.visual
        for statistic in _STATISTICS:
            if not np.isnan(value := getattr(child.stat, statistic)).any():
                setattr(parent.stat, statistic, value)
    for child in children:
        for shared in ("option", "visual", *_SIZES, *_CAPACITIES):
            setattr(child, shared, getattr(parent, shared))


def _warn_of_replaced_options(name: str, child: mujoco.MjSpec, parent: mujoco.MjSpec) -> None:
    used = read_option(parent.option)
    changes = [
        f"{'the timestep dt' if setting == 'dt' else setting} is {used[setting]}, not {stated}"
        for setting, stated in authored_options(child).items()
        if stated != used[setting]
    ]
    if changes:
        warn_about_model(
            f"SimCfg replaces the <option> of entity {name!r}: {'; '.join(changes)}. "
            "SimCfg.from_model(model) has the model's own."
        )


def _warn_of_unfused_bodies(name: str, child: mujoco.MjSpec) -> None:
    """Warn if the file asks for `fusestatic`. A URDF only has it by default, so it gets none."""
    if child.compiler.fusestatic and child.compiler.authored & _AUTHORED_FUSESTATIC:
        kept = [body.name for body in child.bodies[1:] if not body.joints and not body.mocap]
        if kept:
            warn_about_model(
                f"Entity {name!r} keeps the bodies that fusestatic would remove, so that they can "
                f"be named: {', '.join(kept)}. It moves the same."
            )
