"""PPO's keys."""

import math

from pydantic import Field

from unilab_core import Config
from unilab_rl.algorithms.perceptron.config import PerceptronCfg, Widths
from unilab_rl.config import AlgoCfg

_USUAL_STEPS, _FEWEST_TRANSITIONS = 24, 2048


class ValueCfg(Config):
    hidden: Widths = (128, 128)
    """The widths of the hidden layers. It sees the `critic` group, or else `actor`."""
    normalize_returns: bool = True
    """Learn values in running standard deviations, so that the rewards' scale does not matter."""
    clip: float | None = Field(default=0.2, gt=0)
    """A value earns nothing by moving further than this in one update. None is no limit."""


class PpoCfg(AlgoCfg):
    """The `algo` section of PPO."""

    name: str = "ppo"
    """Chooses these keys."""
    actor: PerceptronCfg = PerceptronCfg()
    critic: ValueCfg = ValueCfg()
    rollout_steps: int | None = Field(default=None, ge=1, le=10**7)
    """Steps of every world between updates. None is 24, or enough for 2,048 transitions."""
    spread_time_outs: bool = True
    """Cut the first episodes short at random, so that a rollout holds every stage of an episode."""
    epochs: int = Field(default=5, ge=1, le=1000)
    """Passes over a rollout in one update."""
    minibatches: int = Field(default=4, ge=1, le=10**6)
    """Gradient steps in one pass."""
    gamma: float = Field(default=0.99, ge=0, le=1)
    """The discount per control step."""
    gae_lambda: float = Field(default=0.95, ge=0, le=1)
    """How far advantages trust later rewards, rather than the critic."""
    clip: float = Field(default=0.2, gt=0)
    """An action earns nothing by changing its probability by more than this share."""
    entropy_weight: float = Field(default=0.002, ge=0)
    """Of the bonus for the Gaussian's entropy."""
    initial_std: float = Field(default=0.5, gt=0, le=100)
    """Of the exploration noise on actions in [−1, 1]. It is learned from here on."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """Adam's at the start."""
    target_kl: float | None = Field(default=0.01, gt=0)
    """The learning rate adapts to keep each update about this large. None keeps it fixed."""
    max_gradient_norm: float = Field(default=1.0, gt=0)
    """For the actor, and for the critic."""

    def steps_in_a_rollout(self, worlds: int) -> int:
        rounds = math.ceil(_FEWEST_TRANSITIONS / (_USUAL_STEPS * worlds))
        return self.rollout_steps or _USUAL_STEPS * rounds
