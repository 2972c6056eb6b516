"""Config models, and the messages for values that do not fit them."""

import reprlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from unilab_core.config.field_types import as_typed
from unilab_core.config.migrations import Migration, latest_version, without_retired_env_keys
from unilab_core.config.term_changes import TERM_SECTIONS, Changes, TermPath
from unilab_core.config.yaml_text import write_yaml
from unilab_core.errors import UserError, unknown

_SHORT = reprlib.Repr()
_SHORT.maxstring = 120


class Config(BaseModel):
    """Base of every config: frozen, finite, and with no unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`. Mistakes raise a `UserError` that names each key, after `prefix`."""
        try:
            return cls.model_validate(as_typed(cls, values, prefix.removesuffix(".")))
        except ValidationError as error:
            problems = (_explain(cls, problem, prefix) for problem in error.errors())
            raise UserError("\n".join(problems)) from error

    def to_yaml(self) -> str:
        """Every key and its value, as YAML that `parse` reads back."""
        return write_yaml(self.model_dump(mode="json"))


class EnvCfg(Config):
    """The `env` section: how any task is run."""

    num_envs: int = Field(default=1, ge=1, le=65536)
    """Worlds stepped together."""
    backend: str = "mujoco"
    """The physics engine's registered name."""
    auto_reset: bool = True
    """Whether `step` starts a new episode in the worlds that finished one."""
    mode: Literal["train", "eval", "play"] = "train"
    """Set by the commands. In `eval` a task follows its evaluation protocol; `play` is a viewer."""
    threads: int = Field(default=0, ge=0, le=1024)
    """CPU threads for physics; 0 uses every core that the process is allowed."""
    sim: dict[str, Any] = {}
    """Solver settings that replace the task's own, such as `max_contacts`."""
    commands: dict[str, Changes] = {}
    """Changes to a manager task's commands, as in `NAME.params.KEY`."""
    actions: dict[str, Changes] = {}
    """Changes to its actions, as in `NAME.params.scale`."""
    observations: dict[str, dict[str, Changes]] = {}
    """Changes to its observations, as in `GROUP.NAME.noise`."""
    events: dict[str, Changes] = {}
    """Changes to its events, as in `NAME.when`."""
    terminations: dict[str, Changes] = {}
    """Changes to its terminations, as in `NAME.params.KEY`."""
    rewards: dict[str, Changes] = {}
    """Changes to its rewards, as in `NAME.weight`."""
    metrics: dict[str, Changes] = {}
    """Changes to its metrics, as in `NAME.reduce`."""
    curricula: dict[str, Changes] = {}
    """Changes to its curricula, as in `NAME.params.KEY`."""

    _stored = model_validator(mode="before")(without_retired_env_keys)


def term_changes(env: EnvCfg) -> dict[TermPath, Any]:
    """What `env` changes in each term."""
    changes: dict[TermPath, Any] = {}
    for section in TERM_SECTIONS:
        for name, entry in getattr(env, section).items():
            if section == "observations":
                changes |= {(section, name, term): entry[term] for term in entry}
            else:
                changes[section, name] = entry
    return changes


def without_terms(env: EnvCfg, paths: Collection[TermPath]) -> EnvCfg:
    """`env`, less its changes to these terms."""
    sections: dict[str, Any] = {section: {} for section in TERM_SECTIONS}
    for path, changes in term_changes(env).items():
        if path not in paths:
            section = sections[path[0]]
            (section.setdefault(path[1], {}) if path[2:] else section)[path[-1]] = changes
    return env.model_copy(update=sections)


_ByCondition = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class SelectionRule:
    """How a trainer is to judge a task's policies. Changes are to keys of the `task` section.

    The run keeps a new policy only if it has more `merit` than the one kept so far, under the
    last of the `conditions`, and is `no_worse` than the zero action, with all the conditions in
    view. Both are judged in envs whose scores are never reported.
    """

    conditions: Mapping[str, Mapping[str, Any]]
    """By name, the changes under which each policy is scored."""
    baselines: Mapping[str, Mapping[str, Any]]
    """By name, the changes under which the zero action is scored beside the trained policy."""
    shown: Sequence[str]
    """The scores in the table that ends a run."""
    merit: Callable[[Mapping[str, float]], float]
    """One figure from a policy's scores. More is better."""
    no_worse: Callable[[_ByCondition, _ByCondition], bool]
    """Whether the first scores, by condition, are as good as the second in practice."""
    margin: float = 0.0
    """A gain in merit up to this is taken for chance."""


