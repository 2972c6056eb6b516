"""Sampling-based trajectory optimisation, spent only where rollouts go wrong.

A *validation* rolls out the whole trajectory in newly sampled envs. A *sweep* then takes an
ensemble of those envs from start to end. A *violation* is a step whose severity exceeds the sweep's
tolerance. At each one, the sweep goes back some steps and tries to repair that window, by mutations
or by proposing another grasp. Candidates are screened in the env that fares worst, and one is kept
only if it lowers the cost of the whole ensemble. Env 0 always starts as recorded.

The budget counts simulated steps, so a seed gives the same plan on any number of threads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from unilab_chord.control.criteria import SOLVED_PENETRATION
from unilab_chord.planning.problem import Hold, Problem, find_holds
from unilab_chord.planning.proposals import GraspProposal, GraspProposer
from unilab_chord.planning.rollouts import (
    NUM_ENVS,
    STRIDE,
    EnvConditions,
    Rollout,
    RolloutSimulator,
)
from unilab_chord.planning.sweep import LOOK_AHEAD, Sweep, window_cost
from unilab_chord.planning.trajectory import MutationSampler, Trajectory, stack_windows
from unilab_chord.scene.geometry import smoothstep

MAX_OPTIMIZED_STEPS = 5_000
"""A longer clip is not optimised, and its plan is the initial trajectory."""

_NOMINAL, _DISTURBED = (0.0,) * 11 + (0.1,) * 4, (0.4,) * 4 + (1.0,) * 12
"""The disturbances of a validation's envs, beside the one that is as recorded."""
_ENSEMBLE, _PATIENCE = {False: 8, True: 16}, {False: 1, True: 3}
"""A sweep's size, and its attempts for envs other than 0, before and after a plan passes."""
_LOOK_BACK, _MAX_LOOK_BACK = (12, 20, 14, 32), 60
"""A repair starts these control steps before a violation, on each attempt in turn."""
_MAX_ATTEMPTS = 7
"""After this many attempts at one violation, the sweep restarts from before it."""
_GENERATIONS, _ELITES, _CROSSOVER = 3, 4, 0.2
_PROPOSALS_PER_GENERATION, _PARENTS = 10, 6
_STEPS_PER_PROPOSAL = 60
"""A proposal is charged to the budget as this many control steps."""
_RELEASE_TOLERANCE_STEPS = 20
"""Two hands that carry a body together may let go this many control steps apart."""
_DEPARTURE_COST = 5.0
"""The cost per metre between a proposed hand and the recorded one."""


@dataclass(frozen=True)
class Validation:
    """A trajectory with its rollouts in newly sampled envs."""

    trajectory: Trajectory
    conditions: EnvConditions
    rollout: Rollout
    passed: np.ndarray
    """Whether each env met every criterion of a solved plan."""

    @property
    def score(self) -> float:
        """The ranking of validations, which puts env 0 first, then nominal and disturbed envs."""
        costs, nominal = self.rollout.scores.cost, self.conditions.nominal
        progress = self.rollout.survival / costs.shape[1]
        scores = self.passed + 0.5 * progress - 0.05 * costs.mean(1)
        disturbed = scores[~nominal].sum() / len(_DISTURBED)
        return float(3 * scores[0] + 2 * scores[nominal].mean() + 0.5 * disturbed)


@dataclass
class _Archive:
    """The best proposals so far for some holds, with their costs."""

    proposer: GraspProposer
    ranked: list[tuple[float, GraspProposal]] = field(default_factory=list)


