"""Tables of scores for a terminal."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from unilab_core.errors import printable

_NOT_SCORES = ("run", "error", "environment_steps", "wall_seconds", "episodes", "mean_length")


class _EscapingConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def plain_console() -> Console:
    """Return a console that prints names and paths literally, without markup or escape codes."""
    return _EscapingConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)


def score_table(columns: Mapping[str, Mapping[str, float]]) -> Table:
    """Return a table with a column for each policy and a row for each score."""
    table = Table(box=None)
    table.add_column()
    for title in columns:
        table.add_column(title, justify="right")
    for name in next(iter(columns.values())):
        cells = (
            format_score(scores[name]) if name in scores else "" for scores in columns.values()
        )
        table.add_row(name, *cells)
    return table


def share_table(shares: Mapping[str, float]) -> Table:
    """Return a table of each reward term's part of the return, and of all gains and costs."""
    table = Table("reward term", box=None)
    for title in ("return", "share"):
        table.add_column(title, justify="right")
    total = sum(map(abs, shares.values())) or 1
    for name, share in shares.items():
        table.add_row(name, f"{share:+z.4g}", f"{share / total:+z.1%}")
    return table


def run_table(
    runs: Sequence[str], scores: Mapping[str, Sequence[Any]], config: Mapping[str, Sequence[Any]]
) -> Table:
    """Return a table with a column for each run: its scores, and then its config's values."""
    table = Table(box=None)
    table.add_column(overflow="fold")
    for run in runs:
        table.add_column(run, justify="right", overflow="fold")
    for name, values in scores.items():
        table.add_row(name, *map(_score_cell, values))
    table.add_row()
    for key, values in config.items():
        table.add_row(key, *("" if value is None else str(value) for value in values))
    return table


def _score_cell(score: float | None) -> str:
    if score is None:
        return ""
    return f"{score:,}" if type(score) is int else format_score(score)


def case_table(cases: Mapping[str, Mapping[str, float]]) -> Table:
    """Return a table with a row of the main scores for each of a task's cases."""
    shown = _main_scores(next(iter(cases.values())))
    table = Table("", box=None)
    for name in shown:
        table.add_column(name, justify="right")
    for case, scores in cases.items():
        table.add_row(case, *(format_score(scores[name]) for name in shown))
    return table


def sweep_table(rows: Sequence[Mapping[str, Any]], axes: Sequence[str]) -> Table:
    """Return a table with a row of the main scores for each run of a sweep."""
    fullest = max(rows, key=len)
    omitted = (*axes, *_NOT_SCORES, "diverged_rate")
    shown = _main_scores({name: fullest[name] for name in fullest if name not in omitted})
    if any(row.get("diverged_rate") for row in rows):
        shown.append("diverged_rate")
    table = Table(box=None, padding=(0, 0, 0, 1))
    for axis in axes:
        table.add_column(axis, overflow="fold")
    for name in shown:
        table.add_column(name, justify="right", no_wrap=True)
    choices = [_strip_common_folder([row[axis] for row in rows]) for axis in axes]
    for row, *choice in zip(rows, *choices, strict=True):
        table.add_row(
            *choice, *(format_score(row[name]) if name in row else "failed" for name in shown)
        )
    return table


def comparison_table(
    rows: Mapping[str, Mapping[str, Mapping[str, float]]], shown: Sequence[str]
) -> Table:
    """Return a table of the `shown` scores, which are given by policy and then by condition."""
    conditions = list(next(iter(rows.values())))
    table = Table("", "", box=None)
    for policy in rows:
        table.add_column(policy, justify="right")
    for condition in conditions:
        for name in shown:
            cells = (format_score(scores[condition][name]) for scores in rows.values())
            table.add_row(condition if name == shown[0] else "", name, *cells)
    return table


def format_score(score: float) -> str:
    return str(score).lower() if isinstance(score, bool) else f"{score:.4g}"


def _main_scores(scores: Mapping[str, float]) -> list[str]:
    """Return the names of the first three scores, and of the verdicts."""
    verdicts = [name for name in scores if isinstance(scores[name], bool)]
    return [name for name in scores if name not in verdicts][:3] + verdicts


def _strip_common_folder(values: list[str]) -> list[str]:
    paths = [Path(value) for value in values]
    if not all(path.is_absolute() for path in paths):
        return values
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]
