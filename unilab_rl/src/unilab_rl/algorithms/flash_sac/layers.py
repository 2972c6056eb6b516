"""FlashSAC's layers, whose weights are projected back to a fixed norm after each optimizer step.

Each layer holds an ensemble of `members` independent copies. Hidden activations are
(members, features, batch), so a linear map is one batched product and batch norm is one call.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

_MOMENTUM = 0.01
_BATCH_NORM_EPS = 1e-5


class ProjectedLayer(nn.Module):
    """A layer whose weights return to a fixed norm after every optimizer step."""

    def project(self) -> None:
        raise NotImplementedError


@torch.no_grad()
def project_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, ProjectedLayer):
            layer.project()


def accumulate_gradients_in_place(network: nn.Module) -> None:
    """Make the network's blocks add to their matrices' existing `grad`, which saves a copy."""
    for layer in network.modules():
        if isinstance(layer, ResidualBlock):
            layer.accumulates_in_place = True


class UnitLinear(ProjectedLayer):
    """A linear map without bias, whose matrix has rows of unit length."""

    def __init__(self, inputs: int, outputs: int, members: int = 1) -> None:
        super().__init__()
        matrices = [nn.init.orthogonal_(torch.empty(outputs, inputs)) for _ in range(members)]
        self.weight = nn.Parameter(torch.stack(matrices))

    def forward(self, features: Tensor) -> Tensor:
        """Map (members, inputs, batch) to (members, outputs, batch)."""
        return torch.bmm(self.weight, features)

    def project(self) -> None:
        """Rescale each row to unit length. The learner calls this after every optimizer step."""
        self.weight.div_(
            torch.linalg.vector_norm(self.weight, dim=-1, keepdim=True).clamp_min(1e-8)
        )


class Head(UnitLinear):
    """A `UnitLinear` with a bias, which is not projected."""

    def __init__(self, inputs: int, outputs: int, members: int = 1) -> None:
        super().__init__(inputs, outputs, members)
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, features: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.unsqueeze(-1), self.weight, features)


class BatchNorm(ProjectedLayer):
    """Batch normalisation, whose gain and shift together have the norm √features."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, features: int, members: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(members, features))
        self.shift = nn.Parameter(torch.zeros(members, features))
        self.register_buffer("running_mean", torch.zeros(members, features))
        self.register_buffer("running_var", torch.ones(members, features))

    def with_relu(self, features: Tensor) -> Tensor:
        """Return ReLU(BN(features)). It may overwrite `features`, (members, features, batch)."""
        is_cpu_fp32 = features.device.type == "cpu" and features.dtype == torch.float32
        if self.training and is_cpu_fp32 and not torch.compiler.is_compiling():
            statistics = self.running_mean, self.running_var
            return _batch_norm_relu(features, self.gain, self.shift, *statistics)
        normalized = functional.batch_norm(
            features.reshape(1, self.gain.numel(), -1),
            self.running_mean.view(-1),
            self.running_var.view(-1),
            self.gain.view(-1),
            self.shift.view(-1),
            self.training,
            _MOMENTUM,
            _BATCH_NORM_EPS,
        )
        # The view comes last, since autograd copies the whole gradient of a view changed in place.
        return normalized.relu_().view_as(features)

    def project(self) -> None:
        squared = (self.gain.square() + self.shift.square()).sum(-1, keepdim=True)
        scale = math.sqrt(self.gain.shape[-1]) * torch.rsqrt(squared + 1e-8)
        self.gain.mul_(scale)
        self.shift.mul_(scale)


class RmsNorm(ProjectedLayer):
    """RMS normalisation, whose gain has the norm √features."""

    def __init__(self, features: int, members: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(members, features))

    def forward(self, features: Tensor) -> Tensor:
        features = features.float()
        mean_square = (features * features).mean(1, keepdim=True)
        return features * torch.rsqrt(mean_square + 1e-6) * self.gain.unsqueeze(-1)

    def project(self) -> None:
        squared = self.gain.square().sum(-1, keepdim=True)
        self.gain.mul_(math.sqrt(self.gain.shape[-1]) * torch.rsqrt(squared + 1e-8))


class ResidualBlock(nn.Module):
    """The inverted residual block h + ReLU(BN(W₂·ReLU(BN(W₁·h)))), four times as wide inside."""

    def __init__(self, width: int, members: int) -> None:
        super().__init__()
        self.expand = UnitLinear(width, 4 * width, members)
        self.expand_norm = BatchNorm(4 * width, members)
        self.contract = UnitLinear(4 * width, width, members)
        self.contract_norm = BatchNorm(width, members)
        self.accumulates_in_place = False

    def forward(self, features: Tensor) -> Tensor:
        wide = self.expand_norm.with_relu(self._linear(self.expand, features))
        return features + self.contract_norm.with_relu(self._linear(self.contract, wide))

    def _linear(self, layer: UnitLinear, features: Tensor) -> Tensor:
        in_place = self.training and self.accumulates_in_place and layer.weight.requires_grad
        if in_place and not torch.compiler.is_compiling():
            return _linear_with_in_place_grad(layer.weight, features)
        return layer(features)


