"""The scene's moving parts, as the terms read them."""

import numpy as np
import torch
from torch import Tensor

from unilab_chord.hands.mounting import MountedRig
from unilab_chord.hands.rig import Rig
from unilab_chord.mdp.placing import Start
from unilab_chord.mdp.wrists import Arms, FloatingWrists
from unilab_chord.reference import Reference
from unilab_chord.scene import body_name
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.spatial import rotate


class Parts(Command):
    """Views of the hands and the objects, which are found by name here and nowhere else."""

    def __init__(self, runtime: TermContext, rig: Rig, reference: Reference) -> None:
        """`reference` is any one of the clips, which all have as many hands and bodies."""
        self.rig, self.hands = rig, len(rig.sides)
        self.motors = len(rig.servos) // self.hands
        hands, objects = runtime.scene["hands"], runtime.scene["objects"]
        self.wrists = (
            Arms(runtime, rig) if isinstance(rig, MountedRig) else FloatingWrists(runtime, rig)
        )
        self.fingers, self.palms = hands.joints(rig.fingers), hands.bodies(rig.palms)
        self.servos = hands.actuators(rig.servos)
        self.moments = torch.tensor(
            np.array([m.moments for m in rig.motors]), dtype=torch.float32, device=runtime.device
        )
        """How far each motor moves with each finger joint, (hands, motors, joints)."""
        self.keypoints = hands.bodies(rig.keypoints)
        self.objects, self.hinge = objects.bodies(), objects.joints()
        """`hinge` has no joint unless the object is articulated."""
        self.roots = [objects.free_joint(body_name(index)) for index in range(reference.roots)]
        self.root_bodies = objects.bodies(self.objects.names[: reference.roots])
        self.distal_links = hands.bodies(rig.named(*rig.spec.fingertips))
        self.contacts = runtime.scene.sensor("grasp")
        """Between each of the hands' contact links and each of the objects' bodies."""

    @property
    def root_poses(self) -> Tensor:
        """Of the free bodies, with no wait for the kinematics, (num_envs, roots, 7)."""
        return torch.stack([torch.cat([root.pos_w, root.quat_w], 1) for root in self.roots], 1)

    def motors_short_of(self, angles: Tensor) -> Tensor:
        """How far they are from giving the fingers (num_envs, hands, joints) `angles`."""
        return (self.moments @ (angles - self.fingers.pos.view_as(angles)).unsqueeze(-1)).squeeze(
            -1
        )

    def write_velocities(self, start: Start, mask: Tensor) -> None:
        """Write the poses first."""
        self.wrists.set_moving(start, mask)
        self.fingers.write_vel(start.finger_vel.flatten(1), mask)
        self.hinge.write_vel(start.hinge_vel, mask)
        for index, root in enumerate(self.roots):
            angular_w = rotate(root.quat_w, start.object_ang_vel_b[:, index])
            root.write_vel_w(start.object_lin_vel_w[:, index], angular_w, mask)
