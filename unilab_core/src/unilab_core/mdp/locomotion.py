"""Terms for legged locomotion: velocity tracking, gaits and the terrain curriculum."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_core.errors import UserError
from unilab_core.managers.binding import NonZero
from unilab_core.managers.cfg import MetricTerm
from unilab_core.managers.context import Command, Slider, Stateful, TermContext
from unilab_core.managers.observations import measured
from unilab_core.masks import assign, select
from unilab_core.mdp.events import Range
from unilab_core.mdp.observations import command as command_value
from unilab_core.mdp.observations import in_contact
from unilab_core.mdp.rewards import alive
from unilab_core.overlays import Arrows
from unilab_core.sim.bodies import Bodies, FreeRoot
from unilab_core.sim.entity import Entity
from unilab_core.sim.sensors import ContactSensor
from unilab_core.spatial import quat_yaw

_PROMOTION_FRACTION, _DEMOTION_FRACTION = 0.7, 0.4
"""The fractions of the commanded distance that earn a harder terrain level, or an easier one."""
_ERROR_AFTER_FALL = 2.0
"""The velocity error that counts after a fall, in m/s and rad/s. No upright robot has more."""
_ERROR_TOLERANCES = (0.2, 0.25)
"""The mean errors, in m/s and rad/s, that pass however little motion was commanded."""


@measured("root", "m/s, m/s, rad/s")
class VelocityCommand(Command):
    """A random base velocity to track, sampled again after every `hold_seconds`.

    A fraction `standing` of the samples is zero. A fraction `heading` of the others is a heading
    command: the yaw rate turns `entity` towards a random heading, at `heading_gain` rad/s for each
    radian of error, within the range `yaw`.
    """

    value: Tensor
    """The forward and sideways speed in m/s and the yaw rate in rad/s, in the root's frame.

    Its shape is (num_envs, 3).
    """
    scale: float
    """The factor on newly sampled commands, which a curriculum may raise."""

    def __init__(
        self,
        runtime: TermContext,
        forward: Range = (-1.0, 1.0),
        sideways: Range = (0.0, 0.0),
        yaw: Range = (0.0, 0.0),
        hold_seconds: Range = (5.0, 10.0),
        standing: float = 0.0,
        heading: float = 0.0,
        heading_gain: float = 1.0,
        entity: str | None = None,
    ) -> None:
        if not (0 <= standing <= 1 and 0 <= heading <= 1):
            raise UserError(f"standing and heading are from 0 to 1, not {standing} and {heading}.")
        if heading and entity is None:
            raise UserError("heading needs `entity`, the robot that is to turn.")
        self._runtime, self._hold = runtime, hold_seconds
        self._standing, self._heading, self._heading_gain = standing, heading, heading_gain
        self._root = runtime.scene[entity].root if heading and entity else None
        self._ranges = {"Forward, m/s": forward, "Sideways, m/s": sideways, "Yaw, rad/s": yaw}
        ranges = torch.tensor([forward, sideways, yaw], dtype=torch.float32, device=runtime.device)
        self._low, self._high = ranges.T
        self.scale = 1.0
        self.value = torch.zeros(runtime.num_envs, 3, device=runtime.device)
        self._steps_left = torch.zeros(runtime.num_envs, dtype=torch.long, device=runtime.device)
        self._goal_heading = torch.zeros(runtime.num_envs, device=runtime.device)
        self._has_heading = torch.zeros_like(self._goal_heading, dtype=torch.bool)

    def reset(self, mask: Tensor) -> None:
        runtime = self._runtime
        sampled = self.scale * runtime.uniform(self._low, self._high, 3)
        steps = (runtime.uniform(*self._hold) / runtime.step_dt).round().long()
        if self._standing:
            sampled = select(runtime.uniform(0, 1) < self._standing, 0, sampled)
        self.value = select(mask, sampled, self.value)
        self._steps_left = select(mask, steps, self._steps_left)
        if self._root is not None:
            has_heading = (runtime.uniform(0, 1) < self._heading) & sampled.any(1)
            goal = runtime.uniform(-torch.pi, torch.pi)
            self._has_heading = select(mask, has_heading, self._has_heading)
            self._goal_heading = select(mask, goal, self._goal_heading)
            self._turn_to_heading(self._root, mask)

    def advance(self) -> None:
        self._steps_left = self._steps_left - 1
        self.reset(self._steps_left <= 0)
        if self._root is not None:
            self._turn_to_heading(self._root, self._has_heading)

    def sliders(self) -> list[Slider]:
        ranges = self._ranges.items()
        return [Slider(label, min(low, 0), max(high, 0)) for label, (low, high) in ranges]

    def steer(self, values: Tensor) -> None:
        self.value = values

    def _turn_to_heading(self, root: FreeRoot, mask: Tensor) -> None:
        error = (self._goal_heading - quat_yaw(root.quat_w) + torch.pi) % (2 * torch.pi) - torch.pi
        low, high = self.scale * self._low[2], self.scale * self._high[2]
        yaw_rate = (self._heading_gain * error).clamp(low, high)
        turning = torch.cat([self.value[:, :2], yaw_rate[:, None]], 1)
        self.value = select(mask & self._has_heading, turning, self.value)


def widen_command(
    runtime: TermContext, environment_steps: int, command: Command, start: float, steps: NonZero
) -> float:
    """A curriculum that grows a velocity command's `scale` from `start` to 1 over `steps`."""
    scale = min(start + (1 - start) * environment_steps / steps, 1.0)
    command.scale = scale  # type: ignore[attr-defined]
    return scale


