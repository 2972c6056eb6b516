"""The hands' contacts with the object, and how they compare with the reference's."""

import torch
from torch import Tensor

from unilab_chord.mdp.playback import playback
from unilab_chord.wrench import WrenchScores, WrenchSupport, compare
from unilab_core import ManagerRuntime
from unilab_core.managers import Command
from unilab_core.spatial import rotate_inv

_LEAST_FORCE = 1e-8


def contacts_in(runtime: ManagerRuntime, origin: Tensor, quat: Tensor) -> Tensor:
    """Each link's contact point and the direction of its force on the object, in a given frame.

    The frame is (num_envs, 1 or 2 hands, 3 and 4). The result is (num_envs, 2 hands, points and
    directions, 17 links, 3), and zero for a link that does not touch.
    """
    sensor, shape = runtime.scene.sensor("grasp"), (runtime.num_envs, 2, -1, 3)
    force = sensor.force_w.reshape(shape)
    size = torch.linalg.vector_norm(force, dim=-1, keepdim=True)
    points = sensor.pos_w.reshape(shape) - origin.unsqueeze(2)
    vectors = torch.cat([points, force / -size.clamp_min(_LEAST_FORCE)], 2)
    axes = rotate_inv(quat.unsqueeze(2), torch.eye(3, device=runtime.device))
    return (vectors @ axes).unflatten(2, (2, -1)) * (size > _LEAST_FORCE).unsqueeze(2)


class Grasp(Command):
    """Three reward terms read one comparison, which is made once per step."""

    def __init__(self, runtime: ManagerRuntime, radius: float) -> None:
        self._runtime = runtime
        self._support = WrenchSupport(radius, runtime.device)
        self._scores: WrenchScores | None = None

    @property
    def scores(self) -> WrenchScores:
        if self._scores is None:
            root = self._runtime.scene["object"].root
            contacts = contacts_in(self._runtime, root.pos_w[:, None], root.quat_w[:, None])
            actual = self._support(*contacts.unbind(2))
            self._scores = compare(playback(self._runtime).now.support, actual)
        return self._scores

    def advance(self) -> None:
        self._scores = None

    def reset(self, mask: Tensor) -> None:
        self._scores = None
