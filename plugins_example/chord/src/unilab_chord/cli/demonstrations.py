"""`unilab-chord demos`: its settings, its progress and its report."""

import re
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from unilab_chord.cli.plan_report import configure_setup
from unilab_chord.control.limits import describe_hardware
from unilab_chord.demos.generation import Outcome, Request, generate
from unilab_chord.demos.variation import DemosCfg
from unilab_chord.settings import CamerasCfg
from unilab_core import Config, UserError
from unilab_core.config import merge
from unilab_core.errors import unknown

_SECTIONS = ("demos", "task", "env", "seed")
_KEY_VALUE = re.compile(rf"({'|'.join(_SECTIONS)})[\w.]*=")
_SECONDS_BETWEEN_LINES = 10


class _Sections(Config):
    demos: DemosCfg = DemosCfg()


def make_demos(
    reference: str,
    folder: Path,
    episodes: int,
    instruction: str | None,
    images: bool,
    overrides: Sequence[str],
) -> dict[str, Any]:
    """Fill the dataset, and return the command's report."""
    if episodes < 1:
        raise UserError(f"--episodes must be at least 1, not {episodes}.")
    if _KEY_VALUE.match(str(folder)):
        raise UserError(f"FOLDER is missing: {folder} is a KEY=VALUE.")
    chosen = merge([{"task.reference": reference}, overrides])
    for section in chosen.keys() - _SECTIONS:
        raise UserError(unknown("section", section, _SECTIONS))
    demos = _Sections.parse({"demos": chosen.get("demos", {})}).demos
    setup = configure_setup(chosen)
    if setup.task.disturbance or setup.env.backend != "mujoco":
        raise UserError(
            "Demonstrations run on native MuJoCo and are varied by the `demos` keys, so leave out "
            "env.backend and task.disturbance."
        )
    if not setup.task.plan:
        raise UserError("Demonstrations are made from a plan, so task.plan must be true.")
    cameras = (setup.task.cameras or CamerasCfg()) if images else None
    task = setup.task.model_copy(update={"cameras": cameras})
    text = (instruction or Path(reference).stem).encode(errors="replace").decode()
    request = Request(task, demos, setup.seed, text)
    # A scheduler's request to stop must leave the dataset whole, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _Progress(episodes) as progress:
            outcome = generate(request, folder, episodes, setup.env.threads, progress.show)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return _report(outcome, progress.seconds)


class _Progress(Progress):
    """A bar on a terminal, and elsewhere a line now and then. It starts once planning has ended."""

    def __init__(self, episodes: int) -> None:
        console = Console(stderr=True, markup=False, highlight=False)
        columns = TextColumn("Episodes"), BarColumn(), MofNCompleteColumn()
        columns_after = TextColumn("{task.description}"), TimeRemainingColumn()
        super().__init__(*columns, *columns_after, console=console, disable=not console.is_terminal)
        self._episodes, self._began, self._shown = episodes, 0.0, 0.0

    def __enter__(self) -> "_Progress":
        return self

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def show(self, kept: int, attempts: int) -> None:
        if not self.tasks:
            self._began = self._shown = time.monotonic()
            self.start()
            self.add_task("", total=self._episodes, completed=kept)
        self.update(self.task_ids[0], completed=kept, description=f"of {attempts} tried")
        if self.disable and time.monotonic() - self._shown > _SECONDS_BETWEEN_LINES:
            self._shown = time.monotonic()
            self.console.print(f"{kept}/{self._episodes} episodes, of {attempts} tried")


def _report(outcome: Outcome, seconds: float) -> dict[str, Any]:
    rows = outcome.rows

    def columns(prefix: str) -> dict[str, list[float]]:
        names = [name for name in rows[0] if name.startswith(prefix)]
        return {name.removeprefix(prefix): [row[name] for row in rows] for name in names}

    scores = columns("scores/")
    return {
        "episodes": len(rows),
        "attempts": outcome.attempts,
        "yield": len(rows) / outcome.attempts,
        "repaired": sum(row["repaired"] for row in rows),
        "without_reach": sum(not row["reaches"] for row in rows),
        "seconds_per_episode": seconds / outcome.added if outcome.added else None,
        "ranges": {name: [min(v), max(v)] for name, v in columns("variation/").items()},
        "worst": {n: min(v) if n == "arm_clearance_cm" else max(v) for n, v in scores.items()},
    }


def report_lines(report: Mapping[str, Any], folder: Path) -> Iterator[str]:
    pace = report["seconds_per_episode"]
    yield (
        f"{folder} has {report['episodes']} episode(s), of {report['attempts']} tried: a yield of "
        f"{report['yield']:.0%}. {report['repaired']} needed repair."
        + (f" Each took {pace:.1f} s." if pace else "")
    )
    ranges = {name: np.array(bounds) for name, bounds in report["ranges"].items()}
    x, y, yaw = 100 * ranges["x"], 100 * ranges["y"], np.degrees(ranges["yaw"])
    factors = (
        f"{name} ×{ranges[name][0]:.2f} to {ranges[name][1]:.2f}"
        for name in ("size", "mass", "friction")
    )
    yield (
        f"They span x {x[0]:+.0f} to {x[1]:+.0f} cm, y {y[0]:+.0f} to {y[1]:+.0f} cm, "
        f"yaw {yaw[0]:+.0f}° to {yaw[1]:+.0f}°, {', '.join(factors)}."
    )
    if count := report["without_reach"]:
        yield f"{count} start as the recording does: in a grasp, or with no clear way to reach it."
    yield ""
    yield "The worst of all episodes:"
    yield from describe_hardware(report["worst"])