@measured(units="1")
def told_to_move(runtime: TermContext, command: Command) -> Tensor:
    """Return whether a velocity command is anything but zero, (num_envs,) bool."""
    return command_value(runtime, command).any(1)


def velocity_arrows(
    runtime: TermContext, entity: Entity, command: Command, height: float
) -> Arrows:
    """An overlay of a velocity command, `height` metres above the root.

    One arrow is the way to cover in half a second. From its tip, another points into the turn.
    """
    root, (forward, sideways, yaw_rate) = entity.root, command_value(runtime, command).unbind(1)
    yaw, zero = quat_yaw(root.quat_w), torch.zeros_like(forward)
    ahead = torch.stack([yaw.cos(), yaw.sin(), zero], 1)
    left = torch.stack([-yaw.sin(), yaw.cos(), zero], 1)
    way = (forward[:, None] * ahead + sideways[:, None] * left) / 2
    tail = root.pos_w + torch.stack([zero, zero, zero + height], 1)
    turn = yaw_rate[:, None] * left / 4
    return Arrows(torch.stack([tail, tail + way], 1), torch.stack([way, turn], 1))


def lin_vel_error(runtime: TermContext, entity: Entity, command: Command) -> Tensor:
    """Return the error of the root's forward and sideways velocity, in m/s."""
    error = entity.root.lin_vel_b[:, :2] - command_value(runtime, command)[:, :2]
    return error.norm(dim=1)


def yaw_rate_error(runtime: TermContext, entity: Entity, command: Command) -> Tensor:
    """Return the error of the root's yaw rate, in rad/s."""
    yaw_rate = entity.root.ang_vel_b[:, 2]
    return (yaw_rate - command_value(runtime, command)[:, 2]).abs()


def track_lin_vel(
    runtime: TermContext, entity: Entity, command: Command, std: NonZero = 0.5
) -> Tensor:
    """Return the tracking reward exp(−(`lin_vel_error` / std)²)."""
    return (-(lin_vel_error(runtime, entity, command) / std).square()).exp()


def track_yaw_rate(
    runtime: TermContext, entity: Entity, command: Command, std: NonZero = 0.5
) -> Tensor:
    """Return the tracking reward exp(−(`yaw_rate_error` / std)²)."""
    return (-(yaw_rate_error(runtime, entity, command) / std).square()).exp()


