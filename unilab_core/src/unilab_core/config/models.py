"""The config models that all tasks share, and readable messages for validation errors."""

import reprlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from unilab_core.config.coercion import TermChanges, coerce
from unilab_core.config.migrations import Migration, latest_version
from unilab_core.config.parsing import write_yaml
from unilab_core.errors import UserError, unknown

TERM_SECTIONS = (
    "commands",
    "actions",
    "observations",
    "events",
    "terminations",
    "rewards",
    "metrics",
    "curricula",
)

TermPath = tuple[str, ...]
"""A term's place, such as `("rewards", "alive")` or `("observations", "actor", "joint_pos")`."""
_ByCondition = Mapping[str, Mapping[str, float]]

_SHORT = reprlib.Repr()
_SHORT.maxstring = 120


class Config(BaseModel):
    """The base of every config model.

    It is frozen, and refuses unknown keys and non-finite numbers.
    """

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
            return cls.model_validate(coerce(cls, values, prefix.removesuffix(".")))
        except ValidationError as error:
            problems = (_explain_problem(cls, problem, prefix) for problem in error.errors())
            raise UserError("\n".join(problems)) from error

    def to_yaml(self) -> str:
        """Return every key and its value, as YAML that `parse` reads back."""
        return write_yaml(self.model_dump(mode="json"))


class EnvCfg(Config):
    """The `env` section: how any task is simulated."""

    num_envs: int = Field(default=1, ge=1, le=65536)
    """The number of parallel envs."""
    backend: str = "mujoco"
    """The physics engine: `mujoco`, `newton`, or another name from the `unilab_backends` hook."""
    auto_reset: bool = True
    """Whether `step` resets the envs whose episodes have ended."""
    mode: Literal["train", "eval", "play"] = "train"
    """What the envs are for, set by each command.

    In `eval` a task follows its evaluation protocol.
    """
    threads: int = Field(default=0, ge=0, le=1024)
    """The number of CPU threads for physics. 0 uses every core that the process is allowed."""
    stop_at_nan: bool = False
    """Whether to stop at the first NaN or infinity, and save the steps before it for the viewer."""
    sim: dict[str, Any] = {}
    """Overrides of the task's solver settings (`SimCfg`), such as `max_contacts`."""
    commands: dict[str, TermChanges] = {}
    """Overrides of the task's command terms, as in `NAME.params.KEY`."""
    actions: dict[str, TermChanges] = {}
    """Overrides of the task's action terms, as in `NAME.params.scale`."""
    observations: dict[str, dict[str, TermChanges]] = {}
    """Overrides of the task's observation terms, as in `GROUP.NAME.noise`."""
    events: dict[str, TermChanges] = {}
    """Overrides of the task's event terms, as in `NAME.when`."""
    terminations: dict[str, TermChanges] = {}
    """Overrides of the task's termination terms, as in `NAME.params.KEY`."""
    rewards: dict[str, TermChanges] = {}
    """Overrides of the task's reward terms, as in `NAME.weight`."""
    metrics: dict[str, TermChanges] = {}
    """Overrides of the task's metric terms, as in `NAME.reduce`."""
    curricula: dict[str, TermChanges] = {}
    """Overrides of the task's curriculum terms, as in `NAME.params.KEY`."""
    _extensions: tuple[Callable[[Any], Any], ...] = ()
    """The edits by which `tasks.extend` changes a task's terms. They are code, and never stored."""

    @property
    def extensions(self) -> tuple[Callable[[Any], Any], ...]:
        """The functions that edit the task's `ManagerEnvCfg`, in the order of running."""
        return self._extensions

    def with_extension(self, edit: Callable[[Any], Any]) -> Self:
        """Return a copy in which `edit` runs before the other `extensions`."""
        extended = self.model_copy()
        extended._extensions = (edit, *self._extensions)  # noqa: SLF001
        return extended


