"""Acts in the environment, one vector step at a time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from unilab_rl.config import TrainSetup
from unilab_rl.environments import build_env
from unilab_rl.experience import EnvShape, Experience
from unilab_rl.flash_sac.exploration import HeldNoise
from unilab_rl.hardware import restore_generator
from unilab_rl.replay.layout import ObservationLayout

_STEPS_BETWEEN_LAYOUT_CHECKS = 100


class Collector:
    def __init__(self, setup: TrainSetup[Any]) -> None:
        self.env = env = build_env(setup)
        layout = ObservationLayout.of(env.observation_sizes, setup.replay.compact_critic)
        self.shape = EnvShape(layout, env.action_size, env.step_dt, env.weighted_terms)
        uniform = setup.train.warmup_actions == "uniform"
        self._uniform_until = setup.train.warmup_steps if uniform else 0
        self._rng = torch.Generator(env.device).manual_seed(setup.seed + 2**30)
        self._actions = (env.num_envs, env.action_size)
        self._noise = HeldNoise(self._actions, setup.algo.max_noise_hold, self._rng)
        self._steps = 0

    def begin(self, environment_steps: int) -> Tensor:
        """Reset every world, and return the first observations."""
        self.env.update_curriculum(environment_steps)
        obs = self.env.reset().obs
        self.shape.layout.check(obs)
        return self.shape.layout.pack(obs)

    @torch.no_grad()
    def collect(self, environment_steps: int, actor: nn.Module) -> Experience:
        env, layout = self.env, self.shape.layout
        stage = env.update_curriculum(environment_steps)
        if environment_steps < self._uniform_until:
            action = 2 * torch.rand(self._actions, generator=self._rng, device=env.device) - 1
        else:
            outputs = actor(env.state.obs["actor"].to(next(actor.parameters()).device))
            mean, log_std = (output.to(env.device) for output in outputs)
            action = torch.addcmul(mean, log_std.exp(), self._noise.next()).tanh()
        state = env.step(action)
        obs = state.obs if env.auto_reset else env.reset(state.done).obs
        if self._steps % _STEPS_BETWEEN_LAYOUT_CHECKS == 0:
            layout.check(obs)
        self._steps += 1
        ends = state.terminated, state.truncated
        packed = layout.pack(state.final_obs), layout.pack(obs)
        return Experience(action, state.reward, *ends, *packed, state.info, stage)

    def state_dict(self) -> dict[str, Any]:
        return {"env": self.env.state_dict(), "rng": self._rng.get_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = dict(state["env"])
        if "rng" in saved:  # It may be another kind of device's.
            restore_generator(self.env.rng, saved["rng"])
            saved["rng"] = self.env.rng.get_state()
        self.env.load_state_dict(saved)
        restore_generator(self._rng, state["rng"])

    def close(self) -> None:
        self.env.close()
