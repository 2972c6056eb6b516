"""The objects' poses as a camera would report them: late, and with noise."""

import math

import torch
from torch import Tensor

from unilab_chord.control.controller import ObjectState, displacement
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.settings import TrackerCfg
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.masks import select
from unilab_core.spatial import quat_from_rotvec, quat_mul, rotation_between


class Tracker(Command):
    poses: Tensor
    """The latest reading of each body, (num_envs, bodies, 7)."""
    displaced: Tensor
    """As `Playback.displaced`, from the mean of the readings before a hand came near."""

    def __init__(
        self, runtime: TermContext, parts: Parts, playback: Playback, cfg: TrackerCfg
    ) -> None:
        self._runtime, self._parts, self._playback, self.cfg = runtime, parts, playback, cfg
        deviations = [cfg.position_noise, math.radians(cfg.angle_noise)]
        self._deviations = torch.tensor(deviations, device=runtime.device).repeat_interleave(3)
        self.usual_delay = sum(cfg.delay) // 2
        """Control steps. A robot knows no more than this of how late a reading is."""
        self.poses = self._read()
        self._readings = self.poses.unsqueeze(1).repeat(1, cfg.delay[1] + 1, 1, 1)
        """Newest first, (num_envs, steps, bodies, 7)."""
        self._lags = torch.zeros_like(playback.frame)
        self.displaced = torch.zeros_like(playback.displaced)
        self._count = torch.ones_like(self.displaced[..., :1])

    def reset(self, mask: Tensor) -> None:
        fewest, most = self.cfg.delay
        lags = self._runtime.uniform(fewest, most + 1).long().clamp_max(most)
        self._lags = select(mask, lags, self._lags)
        self.poses = select(mask, self._read(), self.poses)
        self._readings = select(mask, self.poses.unsqueeze(1), self._readings)
        self.displaced = select(mask, self._displacement(self._playback.row), self.displaced)
        self._count = select(mask, 1, self._count)

    def advance(self) -> None:
        playback = self._playback
        self._readings = torch.cat([self._read().unsqueeze(1), self._readings[:, :-1]], 1)
        self.poses = self._readings.take_along_dim(self._lags.view(-1, 1, 1, 1), 1)[:, 0]
        counted = playback.now.untouched.unsqueeze(-1)
        self._count = self._count + counted
        then = (playback.frame - self.usual_delay).clamp_min(0)
        latest = self._displacement(playback.first_row + then)
        self.displaced = torch.lerp(self.displaced, latest, counted / self._count)

    @property
    def row(self) -> Tensor:
        """The row of the plan's states that the latest reading is taken to show, (num_envs,)."""
        return self._playback.row - self._playback.age.clamp_max(self.usual_delay)

    @property
    def objects(self) -> ObjectState:
        """The latest reading, with a hinge's angle from how its two bodies are turned."""
        starts, row = self._playback.starts, self.row
        off_the_plan = rotation_between(starts.object_quat[row], self.poses[..., 3:])
        opened = (off_the_plan[:, -1:] - off_the_plan[:, :1]) * self._playback.track.hinge_axis[row]
        roots = self.poses[:, : len(self._parts.roots)]
        return ObjectState(roots, starts.hinge_pos[row] + opened.sum(-1))

    def _read(self) -> Tensor:
        objects, rng = self._parts.objects, self._runtime.rng
        shape = self._runtime.num_envs, len(objects.names), 6
        noise = self._deviations * torch.randn(shape, generator=rng, device=rng.device)
        quat = quat_mul(quat_from_rotvec(noise[..., 3:]), objects.quat_w)
        return torch.cat([objects.pos_w + noise[..., :3], quat], -1)

    def _displacement(self, rows: Tensor) -> Tensor:
        expected = self._playback.planned_root_poses(rows)
        return displacement(self.poses[:, : expected.shape[1]], expected)
