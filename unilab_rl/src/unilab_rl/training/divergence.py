"""Counts the training episodes that go non-finite, and where each did."""

from collections import Counter

import torch
from torch import Tensor

from unilab_rl.contracts import Experience

_FEWEST_TO_STOP, _LONGEST_MEMORY = 20, 10
"""Diverged episodes; and episodes for each env, after which older ones fade."""


class DivergenceLog:
    """Shares count the episodes under way too, since those that diverge are the first to end."""

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._pending: dict[str, Tensor] = {}
        self._totals: Counter[str] = Counter()
        self._recent_ended = self._recent_diverged = 0.0

    def record(self, step: Experience) -> None:
        """It never waits for the device."""
        masks = {"ended": step.terminated | step.truncated, "diverged": step.info["diverged"]}
        masks |= step.info.get("non_finite", {})
        for name, count in zip(masks, torch.stack(list(masks.values())).sum(1), strict=True):
            self._pending[name] = self._pending.get(name, 0) + count

    def flush(self) -> dict[str, float]:
        """For each source so far, its share of the episodes that have ended since the last call."""
        counts = {name: int(count) for name, count in self._pending.items()}
        self._totals.update(counts)
        self._pending, ended = {}, counts.get("ended", 0)
        memory = _LONGEST_MEMORY * max(self._num_envs, _FEWEST_TO_STOP)
        kept = max(1 - ended / memory, 0)
        self._recent_ended = kept * self._recent_ended + ended
        self._recent_diverged = kept * self._recent_diverged + counts.get("diverged", 0)
        return {f"NonFinite/{name}": counts.get(name, 0) / ended for name in self.sources if ended}

    @property
    def sources(self) -> list[str]:
        """Such as `physics` or `rewards.NAME`, the most frequent first."""
        counted = self._totals.most_common()
        return [name for name, count in counted if count and name not in ("ended", "diverged")]

    @property
    def share(self) -> float:
        """Of all the episodes that have been flushed."""
        return self._totals["diverged"] / (self._totals["ended"] + self._num_envs)

    @property
    def recent_share(self) -> float:
        return self._recent_diverged / (self._recent_ended + self._num_envs)

    @property
    def is_most(self) -> bool:
        return self._recent_diverged >= _FEWEST_TO_STOP and self.recent_share > 0.5
