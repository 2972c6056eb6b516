"""Rolls out and scores trajectories with the task's own scene, controller and failure test."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.controller import (
    Anchor,
    Controller,
    Feedback,
    ObjectState,
    ServoTargets,
    displacement,
    expected_poses,
    move_wrists_with_objects,
    offset_in_palm,
)
from unilab_chord.control.criteria import (
    SOLVED_PENETRATION,
    TrackedState,
    failure_conditions,
    mppe_between,
)
from unilab_chord.control.limits import JointMonitor
from unilab_chord.control.scene import (
    FRICTION_FACTORS,
    MASS_FACTORS,
    MAX_SHIFT,
    MAX_YAW,
    PENETRATION,
    SceneViews,
    build_scene,
    displaced_poses,
)
from unilab_chord.hands.arms import ArmRig
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.trajectory import Trajectory, stack_windows
from unilab_chord.scene.building import SIM, SUBSTEPS
from unilab_chord.scene.geometry import points_to_local
from unilab_core.sim import ContactSensorCfg, PenetrationSensor, Scene
from unilab_core.spatial import rotate_inv

MAX_SEVERITY = 3.0
"""A rollout stops at this severity. Below it, a smaller failure still costs less."""
_SEVERITIES, _COSTS = (0, 0.4, 1.2, MAX_SEVERITY), (0, 0.4, 2, 3.5)
"""The cost is piecewise linear in the severity, and steepest around the failure limits."""
_SEVERE_MPPE, _SEVERE_SLIP, _MAX_SLIP = 0.05, 0.055, 0.1
"""The MPPE and the slip that count as much as a failure, and the largest slip, in metres."""
_SLIP_WEIGHT = 25.0
_USAGES, _USAGE_SEVERITIES = (0.7, 1, 4), (0, 1, 2)
"""A joint's nearness to its limits counts as this severity, which never stops a rollout."""
_SEVERE_FORCE = 50.0
"""Any contact of an arm has a severity of 1, and these newtons make that 1.5."""
NUM_ENVS = 32
STRIDE = 4
"""A state is saved every this many control steps, and a rollout may start from any of them."""
_CHUNK_STEPS = 48
"""The controller's inputs are prepared for this many steps at once."""
_JITTER = 0.0035
"""The start's jitter in metres exceeds an evaluation's, since the best plan was also lucky."""
_ARM_ITERATIONS = 30


class StepScores(NamedTuple):
    """The scores of rollouts. Each is (envs, steps)."""

    severity: np.ndarray
    """The largest error as a fraction of its limit, so that 1 is about a failure."""
    cost: np.ndarray
    mppe: np.ndarray
    """The MPPE, in metres."""
    slip: np.ndarray
    """The worst hand's mean distance of its fingertips from their planned places, in metres."""
    penetration: np.ndarray
    """The robot's depth in itself or the stage, in metres."""
    usage: np.ndarray
    """The largest speed or acceleration of a joint, as a fraction of its limit."""
    arm_force: np.ndarray
    """The contact force on the arms' links, in N."""
    failure: np.ndarray
    """An index into `StepScorer.failure_names`, or −1."""


