"""The virtual object controller: a fading hand of its own that pulls the object along."""

import numpy as np
import torch
from torch import Tensor

from unilab_chord.grip import GRAVITY
from unilab_chord.mdp.playback import playback
from unilab_chord.reference.model import RigidObject
from unilab_core import ManagerRuntime
from unilab_core.managers import FeedbackAction
from unilab_core.spatial import quat_inv, quat_mul, quat_to_rotvec, rotate

_KP, _KD = 400.0, 40.0
_MAX_FORCE, _MAX_TORQUE = 200.0, 50.0
_MAX_INERTIA_RATIO = 2.5


class VirtualObjectController(FeedbackAction):
    """Takes no part of the policy's action."""

    size = 0

    def __init__(self, runtime: ManagerRuntime, item: RigidObject) -> None:
        self._playback, self._mass = playback(runtime), item.mass
        self._root, self._body = runtime.scene["object"].root, runtime.scene["object"].bodies()
        # The mean inertia alone would overdrive a slender object about its long axis.
        moments, axes = np.linalg.eigh(item.inertia)
        capped = axes * np.minimum(moments.mean(), _MAX_INERTIA_RATIO * moments) @ axes.T
        self._inertia_b = torch.tensor(capped, dtype=torch.float32, device=runtime.device)
        self._lift = torch.tensor([0, 0, GRAVITY], device=runtime.device)

    def apply(self, action: Tensor) -> None:
        self._assist = self._playback.assist.unsqueeze(1)

    def substep(self) -> None:
        root, now = self._root, self._playback.now
        quat = root.quat_w
        linear = _KP * (now.object_pos - root.pos_w) - _KD * root.lin_vel_w + self._lift
        error_b = quat_to_rotvec(quat_mul(quat_inv(quat), now.object_quat))
        torque_b = (_KP * error_b - _KD * root.ang_vel_b) @ self._inertia_b
        force = (self._assist * self._mass * linear).clamp(-_MAX_FORCE, _MAX_FORCE)
        torque = (self._assist * rotate(quat, torque_b)).clamp(-_MAX_TORQUE, _MAX_TORQUE)
        self._body.set_wrench_w(force.unsqueeze(1), torque.unsqueeze(1))
