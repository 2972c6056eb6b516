"""Draws the frames at which training episodes start."""

import torch
from torch import Tensor

from unilab_core import TermContext

_RUN_UP_FRAMES = 20
_REMEMBERED_FAILURES = 200


class StartFrames:
    """Uniform, except for a share at the first frame and a share shortly before recent failures."""

    def __init__(self, runtime: TermContext, last_frame: int, hard_share: float) -> None:
        self._runtime, self._last_frame, self._hard_share = runtime, last_frame, hard_share
        self.failures = torch.full((last_frame + 1,), 1 / last_frame, device=runtime.device)
        """A fading count of the failures at each frame."""

    def record(self, frames: Tensor, failed: Tensor) -> None:
        if self._hard_share:
            faded = self.failures * torch.exp(failed.sum() / -_REMEMBERED_FAILURES)
            self.failures = faded.index_add(0, frames, failed.float())

    def draw(self, first_frame_share: float) -> Tensor:
        runtime = self._runtime
        frames = runtime.uniform(0, self._last_frame).long()
        if self._hard_share:
            totals = self.failures.cumsum(0)  # so a frame is drawn in proportion to its failures
            failed_at = torch.searchsorted(totals, runtime.uniform(0, totals[-1]))
            before = failed_at - runtime.uniform(1, _RUN_UP_FRAMES + 1).long()
            frames = torch.where(runtime.uniform(0, 1) < self._hard_share, before, frames)
        starts_later = runtime.uniform(0, 1) >= first_frame_share
        return frames.clamp(0, self._last_frame - 1) * starts_later
