"""Each world's place in the reference, and where its episodes start."""

import torch
from torch import Tensor

from unilab_chord.config import ChordCfg, Stage
from unilab_chord.hands.rig import BALLS, FINGERS, SLIDES
from unilab_chord.track import Track
from unilab_core import ManagerRuntime
from unilab_core.managers import Command
from unilab_core.masks import select

_MOST_CLOSED = 0.7
_FIRST_FRAME_BELOW_ASSIST = 0.1


class Playback(Command):
    """In evaluation every episode runs from the first frame, unassisted and with no settling."""

    def __init__(
        self, runtime: ManagerRuntime, track: Track, cfg: ChordCfg, evaluating: bool
    ) -> None:
        self._runtime, self._cfg, self.evaluating = runtime, cfg, evaluating
        self.track = Track._make(values.to(runtime.device) for values in track)
        self.last_frame = len(track.object_pos) - 1
        self.settle_steps = 0 if evaluating else cfg.settle_steps
        self.stage_index = 0
        self.frame = torch.zeros(runtime.num_envs, dtype=torch.long, device=runtime.device)
        self.age = torch.zeros_like(self.frame)
        """Control steps since each world's reset."""
        self._look_up()

    @property
    def stage(self) -> Stage:
        return Stage() if self.evaluating else self._cfg.stages[self.stage_index]

    @property
    def settling(self) -> Tensor:
        return self.age < self.settle_steps

    @property
    def assist(self) -> Tensor:
        """The virtual object controller's strength in each world."""
        return torch.where(self.settling, 1.0, self.stage.assist)

    def advance(self) -> None:
        self.frame = (self.frame + ~self.settling).clamp_max(self.last_frame)
        self.age = self.age + 1
        self._look_up()

    def reset(self, mask: Tensor) -> None:
        self.frame = select(mask, 0 if self.evaluating else self._draw_frames(), self.frame)
        self.age = select(mask, 0, self.age)
        self._look_up()
        runtime, now = self._runtime, self.now
        hands = runtime.scene["hands"]
        hands.joints(SLIDES).write_pos(now.wrist_pos.flatten(1), mask)
        hands.ball_joints(BALLS).write_quat(now.wrist_quat, mask)
        fingers, position = now.finger_pos, now.object_pos
        if self.evaluating:
            position = position + runtime.uniform(-1, 1, 3) * self._cfg.eval_jitter
        else:
            lower, upper = hands.joints(FINGERS).limits.T.unflatten(1, (2, -1))
            opened = (runtime.uniform(0, _MOST_CLOSED, 1, 1) * fingers).clamp(lower, upper)
            holding = now.touching.unsqueeze(-1) & self._cfg.start_in_grasp
            fingers = torch.where(holding, fingers, opened)
        hands.joints(FINGERS).write_pos(fingers.flatten(1), mask)
        runtime.scene["object"].root.write_pose_w(position, now.object_quat, mask)

    def _draw_frames(self) -> Tensor:
        frames = self._runtime.uniform(0, self.last_frame).long().clamp_max(self.last_frame - 1)
        if self.stage.assist < _FIRST_FRAME_BELOW_ASSIST:
            frames = frames * (self._runtime.uniform(0, 1) >= self.stage.first_frame_share)
        return frames

    def _look_up(self) -> None:
        self.now = Track._make(values.index_select(0, self.frame) for values in self.track)
        """Each world's current frame."""


def playback(runtime: ManagerRuntime) -> Playback:
    return runtime.commands["playback"]
