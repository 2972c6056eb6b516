"""Config models, and the merging of presets, files and overrides into them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar, get_args

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from unilab_core.errors import UserError, unknown

Overrides = Mapping[str, Any] | Sequence[str]
"""A mapping, whose keys may be dotted, or `KEY=VALUE` strings as typed on a command line."""

# In a path on a command line, YAML would take " #" for a comment and ": " for a mapping.
_PLAIN_TEXT = re.compile(r"""([^=]+)=(?![\[{"'])(.*(?: #|: ).*)""")
_UNREADABLE = (yaml.YAMLError, OmegaConfBaseException)


class Config(BaseModel):
    """Base of every config: frozen, finite, and with no unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`. Mistakes raise a `UserError` that names each key, after `prefix`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (_explain(cls, problem, prefix) for problem in error.errors())
            raise UserError("\n".join(problems)) from error

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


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
    """CPU threads for physics; 0 uses every core."""
    sim: dict[str, Any] = {}
    """Solver settings that replace the task's own, such as `max_contacts`."""


_ByCondition = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Review:
    """How a trainer is to judge a task's policies. Changes are to keys of the `task` section.

    The run keeps a new policy only if it has more `merit` than the one kept so far, under the
    last of the `conditions` and in worlds that no evaluation uses, and is `no_worse` than the
    zero action, with all the conditions in view.
    """

    conditions: Mapping[str, Mapping[str, Any]]
    """By name, the changes under which each policy is scored."""
    baselines: Mapping[str, Mapping[str, Any]]
    """By name, the changes under which the zero action is scored beside the trained policy."""
    shown: Sequence[str]
    """The scores in the table that ends a run."""
    merit: Callable[[Mapping[str, float]], float]
    no_worse: Callable[[_ByCondition, _ByCondition], bool]
    """Whether the first scores, by condition, are as good as the second in practice."""
    margin: float = 0.0
    """A gain in merit up to this is taken for chance."""


class TaskCfg(Config):
    """The `task` section. A task subclasses it to add its own keys."""

    name: str = ""
    """The task's registered name, filled in by the framework."""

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

    def implied_preset(self) -> str | None:
        """A preset that suits these values. It applies over `default`, and under all else."""
        return None

    def verdicts(self, scores: Mapping[str, float]) -> Mapping[str, bool]:
        """What follows from an evaluation's mean scores, to be reported among them."""
        return {}

    def review(self) -> Review | None:
        """With None, a run keeps its latest policy and compares it with the untrained one."""
        return None


TaskCfgT = TypeVar("TaskCfgT", bound=TaskCfg)


class Setup(Config, Generic[TaskCfgT]):
    """All that is needed to build an environment. Trainers and viewers add their sections."""

    version: Literal[1] = 1
    """The version of the config format."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds every random draw."""
    env: EnvCfg = EnvCfg()
    task: TaskCfgT


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML file's mapping. `${...}` stays text, and no tag builds an object."""
    try:
        with path.open("rb") as stream:
            loaded = OmegaConf.load(stream)
    except (OSError, *_UNREADABLE) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not isinstance(loaded, DictConfig):
        raise UserError(f"{path} must hold `key: value` pairs, not a list.")
    return {str(key): value for key, value in _plain(loaded).items()}


def without_empty_sections(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    """A section whose lines are all commented out reads as null, and means no change."""
    kept = dict(values)
    for key, value in values.items():
        section = (
            _model_in(model.model_fields[key].annotation) if key in model.model_fields else None
        )
        if section and value is None:
            del kept[key]
        elif section and isinstance(value, Mapping):
            kept[key] = without_empty_sections(section, value)
    return kept


def merge(layers: Iterable[Overrides]) -> dict[str, Any]:
    """Later layers win. Mappings merge key by key; lists are replaced whole."""
    merged = OmegaConf.create()
    for layer in layers:
        for item in layer:
            try:
                if isinstance(layer, Mapping):
                    OmegaConf.update(merged, item, layer[item], force_add=True)
                elif plain := _PLAIN_TEXT.fullmatch(item):
                    OmegaConf.update(merged, plain[1], plain[2], force_add=True)
                elif item.find("=") > 0:
                    merged.merge_with_dotlist([item])
                else:
                    raise ValueError("an override is written KEY=VALUE, with no spaces")
            except (ValueError, TypeError, *_UNREADABLE) as error:
                raise UserError(f"Cannot apply {item!r}: {str(error).splitlines()[0]}") from error
    return _plain(merged)


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=False)


def _explain(model: type[BaseModel], problem: ErrorDetails, prefix: str) -> str:
    key = prefix + ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        for part in problem["loc"][:-1]:
            if isinstance(part, str) and part in model.model_fields:
                model = _model_in(model.model_fields[part].annotation) or model
        section = key.removesuffix(str(problem["loc"][-1]))
        return unknown("key", key, (section + name for name in model.model_fields))
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    if problem["type"] == "missing":
        return f"{key} is required."
    if problem["type"] == "model_type":
        return f"{key} is a section: set one of its keys, as in {key}.KEY=VALUE."
    return f"{key}: {problem['msg']}, not {problem['input']!r}."


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """The model inside an annotation such as `tuple[Stage, ...]`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