class TrajectoryOptimizer:
    """Alternates validations and sweeps until a plan is good enough or the budget is spent."""

    def __init__(
        self,
        problem: Problem,
        simulator: RolloutSimulator,
        initial: Trajectory,
        on_progress: Callable[[float], None],
    ) -> None:
        """`on_progress` is called with the fraction of the budget that has been spent."""
        self._problem, self._simulator, self._on_progress = problem, simulator, on_progress
        self._initial, self._length = initial, len(problem.frames)
        self._rng = np.random.default_rng(problem.cfg.plan_seed)
        self._budget_scale = problem.cfg.plan_budget
        self._budget = self._budget_scale * min(60_000 + 500 * self._length, 3000 * self._length)
        """The budget in control steps, summed over the envs. It is revised once a plan passes."""
        self._first_pass = self._first_solved = 0
        """The steps spent when env 0, and then all the nominal envs, first passed."""
        by_contact = _contact_holds(problem, initial)
        kept = [
            hold
            for hold in problem.holds
            if problem.reference.hinge or not _outlasts_a_handover(hold, by_contact)
        ]
        self._holds = list(dict.fromkeys([*kept, *by_contact]))
        one_each = len({hold.hand for hold in kept}) == len(problem.holds)
        self._is_plain_carry = one_each and not problem.reference.hinge
        self._archives: dict[tuple[Hold, ...], _Archive] = {}
        self._proposed = self._rejected_generations = 0

    @property
    def _spent(self) -> int:
        return self._simulator.steps + _STEPS_PER_PROPOSAL * self._proposed

    def run(self) -> Validation:
        if self._length > MAX_OPTIMIZED_STEPS:
            return self._validate(self._initial, nominal=_NOMINAL[:1], disturbed=())
        best = latest = self._validate(self._initial)
        if not self._holds and (self._problem.hardly_moves or not self._initial.near.any()):
            return best
        self._revise_budget(best)
        while not self._is_good_enough(best) and self._spent < self._budget:
            start = latest if latest.score > best.score - 0.4 else best
            latest = self._validate(self._sweep(start, has_passed=bool(best.passed[0])))
            best = max(best, latest, key=attrgetter("score"))
            self._revise_budget(best)
        return best

    def repair(self, conditions: EnvConditions, budget: float) -> Validation:
        """Optimise for just the one env of `conditions`, for at most `budget` control steps."""
        self._budget = budget
        latest = self._validate_in(self._initial, conditions)
        while not latest.passed[0] and self._spent < budget:
            latest = self._validate_in(self._sweep(latest, has_passed=False), conditions)
        return latest

    def _is_good_enough(self, best: Validation) -> bool:
        misses = np.count_nonzero(~best.passed)
        return bool(best.passed[best.conditions.nominal].all() and misses <= 2 / self._budget_scale)

    def _revise_budget(self, best: Validation) -> None:
        """Once env 0 passes, set the budget by how many of the nominal envs pass.

        Once they all do, spend a little more on the disturbed ones.
        """
        if not best.passed[0]:
            return
        self._first_pass = self._first_pass or self._spent
        if (share := best.passed[best.conditions.nominal].mean()) < 1:
            more = 20_000 + (60 + 600 * share) * self._length
            self._budget = self._first_pass + self._budget_scale * more
        else:
            self._first_solved = self._first_solved or self._spent
            self._budget = self._first_solved + self._budget_scale * (8_000 + 60 * self._length)

    def _validate(
        self,
        trajectory: Trajectory,
        nominal: Sequence[float] = _NOMINAL,
        disturbed: Sequence[float] = _DISTURBED,
    ) -> Validation:
        """Roll out in new nominal envs and, only if they all pass, in disturbed ones."""
        conditions = EnvConditions.sample(self._problem, nominal, self._rng)
        first = self._validate_in(trajectory, conditions)
        rollout, passed = first.rollout, first.passed
        if disturbed and passed.all():
            harder = EnvConditions.sample(self._problem, disturbed, self._rng).take(slice(1, None))
            more = self._simulator.run(stack_windows([trajectory]), harder, until_failure=True)
            passed = np.append(passed, (more.survival == self._length) & more.is_performable)
            conditions = EnvConditions._make(
                map(np.concatenate, zip(conditions, harder, strict=True))
            )
            rollout = rollout.concatenate(more)
        self._on_progress(self._spent / self._budget)
        return Validation(trajectory, conditions, rollout, passed)

    def _validate_in(self, trajectory: Trajectory, conditions: EnvConditions) -> Validation:
        rollout = self._simulator.run(stack_windows([trajectory]), conditions, until_failure=True)
        passed = (
            (rollout.survival == self._length)
            & (rollout.scores.mppe.mean(1) <= self._problem.max_mppe)
            & (rollout.scores.penetration.max(1) <= SOLVED_PENETRATION)
            & rollout.is_performable
        )
        return Validation(trajectory, conditions, rollout, passed)

    def _sweep(self, start: Validation, has_passed: bool) -> Trajectory:
        """Repair one violation after another. After a few attempts, only env 0 counts."""
        envs = self._ensemble(start, _ENSEMBLE[has_passed and not self._first_solved])
        sweep = Sweep(
            self._simulator, start.trajectory, start.conditions.take(envs), start.rollout.take(envs)
        )
        attempts, farthest = np.zeros(self._length, int), (0, sweep.trajectory)
        while violation := sweep.next_violation():
            step, violating = violation
            if self._spent >= self._budget:
                return farthest[1] if step < farthest[0] else sweep.trajectory
            attempt, nearby = int(attempts[step]), slice(max(step - 8, 0), step + LOOK_AHEAD)
            if attempt >= _PATIENCE[has_passed] and not violating[0]:
                sweep.give_up(violating, step)
            elif attempt < _MAX_ATTEMPTS:
                regrasped = self._regrasp(sweep, step, violating, attempt)
                if not regrasped:
                    self._mutate(sweep, step, violating, attempt)
                attempts[nearby] = np.maximum(attempts[nearby], attempt + (not regrasped))
                sweep.relax(nearby)
            elif has_passed:
                break
            else:
                if step >= farthest[0]:
                    farthest = step, sweep.trajectory.copy()
                first = _aligned(step - int(self._rng.integers(30, 130)))
                sweep.restart(first, self._restyled(first, step))
                attempts[first:] = 0
            self._on_progress(self._spent / self._budget)
        return sweep.trajectory

    def _restyled(self, first: int, violation: int) -> Trajectory:
        """Return the initial trajectory, with a random style of forces around a violation."""
        initial, frames = self._initial, self._problem.frames
        styles = np.pad(initial.alternatives, ((0, 0), (0, 0), (1, 0), (0, 0)))
        past = smoothstep(frames, violation + LOOK_AHEAD, violation + 3 * LOOK_AHEAD)
        share = (frames >= first) * (1 - past)
        chosen = styles[:, :, self._rng.integers(styles.shape[2])]
        return initial._replace(offset=share[:, None, None] * chosen)

    def _ensemble(self, validation: Validation, count: int) -> list[int]:
        """Choose env 0, the mildest of the failing envs, and some passing ones to guard."""
        others = 1 + self._rng.permutation(len(validation.passed) - 1)
        failing, passing = others[~validation.passed[others]], others[validation.passed[others]]
        failing = failing[validation.conditions.disturbance[failing].argsort(kind="stable")]
        return [0, *failing[: count - 3], *passing, *failing[count - 3 :]][:count]

    def _mutate(self, sweep: Sweep, violation: int, violating: np.ndarray, attempt: int) -> None:
        """Run a few generations of a genetic algorithm over the offsets of a window."""
        rng, first = self._rng, _aligned(violation - _LOOK_BACK[attempt % len(_LOOK_BACK)])
        end = min(_aligned(violation + LOOK_AHEAD) + STRIDE, self._length)
        sweep.advance(end)
        env = sweep.worst(violating, first, end)
        from_its_onset = attempt % 2 == 1 if env else attempt % 3 == 2
        if from_its_onset:
            onset = max(sweep.onset(env, violation) - 3 * STRIDE, violation - _MAX_LOOK_BACK)
            first = min(first, _aligned(onset))
        mutations = MutationSampler(self._problem, sweep.trajectory, first, violation, end, rng)
        window, scale = stack_windows([sweep.trajectory.window(first, end)]), 1 + 0.15 * attempt

        def penalties(changes: np.ndarray) -> np.ndarray:
            return _offset_cost(window.offset + changes) - _offset_cost(window.offset)

        changes = np.zeros_like(window.offset)
        costs = window_cost(sweep.trace.scores.cost[[env], first:end])
        for generation in range(_GENERATIONS):
            children = np.array([self._sample_parent(changes[:_ELITES]) for _ in range(NUM_ENVS)])
            for child in children:
                child += sum(mutations.sample(scale) for _ in range(rng.integers(1, 4)))
            windows = window._replace(offset=window.offset + children)
            rollout = sweep.roll_out(windows, np.full(NUM_ENVS, env), first)
            costs = np.append(costs, window_cost(rollout.scores.cost) + penalties(children))
            order, stalled = costs.argsort(), generation and costs.min() > 0.97 * costs[0]
            changes, costs = np.concatenate([changes, children])[order], costs[order]
            tolerated = (rollout.scores.severity < sweep.tolerance[env, first:end]).all(1)
            if stalled or tolerated.sum() >= 2:
                break
        # A large ensemble is after robustness, of which one env says little: so it tries more.
        finalists = changes[changes.any((1, 2, 3))][: max(len(violating) // 2, 1)]
        windows = window._replace(offset=window.offset + finalists)
        if (best := sweep.adopt_best(windows, first, penalties(finalists))) is not None:
            mutations.apply(finalists[best], sweep.trajectory)

    def _sample_parent(self, elites: np.ndarray) -> np.ndarray:
        if self._rng.random() < _CROSSOVER:
            return np.tensordot(self._rng.dirichlet(np.ones(len(elites))), elites, 1)
        return elites[int(len(elites) * self._rng.random() ** 2)]

    def _regrasp(self, sweep: Sweep, violation: int, violating: np.ndarray, attempt: int) -> bool:
        """Perhaps try a generation of grasp proposals, and return whether one was adopted."""
        # They suit a plain carry. With regrasps or a hinge, they are a last resort.
        if self._is_plain_carry:
            probability = 1 / (1 + self._rejected_generations / 4)
        else:
            probability = 0.6 / (1 + self._rejected_generations / 3) * (attempt >= 2)
        if self._rng.random() >= probability or not (archive := self._archive_at(violation)):
            return False
        proposer, proposals = archive.proposer, self._next_generation(archive)
        first, end = proposer.first, proposer.end
        sweep.advance(end)
        windows = [proposer.apply(proposal, sweep.trajectory) for proposal in proposals]
        env = sweep.worst(violating, first, min(violation + LOOK_AHEAD, end))
        rollout = sweep.roll_out(stack_windows(windows), np.full(len(windows), env), first)
        penalties = _DEPARTURE_COST * np.array([proposal.departure for proposal in proposals])
        costs = window_cost(rollout.scores.cost) + penalties
        ranked = [*archive.ranked, *zip(costs, proposals, strict=True)]
        archive.ranked = sorted(ranked, key=lambda entry: entry[0])[:_PARENTS]

        # Mutations could not undo a firm grasp that is lost later on, so it must last.
        needed = min(max(proposer.released, violation + STRIDE), violation + 80, end) - first
        lasting = [index for index in costs.argsort() if rollout.survival[index] >= needed][:3]
        if lasting:
            finalists = stack_windows([windows[index] for index in lasting])
            best = sweep.adopt_best(finalists, first, penalties[lasting] - penalties.min())
            if best is not None:
                sweep.trajectory.paste(first, windows[lasting[best]])
                return True
        self._rejected_generations += 1
        return False

    def _archive_at(self, step: int) -> _Archive | None:
        """Return the archive of a hold that is under way, or of all such holds on its body."""
        holds = [hold for hold in self._holds if hold.arrival - 8 <= step <= hold.departure + 8]
        if not holds:
            return None
        one = holds[self._rng.integers(len(holds))]
        by_hand = {hold.hand: hold for hold in (*holds, one) if hold.body == one.body}
        chosen = (one,) if self._rng.random() < 0.3 else tuple(by_hand[h] for h in sorted(by_hand))
        if chosen not in self._archives:
            self._archives[chosen] = _Archive(
                GraspProposer(self._problem, chosen, self._rng, STRIDE)
            )
        return self._archives[chosen]

    def _next_generation(self, archive: _Archive) -> list[GraspProposal]:
        """Sample mutations of the best proposals and new ones, keeping the likelier half."""
        proposer, parents = archive.proposer, [proposal for _, proposal in archive.ranked]
        prior = attrgetter("prior_cost")
        proposals = [] if parents else proposer.as_recorded()
        for uniform in self._rng.random(_PROPOSALS_PER_GENERATION // 2 if parents else 0):
            parent = parents[int(len(parents) * uniform**1.5)]
            proposals.append(min(proposer.mutate(parent), proposer.mutate(parent), key=prior))
        count = _PROPOSALS_PER_GENERATION - len(proposals)
        proposals += sorted((proposer.sample() for _ in range(2 * count)), key=prior)[:count]
        self._proposed += len(proposals)
        return proposals


def _contact_holds(problem: Problem, trajectory: Trajectory) -> list[Hold]:
    """Return the holds that the contacts show, since nearness alone runs some together."""
    on_body = trajectory.body[..., None] == np.arange(len(problem.surfaces))
    gaps = np.where(on_body & (trajectory.contact[..., None] > 0.5), 0, problem.gaps + 0.1)
    return find_holds(gaps, problem.path, problem.supported)


def _outlasts_a_handover(hold: Hold, by_contact: Sequence[Hold]) -> bool:
    """Return whether the hand only stays near after a handover, when a grasp must let go."""
    during = [each for each in by_contact if each.body == hold.body and each.start < hold.end]
    own, others = (
        [each.end for each in during if (each.hand == hold.hand) == is_own]
        for is_own in (True, False)
    )
    return bool(own and others) and max(own) + _RELEASE_TOLERANCE_STEPS < min(hold.end, max(others))


def _offset_cost(offsets: np.ndarray) -> np.ndarray:
    """Return a small cost on (n, steps, H, 7 + J) offsets, so that useless ones do not pile up."""
    scales = np.repeat([0.01, 0.1, 0.15], [3, 3, offsets.shape[-1] - 6])
    return 0.04 * np.sqrt(np.square(offsets / scales).mean((1, 2, 3)))


def _aligned(step: int) -> int:
    """Return the latest step up to this one from which a rollout can start."""
    return max(step, 0) // STRIDE * STRIDE
