"""What a policy's network may say of itself."""

from torch import nn


class PolicyNetwork(nn.Module):
    """The base of a policy that reads another group than `actor`, or that has a memory.

    With a memory, `forward(obs, state)` gives `(action, state)`. The state is (batch, state_size),
    and zero as an episode starts. Without one, `forward(obs)` gives the action.
    """

    group: str = "actor"
    """The observation group that it reads."""
    state_size: int = 0
    """How many values it carries from one step to the next, for each world."""


def group_of(network: nn.Module) -> str:
    return network.group if isinstance(network, PolicyNetwork) else "actor"


def state_size_of(network: nn.Module) -> int:
    return network.state_size if isinstance(network, PolicyNetwork) else 0
