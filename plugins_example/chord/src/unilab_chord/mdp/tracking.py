"""How far the hands and the objects are from their clip, in truth and as a tracker sees them.

A *pose error* is the translation in metres and the rotation vector, in the world frame, that would
bring something to its goal. There is one for each hand, (num_envs, H, 6).
"""

import math

import torch
from torch import Tensor

from unilab_chord.control.controller import ObjectState, displacement
from unilab_chord.mdp.playback import ClipPlayback, SceneParts
from unilab_chord.mdp.tables import ReferenceTables
from unilab_chord.settings import TrackerCfg
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.masks import select
from unilab_core.spatial import (
    quat_from_rotvec,
    quat_inv,
    quat_mul,
    quat_to_rotvec,
    rotate,
    rotate_inv,
    rotation_between,
)


class ObjectTracker(Command):
    """The objects' poses as a camera would report them: late, and with noise."""

    poses: Tensor
    """The latest reading of each body, (num_envs, B, 7)."""
    displaced: Tensor
    """An estimate of `ClipPlayback.displaced`: the mean of the readings before the first touch."""
    assumed_delay: int
    """The middle of the range of delays, in control steps, since a robot knows no better."""

    def __init__(
        self, runtime: TermContext, parts: SceneParts, playback: ClipPlayback, cfg: TrackerCfg
    ) -> None:
        self._runtime, self._parts, self._playback, self._cfg = runtime, parts, playback, cfg
        stds = [cfg.position_noise, math.radians(cfg.angle_noise)]
        self._stds = torch.tensor(stds, device=runtime.device).repeat_interleave(3)
        self.assumed_delay = sum(cfg.delay) // 2
        self.poses = self._measure()
        self._history = self.poses.unsqueeze(1).repeat(1, cfg.delay[1] + 1, 1, 1)  # newest first
        self._delays = torch.zeros_like(playback.frame)
        self.displaced = torch.zeros_like(playback.displaced)
        self._count = torch.ones_like(self.displaced[..., :1])

    def reset(self, mask: Tensor) -> None:
        shortest, longest = self._cfg.delay
        delays = self._runtime.uniform(shortest, longest + 1).long().clamp_max(longest)
        self._delays = select(mask, delays, self._delays)
        self.poses = select(mask, self._measure(), self.poses)
        self._history = select(mask, self.poses.unsqueeze(1), self._history)
        self.displaced = select(mask, self._displacement(self._playback.row), self.displaced)
        self._count = select(mask, 1, self._count)

    def advance(self) -> None:
        playback = self._playback
        self._history = torch.cat([self._measure().unsqueeze(1), self._history[:, :-1]], 1)
        self.poses = self._history.take_along_dim(self._delays.view(-1, 1, 1, 1), 1)[:, 0]
        counted = playback.now.untouched.unsqueeze(-1)
        self._count = self._count + counted
        frame = (playback.frame - self.assumed_delay).clamp_min(0)
        latest = self._displacement(playback.first_row + frame)
        self.displaced = torch.lerp(self.displaced, latest, counted / self._count)

    @property
    def row(self) -> Tensor:
        """The row of the start states that the latest reading is taken to show, (num_envs,)."""
        return self._playback.row - self._playback.age.clamp_max(self.assumed_delay)

    @property
    def objects(self) -> ObjectState:
        """The latest reading, with a hinge's angle inferred from its two bodies' orientations."""
        starts, row = self._playback.starts, self.row
        errors = rotation_between(starts.object_quat[row], self.poses[..., 3:])
        opened = (errors[:, -1:] - errors[:, :1]) * self._playback.tables.hinge_axis[row]
        roots = self.poses[:, : len(self._parts.roots)]
        return ObjectState(roots, starts.hinge_pos[row] + opened.sum(-1))

    def _measure(self) -> Tensor:
        objects, rng = self._parts.objects, self._runtime.rng
        shape = self._runtime.num_envs, len(objects.names), 6
        noise = self._stds * torch.randn(shape, generator=rng, device=rng.device)
        quat = quat_mul(quat_from_rotvec(noise[..., 3:]), objects.quat_w)
        return torch.cat([objects.pos_w + noise[..., :3], quat], -1)

    def _displacement(self, rows: Tensor) -> Tensor:
        expected = self._playback.planned_root_poses(rows)
        return displacement(self.poses[:, : expected.shape[1]], expected)


