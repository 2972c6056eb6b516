"""One step of inverse kinematics, by damped least squares."""

import torch
from torch import Tensor


def joint_step(
    jacobian: Tensor, error: Tensor, low: Tensor, high: Tensor, damping: float
) -> Tensor:
    """The change of the joints, from `low` to `high`, that best removes `error`.

    `jacobian` is (num_envs, rows, joints) and `error` is (num_envs, rows). Joints that would pass
    a bound stop at it, and the others make up for them.
    """
    unbounded = _least_squares(jacobian, error, damping)
    bounded = unbounded.clamp(low, high)
    is_free = bounded == unbounded
    stopped = bounded * ~is_free
    rest = _least_squares(jacobian * is_free[:, None], error - times(jacobian, stopped), damping)
    return (stopped + rest).clamp(low, high)


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector.unsqueeze(-1)).squeeze(-1)


def _least_squares(jacobian: Tensor, error: Tensor, damping: float) -> Tensor:
    gram = jacobian @ jacobian.mT
    gram.diagonal(dim1=1, dim2=2).add_(damping**2)
    # Unlike `solve`, this neither waits for a GPU nor raises for a world that has diverged.
    return times(jacobian.mT, torch.linalg.solve_ex(gram, error.unsqueeze(-1)).result.squeeze(-1))
