"""Poses a rig in plain MuJoCo, for the work that is done once per reference."""

import mujoco
import numpy as np

from unilab_chord.hands.rig import Rig
from unilab_chord.reference import Motion


class PosedHands:
    """`slides`, `balls` and `fingers` are joint IDs, (hands, joints)."""

    def __init__(self, rig: Rig, model: mujoco.MjModel | None = None) -> None:
        """`model` is a scene that holds the rig; by default, the rig alone."""
        self.rig = rig
        self.model = model or rig.mjspec.copy().compile()
        self.data = mujoco.MjData(self.model)
        self.slides, self.balls, self.fingers = (
            np.array([self.model.joint(name).id for name in names]).reshape(len(rig.sides), -1)
            for names in (rig.slides, rig.balls, rig.fingers)
        )
        first = self.model.jnt_qposadr
        self._addresses = first[self.slides], first[self.balls] + np.arange(4), first[self.fingers]

    def bodies(self, *names: str) -> np.ndarray:
        """The links' IDs, (hands, names)."""
        ids = [self.model.body(name).id for name in self.rig.named(*names)]
        return np.reshape(ids, (-1, len(names)))

    def pose(self, wrist_pos: np.ndarray, wrist_quat: np.ndarray, fingers: np.ndarray) -> None:
        qpos, (slides, balls, angles) = self.data.qpos, self._addresses
        qpos[slides], qpos[balls], qpos[angles] = wrist_pos, wrist_quat, fingers
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)

    def pose_at(self, motion: Motion, frame: int) -> None:
        self.pose(motion.wrist_pos[frame], motion.wrist_quat[frame], motion.finger_pos[frame])

    def points_w(self, bodies: np.ndarray, points_b: np.ndarray) -> np.ndarray:
        """Where (..., 3) points, fixed in their (...) bodies, are now."""
        axes = self.data.xmat.reshape(-1, 3, 3)[bodies]
        return self.data.xpos[bodies] + (axes @ points_b[..., None])[..., 0]

    def slot_bodies(self, motion: Motion, frame: int) -> np.ndarray:
        """The link that makes each of the frame's contacts, (hands, slots).

        It is the link that the slot names or, on a hand with other links, the nearest.
        """
        names = self.rig.spec.contact_links
        links = self.bodies(*names)
        if set(motion.slot_links) <= set(names):
            return links[:, [names.index(name) for name in motion.slot_links]]
        offsets = motion.contact_pos[frame][:, :, None] - self.data.xipos[links][:, None]
        return np.take_along_axis(links, np.linalg.norm(offsets, axis=-1).argmin(-1), 1)
