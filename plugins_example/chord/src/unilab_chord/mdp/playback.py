"""The course of an episode: its clip, its start state, its disturbance and its curriculum."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.controller import displacement, move_wrists_with_objects
from unilab_chord.control.criteria import FailureCondition, TrackedState
from unilab_chord.control.limits import JointLimits
from unilab_chord.control.scene import (
    FRICTION_FACTORS,
    MASS_FACTORS,
    MAX_SHIFT,
    MAX_YAW,
    SceneViews,
    displaced_poses,
    object_variants,
)
from unilab_chord.hands.rig import Rig
from unilab_chord.mdp.tables import PreparedClip, ReferenceTables, StartStates, concatenate_tables
from unilab_chord.scene.reference import Reference
from unilab_chord.settings import ChordSettings, Stage
from unilab_core import TermContext, mdp
from unilab_core.managers import Command
from unilab_core.masks import select
from unilab_core.spatial import rotate, rotate_inv

_MIN_FORCE = 1e-8
_MAX_START_CLOSURE = 0.7
"""Fingers that start opened have up to this fraction of their recorded angles."""
_MAX_ASSIST_FOR_FIRST_FRAME = 0.1


class SceneParts(SceneViews, Command):
    """The views of the scene that the planner has too, with those that only terms need."""

    def __init__(
        self,
        runtime: TermContext,
        rig: Rig,
        reference: Reference,
        springs: bool,
        limits: JointLimits,
    ) -> None:
        super().__init__(runtime.scene, rig, reference, springs, limits)
        moments = np.array([transmission.moments for transmission in rig.transmissions])
        self.moments = torch.tensor(moments, dtype=torch.float32, device=runtime.device)
        """The motion of each motor per unit of each joint, (H, M, J)."""
        self.keypoints = runtime.scene["hands"].bodies(rig.keypoint_links)
        self.root_bodies = runtime.scene["objects"].bodies(self.objects.names[: reference.roots])
        self.contacts = runtime.scene.sensor("grasp")
        """The contacts between each of the hands' contact links and each body."""

    def motor_errors(self, angles: Tensor) -> Tensor:
        """Return how far the motors are from (num_envs, H, J) joint `angles`, (num_envs, H, M)."""
        errors = angles - self.fingers.pos.view_as(angles)
        return (self.moments @ errors.unsqueeze(-1)).squeeze(-1)

    def contacts_in_frames(self, pos_w: Tensor, quat_w: Tensor) -> tuple[Tensor, Tensor]:
        """Return each link's contact point on each body, and the direction of its force on it.

        The frames' poses broadcast to (num_envs, H, B, ·). Each result is
        (num_envs, H, B, links, 3), and zero for a link that does not touch.
        """
        force_on_link_w, points_w = (
            readings.unflatten(1, (self.num_hands, -1)).transpose(2, 3)
            for readings in (self.contacts.force_w, self.contacts.pos_w)
        )
        magnitude = torch.linalg.vector_norm(force_on_link_w, dim=-1, keepdim=True)
        touching = magnitude > _MIN_FORCE
        # The body feels the opposite of what the link does.
        directions_w = force_on_link_w * (touching / -magnitude.clamp_min(_MIN_FORCE))
        levers_w = (points_w - pos_w.unsqueeze(3)) * touching
        # Row i is the world's axis i in the given frame, so `vectors_w @ to_frame` converts to it.
        to_frame = rotate_inv(quat_w.unsqueeze(3), torch.eye(3, device=quat_w.device))
        return levers_w @ to_frame, directions_w @ to_frame


