"""The virtual object controller: a fading hand of its own that pulls each object along."""

import numpy as np
import torch
from torch import Tensor

from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.physics.grip import GRAVITY
from unilab_chord.reference import Reference
from unilab_core import TermContext
from unilab_core.managers import FeedbackAction
from unilab_core.masks import maybe_any
from unilab_core.spatial import quat_inv, quat_mul, quat_to_rotvec, rotate, rotate_inv

_KP, _KD = 400.0, 40.0
_MAX_FORCE, _MAX_TORQUE = 200.0, 50.0


class VirtualObjectController(FeedbackAction):
    """Takes no part of the policy's action."""

    size = 0

    def __init__(self, runtime: TermContext, inertia_cap: float | None) -> None:
        parts, device = runtime.command(None, Parts), runtime.device
        self._playback = runtime.command(None, Playback)
        self._roots, self._hinge = parts.root_bodies, parts.hinge
        self._count = len(parts.roots)
        self._masses = self._playback.by_clip(lambda clip: _carried(clip.reference)).unsqueeze(2)
        self._inertias_b = self._playback.by_clip(
            lambda clip: [
                _felt_inertia(body.inertia, inertia_cap) for body in clip.reference.bodies
            ]
        )[:, : self._count]
        self._lift = torch.tensor([0, 0, GRAVITY], device=device)
        self._assist = torch.ones(runtime.num_envs, 1, 1, device=device)

    def apply(self, action: Tensor) -> None:
        before, self._assist = self._assist, self._playback.assist.view(-1, 1, 1)
        self._mass = self._masses[self._playback.clip]  # (num_envs, roots, 1)
        self._inertia_b = self._inertias_b[self._playback.clip]
        if self._hinge.names:
            self._hinge.set_ctrl(self._playback.now.hinge_pos)
            # A servo, since its damping would be unstable as an applied torque.
            if maybe_any(changed := (before != self._assist).view(-1)):
                self._hinge.scale_gains(self._assist[:, 0], self._assist[:, 0], changed)

    def before_substep(self) -> None:
        roots, now = self._roots, self._playback.now
        goal_pos, goal_quat = now.object_pos[:, : self._count], now.object_quat[:, : self._count]
        quat = roots.quat_w

        # Each vector is (num_envs, roots, 3).
        lin_acc_w = _KP * (goal_pos - roots.pos_w) - _KD * roots.lin_vel_w + self._lift
        force_w = self._assist * self._mass * lin_acc_w

        error_b = quat_to_rotvec(quat_mul(quat_inv(quat), goal_quat))
        ang_acc_b = _KP * error_b - _KD * rotate_inv(quat, roots.ang_vel_w)
        torque_b = (ang_acc_b.unsqueeze(2) * self._inertia_b).sum(3)
        torque_w = self._assist * rotate(quat, torque_b)
        roots.set_wrench_w(
            force_w.clamp(-_MAX_FORCE, _MAX_FORCE), torque_w.clamp(-_MAX_TORQUE, _MAX_TORQUE)
        )


def _carried(reference: Reference) -> list[float]:
    """The mass that each free body moves."""
    masses = [body.mass for body in reference.bodies]
    return [sum(masses)] if reference.hinge else masses


def _felt_inertia(inertia: np.ndarray, cap: float | None) -> np.ndarray:
    """The mean inertia alone would overdrive a slender object about its long axis."""
    moments, axes = np.linalg.eigh(inertia)
    felt_moments = np.minimum(moments.mean(), (cap or np.inf) * moments)
    return (axes * felt_moments) @ axes.T
