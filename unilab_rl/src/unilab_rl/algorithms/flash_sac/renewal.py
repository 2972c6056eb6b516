"""Lets the reward's scale forget weights under which nothing in replay was earned."""

import copy

from torch import Tensor

from unilab_rl.algorithms.flash_sac.reward_scale import RewardScale

# Comparing weights waits for the device.
_MOST_STEPS_BETWEEN_CHECKS = 100


class ScaleRenewal:
    """For replay that keeps each reward as it was earned, so that the scale must fit old ones too.

    When the weights change, fresh statistics are gathered beside the scale's. They take its place
    once replay holds nothing older than they are. While weights stay the same, nothing happens.
    """

    def __init__(self, scale: RewardScale, replay_steps: int) -> None:
        """`scale` has seen nothing yet, and replay holds `replay_steps` vector steps."""
        self._scale, self._blank, self._replay_steps = scale, copy.deepcopy(scale), replay_steps
        self._check_every = min(replay_steps, _MOST_STEPS_BETWEEN_CHECKS)
        self.weights: Tensor | None = None
        """Those under which the scale's statistics began."""
        self._successor: tuple[RewardScale, Tensor] | None = None
        self._steps = 0

    def observe(self, reward: Tensor, done: Tensor, weights: Tensor) -> None:
        self._steps += 1
        if self.weights is None:
            self.weights = weights.clone()
        elif self._successor is not None:
            fresh, first_weights = self._successor
            fresh.observe(reward, done)
            if self._steps == self._replay_steps:
                self._scale.load_state_dict(fresh.state_dict())
                self._scale.returns = fresh.returns
                self.weights, self._successor = first_weights, None
        elif self._steps % self._check_every == 0 and not weights.cpu().equal(self.weights.cpu()):
            self._successor, self._steps = (copy.deepcopy(self._blank), weights.clone()), 0
