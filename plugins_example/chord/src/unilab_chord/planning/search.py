"""An evolutionary search, which spends worlds on a candidate only while it keeps its promise.

A candidate first meets the recording's own world, with steering. What steering did becomes part
of its targets, and those are played blindly in more and more worlds that differ.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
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

_RUNGS = (1, 5, 16, 44)
"""How many worlds a candidate has met after each promotion."""
_PROMOTED = (6, 2, 1)
_NEWCOMERS, _PROPOSED_FOR_EACH, _PARENTS, _KEPT = 18, 3, 8, 60
_CALM = np.arange(_RUNGS[-1]) % 2 == 0
"""Which worlds are undisturbed, but for an evaluation's jitter."""
_JITTER, _ROBUST = 0.003, 0.9
_DEPARTURE_WEIGHT = 3.0
"""The share of merit lost for each metre between the planned hand and the recorded one."""
_GOING_WRONG_STEPS = 10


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
    trials: list[Trial] = field(default_factory=list)
    """One for each world met, in order."""
    merit: float = 0.0

    def met(self, calm: bool) -> list[Trial]:
        return [trial for trial, kind in zip(self.trials, _CALM, strict=False) if kind == calm]

    def pass_rate(self, calm: bool) -> float:
        return float(np.mean([trial.passed for trial in self.met(calm)]))

    @property
    def holds(self) -> bool:
        return len(self.trials) == _RUNGS[-1] and self.pass_rate(calm=True) == 1


class Search:
    def __init__(self, problem: Problem, simulator: Simulator, seed: int) -> None:
        self._problem, self._simulator = problem, simulator
        self._rng = np.random.default_rng(seed)
        self._proposer = Proposer(problem, self._rng)
        self.worlds = _draw_worlds(problem.starts_at_rest, self._rng)
        self._entries: list[Entry] = []
        motion = problem.reference.motion
        self._recorded = body_poses(motion)
        self._most_error = solved_mppe_cm(still_mppe_cm(motion)) / 100
        self._first_held = min((hold.start for hold in problem.holds), default=0)
        self.patience = min(30_000 + 200 * len(motion), 300_000)
        """Control steps, summed over worlds, after which any plan that holds will do."""
        self.budget = min(150_000 + 1000 * len(motion), 1_000_000)

    def run(self, on_progress: Callable[[float], None]) -> Entry:
        """`on_progress` is given the share of the budget that has been spent."""
        newcomers = self._proposer.as_recorded()
        if not self._problem.holds or len(self._recorded) > LONGEST_SEARCHED:
            self._try([self._enter(newcomers[0])])
            return self._entries[0]
        while True:
            newcomers += self._newcomers(_NEWCOMERS - len(newcomers))
            self._try([*self._promoted(), *map(self._enter, newcomers)])
            self._entries.sort(key=lambda entry: (not entry.holds, -entry.merit))
            del self._entries[_KEPT:]
            newcomers, best = [], self._entries[0]
            spent = self._simulator.steps / (self.patience if best.holds else self.budget)
            on_progress(spent)
            if spent >= 1 or (best.holds and best.pass_rate(calm=False) >= _ROBUST):
                return best if best.holds else max(self._entries, key=_sure_merit)

    def _newcomers(self, count: int) -> list[Candidate]:
        """Children of the best so far, and fresh grasps: the more so, the worse the best is."""
        rng, parents = self._rng, sorted(self._entries, key=lambda e: -e.merit)[:_PARENTS]
        share = np.interp(parents[0].merit, [0.1, 0.8], [0.35, 0.7]) if parents else 0
        children, chosen = round(share * count), []
        for _ in range(children):
            first, second = (parents[int(len(parents) * r**2)].candidate for r in rng.random(2))
            twins = (self._proposer.child(first, second) for _ in range(2))
            chosen.append(min(twins, key=lambda candidate: candidate.cost))
        fresh = [self._proposer.fresh() for _ in range(_PROPOSED_FOR_EACH * (count - children))]
        return chosen + sorted(fresh, key=lambda candidate: candidate.cost)[: count - children]

    def _enter(self, candidate: Candidate) -> Entry:
        schedule = lay_out(self._problem, self._proposer.makers, candidate)
        self._entries.append(Entry(candidate, schedule))
        return self._entries[-1]

    def _promoted(self) -> list[Entry]:
        """The best of each rung, among those that could still become the best of all."""
        proven = max((entry.merit for entry in self._entries if entry.holds), default=0)
        chosen = []
        for rung, count in zip(_RUNGS, _PROMOTED, strict=False):
            hopeful = [
                entry
                for entry in self._entries
                if len(entry.trials) == rung
                and entry.pass_rate(calm=True) == 1
                and (rung == 1 or entry.merit > proven - 0.2 / np.sqrt(rung))
            ]
            chosen += hopeful[:count]
        return chosen

    def _try(self, entries: list[Entry]) -> None:
        """Take each entry up to its next rung."""
        owners, worlds = [], []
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
        # A disturbed body starts off its path, and a blind plan cannot bring it back.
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


def _merit(entry: Entry) -> float:
    """The expected value, with doubt about the kinds of world that it has seldom met."""
    calm, disturbed = ([trial.value for trial in entry.met(kind)] for kind in (True, False))
    in_calm = (sum(calm) + 0.5 * 0.6 * calm[0]) / (len(calm) + 0.5)
    in_disturbed = (sum(disturbed) + 0.5 * in_calm) / (len(disturbed) + 1)
    return (in_calm + in_disturbed) / 2 * (1 - _DEPARTURE_WEIGHT * entry.candidate.departure)


def _sure_merit(entry: Entry) -> float:
    """Where nothing holds, one lucky trial must not win."""
    return entry.merit * (1 - 0.6 / np.sqrt(len(entry.trials)))


def _draw_worlds(at_rest: np.ndarray, rng: np.random.Generator) -> list[World]:
    """The recording's own, then calm and disturbed ones in turn."""
    roots = len(at_rest)
    worlds = [World(1.0, 1.0, np.zeros((roots, 3)), np.zeros(roots))]
    # Evenly spread, so that few worlds already cover the corners.
    spread = iter(qmc.Halton(5, seed=rng).random(len(_CALM)))
    for calm in _CALM[1:]:
        shift = rng.uniform(-_JITTER, _JITTER, (roots, 3))
        if calm:
            worlds.append(World(1.0, 1.0, shift, np.zeros(roots)))
            continue
        draw = next(spread)
        x, y, yaw = (2 * draw[:3, None] - 1) * at_rest
        shift[:, :2] += MOST_SHIFT * np.transpose([x, y])
        mass = np.interp(draw[3], [0, 1], MASS_FACTORS)
        worlds.append(
            World(mass, np.interp(draw[4], [0, 1], FRICTION_FACTORS), shift, MOST_YAW * yaw)
        )
    return worlds
