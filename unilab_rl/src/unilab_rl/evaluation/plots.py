"""Plotting one round of evaluation episodes against time."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from torch import Tensor

from unilab_core import ArrayEnvState, UserError
from unilab_core.errors import unknown
from unilab_core.files import output_file, require_replaceable
from unilab_rl.evaluation.evaluator import EpisodeRecorder, RewardShares

_MAX_ENVS_DRAWN = 64


def check_plot_path(path: Path) -> None:
    """Refuse a plot that cannot be written, before the evaluation spends any time."""
    formats = [f".{name}" for name in FigureCanvasBase.get_supported_filetypes()]
    if path.suffix.lower() not in formats:
        raise UserError(f"--plot: {unknown('file type', path.suffix, formats)}")
    require_replaceable(path)


class PlotRecorder(EpisodeRecorder):
    """Plots the task's `Plot/*` logs, or else its weighted rewards, against `Axis/*` or time.

    Above them are the terms' shares of the return. It marks each env's failure: the first
    of its `Failure/*` logs to come true, or its termination.
    """

    def __init__(self, path: Path, control_hz: float | None, shares: RewardShares) -> None:
        """If `control_hz` is None, time is counted in steps."""
        self._path, self._control_hz, self._rounds = path, control_hz, 0
        self._shares = shares
        self._curves: dict[str, list[Tensor]] = defaultdict(list)
        self._failures: dict[str, list[Tensor]] = defaultdict(list)
        self._axes: dict[str, list[float]] = defaultdict(list)

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        self._rounds += 1

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        if self._rounds > 1:
            return
        info = state.info
        curves = _with_prefix("Plot/", info["log"]) or {
            "reward": state.reward,
            **info["reward_terms"],
            **self._shares.of_step(state),
        }
        for name, values in curves.items():
            self._curves[name].append(torch.where(running, values, torch.nan).cpu())
        for name, values in _with_prefix("Axis/", info["log"]).items():
            self._axes[name].append(values[running].float().median().item())
        ends = {
            "diverged": info["diverged"],
            **info["terminations"],
            "terminated": state.terminated,
        }
        causes = {name: ended & state.terminated for name, ended in ends.items()}
        for name, happened in (causes | _with_prefix("Failure/", info["log"])).items():
            self._failures[name].append((happened & running).cpu())

    def first_failures(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return, by cause, the steps at which envs first failed and the indices of those envs."""
        failed = np.array([torch.stack(steps).numpy() for steps in self._failures.values()])
        env_ids = np.flatnonzero(failed.any((0, 1)))
        steps = failed.any(0).argmax(0)[env_ids]
        causes = np.array(list(self._failures))[failed[:, steps, env_ids].argmax(0)]
        return {str(c): (steps[causes == c], env_ids[causes == c]) for c in dict.fromkeys(causes)}

    def save(self) -> None:
        control_hz = self._control_hz
        shares = self._shares.means()
        heights = [0.8 + 0.22 * len(shares) if shares else 0.01, 0.8 + 1.7 * len(self._curves)]
        figure = Figure((9, sum(heights)), layout="constrained")
        above, below = figure.subfigures(2, squeeze=False, height_ratios=heights)[:, 0]
        if shares:
            _draw_shares(above.subplots(), shares)
        panels = below.subplots(len(self._curves), sharex=True, squeeze=False)[:, 0]
        failures = self.first_failures()
        clock = np.arange(1, len(self._failures["diverged"]) + 1) / (control_hz or 1)
        unit = "simulated seconds" if control_hz else "steps"
        axis, positions = next(iter(self._axes.items()), (unit, clock))
        time = np.array(positions)
        for panel, (name, samples) in zip(panels, self._curves.items(), strict=True):
            values = torch.stack(samples)
            panel.plot(time, values[:, :_MAX_ENVS_DRAWN], color="0.6", linewidth=0.4, alpha=0.5)
            panel.plot(time, values.nanmedian(1).values, color="black", label="median")
            for cause, (steps, env_ids) in failures.items():
                label = f"{cause}: {len(env_ids)} of {values.shape[1]} envs"
                panel.plot(time[steps], values.numpy()[steps, env_ids], "x", label=label)
            panel.set_title(name, loc="left", fontsize="medium", parse_math=False)
        panels[0].legend(title=None if failures else "No env failed")
        panels[-1].set_xlabel(axis, parse_math=False)
        with output_file(self._path) as draft:
            figure.savefig(draft, format=self._path.suffix[1:].lower())


def _draw_shares(panel: Axes, shares: dict[str, float]) -> None:
    colors = ["tab:green" if share > 0 else "tab:red" for share in shares.values()]
    panel.bar_label(
        panel.barh(range(len(shares)), list(shares.values()), color=colors), fmt=" %.3g "
    )
    panel.set_yticks(range(len(shares)), list(shares), parse_math=False)
    panel.invert_yaxis()
    panel.margins(x=0.1)
    panel.set_title("Each reward term's share of the mean return", loc="left", fontsize="medium")


def _with_prefix(prefix: str, log: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): log[name] for name in log if name.startswith(prefix)}
