"""Makes each world differ from the recording's, in mass, in friction and in where objects lie."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unilab_chord.fitting.alone import ObjectsAlone
from unilab_chord.limits import FRICTION_FACTORS, MASS_FACTORS, MOST_SHIFT, MOST_YAW
from unilab_chord.mdp.clips import Clip
from unilab_chord.mdp.parts import Parts
from unilab_chord.physics.surfaces import FRICTION
from unilab_core import TermContext
from unilab_core.spatial import quat_from_euler, quat_mul, rotate


class Disturbance:
    """`strength` scales every range about the recording's own value."""

    def __init__(
        self, runtime: TermContext, parts: Parts, clips: Sequence[Clip], strength: float
    ) -> None:
        self._runtime, self._strength = runtime, strength
        self._parts = parts
        references = [clip.reference for clip in clips]
        lying = np.array([ObjectsAlone(r, parts.rig.collisions).supported(0) for r in references])
        centres = np.array([[body.com for body in reference.bodies] for reference in references])
        self._movable = [
            (
                root,
                torch.tensor(lying[:, index], device=runtime.device),
                torch.tensor(centres[:, index], dtype=torch.float32, device=runtime.device),
            )
            for index, root in enumerate(parts.roots)
            if lying[:, index].any()
        ]
        """Each with, by clip, whether it starts at rest and where its centre of mass is."""
        # A contact takes the larger of its two frictions, so every surface has to change.
        self._surfaces = [entity.geoms() for entity in runtime.scene.entities.values()]
        self._along_table = torch.tensor([1.0, 1.0, 0.0], device=runtime.device)

    def draw(self, clips: Tensor, mask: Tensor, at_first_frame: Tensor) -> Tensor:
        """Call it once the objects are placed. They are moved only in the first frame.

        Returns the factor on their mass, and the friction, (num_envs, 2).
        """
        mass = self._factor(MASS_FACTORS)
        self._parts.objects.scale_mass(mass, mask)
        friction = FRICTION * self._factor(FRICTION_FACTORS)
        for geoms in self._surfaces:
            geoms.set_friction(friction, mask)
        for root, lying, com_b in self._movable:
            draws = self._strength * self._runtime.uniform(-1, 1, 3)  # along x and y, about z
            turn = quat_from_euler(MOST_YAW * draws * (1 - self._along_table))
            com_shift = MOST_SHIFT * draws * self._along_table
            # The turn is about the centre of mass, so it moves the origin too.
            lever_w = rotate(root.quat_w, com_b[clips])
            origin_shift = com_shift + lever_w - rotate(turn, lever_w)
            root.write_pose_w(
                root.pos_w + origin_shift,
                quat_mul(turn, root.quat_w),
                mask & at_first_frame & lying[clips],
            )
        return torch.cat([mass, friction], 1)

    def _factor(self, bounds: tuple[float, float]) -> Tensor:
        return 1 + self._strength * (self._runtime.uniform(*bounds, 1) - 1)
