"""The sections that the trainer adds to a config."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Generic, Literal, Self

from pydantic import ConfigDict, Field, create_model

from unilab_core import Config, Setup, UserError, plugins
from unilab_core.config import TaskCfgT, merge
from unilab_rl.contracts import Algorithm

DEFAULT_ALGORITHM = "flash_sac"


class TrainCfg(Config):
    """The `train` section. Steps are environment steps, summed over worlds."""

    total_steps: int = Field(default=1_000_000, ge=1)
    """The budget, warm-up included. It is rounded up to whole vector steps."""
    init_from: str | None = Field(default=None, min_length=1)
    """A run or a checkpoint whose weights this run starts from. `--init-from` sets it."""
    warmup_steps: int = Field(default=10_000, ge=0)
    """No update happens until replay has received this many transitions."""
    warmup_actions: Literal["uniform", "policy"] = "uniform"
    """What acts in the warm-up: uniform draws, or the untrained actor with its noise."""
    updates_per_step: float = Field(default=1.0, gt=0, le=1e12)
    """Updates per vector step, of FlashSAC's critics or of a student."""
    max_minutes: float | None = Field(default=None, gt=0)
    """Stop cleanly, with a checkpoint, after this long."""
    checkpoint_every: int = Field(default=100_000, ge=1)
    """Steps between checkpoints."""
    keep_checkpoints: int = Field(default=5, ge=2)
    """How many of the latest stay on disk."""
    save_replay: bool = True
    """Whether a clean stop saves replay, so that a resumed run need not refill it."""
    log_every: int = Field(default=2_000, ge=1)
    """Steps between logged points."""
    loggers: tuple[str, ...] = ("tensorboard",)
    """Names from the `unilab_loggers` hook, such as `csv` and `wandb`. `console` is always on."""
    device: str = "cpu"
    """The learner's, such as `cuda:1`; `auto` is a CUDA GPU, if any. Newton takes the same one."""
    threads: int = Field(default=0, ge=0, le=1024)
    """CPU threads for torch; 0 leaves the choice to torch."""
    collector: Literal["inline", "process"] = "inline"
    """`process` collects the next vector step in a second process while this one learns."""
    compile: bool = False
    """Compile the losses with `torch.compile`. On a CPU this needs a C++ compiler."""
    cuda_graph: bool = True
    """Replay each update as a CUDA graph, when one process learns on a GPU."""
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "fp32"
    """Of the networks' products. `auto` is bf16 where the hardware has it, and otherwise fp32."""


class AlgoCfg(Config):
    """The `algo` section. An algorithm subclasses it to add its own keys."""

    name: str = DEFAULT_ALGORITHM
    """A name from the `unilab_algorithms` hook. It decides the section's other keys."""

    def teachers(self) -> Sequence[str]:
        """The runs whose policies act in this one, and whose `TaskCfg.inherited_keys` it takes."""
        return ()


class _ForeignAlgoCfg(AlgoCfg):
    """That of a run from another trainer, whose policy a plugin can load."""

    model_config = ConfigDict(extra="allow")


class ReplayCfg(Config):
    """The `replay` section."""

    capacity: int = Field(default=1_000_000, ge=1, le=10**13)
    """Transitions."""
    n_step: int = Field(default=1, ge=1, le=100)
    """Steps of reward that a transition sums before it bootstraps."""
    compact_critic: bool = False
    """Store only what the critic's observation adds to the actor's, with which it must begin."""
    reward: str | None = None
    """A name from the `unilab_replay_rewards` hook. Replay then stores the raw reward terms."""


class EvalCfg(Config):
    """The `eval` section."""

    episodes: int = Field(default=64, ge=1, le=10**6)
    """At least this many for each of the task's cases, in rounds of `env.num_envs` worlds."""
    every: int = Field(default=50_000, ge=0)
    """Environment steps between evaluations during training; 0 for none."""
    max_steps: int = Field(default=100_000, ge=1)
    """Control steps after which an episode that has not ended is scored as it stands."""


class TrainSetup(Setup[TaskCfgT], Generic[TaskCfgT]):
    """A run's whole config."""

    train: TrainCfg = TrainCfg()
    algo: AlgoCfg = AlgoCfg()
    replay: ReplayCfg = ReplayCfg()
    eval: EvalCfg = EvalCfg()
    algorithm: ClassVar[str] = DEFAULT_ALGORITHM
    """The one for which the model is `specialised`."""

    @classmethod
    def specialised(cls, values: Mapping[str, Any]) -> type[Self]:
        """With the chosen algorithm's own `algo` section."""
        name = _algorithm_in(values)
        can_train = name in plugins.names("unilab_algorithms")
        if not can_train and name in plugins.names("unilab_policy_loaders"):
            return _with_algo(cls, name, _ForeignAlgoCfg)
        section: type = algorithm_named(name).config
        return _with_algo(cls, name, section)

    @classmethod
    def applicable(cls, presets: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
        """An `algo` section is for the algorithm last named by a preset, or else the default."""
        kept = []
        for count, preset in enumerate(presets, start=1):
            is_for_it = _algorithm_in(merge(presets[:count])) == cls.algorithm
            kept.append({key: preset[key] for key in preset if is_for_it or key != "algo"})
        return kept

    @classmethod
    def preset_folder(cls) -> str | None:
        """A task keeps its settings for an algorithm in a folder of that name."""
        return cls.algorithm


def algorithm_named(name: str) -> type[Algorithm]:
    algorithm = plugins.resolve("unilab_algorithms", name)
    is_algorithm = isinstance(algorithm, type) and issubclass(algorithm, Algorithm)
    config = getattr(algorithm, "config", None)
    if not (is_algorithm and isinstance(config, type) and issubclass(config, AlgoCfg)):
        raise UserError(
            f"The algorithm {name!r} must be a subclass of unilab_rl.Algorithm, "
            "whose `config` is a subclass of unilab_rl.AlgoCfg."
        )
    if missing := ", ".join(sorted(algorithm.__abstractmethods__)):
        raise UserError(f"The algorithm {name!r} does not define {missing}.")
    if not inspect.isgeneratorfunction(algorithm.update):
        raise UserError(f"The algorithm {name!r} must `yield` each update's losses from `update`.")
    return algorithm


def _algorithm_in(values: Mapping[str, Any]) -> str:
    section = values.get("algo")
    named = {"name": section["name"]} if isinstance(section, Mapping) and "name" in section else {}
    return AlgoCfg.parse(named, "algo.").name


@cache
def _with_algo(setup: type[Any], name: str, section: type[AlgoCfg]) -> type[Any]:
    fields: dict[str, Any] = {"algo": (section, _default_of(section))}
    model = create_model(setup.__name__, __base__=setup, **fields)
    model.algorithm = name  # type: ignore[attr-defined]
    return model


def _default_of(section: type[AlgoCfg]) -> Any:
    """One with a required key has none."""
    required = any(field.is_required() for field in section.model_fields.values())
    return ... if required else section()
