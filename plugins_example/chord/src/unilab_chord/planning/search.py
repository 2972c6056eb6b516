"""An evolutionary search, which spends worlds on a candidate only while it keeps its promise.

A candidate first meets the recording's own world, with steering. What steering did becomes part
of its targets, and those are played blindly in more and more worlds that differ.

Physics runs while candidates are proposed. Results are taken in the order in which they were asked
for, never as they finish, so the plan does not depend on the number of threads.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from unilab_chord.limits import solved_mppe_cm
from unilab_chord.planning.candidates import Candidate, Proposer
from unilab_chord.planning.entries import Entry, Trial
from unilab_chord.planning.poses import body_poses, point_error, still_mppe_cm
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import Engine, Rollouts
from unilab_chord.planning.schedule import lay_out, with_corrections
from unilab_chord.planning.worlds import CALM, draw_worlds

LONGEST_SEARCHED = 5_000
"""Control steps."""

_PROPOSED_FOR_EACH, _PARENTS, _KEPT = 2, 8, 60
_KEPT_OF_A_FAMILY, _PARENTS_OF_A_FAMILY = 12, 3
_MOSTLY = 0.85
_DISTURBED = int(np.count_nonzero(~CALM))
_CALM_MISS = 3
"""How many misses in disturbed worlds one in a calm world counts for."""
_MISSES_ALLOWED = ((0, 1), (0.25, 2), (0.6, 3), (0.9, 4), (1.5, 9), (1.6, _DISTURBED + _CALM_MISS))
"""By the share of its patience that the search has spent, how many disturbed worlds a plan may
fail. So it ends soon with a robust plan, and goes on for longer while its best is brittle.
"""
_PROMISING = 10
"""From this many trials on, worlds go only to a candidate that could end the search."""
_STEPS_PER_NEWCOMER = 120
"""What it costs to propose one, in control steps of physics."""
_GOING_WRONG_STEPS = 10
_COST = attrgetter("cost")


class Pace(NamedTuple):
    """How much a generation does."""

    newcomers: int
    rungs: tuple[int, ...]
    """How many worlds a candidate has met after each promotion."""
    promoted: tuple[int, ...]
    """How many may go up from each rung but the last."""
    step_price: float = 1.0
    """What one world's control step takes from the budget."""


FEW_WORLDS = Pace(8, (1, 4, 10, 20, len(CALM)), (3, 1, 1, 1))


class _Flight(NamedTuple):
    """Rollouts that have been asked for."""

    trials: Sequence[tuple[Entry, int]]
    """Whose each is, and in which world."""
    wait: Callable[[], Rollouts]


def is_searched(problem: Problem) -> bool:
    """If not, it gets its first candidate."""
    return bool(problem.holds) and len(problem.frames) <= LONGEST_SEARCHED


