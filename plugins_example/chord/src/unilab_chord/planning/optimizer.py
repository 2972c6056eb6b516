"""Trajectory optimisation by sampling, spent only where rollouts go wrong.

A *validation* plays the whole trajectory in envs that it has never met. A *sweep* then takes a few
of those envs from start to end. Wherever one gets into trouble, it goes back some steps and tries
to *repair* that window: by mutations, or by proposing another grasp. Candidates are screened in
the env that fares worst, and one is kept only if it lowers the cost of all the envs together.

The budget counts simulated steps, so a seed gives one plan on any number of threads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from unilab_chord.limits import SOLVED_PENETRATION
from unilab_chord.planning import mutations
from unilab_chord.planning.holds import Hold, find_holds
from unilab_chord.planning.mutations import Mutations
from unilab_chord.planning.poses import blend, ramp
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.proposals import Proposal, Proposer
from unilab_chord.planning.rollouts import NUM_ENVS, STRIDE, Conditions, Rollout, Simulator
from unilab_chord.planning.trajectory import Trajectory

LONGEST_OPTIMISED = 5_000
"""Control steps."""

_BUDGET = 700
_CALM, _DISTURBED = [0.0] * 10 + [0.15] * 5, [1.0] * 16
"""The strengths of a validation's envs, beside the nominal one."""
_ENSEMBLE = 8
_FINALISTS = NUM_ENVS // _ENSEMBLE
_ROUNDS = 3
_LOOK_BACK, _LOOK_AHEAD = (12, 20, 12, 32, 20, 48), 12
"""Control steps before and after the trouble, the first by how often it has been tried."""
_TOLERANCE, _MOST_TOLERANCE = 0.6, 0.9
"""The severity that counts as trouble: at first, and after many tries or in a disturbed env."""
_PATIENCE = 1, 3
_NEWCOMERS, _PARENTS = 12, 6
_STEPS_PER_PROPOSAL = 60
"""What it costs to make one, in control steps of physics."""
_DEPARTURE_COST = 5.0
_REGRASP = 1
VERBOSE = 0
_CROSSOVER, _NOMINAL = 0.2, 2.0
_STUCK, _IDLE = 10, 4


@dataclass(frozen=True)
class Validation:
    trajectory: Trajectory
    conditions: Conditions
    rollout: Rollout
    passed: np.ndarray
    """Whether each env met all that a solved plan must. The first is the nominal one."""

    @property
    def calm(self) -> np.ndarray:
        return self.conditions.strength < 1

    @property
    def merit(self) -> float:
        """Above all the nominal env must pass, then the calm ones, then the disturbed ones."""
        progress = self.rollout.survival / self.rollout.cost.shape[1]
        scores = self.passed + 0.2 * progress - 0.05 * self.rollout.cost.mean(1)
        disturbed = scores[~self.calm].sum() / len(_DISTURBED)
        return float(3 * scores[0] + 2 * scores[self.calm].mean() + 0.4 * disturbed)


@dataclass
class _Archive:
    """The best proposals so far for some holds, with their costs."""

    proposer: Proposer
    ranked: list[tuple[float, Proposal]] = field(default_factory=list)
    failures: int = 0
    """How many rounds in a row have improved nothing."""


def contact_holds(problem: Problem, trajectory: Trajectory) -> list[Hold]:
    """The holds that the contact forces tell of, where mere nearness tells of fewer and longer."""
    on_body = trajectory.body[..., None] == np.arange(len(problem.surfaces))
    gaps = np.where(on_body & (trajectory.contact[..., None] > 0.5), 0, problem.gaps + 0.1)
    return find_holds(gaps, problem.path, problem.supported)