class StepScorer:
    """Scores steps by the task's own failure test, and by what leads to failures."""

    failure_names: list[str]
    """The names of the failure conditions."""
    worst_scores: StepScores
    """The scores of a step that a rollout did not reach, as plain numbers."""

    def __init__(self, problem: Problem) -> None:
        motion, self._conditions = problem.reference.motion, failure_conditions(problem.hinge_limit)
        self.failure_names = [*self._conditions, "diverged"]
        worst = MAX_SEVERITY, _COSTS[-1] + _SLIP_WEIGHT * _MAX_SLIP, MAX_SEVERITY * _SEVERE_MPPE
        unmeasured = 0.0, 0.0, 0.0
        self.worst_scores = StepScores._make(
            map(np.array, (*worst, _MAX_SLIP, *unmeasured, len(self._conditions)))
        )
        parts = motion.wrist_pos, motion.object_pos, motion.object_quat, motion.hinge_pos
        self._recorded = TrackedState._make(torch.tensor(part).float() for part in parts)
        self._recorded_poses = motion.object_poses()

    def __call__(
        self,
        frames: slice,
        planned: Trajectory,
        actual: TrackedState,
        fingertips: Tensor,
        strains: Tensor,
        diverged: Tensor,
    ) -> StepScores:
        """Score the states after some steps. Every argument but `frames` is (envs, steps, ...).

        `strains` has the `penetration`, `usage` and `arm_force` of `StepScores`, on its last axis.
        """
        recorded = TrackedState._make(part[frames] for part in self._recorded)
        each = [
            condition.errors(actual, recorded).amax(-1) / condition.limit
            for condition in self._conditions.values()
        ]
        shares = torch.stack([*each, diverged * 1e9], -1).nan_to_num(0).numpy()
        poses = torch.cat([actual.object_pos, actual.object_quat], -1).nan_to_num(0).numpy()
        mppe = mppe_between(poses, self._recorded_poses[frames]).max(-1)

        held = np.take_along_axis(poses, planned.body[..., None], 2)
        tips_b = points_to_local(held, fingertips.nan_to_num(0).numpy())
        slips = np.linalg.norm(tips_b - planned.tips_b, axis=-1).mean(-1)
        slips = (slips * (0.3 + 0.7 * planned.contact)).clip(max=_MAX_SLIP)

        # A wrist may well be two thirds of the way to its limit, and contacts always sink a little.
        wrist_share, object_shares = 3 * shares[..., 0] - 2, shares[..., 1:]
        depth, used, force = strains.nan_to_num(0).movedim(-1, 0).numpy()
        sinking = (2 * depth / SOLVED_PENETRATION - 1).clip(max=1.5)
        hurrying = np.interp(used, _USAGES, _USAGE_SEVERITIES).astype(np.float32)
        bumping = (force > 0) * (1 + force / (force + _SEVERE_FORCE))
        errors = [wrist_share, object_shares.max(-1), mppe / _SEVERE_MPPE]
        errors += [sinking, hurrying, bumping]
        severity = np.max(errors, 0).clip(max=MAX_SEVERITY)
        cost = np.interp(severity, _SEVERITIES, _COSTS) + _SLIP_WEIGHT * slips.mean(-1)
        # A hand that has left its grasp is failing already, though the body may not yet show it.
        severity = np.maximum(severity, (slips.max(-1) / _SEVERE_SLIP).clip(max=0.85))
        failure = np.where(shares.max(-1) > 1, shares.argmax(-1), -1)
        return StepScores(severity, cost, mppe, slips.max(-1), depth, used, force, failure)


class EnvConditions(NamedTuple):
    """How each of n envs differs from the recording."""

    disturbance: np.ndarray
    """The scale of the disturbance, as in `task.disturbance`, (n,)."""
    dynamics: np.ndarray
    """The factors on mass and on friction, (n, 2)."""
    shift: np.ndarray
    """The translation of each free body's start, in metres, (n, roots, 3)."""
    yaw: np.ndarray
    """The rotation of each one about its centre of mass, in radians, (n, roots, 1)."""

    @classmethod
    def sample(
        cls, problem: Problem, disturbances: Sequence[float], rng: np.random.Generator
    ) -> Self:
        """Return the env as recorded, then a Latin hypercube with one env per disturbance."""
        disturbance, at_rest = np.array([0, *disturbances]), problem.starts_at_rest[:, None]

        def stratified(low: float, high: float, *shape: int) -> np.ndarray:
            strata = rng.random((len(disturbances), *shape)).argsort(0)
            shares = (strata + rng.random(strata.shape)) / len(disturbances)
            return np.concatenate([np.zeros((1, *shape)), low + (high - low) * shares])

        ranges = (MASS_FACTORS, FRICTION_FACTORS)
        changes = np.hstack([stratified(low - 1, high - 1, 1) for low, high in ranges])
        moves = disturbance[:, None, None] * stratified(-1, 1, len(at_rest), 3) * at_rest
        shift = stratified(-_JITTER, _JITTER, len(at_rest), 3)
        shift[..., 2:] = np.where(at_rest, abs(shift[..., 2:]), shift[..., 2:])
        shift[..., :2] += MAX_SHIFT * moves[..., :2]
        return cls(disturbance, 1 + disturbance[:, None] * changes, shift, MAX_YAW * moves[..., 2:])

    @property
    def nominal(self) -> np.ndarray:
        """Whether each env is nominal: hardly disturbed, so that a solved plan must pass in it."""
        return self.disturbance < 0.2

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "EnvConditions":
        return EnvConditions._make(column[rows] for column in self)


