"""FlashSAC's layers, each holding `members` independent copies.

Hidden activations are (members, features, batch). In that layout a linear map is one batched
product and batch norm is one call, with no copy between them.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from unilab_rl.algorithms.flash_sac.passes import (
    BATCH_NORM_EPS,
    MOMENTUM,
    product_into_grad,
    rectified_batch_norm,
)


class Projected(nn.Module):
    """A layer whose weights return to a fixed norm after every optimizer step."""

    def project(self) -> None:
        raise NotImplementedError


@torch.no_grad()
def project(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, Projected):
            layer.project()


def write_gradients_in_place(network: nn.Module) -> None:
    """From now on, its blocks' matrices add to a `grad` that exists, and autograd returns none."""
    for layer in network.modules():
        if isinstance(layer, Block):
            layer.writes_gradients = True


class UnitLinear(Projected):
    """A bias-free linear map with unit rows: (members, in, batch) to (members, out, batch)."""

    def __init__(self, inputs: int, outputs: int, members: int = 1) -> None:
        super().__init__()
        matrices = [nn.init.orthogonal_(torch.empty(outputs, inputs)) for _ in range(members)]
        self.weight = nn.Parameter(torch.stack(matrices))

    def forward(self, features: Tensor) -> Tensor:
        """Each member's map of its own features."""
        return torch.bmm(self.weight, features)

    def project(self) -> None:
        """Return each row to unit length. The learner does this after every optimizer step."""
        self.weight.div_(
            torch.linalg.vector_norm(self.weight, dim=-1, keepdim=True).clamp_min(1e-8)
        )


class Head(UnitLinear):
    """A unit-row map plus a bias, which is not projected."""

    def __init__(self, inputs: int, outputs: int, members: int = 1) -> None:
        super().__init__(inputs, outputs, members)
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, features: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.unsqueeze(-1), self.weight, features)


class BatchNorm(Projected):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, features: int, members: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(members, features))
        self.shift = nn.Parameter(torch.zeros(members, features))
        self.register_buffer("running_mean", torch.zeros(members, features))
        self.register_buffer("running_var", torch.ones(members, features))

    def rectified(self, features: Tensor) -> Tensor:
        """ReLU of the norm of (members, features, batch), which it may overwrite."""
        plain_cpu = features.device.type == "cpu" and features.dtype == torch.float32
        if self.training and plain_cpu and not torch.compiler.is_compiling():
            statistics = self.running_mean, self.running_var
            return rectified_batch_norm(features, self.gain, self.shift, *statistics)
        normalised = functional.batch_norm(
            features.reshape(1, self.gain.numel(), -1),
            self.running_mean.view(-1),
            self.running_var.view(-1),
            self.gain.view(-1),
            self.shift.view(-1),
            self.training,
            MOMENTUM,
            BATCH_NORM_EPS,
        )
        # In this order, since autograd copies the whole gradient of a view changed in place.
        return normalised.relu_().view_as(features)

    def project(self) -> None:
        squared = (self.gain.square() + self.shift.square()).sum(-1, keepdim=True)
        scale = math.sqrt(self.gain.shape[-1]) * torch.rsqrt(squared + 1e-8)
        self.gain.mul_(scale)
        self.shift.mul_(scale)


class RmsNorm(Projected):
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


class Block(nn.Module):
    def __init__(self, width: int, members: int) -> None:
        super().__init__()
        self.expand = UnitLinear(width, 4 * width, members)
        self.expand_norm = BatchNorm(4 * width, members)
        self.contract = UnitLinear(4 * width, width, members)
        self.contract_norm = BatchNorm(width, members)
        self.writes_gradients = False

    def forward(self, features: Tensor) -> Tensor:
        wide = self.expand_norm.rectified(self._product(self.expand, features))
        return features + self.contract_norm.rectified(self._product(self.contract, wide))

    def _product(self, layer: UnitLinear, features: Tensor) -> Tensor:
        learning = self.training and self.writes_gradients and layer.weight.requires_grad
        if learning and not torch.compiler.is_compiling():
            return product_into_grad(layer.weight, features)
        return layer(features)


class Trunk(nn.Module):
    """Input batch norm, a linear embedding, residual blocks and RMS norm.

    Maps (batch, inputs) to (members, width, batch). Follow it with a `UnitLinear`.
    """

    def __init__(self, inputs: int, width: int, blocks: int, members: int = 1) -> None:
        super().__init__()
        self.input_norm = BatchNorm(inputs, members)
        self.embed = UnitLinear(inputs, width, members)
        self.blocks = nn.Sequential(*(Block(width, members) for _ in range(blocks)))
        self.output_norm = RmsNorm(width, members)

    def forward(self, inputs: Tensor, rows: slice = slice(None)) -> Tensor:
        """Every row counts towards the batch statistics; only `rows` are returned."""
        return self.output_norm(self.blocks(self._embed(inputs))[..., rows])

    def _embed(self, inputs: Tensor) -> Tensor:
        """embed(input_norm(inputs)), with the norm's scale and shift folded into the matrix.

        The input is by far the widest activation. Folding lets the members share it, and spares
        the backward pass a product of its size.
        """
        norm, weight = self.input_norm, self.embed.weight
        if self.training:
            mean = inputs.mean(0)
            centred = inputs - mean
            variance = (centred * centred).mean(0)
            with torch.no_grad():
                norm.running_mean.lerp_(mean, MOMENTUM)
                norm.running_var.lerp_(variance * len(inputs) / (len(inputs) - 1), MOMENTUM)
        else:
            mean, variance = norm.running_mean[0], norm.running_var
            centred = inputs - mean
        scale = norm.gain * torch.rsqrt(variance + BATCH_NORM_EPS)
        shift = norm.shift if self.training else norm.shift + scale * (mean - norm.running_mean)
        matrix = (weight * scale.unsqueeze(1)).flatten(0, 1)
        bias = (weight * shift.unsqueeze(1)).sum(-1).view(-1, 1)
        return torch.addmm(bias, matrix, centred.T).unflatten(0, weight.shape[:2])
