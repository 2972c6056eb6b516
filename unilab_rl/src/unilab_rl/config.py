"""The config sections that the trainer adds: `train`, `algo`, `replay` and `eval`."""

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
    """The `train` section. Its steps are environment steps, summed over all envs."""

    total_steps: int = Field(default=1_000_000, ge=1)
    """The environment steps to train for, warm-up included, rounded up to whole vector steps."""
    init_from: str | None = Field(default=None, min_length=1)
    """The run or checkpoint whose weights this run starts from. `--init-from` sets it."""
    warmup_steps: int = Field(default=10_000, ge=0)
    """The transitions that the replay buffer must receive before the first update."""
    warmup_actions: Literal["uniform", "policy"] = "uniform"
    """The actions of the warm-up: `uniform` random ones, or samples from the initial `policy`."""
    updates_per_step: float = Field(default=1.0, gt=0, le=1e12)
    """The gradient updates per vector step, for FlashSAC and distillation."""
    max_minutes: float | None = Field(default=None, gt=0)
    """The wall-clock minutes after which the run saves a checkpoint and stops."""
    early_stop: bool = False
    """Whether to stop once the task's selection rule finds nothing left to gain.

    Giving `train.total_steps` or `train.max_minutes` turns it off, unless you give this too.
    """
    checkpoint_every: int = Field(default=100_000, ge=1)
    """The environment steps between checkpoints."""
    keep_checkpoints: int = Field(default=5, ge=2)
    """The number of recent checkpoints that stay on disk."""
    save_replay: bool = True
    """Whether a clean stop saves the replay buffer, so that a resumed run need not refill it."""
    log_every: int = Field(default=2_000, ge=1)
    """The environment steps between logged points."""
    loggers: tuple[str, ...] = ("tensorboard",)
    """The loggers beside the console: `tensorboard`, `csv`, `wandb` or a plugin's."""
    device: str = "cpu"
    """The device of the learner and of Newton, such as `cuda:1`. `auto` prefers a CUDA GPU."""
    threads: int = Field(default=0, ge=0, le=1024)
    """The number of CPU threads for torch. 0 leaves the choice to torch."""
    collector: Literal["inline", "process"] = "inline"
    """Where envs are stepped: `inline`, or in a second `process` while the learner updates."""
    compile: bool = False
    """Whether FlashSAC's losses go through `torch.compile`. On a CPU it needs a C++ compiler."""
    cuda_graph: bool = True
    """Whether FlashSAC's update runs as a CUDA graph when a single process learns on a GPU."""
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "fp32"
    """FlashSAC's mixed precision. `auto` is bf16 where the hardware has it, and otherwise fp32."""


class AlgoCfg(Config):
    """The `algo` section. An algorithm subclasses it to add its own keys."""

    name: str = DEFAULT_ALGORITHM
    """The algorithm: `flash_sac`, `ppo`, `distill` or a plugin's. It decides the other keys."""

    def teachers(self) -> Sequence[str]:
        """Return the runs whose policies act in this run, which inherits their `task` keys."""
        return ()


class _ExternalAlgoCfg(AlgoCfg):
    """The `algo` section of another trainer's run, whose policy a plugin can load."""

    model_config = ConfigDict(extra="allow")


class ReplayCfg(Config):
    """The `replay` section, which configures FlashSAC's replay buffer."""

    capacity: int = Field(default=1_000_000, ge=1, le=10**13)
    """The capacity of the replay buffer, in transitions."""
    n_step: int = Field(default=1, ge=1, le=100)
    """The n of n-step returns: the rewards that a transition sums before it bootstraps."""
    compact_critic: bool = False
    """Whether to store the actor's observation only once. The critic's must begin with it."""
    reward: str | None = None
    """A name from the `unilab_replay_rewards` hook, to store raw reward terms and relabel them."""


class EvalCfg(Config):
    """The `eval` section."""

    episodes: int = Field(default=64, ge=1, le=10**6)
    """The minimum episodes for each of the task's cases, run in rounds of `env.num_envs`."""
    every: int = Field(default=50_000, ge=0)
    """The environment steps between evaluations in training. 0 leaves only the first and last."""
    max_steps: int = Field(default=100_000, ge=1)
    """The control steps after which an unfinished evaluation episode is scored as it stands."""


class TrainSetup(Setup[TaskCfgT], Generic[TaskCfgT]):
    """The whole config of a training run."""

    train: TrainCfg = TrainCfg()
    algo: AlgoCfg = AlgoCfg()
    replay: ReplayCfg = ReplayCfg()
    eval: EvalCfg = EvalCfg()
    algorithm: ClassVar[str] = DEFAULT_ALGORITHM
    """The name of the algorithm for which this model is `specialised`."""

    @classmethod
    def specialised(cls, values: Mapping[str, Any]) -> type[Self]:
        """Return the model whose `algo` section is that of the algorithm named in `values`."""
        name = _algorithm_name(values)
        can_train = name in plugins.names("unilab_algorithms")
        if not can_train and name in plugins.names("unilab_policy_loaders"):
            return _with_algo_section(cls, name, _ExternalAlgoCfg)
        section: type = find_algorithm(name).config
        return _with_algo_section(cls, name, section)

    @classmethod
    def applicable(cls, presets: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
        """Return the presets without the `algo` sections that are meant for another algorithm.

        A section is meant for the algorithm last named by a preset, or else for the default one.
        """
        kept = []
        for count, preset in enumerate(presets, start=1):
            applies = _algorithm_name(merge(presets[:count])) == cls.algorithm
            kept.append({key: preset[key] for key in preset if applies or key != "algo"})
        return kept

    @classmethod
    def preset_folder(cls) -> str | None:
        """Return the algorithm's name, which is the folder of a task's presets for it."""
        return cls.algorithm


def budget_overrides(requested: Mapping[str, Any]) -> dict[str, bool]:
    """Return the override that makes a run spend a budget which the user has `requested`."""
    keys = requested.get("train") or {}
    has_budget = "total_steps" in keys or "max_minutes" in keys
    return {"train.early_stop": False} if has_budget and "early_stop" not in keys else {}


def find_algorithm(name: str) -> type[Algorithm]:
    """Return the algorithm registered as `name`, after checking that it meets the contract."""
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


def _algorithm_name(values: Mapping[str, Any]) -> str:
    section = values.get("algo")
    named = {"name": section["name"]} if isinstance(section, Mapping) and "name" in section else {}
    return AlgoCfg.parse(named, "algo.").name


@cache
def _with_algo_section(setup: type[Any], name: str, section: type[AlgoCfg]) -> type[Any]:
    has_required_key = any(field.is_required() for field in section.model_fields.values())
    fields: dict[str, Any] = {"algo": (section, ... if has_required_key else section())}
    model = create_model(setup.__name__, __base__=setup, **fields)
    model.algorithm = name  # type: ignore[attr-defined]
    return model