def velocity_metrics(entity: str, command: str, beyond: float = 0.0) -> dict[str, MetricTerm]:
    """Return the metrics `success_rate`, `survival_rate`, `lin_vel_error` and `yaw_rate_error`.

    Success needs no fall, and under half the errors of standing still. One of the two errors, or
    both if the robot was only told to stand, may instead be within 0.2 m/s or 0.25 rad/s. With
    `beyond`, the robot must also get that many metres from its start, and half as far as its
    commands would lead.
    """
    params = {"entity": entity, "command": command}
    after_fall = {"if_diverged": _ERROR_AFTER_FALL, "after_failure": _ERROR_AFTER_FALL}
    return {
        "success_rate": MetricTerm(
            _TrackingSuccess, {**params, "beyond": beyond}, "last", if_diverged=0
        ),
        "survival_rate": MetricTerm(alive, reduce="min", if_diverged=0),
        "lin_vel_error": MetricTerm(lin_vel_error, params, "mean", **after_fall),
        "yaw_rate_error": MetricTerm(yaw_rate_error, params, "mean", **after_fall),
    }


class _TrackingSuccess(Stateful):
    """Whether the episode so far meets the conditions of `velocity_metrics` for success."""

    def __init__(
        self, runtime: TermContext, entity: Entity, command: Command, beyond: float
    ) -> None:
        self._runtime, self._entity, self._command, self._beyond = runtime, entity, command, beyond
        zeros = torch.zeros(runtime.num_envs, 2, device=runtime.device)
        # Sums over the episode, of the linear and of the angular part.
        self._errors = self._errors_if_still = self._allowed = zeros
        self._tolerances = torch.tensor(_ERROR_TOLERANCES, device=runtime.device)
        # Offsets from the start in metres: the robot's, and that of perfect tracking.
        self._moved = self._commanded = self._farthest = zeros
        self._heading = zeros[:, 0]

    def __call__(self) -> Tensor:
        arguments = self._runtime, self._entity, self._command
        command = command_value(self._runtime, self._command)
        errors = [lin_vel_error(*arguments), yaw_rate_error(*arguments)]
        errors_if_still = [command[:, :2].norm(dim=1), command[:, 2].abs()]
        self._errors = self._errors + torch.stack(errors, 1)
        self._errors_if_still = self._errors_if_still + torch.stack(errors_if_still, 1)
        self._allowed = self._allowed + self._tolerances
        halved = self._errors < self._errors_if_still / 2
        only_stood = ~self._errors_if_still.any(1)
        followed = (halved.any(1) | only_stood) & (halved | (self._errors < self._allowed)).all(1)
        if self._beyond:
            followed &= self._travelled_enough(command)
        return followed & ~self._runtime.terminations.terminated

    def reset(self, mask: Tensor) -> None:
        sums = self._errors, self._errors_if_still, self._allowed
        self._errors, self._errors_if_still, self._allowed = (
            select(mask, 0, each) for each in sums
        )
        offsets = self._moved, self._commanded, self._farthest
        self._moved, self._commanded, self._farthest = (select(mask, 0, each) for each in offsets)

    def _travelled_enough(self, command: Tensor) -> Tensor:
        dt = self._runtime.step_dt
        forward, sideways, yaw_rate = command.unbind(1)
        self._heading = self._heading + dt * yaw_rate
        cos, sin = self._heading.cos(), self._heading.sin()
        velocity = torch.stack([cos * forward - sin * sideways, sin * forward + cos * sideways], 1)
        self._commanded = self._commanded + dt * velocity
        self._moved = self._moved + dt * self._entity.root.lin_vel_w[:, :2]
        distances = torch.stack([self._moved, self._commanded], 1).norm(dim=-1)
        self._farthest = self._farthest.maximum(distances)
        reached, commanded = self._farthest.unbind(1)
        return reached > (commanded / 2).clamp_min(self._beyond)


