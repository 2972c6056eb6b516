"""The scene's moving parts, which are found by name here and nowhere else."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from unilab_chord.control.failures import Tracked
from unilab_chord.control.wrists import Arms, FloatingWrists
from unilab_chord.hands.mounting import MountedRig
from unilab_chord.hands.rig import Rig
from unilab_chord.physics.surfaces import FRICTION
from unilab_chord.reference import Reference
from unilab_chord.scene import body_name
from unilab_core.sim import Scene
from unilab_core.spatial import quat_from_euler, quat_mul, rotate


class SceneViews:
    """Views of the hands and the objects. Tensors have the envs first."""

    def __init__(self, scene: Scene, rig: Rig, reference: Reference, springs: bool) -> None:
        """`reference` is any one of the clips. `springs` is for floating wrists."""
        self.rig, self.hands = rig, len(rig.sides)
        self.motors = len(rig.servos) // self.hands
        hands, objects = scene["hands"], scene["objects"]
        self.wrists = (
            Arms(scene, rig) if isinstance(rig, MountedRig) else FloatingWrists(scene, rig, springs)
        )
        self.fingers, self.palms = hands.joints(rig.fingers), hands.bodies(rig.palms)
        self.servos = hands.actuators(rig.servos)
        self.distal_links = hands.bodies(rig.named(*rig.spec.fingertips))
        self.objects, self.hinge = objects.bodies(), objects.joints()
        """`hinge` has no joint unless the object is articulated."""
        self.roots = [objects.free_joint(body_name(index)) for index in range(reference.roots)]
        self._tips_b = torch.tensor(rig.points[:, 1:]).flatten(0, 1).float().to(scene.device)
        self._surroundings = [hands.geoms(), scene["stage"].geoms()]
        self._object_geoms = objects.geoms()
        owners = [scene.model.geom(f"objects/{n}").bodyid[0] for n in self._object_geoms.names]
        self._owners = torch.tensor([*map(self.objects.ids.index, owners)], device=scene.device)

    @property
    def root_poses(self) -> Tensor:
        """Of the free bodies, with no wait for the kinematics, (num_envs, roots, 7)."""
        return torch.stack([torch.cat([root.pos_w, root.quat_w], 1) for root in self.roots], 1)

    @property
    def tracked(self) -> Tracked:
        """What the failure test compares with the recording."""
        return Tracked(self.palms.pos_w, self.objects.pos_w, self.objects.quat_w, self.hinge.pos)

    @property
    def distal_poses(self) -> tuple[Tensor, Tensor]:
        """The positions and quaternions of the digits' last links, (num_envs, links, ·)."""
        return self.distal_links.pos_w, self.distal_links.quat_w

    def fingertips(self, pos: Tensor, quat: Tensor) -> Tensor:
        """Where such `distal_poses` put the fingertips, (..., hands, digits, 3)."""
        return (pos + rotate(quat, self._tips_b)).unflatten(-2, (self.hands, -1))

    def scale_dynamics(self, mass: Tensor, friction: Tensor, own: Tensor, mask: Tensor) -> None:
        """Multiply the objects' masses and every friction by (num_envs, 1) factors.

        `own` is the friction that each body has in its recording, (num_envs or 1, bodies).
        """
        self.objects.scale_mass(mass, mask)
        self._object_geoms.set_friction(friction * own.index_select(1, self._owners), mask)
        for geoms in self._surroundings:
            geoms.set_friction(friction * FRICTION, mask)

    def place_objects(self, root_poses: Tensor, hinge_pos: Tensor, mask: Tensor) -> None:
        for root, pose in zip(self.roots, root_poses.unbind(1), strict=True):
            root.write_pose_w(pose[:, :3], pose[:, 3:], mask)
        self.hinge.write_pos(hinge_pos, mask)


def displaced_poses(poses: Tensor, shift: Tensor, yaw: Tensor, com_b: Tensor) -> Tensor:
    """Shift (..., 7) poses, and turn them (..., 1) radians about the vertical through `com_b`."""
    pos, quat = poses.split([3, 4], -1)
    turn, lever = quat_from_euler(pad(yaw, (2, 0))), rotate(quat, com_b)
    return torch.cat([pos + shift + (lever - rotate(turn, lever)), quat_mul(turn, quat)], -1)
