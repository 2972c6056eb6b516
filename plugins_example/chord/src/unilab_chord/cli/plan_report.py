"""What `unilab-chord plan` does and says."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from unilab_chord.config import ChordCfg
from unilab_chord.limits import SOLVED_SUCCESS, solved_mppe_cm
from unilab_chord.planning.cache import find_plan
from unilab_chord.recordings.selection import Selection
from unilab_chord.verdicts import REVIEW
from unilab_core import Setup, UserError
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
    # The replay comes first: it is quick, and shows a mistake in any key before the search.
    replay = evaluate_zero(_TASK, merge([chosen, {"task.plan": False}]))
    selection, start = Selection.of(setup.task), time.monotonic()
    plan = find_plan(selection, setup.env)
    search_seconds = time.monotonic() - start
    scores = evaluate_zero(_TASK, chosen)
    return {
        "replay": replay,
        "plan": scores,
        "search_seconds": search_seconds,
        "shortfall": None if scores["solved"] else plan.shortfall or _missed(scores),
    }


def report_lines(report: Mapping[str, Any]) -> Iterator[str]:
    yield f"{'':<14}{'replay':>8}{'plan':>8}"
    for name in REVIEW.shown:
        cells = (_cell(report[column][name]) for column in ("replay", "plan"))
        yield f"{name:<14}" + "".join(f"{cell:>8}" for cell in cells)
    if report["shortfall"]:
        yield f"No plan holds, so training would start from the best. {report['shortfall']}"


def _cell(value: float) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:.2f}"


def _missed(scores: Mapping[str, float]) -> str:
    return (
        f"It held in the search's worlds, but solving needs a success of {SOLVED_SUCCESS} and an "
        f"MPPE of {solved_mppe_cm(scores['still_mppe_cm']):.2f} cm in these. `unilab-eval --task "
        f"{_TASK} --policy zero --plot FILE`, with the same keys, shows the frames."
    )
