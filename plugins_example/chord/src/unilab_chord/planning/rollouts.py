"""Plays trajectories in the task's own scene, with its controller and its failure test."""

from collections.abc import Iterator, Sequence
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
    Targets,
    displacement,
    expected_poses,
    offset_in_palm,
    start_beside_objects,
)
from unilab_chord.control.failures import Tracked
from unilab_chord.control.views import SceneViews, displaced_poses
from unilab_chord.hands.mounting import MountedRig
from unilab_chord.limits import FRICTION_FACTORS, MASS_FACTORS, MOST_SHIFT, MOST_YAW
from unilab_chord.planning.costs import LOST, Scorer, Scores
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.trajectory import Trajectory, stacked, start_anchor
from unilab_chord.scene import PENETRATION, SIM, SUBSTEPS, build_scene
from unilab_core.sim import PenetrationSensor, Scene
from unilab_core.spatial import rotate_inv

NUM_ENVS = 32
STRIDE = 4
"""Control steps between saved states, which are where a rollout may start."""
_STEPS_AT_ONCE = 48
"""For how many steps the controller's inputs are prepared together."""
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

    @property
    def calm(self) -> np.ndarray:
        """Whether each env is one in which a solved plan must pass."""
        return self.strength < 0.2

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "Conditions":
        return Conditions._make(column[rows] for column in self)


@dataclass(frozen=True)
class Rollout:
    scores: Scores
    states: np.ndarray
    """Before the first step and after every `STRIDE` more, (envs, ·, size)."""

    @property
    def survival(self) -> np.ndarray:
        """How many steps each env lasts before it fails."""
        return np.pad(self.scores.failure >= 0, ((0, 0), (0, 1)), constant_values=True).argmax(1)

    def take(self, rows: np.ndarray | Sequence[int]) -> "Rollout":
        return Rollout(Scores._make(table[rows] for table in self.scores), self.states[rows])

    def joined(self, other: "Rollout") -> "Rollout":
        """With the envs of `other` after its own."""
        scores = Scores._make(map(np.concatenate, zip(self.scores, other.scores, strict=True)))
        return Rollout(scores, np.concatenate([self.states, other.states]))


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


class _Inputs(NamedTuple):
    """What the controller needs for one step, beside the objects' state."""

    targets: Targets
    feedback: Feedback
    expected: Tensor
    expected_hinge: Tensor
    velocity: Tensor


