"""Playing reference motions, with adaptive sampling of the clips and frames to start from."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unilab_core.config.migrations import migrate_state
from unilab_core.errors import UserError
from unilab_core.managers.context import Command, TermContext
from unilab_core.masks import select

_FAILURE_WINDOW, _EPISODE_WINDOW = 200, 30
"""About how many failures and episodes of each clip the moving averages cover."""
_BASE_WEIGHT = 0.15
"""The sampling weight of a clip that never fails."""


class Playhead(Command):
    """A command that keeps each env's clip and frame. A subclass adds the reference data.

    `lengths` has each clip's number of frames, one for each control step. In `training`, clips that
    fail more are sampled more, and episodes start at any frame (reference state initialisation). A
    fraction `hard_share` of them start up to `run_up` frames before a recent failure. Outside
    training, each env plays its `case` from the first frame.
    """

    clip: Tensor
    """Each env's clip, as an index into `lengths`, (num_envs,)."""
    frame: Tensor
    """Each env's frame within its clip, (num_envs,). It stops at `last_frame`."""
    last_frame: Tensor
    """The last frame of each env's clip, (num_envs,)."""
    first_row: Tensor
    """The first row of each env's clip in tables that concatenate all clips, (num_envs,)."""
    row: Tensor
    """Each env's frame as a row of tables that concatenate all clips, (num_envs,)."""

    def __init__(
        self,
        runtime: TermContext,
        lengths: Sequence[int],
        training: bool,
        hard_share: float = 0.0,
        run_up: int = 20,
    ) -> None:
        if min(lengths, default=0) < 2:
            raise UserError(f"needs clips of at least 2 frames, and has lengths {list(lengths)}.")
        self._runtime, self._training = runtime, training
        self._lengths = torch.tensor(lengths, device=runtime.device)
        self._first_rows = self._lengths.cumsum(0) - self._lengths
        self._clip_sampler = _ClipSampler(runtime, len(lengths))
        self._frame_sampler = _FrameSampler(runtime, self._lengths, hard_share, run_up)
        self.frame = torch.zeros(runtime.num_envs, dtype=torch.long, device=runtime.device)
        self._set_clip(torch.zeros_like(self.frame))
        self.row = self.first_row + self.frame

    @property
    def playing(self) -> Tensor | bool:
        """The envs that advance by a frame as this step ends. A subclass may hold some back."""
        return True

    @property
    def first_frame_share(self) -> float:
        """The fraction of training episodes that are made to start at the first frame."""
        return 0.0

    def advance(self) -> None:
        terminations = self._runtime.terminations
        self._frame_sampler.record(self.row, terminations.terminated)
        if self._training and len(self._lengths) > 1:
            self._clip_sampler.record(
                self.clip, terminations.terminated | terminations.truncated, terminations.terminated
            )
        self.frame = (self.frame + self.playing).minimum(self.last_frame)
        self.row = self.first_row + self.frame

    def reset(self, mask: Tensor) -> None:
        if len(self._lengths) > 1:
            chosen = self._clip_sampler.sample() if self._training else self._runtime.case
            self._set_clip(select(mask, chosen, self.clip))
        self.frame = select(mask, self._sample_start_frames(), self.frame)
        self.row = self.first_row + self.frame

    def state_dict(self) -> dict[str, Any]:
        rates = self._clip_sampler.failure_rates
        return {"failures": self._frame_sampler.failures, "failure_rates": rates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        state, device = migrate_state(state, self.state_dict()), self.frame.device
        self._frame_sampler.failures = state["failures"].to(device)
        self._clip_sampler.failure_rates = state["failure_rates"].to(device)

    def _set_clip(self, clip: Tensor) -> None:
        self.clip = clip
        self.first_row, self.last_frame = self._first_rows[clip], self._lengths[clip] - 1

    def _sample_start_frames(self) -> Tensor | int:
        if not self._training:
            return 0
        return self._frame_sampler.sample(self.first_row, self.last_frame, self.first_frame_share)


class _ClipSampler:
    """Samples clips in proportion to their recent failure rate plus a base weight."""

    def __init__(self, runtime: TermContext, count: int) -> None:
        self._runtime = runtime
        self.failure_rates = torch.full((count,), 0.5, device=runtime.device)

    def record(self, clips: Tensor, ended: Tensor, failed: Tensor) -> None:
        rates = self.failure_rates
        errors = ended * (failed.float() - rates[clips])
        episodes = torch.zeros_like(rates).index_add(0, clips, ended.float())
        step_sizes = 1 / episodes.clamp_min(_EPISODE_WINDOW)
        self.failure_rates = rates.index_add(0, clips, errors * step_sizes[clips])

    def sample(self) -> Tensor:
        cumulative = (self.failure_rates + _BASE_WEIGHT).cumsum(0)
        sampled = torch.searchsorted(cumulative, self._runtime.uniform(0, cumulative[-1]))
        return sampled.clamp_max(len(cumulative) - 1)


class _FrameSampler:
    """Samples start frames: uniformly, at the first frame, or shortly before recent failures."""

    def __init__(
        self, runtime: TermContext, lengths: Tensor, hard_share: float, run_up: int
    ) -> None:
        self._runtime, self._hard_share, self._run_up = runtime, hard_share, run_up
        self.failures = (1 / (lengths - 1)).repeat_interleave(lengths)
        """An exponentially decaying count of the failures at each row."""
        self._window = _FAILURE_WINDOW * len(lengths)

    def record(self, rows: Tensor, failed: Tensor) -> None:
        if self._hard_share:
            decayed = self.failures * torch.exp(failed.sum() / -self._window)
            self.failures = decayed.index_add(0, rows, failed.float())

    def sample(self, first_row: Tensor, last_frame: Tensor, first_frame_share: float) -> Tensor:
        """Return a start frame within each env's clip."""
        runtime = self._runtime
        frames = runtime.uniform(0, last_frame).long()
        if self._hard_share:
            cumulative = self.failures.cumsum(0)
            earlier = cumulative[first_row] - self.failures[first_row]
            sampled = runtime.uniform(earlier, cumulative[first_row + last_frame])
            failed_at = torch.searchsorted(cumulative, sampled) - first_row
            before = failed_at - runtime.uniform(1, self._run_up + 1).long()
            frames = torch.where(runtime.uniform(0, 1) < self._hard_share, before, frames)
        starts_later = runtime.uniform(0, 1) >= first_frame_share
        return frames.clamp_min(0).minimum(last_frame - 1) * starts_later
