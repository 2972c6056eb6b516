"""What the policy is told of the reference, and what only the critic knows."""

from torch import Tensor
from torch.nn.functional import pad

from unilab_core import TermContext
from unilab_core.managers import measured
from unilab_core.spatial import quat_inv, quat_mul, quat_to_rotvec, rotate_inv
from unilab_humanoid.playback import Playback
from unilab_humanoid.tracking import balance_error_w


@measured(units="rad or m")
def goal_joint_pos(runtime: TermContext, playback: Playback) -> Tensor:
    return playback.reference.joint_pos[playback.goal][:, playback.steered]


@measured(units="rad/s or m/s")
def goal_joint_vel(runtime: TermContext, playback: Playback) -> Tensor:
    return playback.reference.joint_vel[playback.goal][:, playback.steered]


@measured(units="m/s, then rad/s")
def goal_root_vel(runtime: TermContext, playback: Playback) -> Tensor:
    """In the frame of the goal's own root, (num_envs, 2, 3)."""
    reference, goal = playback.reference, playback.goal
    return rotate_inv(reference.root_quat[goal, None], reference.root_vel[goal].view(-1, 2, 3))


@measured(units="rad or m")
def joint_error(runtime: TermContext, playback: Playback) -> Tensor:
    """What the encoders read, less the current frame's positions."""
    joints = playback.joints
    errors = joints.to_encoder(joints.pos) - playback.reference.joint_pos[playback.frame]
    return errors[:, playback.steered]


@measured(units="rad/s or m/s")
def joint_vel_error(runtime: TermContext, playback: Playback) -> Tensor:
    return (playback.joints.vel - playback.reference.joint_vel[playback.frame])[:, playback.steered]


@measured("root", "rad/s")
def spin_error(runtime: TermContext, playback: Playback) -> Tensor:
    """What the gyro reads, less what it would on the reference."""
    reference, frame = playback.reference, playback.frame
    wanted = rotate_inv(reference.root_quat[frame], reference.root_vel[frame][:, 3:])
    return playback.root.ang_vel_b - wanted


@measured("root", "m/s")
def speed_error(runtime: TermContext, playback: Playback) -> Tensor:
    root, wanted = playback.root, playback.reference.root_vel[playback.frame][:, :3]
    return rotate_inv(root.quat_w, root.lin_vel_w - wanted)


@measured("root", "rad")
def root_turn(runtime: TermContext, playback: Playback) -> Tensor:
    """From the root's orientation to the current frame's, as a rotation vector."""
    wanted = playback.reference.root_quat[playback.frame]
    return quat_to_rotvec(quat_mul(quat_inv(playback.root.quat_w), wanted))


@measured("root", "m")
def root_shift(runtime: TermContext, playback: Playback) -> Tensor:
    """From the root's position to the current frame's. No sensor on a robot gives it."""
    root = playback.root
    return rotate_inv(root.quat_w, playback.reference.root_pos[playback.frame] - root.pos_w)


@measured("root", "m")
def extremity_shifts(runtime: TermContext, playback: Playback) -> Tensor:
    """From each hand and foot to its anchored goal, (num_envs, extremities, 3)."""
    shifts = (playback.anchored_goal()[0] - playback.bodies.pos_w)[:, playback.extremities]
    return rotate_inv(playback.root.quat_w[:, None], shifts)


@measured("root", "m")
def balance_error(runtime: TermContext, playback: Playback) -> Tensor:
    return rotate_inv(playback.root.quat_w, pad(balance_error_w(playback), (0, 1)))
