"""Plays trajectories in the task's own scene, with its controller and its failure test."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from unilab_chord.control import failures
from unilab_chord.control.controller import (
    Anchor,
    Controller,
    Feedback,
    ObjectState,
    Targets,
    displacement,
    expected_poses,
    offset_in_palm,
    start_beside_objects,
)
from unilab_chord.control.failures import Tracked
from unilab_chord.control.views import SceneViews, displaced_poses
from unilab_chord.hands.mounting import MountedRig
from unilab_chord.limits import (
    FRICTION_FACTORS,
    MASS_FACTORS,
    MOST_SHIFT,
    MOST_YAW,
    OBJECT_ANGLE_LIMIT,
    SOLVED_PENETRATION,
    WRIST_LIMIT,
    solved_mppe_cm,
)
from unilab_chord.planning.poses import body_poses, point_error, still_mppe_cm
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.trajectory import Trajectory, nearness
from unilab_chord.scene import PENETRATION, SIM, SUBSTEPS, build_scene
from unilab_core.sim import PenetrationSensor, Scene
from unilab_core.spatial import rotate_inv

NUM_ENVS = 32
STRIDE = 4
"""Control steps between saved states, which are where a rollout may start."""
LOST = 3.0
"""The severity at which a rollout is stopped. Up to it, a failure by less is still the better."""
_SLIP_WEIGHT, _MOST_SLIP = 25.0, 0.1
_JITTER = 0.0035
"""Metres. It is more than an evaluation's, since the best of many plans has also been lucky."""
_ARM_ITERATIONS = 30


class Conditions(NamedTuple):
    """How envs differ from the recording, with the envs first."""

    strength: np.ndarray
    """Of the disturbance, as `task.disturbance` counts it."""
    dynamics: np.ndarray
    """The factors on mass and on friction, (n, 2)."""
    shift: np.ndarray
    """Of each free body's start, in metres, (n, roots, 3)."""
    yaw: np.ndarray
    """Radians about each one's centre of mass, (n, roots, 1)."""

    @classmethod
    def draw(cls, problem: Problem, strengths: Sequence[float], rng: np.random.Generator) -> Self:
        """The first is the recording's own, with no jitter. The rest are a Latin hypercube."""
        strength, at_rest = np.array([0, *strengths]), problem.starts_at_rest[:, None]

        def spread(low: float, high: float, *shape: int) -> np.ndarray:
            strata = rng.random((len(strengths), *shape)).argsort(0)
            shares = (strata + rng.random(strata.shape)) / len(strengths)
            return np.concatenate([np.zeros((1, *shape)), low + (high - low) * shares])

        ranges = (MASS_FACTORS, FRICTION_FACTORS)
        changes = np.hstack([spread(low - 1, high - 1, 1) for low, high in ranges])
        moves = strength[:, None, None] * spread(-1, 1, len(at_rest), 3) * at_rest
        shift = spread(-_JITTER, _JITTER, len(at_rest), 3)
        shift[..., 2:] = np.where(at_rest, abs(shift[..., 2:]), shift[..., 2:])
        shift[..., :2] += MOST_SHIFT * moves[..., :2]
        return cls(strength, 1 + strength[:, None] * changes, shift, MOST_YAW * moves[..., 2:])

    def take(self, rows: np.ndarray | Sequence[int]) -> Self:
        return self._make(column[rows] for column in self)


class Rollout(NamedTuple):
    """Tables are (envs, steps). Past a rollout's end they hold the worst values."""

    severity: np.ndarray
    """The largest error as a share of its limit, so that 1 is about a failure."""
    cost: np.ndarray
    mppe: np.ndarray
    penetration: np.ndarray
    """Both in metres."""
    failure: np.ndarray
    """An index into the problem's `failures`, or −1."""
    states: np.ndarray
    """Before the first step and after every `STRIDE` more, (envs, ·, size)."""

    @property
    def survival(self) -> np.ndarray:
        """How many steps each env lasts before it fails."""
        return np.pad(self.failure >= 0, ((0, 0), (0, 1)), constant_values=True).argmax(1)

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> Self:
        return self._make(table[rows] for table in self)


