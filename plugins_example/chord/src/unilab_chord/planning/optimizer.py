"""Trajectory optimisation by sampling, spent only where rollouts go wrong.

A *validation* plays the whole trajectory in envs that it has never met. A *sweep* then takes some
of those envs from start to end. Wherever one gets into trouble, it goes back some steps and tries
to repair that window: by mutations, or by proposing another grasp. Candidates are screened in the
env that fares worst, and one is kept only if it lowers the cost of all the envs together.

The budget counts simulated steps, so a seed gives one plan on any number of threads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from unilab_chord.limits import SOLVED_PENETRATION
from unilab_chord.planning.holds import Hold, find_holds
from unilab_chord.planning.mutations import Mutations
from unilab_chord.planning.poses import ramp
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.proposals import Proposal, Proposer
from unilab_chord.planning.rollouts import NUM_ENVS, STRIDE, Conditions, Rollout, Simulator
from unilab_chord.planning.sweep import LOOK_AHEAD, Sweep, window_cost
from unilab_chord.planning.trajectory import Trajectory, stacked

LONGEST_OPTIMISED = 5_000
"""Control steps."""

_CALM, _DISTURBED = (0.0,) * 11 + (0.1,) * 4, (0.4,) * 4 + (1.0,) * 12
"""The strengths of a validation's envs, beside the nominal one."""
_ENSEMBLE, _PATIENCE = {False: 8, True: 16}, {False: 1, True: 3}
"""By whether a plan passes yet: a sweep's envs, and its tries for any but the nominal one."""
_LOOK_BACK, _LONGEST_LOOK_BACK = (12, 20, 14, 32), 60
"""Control steps before a trouble that a repair changes, by how often that has been tried."""
_STUCK = 7
"""The tries at one trouble after which what came before it is blamed."""
_GENERATIONS, _ELITES, _CROSSOVER = 3, 4, 0.2
_NEWCOMERS, _PARENTS = 10, 6
_STEPS_PER_PROPOSAL = 60
"""What it costs to make one, in control steps of physics."""
_LETTING_GO = 20
"""Control steps by which two hands that carry a body together may differ in letting go."""
_DEPARTURE_COST = 5.0
"""For each metre between a proposed hand and the recorded one."""


@dataclass(frozen=True)
class Validation:
    trajectory: Trajectory
    conditions: Conditions
    rollout: Rollout
    passed: np.ndarray
    """Whether each env met all that a solved plan must. The first is the nominal one."""

    @property
    def merit(self) -> float:
        """Above all the nominal env must pass, then the calm ones, then the disturbed ones."""
        costs, calm = self.rollout.scores.cost, self.conditions.calm
        progress = self.rollout.survival / costs.shape[1]
        scores = self.passed + 0.5 * progress - 0.05 * costs.mean(1)
        disturbed = scores[~calm].sum() / len(_DISTURBED)
        return float(3 * scores[0] + 2 * scores[calm].mean() + 0.5 * disturbed)


@dataclass
class _Archive:
    """The best proposals so far for some holds, with their costs."""

    proposer: Proposer
    ranked: list[tuple[float, Proposal]] = field(default_factory=list)