@dataclass(frozen=True)
class Rollout:
    scores: StepScores
    states: np.ndarray
    """The states before the first step and after every `STRIDE` more, (envs, ·, size)."""

    @property
    def survival(self) -> np.ndarray:
        """The number of steps that each env lasts before it fails."""
        return np.pad(self.scores.failure >= 0, ((0, 0), (0, 1)), constant_values=True).argmax(1)

    @property
    def is_performable(self) -> np.ndarray:
        """Whether each env keeps the joints within their limits, and the arms clear."""
        return np.asarray((self.scores.usage.max(1) <= 1) & ~self.scores.arm_force.any(1))

    def take(self, rows: np.ndarray | Sequence[int]) -> "Rollout":
        return Rollout(StepScores._make(table[rows] for table in self.scores), self.states[rows])

    def concatenate(self, other: "Rollout") -> "Rollout":
        """Return the rollout with the envs of `other` after its own."""
        scores = StepScores._make(map(np.concatenate, zip(self.scores, other.scores, strict=True)))
        return Rollout(scores, np.concatenate([self.states, other.states]))


class StepRecord(NamedTuple):
    """The state of the first env before a step, and the targets that it then got."""

    qpos: np.ndarray
    qvel: np.ndarray
    palm_poses: np.ndarray
    palm_velocities: np.ndarray
    """The palms' linear velocities in the world frame, then the angular ones in their own."""
    body_poses: np.ndarray
    fingertips: np.ndarray
    targets: np.ndarray


class _ControllerInputs(NamedTuple):
    """What the controller needs for one step, beside the objects' state."""

    targets: ServoTargets
    feedback: Feedback
    expected: Tensor
    expected_hinge: Tensor
    velocity: Tensor


