"""The optimizers and schedules of the built-in algorithms."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from unilab_core import UserError
from unilab_core.hookspecs import ParamGroup
from unilab_rl.algorithms.soap import Eigenbasis
from unilab_rl.contracts import Ranks

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class Adam:
    """Adam as one call of torch's fused kernel, with the interface that `GradScaler` needs.

    `torch.optim.Adam` runs the same kernel, but takes a second or two to import torch's compiler,
    and spends longer in Python than a small network's whole step takes.
    """

    _step_supports_amp_scaling = True

    def __init__(self, groups: Sequence[Sequence[Tensor]], rates: Sequence[float | Tensor]) -> None:
        """A learning rate that is a tensor is read at each step, even inside a CUDA graph."""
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
        # `GradScaler` sets these two attributes during its call, and deletes them after it.
        scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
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
                found_inf=found_inf,
                lr=group["lr"],
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def moments(self) -> dict[int, dict[str, Tensor]]:
        """Return each parameter's state as `torch.optim.Adam` does: empty before the first step."""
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
            {name: group[name][index] for name in _ADAM_STATE}
            for group in self.param_groups
            for index in range(len(group["params"]))
        ]


class ClippedAdam:
    """Adam with gradient-norm clipping, and a learning rate that is a tensor on the device.

    Each network's gradient is clipped by itself, so that one network's errors do not slow another.
    """

    def __init__(
        self,
        networks: Iterable[Iterable[Tensor]],
        learning_rate: float,
        max_gradient_norm: float,
        ranks: Ranks,
    ) -> None:
        self._networks = [list(parameters) for parameters in networks]
        self._parameters = [parameter for network in self._networks for parameter in network]
        self._max_gradient_norm, self._ranks = max_gradient_norm, ranks
        self.learning_rate = torch.tensor(learning_rate, device=self._parameters[0].device)
        self._adam = Adam([self._parameters], [self.learning_rate])

    def backward(self, loss: Tensor, also_average: Sequence[Tensor] = ()) -> None:
        """Compute the gradients, and average them over the ranks together with `also_average`."""
        gradients = torch.autograd.grad(loss, self._parameters)
        self._ranks.average([*gradients, *also_average])
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()

    def step(self) -> None:
        for network in self._networks:
            torch.nn.utils.clip_grad_norm_(network, self._max_gradient_norm, foreach=True)
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self._adam.moments(), "rate": self.learning_rate}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_moments(state["moments"])
        self.learning_rate.copy_(state["rate"])


def checked_groups(network: nn.Module, groups: Sequence[ParamGroup]) -> list[ParamGroup]:
    """Return a plugin's groups, after checking that each trainable parameter is in exactly one."""
    groups = [ParamGroup(g.name, list(g.parameters), g.lr_multiplier) for g in groups]
    for name, count in Counter(group.name for group in groups).items():
        if count > 1:
            raise UserError(f"Two parameter groups are named {name!r}.")
    memberships: dict[int, list[str]] = {id(parameter): [] for parameter in network.parameters()}
    for group in groups:
        if not 0 <= group.lr_multiplier < math.inf:
            raise UserError(f"Group {group.name!r} needs a finite, non-negative lr_multiplier.")
        for parameter in group.parameters:
            if id(parameter) not in memberships:
                raise UserError(f"Group {group.name!r} holds a tensor that is not the actor's.")
            memberships[id(parameter)].append(group.name)
    for name, parameter in network.named_parameters():
        found = memberships[id(parameter)]
        if parameter.requires_grad and len(found) != 1:
            where = f"groups {' and '.join(found)}" if found else "no group"
            raise UserError(f"The actor's parameter {name} is in {where}; it must be in one.")
    return groups


class GroupedAdam:
    """Adam over named parameter groups, whose gradients are views of one preallocated buffer.

    With `soap`, it steps each matrix in that matrix's `Eigenbasis`.
    """

    def __init__(self, groups: Sequence[ParamGroup], ranks: Ranks, soap: bool = False) -> None:
        self._groups, self._ranks = groups, ranks
        trainable = [[p for p in group.parameters if p.requires_grad] for group in groups]
        self.parameters: list[Tensor] = [parameter for group in trainable for parameter in group]
        sizes, device = [p.numel() for p in self.parameters], self.parameters[0].device
        self._flat_gradient = torch.zeros(sum(sizes), device=device)
        parts = zip(self.parameters, self._flat_gradient.split(sizes), strict=True)
        self._gradients = [part.view_as(parameter) for parameter, part in parts]
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        # A CUDA graph would freeze a rate that is a number, but reads a tensor afresh.
        rates = [torch.zeros((), device=device) if device.type == "cuda" else 0.0 for _ in groups]
        self._bases = {
            index: Eigenbasis(parameter, self._gradients[index])
            for index, parameter in enumerate(self.parameters)
            if soap and Eigenbasis.suits(parameter)
        }
        changes = {self.parameters[index]: basis.change for index, basis in self._bases.items()}
        self._adam = Adam([[changes.get(p, p) for p in group] for group in trainable], rates)

    def set_learning_rate(self, base: float) -> None:
        """Set each group's learning rate to `base` times the group's multiplier."""
        self.learning_rates = {group.name: base * group.lr_multiplier for group in self._groups}
        for group, rate in zip(self._adam.param_groups, self.learning_rates.values(), strict=True):
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def minimize(self, loss: Tensor, scaler: torch.amp.GradScaler) -> None:
        """Take one step on `loss`. Only this optimizer's parameters get gradients."""
        self._flat_gradient.zero_()
        # Autograd returns None for an unused parameter, and for one whose layer writes its `grad`.
        found = torch.autograd.grad(scaler.scale(loss), self.parameters, allow_unused=True)
        used = [index for index, gradient in enumerate(found) if gradient is not None]
        if used:
            torch._foreach_add_([self._gradients[i] for i in used], [found[i] for i in used])
        self._ranks.average([self._flat_gradient])
        for basis in self._bases.values():
            basis.rotate_gradient()
        scaler.step(cast("torch.optim.Optimizer", self._adam))
        scaler.update()
        for basis in self._bases.values():
            basis.apply_change()

    def adapt_bases(self, step: int) -> None:
        """Follow `minimize` number `step`. This is apart since a CUDA graph cannot capture it."""
        moments = self._adam.moments() if self._bases else {}
        for index, basis in self._bases.items():
            basis.adapt(step, moments[index])

    def state_dict(self) -> dict[str, Any]:
        bases = {index: basis.tensors() for index, basis in self._bases.items()}
        return {"state": self._adam.moments(), **({"bases": bases} if bases else {})}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_moments(state["state"])
        for index, basis in self._bases.items():
            for tensor, saved in zip(basis.tensors(), state["bases"][index], strict=True):
                tensor.copy_(saved)


def cosine_decay(progress: float, final_ratio: float) -> float:
    """Return a learning-rate factor, which falls from 1 to `final_ratio` at a `progress` of 1."""
    cosine = (1 + math.cos(math.pi * min(progress, 1))) / 2
    return final_ratio + (1 - final_ratio) * cosine


def updates_due(updates_per_step: float, iteration: int) -> int:
    """Return the number of updates in this iteration. A fractional rate carries over."""
    return int(updates_per_step * iteration) - int(updates_per_step * (iteration - 1))