class Optimizer:
    def __init__(
        self,
        problem: Problem,
        simulator: Simulator,
        initial: Trajectory,
        on_progress: Callable[[float], None],
    ) -> None:
        """`on_progress` is given the share of the budget that has been spent."""
        self._problem, self._simulator, self._on_progress = problem, simulator, on_progress
        self._initial, self._length = initial, len(problem.frames)
        self._rng = np.random.default_rng(problem.cfg.plan_seed)
        self._effort = problem.cfg.plan_budget
        self._budget = self._effort * min(60_000 + 500 * self._length, 3000 * self._length)
        """In control steps, summed over the envs. It is revised once a plan passes."""
        self._first_pass = self._first_solved = 0
        """What had been spent when the nominal env, and then all the calm ones, first passed."""
        by_contact = _contact_holds(problem, initial)
        kept = [
            hold
            for hold in problem.holds
            if problem.reference.hinge or not _outlasts_a_handover(hold, by_contact)
        ]
        self._holds = list(dict.fromkeys([*kept, *by_contact]))
        one_each = len({hold.hand for hold in kept}) == len(problem.holds)
        self._is_a_carry = one_each and not problem.reference.hinge
        self._archives: dict[tuple[Hold, ...], _Archive] = {}
        self._proposed = self._proposals_refused = 0

    @property
    def _spent(self) -> int:
        return self._simulator.steps + _STEPS_PER_PROPOSAL * self._proposed

    def run(self) -> Validation:
        if self._length > LONGEST_OPTIMISED:
            return self._validate(self._initial, calm=_CALM[:1], disturbed=())
        best = latest = self._validate(self._initial)
        if not self._holds and (self._problem.hardly_moves or not self._initial.near.any()):
            return best
        self._revise_budget(best)
        while not self._is_good_enough(best) and self._spent < self._budget:
            start = latest if latest.merit > best.merit - 0.4 else best
            latest = self._validate(self._sweep(start, has_a_pass=bool(best.passed[0])))
            best = max(best, latest, key=attrgetter("merit"))
            self._revise_budget(best)
        return best

    def _is_good_enough(self, best: Validation) -> bool:
        misses = np.count_nonzero(~best.passed)
        return bool(best.passed[best.conditions.calm].all() and misses <= 2 / self._effort)

    def _revise_budget(self, best: Validation) -> None:
        """Once a plan passes, go on for the longer, the nearer it is to passing every calm env.

        Once it does that, spend a little more on the disturbed ones.
        """
        if not best.passed[0]:
            return
        self._first_pass = self._first_pass or self._spent
        if (share := best.passed[best.conditions.calm].mean()) < 1:
            more = 20_000 + (60 + 600 * share) * self._length
            self._budget = self._first_pass + self._effort * more
        else:
            self._first_solved = self._first_solved or self._spent
            self._budget = self._first_solved + self._effort * (8_000 + 60 * self._length)

    def _validate(
        self,
        trajectory: Trajectory,
        calm: Sequence[float] = _CALM,
        disturbed: Sequence[float] = _DISTURBED,
    ) -> Validation:
        """Disturbed envs are worth their time only once the calm ones pass."""
        conditions = Conditions.draw(self._problem, calm, self._rng)
        rollout = self._simulator.run(stacked([trajectory]), conditions, until_failure=True)
        passed = (
            (rollout.survival == self._length)
            & (rollout.scores.mppe.mean(1) <= self._problem.most_mppe)
            & (rollout.scores.penetration.max(1) <= SOLVED_PENETRATION)
        )
        if disturbed and passed.all():
            harder = Conditions.draw(self._problem, disturbed, self._rng).take(slice(1, None))
            more = self._simulator.run(stacked([trajectory]), harder, until_failure=True)
            passed = np.append(passed, more.survival == self._length)
            conditions = Conditions._make(map(np.concatenate, zip(conditions, harder, strict=True)))
            rollout = rollout.joined(more)
        self._on_progress(self._spent / self._budget)
        return Validation(trajectory, conditions, rollout, passed)

    def _sweep(self, start: Validation, has_a_pass: bool) -> Trajectory:
        """Repair one trouble after another. After a few tries, only the nominal env counts."""
        envs = self._ensemble(start, _ENSEMBLE[has_a_pass and not self._first_solved])
        sweep = Sweep(
            self._simulator, start.trajectory, start.conditions.take(envs), start.rollout.take(envs)
        )
        tries, farthest = np.zeros(self._length, int), (0, sweep.trajectory)
        while trouble := sweep.next_trouble():
            step, troubled = trouble
            if self._spent >= self._budget:
                return farthest[1] if step < farthest[0] else sweep.trajectory
            attempt, nearby = int(tries[step]), slice(max(step - 8, 0), step + LOOK_AHEAD)
            if attempt >= _PATIENCE[has_a_pass] and not troubled[0]:
                sweep.give_up(troubled, step)
            elif attempt < _STUCK:
                regrasped = self._regrasp(sweep, step, troubled, attempt)
                if not regrasped:
                    self._mutate(sweep, step, troubled, attempt)
                tries[nearby] = np.maximum(tries[nearby], attempt + (not regrasped))
                sweep.tolerate(nearby)
            elif has_a_pass:
                break
            else:
                if step >= farthest[0]:
                    farthest = step, sweep.trajectory.copy()
                first = _aligned(step - int(self._rng.integers(30, 130)))
                sweep.restart(first, self._restyled(first, step))
                tries[first:] = 0
            self._on_progress(self._spent / self._budget)
        return sweep.trajectory

    def _restyled(self, first: int, trouble: int) -> Trajectory:
        """The initial trajectory, perhaps with its forces shared otherwise around a trouble."""
        initial, frames = self._initial, self._problem.frames
        styles = np.pad(initial.alternatives, ((0, 0), (0, 0), (1, 0), (0, 0)))
        past = ramp(frames, trouble + LOOK_AHEAD, trouble + 3 * LOOK_AHEAD)
        share = (frames >= first) * (1 - past)
        chosen = styles[:, :, self._rng.integers(styles.shape[2])]
        return initial._replace(offset=share[:, None, None] * chosen)

    def _ensemble(self, validation: Validation, count: int) -> list[int]:
        """The nominal env, the mildest of those that fail, and some that pass, to keep them so."""
        others = 1 + self._rng.permutation(len(validation.passed) - 1)
        failing, passing = others[~validation.passed[others]], others[validation.passed[others]]
        failing = failing[validation.conditions.strength[failing].argsort(kind="stable")]
        return [0, *failing[: count - 3], *passing, *failing[count - 3 :]][:count]

    def _mutate(self, sweep: Sweep, trouble: int, troubled: np.ndarray, attempt: int) -> None:
        """Run a few generations of a genetic algorithm over the offsets of a window."""
        rng, first = self._rng, _aligned(trouble - _LOOK_BACK[attempt % len(_LOOK_BACK)])
        end = min(_aligned(trouble + LOOK_AHEAD) + STRIDE, self._length)
        sweep.advance(end)
        env = sweep.worst(troubled, first, end)
        from_its_onset = attempt % 2 == 1 if env else attempt % 3 == 2
        if from_its_onset:
            onset = max(sweep.onset(env, trouble) - 3 * STRIDE, trouble - _LONGEST_LOOK_BACK)
            first = min(first, _aligned(onset))
        mutations = Mutations(self._problem, sweep.trajectory, first, trouble, end, rng)
        window, scale = stacked([sweep.trajectory.window(first, end)]), 1 + 0.15 * attempt

        def penalties(changes: np.ndarray) -> np.ndarray:
            return _offset_cost(window.offset + changes) - _offset_cost(window.offset)

        changes = np.zeros_like(window.offset)
        costs = window_cost(sweep.trace.scores.cost[[env], first:end])
        for generation in range(_GENERATIONS):
            children = np.array([self._parent(changes[:_ELITES]) for _ in range(NUM_ENVS)])
            for child in children:
                child += sum(mutations.draw(scale) for _ in range(rng.integers(1, 4)))
            windows = window._replace(offset=window.offset + children)
            rollout = sweep.play(windows, np.full(NUM_ENVS, env), first)
            costs = np.append(costs, window_cost(rollout.scores.cost) + penalties(children))
            order, stalled = costs.argsort(), generation and costs.min() > 0.97 * costs[0]
            changes, costs = np.concatenate([changes, children])[order], costs[order]
            if (
                stalled
                or (rollout.scores.severity < sweep.tolerance[env, first:end]).all(1).sum() >= 2
            ):
                break
        # A large ensemble is after robustness, of which one env says little: so it tries more.
        finalists = changes[changes.any((1, 2, 3))][: max(len(troubled) // 2, 1)]
        windows = window._replace(offset=window.offset + finalists)
        if (best := sweep.adopt_best(windows, first, penalties(finalists))) is not None:
            mutations.apply(finalists[best], sweep.trajectory)

    def _parent(self, elites: np.ndarray) -> np.ndarray:
        if self._rng.random() < _CROSSOVER:
            return np.tensordot(self._rng.dirichlet(np.ones(len(elites))), elites, 1)
        return elites[int(len(elites) * self._rng.random() ** 2)]

    def _regrasp(self, sweep: Sweep, trouble: int, troubled: np.ndarray, attempt: int) -> bool:
        """Perhaps try a generation of grasp proposals, and return whether one was adopted."""
        # They suit a plain carry. With regrasps or a hinge, they are a last resort.
        if self._is_a_carry:
            odds = 1 / (1 + self._proposals_refused / 4)
        else:
            odds = 0.6 / (1 + self._proposals_refused / 3) * (attempt >= 2)
        if self._rng.random() >= odds or not (archive := self._archive_at(trouble)):
            return False
        proposer, proposals = archive.proposer, self._newcomers(archive)
        first, end = proposer.first, proposer.end
        sweep.advance(end)
        windows = [proposer.applied(proposal, sweep.trajectory) for proposal in proposals]
        env = sweep.worst(troubled, first, min(trouble + LOOK_AHEAD, end))
        rollout = sweep.play(stacked(windows), np.full(len(windows), env), first)
        penalties = _DEPARTURE_COST * np.array([proposal.departure for proposal in proposals])
        costs = window_cost(rollout.scores.cost) + penalties
        ranked = [*archive.ranked, *zip(costs, proposals, strict=True)]
        archive.ranked = sorted(ranked, key=lambda entry: entry[0])[:_PARENTS]

        # Mutations could not undo a firm grasp that is lost later on, so it must last.
        needed = min(max(proposer.released, trouble + STRIDE), trouble + 80, end) - first
        lasting = [index for index in costs.argsort() if rollout.survival[index] >= needed][:3]
        if lasting:
            finalists = stacked([windows[index] for index in lasting])
            best = sweep.adopt_best(finalists, first, penalties[lasting] - penalties.min())
            if best is not None:
                sweep.trajectory.paste(first, windows[lasting[best]])
                return True
        self._proposals_refused += 1
        return False

    def _archive_at(self, step: int) -> _Archive | None:
        """That of a hold which is under way, or of all such holds on its body."""
        holds = [hold for hold in self._holds if hold.arrival - 8 <= step <= hold.departure + 8]
        if not holds:
            return None
        one = holds[self._rng.integers(len(holds))]
        by_hand = {hold.hand: hold for hold in (*holds, one) if hold.body == one.body}
        chosen = (one,) if self._rng.random() < 0.3 else tuple(by_hand[h] for h in sorted(by_hand))
        if chosen not in self._archives:
            self._archives[chosen] = _Archive(Proposer(self._problem, chosen, self._rng, STRIDE))
        return self._archives[chosen]

    def _newcomers(self, archive: _Archive) -> list[Proposal]:
        """Children of the best so far, and fresh grasps. Each is the likelier of two."""
        proposer, parents = archive.proposer, [proposal for _, proposal in archive.ranked]
        prior = attrgetter("prior_cost")
        proposals = [] if parents else proposer.as_recorded()
        for draw in self._rng.random(_NEWCOMERS // 2 if parents else 0):
            parent = parents[int(len(parents) * draw**1.5)]
            proposals.append(min(proposer.child(parent), proposer.child(parent), key=prior))
        count = _NEWCOMERS - len(proposals)
        proposals += sorted((proposer.fresh() for _ in range(2 * count)), key=prior)[:count]
        self._proposed += len(proposals)
        return proposals


def _contact_holds(problem: Problem, trajectory: Trajectory) -> list[Hold]:
    """The holds that the contacts tell of. Mere nearness runs some of them together."""
    on_body = trajectory.body[..., None] == np.arange(len(problem.surfaces))
    gaps = np.where(on_body & (trajectory.contact[..., None] > 0.5), 0, problem.gaps + 0.1)
    return find_holds(gaps, problem.path, problem.supported)


def _outlasts_a_handover(hold: Hold, by_contact: Sequence[Hold]) -> bool:
    """Whether its hand only stays near, once the other has the body. A grasp would never let go."""
    during = [each for each in by_contact if each.body == hold.body and each.start < hold.end]
    own, others = (
        [each.end for each in during if (each.hand == hold.hand) == is_own]
        for is_own in (True, False)
    )
    return bool(own and others) and max(own) + _LETTING_GO < min(hold.end, max(others))


def _offset_cost(offsets: np.ndarray) -> np.ndarray:
    """A small cost on (n, steps, H, 7 + J) offsets, without which useless ones would pile up."""
    scales = np.repeat([0.01, 0.1, 0.15], [3, 3, offsets.shape[-1] - 6])
    return 0.04 * np.sqrt(np.square(offsets / scales).mean((1, 2, 3)))


def _aligned(step: int) -> int:
    """The latest step up to this one from which a rollout can start."""
    return max(step, 0) // STRIDE * STRIDE
