"""UniLab's environments for the runners of `rsl-rl-lib`, which is no dependency."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from unilab_core.contracts.environment import ArrayEnvState
from unilab_core.envs.array_rl import ArrayRLEnv
from unilab_core.errors import UserError

if TYPE_CHECKING:
    from tensordict import TensorDict

_STEPS_WITHOUT_LIMIT = 2**31 - 1


class RslRlVecEnv:
    """What `rsl_rl.env.VecEnv` asks for. It resets the worlds, and keeps the curricula's clock.

    Observations keep their groups' names, for the runner's `obs_groups`. Actions are clamped to
    [-1, 1]. Tensors stay on the environment's device.
    """

    def __init__(self, env: ArrayRLEnv) -> None:
        if not isinstance(env, ArrayRLEnv):
            raise UserError(f"rsl-rl-lib needs rewards, which a {type(env).__name__} lacks.")
        self.num_envs, self.num_actions, self.device = env.num_envs, env.action_size, env.device
        self.max_episode_length = env.max_episode_steps or _STEPS_WITHOUT_LIMIT
        self.cfg: dict[str, Any] = {}
        self._env, self._environment_steps = env, 0
        self._scores: dict[str, Tensor] = {}
        self._has_finished = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        env.auto_reset = True
        env.update_curriculum(0)
        self._obs = self._as_groups(env.reset().obs)

    @property
    def episode_length_buf(self) -> Tensor:
        """Steps that each world's episode has run. Setting it moves only the time-outs."""
        return self._env.episode_steps

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self._env.shorten_episodes(steps - self._env.episode_steps)

    def get_observations(self) -> TensorDict:
        """What to act on next."""
        return self._obs

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        """Observations, rewards, dones, and `time_outs`, `final_obs` and `log`."""
        self._env.update_curriculum(self._environment_steps)
        self._environment_steps += self.num_envs
        state = self._env.step(actions)
        self._obs = self._as_groups(state.obs)
        extras = {
            "time_outs": state.truncated,
            "final_obs": self._as_groups(state.final_obs),
            "log": self._log(state),
        }
        return self._obs, state.reward, state.done, extras

    def _as_groups(self, obs: Mapping[str, Tensor]) -> TensorDict:
        from tensordict import TensorDict

        # The runner holds on to them through the next step, and a task may refill its buffers.
        return TensorDict({name: obs[name].clone() for name in obs}, batch_size=[self.num_envs])

    def _log(self, state: ArrayEnvState) -> dict[str, Tensor]:
        """The runner averages each entry. Scores are of each env's last finished episode.

        Until an env has one, its episode so far stands in. Choosing the envs that have just ended
        would wait for a GPU, and might leave nothing to average.
        """
        scores, is_final = state.info["metrics"], self._has_finished & ~state.done
        self._scores = {
            name: torch.where(is_final, self._scores.get(name, score), score)
            for name, score in scores.items()
        }
        self._has_finished = self._has_finished | state.done
        log = {f"RewardTerm/{name}": term for name, term in state.info["reward_terms"].items()}
        return log | {f"Episode/{name}": score for name, score in self._scores.items()}
