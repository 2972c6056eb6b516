"""Progress and scores in the terminal."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unilab_core.terminal import printable

_SECONDS_BETWEEN_LINES = 15


class _TextConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def plain_console(stderr: bool = False) -> Console:
    """A console that prints users' names and paths as text, and obeys nothing in them."""
    return _TextConsole(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def score_table(columns: Mapping[str, Mapping[str, float]]) -> Table:
    table = Table(box=None)
    table.add_column()
    for title in columns:
        table.add_column(title, justify="right")
    for name in next(iter(columns.values())):
        cells = (_cell(scores[name]) if name in scores else "" for scores in columns.values())
        table.add_row(name, *cells)
    return table


def review_table(
    rows: Mapping[str, Mapping[str, Mapping[str, float]]], shown: Sequence[str]
) -> Table:
    """`rows` has scores by policy, then by condition."""
    table = Table("", "", box=None, padding=(0, 0, 0, 1))
    for name in shown:
        table.add_column(name, justify="right")
    for condition in next(iter(rows.values())):
        for policy, scores in rows.items():
            cells = (_cell(scores[condition][name]) for name in shown)
            table.add_row(condition, policy, *cells)
    return table


def _cell(score: float) -> str:
    return str(score).lower() if isinstance(score, bool) else f"{score:.4g}"


class Display:
    """A live bar on a terminal; elsewhere, a line every few seconds."""

    def __init__(self, total_steps: int) -> None:
        self.console = plain_console()
        self._total, self._last_line = total_steps, time.monotonic()
        self._return = ""
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=self.console,
            refresh_per_second=2,
            disable=not self.console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=total_steps)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.stop()

    def show_progress(self, steps: int, scalars: Mapping[str, float]) -> None:
        if "Episode/return" in scalars:
            self._return = f"  return {scalars['Episode/return']:.4g}"
        text = f"{scalars['Throughput/steps_per_second']:,.0f} steps/s{self._return}"
        self._bar.update(self._task, completed=min(steps, self._total), description=text)
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.console.print(f"{steps:,}/{self._total:,} steps  {text}")

    def show_scores(self, steps: int, seconds: float, scores: Mapping[str, float]) -> None:
        shown = (name for name in scores if name not in ("mean_length", "episodes"))
        figures = "  ".join(f"{name} {_cell(scores[name])}" for name in shown)
        self.console.print(f"Evaluation at {steps:,} steps, {seconds:.0f} s: {figures}")
