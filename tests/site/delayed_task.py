"""A task whose reward comes a step late, and whose immediate reward points the wrong way.

Each step shows a cue of ±1. Agreeing with it by x = action × cue costs x / 4 at once, and earns x
at the next step, until which it is observed as what is owed.
"""

from pathlib import Path

import torch

from unilab_core import ArrayRLEnv, task
from unilab_core.envs import StepOutcome


class Delayed(ArrayRLEnv):
    def __init__(self, setup):
        super().__init__(
            setup.env,
            rng=torch.Generator().manual_seed(setup.seed),
            step_dt=1.0,
            observation_sizes={"actor": 2},
            action_size=1,
            episode_seconds=10,
        )
        self.cue = self.owed = torch.zeros(self.num_envs)

    def _new_cues(self):
        return 2.0 * torch.randint(2, (self.num_envs,), generator=self.rng) - 1

    def _observe(self):
        return {"actor": torch.stack([self.cue, self.owed], 1)}

    def _reset_worlds(self, mask):
        self.cue, self.owed = torch.where(mask, self._new_cues(), self.cue), self.owed * ~mask
        return self._observe()

    def _step_worlds(self, action):
        agreement = action[:, 0] * self.cue
        reward = self.owed - agreement / 4
        self.cue, self.owed = self._new_cues(), agreement
        return StepOutcome(self._observe(), reward, torch.zeros_like(reward).bool())


@task(presets=Path(__file__).with_name("delayed_presets"))
def delayed(setup):
    return Delayed(setup)
