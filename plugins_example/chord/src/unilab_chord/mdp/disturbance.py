"""Makes each env differ from the recording, in mass, in friction and in where objects lie."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.views import displaced_poses
from unilab_chord.limits import FRICTION_FACTORS, MASS_FACTORS, MOST_SHIFT, MOST_YAW
from unilab_chord.mdp.clips import Clip
from unilab_chord.mdp.parts import Parts
from unilab_core import TermContext


class Disturbance:
    """`strength` scales every range about the recording's own value."""

    def __init__(
        self, runtime: TermContext, parts: Parts, clips: Sequence[Clip], strength: float
    ) -> None:
        self._runtime, self._parts, self._strength = runtime, parts, strength

        def by_clip(values: Sequence[object]) -> Tensor:
            return torch.tensor(np.array(values), dtype=torch.float32, device=runtime.device)

        bodies = [clip.reference.bodies for clip in clips]
        self._frictions = by_clip([[body.friction for body in each] for each in bodies])
        self._centres_b = by_clip([[body.com for body in each] for each in bodies])
        at_rest = np.array([clip.at_rest for clip in clips])
        self._at_rest = torch.tensor(at_rest, device=runtime.device)
        self._movable = np.flatnonzero(at_rest.any(0)).tolist()
        self._factors: Tensor | None = None
        self._along_table = torch.tensor([1.0, 1.0, 0.0], device=runtime.device)

    def draw(self, clips: Tensor, mask: Tensor, at_first_frame: Tensor) -> Tensor:
        """Call it once the objects are placed. They are moved only in the first frame.

        Returns the factors on their mass and on the friction, (num_envs, 2). On a GPU each env
        keeps its first.
        """
        factors = torch.cat([self._factor(MASS_FACTORS), self._factor(FRICTION_FACTORS)], 1)
        # A GPU resets under a mask at every step, and would recompute every env's constants.
        if self._factors is None or self._runtime.device.type == "cpu":
            self._factors = factors
            mass, friction = factors.split(1, 1)
            self._parts.scale_dynamics(mass, friction, self._frictions[clips], mask)
        for index in self._movable:
            draws = self._strength * self._runtime.uniform(-1, 1, 3)  # along x and y, about z
            poses = displaced_poses(
                self._parts.root_poses[:, index],
                MOST_SHIFT * draws * self._along_table,
                MOST_YAW * draws[:, 2:],
                self._centres_b[clips, index],
            )
            moved = mask & at_first_frame & self._at_rest[clips, index]
            self._parts.roots[index].write_pose_w(poses[:, :3], poses[:, 3:], moved)
        return self._factors

    def _factor(self, bounds: tuple[float, float]) -> Tensor:
        return 1 + self._strength * (self._runtime.uniform(*bounds, 1) - 1)