class Gait(Command):
    """A gait clock. Each foot swings for `swing` of the `period`, from its phase in `offsets`.

    With `velocity`, an earlier command, the feet stay down wherever that command is zero. The clock
    runs on, so a robot that is pushed can step in its usual rhythm.
    """

    period: float
    """The duration of a stride in seconds."""
    swing: float
    """The fraction of a stride that a foot spends in the air."""

    def __init__(
        self,
        runtime: TermContext,
        period: NonZero,
        offsets: Sequence[float],
        swing: NonZero = 0.5,
        velocity: str | None = None,
    ) -> None:
        self._runtime, self._rate = runtime, runtime.step_dt / period
        self.period, self.swing = period, swing
        self._velocity = runtime.command(velocity, Command) if velocity else None
        self._offsets = torch.tensor(offsets, device=runtime.device)
        self._phase = torch.zeros(runtime.num_envs, 1, device=runtime.device)

    @property
    def value(self) -> Tensor:
        """The phase's sine and cosine, (num_envs, 2)."""
        angle = 2 * torch.pi * self._phase
        return torch.cat([angle.sin(), angle.cos()], 1)

    @property
    def phases(self) -> Tensor:
        """Each foot's phase from 0 to 1, which starts with its swing, (num_envs, feet)."""
        return (self._phase - self._offsets) % 1

    @property
    def lift(self) -> Tensor:
        """Each foot's desired lift: 0 in stance, and up to 1 in mid-swing, (num_envs, feet)."""
        progress = self.phases / self.swing
        lift = (torch.pi * progress).sin() * (progress < 1)
        if self._velocity is None:
            return lift
        return lift * told_to_move(self._runtime, self._velocity).unsqueeze(1)

    def advance(self) -> None:
        self._phase = (self._phase + self._rate) % 1

    def reset(self, mask: Tensor) -> None:
        self._phase = select(mask, self._runtime.uniform(0, 1, 1), self._phase)


def feet_in_step(runtime: TermContext, sensor: ContactSensor, gait: Command) -> Tensor:
    """Return the fraction of the feet whose contact state matches the gait's stance and swing."""
    in_stance = gait.lift == 0  # type: ignore[attr-defined]
    return (in_contact(runtime, sensor) == in_stance).float().mean(1)


def feet_height_error(
    runtime: TermContext,
    entity: Entity,
    feet: Bodies,
    gait: Command,
    standing: float,
    clearance: NonZero,
) -> Tensor:
    """Return the feet's mean distance from the gait's heights, in units of `clearance`.

    `standing` is a foot's height in stance and `clearance` its lift in mid-swing, both in metres.
    """
    heights = (feet.pos_w[..., 2] - standing) / clearance
    return (heights - gait.lift).abs().mean(1)  # type: ignore[attr-defined]


class AirTime(Stateful):
    """The feet air time reward: at each touchdown, the seconds in the air less `target`.

    It is summed over the sensed parts. Time is counted in whole steps, so it stays exact in long
    episodes.
    """

    steps_in_air: Tensor
    """The number of control steps since each part last touched, (num_envs, parts)."""

    def __init__(
        self,
        runtime: TermContext,
        sensor: ContactSensor,
        target: float = 0.0,
        threshold: float = 1.0,
    ) -> None:
        self._runtime, self._sensor = runtime, sensor
        self._target, self._threshold = target, threshold
        self.steps_in_air = torch.zeros_like(in_contact(runtime, sensor), dtype=torch.long)

    def __call__(self) -> Tensor:
        touching = in_contact(self._runtime, self._sensor, self._threshold)
        landed = touching & (self.steps_in_air > 0)
        flight = self.steps_in_air * self._runtime.step_dt
        self.steps_in_air = (self.steps_in_air + 1) * ~touching
        return ((flight - self._target) * landed).sum(1)

    def reset(self, mask: Tensor) -> None:
        self.steps_in_air = select(mask, 0, self.steps_in_air)


