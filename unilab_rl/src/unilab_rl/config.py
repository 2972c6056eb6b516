"""The sections that the trainer adds to a config. Defaults are FlashSAC's for a CPU simulator."""

from typing import Any, Generic, Literal

from pydantic import Field

from unilab_core.config import Config, Setup, TaskCfgT


class TrainCfg(Config):
    """The `train` section. Steps are environment steps, summed over worlds."""

    total_steps: int = Field(default=1_000_000, ge=1)
    """The budget, warm-up included. It is rounded up to whole vector steps."""
    warmup_steps: int = Field(default=10_000, ge=0)
    """No update happens until replay has received this many transitions."""
    warmup_actions: Literal["uniform", "policy"] = "uniform"
    updates_per_step: float = Field(default=1.0, gt=0, le=1e12)
    """Critic updates per vector step."""
    max_minutes: float | None = Field(default=None, gt=0)
    """Stop cleanly, with a checkpoint, after this long."""
    checkpoint_every: int = Field(default=100_000, ge=1)
    keep_checkpoints: int = Field(default=5, ge=2)
    save_replay: bool = True
    """Whether a clean stop saves replay, so that a resumed run need not refill it."""
    log_every: int = Field(default=2_000, ge=1)
    device: str = "cpu"
    """The learner's, such as `cuda`. Physics follows `env.backend`."""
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


class ActorCfg(Config):
    name: str = "flash_sac"
    """A name from the `unilab_actors` hook."""
    width: int = Field(default=128, ge=1, le=8192)
    blocks: int = Field(default=2, ge=0, le=64)
    options: dict[str, Any] | None = None
    """Passed to the actor, which checks them."""


class CriticCfg(Config):
    width: int = Field(default=256, ge=1, le=8192)
    blocks: int = Field(default=2, ge=0, le=64)
    atoms: int = Field(default=101, ge=2)
    value_bound: float = Field(default=5.0, gt=0, le=1e12)
    """Atoms span ± this, and rewards are scaled to fit."""


class FlashSacCfg(Config):
    """The `algo` section."""

    name: Literal["flash_sac"] = "flash_sac"
    actor: ActorCfg = ActorCfg()
    critic: CriticCfg = CriticCfg()
    batch_size: int = Field(default=512, ge=1)
    gamma: float = Field(default=0.99, ge=0, le=1)
    tau: float = Field(default=0.01, gt=0, le=1)
    """How far the target critics move after each update."""
    learning_rate: float = Field(default=3e-4, gt=0)
    final_lr_ratio: float = Field(default=0.5, ge=0, le=1)
    """A cosine takes the learning rate to this share of its start."""
    lr_horizon: int | None = Field(default=None, ge=1)
    """The cosine's length in optimizer steps. None means the run's planned updates."""
    actor_every: int = Field(default=2, ge=1)
    """Critic updates per update of the actor and the temperature."""
    mean_penalty: float = Field(default=0.0, ge=0)
    """Adds this times the squared length of the Gaussian's mean to the actor's loss."""
    policy_tau: float = Field(default=1.0, gt=0, le=1)
    """How far the policy that is evaluated and saved moves towards the actor after its update."""
    initial_temperature: float = Field(default=0.01, gt=0)
    target_std: float = Field(default=0.15, gt=0, le=1e12)
    """The target entropy is that of a Gaussian with this standard deviation."""
    max_noise_hold: int = Field(default=16, ge=1, le=2**24)
    """The most steps for which exploration noise is held."""


class ReplayCfg(Config):
    """The `replay` section."""

    capacity: int = Field(default=1_000_000, ge=1, le=10**13)
    """Transitions."""
    n_step: int = Field(default=1, ge=1, le=100)
    compact_critic: bool = False
    """Store only what the critic's observation adds to the actor's, with which it must begin."""
    reward: str | None = None
    """A name from the `unilab_replay_rewards` hook. Replay then stores the raw reward terms."""


class EvalCfg(Config):
    """The `eval` section."""

    episodes: int = Field(default=64, ge=1, le=10**6)
    """At least this many, in rounds of one episode in each of `env.num_envs` worlds."""
    every: int = Field(default=50_000, ge=0)
    """Environment steps between evaluations during training; 0 for none."""
    max_steps: int = Field(default=100_000, ge=1)
    """Control steps after which an episode that has not ended is scored as it stands."""


class TrainSetup(Setup[TaskCfgT], Generic[TaskCfgT]):
    train: TrainCfg = TrainCfg()
    algo: FlashSacCfg = FlashSacCfg()
    replay: ReplayCfg = ReplayCfg()
    eval: EvalCfg = EvalCfg()
