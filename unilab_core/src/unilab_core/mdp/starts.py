"""Draws the clips and the frames at which training episodes start."""

import torch
from torch import Tensor

from unilab_core.managers.context import TermContext

_RUN_UP_FRAMES = 20
_REMEMBERED_FAILURES = 200
_REMEMBERED_EPISODES, _LEAST_ODDS = 30, 0.15


class StartClips:
    """A clip's odds are its recent share of failed episodes, and a little more."""

    def __init__(self, runtime: TermContext, count: int) -> None:
        self._runtime = runtime
        self.failure_rates = torch.full((count,), 0.5, device=runtime.device)

    def record(self, clips: Tensor, ended: Tensor, failed: Tensor) -> None:
        rates = self.failure_rates
        surprises = ended * (failed.float() - rates[clips])
        episodes = torch.zeros_like(rates).index_add(0, clips, ended.float())
        gains = 1 / episodes.clamp_min(_REMEMBERED_EPISODES)
        self.failure_rates = rates.index_add(0, clips, surprises * gains[clips])

    def draw(self) -> Tensor:
        totals = (self.failure_rates + _LEAST_ODDS).cumsum(0)
        drawn = torch.searchsorted(totals, self._runtime.uniform(0, totals[-1]))
        return drawn.clamp_max(len(totals) - 1)


class StartFrames:
    """Uniform, except for a share at the first frame and a share shortly before recent failures.

    A *row* counts frames through all the clips, one after another.
    """

    def __init__(self, runtime: TermContext, lengths: Tensor, hard_share: float) -> None:
        self._runtime, self._hard_share = runtime, hard_share
        self.failures = (1 / (lengths - 1)).repeat_interleave(lengths)
        """A fading count of the failures at each row."""
        self._remembered = _REMEMBERED_FAILURES * len(lengths)

    def record(self, rows: Tensor, failed: Tensor) -> None:
        if self._hard_share:
            faded = self.failures * torch.exp(failed.sum() / -self._remembered)
            self.failures = faded.index_add(0, rows, failed.float())

    def draw(self, first_row: Tensor, last_frame: Tensor, first_frame_share: float) -> Tensor:
        """A frame of the clip that each world has."""
        runtime = self._runtime
        frames = runtime.uniform(0, last_frame).long()
        if self._hard_share:
            totals = self.failures.cumsum(0)  # so a frame is drawn in proportion to its failures
            earlier = totals[first_row] - self.failures[first_row]
            drawn = runtime.uniform(earlier, totals[first_row + last_frame])
            failed_at = torch.searchsorted(totals, drawn) - first_row
            before = failed_at - runtime.uniform(1, _RUN_UP_FRAMES + 1).long()
            frames = torch.where(runtime.uniform(0, 1) < self._hard_share, before, frames)
        starts_later = runtime.uniform(0, 1) >= first_frame_share
        return frames.clamp_min(0).minimum(last_frame - 1) * starts_later