class ClipPlayback(mdp.Playhead):
    """Each env's clip and its frame in it. It also puts the scene into an episode's start state.

    Outside training, every episode runs from the first frame, with no assistance and no settling.
    """

    age: Tensor
    """The control steps since each env's reset, (num_envs,)."""
    played: Tensor
    """The frame that the last step aimed at and was scored against, (num_envs,)."""
    extra_grip: Tensor
    """The scale of the grip that each episode has on top of `task.grip`, (num_envs, 1, 1)."""
    slack: Tensor
    """The fraction of the plan's squeeze that each episode lacks, (num_envs, 1, 1)."""
    mass_and_friction: Tensor
    """Each episode's factors on the objects' mass and on the friction, (num_envs, 2)."""
    displaced: Tensor
    """The `displacement` of each free body as the episode began, (num_envs, roots, 3)."""
    pivots: Tensor
    """The free bodies' first recorded positions, (num_envs, 1, roots, 3)."""

    def __init__(
        self,
        runtime: TermContext,
        parts: SceneParts,
        clips: Sequence[PreparedClip],
        cfg: ChordSettings,
        training: bool,
    ) -> None:
        lengths = [len(clip.reference.motion) for clip in clips]
        super().__init__(runtime, lengths, training, cfg.hard_start_share)
        self._runtime, self._parts, self._cfg, self._training = runtime, parts, cfg, training
        num_envs, device = runtime.num_envs, runtime.device
        self.clips, self.planned, self.hinge_limit = clips, cfg.plan, cfg.hinge_limit
        self.tables = concatenate_tables([clip.tables for clip in clips], device)
        self.starts = concatenate_tables([clip.starts for clip in clips], device)
        self.settle_steps = cfg.settle_steps if training else 0
        self.stage_index = 0

        self.age, self.played = torch.zeros_like(self.frame), self.frame
        self.extra_grip, self.slack = torch.zeros(2, num_envs, 1, 1, device=device)
        self.mass_and_friction = torch.ones(num_envs, 2, device=device)
        self.displaced = torch.zeros(num_envs, len(parts.roots), 3, device=device)
        self._update_pivots()

        variants = object_variants([clip.reference for clip in clips])
        self._object_variants = torch.tensor(variants, device=device)
        self._at_rest = self.by_clip(lambda clip: clip.at_rest).bool()
        self._frictions = self.by_clip(lambda clip: [b.friction for b in clip.reference.bodies])
        self._coms_b = self.by_clip(lambda clip: [b.com for b in clip.reference.bodies])
        self._start_anchors = self.by_clip(lambda clip: clip.start_anchor)
        self._resting_roots = np.flatnonzero(np.any([c.at_rest for c in clips], 0)).tolist()
        self._along_table = torch.tensor([1.0, 1.0, 0.0], device=device)
        self._factors: Tensor | None = None

        train_disturbance = cfg.train_disturbance if cfg.plan else 0.0
        self._disturbance = train_disturbance if training else cfg.disturbance
        moves_objects = cfg.plan or self._disturbance or (cfg.eval_jitter and not training)
        self._moves_wrists = bool(moves_objects) and any(c.start_anchor.any() for c in clips)
        if cfg.plan and len(clips) == 1:
            # The planner's masses and frictions are rounded by being set, so these must be too.
            mass, friction = self.mass_and_friction.split(1, 1)
            all_envs = torch.ones_like(self.frame, dtype=torch.bool)
            parts.scale_dynamics(mass, friction, self._frictions, all_envs)

    def by_clip(self, value: Callable[[PreparedClip], Any]) -> Tensor:
        """Return a float table of each clip's `value`, for `clip` to index, (clips, ...)."""
        values = np.array([value(clip) for clip in self.clips])
        return torch.tensor(values, dtype=torch.float32, device=self._runtime.device)

    @property
    def now(self) -> ReferenceTables:
        """The tables at each env's current frame, with the envs first."""
        return cast(ReferenceTables, _LazyRows(self.tables, self.row))

    @property
    def recorded(self) -> TrackedState:
        """The recorded state that the failure conditions compare with, whatever a plan does."""
        now = self.now
        return TrackedState(now.recorded_wrist_pos, now.object_pos, now.object_quat, now.hinge_pos)

    def planned_root_poses(self, rows: Tensor) -> Tensor:
        """Return the free bodies' undisturbed poses before those rows, (num_envs, roots, 7)."""
        poses = torch.cat([self.starts.object_pos[rows], self.starts.object_quat[rows]], -1)
        return poses[:, : len(self._parts.roots)]

    @property
    def stage(self) -> Stage:
        return self._cfg.stages[self.stage_index] if self._training else Stage()

    @property
    def settling(self) -> Tensor:
        """Whether each env is in its first steps, with its frame frozen and its objects held."""
        return self.age < self.settle_steps

    @property
    def assist(self) -> Tensor:
        """The virtual object controller's gain in each env."""
        return torch.where(self.settling, 1.0, self.stage.assist)

    @property
    def playing(self) -> Tensor:
        return ~self.settling

    @property
    def first_frame_share(self) -> float:
        barely_assisted = self.stage.assist < _MAX_ASSIST_FOR_FIRST_FRAME
        return self.stage.first_frame_share if barely_assisted else 0.0

    def advance(self) -> None:
        self.played = self.frame
        super().advance()
        self.age = self.age + 1

    def reset(self, mask: Tensor) -> None:
        super().reset(mask)  # This samples each env's clip and start frame.
        self.age = select(mask, 0, self.age)
        self.played = select(mask, self.frame, self.played)
        if len(self.clips) > 1:
            self._switch_scenes(mask)
        if self._training:
            self._sample_grip(mask)
        start = StartStates._make(table.index_select(0, self.row) for table in self.starts)
        self._place_hands(start, mask)
        self._place_objects(start, mask)
        if self._disturbance:
            self._disturb_dynamics(mask)
            self._disturb_poses(mask & (self.frame == 0))
        self._anchor_to_objects(start, mask)
        if self._training and (self._cfg.start_moving or self.planned):
            self._set_velocities(start, mask & (self.frame > 0))

    def _switch_scenes(self, mask: Tensor) -> None:
        self._update_pivots()
        wanted = {"stage": self.clip, "objects": self._object_variants[self.clip]}
        for entity, variants in self._runtime.scene.variants.items():
            variants.choose(wanted[entity], mask)

    def _update_pivots(self) -> None:
        self.pivots = self.tables.object_pos[self.first_row, None, : len(self._parts.roots)]

    def _sample_grip(self, mask: Tensor) -> None:
        cfg, uniform = self._cfg, self._runtime.uniform
        if (max_extra := cfg.train_grip - cfg.grip) > 0:
            extra = uniform(-max_extra / 3, max_extra, 1, 1).clamp_min(0)  # A quarter get none.
            self.extra_grip = select(mask, extra, self.extra_grip)
        if self.planned and (max_slack := cfg.train_slack):
            slack = uniform(-max_slack, max_slack, 1, 1).clamp_min(0)  # Half get none.
            self.slack = select(mask, slack, self.slack)

    def _place_hands(self, start: StartStates, mask: Tensor) -> None:
        parts, angles = self._parts, start.finger_pos
        parts.wrists.place(start.wrist_pos, start.wrist_quat, start.arm_pos, mask)
        if self._training and not self.planned and not self._cfg.start_in_grasp:
            lower, upper = parts.fingers.limits.movedim(-1, 0).unflatten(-1, (parts.num_hands, -1))
            closure = self._runtime.uniform(0, _MAX_START_CLOSURE, 1, 1)  # Both hands share it.
            angles = (closure * angles).clamp(lower, upper)
        parts.fingers.write_pos(angles.flatten(1), mask)

    def _place_objects(self, start: StartStates, mask: Tensor) -> None:
        for index, root in enumerate(self._parts.roots):
            pos = start.object_pos[:, index]
            if not self._training:
                along, up = (self._runtime.uniform(-1, 1, 3) * self._cfg.eval_jitter).split(2, 1)
                # A resting object is never moved into its support.
                up = torch.where(self._at_rest[self.clip, index, None], up.abs(), up)
                pos = pos + torch.cat([along, up], 1)
            root.write_pose_w(pos, start.object_quat[:, index], mask)
        self._parts.hinge.write_pos(start.hinge_pos, mask)

    def _disturb_dynamics(self, mask: Tensor) -> None:
        """Sample the factors on mass and friction. On a GPU, each env keeps its first ones."""
        mass, friction = (
            1 + self._disturbance * (self._runtime.uniform(low, high, 1) - 1)
            for low, high in (MASS_FACTORS, FRICTION_FACTORS)
        )
        # A GPU resets under a mask at every step, and would recompute every env's constants.
        if self._factors is None or self._runtime.device.type == "cpu":
            self._factors = torch.cat([mass, friction], 1)
            self._parts.scale_dynamics(mass, friction, self._frictions[self.clip], mask)
        self.mass_and_friction = select(mask, self._factors, self.mass_and_friction)

    def _disturb_poses(self, mask: Tensor) -> None:
        """Shift each resting object along its support, and turn it about the vertical."""
        for index in self._resting_roots:
            x_y_yaw = self._disturbance * self._runtime.uniform(-1, 1, 3)
            poses = displaced_poses(
                self._parts.root_poses[:, index],
                MAX_SHIFT * x_y_yaw * self._along_table,
                MAX_YAW * x_y_yaw[:, 2:],
                self._coms_b[self.clip, index],
            )
            resting = mask & self._at_rest[self.clip, index]
            self._parts.roots[index].write_pose_w(poses[:, :3], poses[:, 3:], resting)

    def _anchor_to_objects(self, start: StartStates, mask: Tensor) -> None:
        """Note how far the objects start from their planned poses, and move the wrists along."""
        parts, planned = self._parts, self.planned_root_poses(self.row)
        if self.planned:
            self.displaced = select(mask, displacement(parts.root_poses, planned), self.displaced)
        if self._moves_wrists:
            wrists, weights = (start.wrist_pos, start.wrist_quat), self._start_anchors[self.clip]
            move_wrists_with_objects(parts, *wrists, weights, planned, mask & (self.frame == 0))

    def _set_velocities(self, start: StartStates, mask: Tensor) -> None:
        parts = self._parts
        velocity = torch.cat([start.wrist_lin_vel_w, start.wrist_ang_vel_b], -1)
        parts.wrists.set_velocity(velocity, start.arm_vel, mask)
        parts.fingers.write_vel(start.finger_vel.flatten(1), mask)
        parts.hinge.write_vel(start.hinge_vel, mask)
        for index, root in enumerate(parts.roots):
            angular_w = rotate(root.quat_w, start.object_ang_vel_b[:, index])
            root.write_vel_w(start.object_lin_vel_w[:, index], angular_w, mask)


