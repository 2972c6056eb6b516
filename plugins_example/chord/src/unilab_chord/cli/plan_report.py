"""`unilab-chord plan` for one clip: it plans, and scores the plan beside the open-loop baseline."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any

from unilab_chord.config import SELECTION_RULE, ChordCfg
from unilab_chord.control.criteria import SOLVED_PENETRATION, SOLVED_SUCCESS, solved_mppe_cm
from unilab_chord.control.limits import describe_hardware
from unilab_chord.control.plan import Plan
from unilab_chord.planning.cache import find_plan
from unilab_chord.recordings.clips import ReferenceClip
from unilab_core import Setup, UserError
from unilab_core.config import merge
from unilab_core.tasks import configure
from unilab_rl import evaluate_zero

_TASK = "chord_bimanual"


def configure_task(reference: str, overrides: Sequence[str]) -> ChordCfg:
    """Return the task's settings for a reference and the command's `KEY=VALUE` arguments."""
    return configure_setup(merge([{"task.reference": reference}, overrides])).task


def configure_setup(chosen: Mapping[str, Any]) -> Setup[Any]:
    """Return the task's setup from merged arguments, leaving out the trainer's sections."""
    own = {name: values for name, values in chosen.items() if name in Setup.model_fields}
    setup = configure(Setup, _TASK, overrides=own)
    if setup.task.references is not None:
        raise UserError("task.references is for training. Here, name the folder as REFERENCE.")
    return setup


def plan_and_score(reference: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the command's report. The task itself scores the plan, in envs of its own."""
    chosen = merge([{"task.reference": reference}, overrides])
    if not (setup := configure_setup(chosen)).task.plan:
        raise UserError("task.plan=false leaves nothing to plan.")
    run_planner = partial(_timed_plan, ReferenceClip.load(setup.task), setup.env.threads)
    score_open_loop = partial(evaluate_zero, _TASK, merge([chosen, {"task.plan": False}]))
    # The baseline never waits for the planner, since it reveals a mistake in any key.
    if setup.env.backend == "mujoco" and setup.env.threads != 1:
        open_loop, (plan, seconds) = _run_concurrently(score_open_loop, run_planner)
    else:
        open_loop, (plan, seconds) = score_open_loop(), run_planner(lambda: False)
    scores = evaluate_zero(_TASK, chosen)
    return {
        "replay": open_loop,
        "plan": scores,
        "search_seconds": seconds,
        "shortfall": None if scores["solved"] else plan.failure_reason or _explain_unsolved(scores),
    }


def _timed_plan(
    clip: ReferenceClip, threads: int, is_cancelled: Callable[[], bool]
) -> tuple[Plan, float]:
    start = time.monotonic()
    return find_plan(clip, threads, is_cancelled), time.monotonic() - start


def _run_concurrently(
    score_open_loop: Callable[[], dict[str, Any]],
    run_planner: Callable[[Callable[[], bool]], tuple[Plan, float]],
) -> tuple[dict[str, Any], tuple[Plan, float]]:
    """Run both, since each leaves cores idle. Planning ends on an error or on Ctrl-C."""
    finished = Event()
    with ThreadPoolExecutor(1) as executor:
        try:
            planning = executor.submit(run_planner, finished.is_set)
            return score_open_loop(), planning.result()
        finally:
            finished.set()


def report_lines(report: Mapping[str, Any]) -> Iterator[str]:
    yield f"{'':<16}{'replay':>8}{'plan':>8}"
    for name in SELECTION_RULE.shown:
        cells = (_cell(report[column][name]) for column in ("replay", "plan"))
        yield f"{name:<16}" + "".join(f"{cell:>8}" for cell in cells)
    yield ""
    yield from describe_hardware(report["plan"])
    if report["shortfall"]:
        yield f"No plan holds, so training would start from the best. {report['shortfall']}"


def _cell(value: float) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:.2f}"


def _explain_unsolved(scores: Mapping[str, float]) -> str:
    if (within := scores.get("within_limits_rate", 1)) < SOLVED_SUCCESS:
        return f"It keeps within the robot's limits in only {within:.0%} of these envs."
    return (
        f"It held in the planner's envs, but solving needs a success of {SOLVED_SUCCESS}, an MPPE "
        f"of {solved_mppe_cm(scores['still_mppe_cm']):.2f} cm and a penetration of "
        f"{1000 * SOLVED_PENETRATION:g} mm in these. `unilab-eval --task {_TASK} --policy zero "
        "--plot FILE`, with the same keys, shows the frames."
    )