class Search:
    def __init__(self, problem: Problem, engine: Engine, pace: Pace, seed: int) -> None:
        self._problem, self._engine, self._pace = problem, engine, pace
        self._rng = np.random.default_rng(seed)
        self._proposer = Proposer(problem, self._rng)
        self.worlds = draw_worlds(problem.starts_at_rest, self._rng)
        self._entries: list[Entry] = []
        self._families = itertools.count()
        motion = problem.reference.motion
        self._recorded = body_poses(motion)
        self._most_error = solved_mppe_cm(still_mppe_cm(motion)) / 100
        self._first_held = min((hold.start for hold in problem.holds), default=0)
        self._spent = 0.0
        """Control steps, summed over worlds, as are the next two."""
        self._patience = min(25_000 + 150 * len(motion), 300_000)
        self._budget = min(3000 * len(motion), 200_000 + 500 * len(motion), 1_000_000)

    def run(self, on_progress: Callable[[float], None]) -> Entry:
        """`on_progress` is given the share of the budget that has been spent."""
        first = [self._enter(candidate) for candidate in self._proposer.as_recorded()]
        if not is_searched(self._problem):
            self._land(self._launch(first[:1]))
            return first[0]
        trying = self._launch(first)
        while True:
            # A candidate that has never failed will most likely end the search, so it goes alone.
            flawless = list(filter(_is_nearly_proven, self._entries))
            promotions = self._launch(self._promoted(flawless or self._entries))
            # Newcomers land a generation late, so that the cores have work while this one ends.
            landing, trying = trying, self._launch([] if flawless else self._newcomers())
            self._land([*landing, *promotions])
            on_progress(self._spent / self._budget)
            accepted = next(filter(self._will_do, self._entries), None)
            if accepted or self._spent >= self._budget:
                self._engine.cancel()
                return accepted or self._surest()

    def _surest(self) -> Entry:
        best = self._entries[0]
        return best if best.holds else max(self._entries, key=lambda entry: entry.sure_merit(0.9))

    @property
    def _misses_allowed(self) -> int:
        # The budget of a very short or very long recording would end before its patience.
        patience = min(self._patience, self._budget / 2)
        shares, misses = np.transpose(_MISSES_ALLOWED)
        return int(np.interp(self._spent / patience, shares, misses))

    def _will_do(self, entry: Entry) -> bool:
        return entry.holds and self._could_do(entry)

    def _could_do(self, entry: Entry) -> bool:
        misses = entry.misses(calm=False) + _CALM_MISS * entry.misses(calm=True)
        return misses <= self._misses_allowed

    def _newcomers(self) -> list[Entry]:
        """Children of the best so far, and fresh grasps: the more so, the worse the best is."""
        count = self._pace.newcomers
        ranked = sorted(self._entries, key=Entry.sure_merit, reverse=True)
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

    def _promoted(self, ranked: Sequence[Entry]) -> list[Entry]:
        """The best of each rung, among those that could still become the best of all."""
        chosen = []
        for rung, count in zip(self._pace.rungs, self._pace.promoted, strict=False):
            hopeful = [
                entry for entry in ranked if len(entry.trials) == rung and self._is_hopeful(entry)
            ]
            chosen += hopeful[:count]
        return chosen

    def _is_hopeful(self, entry: Entry) -> bool:
        if entry.pass_rate(calm=True) <= _MOSTLY:
            return False
        if len(entry.trials) < _PROMISING:
            return True
        # At its rate so far, it may be one miss over the pace that would end the search.
        expected = (entry.misses(calm=False) - 1) / len(entry.met(calm=False)) * _DISTURBED
        return self._could_do(entry) and expected <= self._misses_allowed

    def _launch(self, entries: Sequence[Entry]) -> list[_Flight]:
        """Start to take each entry up to its next rung."""
        trials = []
        for entry in entries:
            met = len(entry.trials)
            rung = min(rung for rung in self._pace.rungs if rung > met)
            trials += [(entry, world) for world in range(met, rung)]
        count, flights = -(-len(trials) // self._engine.most_worlds), []
        for index in range(count):
            part = trials[index * len(trials) // count : (index + 1) * len(trials) // count]
            schedules = [entry.schedule for entry, _ in part]
            wait = self._engine.submit(schedules, [self.worlds[world] for _, world in part])
            flights.append(_Flight(part, wait))
        return flights

    def _land(self, flights: Sequence[_Flight]) -> None:
        """Wait for the rollouts, record their trials and rank the entries anew."""
        for flight in flights:
            rollouts = flight.wait()
            self._spent += self._pace.step_price * rollouts.frames.sum()
            errors = point_error(rollouts.bodies, self._recorded).max(-1)
            for row, (entry, world) in enumerate(flight.trials):
                frames, failure = int(rollouts.frames[row]), int(rollouts.failure[row])
                entry.trials.append(self._judged(errors[row], frames, failure, CALM[world]))
                entry.update_merit()
                if world == 0:
                    self._admit(entry, rollouts.corrections[row])
        self._entries.sort(key=lambda entry: (not entry.holds, -entry.merit))
        kept = max(_KEPT, 2 * self._pace.newcomers)
        self._entries = _best_of_each_family(self._entries, _KEPT_OF_A_FAMILY)[:kept]

    def _admit(self, entry: Entry, corrections: np.ndarray) -> None:
        """After its first trial, in which steering made `corrections`, (T, H, 6)."""
        (trial,) = entry.trials
        # Steering after a body that is already lost is not worth keeping.
        sound = trial.frames if trial.failure < 0 else max(trial.frames - _GOING_WRONG_STEPS, 0)
        kept = corrections[self._problem.frames.clip(max=sound)]
        entry.schedule = with_corrections(entry.schedule, kept)
        self._entries.append(entry)
        self._spent += self._pace.step_price * _STEPS_PER_NEWCOMER

    def _judged(self, errors: np.ndarray, frames: int, failure: int, calm: bool) -> Trial:
        running = self._problem.frames < frames
        # Past its failure a world may have been stopped, or may have gone anywhere.
        errors = np.where(self._problem.frames <= frames, errors, 0)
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


def _is_nearly_proven(entry: Entry) -> bool:
    on_its_way = _PROMISING <= len(entry.trials) < len(CALM)
    return on_its_way and all(trial.passed for trial in entry.trials)


def _best_of_each_family(ranked: list[Entry], count: int) -> list[Entry]:
    """Or one grasp's near copies would crowd out all the others."""
    seen: Counter[int] = Counter()
    kept = []
    for entry in ranked:
        seen[entry.family] += 1
        if seen[entry.family] <= count:
            kept.append(entry)
    return kept
