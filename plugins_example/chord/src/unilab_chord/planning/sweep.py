"""A trajectory that is being repaired, with its rollouts so far in an ensemble of envs."""

import numpy as np

from unilab_chord.planning.poses import blend, ramp
from unilab_chord.planning.rollouts import NUM_ENVS, STRIDE, Conditions, Rollout, Simulator
from unilab_chord.planning.trajectory import Trajectory, stacked

LOOK_AHEAD = 12
"""Control steps past a trouble that its repair must also be good for."""

_WARY, _LENIENT = 0.6, 0.92
"""The severity that is trouble: where an env may be on its way to failing, and elsewhere."""
_LEAD_UP = 48
"""Control steps before an env's failure in which the sweep is wary."""
_BLENDING_STEPS = 12


class Sweep:
    """Env 0 is the nominal one."""

    trajectory: Trajectory
    trace: Rollout
    """Of `trajectory` in every env that is still in play, as far as `advance` has taken it."""
    tolerance: np.ndarray
    """The severity that is trouble, (envs, steps)."""

    def __init__(
        self, simulator: Simulator, trajectory: Trajectory, conditions: Conditions, trace: Rollout
    ) -> None:
        """`trace` is from a validation, which may have stopped an env as soon as it failed."""
        self._simulator, self._conditions = simulator, conditions
        self.trajectory, self.trace = trajectory.copy(), trace
        self._length, lasted = trace.scores.cost.shape[1], trace.survival[:, None]
        self._known, self._clear = int(lasted.min()), 0
        """The steps up to which the trace holds, and up to which it has no trouble."""
        self._in_play = np.ones(len(lasted), bool)
        failing = (lasted < self._length) & (np.arange(self._length) > lasted - _LEAD_UP)
        self.tolerance = np.where(failing & conditions.calm[:, None], _WARY, _LENIENT)
        # Being within the limits is not enough where the mean error is too large.
        inaccurate = (lasted[:, 0] == self._length) & (
            trace.scores.mppe.mean(1) > simulator.problem.most_mppe
        )
        for env in np.flatnonzero(inaccurate & conditions.calm):
            self.tolerance[env] = min(np.quantile(trace.scores.severity[env], 0.7), _WARY)

    def next_trouble(self) -> tuple[int, np.ndarray] | None:
        """The first step at which any env is in trouble, and which envs are or soon will be."""
        while self._clear < self._length:
            self.advance(self._clear + 2 * STRIDE)
            if (troubled := self._troubled(self._clear, self._known).any(0)).any():
                self._clear += int(troubled.argmax())
                self.advance(self._clear + LOOK_AHEAD)
                soon = self._troubled(self._clear, self._clear + LOOK_AHEAD // 2)
                return self._clear, np.asarray(soon.any(1))
            self._clear = self._known
        return None

    def _troubled(self, first: int, end: int) -> np.ndarray:
        over = self.trace.scores.severity[:, first:end] > self.tolerance[:, first:end]
        return over & self._in_play[:, None]

    def tolerate(self, steps: slice) -> None:
        """Bear with more in these steps, though never with a failure."""
        now = self.tolerance[:, steps]
        self.tolerance[:, steps] = np.maximum(now, np.minimum(now + 0.11, 0.99))

    def give_up(self, envs: np.ndarray, step: int) -> None:
        """Drop those of the masked `envs` that fail soon after `step`, and bear with the others."""
        soon = slice(step, step + LOOK_AHEAD)
        self._in_play &= ~(envs & (self.trace.scores.failure[:, soon] >= 0).any(1))
        self.tolerance[envs, soon] = np.inf

    def restart(self, first: int, initial: Trajectory) -> None:
        """Blend back into the `initial` trajectory from step `first` on."""
        fresh, old = (each.window(first, self._length) for each in (initial, self.trajectory))
        kept = 1 - ramp(np.arange(len(fresh.drive)), 0, _BLENDING_STEPS)[:, None]
        drive = blend(fresh.drive, old.drive, kept)
        offset = fresh.offset + kept[..., None] * (old.offset - fresh.offset)
        self.trajectory.paste(first, fresh._replace(drive=drive, offset=offset))
        self.tolerance[0, first:] = _WARY
        self._known, self._clear = min(self._known, first), min(self._clear, first)

    def worst(self, troubled: np.ndarray, first: int, end: int) -> int:
        """The env to screen candidates in: the nominal one if it fails, or else the costliest."""
        if (self.trace.scores.severity[0, first:end] > _LENIENT).any():
            return 0
        return int((self.trace.scores.cost[:, first:end].sum(1) * troubled).argmax())

    def onset(self, env: int, step: int) -> int:
        """When an env's trouble at `step` began to grow.

        That is where it left the nominal env or, for that one, where its hands began to slip.
        """
        scores = self.trace.scores
        if env:
            growing, share = abs(scores.mppe[env, : step + 1] - scores.mppe[0, : step + 1]), 0.15
        else:
            growing, share = scores.slip[0, : max(step - STRIDE, 1)], 0.5
        return int(np.flatnonzero(np.append(True, growing[1:] <= share * growing[-1]))[-1])

    def advance(self, end: int) -> None:
        """Make the trace hold up to step `end`."""
        first, end = self._known, min(-(-end // STRIDE) * STRIDE, self._length)
        if end > first:
            first -= first % STRIDE
            envs, window = np.flatnonzero(self._in_play), self.trajectory.window(first, end)
            self._write(envs, first, self.play(stacked([window]), envs, first))

    def play(self, windows: Trajectory, envs: np.ndarray, first: int) -> Rollout:
        """Play each of the stacked windows in one of the `envs`, from its state at step `first`."""
        states = self.trace.states[envs, first // STRIDE]
        return self._simulator.run(windows, self._conditions.take(envs), first, states)

    def adopt_best(self, windows: Trajectory, first: int, penalties: np.ndarray) -> int | None:
        """Find which of the stacked windows does best in all the envs, if any beats the present.

        The trace becomes that window's, so the caller must put it into the trajectory.
        """
        envs, end = np.flatnonzero(self._in_play), first + windows.offset.shape[1]
        present = window_cost(self.trace.scores.cost[envs, first:end])
        chosen = np.arange(len(penalties))
        if len(chosen) * len(envs) > NUM_ENVS:  # a heat, in envs from the worst to the middling
            ranks = np.linspace(0, len(envs) * 0.6, NUM_ENVS // len(chosen)).astype(int)
            heat = self._play_all(windows, chosen, envs[(-present).argsort()[ranks]], first)[1]
            chosen = (heat.mean(1) + penalties).argsort()[: NUM_ENVS // len(envs)]
        rollout, costs = self._play_all(windows, chosen, envs, first)
        weights = np.where(envs == 0, 2, 1)
        changes = np.average(costs - present, 1, weights) + penalties[chosen]
        if changes[best := int(changes.argmin())] >= 0:
            return None
        self._write(envs, first, rollout.take(best * len(envs) + np.arange(len(envs))))
        self._clear = min(self._clear, first)
        return int(chosen[best])

    def _play_all(
        self, windows: Trajectory, chosen: np.ndarray, envs: np.ndarray, first: int
    ) -> tuple[Rollout, np.ndarray]:
        """Play the chosen windows in each of the envs. Their costs are (chosen, envs)."""
        each = windows.take(chosen.repeat(len(envs)))
        rollout = self.play(each, np.tile(envs, len(chosen)), first)
        return rollout, window_cost(rollout.scores.cost).reshape(len(chosen), -1)

    def _write(self, envs: np.ndarray, first: int, rollout: Rollout) -> None:
        self._known = first + rollout.scores.cost.shape[1]
        for table, part in zip(self.trace.scores, rollout.scores, strict=True):
            table[envs, first : self._known] = part
        saved = first // STRIDE + np.arange(rollout.states.shape[1])
        self.trace.states[envs[:, None], saved] = rollout.states


def window_cost(costs: np.ndarray) -> np.ndarray:
    """Sum up (envs, steps) costs. The last steps count for more, since the future starts there."""
    return costs.mean(1) + 0.5 * costs[:, -3:].mean(1)
