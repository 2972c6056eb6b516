"""FlashSAC's config keys."""

from typing import Any, Literal

from pydantic import Field

from unilab_core import Config
from unilab_rl.config import AlgoCfg


class ActorCfg(Config):
    """The `algo.actor` section of FlashSAC."""

    name: str = "flash_sac"
    """The actor network: `flash_sac`, `calm` (which starts at the zero action) or a plugin's."""
    width: int = Field(default=128, ge=1, le=8192)
    """The hidden width of the actor."""
    blocks: int = Field(default=2, ge=0, le=64)
    """The number of residual blocks in the actor."""
    options: dict[str, Any] | None = None
    """The options of a plugin's actor, which checks them itself."""


class CriticCfg(Config):
    """The `algo.critic` section of FlashSAC."""

    name: Literal["flash_sac", "mlp"] = "flash_sac"
    """The critic network: the paper's, or an `mlp` with layer norm, which is faster on a CPU."""
    width: int = Field(default=256, ge=1, le=8192)
    """The hidden width of each of the two critics."""
    blocks: int = Field(default=2, ge=0, le=64)
    """The number of residual blocks in each critic, or of an `mlp`'s hidden layers less one."""
    atoms: int = Field(default=101, ge=2)
    """The number of atoms of the categorical critic."""
    value_bound: float = Field(default=5.0, gt=0, le=1e12)
    """The critic's support is ± this value, and rewards are scaled so that returns fit in it."""


class FlashSacCfg(AlgoCfg):
    """The `algo` section of FlashSAC. Its defaults are the paper's for a CPU simulator."""

    actor: ActorCfg = ActorCfg()
    critic: CriticCfg = CriticCfg()
    batch_size: int = Field(default=512, ge=1)
    """The transitions in one update, on each rank."""
    gamma: float = Field(default=0.99, ge=0, le=1)
    """The discount factor γ, per control step."""
    tau: float = Field(default=0.01, gt=0, le=1)
    """The Polyak averaging rate τ of the target critics."""
    optimizer: Literal["adam", "soap"] = "adam"
    """`adam`, or `soap`, whose steps cost more and teach a small network more."""
    learning_rate: float = Field(default=3e-4, gt=0)
    """The initial learning rate, for the actor, the critics and the temperature."""
    final_lr_ratio: float = Field(default=0.5, ge=0, le=1)
    """The final learning rate of the cosine schedule, as a fraction of the initial one."""
    lr_horizon: int | None = Field(default=None, ge=1)
    """The length of the cosine schedule in optimizer steps. None is the run's planned updates."""
    actor_every: int = Field(default=2, ge=1)
    """The policy delay: critic updates per update of the actor and the temperature."""
    mean_penalty: float = Field(default=0.0, ge=0)
    """The weight of an L2 penalty on the actor's mean before the tanh."""
    smoothness: float = Field(default=0.0, ge=0)
    """The weight of an L2 penalty on how the actor's mean changes in `replay.n_step` steps."""
    guidance: float = Field(default=0.0, ge=0)
    """The initial weight of a behaviour-cloning loss towards the task's `suggestion` group."""
    guidance_half_life: int = Field(default=2_000, ge=1)
    """The half-life of `algo.guidance`, in updates."""
    policy_tau: float = Field(default=1.0, gt=0, le=1)
    """The rate of the actor's moving average, which is evaluated and exported. 1 is the actor."""
    initial_temperature: float = Field(default=0.01, gt=0)
    """The initial temperature α, which weighs entropy against the scaled reward."""
    target_std: float = Field(default=0.15, gt=0, le=1e12)
    """The target entropy is that of a Gaussian with this standard deviation."""
    max_noise_hold: int = Field(default=16, ge=1, le=2**24)
    """The maximum number of steps for which one sample of exploration noise is repeated."""