@dataclass(frozen=True)
class SelectionRule:
    """The rule by which a trainer selects a task's best policy.

    The run keeps a new policy only if it has more `merit` than the best so far under the last of
    the `conditions`, and is `no_worse` than the zero action over all the conditions. Both are
    judged in envs whose scores are never reported.
    """

    conditions: Mapping[str, Mapping[str, Any]]
    """The evaluation conditions by name, each given as overrides of the `task` section."""
    baselines: Mapping[str, Mapping[str, Any]]
    """The baselines by name: `task` overrides under which the zero action is scored."""
    shown: Sequence[str]
    """The names of the scores in the table that ends a run."""
    merit: Callable[[Mapping[str, float]], float]
    """A function from a policy's scores to one number, where more is better."""
    no_worse: Callable[[_ByCondition, _ByCondition], bool]
    """A test of whether one set of scores, by condition, is in practice as good as a second."""
    margin: float = 0.0
    """The gain in merit up to which a difference is put down to chance."""
    good_enough: Callable[[Mapping[str, float]], bool] | None = None
    """A test of whether scores under the last condition leave nothing for training to gain."""


class TaskCfg(Config):
    """The `task` section. A task subclasses it to add its own keys."""

    name: str = ""
    """The task's registered name, filled in by the framework."""
    migrations: ClassVar[Sequence[Migration]] = ()
    """The conversions of stored sections: the first from version 1 to 2, and so on. Only append."""

    @classmethod
    def expand(cls, key: str, value: str) -> Sequence[str]:
        """Return the values that a sweep expands `value` to, such as each recording in a folder."""
        return [value]

    def bundle(self, folder: Path) -> Mapping[str, Path | None]:
        """Copy the files that the task reads into `folder`, so that a run is self-contained.

        Returns the keys of this section that should point into `folder`, with their new paths. None
        clears a key whose file has become part of another.
        """
        return {}

    def bundled_keys(self) -> Sequence[str]:
        """Return the keys that `bundle` redirects. A run whose manifest lacks one is refused."""
        return ()

    def digest_of_files(self) -> str:
        """Return a hash of the files that the task reads. A sweep repeats a run if it changes.

        Override it if `bundle` is slow.
        """
        from unilab_core.files import digest_of  # NumPy is slow to import

        with TemporaryDirectory() as folder:
            self.bundle(Path(folder))
            return digest_of(Path(folder))

    def inherited_keys(self, given: Collection[str]) -> Sequence[str]:
        """Return the keys that are taken from a run that this one learns from: by default, all.

        Keys that the user has `given`, and those that a preset changes, are never taken.
        """
        return list(type(self).model_fields)

    def implied_preset(self) -> str | None:
        """Return a preset that suits these values.

        It applies over `default`, and under all else.
        """
        return None

    def verdicts(self, scores: Mapping[str, float]) -> Mapping[str, bool]:
        """Return pass or fail results that follow from an evaluation's mean scores."""
        return {}

    def selection_rule(self) -> SelectionRule | None:
        """Return the rule for keeping the best policy. With None, a run keeps its latest."""
        return None


TaskCfgT = TypeVar("TaskCfgT", bound=TaskCfg)
"""The class of a task's own section, for subclasses of `Setup` that suit any task."""