class TerrainLevels(Command):
    """The terrain curriculum, which moves each env between difficulty levels as it performs.

    Each episode starts on a tile, whose origin is added to the pose that the reset events gave. An
    episode that does not fail, covers 70% of the commanded distance in the commanded directions and
    gets halfway from the spawn patch to the tile's edge earns the next level, or a random one after
    the last. One that fails, or covers under 40%, goes down a level.

    `velocity` is an earlier command whose `value` starts with forward and sideways m/s. `levels`
    turns the curriculum off, and fixes the rows to spread the envs over. -1 is the hardest.
    """

    level: Tensor
    """Each env's row of the terrain, which starts at 0, (num_envs,) long."""
    column: Tensor
    """Each env's column of the terrain, which never changes, (num_envs,) long."""

    def __init__(
        self,
        runtime: TermContext,
        entity: Entity,
        velocity: Command,
        levels: int | Sequence[int] | None = None,
    ) -> None:
        self._runtime, self._root = runtime, entity.root
        self._velocity = velocity
        terrain = runtime.scene.terrain
        self._origins = terrain.origins
        self._rows, columns = terrain.origins.shape[:2]
        self._patch = terrain.cfg.spawn_size / 2
        self._min_distance = (self._patch + terrain.cfg.tile_size / 2) / 2
        self._is_curriculum = levels is None
        self._env_ids = torch.arange(runtime.num_envs, device=runtime.device)
        rows = torch.tensor(_check_levels(0 if levels is None else levels, self._rows))
        self.level = rows.to(runtime.device)[self._env_ids // columns % len(rows)]
        self.column = self._env_ids % columns
        self._start = self._origins[self.level, self.column]
        # Metres in this episode: commanded, covered as commanded, and the farthest from the start.
        self._distances = torch.zeros(runtime.num_envs, 3, device=runtime.device)
        self._has_stepped = torch.zeros(runtime.num_envs, dtype=torch.bool, device=runtime.device)
        runtime.logs.append(self._log)

    def reset(self, mask: Tensor) -> None:
        if self._is_curriculum:
            self.level = select(mask & self._has_stepped, self._next_level(), self.level)
            assign(self._distances, mask, 0)
            self._has_stepped &= ~mask
        assign(self._start, mask, self._origins[self.level, self.column])
        self._root.write_pose_w(self._root.pos_w + self._start, self._root.quat_w, mask)

    def advance(self) -> None:
        if not self._is_curriculum:
            return
        command, dt = command_value(self._runtime, self._velocity)[:, :2], self._runtime.step_dt
        speed = vector_norm(command, dim=1)
        along = (self._root.lin_vel_b[:, :2] * command).sum(1) / speed.clamp_min(1e-6)
        commanded, covered, farthest = self._distances.unbind(1)
        commanded += dt * speed
        covered += dt * along
        farthest.clamp_(min=(self._root.pos_w - self._start)[:, :2].abs().amax(1))
        self._has_stepped.fill_(True)

    def state_dict(self) -> dict[str, Any]:
        return {"level": self.level.clone()} if self._is_curriculum else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the levels. With more envs than were saved, the saved levels repeat."""
        if self._is_curriculum:
            saved = torch.as_tensor(state["level"], device=self.level.device)
            self.level = saved[self._env_ids % len(saved)].clamp(0, self._rows - 1)
            self._has_stepped.fill_(False)

    def _next_level(self) -> Tensor:
        commanded, covered, farthest = self._distances.unbind(1)
        failed = self._runtime.terminations.terminated
        fell_short = (covered < _DEMOTION_FRACTION * commanded) & (commanded > self._patch)
        did_well = (covered >= _PROMOTION_FRACTION * commanded) & (farthest >= self._min_distance)
        level = torch.where(failed | fell_short, self.level - 1, self.level + did_well)
        anywhere = self._runtime.uniform(0, self._rows).long().clamp_max(self._rows - 1)
        return torch.where(level < self._rows, level.clamp_min(0), anywhere)

    def _log(self) -> dict[str, Tensor]:
        return {"Curriculum/terrain_level": self.level.float().mean()}


def _check_levels(levels: int | Sequence[int], rows: int) -> list[int]:
    chosen = list(levels) if isinstance(levels, Sequence) else [levels]
    if not chosen or not all(isinstance(row, int) and -rows <= row < rows for row in chosen):
        raise UserError(f"levels must be from 0 to {rows - 1}, or -1 for the last, not {levels!r}.")
    return [row % rows for row in chosen]