class Step(NamedTuple):
    """The first env before a step, and the targets that it then got."""

    qpos: np.ndarray
    qvel: np.ndarray
    palm_poses: np.ndarray
    palm_velocities: np.ndarray
    """Linear in the world, then angular in the palm's frame."""
    body_poses: np.ndarray
    fingertips: np.ndarray
    targets: np.ndarray


class Simulator:
    steps: int
    """How many control steps it has taken, summed over the envs."""

    def __init__(self, problem: Problem, threads: int) -> None:
        reference, motion = problem.reference, problem.reference.motion
        cfg = build_scene(problem.robot, [reference], assisted=False, detailed=False)
        cfg = replace(cfg, sensors={"penetration": PENETRATION})
        self.scene = Scene(cfg, SIM, NUM_ENVS, threads=threads)
        self.views = SceneViews(self.scene, problem.robot, reference, springs=True)
        self.failures = failures.failures(problem.hinge_limit)
        self.steps = 0
        self._problem, self._controller = problem, Controller(self.views)
        self._penetration = self.scene.sensor("penetration", PenetrationSensor)
        parts = motion.wrist_pos, motion.object_pos, motion.object_quat, motion.hinge_pos
        self._recorded, self._recorded_poses = Tracked(*map(_floats, parts)), body_poses(motion)
        self._first_poses = _floats(problem.start)
        self._centres_b = _floats([body.com for body in reference.bodies[: reference.roots]])
        self._frictions = _floats([[body.friction for body in reference.bodies]])
        self._expected_hinge = _floats(problem.steady.hinge_pos[np.maximum(problem.frames - 1, 0)])
        self._dynamics = torch.zeros(NUM_ENVS, 2)
        self.most_mppe = solved_mppe_cm(still_mppe_cm(motion)) / 100
        """The metres of mean error up to which a plan is solved."""
        self.start_anchor = start_anchor(problem)

    @torch.no_grad()
    def run(
        self,
        windows: Trajectory,
        conditions: Conditions,
        first: int = 0,
        states: np.ndarray | None = None,
        stop: float | None = None,
        record: list[Step] | None = None,
    ) -> Rollout:
        """Play stacked windows that begin at step `first`, one in each of the `conditions`.

        A table of the windows may have one row for all. From step 0, no `states` are needed.
        """
        count, length = len(conditions.strength), windows.drive.shape[1]
        rows = np.arange(NUM_ENVS).clip(max=count - 1)
        views, controller, alive = self.views, self._controller, np.arange(count)
        starts = self._set_conditions(conditions.take(rows))
        if first == 0:
            self._start(windows.poses[rows.clip(max=len(windows.poses) - 1), 0], starts)
        else:
            assert states is not None
            self._restore(states)
        shape = count, length
        saved = self._save(alive)
        result = Rollout(
            *(np.full(shape, worst) for worst in (LOST, _cost(LOST, _MOST_SLIP), 0.1, 0.0)),
            failure=np.full(shape, len(self.failures)),
            states=np.repeat(saved[:, None], length // STRIDE + 1, 1),
        )
        displaced = displacement(starts, self._first_poses)
        for block in range(0, length, _BLOCK):
            inputs = self._inputs(windows, slice(block, block + _BLOCK), rows, displaced)
            for start in range(block, min(block + _BLOCK, length), STRIDE):
                steps, envs, samples = range(start, min(start + STRIDE, length)), torch.tensor(alive), []
                for step in steps:
                    targets, feedback, expected, velocity = inputs[step - block]
                    seen = ObjectState(views.root_poses, views.hinge.pos)
                    hinge = self._expected_hinge[first + step]
                    targets = controller.correct(targets, feedback, expected, hinge, seen)
                    controller.drive(targets, velocity)
                    if record is not None:
                        record.append(self._first_env(targets))
                    self.scene.step_only(envs, SUBSTEPS)
                    samples.append((*views.tracked, *views.distal_poses, self._penetration.depth))
                self.steps += len(alive) * len(steps)
                lost = self._score(samples, windows, first, steps, alive, result) >= (stop or LOST)
                if not len(alive := alive[~lost]):
                    return result
                if len(steps) == STRIDE:
                    result.states[alive, steps.stop // STRIDE] = self._save(alive)
        return result

    def record(self, trajectory: Trajectory, conditions: Conditions) -> tuple[Rollout, Step]:
        """Play a whole trajectory in one env. Each field of the `Step` has the steps first."""
        steps: list[Step] = []
        rollout = self.run(trajectory._make(t[None] for t in trajectory), conditions, record=steps)
        return rollout, Step._make(map(np.array, zip(*steps, strict=True)))

    def _inputs(
        self, windows: Trajectory, steps: slice, rows: np.ndarray, displaced: Tensor
    ) -> list[tuple[Targets, Feedback, Tensor, Tensor]]:
        """All of the controller's work that needs no state, for many steps at once."""
        rig = self._problem.rig

        def table(values: np.ndarray) -> Tensor:
            by_step = _floats(values).transpose(0, 1)
            return by_step.expand(-1, NUM_ENVS, *values.shape[2:]) if len(values) == 1 else by_step[:, rows]

        part = windows._make(values[:, steps] for values in windows)
        drive = table(part.drive[..., :7]).split([3, 4], -1)
        targets = Targets(*drive, table(rig.motor_positions(part.drive[..., 7:])))
        targets = offset_in_palm(targets, table(rig.motor_changes(part.offset[..., :-1])))
        anchor = Anchor(table(part.anchor), displaced, self._first_poses[:, :3])
        targets = Targets(*anchor.moved(targets.pos, targets.quat), targets.motors)
        planned = part.feedback(self._problem)
        gains = map(table, (planned.attended, planned.gain, planned.retention))
        feedback = Feedback(*gains, table(rig.motor_changes(planned.hinge_motion)))
        expected = expected_poses(anchor, feedback, table(part.expected))
        velocity = table(part.velocity * rig.gains.feed_velocity)
        by_step = map(Targets, *targets), map(Feedback, *feedback), expected, velocity
        return list(zip(*by_step, strict=True))

    def _score(
        self,
        samples: list[tuple[Tensor, ...]],
        windows: Trajectory,
        first: int,
        steps: range,
        alive: np.ndarray,
        result: Rollout,
    ) -> np.ndarray:
        """Write these steps into `result`, and return the worst severity in each env, sinking aside."""
        columns = (torch.stack(column, 1)[alive] for column in zip(*samples, strict=True))
        *tracked, link_pos, link_quat, depth = (column.nan_to_num(10.0) for column in columns)
        local, frames = slice(steps.start, steps.stop), slice(first + steps.start, first + steps.stop)
        actual, recorded = Tracked(*tracked), Tracked(*(part[frames] for part in self._recorded))
        ways = self.failures.values()
        shares = torch.stack([way.errors(actual, recorded).amax(-1) / way.limit for way in ways], -1)
        shares = shares.numpy()
        shares[self.scene.state.diverged.numpy()[alive]] = LOST
        poses = torch.cat([actual.object_pos, actual.object_quat], -1)
        mppe = point_error(poses.numpy(), self._recorded_poses[frames]).max(-1)

        def ours(table: np.ndarray) -> np.ndarray:
            return table[alive.clip(max=len(table) - 1), local]

        held = poses.take_along_dim(torch.from_numpy(ours(windows.body))[..., None], 2)[..., None, :]
        tips = self.views.fingertips(link_pos, link_quat)
        tips_b = rotate_inv(held[..., 3:], tips - held[..., :3])
        slips = vector_norm(tips_b - _floats(ours(windows.tips_b)), dim=-1).mean(-1).numpy()
        slips = (slips * (0.3 + 0.7 * ours(windows.contact))).clip(max=_MOST_SLIP)

        # The wrist may well be half-way to its limit, and contacts always sink a little.
        of_wrist, of_objects = 3 * shares[..., 0] - 2, shares[..., 1:].max(-1)
        severity = np.maximum(np.maximum(of_wrist, of_objects), mppe / _MPPE_SCALE)
        worst = severity.max(1)
        sinking = (2 * depth.numpy() / SOLVED_PENETRATION - 1).clip(max=1.5)
        severity = np.maximum(severity, sinking).clip(max=LOST)
        cost = _cost(severity, slips.mean(-1))
        # A hand that has left its grasp is trouble already, though the body may not yet show it.
        severity = np.maximum(severity, (slips.max(-1) / _SLIP_SCALE).clip(max=0.85))
        failure = np.where(shares.max(-1) > 1, shares.argmax(-1), -1)
        values = severity, cost, mppe, depth.numpy(), failure
        for table, value in zip(result, values, strict=False):
            table[alive, local] = value
        return worst

    def _set_conditions(self, conditions: Conditions) -> Tensor:
        """Set each env's masses and frictions, and return its free bodies' first poses."""
        _, dynamics, shift, yaw = map(_floats, conditions)
        if (changed := (dynamics != self._dynamics).any(1)).any():
            self.views.scale_dynamics(dynamics[:, :1], dynamics[:, 1:], self._frictions, changed)
            self._dynamics = dynamics
        return displaced_poses(self._first_poses, shift, yaw, self._centres_b)

    def _start(self, hand_poses: np.ndarray, root_poses: Tensor) -> None:
        views, everywhere = self.views, torch.ones(NUM_ENVS, dtype=torch.bool)
        pos, quat, fingers = _floats(hand_poses).tensor_split([3, 7], -1)
        self.scene.reset()
        views.place_objects(root_poses, self._recorded.hinge_pos[0], everywhere)
        views.wrists.place(pos, quat, self.arm_start(pos, quat), everywhere)
        views.fingers.write_pos(fingers.flatten(1))
        recorded = self._first_poses.expand_as(root_poses)
        start_beside_objects(views, pos, quat, _floats(self.start_anchor), recorded, everywhere)
        self._controller.correction = torch.zeros_like(self._controller.correction)

    def arm_start(self, pos: Tensor, quat: Tensor) -> Tensor:
        """The arms' angles for the wrists' first poses, (n, H, A), which is empty with no arms."""
        problem = self._problem
        if not isinstance(problem.robot, MountedRig) or not problem.placement:
            return pos[..., :0]
        posture = _floats(problem.placement.postures[0]).repeat(len(pos), 1, 1)
        return problem.robot.chains.follow(posture, pos, quat, _ARM_ITERATIONS)

    def _save(self, envs: np.ndarray) -> np.ndarray:
        corrections = self._controller.correction[envs].flatten(1)
        return np.hstack([self.scene.save(torch.tensor(envs)), corrections])

    def _restore(self, states: np.ndarray) -> None:
        correction, count = self._controller.correction, len(states)
        physics, corrections = torch.tensor(states).tensor_split([-correction[0].numel()], 1)
        self.scene.restore(torch.arange(count), physics)
        correction[:count] = corrections.view(count, *correction.shape[1:])

    def _first_env(self, targets: Targets) -> Step:
        palms, objects, state = self.views.palms, self.views.objects, self.scene.state
        spin_b = rotate_inv(palms.quat_w, palms.ang_vel_w)
        bodies = torch.cat([objects.pos_w, objects.quat_w], -1)
        bodies[:, : len(self.views.roots)] = self.views.root_poses  # as the controller read them
        parts = (
            state.qpos,
            state.qvel,
            torch.cat([palms.pos_w, palms.quat_w], -1),
            torch.cat([palms.lin_vel_w, spin_b], -1),
            bodies,
            self.views.fingertips(*self.views.distal_poses),
            torch.cat(targets, -1),
        )
        return Step._make(part[0].double().numpy() for part in parts)


_BLOCK = 64
_SLIP_SCALE = 0.055
_KX, _KY = (0, 0.4, 1.2, 3), (0, 0.4, 2, 3.5)
_MPPE_SCALE = 0.05


def start_anchor(problem: Problem) -> np.ndarray:
    """How far each hand starts moved with each free body, (H, roots)."""
    # A plan that reads nothing still starts with a held object in the hand.
    near = nearness(problem)[0] * (problem.reads_objects | ~problem.starts_at_rest)
    return near / np.maximum(near.sum(1, keepdims=True), 1)


def _cost(severity: np.ndarray | float, slip: np.ndarray | float) -> np.ndarray:
    return np.interp(severity, _KX, _KY) + _SLIP_WEIGHT * slip


def _floats(values: object) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))
