"""Stock terms."""

from unilab_core.mdp.actions import JointEffortAction, JointPositionAction, JointVelocityAction
from unilab_core.mdp.rewards import terminated

__all__ = ["JointEffortAction", "JointPositionAction", "JointVelocityAction", "terminated"]
