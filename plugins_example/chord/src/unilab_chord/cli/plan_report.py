"""What `unilab-chord plan` does and says."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any

from unilab_chord.config import ChordCfg
from unilab_chord.control.plan import Plan
from unilab_chord.limits import SOLVED_PENETRATION, SOLVED_SUCCESS, solved_mppe_cm
from unilab_chord.planning.cache import Abandon, find_plan
from unilab_chord.recordings.selection import Selection
from unilab_chord.verdicts import REVIEW
from unilab_core import EnvCfg, Setup, UserError
from unilab_core.config import merge
from unilab_core.tasks import configure
from unilab_rl import evaluate_zero

_TASK = "chord_bimanual"


def settings_for(reference: str, overrides: Sequence[str]) -> ChordCfg:
    return _setup(merge([{"task.reference": reference}, overrides])).task


def _setup(chosen: Mapping[str, Any]) -> Setup[Any]:
    own = {name: values for name, values in chosen.items() if name in Setup.model_fields}
    setup = configure(Setup, _TASK, overrides=own)
    if setup.task.references is not None:
        raise UserError("task.references is for training. Here, name the folder as REFERENCE.")
    return setup


def plan_and_score(reference: str, overrides: Sequence[str]) -> dict[str, Any]:
    """The plan is scored by the task itself, in worlds that its search never met."""
    chosen = merge([{"task.reference": reference}, overrides])
    if not (setup := _setup(chosen)).task.plan:
        raise UserError("task.plan=false leaves nothing to plan.")
    search = partial(_timed_search, Selection.of(setup.task), setup.env)
    replaying = partial(evaluate_zero, _TASK, merge([chosen, {"task.plan": False}]))
    # The replay never waits for the search, since it shows a mistake in any key.
    if setup.env.backend == "mujoco" and setup.env.threads != 1:
        replay, (plan, search_seconds) = _side_by_side(replaying, search)
    else:
        replay, (plan, search_seconds) = replaying(), search(lambda: False)
    scores = evaluate_zero(_TASK, chosen)
    return {
        "replay": replay,
        "plan": scores,
        "search_seconds": search_seconds,
        "shortfall": None if scores["solved"] else plan.shortfall or _missed(scores),
    }


def _timed_search(selection: Selection, env: EnvCfg, abandon: Abandon) -> tuple[Plan, float]:
    start = time.monotonic()
    return find_plan(selection, env, abandon), time.monotonic() - start


def _side_by_side(
    replaying: Callable[[], dict[str, Any]], search: Callable[[Abandon], tuple[Plan, float]]
) -> tuple[dict[str, Any], tuple[Plan, float]]:
    """Each leaves a core idle at times. The search ends if the replay fails, or on Ctrl-C."""
    over = Event()
    with ThreadPoolExecutor(1) as beside:
        try:
            searching = beside.submit(search, over.is_set)
            return replaying(), searching.result()
        finally:
            over.set()


def report_lines(report: Mapping[str, Any]) -> Iterator[str]:
    yield f"{'':<16}{'replay':>8}{'plan':>8}"
    for name in REVIEW.shown:
        cells = (_cell(report[column][name]) for column in ("replay", "plan"))
        yield f"{name:<16}" + "".join(f"{cell:>8}" for cell in cells)
    if report["shortfall"]:
        yield f"No plan holds, so training would start from the best. {report['shortfall']}"


def _cell(value: float) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:.2f}"


def _missed(scores: Mapping[str, float]) -> str:
    return (
        f"It held in the planner's envs, but solving needs a success of {SOLVED_SUCCESS}, an MPPE "
        f"of {solved_mppe_cm(scores['still_mppe_cm']):.2f} cm and a penetration of "
        f"{1000 * SOLVED_PENETRATION:g} mm in these. `unilab-eval --task {_TASK} --policy zero "
        "--plot FILE`, with the same keys, shows the frames."
    )
