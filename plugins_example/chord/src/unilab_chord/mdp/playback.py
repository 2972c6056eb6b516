"""Each world's place in the reference, and how its episodes start."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_chord.mdp.disturbance import Disturbance
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.placing import Start
from unilab_chord.mdp.starts import StartFrames
from unilab_chord.mdp.track import Track
from unilab_chord.planning.anchoring import displacement
from unilab_chord.planning.plan import Plan
from unilab_chord.settings import ChordSettings, Stage
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.masks import select

_MOST_CLOSED = 0.7
_FIRST_FRAME_BELOW_ASSIST = 0.1


class Playback(Command):
    """Outside training every episode runs from the first frame, unassisted, with no settling."""

    def __init__(
        self,
        runtime: TermContext,
        parts: Parts,
        track: Track,
        plan: Plan | None,
        cfg: ChordSettings,
        training: bool,
    ) -> None:
        self._runtime, self._cfg, self._training = runtime, cfg, training
        self._parts = parts
        self.track = Track._make(values.to(runtime.device) for values in track)
        self.last_frame = len(track.object_pos) - 1
        self.settle_steps = cfg.settle_steps if training else 0
        self.stage_index = 0
        self.frame = torch.zeros(runtime.num_envs, dtype=torch.long, device=runtime.device)
        self.age = torch.zeros_like(self.frame)
        """Control steps since each world's reset."""
        self.played = self.frame
        """The frame that the last step aimed at, and was judged against."""
        self.lent_grip = torch.zeros(runtime.num_envs, 1, 1, device=runtime.device)
        """The scale of the grip that each episode has on top of `task.grip`."""
        self._starts = StartFrames(runtime, self.last_frame, cfg.hard_start_share)
        self.plan = plan
        self.displaced = torch.zeros(
            runtime.num_envs, track.anchor.shape[2], 3, device=runtime.device
        )
        """How each free body lay as the episode began, as `anchoring.displacement` gives it."""
        practice = cfg.practice_disturbance if plan else 0.0
        strength = practice if training else cfg.disturbance
        self._disturbance = Disturbance(runtime, parts, strength) if strength else None
        if plan:
            self._start = Start.planned(plan, runtime.device)
        else:
            self._start = Start.recorded(parts.reference.motion, runtime.device)
        self._look_up()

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
        self._starts.record(self.frame, self._runtime.terminations.terminated)
        self.played = self.frame
        self.frame = (self.frame + ~self.settling).clamp_max(self.last_frame)
        self.age = self.age + 1
        self._look_up()

    def reset(self, mask: Tensor) -> None:
        self.frame = select(mask, self._draw_start_frames(), self.frame)
        self.age = select(mask, 0, self.age)
        self.played = select(mask, self.frame, self.played)
        most_lent = self._cfg.practice_grip - self._cfg.grip
        if self._training and most_lent > 0:
            # A quarter of the draws are negative, and those episodes get none.
            drawn = self._runtime.uniform(-most_lent / 3, most_lent, 1, 1).clamp_min(0)
            self.lent_grip = select(mask, drawn, self.lent_grip)
        self._look_up()
        self._place_hands(mask)
        self._place_objects(mask)
        if self._disturbance:
            self._disturbance.draw(mask, self.frame == 0)
        if self.plan:
            self.displaced = select(mask, self._measure_displacement(), self.displaced)
        if self._training and (self._cfg.start_moving or self.plan):
            velocities = [values[self.frame] for values in self._start.velocities]
            self._parts.write_velocities(velocities, mask & (self.frame > 0))

    def state_dict(self) -> dict[str, Any]:
        return {"failures": self._starts.failures}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._starts.failures = state["failures"].to(self.frame.device)

    def _draw_start_frames(self) -> Tensor | int:
        if not self._training:
            return 0
        barely_assisted = self.stage.assist < _FIRST_FRAME_BELOW_ASSIST
        return self._starts.draw(self.stage.first_frame_share if barely_assisted else 0.0)

    def _place_hands(self, mask: Tensor) -> None:
        parts, now = self._parts, self.now
        parts.slides.write_pos(now.wrist_pos.flatten(1), mask)
        parts.balls.write_quat(now.wrist_quat, mask)
        fingers = now.finger_pos
        if self._training and not self.plan:
            lower, upper = parts.fingers.limits.T.unflatten(1, (parts.hands, -1))
            closure = self._runtime.uniform(0, _MOST_CLOSED, 1, 1)  # one for both hands
            opened = (closure * fingers).clamp(lower, upper)  # (num_envs, hands, joints)
            holding = now.touching.unsqueeze(-1) & self._cfg.start_in_grasp
            fingers = torch.where(holding, fingers, opened)
        parts.fingers.write_pos(fingers.flatten(1), mask)

    def _place_objects(self, mask: Tensor) -> None:
        parts, start, frame = self._parts, self._start, self.frame
        for index, root in enumerate(parts.roots):
            position = start.object_pos[frame, index]
            if not self._training:
                position = position + self._runtime.uniform(-1, 1, 3) * self._cfg.eval_jitter
            root.write_pose_w(position, start.object_quat[frame, index], mask)
        parts.hinge.write_pos(start.hinge_pos[frame], mask)

    def _measure_displacement(self) -> Tensor:
        roots, start = self._parts.roots, self._start
        poses = torch.stack([torch.cat([root.pos_w, root.quat_w], 1) for root in roots], 1)
        expected = torch.cat([start.object_pos[self.frame], start.object_quat[self.frame]], -1)
        return displacement(poses, expected[:, : len(roots)])

    def _look_up(self) -> None:
        self.now = Track._make(values.index_select(0, self.frame) for values in self.track)
        """Each world's current frame."""
