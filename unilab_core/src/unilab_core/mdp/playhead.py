"""A command that plays recordings."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.managers import Command
from unilab_core.managers.context import TermContext
from unilab_core.masks import select
from unilab_core.mdp.starts import StartClips, StartFrames


class Playhead(Command):
    """Each world's clip and its place in it. A subclass adds the tables, and poses the scene.

    `lengths` has each clip's count of frames, one for each control step. In `training`, clips that
    fail more are drawn more, and episodes start at any frame: `hard_share` of them up to 20 frames
    before a recent failure. Otherwise each world plays its `case` from the first frame.
    """

    clip: Tensor
    """Each world's, as an index into `lengths`, (num_envs,)."""
    frame: Tensor
    """Each world's place in its clip, (num_envs,). It stops at `last_frame`."""
    last_frame: Tensor
    """That of each world's clip, (num_envs,)."""
    first_row: Tensor
    """Where each world's clip begins in tables that hold all, one after another, (num_envs,)."""
    row: Tensor
    """`frame` as an index into such tables, (num_envs,)."""

    def __init__(
        self, runtime: TermContext, lengths: Sequence[int], training: bool, hard_share: float = 0.0
    ) -> None:
        if min(lengths, default=0) < 2:
            raise UserError(f"needs clips of at least 2 frames, and has lengths {list(lengths)}.")
        self._runtime, self._training = runtime, training
        self._lengths = torch.tensor(lengths, device=runtime.device)
        self._first_rows = self._lengths.cumsum(0) - self._lengths
        self._start_clips = StartClips(runtime, len(lengths))
        self._start_frames = StartFrames(runtime, self._lengths, hard_share)
        self.frame = torch.zeros(runtime.num_envs, dtype=torch.long, device=runtime.device)
        self._take_up(torch.zeros_like(self.frame))
        self.row = self.first_row + self.frame

    @property
    def playing(self) -> Tensor | bool:
        """Which worlds move on by a frame as this step ends. A subclass may hold some back."""
        return True

    @property
    def first_frame_share(self) -> float:
        """The share of training's episodes that start at the first frame. Override it for more."""
        return 0.0

    def advance(self) -> None:
        ends = self._runtime.terminations
        self._start_frames.record(self.row, ends.terminated)
        if self._training and len(self._lengths) > 1:
            self._start_clips.record(self.clip, ends.terminated | ends.truncated, ends.terminated)
        self.frame = (self.frame + self.playing).minimum(self.last_frame)
        self.row = self.first_row + self.frame

    def reset(self, mask: Tensor) -> None:
        if len(self._lengths) > 1:
            chosen = self._start_clips.draw() if self._training else self._runtime.case
            self._take_up(select(mask, chosen, self.clip))
        self.frame = select(mask, self._draw_start_frames(), self.frame)
        self.row = self.first_row + self.frame

    def state_dict(self) -> dict[str, Any]:
        rates = self._start_clips.failure_rates
        return {"failures": self._start_frames.failures, "failure_rates": rates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start_frames.failures = state["failures"].to(self.frame.device)
        if "failure_rates" in state:
            self._start_clips.failure_rates = state["failure_rates"].to(self.frame.device)

    def _take_up(self, clip: Tensor) -> None:
        self.clip = clip
        self.first_row, self.last_frame = self._first_rows[clip], self._lengths[clip] - 1

    def _draw_start_frames(self) -> Tensor | int:
        if not self._training:
            return 0
        return self._start_frames.draw(self.first_row, self.last_frame, self.first_frame_share)