class Optimizer:
    def __init__(
        self, problem: Problem, simulator: Simulator, seed: int, on_progress: Callable[[float], None]
    ) -> None:
        """`on_progress` is given the share of the budget that has been spent."""
        self._problem, self._simulator, self._on_progress = problem, simulator, on_progress
        self._rng = np.random.default_rng(seed)
        self._length = len(problem.frames)
        self._budget = min(_BUDGET * self._length + 60_000, 3000 * self._length)
        self._polish = 12_000 + 100 * self._length
        """What may be spent on disturbed envs, once the calm ones pass."""
        self._archives: dict[tuple[Hold, ...], _Archive] = {}
        self._proposed = 0

    @property
    def _spent(self) -> int:
        return self._simulator.steps + _STEPS_PER_PROPOSAL * self._proposed

    def run(self, initial: Trajectory) -> Validation:
        best = latest = self._validate(initial)
        if not self._problem.holds or self._length > LONGEST_OPTIMISED:
            return best
        self._holds = list(dict.fromkeys([*self._problem.holds, *contact_holds(self._problem, initial)]))
        self._initial = initial
        limit, idle = self._budget, 0
        while True:
            if best.passed[best.calm].all():
                limit = min(limit, self._spent + self._polish)
                if best.passed.sum() >= len(best.passed) - 1:
                    return best
            if self._spent >= limit or (best.passed[0] and idle >= _IDLE):
                return best
            start = latest if latest.merit > best.merit - 0.5 else best
            latest = self._validate(self._sweep(start, bool(best.passed[0]), limit))
            idle = 0 if latest.merit > best.merit + 0.1 else idle + 1
            best = max(best, latest, key=lambda each: each.merit)

    def _validate(self, trajectory: Trajectory) -> Validation:
        """Disturbed envs are worth their time only once the calm ones pass."""
        everything = Conditions.draw(self._problem, _CALM, self._rng)
        rollout = self._simulator.run(_stacked([trajectory]), everything, stop=1.2)
        if (passed := self._passed(rollout, calm=True)).mean() > 0.9:
            harder = Conditions.draw(self._problem, _DISTURBED, self._rng).take(slice(1, None))
            more = self._simulator.run(_stacked([trajectory]), harder, stop=1.2)
            passed = np.append(passed, self._passed(more, calm=False))
            everything = Conditions._make(map(np.concatenate, zip(everything, harder, strict=True)))
            rollout = Rollout._make(map(np.concatenate, zip(rollout, more, strict=True)))
        self._on_progress(self._spent / self._budget)
        if VERBOSE: print('validate', self._spent, int(passed[0]), passed[:16].sum(), passed[16:].sum(), rollout.survival[:16], rollout.penetration[0].max().round(4), rollout.mppe[0].mean().round(4), flush=True)
        return Validation(trajectory, everything, rollout, passed)

    def _passed(self, rollout: Rollout, calm: bool) -> np.ndarray:
        passed = rollout.survival == self._length
        if calm:
            passed &= rollout.mppe.mean(1) <= self._simulator.most_mppe
            passed &= rollout.penetration.max(1) <= SOLVED_PENETRATION
        return passed

    def _sweep(self, validation: Validation, has_a_pass: bool, limit: int) -> Trajectory:
        """Repair one trouble after another. After a few tries, only the nominal env counts."""
        sweep = _Sweep(self._simulator, validation, self._rng)
        tries, farthest = np.zeros(self._length, int), (0, sweep.trajectory)
        while found := sweep.next_trouble():
            step, troubled = found
            if troubled[0] and step >= farthest[0]:
                farthest = step, sweep.trajectory.copy()
            if self._spent >= limit:
                return farthest[1] if step < farthest[0] else sweep.trajectory
            nearby = slice(max(step - 8, 0), step + 9)
            attempt = int(tries[step])
            tries[nearby] = np.maximum(tries[nearby], attempt + 1)
            if attempt >= 1:
                sweep.tolerate(slice(nearby.start, step + _LOOK_AHEAD))
            if attempt >= _PATIENCE[has_a_pass] and not troubled[0]:
                sweep.give_up(troubled, step)
                continue
            if attempt >= _STUCK:
                if has_a_pass:
                    return sweep.trajectory
                # What was done well before may be the cause, so start that part afresh.
                first = max(step - self._rng.integers(30, 100), 0) // STRIDE * STRIDE
                tries[first:] = 0
                sweep.restart(first, self._initial)
                if VERBOSE: print('restart', first)
                continue
            before = self._spent
            archive = self._archive_at(step)
            # Proposals get the fewer turns, the longer they have been of no use.
            if _REGRASP and archive and self._rng.random() < 0.5 / (1 + archive.failures) ** 2:
                ok = self._regrasp(sweep, archive, step, troubled); kind = 'regrasp'
            else:
                first = max(step - _LOOK_BACK[attempt % len(_LOOK_BACK)], 0) // STRIDE * STRIDE
                ok = self._mutate(sweep, first, step, troubled, scale=1 + 0.4 * (attempt // 3 % 3)); kind = f'mutate {step - first}'
            if VERBOSE: print('  ', step, ''.join('.x'[int(t)] for t in troubled), 'try', attempt, kind, ok, self._spent - before, flush=True)
            self._on_progress(self._spent / self._budget)
        return sweep.trajectory

    def _mutate(
        self, sweep: "_Sweep", first: int, trouble: int, troubled: np.ndarray, scale: float
    ) -> bool:
        """A small genetic algorithm over changes to the window's offsets."""
        rng, end = self._rng, min((trouble + _LOOK_AHEAD) // STRIDE * STRIDE + STRIDE, self._length)
        sweep.advance(end)
        source = Mutations(self._problem, sweep.trajectory, first, trouble, end, rng)
        window, env = _stacked([sweep.trajectory.window(first, end)]), sweep.worst(troubled, first, end)
        elites, costs = np.zeros_like(window.offset), _total(sweep.trace.cost[[env], first:end])
        for _ in range(_ROUNDS):
            samples = []
            for _ in range(NUM_ENVS):
                sample = elites[int(len(elites) * rng.random() ** 2)]
                if len(elites) > 1 and rng.random() < _CROSSOVER:
                    sample = np.tensordot(rng.dirichlet(np.ones(len(elites))), elites, 1)
                samples.append(sample + sum(source.draw(scale) for _ in range(rng.integers(1, 4))))
            changes = np.array(samples)
            rollout = sweep.screen(window._replace(offset=window.offset + changes), env, first)
            new = _total(rollout.cost) + _effort(window.offset + changes) - _effort(window.offset)
            order = np.argsort(np.append(costs, new))[:_FINALISTS]
            elites, costs = np.concatenate([elites, changes])[order], np.append(costs, new)[order]
            if (rollout.severity < sweep.tolerance[env, first:end]).all(1).sum() >= 2:
                break
        elites = elites[elites.any((1, 2, 3))]
        penalties = _effort(window.offset + elites) - _effort(window.offset)
        best = sweep.adopt_best(window._replace(offset=window.offset + elites), first, penalties)
        if best is not None:
            source.apply(elites[best], sweep.trajectory)
        return best is not None

    def _archive_at(self, step: int) -> _Archive | None:
        """That of a hold under way, or of all that are on the same body."""
        holds = [hold for hold in self._holds if hold.arrival - 8 <= step <= hold.departure + 8]
        holds = holds or ([] if len(self._problem.holds) > 2 else self._holds)
        if not holds:
            return None
        one = holds[self._rng.integers(len(holds))]
        partners = {hold.hand: hold for hold in (*holds, one) if hold.body == one.body}
        chosen = (one,) if self._rng.random() < 0.5 else tuple(partners[h] for h in sorted(partners))
        if chosen not in self._archives:
            self._archives[chosen] = _Archive(Proposer(self._problem, chosen, self._rng, STRIDE))
        return self._archives[chosen]

    def _regrasp(self, sweep: "_Sweep", archive: _Archive, trouble: int, troubled: np.ndarray) -> bool:
        """One generation of proposals: children of the best so far, and fresh grasps."""
        proposer, rng = archive.proposer, self._rng
        parents = [proposal for _, proposal in archive.ranked]
        proposals = [] if parents else proposer.as_recorded()
        for draw in rng.random(_NEWCOMERS // 2 * bool(parents)):
            parent = parents[int(len(parents) * draw**1.5)]
            proposals.append(min((proposer.child(parent) for _ in range(2)), key=_prior_cost))
        count = _NEWCOMERS - len(proposals)
        proposals += sorted((proposer.fresh() for _ in range(2 * count)), key=_prior_cost)[:count]
        self._proposed += len(proposals)

        first, end = proposer.first, proposer.end
        sweep.advance(end)
        windows = [proposer.applied(proposal, sweep.trajectory) for proposal in proposals]
        env = sweep.worst(troubled, first, end)
        penalties = _DEPARTURE_COST * np.array([proposal.departure for proposal in proposals])
        rollout = sweep.screen(_stacked(windows), env, first)
        costs = _total(rollout.cost) + penalties
        ranked = [*archive.ranked, *zip(costs, proposals, strict=True)]
        archive.ranked = sorted(ranked, key=lambda entry: entry[0])[:_PARENTS]
        # Mutations could not undo a firm grasp that is lost later on, so it must last.
        needed = min(max(proposer.released, trouble + _LOOK_AHEAD), trouble + 80, end)
        lasting = [i for i in costs.argsort() if first + rollout.survival[i] >= needed][:_FINALISTS]
        best = None
        if lasting:
            finalists = _stacked([windows[index] for index in lasting])
            best = sweep.adopt_best(finalists, first, penalties[lasting] - penalties.min())
        if best is not None:
            sweep.trajectory.paste(first, windows[lasting[best]])
        archive.failures = 0 if best is not None else archive.failures + (0.3 if lasting or len(self._problem.holds) == 1 else 1)
        return best is not None


class _Sweep:
    """A trajectory that is being repaired, and its rollouts so far in an ensemble of envs."""

    def __init__(self, simulator: Simulator, validation: Validation, rng: np.random.Generator) -> None:
        self._simulator, self.trajectory = simulator, validation.trajectory.copy()
        # The nominal env, then mostly those that fail, and some that pass to keep them so.
        others = 1 + rng.permutation(len(validation.passed) - 1)
        failing = sorted(others[~validation.passed[others]], key=lambda env: not validation.calm[env])
        passing = others[validation.passed[others]]
        rows = [0, *failing[: _ENSEMBLE - 3], *passing, *failing[_ENSEMBLE - 3 :]][:_ENSEMBLE]
        self._conditions, self.trace = validation.conditions.take(rows), validation.rollout.take(rows)
        self._length = self.trace.cost.shape[1]
        # A validation stops an env sooner than a repair does.
        self._known = int(self.trace.survival.min())
        """The trace is of the present trajectory up to step `_known`."""
        self._active, self._settled = np.ones(len(rows), bool), 0
        first = np.where(validation.calm[rows], _TOLERANCE, _MOST_TOLERANCE)
        self.tolerance = np.repeat(first[:, None], self._length, 1)
        """The severity that is trouble, (envs, steps)."""
        # A small motion must be followed more closely than the limits ask.
        inaccurate = self.trace.mppe.mean(1) > simulator.most_mppe
        for env in np.flatnonzero(inaccurate & (self.trace.survival == self._length) & validation.calm[rows]):
            self.tolerance[env] = min(np.quantile(self.trace.severity[env], 0.7), _TOLERANCE)

    def next_trouble(self) -> tuple[int, np.ndarray] | None:
        """The first step at which any env is in trouble, and which are or soon will be."""
        while self._settled < self._length:
            self.advance(self._settled + 2 * STRIDE)
            ahead = slice(self._settled, self._known)
            over = (self.trace.severity[:, ahead] > self.tolerance[:, ahead]) & self._active[:, None]
            if over.any():
                step = int(over.any(0).argmax())
                self._settled += step
                self.advance(self._settled + _LOOK_AHEAD)
                ahead = slice(self._settled, self._settled + _LOOK_AHEAD // 2)
                over = self.trace.severity[:, ahead] > self.tolerance[:, ahead]
                return self._settled, over.any(1) & self._active
            self._settled = self._known
        return None

    def restart(self, first: int, initial: Trajectory) -> None:
        """Go back to the `initial` trajectory from step `first` on."""
        fresh = initial.window(first, self._length).copy()
        fading = (1 - ramp(np.arange(len(fresh.drive)), 0, 12))[:, None]
        old = self.trajectory.window(first, self._length)
        fresh.offset[...] = fading[..., None] * old.offset
        fresh.drive[...] = blend(fresh.drive, old.drive, fading)
        self.trajectory.paste(first, fresh)
        self.tolerance[0, first:] = _TOLERANCE
        self._known, self._settled = min(self._known, first), min(self._settled, first)

    def tolerate(self, steps: slice) -> None:
        self.tolerance[:, steps] = np.minimum(self.tolerance[:, steps] + 0.1, 0.99)

    def give_up(self, envs: np.ndarray, step: int) -> None:
        """Drop the `envs` that fail soon after `step`, and bear with the others' trouble."""
        soon = slice(step, step + _LOOK_AHEAD)
        self._active &= ~(envs & (self.trace.failure[:, soon] >= 0).any(1))
        self.tolerance[envs, soon] = np.inf

    def worst(self, troubled: np.ndarray, first: int, end: int) -> int:
        costs = self.trace.cost[:, first:end].sum(1) * troubled
        nominal_fails = (self.trace.severity[0, first:end] > _MOST_TOLERANCE).any()
        return 0 if nominal_fails else int(costs.argmax())

    def advance(self, end: int) -> None:
        """Make the trace hold up to step `end`."""
        first, end = self._known, min(-(-end // STRIDE) * STRIDE, self._length)
        if end > first:
            first -= first % STRIDE
            envs, window = np.flatnonzero(self._active), _stacked([self.trajectory.window(first, end)])
            self._write(envs, first, self._run(window, envs, first))

    def screen(self, windows: Trajectory, env: int, first: int) -> Rollout:
        """Play each of the stacked windows in one env."""
        return self._run(windows, np.full(len(windows.offset), env), first)

    def adopt_best(self, windows: Trajectory, first: int, penalties: np.ndarray) -> int | None:
        """Find the window that does best in all the envs, if any beats the present one.

        The trace becomes that window's, so the caller must put it into the trajectory.
        """
        envs, count = np.flatnonzero(self._active), len(penalties)
        each = windows._make(t.repeat(len(envs), 0) if len(t) > 1 else t for t in windows)
        rollout = self._run(each, np.tile(envs, count), first)
        weights = np.where(envs == 0, _NOMINAL, 1.0)
        weights /= weights.sum()
        costs = _total(rollout.cost).reshape(count, -1) @ weights + penalties
        best, end = int(costs.argmin()), first + rollout.cost.shape[1]
        if costs[best] >= _total(self.trace.cost[envs, first:end]) @ weights:
            return None
        self._write(envs, first, rollout.take(slice(best * len(envs), (best + 1) * len(envs))))
        self._settled = min(self._settled, first)
        return best

    def _run(self, windows: Trajectory, envs: np.ndarray, first: int) -> Rollout:
        states = self.trace.states[envs, first // STRIDE]
        return self._simulator.run(windows, self._conditions.take(envs), first, states)

    def _write(self, envs: np.ndarray, first: int, rollout: Rollout) -> None:
        self._known = first + rollout.cost.shape[1]
        for table, part in zip(self.trace[:-1], rollout[:-1], strict=True):
            table[envs, first : self._known] = part
        saved = first // STRIDE + np.arange(rollout.states.shape[1])
        self.trace.states[envs[:, None], saved] = rollout.states


def _stacked(windows: Sequence[Trajectory]) -> Trajectory:
    return Trajectory._make(map(np.stack, zip(*windows, strict=True)))


def _total(costs: np.ndarray) -> np.ndarray:
    """Of (envs, steps) costs. The last steps count for more, since the future starts there."""
    return costs.mean(1) + 0.5 * costs[:, -3:].mean(1)


def _effort(offsets: np.ndarray) -> np.ndarray:
    """A small cost on (n, steps, H, 6 + J) offsets, without which useless ones would pile up."""
    scales = np.repeat([0.01, 0.1, 0.15], [3, 3, offsets.shape[-1] - 6])
    return 0.04 * np.sqrt(np.square(offsets / scales).mean((1, 2, 3)))


def _prior_cost(proposal: Proposal) -> float:
    return proposal.prior_cost
