"""What a real robot could give a policy: its joints' positions, its own actions, and a tracker.

Each is set against the plan's tables, which the robot has too.
"""

from collections.abc import Callable

from torch import Tensor

from unilab_chord.mdp import grasp_view
from unilab_chord.mdp.departures import off_the_recording, wrist_off_the_plan
from unilab_chord.mdp.following import OffsetAction
from unilab_chord.mdp.observations import finger_goal, last_action
from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.mdp.tracker import Tracker
from unilab_core import TermContext


def tracked_error(
    runtime: TermContext, parts: Parts, playback: Playback, tracker: Tracker
) -> Tensor:
    return off_the_recording(parts, playback, tracker)


def wrist_error(runtime: TermContext, parts: Parts, playback: Playback) -> Tensor:
    """The palm's pose follows from the wrist's or the arm's joints alone."""
    return wrist_off_the_plan(parts, playback)


def offset(runtime: TermContext, residual: OffsetAction) -> Tensor:
    """What its own actions have added up to."""
    return residual.offset


def tracked_sizes(
    runtime: TermContext, parts: Parts, playback: Playback, tracker: Tracker
) -> Tensor:
    return grasp_view.sizes(off_the_recording(parts, playback, tracker))


TERMS: dict[str, tuple[Callable[..., Tensor], ...]] = {
    "joints": (
        tracked_error,
        wrist_error,
        finger_goal,
        last_action,
        offset,
        grasp_view.planned_grasp,
    ),
    "grasp": (
        tracked_sizes,
        grasp_view.wrist_sag,
        grasp_view.finger_give,
        grasp_view.correction,
        last_action,
        grasp_view.planned_grasp,
    ),
}
"""For each `task.interface`."""
