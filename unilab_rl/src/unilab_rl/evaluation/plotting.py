"""Draws one round of evaluation episodes against time."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from torch import Tensor

from unilab_core import ArrayEnvState, UserError
from unilab_core.errors import unknown
from unilab_core.files import output_file, require_replaceable
from unilab_rl.evaluation.evaluator import Watcher

_MOST_WORLDS_DRAWN = 64


def require_means_to_plot(path: Path) -> None:
    formats = [f".{name}" for name in FigureCanvasBase.get_supported_filetypes()]
    if path.suffix.lower() not in formats:
        raise UserError(f"--plot: {unknown('file type', path.suffix, formats)}")
    require_replaceable(path)


class EpisodePlot(Watcher):
    """Curves are the task's `Plot/*` logs, or else its rewards.

    A world's failure is the first of its `Failure/*` logs to come true, or its termination.
    They are drawn against an `Axis/*` log if there is one, and otherwise against time.
    """

    def __init__(self, path: Path, control_hz: float | None) -> None:
        """With no known rate, time is counted in steps."""
        self._path, self._control_hz, self._rounds = path, control_hz, 0
        self._curves: dict[str, list[Tensor]] = defaultdict(list)
        self._failures: dict[str, list[Tensor]] = defaultdict(list)
        self._axes: dict[str, list[float]] = defaultdict(list)

    def begin(self, state: ArrayEnvState, cases: Tensor) -> None:
        self._rounds += 1

    def record(self, action: Tensor, state: ArrayEnvState, running: Tensor) -> None:
        if self._rounds > 1:
            return
        info = state.info
        curves = _under("Plot/", info["log"]) or {"reward": state.reward, **info["reward_terms"]}
        for name, values in curves.items():
            self._curves[name].append(torch.where(running, values, torch.nan).cpu())
        for name, values in _under("Axis/", info["log"]).items():
            self._axes[name].append(values[running].float().median().item())
        ends = {
            "diverged": info["diverged"],
            **info["terminations"],
            "terminated": state.terminated,
        }
        causes = {name: ended & state.terminated for name, ended in ends.items()}
        for name, happened in (causes | _under("Failure/", info["log"])).items():
            self._failures[name].append((happened & running).cpu())

    def first_failures(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By cause, the steps at which worlds first failed, and those worlds."""
        failed = np.array([torch.stack(steps).numpy() for steps in self._failures.values()])
        worlds = np.flatnonzero(failed.any((0, 1)))
        steps = failed.any(0).argmax(0)[worlds]
        causes = np.array(list(self._failures))[failed[:, steps, worlds].argmax(0)]
        return {str(c): (steps[causes == c], worlds[causes == c]) for c in dict.fromkeys(causes)}

    def save(self) -> None:
        control_hz = self._control_hz
        figure = Figure((9, 0.8 + 1.7 * len(self._curves)), layout="constrained")
        panels = figure.subplots(len(self._curves), sharex=True, squeeze=False)[:, 0]
        failures = self.first_failures()
        clock = np.arange(1, len(self._failures["diverged"]) + 1) / (control_hz or 1)
        unit = "simulated seconds" if control_hz else "steps"
        axis, places = next(iter(self._axes.items()), (unit, clock))
        time = np.array(places)
        for panel, (name, samples) in zip(panels, self._curves.items(), strict=True):
            values = torch.stack(samples)
            panel.plot(time, values[:, :_MOST_WORLDS_DRAWN], color="0.6", linewidth=0.4, alpha=0.5)
            panel.plot(time, values.nanmedian(1).values, color="black", label="median")
            for cause, (steps, worlds) in failures.items():
                label = f"{cause}: {len(worlds)} of {values.shape[1]} worlds"
                panel.plot(time[steps], values.numpy()[steps, worlds], "x", label=label)
            panel.set_title(name, loc="left", fontsize="medium", parse_math=False)
        panels[0].legend(title=None if failures else "No world failed")
        panels[-1].set_xlabel(axis, parse_math=False)
        with output_file(self._path) as draft:
            figure.savefig(draft, format=self._path.suffix[1:].lower())


def _under(prefix: str, log: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): log[name] for name in log if name.startswith(prefix)}