class Setup(Config, Generic[TaskCfgT]):
    """The config that is needed to build an environment. Trainers and viewers add sections."""

    version: Literal[1] = 1
    """The version of the config format."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The seed of all random number generators."""
    env: EnvCfg = EnvCfg()
    """The settings of the simulation."""
    task: TaskCfgT
    """The task's own settings."""
    task_version: int | None = Field(default=None, validate_default=True)
    """The version of the `task` section, filled in by the framework."""

    @field_validator("task_version")
    @classmethod
    def _check_task_version(cls, version: int | None, info: ValidationInfo) -> int | None:
        if "task" not in info.data:  # the task section has errors of its own to report
            return version
        latest = latest_version(info.data["task"].migrations)
        if version not in (None, latest):
            raise ValueError(
                f"it is {latest}. Only a run or a --config file may have another version."
            )
        return latest

    @classmethod
    def specialised(cls, values: Mapping[str, Any]) -> type[Self]:
        """Return the model that fits `values`, where a name in a section decides its other keys."""
        return cls

    @classmethod
    def applicable(cls, presets: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
        """Return the part of each preset, in order, that applies to a model from `specialised`."""
        return presets

    @classmethod
    def preset_folder(cls) -> str | None:
        """Return a subfolder of a task's presets, whose files apply over their namesakes."""
        return None

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values` with the model that fits them."""
        return super(Setup, cls.specialised(values)).parse(values, prefix)


def term_changes(env: EnvCfg) -> dict[TermPath, Any]:
    """Return the changes that `env` makes to each term."""
    changes: dict[TermPath, Any] = {}
    for section in TERM_SECTIONS:
        for name, entry in getattr(env, section).items():
            if section == "observations":
                changes |= {(section, name, term): entry[term] for term in entry}
            else:
                changes[section, name] = entry
    return changes


def without_terms(env: EnvCfg, paths: Collection[TermPath]) -> EnvCfg:
    """Return `env` without its changes to these terms."""
    sections: dict[str, Any] = {section: {} for section in TERM_SECTIONS}
    for path, changes in term_changes(env).items():
        if path not in paths:
            section = sections[path[0]]
            (section.setdefault(path[1], {}) if path[2:] else section)[path[-1]] = changes
    return env.model_copy(update=sections)


class UnknownTermsError(UserError):
    """A config changes terms that the task lacks, at least in the mode in which it was built."""

    def __init__(self, missing: Sequence[TermPath], known: Sequence[TermPath]) -> None:
        super().__init__("\n".join(_explain_missing_term(path, known) for path in missing))
        self.missing, self.known = missing, known

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.missing, self.known)


def _explain_missing_term(path: TermPath, known: Sequence[TermPath]) -> str:
    is_a_group = len(path) == 3 and all(other[:2] != path[:2] for other in known)
    *parent, name = path[:2] if is_a_group else path
    siblings = (other[len(parent)] for other in known if list(other[: len(parent)]) == parent)
    problem = unknown("group" if is_a_group else "term", name, dict.fromkeys(siblings))
    return f"env.{'.'.join(parent)}: {problem}"


def no_terms_error(paths: Sequence[TermPath]) -> UserError:
    """Return the error for changes to the terms of a task that is not written as terms."""
    keys = ", ".join(f"env.{'.'.join(path)}" for path in paths)
    return UserError(
        f"{keys}: this task has no terms to change. Only a task that passes `setup.env` to a "
        "ManagerRLEnv or a ManagerBasedEnv has."
    )


def without_empty_sections(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop null sections. One whose lines are all commented out means no change."""
    kept = dict(values)
    for key in values.keys() & model.model_fields.keys():
        annotation, value = model.model_fields[key].annotation, values[key]
        section = _model_in(annotation)
        if value is None and (section or get_origin(annotation) is dict):
            del kept[key]
        elif section and isinstance(value, Mapping):
            kept[key] = without_empty_sections(section, value)
    return kept


def _explain_problem(model: type[BaseModel], problem: ErrorDetails, prefix: str) -> str:
    key = prefix + ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        name = str(problem["loc"][-1])
        elsewhere = [
            prefix + path for path in _dotted_keys(model) if f".{path}".endswith(f".{name}")
        ]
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


def _dotted_keys(model: type[BaseModel]) -> Iterator[str]:
    """Yield every dotted key of a model, outside lists."""
    for name, field in model.model_fields.items():
        yield name
        if (section := _model_in(field.annotation)) and not get_origin(field.annotation):
            yield from (f"{name}.{key}" for key in _dotted_keys(section))


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """Return the model inside an annotation such as `tuple[Stage, ...]`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
