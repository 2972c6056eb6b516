"""Steps the worlds in this process."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_rl.collection.environments import build_env, shape_of
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import Algorithm, Experience, Explorer
from unilab_rl.machine.hardware import restore_generator


class Collector:
    def __init__(self, setup: TrainSetup[Any]) -> None:
        self.env = build_env(setup)
        self.shape = shape_of(self.env)
        self._rng = torch.Generator(self.env.device).manual_seed(setup.seed + 2**30)

    def begin(self, environment_steps: int, spread_time_outs: bool = False) -> Mapping[str, Tensor]:
        """Reset every world, and return the first observations."""
        self.env.update_curriculum(environment_steps)
        self._obs = _kept(self.env.reset().obs)
        if spread_time_outs and (limit := self.env.max_episode_steps):
            worlds, rng = (self.env.num_envs,), self._rng
            self.env.shorten_episodes(
                torch.randint(limit, worlds, generator=rng, device=rng.device)
            )
        return self._obs

    @torch.no_grad()
    def collect(self, environment_steps: int, actor: Algorithm | Explorer) -> Experience:
        env, obs = self.env, self._obs
        stage = env.update_curriculum(environment_steps)
        action = actor.act(obs, self._rng, environment_steps)
        state = env.step(action)
        final_obs = _kept(state.final_obs)
        next_obs = state.obs if env.auto_reset else env.reset(state.done).obs
        self._obs = final_obs if next_obs is state.final_obs else _kept(next_obs)
        return Experience(
            obs=obs,
            action=action,
            reward=state.reward,
            terminated=state.terminated,
            truncated=state.truncated,
            final_obs=final_obs,
            next_obs=self._obs,
            info=state.info,
            stage=stage,
        )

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


def _kept(obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """An algorithm may hold on to observations, and a task may fill the same buffers again."""
    return {group: values.clone() for group, values in obs.items()}
