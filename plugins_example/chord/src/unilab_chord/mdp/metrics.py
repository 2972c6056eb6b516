"""Evaluation metrics: per-step values that the metric manager sums up over an episode."""

import numpy as np
import torch
from torch import Tensor

from unilab_chord.mdp.tracking import FAILURES, axis_points, object_point_errors
from unilab_core import ManagerRuntime
from unilab_core.managers import Stateful

_ADD_VERTICES = 500


def on_track(runtime: ManagerRuntime) -> Tensor:
    return ~torch.stack([failed(runtime) for failed in FAILURES]).any(0)


def point_error_cm(runtime: ManagerRuntime) -> Tensor:
    return 100 * object_point_errors(runtime, axis_points(runtime, 0.05)).mean(1)


class AddAuc(Stateful):
    """The area under the accuracy of the mean vertex error, for thresholds of 1 to 9 cm."""

    def __init__(self, runtime: ManagerRuntime, vertices: np.ndarray) -> None:
        self._runtime = runtime
        if len(vertices) > _ADD_VERTICES:
            vertices = np.random.default_rng(0).choice(vertices, _ADD_VERTICES, replace=False)
        self._vertices = torch.tensor(vertices, dtype=torch.float32, device=runtime.device)
        self._thresholds = torch.arange(1, 10, device=runtime.device) / 100

    def __call__(self) -> Tensor:
        error = object_point_errors(self._runtime, self._vertices).mean(1, keepdim=True)
        return torch.trapezoid((error < self._thresholds).float(), dx=1 / 8)
