"""A policy as an ONNX model."""

import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core.hookspecs import Policy
from unilab_rl.networks import state_size_of
from unilab_rl.runs.policies import NetworkPolicy


class _Traced(nn.Module):
    """Any function of the `actor` group that is made of torch's operations."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: Tensor) -> Tensor:
        return self.policy({"actor": obs})


def as_onnx(policy: Policy, observation_size: int) -> bytes:
    network = policy.network if isinstance(policy, NetworkPolicy) else _Traced(policy)
    inputs = {"obs": torch.zeros(2, observation_size)}
    if state_size := state_size_of(network):
        inputs["state"] = torch.zeros(2, state_size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["action", "next_state"] if state_size else ["action"],
            # The state's batch is found to be the observation's, and takes its name.
            dynamic_shapes=[{0: "batch"}, {0: torch.export.Dim.DYNAMIC}][: len(inputs)],
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _remove_notes(model)
    return model.SerializeToString()


def _remove_notes(message: Any) -> None:
    """torch notes where each node came from, with the paths of this machine's sources."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(part)