class Simulator:
    """Always on native MuJoCo, which can step just those envs that are still worth it."""

    steps: int
    """How many control steps it has taken, summed over the envs."""

    def __init__(self, problem: Problem, threads: int) -> None:
        reference = problem.reference
        cfg = build_scene(problem.robot, [reference], assisted=False, detailed=False)
        cfg = replace(cfg, sensors={"penetration": PENETRATION})
        self.scene = Scene(cfg, SIM, NUM_ENVS, threads=threads)
        self.views = SceneViews(self.scene, problem.robot, reference, springs=True)
        self.scorer, self.steps = Scorer(problem), 0
        self.problem, self._controller = problem, Controller(self.views)
        self._penetration = self.scene.sensor("penetration", PenetrationSensor)
        self._first_poses = _floats(problem.start)
        self._centres_b = _floats([body.com for body in reference.bodies[: reference.roots]])
        self._frictions = _floats([[body.friction for body in reference.bodies]])
        self._expected_hinge = _floats(problem.steady.hinge_pos[np.maximum(problem.frames - 1, 0)])
        self._dynamics = torch.zeros(NUM_ENVS, 2)

    def run(
        self,
        windows: Trajectory,
        conditions: Conditions,
        first: int = 0,
        states: np.ndarray | None = None,
        until_failure: bool = False,
        record: list[Step] | None = None,
    ) -> Rollout:
        """Play stacked windows that begin at step `first`, one in each of the `conditions`.

        A table of the windows may have one row for all. From step 0, no `states` are needed. An
        env is stopped once it is lost or, `until_failure`, as soon as it fails.
        """
        count, length = len(conditions.strength), windows.drive.shape[1]
        alive, rows = np.arange(count), np.arange(NUM_ENVS).clip(max=count - 1)
        starts = self._set_conditions(conditions.take(rows))
        if first and states is not None:
            self._restore(states)
        else:
            self._start(windows.take(rows, slice(1)).poses[:, 0], starts)
        result = Rollout(
            Scores._make(np.full((count, length), worst) for worst in self.scorer.when_lost),
            np.repeat(self._save(alive)[:, None], length // STRIDE + 1, 1),
        )
        inputs = self._inputs(windows, first, rows, displacement(starts, self._first_poses))
        for start in range(0, length, STRIDE):
            steps, envs = slice(start, min(start + STRIDE, length)), torch.from_numpy(alive)
            readings = [self._step(each, envs, record) for each in islice(inputs, STRIDE)]
            *tracked, link_pos, link_quat, depth, diverged = (
                torch.stack(column, 1).index_select(0, envs)
                for column in zip(*readings, strict=True)
            )
            scores = self.scorer(
                slice(first + steps.start, first + steps.stop),
                windows.take(alive, steps),
                Tracked(*tracked),
                self.views.fingertips(link_pos, link_quat),
                depth,
                diverged,
            )
            for table, values in zip(result.scores, scores, strict=True):
                table[alive, steps] = values
            over = scores.failure >= 0 if until_failure else scores.severity >= LOST
            if not len(alive := alive[~over.any(1)]):
                break
            if len(readings) == STRIDE:
                result.states[alive, steps.stop // STRIDE] = self._save(alive)
        return result

    def record(self, trajectory: Trajectory, conditions: Conditions) -> tuple[Rollout, Step]:
        """Play a whole trajectory in one env. The `Step` has a row for each step, and one more."""
        steps: list[Step] = []
        rollout = self.run(stacked([trajectory]), conditions, until_failure=True, record=steps)
        steps.append(self._first_env(_floats([steps[-1].targets])))
        return rollout, Step._make(map(np.array, zip(*steps, strict=True)))

    def _step(self, inputs: _Inputs, envs: Tensor, record: list[Step] | None) -> list[Tensor]:
        """Take one control step in the chosen envs, and return what scoring needs of all."""
        views, controller = self.views, self._controller
        seen = ObjectState(views.root_poses, views.hinge.pos)
        targets = controller.correct(*inputs[:-1], seen)
        controller.drive(targets, inputs.velocity)
        if record is not None:
            record.append(self._first_env(torch.cat(targets, -1)))
        self.scene.step_only(envs, SUBSTEPS)
        self.steps += len(envs)
        diverged = self.scene.state.diverged.clone()
        return [*views.tracked, *views.distal_poses, self._penetration.depth, diverged]

    def _inputs(
        self, windows: Trajectory, first: int, rows: np.ndarray, displaced: Tensor
    ) -> Iterator[_Inputs]:
        """Do all of the controller's work that needs no state, for many steps at once."""
        rig = self.problem.rig

        def by_step(table: np.ndarray) -> Tensor:
            return _floats(table.swapaxes(0, 1))

        for start in range(0, windows.drive.shape[1], _STEPS_AT_ONCE):
            part = windows.take(rows, slice(start, start + _STEPS_AT_ONCE))
            pos, quat = by_step(part.drive[..., :7]).split([3, 4], -1)
            targets = Targets(pos, quat, by_step(rig.motor_positions(part.drive[..., 7:])))
            targets = offset_in_palm(targets, by_step(rig.motor_changes(part.offset[..., :-1])))
            anchor = Anchor(by_step(part.anchor), displaced, self._first_poses[:, :3])
            targets = Targets(*anchor.moved(targets.pos, targets.quat), targets.motors)
            planned = part.feedback(self.problem)
            gains = map(by_step, (planned.attended, planned.gain, planned.retention))
            feedback = Feedback._make([*gains, by_step(rig.motor_changes(planned.hinge_motion))])
            yield from map(
                _Inputs,
                map(Targets, *targets),
                map(Feedback, *feedback),
                expected_poses(anchor, feedback, by_step(part.expected)),
                self._expected_hinge[first + start :][:_STEPS_AT_ONCE],
                by_step(part.velocity * rig.gains.feed_velocity),
            )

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
        hinge_pos = _floats(self.problem.reference.motion.hinge_pos[0])
        views.place_objects(root_poses, hinge_pos, everywhere)
        views.wrists.place(pos, quat, self._arm_start(pos, quat), everywhere)
        views.fingers.write_pos(fingers.flatten(1))
        weights, recorded = _floats(start_anchor(self.problem)), self._first_poses[None]
        start_beside_objects(views, pos, quat, weights, recorded, everywhere)
        self._controller.correction = torch.zeros_like(self._controller.correction)

    def _arm_start(self, pos: Tensor, quat: Tensor) -> Tensor:
        """The arms' angles for the wrists' first poses, (n, H, A), which is empty with no arms."""
        problem = self.problem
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

    def _first_env(self, targets: Tensor) -> Step:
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
            targets,
        )
        return Step._make(part[0].double().numpy() for part in parts)


def _floats(values: object) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))
