"""A task is a factory, a config model and a folder of presets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from unilab_core.config import Overrides, merge, read_yaml
from unilab_core.config.migrations import migrate_config
from unilab_core.config.models import (
    Setup,
    TaskCfg,
    term_changes,
    without_empty_sections,
    without_terms,
)
from unilab_core.config.term_changes import UnknownTerms, not_a_manager_task
from unilab_core.errors import UserError, located, notify_once, unknown
from unilab_core.files.paths import user_path
from unilab_core.plugins.installed_tasks import find_task, package_of
from unilab_core.sections import (
    TolerantSetup,
    check_sections,
    for_this_model,
    section_of,
    without_passed_over,
)

__all__ = ["TolerantSetup", "build", "configure", "load_task", "validate"]

SetupT = TypeVar("SetupT", bound=Setup[Any])
Factory = Callable[[Setup[Any]], Any]


@dataclass(frozen=True)
class Task:
    factory: Factory
    config: type[TaskCfg]
    presets: Path | None

    def preset_layers(self, *presets: str) -> list[dict[str, Any]]:
        """`default.yaml` if there is one, then the named presets on top of it."""
        files = _presets_in(self.presets)
        for preset in set(presets) - {"default", *files}:
            raise UserError(unknown("preset", preset, sorted({"default", *files})))
        return _layers(files, presets)


def _presets_in(folder: Path | None) -> dict[str, Path]:
    found = sorted(folder.glob("*"), reverse=True) if folder else []
    return {path.stem: path for path in found if path.suffix.lower() in (".yaml", ".yml")}


def _layers(files: Mapping[str, Path], presets: Sequence[str]) -> list[dict[str, Any]]:
    names = dict.fromkeys(["default", *presets])
    return [_read_preset(files[name]) for name in names if name in files]


def _interleaved(
    general: Sequence[Mapping[str, Any]], own_files: Mapping[str, Path], presets: Sequence[str]
) -> list[Mapping[str, Any]]:
    """An algorithm's own presets over the task's, but under the last if the user named one."""
    *implied, named = presets
    if named == "default":
        return [*general, *_layers(own_files, implied)]
    own_named = [_read_preset(own_files[named])] if named in own_files else []
    return [*general[:-1], *_layers(own_files, implied), general[-1], *own_named]


def _read_preset(path: Path) -> dict[str, Any]:
    values = read_yaml(path)
    check_sections(path, values)
    return values


def task(config: type[TaskCfg] = TaskCfg, presets: Path | None = None) -> Callable[[Factory], Task]:
    """Mark `factory(setup) -> environment` as what a `unilab.tasks` entry point names.

    `config` is the model of the `task` section, and `presets` a folder of YAML files.
    """
    return lambda factory: Task(factory, config, presets)


def load_task(name: str) -> Task:
    """Import an installed task. It has its `factory`, `config` model and `presets` folder."""
    entry = find_task(name)
    origin = f"The task {name!r} of package {package_of(entry)}"
    try:
        loaded = entry.load()
    except Exception as error:
        raise UserError(f"{origin} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(loaded, Task):
        raise UserError(f"{origin} must be a factory decorated with `@unilab_core.task()`.")
    return loaded


def validate(
    schema: type[SetupT], name: str, stored: Mapping[str, Any], *typed: Overrides
) -> SetupT:
    """Merge and check a config for the task `name`.

    Presets and runs (`stored`) hold sections for every part of UniLab; those that `schema` lacks
    are left out. In what a user `typed`, every key must be known.
    """
    known = {key: value for key, value in stored.items() if key in schema.model_fields}
    values = without_passed_over(schema, merge([known, {"task.name": name}, *typed]), stored)
    model: type[SetupT] = schema[load_task(name).config]  # type: ignore[index]
    setup = model.parse(values)
    if setup.task.name != name:
        raise UserError(f"task.name is {setup.task.name!r}, but the task chosen is {name!r}.")
    return setup


def configure(
    schema: type[SetupT],
    name: str,
    preset: str = "default",
    file: Path | None = None,
    overrides: Overrides = (),
) -> SetupT:
    """The task's config: its preset, then `file`, then `overrides`."""
    chosen = load_task(name)
    general: type[SetupT] = schema[chosen.config]  # type: ignore[index]
    in_file = read_yaml(user_path(file)) if file else {}
    with located(str(file)):
        in_file = migrate_config(in_file, chosen.config.migrations)

    def over(*presets: str) -> SetupT:
        layers = chosen.preset_layers(*presets)
        filled = [without_empty_sections(general, layer) for layer in (*layers, in_file)]
        model = general.specialised(merge([*filled, overrides]))
        applying = model.applicable([merge([layer]) for layer in filled[:-1]])
        if chosen.presets and (folder := model.preset_folder()):
            applying = _interleaved(applying, _presets_in(chosen.presets / folder), presets)
        stored = merge(without_empty_sections(model, layer) for layer in applying)
        own = without_empty_sections(model, in_file)
        written = for_this_model(model, user_path(file), own) if file else {}
        left_out = {section_of(key): None for key in own if key not in written}
        return validate(schema, name, {**stored, **left_out}, written, overrides)

    setup = over(preset)
    implied = setup.task.implied_preset()
    return over(implied, preset) if implied else setup


def build(setup: Setup[Any]) -> Any:
    """The environment that `setup` describes."""
    factory = load_task(setup.task.name).factory
    try:
        env = factory(setup)
    except UnknownTerms as error:
        absent = error.missing
        _require_in_another_mode(factory, setup, error)
        env = factory(setup.model_copy(update={"env": without_terms(setup.env, absent)}))
    if (changes := term_changes(setup.env)) and not hasattr(env, "runtime"):
        env.close()
        raise not_a_manager_task(list(changes))
    return env


def _require_in_another_mode(factory: Factory, setup: Setup[Any], absent: UnknownTerms) -> None:
    """Tell a misspelt term from one that the task has only in training, or only outside it."""
    missing, known = absent.missing, absent.known
    for mode in (mode for mode in ("train", "eval", "play") if mode != setup.env.mode):
        env = setup.env.model_copy(update={"mode": mode, "num_envs": 1})
        try:
            factory(setup.model_copy(update={"env": env})).close()
            missing = []
        except UnknownTerms as error:
            missing = [path for path in missing if path in error.missing]
            known = [*known, *error.known]
        if not missing:
            keys = ", ".join(f"env.{'.'.join(path)}" for path in absent.missing)
            notify_once(f"{keys}: not used in {setup.env.mode} mode, which has no such term.")
            return
    raise UnknownTerms(missing, known) from None


def make(task: str, overrides: Overrides = (), *, preset: str = "default") -> Any:
    """Build an installed task's environment, as in `make("name", {"env.num_envs": 16})`."""
    return build(configure(Setup, task, preset, overrides=overrides))