class _LazyRows:
    """Some rows of tables, looked up only as each table is read, since a step needs few."""

    def __init__(self, tables: ReferenceTables, rows: Tensor) -> None:
        self._tables, self._rows = tables, rows

    def __getattr__(self, name: str) -> Tensor:
        table: Tensor = getattr(self._tables, name)
        return table.index_select(0, self._rows)


def clip_ended(runtime: TermContext, playback: ClipPlayback) -> Tensor:
    """Whether each env has played its clip's last frame, which truncates the episode."""
    return playback.frame == playback.last_frame


def failed(
    runtime: TermContext, parts: SceneParts, playback: ClipPlayback, way: FailureCondition
) -> Tensor:
    """Whether each env has failed in this `way`, which terminates the episode."""
    return way(parts.tracked, playback.recorded)


def follow_stages(
    runtime: TermContext, environment_steps: int, playback: ClipPlayback, cfg: ChordSettings
) -> int:
    """Enter the curriculum's stage that `environment_steps` falls in, and return its index."""
    index = bisect_right(cfg.stages, environment_steps, key=lambda stage: stage.start) - 1
    if index != playback.stage_index or environment_steps == 0:
        playback.stage_index = index
        weights = dict(cfg.reward_weights) | cfg.stages[index].reward_weights
        # The other terms keep their weights, which a task that extends this one may have set.
        for name in runtime.rewards.names:
            if any(name in stage.reward_weights for stage in cfg.stages):
                runtime.rewards.set_weight(name, weights[name])
    return index


def publish_stage(runtime: TermContext, playback: ClipPlayback) -> dict[str, float]:
    """Return the current stage's values for the log."""
    return {
        "stage": playback.stage_index,
        "assist": playback.stage.assist,
        "first_frame_share": playback.stage.first_frame_share,
    }
