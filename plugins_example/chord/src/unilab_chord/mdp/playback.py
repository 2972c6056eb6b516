"""Each world's clip and its place in it, and how its episodes start."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from unilab_chord.mdp.clips import Clip, joined
from unilab_chord.mdp.disturbance import Disturbance
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.placing import Start
from unilab_chord.mdp.starts import StartClips, StartFrames
from unilab_chord.mdp.track import Track
from unilab_chord.physics.surfaces import FRICTION
from unilab_chord.planning.anchoring import displacement
from unilab_chord.scene import object_variants
from unilab_chord.settings import ChordSettings, Stage
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.masks import select

_MOST_CLOSED = 0.7
_FIRST_FRAME_BELOW_ASSIST = 0.1


class Playback(Command):
    """Outside training every episode runs from the first frame, unassisted, with no settling.

    Tables hold the clips one after another, and a *row* is a place in them.
    """

    def __init__(
        self,
        runtime: TermContext,
        parts: Parts,
        clips: Sequence[Clip],
        cfg: ChordSettings,
        training: bool,
    ) -> None:
        self._runtime, self._cfg, self._training = runtime, cfg, training
        self._parts, self.clips, self.planned = parts, clips, cfg.plan
        self.track = joined([clip.track for clip in clips], runtime.device)
        self.starts = joined([clip.start for clip in clips], runtime.device)
        self._lengths = self.by_clip(lambda clip: len(clip.reference.motion)).long()
        self._first_rows = self._lengths.cumsum(0) - self._lengths
        self.settle_steps = cfg.settle_steps if training else 0
        self.stage_index = 0
        self.frame = torch.zeros(runtime.num_envs, dtype=torch.long, device=runtime.device)
        self.clip = torch.zeros_like(self.frame)
        """Each world's, as an index into `clips`."""
        self.age = torch.zeros_like(self.frame)
        """Control steps since each world's reset."""
        self.played = self.frame
        """The frame that the last step aimed at, and was judged against."""
        self.lent_grip = torch.zeros(runtime.num_envs, 1, 1, device=runtime.device)
        """The scale of the grip that each episode has on top of `task.grip`."""
        self.slack = torch.zeros_like(self.lent_grip)
        """The share of the plan's squeeze that each episode lacks."""
        self.displaced = torch.zeros(runtime.num_envs, len(parts.roots), 3, device=runtime.device)
        """How each free body lay as the episode began, as `anchoring.displacement` gives it."""
        self.mass_and_friction = torch.tensor(
            [[1, FRICTION]] * runtime.num_envs, device=runtime.device
        )
        """As `Disturbance.draw` gives them."""
        self._start_clips = StartClips(runtime, len(clips))
        self._start_frames = StartFrames(runtime, self._lengths, cfg.hard_start_share)
        kinds = object_variants([clip.reference for clip in clips])
        self._object_variants = torch.tensor(kinds, device=runtime.device)
        practice = cfg.practice_disturbance if cfg.plan else 0.0
        strength = practice if training else cfg.disturbance
        self._disturbance = Disturbance(runtime, parts, clips, strength) if strength else None
        self._take_up_clips()
        self._look_up()

    def by_clip(self, value: Callable[[Clip], Any]) -> Tensor:
        """A table for `clip` to index, (clips, ...)."""
        values = np.array([value(clip) for clip in self.clips])
        return torch.tensor(values, dtype=torch.float32, device=self._runtime.device)

    @property
    def now(self) -> Track:
        """Each world's current frame."""
        return cast(Track, _AtRows(self.track, self.row))

    @property
    def stage(self) -> Stage:
        return self._cfg.stages[self.stage_index] if self._training else Stage()

    @property
    def settling(self) -> Tensor:
        return self.age < self.settle_steps

    @property
    def assist(self) -> Tensor:
        """The virtual object controller's strength in each world."""
        return torch.where(self.settling, 1.0, self.stage.assist)

    def advance(self) -> None:
        ends = self._runtime.terminations
        self._start_frames.record(self.row, ends.terminated)
        if self._training and len(self.clips) > 1:
            self._start_clips.record(self.clip, ends.terminated | ends.truncated, ends.terminated)
        self.played = self.frame
        self.frame = (self.frame + ~self.settling).minimum(self.last_frame)
        self.age = self.age + 1
        self._look_up()

    def reset(self, mask: Tensor) -> None:
        if len(self.clips) > 1:
            self._change_clips(mask)
        self.frame = select(mask, self._draw_start_frames(), self.frame)
        self.age = select(mask, 0, self.age)
        self.played = select(mask, self.frame, self.played)
        most_lent = self._cfg.practice_grip - self._cfg.grip
        if self._training and most_lent > 0:
            # A quarter of the draws are negative, and those episodes get none.
            drawn = self._runtime.uniform(-most_lent / 3, most_lent, 1, 1).clamp_min(0)
            self.lent_grip = select(mask, drawn, self.lent_grip)
        if self._training and self.planned and (most_lost := self._cfg.practice_slack):
            drawn = self._runtime.uniform(-most_lost, most_lost, 1, 1).clamp_min(0)
            self.slack = select(mask, drawn, self.slack)
        self._look_up()
        start = Start._make(values.index_select(0, self.row) for values in self.starts)
        self._place_hands(start, mask)
        self._place_objects(start, mask)
        if self._disturbance:
            drawn = self._disturbance.draw(self.clip, mask, self.frame == 0)
            self.mass_and_friction = select(mask, drawn, self.mass_and_friction)
        if self.planned:
            moved = displacement(self._parts.root_poses, self.planned_root_poses(self.row))
            self.displaced = select(mask, moved, self.displaced)
        if self._training and (self._cfg.start_moving or self.planned):
            self._parts.write_velocities(start, mask & (self.frame > 0))

    def planned_root_poses(self, rows: Tensor) -> Tensor:
        """Where the free bodies are before those steps, if undisturbed, (num_envs, roots, 7)."""
        poses = torch.cat([self.starts.object_pos[rows], self.starts.object_quat[rows]], -1)
        return poses[:, : len(self._parts.roots)]

    def state_dict(self) -> dict[str, Any]:
        rates = self._start_clips.failure_rates
        return {"failures": self._start_frames.failures, "failure_rates": rates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start_frames.failures = state["failures"].to(self.frame.device)
        if "failure_rates" in state:
            self._start_clips.failure_rates = state["failure_rates"].to(self.frame.device)

    def _change_clips(self, mask: Tensor) -> None:
        chosen = self._start_clips.draw() if self._training else self._runtime.case
        self.clip = select(mask, chosen, self.clip)
        self._take_up_clips()
        wanted = {"stage": self.clip, "objects": self._object_variants[self.clip]}
        for entity, variants in self._runtime.scene.variants.items():
            variants.choose(wanted[entity], mask)

    def _take_up_clips(self) -> None:
        self.first_row, self.last_frame = self._first_rows[self.clip], self._lengths[self.clip] - 1
        self.pivots = self.track.object_pos[self.first_row, None, : len(self._parts.roots)]
        """Where the free bodies were first recorded, (num_envs, 1, roots, 3)."""

    def _draw_start_frames(self) -> Tensor | int:
        if not self._training:
            return 0
        barely_assisted = self.stage.assist < _FIRST_FRAME_BELOW_ASSIST
        share = self.stage.first_frame_share if barely_assisted else 0.0
        return self._start_frames.draw(self.first_row, self.last_frame, share)

    def _place_hands(self, start: Start, mask: Tensor) -> None:
        parts, now = self._parts, self.now
        parts.wrists.place(now.wrist_pos, now.wrist_quat, start, mask)
        fingers = now.finger_pos
        if self._training and not self.planned:
            lower, upper = parts.fingers.limits.T.unflatten(1, (parts.hands, -1))
            closure = self._runtime.uniform(0, _MOST_CLOSED, 1, 1)  # one for both hands
            opened = (closure * fingers).clamp(lower, upper)  # (num_envs, hands, joints)
            holding = now.touching.unsqueeze(-1) & self._cfg.start_in_grasp
            fingers = torch.where(holding, fingers, opened)
        parts.fingers.write_pos(fingers.flatten(1), mask)

    def _place_objects(self, start: Start, mask: Tensor) -> None:
        for index, root in enumerate(self._parts.roots):
            position = start.object_pos[:, index]
            if not self._training:
                position = position + self._runtime.uniform(-1, 1, 3) * self._cfg.eval_jitter
            root.write_pose_w(position, start.object_quat[:, index], mask)
        self._parts.hinge.write_pos(start.hinge_pos, mask)

    def _look_up(self) -> None:
        self.row = self.first_row + self.frame


class _AtRows:
    """A track whose tables are looked up as they are read. A step needs few of them."""

    def __init__(self, track: Track, rows: Tensor) -> None:
        self._track, self._rows = track, rows

    def __getattr__(self, name: str) -> Tensor:
        table: Tensor = getattr(self._track, name)
        return table.index_select(0, self._rows)
