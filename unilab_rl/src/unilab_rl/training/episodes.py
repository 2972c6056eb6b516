"""Sums up collected steps for the logs, on the environment's device."""

from collections import defaultdict

import torch
from torch import Tensor

from unilab_core import ArrayEnvState


class EpisodeLog:
    """Per-step values are averaged over steps, and episode results over finished episodes."""

    def __init__(self) -> None:
        self._return: Tensor | float = 0.0
        self._length: Tensor | float = 0.0
        self._clear()

    def record(self, state: ArrayEnvState) -> None:
        done, info = state.done, state.info
        total, length = self._return + state.reward, self._length + torch.ones_like(state.reward)
        self._return, self._length = total * ~done, length * ~done
        per_step = {
            "Reward/total": state.reward,
            **{f"RewardTerm/{name}": value for name, value in info["reward_terms"].items()},
        }
        per_episode = {
            "Episode/return": total,
            "Episode/length": length,
            **{f"Episode/{name}": value for name, value in info["metrics"].items()},
            **{f"Termination/{name}": value for name, value in info["terminations"].items()},
        }
        self._step_names, self._episode_names = list(per_step), list(per_episode)
        self._sums["steps"] += torch.stack(list(per_step.values())).mean(1)
        self._sums["episodes"] += (torch.stack(list(per_episode.values())) * done).sum(1)
        self._sums["finished"] += done.sum()
        self._sums["diverged"] += info["diverged"].sum()
        self._steps += 1
        self._latest.update(info["log"])

    def flush(self) -> dict[str, float]:
        """The scalars since the last flush. What did not happen in that time is left out."""
        sums = {name: torch.as_tensor(total) for name, total in self._sums.items()}
        scalars = {name: float(value) for name, value in self._latest.items()}
        if self._steps:
            scalars |= zip(self._step_names, (sums["steps"] / self._steps).tolist(), strict=True)
            scalars["Physics/diverged"] = float(sums["diverged"])
            if sums["finished"]:
                means = sums["episodes"] / sums["finished"]
                scalars |= zip(self._episode_names, means.tolist(), strict=True)
        self._clear()
        return scalars

    def _clear(self) -> None:
        self._sums: dict[str, Tensor | float] = defaultdict(float)
        self._latest: dict[str, Tensor | float] = {}
        self._steps = 0
