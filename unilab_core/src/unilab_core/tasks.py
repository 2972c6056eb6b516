"""Tasks: declaring one, assembling its config from presets and overrides, and building it.

One preset or file serves the trainer, the viewer and any other package, installed or not. So each
command skips the sections that others declare through the `unilab_config_sections` hook.
"""

import difflib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from unilab_core import plugins
from unilab_core.config.migrations import migrate_config
from unilab_core.config.models import (
    Setup,
    TaskCfg,
    TaskCfgT,
    UnknownTermsError,
    no_terms_error,
    term_changes,
    without_empty_sections,
    without_terms,
)
from unilab_core.config.parsing import Overrides, merge, read_yaml
from unilab_core.errors import UserError, located, notify_once, unknown
from unilab_core.files.paths import user_path
from unilab_core.plugins import find_task, package_of

__all__ = ["TolerantSetup", "build", "configure", "extend", "load_task", "validate"]

SetupT = TypeVar("SetupT", bound=Setup[Any])
Factory = Callable[[Setup[Any]], Any]
Edit = Callable[[Any, Setup[Any]], Any]
_SECTIONS_HOOK = "unilab_config_sections"


class TolerantSetup(Setup[TaskCfgT], Generic[TaskCfgT]):
    """A `Setup` for a command that skips other commands' `KEY=VALUE`s, with a notice."""


@dataclass(frozen=True)
class Task:
    """A task: its factory, the model of its `task` section, and its folder of presets."""

    factory: Factory
    config: type[TaskCfg]
    presets: Path | None

    def preset_layers(self, *presets: str) -> list[dict[str, Any]]:
        """Return the values of `default.yaml` if there is one, and then of each named preset."""
        files = _preset_files(self.presets)
        for preset in set(presets) - {"default", *files}:
            raise UserError(unknown("preset", preset, sorted({"default", *files})))
        return _read_presets(files, presets)


def task(config: type[TaskCfg] = TaskCfg, presets: Path | None = None) -> Callable[[Factory], Task]:
    """Declare `factory(setup) -> environment` as a task, for a `unilab.tasks` entry point.

    `config` is the model of the `task` section, and `presets` is a folder of YAML files.
    """
    return lambda factory: Task(factory, config, presets)


def extend(base: str, config: type[TaskCfg] | None = None) -> Callable[[Edit], Task]:
    """Declare a task that is the installed task `base`, changed by `edit(cfg, setup) -> cfg`.

    `cfg` is a copy of the base's `ManagerEnvCfg`, whose dictionaries of terms may be changed in
    place. The task has the base's presets and keys. `config`, a subclass of
    `load_task(base).config`, adds keys.
    """
    parent = load_task(base)
    if config and not issubclass(config, parent.config):
        raise UserError(f"{config.__name__} must be a subclass of load_task({base!r}).config.")

    def declare(edit: Edit) -> Task:
        def factory(setup: Setup[Any]) -> Any:
            env = setup.env.with_extension(lambda cfg: edit(cfg, setup))
            built = parent.factory(setup.model_copy(update={"env": env}))
            if not getattr(getattr(built, "runtime", None), "is_extended", False):
                built.close()
                raise UserError(
                    f"The task {base!r} is not written as terms, so it has none to edit."
                )
            return built

        return Task(factory, config or parent.config, parent.presets)

    return declare


