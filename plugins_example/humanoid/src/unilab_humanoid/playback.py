"""Plays the reference, and starts episodes on it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unilab_core import TermContext, mdp
from unilab_core.overlays import Ghost
from unilab_core.sim import Entity
from unilab_core.spatial import quat_from_euler, quat_inv, quat_mul, rotate
from unilab_humanoid.anatomy import Anatomy
from unilab_humanoid.reference import Reference

_HARD_START_SHARE = 0.4
# Half-widths of a start's noise: m, rad, m/s and rad/s.
_SHIFT, _TURN, _BEND, _SPEED, _SPIN = 0.02, 0.03, 0.03, 0.1, 0.2
_HIGHEST_DROP = 0.015


class Playback(mdp.Playhead):
    """A step leads from `frame` to `goal`, and is judged against the goal."""

    def __init__(
        self, runtime: TermContext, anatomy: Anatomy, reference: Reference, training: bool
    ) -> None:
        super().__init__(runtime, [len(reference.root_pos)], training, _HARD_START_SHARE)
        self._context = runtime
        self.reference = reference.to(runtime.device)
        robot: Entity = runtime.scene["robot"]
        self.root, self.joints = robot.root, robot.joints()
        steered = [anatomy.joints.index(name) for name in anatomy.action_scale]
        self.steered = torch.tensor(steered, device=runtime.device)
        self.bodies = robot.bodies(anatomy.bodies)

        def places(names: Sequence[str]) -> Tensor:
            return torch.tensor([anatomy.bodies.index(n) for n in names], device=runtime.device)

        self.anchor = anatomy.bodies.index(anatomy.anchor)
        self.scored, self.extremities = slice(len(anatomy.scored)), places(anatomy.extremities)
        self._about_z = torch.tensor([1.0, 0, 0, 1], device=runtime.device)

    @property
    def goal(self) -> Tensor:
        """The next frame, (num_envs,)."""
        return (self.frame + 1).minimum(self.last_frame)

    def anchored_goal(self) -> tuple[Tensor, Tensor]:
        """The goal's bodies, moved and turned along the floor to where the robot's anchor is.

        Heights and tilts stay as recorded. Positions (num_envs, bodies, 3), and quaternions.
        """
        pos, quat = self.reference.body_pos[self.goal], self.reference.body_quat[self.goal]
        anchor = slice(self.anchor, self.anchor + 1)
        turn = quat_mul(self.bodies.quat_w[:, anchor], quat_inv(quat[:, anchor]))
        heading = torch.nn.functional.normalize(turn * self._about_z, dim=-1)
        origin = torch.cat([self.bodies.pos_w[:, anchor, :2], pos[:, anchor, 2:]], -1)
        return origin + rotate(heading, pos - pos[:, anchor]), quat_mul(heading, quat)

    def reset(self, mask: Tensor) -> None:
        super().reset(mask)
        reference, frame, draw = self.reference, self.frame, self._context.uniform
        drop = reference.lift[frame, None] + draw(0, _HIGHEST_DROP, 1)
        pos = reference.root_pos[frame] + torch.cat([draw(-_SHIFT, _SHIFT, 2), drop], 1)
        quat = quat_mul(quat_from_euler(draw(-_TURN, _TURN, 3)), reference.root_quat[frame])
        self.root.write_pose_w(pos, quat, mask)
        linear, angular = reference.root_vel[frame].split(3, 1)
        self.root.write_vel_w(
            linear + draw(-_SPEED, _SPEED, 3), angular + draw(-_SPIN, _SPIN, 3), mask
        )
        bent = reference.joint_pos[frame] + draw(-_BEND, _BEND, len(self.joints.names))
        self.joints.write_pos(bent.clamp(*self.joints.limits.unbind(-1)), mask)
        self.joints.write_vel(reference.joint_vel[frame], mask)


def ghost(runtime: TermContext, playback: Playback) -> Ghost:
    reference, frame = playback.reference, playback.frame
    pose = torch.cat([reference.root_pos[frame], reference.root_quat[frame]], 1)
    joints = dict(zip(playback.joints.names, reference.joint_pos[frame].T, strict=True))
    return Ghost("robot", {playback.root.joint_name: pose, **joints})
