"""Sums up collected steps for the logs, without waiting for the device."""

import torch
from torch import Tensor

from unilab_rl.contracts import Experience


class EpisodeLog:
    """Per-world values are averaged over steps, and episodes' results over finished episodes."""

    def __init__(self) -> None:
        self._return: Tensor | float = 0.0
        self._length: Tensor | float = 0.0
        self._totals: dict[tuple[str, ...], tuple[Tensor, Tensor]] = {}
        self._latest: dict[str, Tensor | float] = {}

    def record(self, step: Experience) -> None:
        done, info = step.terminated | step.truncated, step.info
        total, length = self._return + step.reward, self._length + torch.ones_like(step.reward)
        self._return, self._length = total * ~done, length * ~done
        per_step = {f"RewardTerm/{name}": value for name, value in info["reward_terms"].items()}
        for name, value in info["log"].items():
            per_world = isinstance(value, Tensor) and value.shape == done.shape
            (per_step if per_world else self._latest)[name] = value
        self._accumulate({"Reward/total": step.reward, **per_step}, ~info["diverged"])
        per_episode = {
            "Episode/return": total,
            "Episode/length": length,
            **{f"Episode/{name}": value for name, value in info["metrics"].items()},
            **{f"Termination/{name}": value for name, value in info["terminations"].items()},
            "Termination/diverged": info["diverged"],
        }
        self._accumulate(per_episode, done)

    def flush(self) -> dict[str, float]:
        """The scalars since the last flush. What did not happen in that time is left out."""
        scalars = {name: float(value) for name, value in self._latest.items()}
        for names, (sums, count) in self._totals.items():
            if count:
                scalars.update(zip(names, (sums / count).tolist(), strict=True))
        self._totals, self._latest = {}, {}
        return scalars

    def _accumulate(self, values: dict[str, Tensor], counted: Tensor) -> None:
        sums, count = self._totals.get(tuple(values), (0, 0))
        added = torch.where(counted, torch.stack(list(values.values())), 0).sum(1)
        self._totals[tuple(values)] = sums + added, count + counted.sum()
