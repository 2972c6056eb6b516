"""What the policy's two kinds of action share: an offset from the reference's targets."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from unilab_chord.control.controller import (
    MOST_CORRECTION,
    Anchor,
    Controller,
    Feedback,
    ObjectState,
    Targets,
    expected_poses,
)
from unilab_chord.hands.rig import WRIST_EFFORT
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.mdp.tracker import Tracker
from unilab_core import TermContext
from unilab_core.managers import Action
from unilab_core.masks import select


class OffsetAction(Action):
    """Right hand, then left. Tensors are (num_envs, hands, ·)."""

    stretched: Tensor
    """The action, after any nonlinearity."""
    offset: Tensor
    targets: Tensor
    """The last position, quaternion and motor targets, (num_envs, hands, 7 + motors)."""

    def __init__(
        self, runtime: TermContext, tracker: str | None, per_hand: int, offsets: int
    ) -> None:
        """`tracker` names the command that stands in for the objects' true poses."""
        self._parts, self._playback = runtime.command(None, Parts), runtime.command(None, Playback)
        self._tracker = runtime.command(tracker, Tracker) if tracker else None
        self._controller = Controller(self._parts)
        self._has_feedback = bool(self._playback.track.feedback_gain.any())
        shape = runtime.num_envs, self._parts.hands
        self.size = self._parts.hands * per_hand
        self.stretched = torch.zeros(*shape, per_hand, device=runtime.device)
        self.previous = self.stretched
        self.offset = torch.zeros(*shape, offsets, device=runtime.device)
        self._blank_targets = torch.zeros(7 + self._parts.motors, device=runtime.device)
        self._blank_targets[3] = 1  # the identity quaternion
        self.targets = self._blank_targets.expand(*shape, -1)

    @abstractmethod
    def _advance(self, action: Tensor) -> None:
        """Set `stretched` and `offset`."""

    @abstractmethod
    def _offset_targets(self, targets: Targets) -> Targets:
        """From the targets under a zero action."""

    @abstractmethod
    def _formula(self) -> dict[str, Any]:
        """The `kind` of action, and its constants."""

    def apply(self, action: Tensor) -> None:
        self.previous = self.stretched
        self._advance(action.view_as(self.stretched))
        playback, now = self._playback, self._playback.now
        targets = Targets(now.drive_pos, now.drive_quat, now.drive_fingers)
        if playback.planned:
            anchor = Anchor(now.anchor, (self._tracker or playback).displaced, playback.pivots)
            targets = Targets(*anchor.moved(targets.pos, targets.quat), targets.motors)
            if self._has_feedback:
                targets = self._with_feedback(targets, anchor)
        targets = self._offset_targets(targets)
        self.targets = torch.cat(targets, -1)
        fed = ~playback.settling[:, None, None] & self._parts.rig.gains.feed_velocity
        velocity = fed * torch.cat([now.wrist_lin_vel_w, now.wrist_ang_vel_b], -1)
        slackened = targets._replace(motors=targets.motors - playback.slack * now.squeeze)
        self._controller.drive(slackened, velocity)

    def _with_feedback(self, targets: Targets, anchor: Anchor) -> Targets:
        playback, now, parts = self._playback, self._playback.now, self._parts
        if self._tracker:
            seen, row = self._tracker.objects, self._tracker.row
        else:
            seen, row = ObjectState(parts.root_poses, parts.hinge.pos), playback.row
        feedback = Feedback(now.attended, now.feedback_gain, now.retention, now.hinge_motion)
        expected = expected_poses(anchor, feedback, playback.planned_root_poses(row))
        hinge = playback.starts.hinge_pos[row]
        return self._controller.correct(targets, feedback, expected, hinge, seen)

    def reset(self, mask: Tensor) -> None:
        self._controller.correction = select(mask, 0, self._controller.correction)
        self.stretched = select(mask, 0, self.stretched)
        self.offset = select(mask, 0, self.offset)
        self.targets = select(mask, self._blank_targets, self.targets)

    def describe(self) -> dict[str, Any]:
        """Tables are the first clip's, (frames, hands, ...). The manual has the formulas."""
        rig, clip = self._parts.rig, self._playback.clips[0]
        placed = "wrist_pos", "wrist_quat", "finger_pos", "object_pos", "object_quat", "hinge_pos"
        tables = clip.track._asdict() | {
            f"start_{name}": getattr(clip.start, name) for name in (*placed, "arm_pos")
        }
        tables["start_anchor"] = torch.tensor(clip.start_anchor, dtype=torch.float32)
        del tables["support"], tables["unit_grip"]
        servo = rig.spec.model_dump(include={"finger_kp", "finger_kd", "finger_effort"})
        joints = {"slides": rig.slides, "balls": rig.balls, "fingers": rig.fingers}
        limits = {"wrist_effort": WRIST_EFFORT, "most_correction": list(MOST_CORRECTION)}
        return {
            **self._formula(),
            "entity": "hands",
            "sides": rig.sides,
            "joints": joints | {"motors": rig.servos, "arms": self._parts.wrists.describe()},
            "gains": {**vars(rig.gains), **limits, **servo},
            "reference": tables,
            "plan": clip.plan
            and {"id": clip.plan.purpose, "shortfall": clip.plan.shortfall or None},
        }
