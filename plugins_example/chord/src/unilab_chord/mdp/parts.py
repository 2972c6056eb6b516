"""The scene's moving parts, as the terms read them."""

import numpy as np
import torch
from torch import Tensor

from unilab_chord.hands.rig import Rig
from unilab_chord.reference.model import Motion, Reference
from unilab_chord.scene import body_name
from unilab_chord.track import turn_per_frame
from unilab_core import ManagerRuntime
from unilab_core.managers import Command
from unilab_core.spatial import rotate


class Parts(Command):
    def __init__(self, runtime: ManagerRuntime, rig: Rig, reference: Reference) -> None:
        self.rig, self.reference, self.hands = rig, reference, len(rig.sides)
        hands, objects = runtime.scene["hands"], runtime.scene["objects"]
        self.slides, self.balls = hands.joints(rig.slides), hands.ball_joints(rig.balls)
        self.fingers, self.palms = hands.joints(rig.fingers), hands.bodies(rig.palms)
        self.keypoints = hands.bodies(rig.keypoints)
        self.objects, self.hinge = objects.bodies(), objects.joints()
        """`hinge` has no joint unless the object is articulated."""
        self.roots = [objects.free_joint(body_name(index)) for index in range(reference.roots)]

    def write_velocities(self, velocities: list[Tensor], mask: Tensor) -> None:
        """Rows of `reference_velocities`. Write the poses first."""
        slides, balls, fingers, hinge, linear_w, angular_b = velocities
        self.slides.write_vel(slides.flatten(1), mask)
        self.balls.write_ang_vel_b(balls, mask)
        self.fingers.write_vel(fingers.flatten(1), mask)
        self.hinge.write_vel(hinge, mask)
        for index, root in enumerate(self.roots):
            root.write_vel_w(linear_w[:, index], rotate(root.quat_w, angular_b[:, index]), mask)


def reference_velocities(motion: Motion, device: torch.device) -> list[Tensor]:
    def rate(values: np.ndarray) -> np.ndarray:
        return np.gradient(values, axis=0)

    per_frame = (
        rate(motion.wrist_pos),
        turn_per_frame(motion.wrist_quat),
        rate(motion.finger_pos),
        rate(motion.hinge_pos),
        rate(motion.object_pos),
        turn_per_frame(motion.object_quat),
    )
    return [torch.tensor(v * motion.fps, dtype=torch.float32, device=device) for v in per_frame]


def parts(runtime: ManagerRuntime) -> Parts:
    return runtime.commands["parts"]
