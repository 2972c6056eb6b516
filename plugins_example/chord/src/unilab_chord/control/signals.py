"""The robot's signals as a dataset's columns, which evaluations and demonstrations share.

Each column has one hand's values, and then the other's.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from unilab_chord.control.scene import FloatingWristDriver, SceneViews
from unilab_chord.hands.rig import Rig
from unilab_chord.scene.building import body_name
from unilab_chord.scene.reference import Reference
from unilab_core.sim import Scene

_POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")


def column_names(rig: Rig, reference: Reference) -> dict[str, list[str]]:
    """Return the name of each value, for the columns whose values have names."""
    wrists = rig.arm_joints or rig.named(*(f"wrist_{axis}" for axis in _POSE))
    bodies = map(body_name, range(len(reference.bodies)))
    poses = [f"{body}_{axis}" for body in bodies for axis in _POSE]
    return {
        "observation.state": _by_hand(rig, wrists + rig.fingers),
        "observation.effort": _by_hand(rig, rig.arm_joints + rig.fingers),
        "observation.environment_state": [*poses, "size"],
        "observation.object_poses": poses,
        "action": _by_hand(rig, wrists + rig.servos),
    }


def _by_hand(rig: Rig, names: tuple[str, ...]) -> list[str]:
    return [name for side in rig.sides for name in names if name.startswith(f"{side}_")]


class RobotSignals:
    """Reads the columns from a scene, each (num_envs, size)."""

    def __init__(self, scene: Scene, views: SceneViews) -> None:
        self._views, rig = views, views.rig
        self._hinges = scene["hands"].joints(_by_hand(rig, rig.arm_joints + rig.fingers))

    def observed(self, size: float = 1.0) -> dict[str, Tensor]:
        """Return the state before a step. `size` is the objects' scale, beside the recording's."""
        views = self._views
        fingers = views.fingers.pos.unflatten(1, (views.num_hands, -1))
        poses = torch.cat([views.objects.pos_w, views.objects.quat_w], -1).flatten(1)
        return {
            "observation.state": torch.cat([views.wrists.joint_pos, fingers], 2).flatten(1),
            "observation.effort": self._hinges.effort,
            "observation.environment_state": pad(poses, (0, 1), value=size),
            "observation.object_poses": poses,
        }

    def applied(self) -> dict[str, Tensor]:
        """Return the targets of the last step, and what floating wrists added to their springs."""
        views = self._views
        motors = views.servos.ctrl.unflatten(1, (views.num_hands, -1))
        columns = {"action": torch.cat([views.wrists.joint_targets, motors], 2).flatten(1)}
        if isinstance(views.wrists, FloatingWristDriver):
            columns["control.wrist_torque"] = views.wrists.feedforward_torque.flatten(1)
        return columns
