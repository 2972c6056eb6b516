"""A task that takes a memory, or a privilege: each episode's cue of ±1 is shown only at its start.

Each of the four steps earns action × cue. The `actor` group is [cue if shown else 0, step / 4], and
the `critic` group adds the cue throughout.
"""

from pathlib import Path

import torch

from unilab_core import ArrayRLEnv, task
from unilab_core.envs import StepOutcome


class Cue(ArrayRLEnv):
    def __init__(self, setup):
        super().__init__(
            setup.env,
            rng=torch.Generator().manual_seed(setup.seed),
            step_dt=1.0,
            observation_sizes={"actor": 2, "critic": 3},
            action_size=1,
            episode_seconds=4,
        )
        self.cue = torch.zeros(self.num_envs)

    def _observe(self):
        actor = [self.cue * (self.episode_steps == 0), self.episode_steps / 4]
        return {"actor": torch.stack(actor, 1), "critic": torch.stack([*actor, self.cue], 1)}

    def _reset_worlds(self, mask):
        fresh = 2.0 * torch.randint(2, (self.num_envs,), generator=self.rng) - 1
        self.cue = torch.where(mask, fresh, self.cue)
        return self._observe()

    def _step_worlds(self, action):
        reward = action[:, 0] * self.cue
        return StepOutcome(self._observe(), reward, torch.zeros_like(reward).bool())


@task(presets=Path(__file__).with_name("cue_presets"))
def cue(setup):
    return Cue(setup)
