"""Each world's clip and its place in it, and how its episodes start."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.controller import displacement, start_beside_objects
from unilab_chord.control.failures import Tracked
from unilab_chord.mdp.clips import Clip, joined
from unilab_chord.mdp.disturbance import Disturbance
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.placing import Start
from unilab_chord.mdp.track import Track
from unilab_chord.scene import object_variants
from unilab_chord.settings import ChordSettings, Stage
from unilab_core import TermContext, mdp
from unilab_core.masks import select

_MOST_CLOSED = 0.7
_FIRST_FRAME_BELOW_ASSIST = 0.1


class Playback(mdp.Playhead):
    """Outside training every episode runs from the first frame, unassisted, with no settling."""

    def __init__(
        self,
        runtime: TermContext,
        parts: Parts,
        clips: Sequence[Clip],
        cfg: ChordSettings,
        training: bool,
    ) -> None:
        lengths = [len(clip.reference.motion) for clip in clips]
        super().__init__(runtime, lengths, training, cfg.hard_start_share)
        self._runtime, self._cfg, self._training = runtime, cfg, training
        self._parts, self.clips, self.planned = parts, clips, cfg.plan
        self.track = joined([clip.track for clip in clips], runtime.device)
        self.starts = joined([clip.start for clip in clips], runtime.device)
        self.settle_steps = cfg.settle_steps if training else 0
        self.stage_index = 0
        self.age = torch.zeros_like(self.frame)
        """Control steps since each world's reset."""
        self.played = self.frame
        """The frame that the last step aimed at, and was judged against."""
        self.lent_grip = torch.zeros(runtime.num_envs, 1, 1, device=runtime.device)
        """The scale of the grip that each episode has on top of `task.grip`."""
        self.slack = torch.zeros_like(self.lent_grip)
        """The share of the plan's squeeze that each episode lacks."""
        self.displaced = torch.zeros(runtime.num_envs, len(parts.roots), 3, device=runtime.device)
        """How each free body lay as the episode began, as `displacement` gives it."""
        self.mass_and_friction = torch.ones(runtime.num_envs, 2, device=runtime.device)
        """As `Disturbance.draw` gives them."""
        kinds = object_variants([clip.reference for clip in clips])
        self._object_variants = torch.tensor(kinds, device=runtime.device)
        practice = cfg.practice_disturbance if cfg.plan else 0.0
        strength = practice if training else cfg.disturbance
        self._disturbance = Disturbance(runtime, parts, clips, strength) if strength else None
        self._at_rest = self.by_clip(lambda clip: clip.at_rest).bool()
        self._start_anchors = None
        moves_objects = self.planned or strength or (cfg.eval_jitter and not training)
        if moves_objects and any(clip.start_anchor.any() for clip in clips):
            self._start_anchors = self.by_clip(lambda clip: clip.start_anchor)
        if self.planned and len(clips) == 1:
            # The planner's masses and frictions are rounded by being set, so these must be too.
            frictions = self.by_clip(lambda clip: [body.friction for body in clip.reference.bodies])
            mass, friction = self.mass_and_friction.split(1, 1)
            parts.scale_dynamics(mass, friction, frictions, torch.ones_like(self.frame).bool())
        self._find_pivots()

    def by_clip(self, value: Callable[[Clip], Any]) -> Tensor:
        """A table for `clip` to index, (clips, ...)."""
        values = np.array([value(clip) for clip in self.clips])
        return torch.tensor(values, dtype=torch.float32, device=self._runtime.device)

    @property
    def now(self) -> Track:
        """Each world's current frame."""
        return cast(Track, _AtRows(self.track, self.row))

    @property
    def recorded(self) -> Tracked:
        """What the failure test compares each env with, whatever a plan does."""
        now = self.now
        return Tracked(now.recorded_wrist_pos, now.object_pos, now.object_quat, now.hinge_pos)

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

    @property
    def playing(self) -> Tensor:
        return ~self.settling

    @property
    def first_frame_share(self) -> float:
        barely_assisted = self.stage.assist < _FIRST_FRAME_BELOW_ASSIST
        return self.stage.first_frame_share if barely_assisted else 0.0

    def advance(self) -> None:
        self.played = self.frame
        super().advance()
        self.age = self.age + 1

    def reset(self, mask: Tensor) -> None:
        super().reset(mask)
        if len(self.clips) > 1:
            self._change_scenes(mask)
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
        start = Start._make(values.index_select(0, self.row) for values in self.starts)
        self._place_hands(start, mask)
        self._place_objects(start, mask)
        if self._disturbance:
            drawn = self._disturbance.draw(self.clip, mask, self.frame == 0)
            self.mass_and_friction = select(mask, drawn, self.mass_and_friction)
        planned = self.planned_root_poses(self.row)
        if self.planned:
            moved = displacement(self._parts.root_poses, planned)
            self.displaced = select(mask, moved, self.displaced)
        if self._start_anchors is not None:
            wrists, weights = (start.wrist_pos, start.wrist_quat), self._start_anchors[self.clip]
            start_beside_objects(self._parts, *wrists, weights, planned, mask & (self.frame == 0))
        if self._training and (self._cfg.start_moving or self.planned):
            self._parts.write_velocities(start, mask & (self.frame > 0))

    def planned_root_poses(self, rows: Tensor) -> Tensor:
        """Where the free bodies are before those steps, if undisturbed, (num_envs, roots, 7)."""
        poses = torch.cat([self.starts.object_pos[rows], self.starts.object_quat[rows]], -1)
        return poses[:, : len(self._parts.roots)]

    def _change_scenes(self, mask: Tensor) -> None:
        self._find_pivots()
        wanted = {"stage": self.clip, "objects": self._object_variants[self.clip]}
        for entity, variants in self._runtime.scene.variants.items():
            variants.choose(wanted[entity], mask)

    def _find_pivots(self) -> None:
        self.pivots = self.track.object_pos[self.first_row, None, : len(self._parts.roots)]
        """Where the free bodies were first recorded, (num_envs, 1, roots, 3)."""

    def _place_hands(self, start: Start, mask: Tensor) -> None:
        parts, fingers = self._parts, start.finger_pos
        parts.wrists.place(start.wrist_pos, start.wrist_quat, start.arm_pos, mask)
        if self._training and not self.planned and not self._cfg.start_in_grasp:
            lower, upper = parts.fingers.limits.movedim(-1, 0).unflatten(-1, (parts.hands, -1))
            closure = self._runtime.uniform(0, _MOST_CLOSED, 1, 1)  # one for both hands
            fingers = (closure * fingers).clamp(lower, upper)  # (num_envs, hands, joints)
        parts.fingers.write_pos(fingers.flatten(1), mask)

    def _place_objects(self, start: Start, mask: Tensor) -> None:
        for index, root in enumerate(self._parts.roots):
            position = start.object_pos[:, index]
            if not self._training:
                along, up = (self._runtime.uniform(-1, 1, 3) * self._cfg.eval_jitter).split(2, 1)
                up = torch.where(self._at_rest[self.clip, index, None], up.abs(), up)
                position = position + torch.cat([along, up], 1)  # never into its support
            root.write_pose_w(position, start.object_quat[:, index], mask)
        self._parts.hinge.write_pos(start.hinge_pos, mask)


class _AtRows:
    """A track whose tables are looked up as they are read. A step needs few of them."""

    def __init__(self, track: Track, rows: Tensor) -> None:
        self._track, self._rows = track, rows

    def __getattr__(self, name: str) -> Tensor:
        table: Tensor = getattr(self._track, name)
        return table.index_select(0, self._rows)
