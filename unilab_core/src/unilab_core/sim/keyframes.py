"""The keyframes of an entity's model."""

from torch import Tensor

from unilab_core.sim.model.keys import Key
from unilab_core.sim.physics import Physics


class Keyframe:
    """One `<key>`, for its entity alone, moved by the entity's `pos` and `quat`.

    Position servos hold its pose if it states no `ctrl`, and so do the entity's `servos` always.
    """

    qpos: Tensor
    """The positions of all the entity's joints, laid out as in MuJoCo, (its nq,)."""
    qvel: Tensor
    """Their velocities, (its nv,)."""
    ctrl: Tensor
    """The inputs of all its actuators, (its nu,)."""
    joint_pos: Tensor
    """The positions of its hinges and slides in rad or m, as `Entity.joints()` orders them."""

    def __init__(self, physics: Physics, key: Key) -> None:
        self._physics = physics
        self._positions, self._dofs = physics.indices(key.positions), physics.indices(key.dofs)
        self._inputs = physics.indices(key.inputs)
        self.qpos, self.qvel = physics.floats(key.qpos), physics.floats(key.qvel)
        self.ctrl, self.joint_pos = physics.floats(key.ctrl), physics.floats(key.joint_pos)

    def write(self, mask: Tensor | None = None) -> None:
        """Give the entity these positions, velocities and inputs, in the masked worlds or all."""
        physics = self._physics
        physics.write(physics.coordinates.qpos, self._positions, self.qpos, mask)
        physics.write(physics.coordinates.qvel, self._dofs, self.qvel, mask)
        physics.write(physics.control.ctrl, self._inputs, self.ctrl, mask)
