"""Turns floating wrists by a torque at each substep, as the published task does."""

from torch import Tensor

from unilab_chord.control.wrists import FloatingWrists
from unilab_chord.mdp.parts import Parts
from unilab_core import TermContext
from unilab_core.managers import FeedbackAction


class WristTorque(FeedbackAction):
    """Takes no part of the policy's action. It also serves a backend that cannot move springs."""

    size = 0
    reads_only_coordinates = True

    def __init__(self, runtime: TermContext) -> None:
        wrists = runtime.command(None, Parts).wrists
        assert isinstance(wrists, FloatingWrists)
        self._wrists = wrists

    def apply(self, action: Tensor) -> None:
        """The policy's own action has set the targets."""

    def before_substep(self) -> None:
        self._wrists.apply_torque()
