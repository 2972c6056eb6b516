"""Terms that read a model's own sensors, and its joints' efforts."""

from torch import Tensor

from unilab_core.managers import measured
from unilab_core.managers.context import TermContext
from unilab_core.sim import Entity, Joints, Names, Sensors


def sensor(runtime: TermContext, entity: Entity | str, sensors: Sensors | Names = None) -> Tensor:
    """The readings of the model's own sensors, one after another, (num_envs, their total size)."""
    return runtime.scene[entity].sensors(sensors).values


@measured("joint", "N·m or N")
def joint_effort(
    runtime: TermContext, entity: Entity | str, joints: Joints | Names = None
) -> Tensor:
    """What actuators and `set_effort` applied in the last substep, N·m or N, (num_envs, joints)."""
    return runtime.scene[entity].joints(joints).effort


def effort_size(
    runtime: TermContext, entity: Entity | str, joints: Joints | Names = None
) -> Tensor:
    """A cost: the summed squares of the joints' efforts, (num_envs,)."""
    return joint_effort(runtime, entity, joints).square().sum(1)
