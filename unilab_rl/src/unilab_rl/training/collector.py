"""Acts in the environment, one vector step at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unilab_core import ArrayRLEnv
from unilab_rl.config import TrainSetup
from unilab_rl.flash_sac.exploration import HeldNoise
from unilab_rl.replay.layout import ObservationLayout
from unilab_rl.training.episodes import EpisodeLog


class Experience(NamedTuple):
    """One vector step, with observations packed for replay."""

    action: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    final_obs: Tensor
    obs: Tensor
    stage: tuple[int, ...]
    """The curriculum stage under which the step was taken."""


class Collector:
    def __init__(
        self, setup: TrainSetup[Any], env: ArrayRLEnv, layout: ObservationLayout, actor: nn.Module
    ) -> None:
        self._env, self._layout, self._actor = env, layout, actor
        self._device = next(actor.parameters()).device
        uniform = setup.train.warmup_actions == "uniform"
        self._uniform_until = setup.train.warmup_steps if uniform else 0
        self._rng = torch.Generator(self._device).manual_seed(setup.seed + 1)
        self._shape = (env.num_envs, env.action_size)
        self._noise = HeldNoise(self._shape, setup.algo.max_noise_hold, self._rng)
        self.log = EpisodeLog()

    def begin(self, environment_steps: int) -> Tensor:
        """Reset every world, and return the first observations."""
        self._env.update_curriculum(environment_steps)
        obs = self._env.reset().obs
        self._layout.check(obs)
        return self._layout.pack(obs).to(self._device)

    @torch.no_grad()
    def collect(self, environment_steps: int) -> Experience:
        env = self._env
        stage = env.update_curriculum(environment_steps)
        if environment_steps < self._uniform_until:
            action = 2 * torch.rand(self._shape, generator=self._rng, device=self._device) - 1
        else:
            mean, log_std = self._actor(env.state.obs["actor"].to(self._device))
            action = torch.addcmul(mean, log_std.exp(), self._noise.next()).tanh()
        state = env.step(action)
        self.log.record(state)
        obs = state.obs if env.auto_reset else env.reset(state.done).obs
        packed = self._layout.pack(state.final_obs), self._layout.pack(obs)
        tensors = (action, state.reward, state.terminated, state.truncated, *packed)
        return Experience._make([*(tensor.to(self._device) for tensor in tensors), stage])

    def flush_log(self) -> dict[str, float]:
        self._layout.check(self._env.state.obs)
        return self.log.flush()

    def state_dict(self) -> dict[str, Any]:
        return {"env": self._env.state_dict(), "rng": self._rng.get_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._env.load_state_dict(state["env"])
        self._rng.set_state(state["rng"])

    def close(self) -> None:
        self._env.close()
