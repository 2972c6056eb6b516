"""The scene's moving parts, as the terms read them."""

from torch import Tensor

from unilab_chord.hands.rig import Rig
from unilab_chord.reference import Reference
from unilab_chord.scene import body_name
from unilab_core import TermContext
from unilab_core.managers import Command
from unilab_core.spatial import rotate


class Parts(Command):
    """Views of the hands and the objects, which are found by name here and nowhere else."""

    def __init__(self, runtime: TermContext, rig: Rig, reference: Reference) -> None:
        self.rig, self.reference, self.hands = rig, reference, len(rig.sides)
        hands, objects = runtime.scene["hands"], runtime.scene["objects"]
        self.slides, self.balls = hands.joints(rig.slides), hands.ball_joints(rig.balls)
        self.fingers, self.palms = hands.joints(rig.fingers), hands.bodies(rig.palms)
        self.servos = hands.actuators(rig.servos)
        self.keypoints = hands.bodies(rig.keypoints)
        self.objects, self.hinge = objects.bodies(), objects.joints()
        """`hinge` has no joint unless the object is articulated."""
        self.roots = [objects.free_joint(body_name(index)) for index in range(reference.roots)]
        self.root_bodies = objects.bodies(self.objects.names[: reference.roots])
        self.distal_links = hands.bodies(rig.named(*rig.spec.fingertips))
        self.contacts = runtime.scene.sensor("grasp")
        """Between each of the hands' contact links and each of the objects' bodies."""

    def write_velocities(self, velocities: list[Tensor], mask: Tensor) -> None:
        """Rows of `Start.velocities`. Write the poses first."""
        slides, balls, fingers, hinge, linear_w, angular_b = velocities
        self.slides.write_vel(slides.flatten(1), mask)
        self.balls.write_ang_vel_b(balls, mask)
        self.fingers.write_vel(fingers.flatten(1), mask)
        self.hinge.write_vel(hinge, mask)
        for index, root in enumerate(self.roots):
            root.write_vel_w(linear_w[:, index], rotate(root.quat_w, angular_b[:, index]), mask)
