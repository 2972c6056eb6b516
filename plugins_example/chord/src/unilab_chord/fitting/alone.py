"""What the objects do when no hand is there."""

import mujoco
import numpy as np

from unilab_chord.physics.surfaces import Collisions
from unilab_chord.reference import Reference
from unilab_chord.scene import SUBSTEPS, add_objects, add_stage, compile_alone, object_qpos

_TRIAL_STEPS, _MOST_DROP = 3, 0.02
"""In three control steps a free object falls by 11 cm."""
_NEARLY_TOUCHING = 0.004


class ObjectsAlone:
    def __init__(self, reference: Reference, collisions: Collisions) -> None:
        scene = mujoco.MjSpec()
        add_objects(scene, reference, collisions, detailed=False)
        add_stage(scene, reference.supports, collisions)
        self._model, self._qpos = compile_alone(scene), object_qpos(reference)
        self._data, self._roots = mujoco.MjData(self._model), reference.roots

    def left_at(self, frame: int, steps: int) -> np.ndarray:
        """The bodies' poses, (B, 7), some control steps after they are let go in `frame`."""
        data = self._place(frame)
        mujoco.mj_step(self._model, data, steps * SUBSTEPS)
        mujoco.mj_kinematics(self._model, data)
        return np.hstack([data.xpos[1:], data.xquat[1:]])

    def supported(self, frame: int) -> np.ndarray:
        """Whether each body would stay up if it were let go in `frame`, (B,)."""
        heights = self._place(frame).xipos[1:, 2].copy()
        self.left_at(frame, _TRIAL_STEPS)
        return heights - self._data.xipos[1:, 2] < _MOST_DROP

    def touching(self, frame: int) -> np.ndarray:
        """Whether each body is on a support or the ground in `frame`, or nearly so, (B,)."""
        data = self._place(frame)
        for root in range(self._roots):
            data.qpos[7 * root + 2] -= _NEARLY_TOUCHING
        mujoco.mj_kinematics(self._model, data)
        mujoco.mj_collision(self._model, data)
        bodies = self._model.geom_bodyid[data.contact.geom]
        return np.isin(np.arange(1, self._model.nbody), bodies[(bodies == 0).any(1)])

    def sunk(self, frame: int) -> np.ndarray:
        """How many metres each free body, with any lid, is in a support in `frame`, (roots,)."""
        data, depths = self._place(frame), np.zeros(1 + self._model.nbody)
        mujoco.mj_collision(self._model, data)
        trees = self._model.body_rootid[self._model.geom_bodyid[data.contact.geom]]
        resting = (trees == 0).any(1)
        np.maximum.at(depths, trees[resting].max(1), -data.contact.dist[resting])
        return depths[1 : 1 + self._roots]

    def _place(self, frame: int) -> mujoco.MjData:
        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos = self._qpos[frame]
        mujoco.mj_kinematics(self._model, self._data)
        return self._data
