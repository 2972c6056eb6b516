"""The scene's moving parts, as the terms read them."""

import numpy as np
import torch
from torch import Tensor

from unilab_chord.control.views import SceneViews
from unilab_chord.hands.rig import Rig
from unilab_chord.mdp.placing import Start
from unilab_chord.reference import Reference
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.spatial import rotate


class Parts(SceneViews, Command):
    """The views that the planner has too, with those that only terms need."""

    def __init__(self, runtime: TermContext, rig: Rig, reference: Reference, springs: bool) -> None:
        """`reference` is any one of the clips, which all have as many hands and bodies."""
        super().__init__(runtime.scene, rig, reference, springs)
        self.moments = torch.tensor(
            np.array([m.moments for m in rig.motors]), dtype=torch.float32, device=runtime.device
        )
        """How far each motor moves with each finger joint, (hands, motors, joints)."""
        self.keypoints = runtime.scene["hands"].bodies(rig.keypoints)
        self.root_bodies = runtime.scene["objects"].bodies(self.objects.names[: reference.roots])
        self.contacts = runtime.scene.sensor("grasp")
        """Between each of the hands' contact links and each of the objects' bodies."""

    def motors_short_of(self, angles: Tensor) -> Tensor:
        """How far they are from giving the fingers (num_envs, hands, joints) `angles`."""
        short = angles - self.fingers.pos.view_as(angles)
        return (self.moments @ short.unsqueeze(-1)).squeeze(-1)

    def write_velocities(self, start: Start, mask: Tensor) -> None:
        """Write the poses first."""
        velocity = torch.cat([start.wrist_lin_vel_w, start.wrist_ang_vel_b], -1)
        self.wrists.set_moving(velocity, start.arm_vel, mask)
        self.fingers.write_vel(start.finger_vel.flatten(1), mask)
        self.hinge.write_vel(start.hinge_vel, mask)
        for index, root in enumerate(self.roots):
            angular_w = rotate(root.quat_w, start.object_ang_vel_b[:, index])
            root.write_vel_w(start.object_lin_vel_w[:, index], angular_w, mask)