class RolloutSimulator:
    """Batched rollouts on native MuJoCo, which can step just the envs that are still running."""

    steps: int
    """The number of control steps taken so far, summed over the envs."""

    def __init__(self, problem: Problem, threads: int) -> None:
        reference = problem.reference
        cfg = build_scene(problem.robot, [reference], assisted=False, visual_meshes=False)
        links = problem.robot.links if isinstance(problem.robot, ArmRig) else ()
        on_arms = {"arms": ContactSensorCfg("hands", links)} if links else {}
        cfg = replace(cfg, sensors={"penetration": PENETRATION, **on_arms})
        self.scene = Scene(cfg, SIM, NUM_ENVS, threads=threads)
        self._arm_contacts = self.scene.sensor("arms") if links else None
        self.views = SceneViews(self.scene, problem.robot, reference, True, problem.limits)
        self.scorer, self.steps = StepScorer(problem), 0
        self.problem, self._controller = problem, Controller(self.views)
        self._penetration = self.scene.sensor("penetration", PenetrationSensor)
        self._monitor = JointMonitor(self.scene, problem.limits)
        self._first_poses = _tensor(problem.start)
        self._coms_b = _tensor([body.com for body in reference.bodies[: reference.roots]])
        self._frictions = _tensor([[body.friction for body in reference.bodies]])
        self._expected_hinge = _tensor(
            problem.feasible_motion.hinge_pos[np.maximum(problem.frames - 1, 0)]
        )
        self._dynamics = torch.zeros(NUM_ENVS, 2)

    def run(
        self,
        windows: Trajectory,
        conditions: EnvConditions,
        first: int = 0,
        states: np.ndarray | None = None,
        until_failure: bool = False,
        before_step: Callable[[ServoTargets], None] | None = None,
    ) -> Rollout:
        """Roll out stacked windows that begin at step `first`, one in each of the `conditions`.

        A table of the windows may have one row for all. From step 0, no `states` are needed. An env
        is stopped at `MAX_SEVERITY` or, with `until_failure`, as soon as it fails. `before_step` is
        called with each step's targets, once the servos have them.
        """
        count, length = len(conditions.disturbance), windows.drive.shape[1]
        alive, rows = np.arange(count), np.arange(NUM_ENVS).clip(max=count - 1)
        starts = self._set_conditions(conditions.take(rows))
        if first and states is not None:
            self._restore(states)
        else:
            self._start(windows.take(rows, slice(1)).poses[:, 0], starts)
        result = Rollout(
            StepScores._make(np.full((count, length), worst) for worst in self.scorer.worst_scores),
            np.repeat(self._save(alive)[:, None], length // STRIDE + 1, 1),
        )
        inputs = self._inputs(windows, first, rows, displacement(starts, self._first_poses))
        for start in range(0, length, STRIDE):
            steps, envs = slice(start, min(start + STRIDE, length)), torch.from_numpy(alive)
            readings = [self._step(each, envs, before_step) for each in islice(inputs, STRIDE)]
            *tracked, link_pos, link_quat, strains, diverged = (
                torch.stack(column, 1).index_select(0, envs)
                for column in zip(*readings, strict=True)
            )
            scores = self.scorer(
                slice(first + steps.start, first + steps.stop),
                windows.take(alive, steps),
                TrackedState(*tracked),
                self.views.fingertips(link_pos, link_quat),
                strains,
                diverged,
            )
            for table, values in zip(result.scores, scores, strict=True):
                table[alive, steps] = values
            over = scores.failure >= 0 if until_failure else scores.severity >= MAX_SEVERITY
            if not len(alive := alive[~over.any(1)]):
                break
            if len(readings) == STRIDE:
                result.states[alive, steps.stop // STRIDE] = self._save(alive)
        return result

    def record(
        self, trajectory: Trajectory, conditions: EnvConditions
    ) -> tuple[Rollout, StepRecord]:
        """Roll out a whole trajectory in one env, and record its states, the last included."""
        steps: list[StepRecord] = []

        def note(targets: ServoTargets) -> None:
            steps.append(self._record_first_env(torch.cat(targets, -1)))

        windows = stack_windows([trajectory])
        rollout = self.run(windows, conditions, until_failure=True, before_step=note)
        steps.append(self._record_first_env(_tensor([steps[-1].targets])))
        return rollout, StepRecord._make(map(np.array, zip(*steps, strict=True)))

    def _step(
        self,
        inputs: _ControllerInputs,
        envs: Tensor,
        before_step: Callable[[ServoTargets], None] | None,
    ) -> list[Tensor]:
        """Take one control step in the chosen envs, and return what scoring needs of all."""
        views, controller = self.views, self._controller
        seen = ObjectState(views.root_poses, views.hinge.pos)
        targets = controller.correct(*inputs[:-1], seen)
        controller.set_targets(targets, inputs.velocity)
        if before_step:
            before_step(targets)
        self.scene.step_only(envs, SUBSTEPS)
        self.steps += len(envs)
        diverged = self.scene.state.diverged.clone()
        usage = self._monitor.usage(self._monitor.measure_step())
        force = torch.zeros_like(usage)
        if self._arm_contacts:
            force = self._arm_contacts.force_w.norm(dim=-1).sum((1, 2))
        strains = torch.stack([self._penetration.depth, usage, force], 1)
        return [*views.tracked, *views.distal_poses, strains, diverged]

    def _inputs(
        self, windows: Trajectory, first: int, rows: np.ndarray, displaced: Tensor
    ) -> Iterator[_ControllerInputs]:
        """Do all of the controller's work that needs no state, for many steps at once."""
        rig = self.problem.rig

        def by_step(table: np.ndarray) -> Tensor:
            return _tensor(table.swapaxes(0, 1))

        for start in range(0, windows.drive.shape[1], _CHUNK_STEPS):
            part = windows.take(rows, slice(start, start + _CHUNK_STEPS))
            pos, quat = by_step(part.drive[..., :7]).split([3, 4], -1)
            targets = ServoTargets(pos, quat, by_step(rig.to_motors(part.drive[..., 7:])))
            targets = offset_in_palm(targets, by_step(rig.steps_to_motors(part.offset[..., :-1])))
            anchor = Anchor(by_step(part.anchor), displaced, self._first_poses[:, :3])
            targets = ServoTargets(*anchor.apply(targets.pos, targets.quat), targets.motors)
            planned = part.feedback(self.problem)
            gains = map(by_step, (planned.attended, planned.gain, planned.retention))
            feedback = Feedback._make([*gains, by_step(rig.steps_to_motors(planned.hinge_motion))])
            yield from map(
                _ControllerInputs,
                map(ServoTargets, *targets),
                map(Feedback, *feedback),
                expected_poses(anchor, feedback, by_step(part.expected)),
                self._expected_hinge[first + start :][:_CHUNK_STEPS],
                by_step(part.velocity * rig.gains.feed_velocity),
            )

    def _set_conditions(self, conditions: EnvConditions) -> Tensor:
        """Set each env's masses and frictions, and return its free bodies' first poses."""
        _, dynamics, shift, yaw = map(_tensor, conditions)
        if (changed := (dynamics != self._dynamics).any(1)).any():
            self.views.scale_dynamics(dynamics[:, :1], dynamics[:, 1:], self._frictions, changed)
            self._dynamics = dynamics
        return displaced_poses(self._first_poses, shift, yaw, self._coms_b)

    def _start(self, hand_poses: np.ndarray, root_poses: Tensor) -> None:
        views, all_envs = self.views, torch.ones(NUM_ENVS, dtype=torch.bool)
        pos, quat, fingers = _tensor(hand_poses).tensor_split([3, 7], -1)
        self.scene.reset()
        hinge_pos = _tensor(self.problem.reference.motion.hinge_pos[0])
        views.place_objects(root_poses, hinge_pos, all_envs)
        views.wrists.place(pos, quat, self._arm_start(pos, quat), all_envs)
        views.fingers.write_pos(fingers.flatten(1))
        weights, recorded = _tensor(self.problem.start_anchor()), self._first_poses[None]
        move_wrists_with_objects(views, pos, quat, weights, recorded, all_envs)
        self._controller.correction = torch.zeros_like(self._controller.correction)
        self._monitor.restart(all_envs)

    def _arm_start(self, pos: Tensor, quat: Tensor) -> Tensor:
        """Return the arms' angles for the wrists' first poses, (n, H, A), or none without arms."""
        problem = self.problem
        if not isinstance(problem.robot, ArmRig) or not problem.placement:
            return pos[..., :0]
        posture = _tensor(problem.placement.postures[0]).repeat(len(pos), 1, 1)
        return problem.robot.kinematics.solve_ik(posture, pos, quat, _ARM_ITERATIONS)

    def _save(self, envs: np.ndarray) -> np.ndarray:
        memories = (memory[envs].flatten(1) for memory in self._memories())
        return np.hstack([self.scene.save(torch.tensor(envs)), *memories])

    def _restore(self, states: np.ndarray) -> None:
        count, sizes = len(states), [memory[0].numel() for memory in self._memories()]
        physics, *saved = torch.tensor(states).split([states.shape[1] - sum(sizes), *sizes], 1)
        self.scene.restore(torch.arange(count), physics)
        self._monitor.restart(torch.ones(NUM_ENVS, dtype=torch.bool))
        for memory, values in zip(self._memories(), saved, strict=True):
            memory[:count] = values.view(count, *memory.shape[1:])

    def _memories(self) -> list[Tensor]:
        """Return what a step depends on beside the physics, each with the envs first."""
        limiter = self.views.wrists.limiter
        memories = [self._controller.correction, self._monitor.velocity]
        return [*memories, limiter.memory] if limiter else memories

    def _record_first_env(self, targets: Tensor) -> StepRecord:
        palms, objects, state = self.views.palms, self.views.objects, self.scene.state
        spin_b = rotate_inv(palms.quat_w, palms.ang_vel_w)
        bodies = torch.cat([objects.pos_w, objects.quat_w], -1)
        # The free bodies' poses are as the controller read them.
        bodies[:, : len(self.views.roots)] = self.views.root_poses
        parts = (
            state.qpos,
            state.qvel,
            torch.cat([palms.pos_w, palms.quat_w], -1),
            torch.cat([palms.lin_vel_w, spin_b], -1),
            bodies,
            self.views.fingertips(*self.views.distal_poses),
            targets,
        )
        return StepRecord._make(part[0].double().numpy() for part in parts)


def _tensor(values: object) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))
