"""Scores as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from unilab_core.terminal import printable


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
        cells = (as_text(scores[name]) if name in scores else "" for scores in columns.values())
        table.add_row(name, *cells)
    return table


def case_table(cases: Mapping[str, Mapping[str, float]]) -> Table:
    """Each one's first scores, and its verdicts."""
    first = next(iter(cases.values()))
    shown = [*list(first)[:3], *(name for name in first if isinstance(first[name], bool))]
    table = Table("", box=None)
    for name in shown:
        table.add_column(name, justify="right")
    for case, scores in cases.items():
        table.add_row(case, *(as_text(scores[name]) for name in shown))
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
            cells = (as_text(scores[condition][name]) for name in shown)
            table.add_row(condition, policy, *cells)
    return table


def as_text(score: float) -> str:
    return str(score).lower() if isinstance(score, bool) else f"{score:.4g}"
