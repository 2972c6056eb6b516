"""The hands' contacts with the objects, and how they compare with the reference's."""

import torch
from torch import Tensor

from unilab_chord.mdp.parts import Parts
from unilab_chord.mdp.playback import Playback
from unilab_chord.physics.wrench import WrenchScores, WrenchSupport, compare
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.spatial import rotate_inv

_LEAST_FORCE = 1e-8


def contacts_in(parts: Parts, origin: Tensor, quat: Tensor) -> tuple[Tensor, Tensor]:
    """Each link's contact point with each body, and the direction of its force on that body.

    The frames to give them in broadcast to (num_envs, hands, bodies, 3 and 4). Each result is
    (num_envs, hands, bodies, links, 3), and zero for a link that does not touch.
    """
    force_on_link_w = _by_hand_and_body(parts.contacts.force_w, parts.hands)
    points_w = _by_hand_and_body(parts.contacts.pos_w, parts.hands)
    size = torch.linalg.vector_norm(force_on_link_w, dim=-1, keepdim=True)
    touching = size > _LEAST_FORCE
    # The body feels the opposite of what the link does.
    directions_w = force_on_link_w * (touching / -size.clamp_min(_LEAST_FORCE))
    levers_w = (points_w - origin.unsqueeze(3)) * touching
    # Row i is the world's axis i in the given frame, so `vectors_w @ to_frame` is in that frame.
    to_frame = rotate_inv(quat.unsqueeze(3), torch.eye(3, device=quat.device))
    return levers_w @ to_frame, directions_w @ to_frame


def _by_hand_and_body(readings: Tensor, hands: int) -> Tensor:
    """(num_envs, hands × links, bodies, 3) to (num_envs, hands, bodies, links, 3)."""
    return readings.unflatten(1, (hands, -1)).transpose(2, 3)


class Grasp(Command):
    """Three reward terms read one comparison, which is made once per step."""

    def __init__(self, runtime: TermContext, parts: Parts, playback: Playback) -> None:
        self._parts, self._playback = parts, playback
        self._supports = [
            WrenchSupport(index, 1.0, runtime.device) for index in range(len(parts.objects.names))
        ]
        self._radii = playback.by_clip(lambda clip: [b.radius for b in clip.reference.bodies])
        self._scores: WrenchScores | None = None

    @property
    def scores(self) -> WrenchScores:
        """How the contacts of the last physics step compare with the current frame's."""
        if self._scores is None:
            objects = self._parts.objects
            points_b, directions_b = contacts_in(
                self._parts, objects.pos_w[:, None], objects.quat_w[:, None]
            )
            points_b = points_b / self._radii[self._playback.clip, None, :, None, None]
            by_body = [
                support(points_b[:, :, body], directions_b[:, :, body])
                for body, support in enumerate(self._supports)
            ]
            actual = torch.stack(by_body, 2)  # (num_envs, hands, bodies, 512)
            self._scores = compare(self._playback.now.support, actual)
        return self._scores

    def advance(self) -> None:
        self._scores = None

    def reset(self, mask: Tensor) -> None:
        self._scores = None