class TaskCfg(Config):
    """The `task` section. A task subclasses it to add its own keys."""

    name: str = ""
    """The task's registered name, filled in by the framework."""
    migrations: ClassVar[Sequence[Migration]] = ()
    """They convert stored sections: the first from version 1 to 2, and so on. Only append."""

    @classmethod
    def expand(cls, key: str, value: str) -> Sequence[str]:
        """The values that a sweep takes `value` to mean, such as each recording in a folder."""
        return [value]

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        """Write the files that the task reads into `folder`, so that a run stands alone.

        Returns the keys of this section that should point into `folder`, with their new paths.
        None clears a key whose file has become part of another.
        """
        return {}

    def bundled_keys(self) -> Sequence[str]:
        """The keys that `bundle` redirects. A run that has no entry for one is refused."""
        return ()

    def digest_of_files(self) -> str:
        """Of the contents of all that the task reads. A sweep repeats a run when it changes.

        Override it if `bundle` is slow.
        """
        from unilab_core.files import digest_of  # NumPy is slow to import

        with TemporaryDirectory() as folder:
            self.bundle(Path(folder))
            return digest_of(Path(folder))

    def inherited_keys(self, given: Collection[str]) -> Sequence[str]:
        """Keys that take the values and files of a run that this one learns from: by default, all.

        Those that the user has `given`, and those that a preset changes, never do.
        """
        return list(type(self).model_fields)

    def implied_preset(self) -> str | None:
        """A preset that suits these values. It applies over `default`, and under all else."""
        return None

    def verdicts(self, scores: Mapping[str, float]) -> Mapping[str, bool]:
        """What follows from an evaluation's mean scores, to be reported among them."""
        return {}

    def selection_rule(self) -> SelectionRule | None:
        """With None, a run keeps its latest policy and compares it with the untrained one."""
        return None


TaskCfgT = TypeVar("TaskCfgT", bound=TaskCfg)
"""The class of a task's own section, for subclasses of `Setup` that suit any task."""


class Setup(Config, Generic[TaskCfgT]):
    """All that is needed to build an environment. Trainers and viewers add their sections."""

    version: Literal[1] = 1
    """The version of the config format."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds every random draw."""
    env: EnvCfg = EnvCfg()
    """How the task is run."""
    task: TaskCfgT
    """The task's own keys."""
    task_version: int | None = Field(default=None, validate_default=True)
    """The version of the `task` section, filled in by the framework."""

    @field_validator("task_version")
    @classmethod
    def _is_todays(cls, version: int | None, info: ValidationInfo) -> int | None:
        if "task" not in info.data:  # its own mistakes are reported
            return version
        latest = latest_version(info.data["task"].migrations)
        if version not in (None, latest):
            raise ValueError(f"it is {latest}. Only a run or a --config file can be of another.")
        return latest

    @classmethod
    def specialised(cls, values: Mapping[str, Any]) -> type[Self]:
        """The model that fits `values`, where a name in a section decides its other keys."""
        return cls

    @classmethod
    def applicable(cls, presets: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
        """What applies of each preset, in order, to a model that `specialised` gave."""
        return presets

    @classmethod
    def preset_folder(cls) -> str | None:
        """A folder among a task's presets, whose files then apply over those of the same names."""
        return None

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values` with the model that fits them."""
        return super(Setup, cls.specialised(values)).parse(values, prefix)


def without_empty_sections(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    """A section whose lines are all commented out reads as null, and means no change."""
    kept = dict(values)
    for key in values.keys() & model.model_fields.keys():
        annotation, value = model.model_fields[key].annotation, values[key]
        section = _model_in(annotation)
        if value is None and (section or get_origin(annotation) is dict):
            del kept[key]
        elif section and isinstance(value, Mapping):
            kept[key] = without_empty_sections(section, value)
    return kept


def _explain(model: type[BaseModel], problem: ErrorDetails, prefix: str) -> str:
    key = prefix + ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        name = str(problem["loc"][-1])
        elsewhere = [prefix + path for path in _keys(model) if f".{path}".endswith(f".{name}")]
        if elsewhere:
            return f"Unknown key {key!r}. Did you mean {' or '.join(map(repr, elsewhere))}?"
        for part in problem["loc"][:-1]:
            if isinstance(part, str) and part in model.model_fields:
                model = _model_in(model.model_fields[part].annotation) or model
        section = key.removesuffix(name)
        return unknown("key", key, (section + field for field in model.model_fields))
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    if problem["type"] == "missing":
        return f"{key} is required."
    if problem["type"] == "model_type":
        return f"{key} is a section: set one of its keys, as in {key}.KEY=VALUE."
    return f"{key}: {problem['msg']}, not {_SHORT.repr(problem['input'])}."


def _keys(model: type[BaseModel]) -> Iterator[str]:
    """Every dotted key, outside lists."""
    for name, field in model.model_fields.items():
        yield name
        if (section := _model_in(field.annotation)) and not get_origin(field.annotation):
            yield from (f"{name}.{key}" for key in _keys(section))


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """The model inside an annotation such as `tuple[Stage, ...]`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