def object_pose_error(
    parts: SceneParts, playback: ClipPlayback, tracker: ObjectTracker | None = None
) -> Tensor:
    """Return the pose error of each hand's body from the recording, as any `tracker` sees it."""
    if tracker:
        pos, quat = tracker.poses.split([3, 4], -1)
        frames = (playback.played - tracker.assumed_delay).clamp_min(0)
    else:
        pos, quat, frames = parts.objects.pos_w, parts.objects.quat_w, playback.played
    tables, rows, held = playback.tables, playback.first_row + frames, playback.now.held
    turn = quat_mul(tables.object_quat[rows], quat_inv(quat))
    return _about_center(held @ (tables.object_pos[rows] - pos), held @ turn, playback.now)


def in_hand_pose_error(parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Return the pose error of each hand's body from where the plan has it in the palm."""
    now, palms, held = playback.now, parts.palms, playback.now.held
    planned_pos = held @ playback.starts.object_pos[playback.row]
    planned_quat = held @ playback.starts.object_quat[playback.row]
    carried = quat_mul(palms.quat_w, quat_inv(now.wrist_quat))
    shift = palms.pos_w + rotate(carried, planned_pos - now.wrist_pos) - held @ parts.objects.pos_w
    turn = quat_mul(quat_mul(carried, planned_quat), quat_inv(held @ parts.objects.quat_w))
    return _about_center(shift, turn, now)


def wrist_pose_error(parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Return the pose error of each palm from the plan."""
    palms, now = parts.palms, playback.now
    turn = quat_to_rotvec(quat_mul(now.wrist_quat, quat_inv(palms.quat_w)))
    return torch.cat([now.wrist_pos - palms.pos_w, turn], -1)


def root_velocity_error(parts: SceneParts, playback: ClipPlayback) -> Tensor:
    """Return the free bodies' velocities minus the plan's, linear first, (num_envs, roots, 6)."""
    starts, rows, roots = playback.starts, playback.row, len(parts.roots)
    spin_w = rotate(starts.object_quat[rows, :roots], starts.object_ang_vel_b[rows, :roots])
    planned = torch.cat([starts.object_lin_vel_w[rows, :roots], spin_w], -1)
    return torch.cat([parts.root_bodies.lin_vel_w, parts.root_bodies.ang_vel_w], -1) - planned


def _about_center(origin_shift: Tensor, turn: Tensor, now: ReferenceTables) -> Tensor:
    """Express the held body's pose error at its centre of mass, in place of its origin."""
    lever = now.held_centre - now.held @ now.object_pos
    return torch.cat([origin_shift + lever - rotate_inv(turn, lever), quat_to_rotvec(turn)], -1)


def point_errors(pos_w: Tensor, quat_w: Tensor, playback: ClipPlayback, points_b: Tensor) -> Tensor:
    """Return the metres by which points of bodies in these poses miss the recording.

    `points_b` is (points, 3) or (num_envs, B, points, 3), and the result (num_envs, B, points).
    """
    now = playback.now
    quats = torch.stack([quat_w, now.object_quat])
    # Row i is a body's axis i in the world frame, (num_envs, B, 3, 3).
    axes_w, goal_axes_w = rotate(quats.unsqueeze(3), torch.eye(3, device=quats.device))
    offsets = (pos_w - now.object_pos).unsqueeze(2) + points_b @ (axes_w - goal_axes_w)
    return torch.linalg.vector_norm(offsets, dim=-1)


def axis_points(distance: float, device: torch.device) -> Tensor:
    """Return six points, at ±`distance` metres along each axis."""
    axes = distance * torch.eye(3, device=device)
    return torch.cat([axes, -axes])
