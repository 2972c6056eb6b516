"""The hands' contacts with the objects, and how they compare with the reference's."""

import torch
from torch import Tensor

from unilab_chord.mdp.parts import parts
from unilab_chord.mdp.playback import playback
from unilab_chord.physics.wrench import WrenchScores, WrenchSupport, compare
from unilab_core import ManagerRuntime
from unilab_core.managers import Command
from unilab_core.spatial import rotate_inv

_LEAST_FORCE = 1e-8


def contacts_in(runtime: ManagerRuntime, origin: Tensor, quat: Tensor) -> tuple[Tensor, Tensor]:
    """Each link's contact point with each body, and the direction of its force on that body.

    The frames to give them in broadcast to (num_envs, hands, bodies, 3 and 4). Each result is
    (num_envs, hands, bodies, links, 3), and zero for a link that does not touch.
    """
    sensor = runtime.scene.sensor("grasp")
    force, points = (
        values.unflatten(1, (parts(runtime).hands, -1)).transpose(2, 3)
        for values in (sensor.force_w, sensor.pos_w)
    )
    size = torch.linalg.vector_norm(force, dim=-1, keepdim=True)
    axes = rotate_inv(quat.unsqueeze(3), torch.eye(3, device=runtime.device))
    touching = size > _LEAST_FORCE
    points = (points - origin.unsqueeze(3)) * touching
    return points @ axes, (force * (touching / -size.clamp_min(_LEAST_FORCE))) @ axes


class Grasp(Command):
    """Three reward terms read one comparison, which is made once per step."""

    def __init__(self, runtime: ManagerRuntime, radii: list[float]) -> None:
        self._runtime = runtime
        self._supports = [
            WrenchSupport(i, radius, runtime.device) for i, radius in enumerate(radii)
        ]
        self._scores: WrenchScores | None = None

    @property
    def scores(self) -> WrenchScores:
        if self._scores is None:
            objects = parts(self._runtime).objects
            points, normals = contacts_in(
                self._runtime, objects.pos_w[:, None], objects.quat_w[:, None]
            )
            actual = [
                each(points[:, :, i], normals[:, :, i]) for i, each in enumerate(self._supports)
            ]
            self._scores = compare(playback(self._runtime).now.support, torch.stack(actual, 2))
        return self._scores

    def advance(self) -> None:
        self._scores = None

    def reset(self, mask: Tensor) -> None:
        self._scores = None
