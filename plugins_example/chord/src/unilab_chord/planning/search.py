"""An evolutionary search, which spends worlds on a candidate only while it keeps its promise.

A candidate first meets the recording's own world, with steering. What steering did becomes part
of its targets, and those are played blindly in more and more worlds that differ.
"""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from unilab_chord.limits import (
    FRICTION_FACTORS,
    MASS_FACTORS,
    MOST_SHIFT,
    MOST_YAW,
    solved_mppe_cm,
)
from unilab_chord.planning.candidates import Candidate, Proposer
from unilab_chord.planning.poses import body_poses, point_error, still_mppe_cm
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.schedule import Schedule, lay_out, with_corrections
from unilab_chord.planning.simulator import Simulator, World

LONGEST_SEARCHED = 5_000
"""Control steps. A longer recording gets its first candidate."""

_RUNGS = (1, 4, 14, 36)
"""How many worlds a candidate has met after each promotion."""
_PROMOTED = (6, 2, 1)
_NEWCOMERS, _PROPOSED_FOR_EACH, _PARENTS, _KEPT = 16, 2, 8, 60
_KEPT_OF_A_FAMILY, _PARENTS_OF_A_FAMILY = 12, 3
_CALM = np.arange(_RUNGS[-1]) % 2 == 0
"""Which worlds are undisturbed, but for an evaluation's jitter."""
_JITTER = 0.0035
"""More than an evaluation's, since the best of many candidates has also been the luckiest."""
_ROBUST, _NEARLY_ALWAYS, _MOSTLY = 0.9, 0.94, 0.85
_STEPS_PER_NEWCOMER = 120
"""What it costs to propose one, in control steps of physics."""
_DEPARTURE_WEIGHT = 3.0
"""The share of merit lost for each metre between the planned hand and the recorded one."""
_GOING_WRONG_STEPS = 10
_COST = attrgetter("cost")


class Trial(NamedTuple):
    passed: bool
    value: float
    """From 0 to 1. It also ranks the trials that did not pass."""
    frames: int
    failure: int
    error: float
    """The MPPE, in metres."""
    worst_frame: int


@dataclass
class Entry:
    candidate: Candidate
    schedule: Schedule
    family: int
    """Shared by a fresh candidate and all that descend from it."""
    trials: list[Trial] = field(default_factory=list)
    """One for each world met, in order."""
    merit: float = 0.0

    def met(self, calm: bool) -> list[Trial]:
        return [trial for trial, kind in zip(self.trials, _CALM, strict=False) if kind == calm]

    def pass_rate(self, calm: bool) -> float:
        return float(np.mean([trial.passed for trial in self.met(calm)]))

    @property
    def holds(self) -> bool:
        return len(self.trials) == _RUNGS[-1] and self.pass_rate(calm=True) > _NEARLY_ALWAYS

    @property
    def is_robust(self) -> bool:
        flawless = self.holds and self.pass_rate(calm=True) == 1
        return flawless and self.pass_rate(calm=False) >= _ROBUST


