"""A trajectory under repair, with its rollouts in an ensemble of envs and their violations."""

import numpy as np

from unilab_chord.planning.rollouts import (
    NUM_ENVS,
    STRIDE,
    EnvConditions,
    Rollout,
    RolloutSimulator,
)
from unilab_chord.planning.trajectory import Trajectory, stack_windows
from unilab_chord.scene.geometry import blend_poses, smoothstep

LOOK_AHEAD = 12
"""A repair must also be good for this many control steps past its violation."""

_STRICT_TOLERANCE, _LOOSE_TOLERANCE = 0.6, 0.92
"""The tolerated severity where an env may be about to fail, and elsewhere."""
_LEAD_UP = 48
"""The tolerance is strict for this many control steps before an env's failure."""
_BLENDING_STEPS = 12


class Sweep:
    """A trajectory under repair, with its rollouts so far in an ensemble of envs."""

    trajectory: Trajectory
    trace: Rollout
    """The rollouts of `trajectory` in the active envs, as far as `advance` has taken them."""
    tolerance: np.ndarray
    """The severity above which a step is a violation, (envs, steps)."""

    def __init__(
        self,
        simulator: RolloutSimulator,
        trajectory: Trajectory,
        conditions: EnvConditions,
        trace: Rollout,
    ) -> None:
        """`trace` is from a validation, which may have stopped an env as soon as it failed."""
        self._simulator, self._conditions = simulator, conditions
        self.trajectory, self.trace = trajectory.copy(), trace
        self._length, lasted = trace.scores.cost.shape[1], trace.survival[:, None]
        self._valid_until, self._clear_until = int(lasted.min()), 0
        """The steps up to which the trace is valid, and up to which it has no violation."""
        self._active = np.ones(len(lasted), bool)
        failing = (lasted < self._length) & (np.arange(self._length) > lasted - _LEAD_UP)
        self.tolerance = np.where(
            failing & conditions.nominal[:, None], _STRICT_TOLERANCE, _LOOSE_TOLERANCE
        )
        # Being within the limits is not enough where the mean error is too large.
        mean_errors = trace.scores.mppe.mean(1)
        inaccurate = (lasted[:, 0] == self._length) & (mean_errors > simulator.problem.max_mppe)
        for env in np.flatnonzero(inaccurate & conditions.nominal):
            self.tolerance[env] = min(
                np.quantile(trace.scores.severity[env], 0.7), _STRICT_TOLERANCE
            )

    def next_violation(self) -> tuple[int, np.ndarray] | None:
        """Return the step of the first violation, and which envs have one there or soon after."""
        while self._clear_until < self._length:
            self.advance(self._clear_until + 2 * STRIDE)
            if (violating := self._violations(self._clear_until, self._valid_until).any(0)).any():
                self._clear_until += int(violating.argmax())
                self.advance(self._clear_until + LOOK_AHEAD)
                soon = self._violations(self._clear_until, self._clear_until + LOOK_AHEAD // 2)
                return self._clear_until, np.asarray(soon.any(1))
            self._clear_until = self._valid_until
        return None

    def _violations(self, first: int, end: int) -> np.ndarray:
        over = self.trace.scores.severity[:, first:end] > self.tolerance[:, first:end]
        return over & self._active[:, None]

    def relax(self, steps: slice) -> None:
        """Raise the tolerance in these steps, though never up to a failure."""
        now = self.tolerance[:, steps]
        self.tolerance[:, steps] = np.maximum(now, np.minimum(now + 0.11, 0.99))

    def give_up(self, envs: np.ndarray, step: int) -> None:
        """Drop those of the masked `envs` that fail soon after `step`, and tolerate the others."""
        soon = slice(step, step + LOOK_AHEAD)
        self._active &= ~(envs & (self.trace.scores.failure[:, soon] >= 0).any(1))
        self.tolerance[envs, soon] = np.inf

    def restart(self, first: int, initial: Trajectory) -> None:
        """Blend back into the `initial` trajectory from step `first` on."""
        fresh, old = (each.window(first, self._length) for each in (initial, self.trajectory))
        kept = 1 - smoothstep(np.arange(len(fresh.drive)), 0, _BLENDING_STEPS)[:, None]
        drive = blend_poses(fresh.drive, old.drive, kept)
        offset = fresh.offset + kept[..., None] * (old.offset - fresh.offset)
        self.trajectory.paste(first, fresh._replace(drive=drive, offset=offset))
        self.tolerance[0, first:] = _STRICT_TOLERANCE
        self._valid_until, self._clear_until = (
            min(self._valid_until, first),
            min(self._clear_until, first),
        )

    def worst(self, violating: np.ndarray, first: int, end: int) -> int:
        """Return the env to screen candidates in: 0 if it is failing, or else the costliest."""
        if (self.trace.scores.severity[0, first:end] > _LOOSE_TOLERANCE).any():
            return 0
        return int((self.trace.scores.cost[:, first:end].sum(1) * violating).argmax())

    def onset(self, env: int, step: int) -> int:
        """Return the step at which an env's violation at `step` began to grow.

        That is where it diverged from env 0 or, for env 0, where the hands began to slip.
        """
        scores = self.trace.scores
        if env:
            growing, share = abs(scores.mppe[env, : step + 1] - scores.mppe[0, : step + 1]), 0.15
        else:
            growing, share = scores.slip[0, : max(step - STRIDE, 1)], 0.5
        return int(np.flatnonzero(np.append(True, growing[1:] <= share * growing[-1]))[-1])

    def advance(self, end: int) -> None:
        """Make the trace valid up to step `end`."""
        first, end = self._valid_until, min(-(-end // STRIDE) * STRIDE, self._length)
        if end > first:
            first -= first % STRIDE
            envs, window = np.flatnonzero(self._active), self.trajectory.window(first, end)
            self._write(envs, first, self.roll_out(stack_windows([window]), envs, first))

    def roll_out(self, windows: Trajectory, envs: np.ndarray, first: int) -> Rollout:
        """Roll out each of the stacked windows in one of the `envs`, from its state at `first`."""
        states = self.trace.states[envs, first // STRIDE]
        return self._simulator.run(windows, self._conditions.take(envs), first, states)

    def adopt_best(self, windows: Trajectory, first: int, penalties: np.ndarray) -> int | None:
        """Return which stacked window does best in the ensemble, if any beats the present one.

        The trace becomes that window's, so the caller must put the window into the trajectory.
        """
        envs, end = np.flatnonzero(self._active), first + windows.offset.shape[1]
        present = window_cost(self.trace.scores.cost[envs, first:end])
        chosen = np.arange(len(penalties))
        if len(chosen) * len(envs) > NUM_ENVS:  # Screen them first, in the worse envs.
            ranks = np.linspace(0, len(envs) * 0.6, NUM_ENVS // len(chosen)).astype(int)
            screening = self._roll_out_all(
                windows, chosen, envs[(-present).argsort()[ranks]], first
            )[1]
            chosen = (screening.mean(1) + penalties).argsort()[: NUM_ENVS // len(envs)]
        rollout, costs = self._roll_out_all(windows, chosen, envs, first)
        weights = np.where(envs == 0, 2, 1)
        changes = np.average(costs - present, 1, weights) + penalties[chosen]
        if changes[best := int(changes.argmin())] >= 0:
            return None
        self._write(envs, first, rollout.take(best * len(envs) + np.arange(len(envs))))
        self._clear_until = min(self._clear_until, first)
        return int(chosen[best])

    def _roll_out_all(
        self, windows: Trajectory, chosen: np.ndarray, envs: np.ndarray, first: int
    ) -> tuple[Rollout, np.ndarray]:
        """Roll out the chosen windows in each of the envs. Their costs are (chosen, envs)."""
        each = windows.take(chosen.repeat(len(envs)))
        rollout = self.roll_out(each, np.tile(envs, len(chosen)), first)
        return rollout, window_cost(rollout.scores.cost).reshape(len(chosen), -1)

    def _write(self, envs: np.ndarray, first: int, rollout: Rollout) -> None:
        self._valid_until = first + rollout.scores.cost.shape[1]
        for table, part in zip(self.trace.scores, rollout.scores, strict=True):
            table[envs, first : self._valid_until] = part
        saved = first // STRIDE + np.arange(rollout.states.shape[1])
        self.trace.states[envs[:, None], saved] = rollout.states


def window_cost(costs: np.ndarray) -> np.ndarray:
    """Reduce (envs, steps) costs. The last steps count for more, since the future starts there."""
    return costs.mean(1) + 0.5 * costs[:, -3:].mean(1)
