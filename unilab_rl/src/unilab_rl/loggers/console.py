"""Progress and scores in the terminal."""

import shlex
import time
from collections.abc import Mapping
from typing import Any

from rich import progress

from unilab_rl.contracts import Logger, LoggerSpec
from unilab_rl.loggers.tables import as_text, plain_console, review_table, score_table

_SECONDS_BETWEEN_LINES = 15


class ConsoleLogger(Logger):
    """A live bar on a terminal; elsewhere, a line every few seconds."""

    def __init__(self, spec: LoggerSpec) -> None:
        self._spec, self._console = spec, plain_console()
        self._total, self._last_line = spec.setup.train.total_steps, time.monotonic()
        self._return = ""
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=self._total)
        self._bar.start()

    def log(self, scalars: Mapping[str, float], environment_steps: int) -> None:
        if "Throughput/steps_per_second" not in scalars:
            return
        if "Episode/return" in scalars:
            self._return = f"  return {scalars['Episode/return']:.4g}"
        text = f"{scalars['Throughput/steps_per_second']:,.0f} steps/s{self._return}"
        completed = min(environment_steps, self._total)
        self._bar.update(self._task, completed=completed, description=text)
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(f"{environment_steps:,}/{self._total:,} steps  {text}")

    def log_evaluation(
        self, scores: Mapping[str, float], environment_steps: int, wall_seconds: float
    ) -> None:
        shown = (name for name in scores if name not in ("mean_length", "episodes"))
        figures = "  ".join(f"{name} {as_text(scores[name])}" for name in shown)
        self.say(f"Evaluation at {environment_steps:,} steps, {wall_seconds:.0f} s: {figures}")

    def say(self, message: str) -> None:
        self._console.print(message)

    def finish(self, summary: Mapping[str, Any]) -> None:
        self.close()
        self.say(
            f"Stopped by {summary['stopped_by']} after {summary['environment_steps']:,} steps, "
            f"{summary['updates']:,} updates and {summary['wall_seconds']:.0f} s."
        )
        if summary.get("table"):
            self._show_review(summary)
        elif summary["untrained"] and summary["trained"]:
            self._show_before_and_after(summary)
        if divergence := summary.get("training_divergence"):
            sources = ", ".join(divergence["in"])
            self.say(f"In training, {divergence['rate']:.1%} of episodes diverged, in {sources}.")
        finished = summary["stopped_by"] == "train.total_steps"
        command = "unilab-eval" if finished else "unilab-train --resume"
        self.say(f"Next: {command} {shlex.quote(str(self._spec.folder))}")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _show_review(self, summary: Mapping[str, Any]) -> None:
        self._console.print(
            review_table(summary["table"], self._spec.setup.task.selection_rule().shown)
        )
        if summary["kept_at"]:
            self.say(f"The run keeps the policy of step {summary['kept_at']:,}.")
        else:
            self.say("No trained policy was better than the untrained one, which the run keeps.")

    def _show_before_and_after(self, summary: Mapping[str, Any]) -> None:
        when = ("environment_steps", "wall_seconds")
        columns = {
            title: {name: value for name, value in summary[title].items() if name not in when}
            for title in ("untrained", "trained")
        }
        self._console.print(score_table(columns))