class Search:
    def __init__(self, problem: Problem, simulator: Simulator, seed: int) -> None:
        self._problem, self._simulator = problem, simulator
        self._rng = np.random.default_rng(seed)
        self._proposer = Proposer(problem, self._rng)
        self.worlds = _draw_worlds(problem.starts_at_rest, self._rng)
        self._entries: list[Entry] = []
        self._families = itertools.count()
        motion = problem.reference.motion
        self._recorded = body_poses(motion)
        self._most_error = solved_mppe_cm(still_mppe_cm(motion)) / 100
        self._first_held = min((hold.start for hold in problem.holds), default=0)
        self.patience = min(25_000 + 150 * len(motion), 300_000)
        """Control steps, summed over worlds, after which any plan that holds will do."""
        self.budget = min(3000 * len(motion), 200_000 + 500 * len(motion), 1_000_000)

    def run(self, on_progress: Callable[[float], None]) -> Entry:
        """`on_progress` is given the share of the budget that has been spent."""
        newcomers = [self._enter(candidate) for candidate in self._proposer.as_recorded()]
        if not self._problem.holds or len(self._recorded) > LONGEST_SEARCHED:
            self._try(newcomers[:1])
            return newcomers[0]
        for generation in itertools.count(1):
            newcomers += self._newcomers(_NEWCOMERS - len(newcomers))
            self._try([*self._promoted(), *newcomers])
            self._entries += newcomers
            self._entries.sort(key=lambda entry: (not entry.holds, -entry.merit))
            self._entries = _best_of_each_family(self._entries, _KEPT_OF_A_FAMILY)[:_KEPT]
            newcomers, best = [], self._entries[0]
            steps = self._simulator.steps + generation * _NEWCOMERS * _STEPS_PER_NEWCOMER
            spent = steps / (self.patience if best.holds else self.budget)
            on_progress(spent)
            if spent >= 1 or best.is_robust:
                break
        return best if best.holds else max(self._entries, key=lambda entry: _sure_merit(entry, 0.9))

    def _newcomers(self, count: int) -> list[Entry]:
        """Children of the best so far, and fresh grasps: the more so, the worse the best is."""
        ranked = sorted(self._entries, key=_sure_merit, reverse=True)
        parents = _best_of_each_family(ranked, _PARENTS_OF_A_FAMILY)[:_PARENTS]
        share = np.interp(parents[0].merit, [0.2, 0.8], [0.35, 0.7]) if parents else 0
        children = []
        for draws in self._rng.random((round(share * count), 2)):
            parent, other = (parents[int(len(parents) * draw**1.5)] for draw in draws)
            twins = (self._proposer.child(parent.candidate, other.candidate) for _ in range(2))
            children.append(self._enter(min(twins, key=_COST), parent.family))
        count -= len(children)
        fresh = sorted(
            (self._proposer.fresh() for _ in range(_PROPOSED_FOR_EACH * count)), key=_COST
        )
        return children + [self._enter(candidate) for candidate in fresh[:count]]

    def _enter(self, candidate: Candidate, family: int | None = None) -> Entry:
        schedule = lay_out(self._problem, self._proposer.makers, candidate)
        return Entry(candidate, schedule, next(self._families) if family is None else family)

    def _promoted(self) -> list[Entry]:
        """The best of each rung, among those that could still become the best of all."""
        proven = max((entry.merit for entry in self._entries if entry.holds), default=0)
        chosen = []
        for rung, count in zip(_RUNGS, _PROMOTED, strict=False):
            hopeful = [
                entry
                for entry in self._entries
                if len(entry.trials) == rung
                and entry.pass_rate(calm=True) > _MOSTLY
                and (rung == 1 or entry.merit > proven - 0.2 / np.sqrt(rung))
            ]
            chosen += hopeful[:count]
        return chosen

    def _try(self, entries: list[Entry]) -> None:
        """Take each entry up to its next rung."""
        owners: list[Entry] = []
        worlds: list[int] = []
        for entry in entries:
            met = len(entry.trials)
            new = range(met, min(rung for rung in _RUNGS if rung > met))
            owners += [entry] * len(new)
            worlds += new
        rollouts = self._simulator.run(
            [entry.schedule for entry in owners], [self.worlds[index] for index in worlds]
        )
        errors = point_error(rollouts.bodies, self._recorded).max(-1)
        for row, (entry, world) in enumerate(zip(owners, worlds, strict=True)):
            frames, failure = int(rollouts.frames[row]), int(rollouts.failure[row])
            entry.trials.append(self._judged(errors[row], frames, failure, _CALM[world]))
            if world == 0:
                # Steering after a body that is already lost is not worth keeping.
                sound = frames if failure < 0 else max(frames - _GOING_WRONG_STEPS, 0)
                corrections = rollouts.corrections[row, self._problem.frames.clip(max=sound)]
                entry.schedule = with_corrections(entry.schedule, corrections)
        for entry in entries:
            entry.merit = _merit(entry)

    def _judged(self, errors: np.ndarray, frames: int, failure: int, calm: bool) -> Trial:
        running = self._problem.frames < frames
        # A disturbed body starts off its path, through no fault of the plan.
        allowed = 0 if calm else errors[0]
        excess = np.maximum(errors - allowed, 0)
        closeness = (running * np.exp(-excess / 0.025))[self._first_held :].mean()
        passed = failure < 0 and (
            errors.mean() < 1.1 * self._most_error if calm else closeness > 0.5
        )
        value = 0.55 * passed + 0.4 * closeness + 0.05 * running.mean()
        return Trial(
            bool(passed), value, frames, failure, float(errors.mean()), int(errors.argmax())
        )


def _best_of_each_family(ranked: list[Entry], count: int) -> list[Entry]:
    """Or one grasp's near copies would crowd out all the others."""
    seen: Counter[int] = Counter()
    kept = []
    for entry in ranked:
        seen[entry.family] += 1
        if seen[entry.family] <= count:
            kept.append(entry)
    return kept


def _merit(entry: Entry) -> float:
    """The expected value, with doubt about the kinds of world that it has seldom met."""
    calm, disturbed = ([trial.value for trial in entry.met(kind)] for kind in (True, False))
    in_calm = (sum(calm) + 0.5 * 0.6 * calm[0]) / (len(calm) + 0.5)
    in_disturbed = (sum(disturbed) + 0.5 * in_calm) / (len(disturbed) + 1)
    return (in_calm + in_disturbed) / 2 * (1 - _DEPARTURE_WEIGHT * entry.candidate.departure)


def _sure_merit(entry: Entry, doubt: float = 0.6) -> float:
    """Lower for few trials, so that one lucky trial counts for little."""
    return entry.merit * (1 - doubt / np.sqrt(len(entry.trials)))


def _draw_worlds(at_rest: np.ndarray, rng: np.random.Generator) -> list[World]:
    """The recording's own, then calm and disturbed ones in turn."""
    roots = len(at_rest)
    worlds = [World(1.0, 1.0, np.zeros((roots, 3)), np.zeros(roots))]
    # Evenly spread, so that few worlds already cover the corners.
    draws = qmc.Halton(5, seed=rng).random(np.count_nonzero(~_CALM))
    # The most slippery comes first, since it tells grasps apart soonest.
    draws = np.roll(draws, -draws[:, 4].argmin(), axis=0)
    # Each body is moved in its own way, as in an evaluation.
    moves = np.stack([draws[:, :3], *(rng.permuted(draws[:, :3], axis=0) for _ in at_rest[1:])], -1)
    spread = zip(draws, moves, strict=True)
    for calm in _CALM[1:]:
        shift = rng.uniform(-_JITTER, _JITTER, (roots, 3))
        if calm:
            worlds.append(World(1.0, 1.0, shift, np.zeros(roots)))
            continue
        draw, move = next(spread)
        x, y, yaw = (2 * move - 1) * at_rest
        shift[:, :2] += MOST_SHIFT * np.transpose([x, y])
        mass = np.interp(draw[3], [0, 1], MASS_FACTORS)
        worlds.append(
            World(mass, np.interp(draw[4], [0, 1], FRICTION_FACTORS), shift, MOST_YAW * yaw)
        )
    return worlds
