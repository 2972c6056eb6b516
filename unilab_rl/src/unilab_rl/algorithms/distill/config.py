"""Distillation's keys."""

from collections.abc import Sequence

from pydantic import Field

from unilab_rl.algorithms.perceptron.config import PerceptronCfg
from unilab_rl.config import AlgoCfg


class DistillCfg(AlgoCfg):
    """The `algo` section of distillation."""

    name: str = "distill"
    """Chooses these keys."""
    teacher: str = Field(min_length=1)
    """A run's folder, or one checkpoint, of any algorithm. The student's run keeps its weights."""
    actor: PerceptronCfg = PerceptronCfg()
    teacher_half_life: int = Field(default=10_000, ge=1)
    """The environment steps in which the share of steps that the teacher drives halves."""
    capacity: int = Field(default=200_000, ge=1, le=10**13)
    """How many of the latest transitions are learned from."""
    batch_size: int = Field(default=512, ge=1, le=2**24)
    """Transitions in one update, on each rank. `train.updates_per_step` says how often."""
    learning_rate: float = Field(default=2e-3, gt=0)
    """Adam's at the start."""
    final_lr_ratio: float = Field(default=0.05, ge=0, le=1)
    """A cosine takes the learning rate to this share of its start, at `train.total_steps`."""
    max_gradient_norm: float = Field(default=1.0, gt=0)
    """Larger gradients are scaled down to this."""

    def teachers(self) -> Sequence[str]:
        return [self.teacher]
