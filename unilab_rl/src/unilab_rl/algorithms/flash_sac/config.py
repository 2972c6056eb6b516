"""FlashSAC's keys."""

from typing import Any

from pydantic import Field

from unilab_core import Config
from unilab_rl.config import AlgoCfg


class ActorCfg(Config):
    name: str = "flash_sac"
    """A name from the `unilab_actors` hook. The trainer has `flash_sac` and `calm`."""
    width: int = Field(default=128, ge=1, le=8192)
    """Features in the trunk."""
    blocks: int = Field(default=2, ge=0, le=64)
    """Residual blocks in the trunk."""
    options: dict[str, Any] | None = None
    """Passed to the actor, which checks them."""


class CriticCfg(Config):
    width: int = Field(default=256, ge=1, le=8192)
    """Features in the trunk."""
    blocks: int = Field(default=2, ge=0, le=64)
    """Residual blocks in the trunk."""
    atoms: int = Field(default=101, ge=2)
    """Values among which a critic shares out the return's probability."""
    value_bound: float = Field(default=5.0, gt=0, le=1e12)
    """Atoms span ± this, and rewards are scaled to fit."""


class FlashSacCfg(AlgoCfg):
    """The `algo` section. Defaults are FlashSAC's for a CPU simulator."""

    actor: ActorCfg = ActorCfg()
    critic: CriticCfg = CriticCfg()
    batch_size: int = Field(default=512, ge=1)
    """Transitions in one update, on each rank."""
    gamma: float = Field(default=0.99, ge=0, le=1)
    """The discount per control step."""
    tau: float = Field(default=0.01, gt=0, le=1)
    """How far the target critics move after each update."""
    learning_rate: float = Field(default=3e-4, gt=0)
    """Adam's at the start, for the actor, the critics and the temperature."""
    final_lr_ratio: float = Field(default=0.5, ge=0, le=1)
    """A cosine takes the learning rate to this share of its start."""
    lr_horizon: int | None = Field(default=None, ge=1)
    """The cosine's length in optimizer steps. None means the run's planned updates."""
    actor_every: int = Field(default=2, ge=1)
    """Critic updates per update of the actor and the temperature."""
    mean_penalty: float = Field(default=0.0, ge=0)
    """Adds this times the squared length of the Gaussian's mean to the actor's loss."""
    guidance: float = Field(default=0.0, ge=0)
    """Adds this times the squared distance from the task's `suggestion` to the actor's loss."""
    guidance_half_life: int = Field(default=2_000, ge=1)
    """The updates in which `guidance` halves."""
    policy_tau: float = Field(default=1.0, gt=0, le=1)
    """How far the policy that is evaluated and saved moves towards the actor after its update."""
    initial_temperature: float = Field(default=0.01, gt=0)
    """The weight α of entropy against scaled reward, which is learned from here on."""
    target_std: float = Field(default=0.15, gt=0, le=1e12)
    """The target entropy is that of a Gaussian with this standard deviation."""
    max_noise_hold: int = Field(default=16, ge=1, le=2**24)
    """The most steps for which exploration noise is held."""
