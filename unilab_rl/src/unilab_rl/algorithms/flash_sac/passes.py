"""Two training passes with gradients of their own, which move less memory than torch's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

MOMENTUM = 0.01
BATCH_NORM_EPS = 1e-5


class _ProductIntoGrad(torch.autograd.Function):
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


class _RectifiedBatchNorm(torch.autograd.Function):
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
        centred = features.sub_(mean.unsqueeze(-1))
        squares = torch.linalg.vector_norm(centred, dim=-1).square_()
        running_mean.lerp_(mean, MOMENTUM)
        running_var.lerp_(squares / (batch - 1), MOMENTUM)
        inverse_std = squares.div_(batch).add_(BATCH_NORM_EPS).rsqrt_()
        scaled = centred * (gain * inverse_std).unsqueeze(-1)
        rectified = scaled.add_(shift.unsqueeze(-1)).relu_()
        ctx.save_for_backward(centred, rectified, gain, inverse_std)
        return rectified

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        centred, rectified, gain, inverse_std = ctx.saved_tensors
        as_channels, inverse_std = (1, gain.numel(), -1), inverse_std.view(-1)
        passed = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        of_features, of_gain, of_shift = torch.ops.aten.native_batch_norm_backward(
            passed.reshape(as_channels),
            centred.view(as_channels),
            gain.view(-1),
            running_mean=None,
            running_var=None,
            save_mean=torch.zeros_like(inverse_std),
            save_invstd=inverse_std,
            train=True,
            eps=BATCH_NORM_EPS,
            output_mask=[True, True, True],
        )
        of_gain, of_shift = of_gain.view_as(gain), of_shift.view_as(gain)
        return of_features.view_as(centred), of_gain, of_shift, None, None


product_into_grad: Callable[[Tensor, Tensor], Tensor] = _ProductIntoGrad.apply
rectified_batch_norm: Callable[..., Tensor] = _RectifiedBatchNorm.apply
