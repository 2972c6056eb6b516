"""Chooses where a search's rollouts run, and how much a generation does there."""

import mujoco

from unilab_chord.planning.crew import Crew
from unilab_chord.planning.problem import Problem
from unilab_chord.planning.rollouts import Engine
from unilab_chord.planning.scene_engine import SceneEngine
from unilab_chord.planning.search import FEW_WORLDS, Pace, is_searched
from unilab_chord.planning.venue import NATIVE, Venue
from unilab_chord.planning.worlds import CALM
from unilab_core.cores import usable_cores
from unilab_core.terminal import notify_once

_MOST_WORLDS, _MOST_TABLE_ROWS = 2048, 1_000_000
"""Newton takes about 2 MB a world, and the host about 1 kB for each world, frame and hand."""
_MIDDLE_RUNG = 10


def start_engine(problem: Problem, model: mujoco.MjModel, venue: Venue) -> tuple[Engine, Pace]:
    """`model` is the native planner's."""
    if venue.notice:
        notify_once(venue.notice)
    if venue.backend != NATIVE and is_searched(problem):
        worlds = min(_MOST_WORLDS, _MOST_TABLE_ROWS // len(problem.frames))
        notify_once(f"The search runs on {venue.backend}, in {worlds:,} worlds.")
        return SceneEngine(problem, venue.backend, worlds), pace_for(worlds)
    return Crew(problem, model, venue.threads or usable_cores()), FEW_WORLDS


def pace_for(worlds: int) -> Pace:
    """For an engine in which a generation takes as long in all its `worlds` as in one.

    Half of them take newcomers to the middle rung, and half take the best on to the last. The
    budget lasts for about as many generations as it does on a CPU.
    """
    newcomers = max(worlds // 2 // _MIDDLE_RUNG, 1)
    finalists = max(worlds // 2 // (len(CALM) - _MIDDLE_RUNG), 1)
    rungs = (1, _MIDDLE_RUNG, len(CALM))
    return Pace(newcomers, rungs, (newcomers, finalists), FEW_WORLDS.newcomers / newcomers / 2)