class Trunk(nn.Module):
    """FlashSAC's backbone: input batch norm, a linear embedding, residual blocks and RMS norm.

    Follow it with a `UnitLinear`.
    """

    def __init__(self, inputs: int, width: int, blocks: int, members: int = 1) -> None:
        super().__init__()
        self.input_norm = BatchNorm(inputs, members)
        self.embed = UnitLinear(inputs, width, members)
        self.blocks = nn.Sequential(*(ResidualBlock(width, members) for _ in range(blocks)))
        self.output_norm = RmsNorm(width, members)

    def forward(self, inputs: Tensor, rows: slice = slice(None)) -> Tensor:
        """Map (batch, inputs) to (members, width, rows). All rows count in the batch statistics."""
        return self.output_norm(self.blocks(self._embed(inputs))[..., rows])

    def _embed(self, inputs: Tensor) -> Tensor:
        """Return embed(input_norm(inputs)), with the norm's scale and shift folded into the matrix.

        The input is by far the widest activation. Folding lets the members share it, and spares
        the backward pass a product of its size.
        """
        norm, weight = self.input_norm, self.embed.weight
        if self.training:
            mean = inputs.mean(0)
            centered = inputs - mean
            variance = (centered * centered).mean(0)
            with torch.no_grad():
                norm.running_mean.lerp_(mean, _MOMENTUM)
                norm.running_var.lerp_(variance * len(inputs) / (len(inputs) - 1), _MOMENTUM)
        else:
            mean, variance = norm.running_mean[0], norm.running_var
            centered = inputs - mean
        scale = norm.gain * torch.rsqrt(variance + _BATCH_NORM_EPS)
        shift = norm.shift if self.training else norm.shift + scale * (mean - norm.running_mean)
        matrix = (weight * scale.unsqueeze(1)).flatten(0, 1)
        bias = (weight * shift.unsqueeze(1)).sum(-1).view(-1, 1)
        return torch.addmm(bias, matrix, centered.T).unflatten(0, weight.shape[:2])


class _LinearWithInPlaceGrad(torch.autograd.Function):
    """`bmm(weight, features)`. The backward product adds straight into `weight.grad`.

    Autograd is told of no gradient for `weight`, so none is allocated or copied.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, features: Tensor) -> Tensor:
        ctx.save_for_backward(weight, features)
        return torch.bmm(weight, features)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        weight, features = ctx.saved_tensors
        if gradient.dtype == weight.dtype:
            weight.grad.baddbmm_(gradient, features.mT)
        else:  # under autocast, where the product is in half precision and the buffer is not
            weight.grad.add_(torch.bmm(gradient, features.mT.to(gradient.dtype)))
        return None, torch.bmm(weight.mT.to(gradient.dtype), gradient)


class _BatchNormRelu(torch.autograd.Function):
    """ReLU of a train-mode batch norm of (members, features, batch), which it centres in place.

    The other arguments are (members, features). On a CPU, torch's own batch norm sums float32
    statistics one value at a time, where these reductions are vectorised.
    """

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        gain: Tensor,
        shift: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
    ) -> Tensor:
        batch = features.shape[-1]
        mean = features.mean(-1)
        centered = features.sub_(mean.unsqueeze(-1))
        squares = torch.linalg.vector_norm(centered, dim=-1).square_()
        running_mean.lerp_(mean, _MOMENTUM)
        running_var.lerp_(squares / (batch - 1), _MOMENTUM)
        inverse_std = squares.div_(batch).add_(_BATCH_NORM_EPS).rsqrt_()
        scaled = centered * (gain * inverse_std).unsqueeze(-1)
        output = scaled.add_(shift.unsqueeze(-1)).relu_()
        ctx.save_for_backward(centered, output, gain, inverse_std)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        centered, output, gain, inverse_std = ctx.saved_tensors
        as_channels, inverse_std = (1, gain.numel(), -1), inverse_std.view(-1)
        grad_normalized = torch.ops.aten.threshold_backward(gradient, output, 0)
        grad_features, grad_gain, grad_shift = torch.ops.aten.native_batch_norm_backward(
            grad_normalized.reshape(as_channels),
            centered.view(as_channels),
            gain.view(-1),
            running_mean=None,
            running_var=None,
            save_mean=torch.zeros_like(inverse_std),
            save_invstd=inverse_std,
            train=True,
            eps=_BATCH_NORM_EPS,
            output_mask=[True, True, True],
        )
        grad_gain, grad_shift = grad_gain.view_as(gain), grad_shift.view_as(gain)
        return grad_features.view_as(centered), grad_gain, grad_shift, None, None


_linear_with_in_place_grad: Callable[[Tensor, Tensor], Tensor] = _LinearWithInPlaceGrad.apply
_batch_norm_relu: Callable[..., Tensor] = _BatchNormRelu.apply
