"""Observation terms. `_b` is the frame of the entity's free root."""

from torch import Tensor

from unilab_core.managers import Command, measured
from unilab_core.managers.context import TermContext
from unilab_core.sim import Entity, Joints, Names


@measured("joint", "rad or m", from_default=True)
def joint_pos(
    runtime: TermContext, entity: Entity | str, joints: Joints | Names = None, biased: bool = True
) -> Tensor:
    """Distance from the default position in rad or m, (num_envs, joints).

    It includes the encoders' bias. With `biased=False`, as for a critic, it is the true distance.
    """
    chosen = runtime.scene[entity].joints(joints)
    return (chosen.to_encoder(chosen.pos) if biased else chosen.pos) - chosen.default_pos


@measured("joint", "rad/s or m/s")
def joint_vel(runtime: TermContext, entity: Entity | str, joints: Joints | Names = None) -> Tensor:
    """rad/s or m/s, (num_envs, joints)."""
    return runtime.scene[entity].joints(joints).vel


@measured("world", "m")
def root_height(runtime: TermContext, entity: Entity | str) -> Tensor:
    """Metres above z = 0, (num_envs,)."""
    return runtime.scene[entity].root.pos_w[:, 2]


@measured("root", "m/s")
def root_lin_vel_b(runtime: TermContext, entity: Entity | str) -> Tensor:
    """m/s, (num_envs, 3)."""
    return runtime.scene[entity].root.lin_vel_b


@measured("root", "rad/s")
def root_ang_vel_b(runtime: TermContext, entity: Entity | str) -> Tensor:
    """rad/s, (num_envs, 3)."""
    return runtime.scene[entity].root.ang_vel_b


@measured("root", "1")
def gravity_b(runtime: TermContext, entity: Entity | str) -> Tensor:
    """The unit vector along the env's gravity, (num_envs, 3)."""
    return runtime.scene[entity].root.gravity_b


@measured(units="1")
def last_action(runtime: TermContext) -> Tensor:
    """The action just applied, or zero after a reset, (num_envs, action_size)."""
    return runtime.actions.current


def command(runtime: TermContext, name: Command | str) -> Tensor:
    """The `value` of the named command."""
    return runtime.commands[name].value
