"""Adam, as one call of torch's fused kernel.

`torch.optim.Adam` runs the same kernel, but imports torch's compiler, which takes a second or two,
and spends longer in Python than a small network's step takes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_STATE = ("step", "exp_avg", "exp_avg_sq")


class Adam:
    """Steps each parameter along its `grad`. It has what `torch.amp.GradScaler` asks of one."""

    _step_supports_amp_scaling = True

    def __init__(self, groups: Sequence[Sequence[Tensor]], rates: Sequence[float | Tensor]) -> None:
        """A rate that is a tensor is read afresh at each step, even by a CUDA graph."""
        self.param_groups: list[dict[str, Any]] = [
            {
                "params": list(group),
                "lr": rate,
                "step": [torch.zeros((), device=parameter.device) for parameter in group],
                "exp_avg": [torch.zeros_like(parameter) for parameter in group],
                "exp_avg_sq": [torch.zeros_like(parameter) for parameter in group],
            }
            for group, rate in zip(groups, rates, strict=True)
        ]
        self._has_stepped = False

    @torch.no_grad()
    def step(self) -> None:
        # A scaler sets these two for the length of its call. A step that overflowed is skipped.
        scale, overflowed = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        self._has_stepped = True
        for group in self.param_groups:
            if not (parameters := group["params"]):
                continue
            adam(
                parameters,
                [parameter.grad for parameter in parameters],
                group["exp_avg"],
                group["exp_avg_sq"],
                [],
                group["step"],
                fused=True,
                grad_scale=scale,
                found_inf=overflowed,
                lr=group["lr"],
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def moments(self) -> dict[int, dict[str, Tensor]]:
        """By parameter, as the `state` of `torch.optim.Adam`, and so empty before any step."""
        return dict(enumerate(self._states())) if self._has_stepped else {}

    def load_moments(self, moments: Mapping[int, Mapping[str, Tensor]]) -> None:
        self._has_stepped = bool(moments)
        for index, state in enumerate(self._states()):
            for name, tensor in state.items():
                if moments:
                    tensor.copy_(moments[index][name])
                else:
                    tensor.zero_()

    def _states(self) -> list[dict[str, Tensor]]:
        return [
            {name: group[name][index] for name in _STATE}
            for group in self.param_groups
            for index in range(len(group["params"]))
        ]