def load_task(name: str) -> Task:
    """Import an installed task, which has a `factory`, a `config` model and a `presets` folder."""
    entry = find_task(name)
    origin = f"The task {name!r} of package {package_of(entry)}"
    try:
        loaded = entry.load()
    except Exception as error:
        raise UserError(f"{origin} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(loaded, Task):
        raise UserError(f"{origin} must be a factory decorated with `@unilab_core.task()`.")
    return loaded


def make(task: str, overrides: Overrides = (), *, preset: str = "default") -> Any:
    """Build an installed task's environment, as in `make("name", {"env.num_envs": 16})`."""
    return build(configure(Setup, task, preset, overrides=overrides))


def configure(
    schema: type[SetupT],
    name: str,
    preset: str = "default",
    file: Path | None = None,
    overrides: Overrides = (),
) -> SetupT:
    """Return a task's config: its preset, then `file`, then `overrides`."""
    chosen = load_task(name)
    general: type[SetupT] = schema[chosen.config]  # type: ignore[index]
    in_file = read_yaml(user_path(file)) if file else {}
    with located(str(file)):
        in_file = migrate_config(in_file, chosen.config.migrations)
    # A run's config lacks only the keys of later releases, and their defaults are what it meant.
    if preset == "default" and in_file.keys() >= general.model_fields.keys() - {"task_version"}:
        chosen = replace(chosen, presets=None)

    def assemble(*presets: str) -> SetupT:
        layers = chosen.preset_layers(*presets)
        filled = [without_empty_sections(general, layer) for layer in (*layers, in_file)]
        model = general.specialised(merge([*filled, overrides]))
        applying = model.applicable([merge([layer]) for layer in filled[:-1]])
        if chosen.presets and (folder := model.preset_folder()):
            applying = _with_algorithm_presets(
                applying, _preset_files(chosen.presets / folder), presets
            )
        stored = merge(without_empty_sections(model, layer) for layer in applying)
        own = without_empty_sections(model, in_file)
        written = _without_other_sections(model, user_path(file), own) if file else {}
        left_out = {_section_of(key): None for key in own if key not in written}
        return validate(schema, name, {**stored, **left_out}, written, overrides)

    setup = assemble(preset)
    implied = chosen.presets and setup.task.implied_preset()
    return assemble(implied, preset) if implied else setup


def validate(
    schema: type[SetupT], name: str, stored: Mapping[str, Any], *typed: Overrides
) -> SetupT:
    """Merge and check a config for the task `name`.

    `stored` holds the values of presets or of a run, whose sections are left out if `schema` lacks
    them. In what a user `typed`, every key must be known.
    """
    known = {key: value for key, value in stored.items() if _section_of(key) in schema.model_fields}
    values = _without_skipped_sections(schema, merge([known, {"task.name": name}, *typed]), stored)
    model: type[SetupT] = schema[load_task(name).config]  # type: ignore[index]
    setup = model.parse(values)
    if setup.task.name != name:
        raise UserError(f"task.name is {setup.task.name!r}, but the task chosen is {name!r}.")
    return setup


def build(setup: Setup[Any]) -> Any:
    """Build the environment that `setup` describes."""
    factory = load_task(setup.task.name).factory
    try:
        env = factory(setup)
    except UnknownTermsError as error:
        absent = error.missing
        _require_in_another_mode(factory, setup, error)
        env = factory(setup.model_copy(update={"env": without_terms(setup.env, absent)}))
    if (changes := term_changes(setup.env)) and not hasattr(env, "runtime"):
        env.close()
        raise no_terms_error(list(changes))
    return env


def _require_in_another_mode(
    factory: Factory, setup: Setup[Any], absent: UnknownTermsError
) -> None:
    """Refuse a misspelt term, but allow one that the task has only in another `env.mode`."""
    missing, known = absent.missing, absent.known
    for mode in (mode for mode in ("train", "eval", "play") if mode != setup.env.mode):
        env = setup.env.model_copy(update={"mode": mode, "num_envs": 1})
        try:
            factory(setup.model_copy(update={"env": env})).close()
            missing = []
        except UnknownTermsError as error:
            missing = [path for path in missing if path in error.missing]
            known = [*known, *error.known]
        if not missing:
            keys = ", ".join(f"env.{'.'.join(path)}" for path in absent.missing)
            notify_once(f"{keys}: not used in {setup.env.mode} mode, which has no such term.")
            return
    raise UnknownTermsError(missing, known) from None


def _preset_files(folder: Path | None) -> dict[str, Path]:
    found = sorted(folder.glob("*"), reverse=True) if folder else []
    return {path.stem: path for path in found if path.suffix.lower() in (".yaml", ".yml")}


def _read_presets(files: Mapping[str, Path], presets: Sequence[str]) -> list[dict[str, Any]]:
    names = dict.fromkeys(["default", *presets])
    return [_read_preset(files[name]) for name in names if name in files]


def _with_algorithm_presets(
    general: Sequence[Mapping[str, Any]],
    algorithm_files: Mapping[str, Path],
    presets: Sequence[str],
) -> list[Mapping[str, Any]]:
    """Put an algorithm's presets over the task's, but under a preset that the user named."""
    *implied, named = presets
    if named == "default":
        return [*general, *_read_presets(algorithm_files, implied)]
    algorithm_named = [_read_preset(algorithm_files[named])] if named in algorithm_files else []
    return [*general[:-1], *_read_presets(algorithm_files, implied), general[-1], *algorithm_named]


def _read_preset(path: Path) -> dict[str, Any]:
    values = read_yaml(path)
    _check_sections(path, values)
    return values


def _section_of(key: str) -> str:
    """Return the first name in a key that may be dotted."""
    (section,) = merge([{key: None}])
    return section


def _check_sections(path: Path, values: Mapping[str, Any]) -> None:
    """Refuse a file's misspelt sections, and give notice of those that no package reads."""
    by_section = merge([{key: value} for key, value in values.items()])
    known = dict.fromkeys(_imported_sections(Setup))
    if by_section.keys() - known.keys():
        known |= dict.fromkeys(plugins.names(_SECTIONS_HOOK))
    undeclared = [name for name in by_section if name not in known]
    for name in undeclared:
        is_a_section = isinstance(by_section[name], Mapping | None)
        if not is_a_section or difflib.get_close_matches(name.lower(), known):
            raise UserError(f"{path}: {unknown('section', name, known)}")
    if undeclared:
        listed = ", ".join(map(repr, undeclared))
        notify_once(f"{path.absolute()}: left out {listed}, which no installed package reads.")


def _without_other_sections(
    model: type[BaseModel], path: Path, values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the values of a user's file, less the sections that are for other commands.

    A key that belongs inside one of `model`'s sections stays, so that parsing can say where.
    """
    unread = {key: values[key] for key in values if _section_of(key) not in model.model_fields}
    if not unread:
        return dict(values)
    misplaced = set(_nested_key_names(model)) - set(plugins.names(_SECTIONS_HOOK))
    others = {key: value for key, value in unread.items() if _section_of(key) not in misplaced}
    _check_sections(path, others)
    return {key: value for key, value in values.items() if key not in others}


def _without_skipped_sections(
    schema: type[Setup[Any]], values: Mapping[str, Any], stored: Collection[str]
) -> dict[str, Any]:
    """Return merged `values`, less the typed sections that a `TolerantSetup` skips.

    It skips the declared ones, and the `stored` ones, which the run, presets or file hold.
    """
    unread = [name for name in values if name not in schema.model_fields]
    declared = plugins.names(_SECTIONS_HOOK) if unread else []
    kept = dict(values)
    for name in unread:
        if issubclass(schema, TolerantSetup) and (name in declared or name in stored):
            notify_once(f"This command does not read the {name!r} section.")
            del kept[name]
        elif name in declared:
            reader = plugins.resolve(_SECTIONS_HOOK, name)
            raise UserError(f"Unknown key {name!r} here. That section is for {reader}.")
    return kept


def _imported_sections(schema: type[Setup[Any]]) -> Iterator[str]:
    """Yield the sections of `schema` and of its subclasses, by which a script adds its own."""
    yield from schema.model_fields
    for subclass in schema.__subclasses__():
        yield from _imported_sections(subclass)


def _nested_key_names(model: type[BaseModel]) -> Iterator[str]:
    """Yield the names of the keys inside `model`'s sections, at any depth."""
    for field in model.model_fields.values():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from field.annotation.model_fields
            yield from _nested_key_names(field.annotation)
