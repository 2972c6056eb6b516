# mypy: ignore-errors
"""Warp kernels between the backend contract's conventions and Newton's.

Newton's quaternions are xyzw. Its ball joints' velocities and torques are in the parent's frame,
and its free joints' in the world's, about the centre of mass. Per-world arrays are flat there.
"""

import mujoco
import warp as wp

wp.set_module_options({"enable_backward": False})

FREE = wp.constant(mujoco.mjtJoint.mjJNT_FREE.value)
BALL = wp.constant(mujoco.mjtJoint.mjJNT_BALL.value)


@wp.struct
class Joint:
    kind: int
    coordinate: int
    dof: int
    q_start: int
    qd_start: int
    """Newton orders joints differently, so it has addresses of its own."""
    body: int
    """The child's row, at which `com` has each world's centre of mass in the child's frame."""
    reference: float
    """A hinge's or slide's MuJoCo coordinate where Newton's is zero."""


@wp.func
def read3(values: wp.array2d[float], world: int, start: int):
    return wp.vec3(values[world, start], values[world, start + 1], values[world, start + 2])


@wp.func
def write3(values: wp.array2d[float], world: int, start: int, vector: wp.vec3):
    for axis in range(3):
        values[world, start + axis] = vector[axis]


@wp.func
def read_xyzw(values: wp.array2d[float], world: int, start: int):
    return wp.quat(read3(values, world, start), values[world, start + 3])


@wp.kernel
def to_newton(
    mask: wp.array[bool],
    joints: wp.array[Joint],
    com: wp.array2d[wp.vec3],
    qpos: wp.array2d[float],
    qvel: wp.array2d[float],
    q: wp.array2d[float],
    qd: wp.array2d[float],
):
    world, index = wp.tid()
    if not mask[world]:
        return
    joint = joints[index]
    if joint.kind != FREE and joint.kind != BALL:
        q[world, joint.q_start] = qpos[world, joint.coordinate] - joint.reference
        qd[world, joint.qd_start] = qvel[world, joint.dof]
        return
    linear = wp.where(joint.kind == FREE, 3, 0)
    at = joint.coordinate + linear
    turn = wp.normalize(wp.quat(read3(qpos, world, at + 1), qpos[world, at]))
    for axis in range(4):
        q[world, joint.q_start + linear + axis] = turn[axis]
    spin = wp.quat_rotate(turn, read3(qvel, world, joint.dof + linear))
    write3(qd, world, joint.qd_start + linear, spin)
    if joint.kind == FREE:
        write3(q, world, joint.q_start, read3(qpos, world, joint.coordinate))
        swept = wp.cross(spin, wp.quat_rotate(turn, com[world, joint.body]))
        write3(qd, world, joint.qd_start, read3(qvel, world, joint.dof) + swept)


@wp.kernel
def from_newton(
    joints: wp.array[Joint],
    com: wp.array2d[wp.vec3],
    q: wp.array2d[float],
    qd: wp.array2d[float],
    qpos: wp.array2d[float],
    qvel: wp.array2d[float],
    diverged: wp.array[bool],
):
    world, index = wp.tid()
    joint = joints[index]
    if not wp.isfinite(q[world, joint.q_start] + qd[world, joint.qd_start]):
        diverged[world] = True
    if joint.kind != FREE and joint.kind != BALL:
        qpos[world, joint.coordinate] = q[world, joint.q_start] + joint.reference
        qvel[world, joint.dof] = qd[world, joint.qd_start]
        return
    linear = wp.where(joint.kind == FREE, 3, 0)
    at = joint.coordinate + linear
    turn = read_xyzw(q, world, joint.q_start + linear)
    qpos[world, at] = turn[3]
    write3(qpos, world, at + 1, read3(q, world, joint.q_start + linear))
    spin = read3(qd, world, joint.qd_start + linear)
    write3(qvel, world, joint.dof + linear, wp.quat_rotate_inv(turn, spin))
    if joint.kind == FREE:
        write3(qpos, world, joint.coordinate, read3(q, world, joint.q_start))
        swept = wp.cross(spin, wp.quat_rotate(turn, com[world, joint.body]))
        write3(qvel, world, joint.dof, read3(qd, world, joint.qd_start) - swept)


@wp.kernel
def efforts_to_newton(
    joints: wp.array[Joint],
    com: wp.array2d[wp.vec3],
    q: wp.array2d[float],
    effort: wp.array2d[float],
    joint_f: wp.array2d[float],
):
    world, index = wp.tid()
    joint = joints[index]
    if joint.kind == BALL:
        turn = read_xyzw(q, world, joint.q_start)
        write3(
            joint_f, world, joint.qd_start, wp.quat_rotate(turn, read3(effort, world, joint.dof))
        )
    elif joint.kind == FREE:
        turn = read_xyzw(q, world, joint.q_start + 3)
        force = read3(effort, world, joint.dof)
        torque = wp.quat_rotate(turn, read3(effort, world, joint.dof + 3))
        write3(joint_f, world, joint.qd_start, force)
        write3(
            joint_f,
            world,
            joint.qd_start + 3,
            torque - wp.cross(wp.quat_rotate(turn, com[world, joint.body]), force),
        )
    else:
        joint_f[world, joint.qd_start] = effort[world, joint.dof]


@wp.kernel
def narrow_force_ranges(
    addresses: wp.array2d[int],
    speeds: wp.array[float],
    qvel: wp.array2d[float],
    at_stall: wp.array2d[wp.vec2],
    force_ranges: wp.array2d[wp.vec2],
):
    """A row of `addresses` is a motor's DOF, its actuator, and that actuator in the solver."""
    world, motor = wp.tid()
    ratio = qvel[world, addresses[motor, 0]] / speeds[motor]
    available = wp.vec2(wp.clamp(1.0 + ratio, 0.0, 1.0), wp.clamp(1.0 - ratio, 0.0, 1.0))
    stall = at_stall[world, addresses[motor, 1]]
    force_ranges[world, addresses[motor, 2]] = wp.cw_mul(available, stall)


@wp.kernel
def clear_efforts(mask: wp.array[bool], actuated: wp.array2d[float], applied: wp.array2d[float]):
    world, dof = wp.tid()
    if mask[world]:
        actuated[world, dof] = 0.0
        applied[world, dof] = 0.0


@wp.kernel
def publish_bodies(
    body_q: wp.array[wp.transform],
    body_qd: wp.array[wp.spatial_vector],
    pos: wp.array2d[float],
    quat: wp.array2d[float],
    velocity: wp.array2d[float],
):
    body = wp.tid()
    turn = wp.transform_get_rotation(body_q[body])
    write3(pos, body, 0, wp.transform_get_translation(body_q[body]))
    quat[body, 0] = turn[3]
    write3(quat, body, 1, wp.vec3(turn[0], turn[1], turn[2]))
    write3(velocity, body, 0, wp.spatial_top(body_qd[body]))
    write3(velocity, body, 3, wp.spatial_bottom(body_qd[body]))


@wp.kernel
def note_faults(
    flags: wp.array[int],
    bad_acceleration: int,
    out_of_room: int,
    diverged: wp.array[bool],
    overflows: wp.array[int],
    kinds_seen: wp.array[int],
):
    world = wp.tid()
    if (flags[world] & bad_acceleration) != 0:
        diverged[world] = True
    if (flags[world] & out_of_room) != 0:
        overflows[world] += 1
        kinds_seen[world] = kinds_seen[world] | (flags[world] & out_of_room)


@wp.func
def to_world(pos: wp.array2d[float], quat: wp.array2d[float], body: int, point: wp.vec3):
    if body < 0:
        return point
    return read3(pos, body, 0) + wp.quat_rotate(wp.quat(read3(quat, body, 1), quat[body, 0]), point)


@wp.kernel
def sum_contacts(
    count: wp.array[int],
    shape0: wp.array[int],
    shape1: wp.array[int],
    point0: wp.array[wp.vec3],
    point1: wp.array[wp.vec3],
    contact_f: wp.array[wp.spatial_vector],
    shape_body: wp.array[int],
    pos: wp.array2d[float],
    quat: wp.array2d[float],
    pair_of: wp.array2d[int],
    force: wp.array2d[wp.vec3],
    moment: wp.array2d[wp.vec3],
    weight: wp.array2d[float],
):
    """`pair_of[row, other row]` is a sensed pair or -1; its last column stands for anything."""
    contact, side = wp.tid()
    if contact >= count[0] or shape0[contact] < 0 or shape1[contact] < 0:
        return
    body0, body1 = shape_body[shape0[contact]], shape_body[shape1[contact]]
    body, other = wp.where(side == 0, body0, body1), wp.where(side == 0, body1, body0)
    if body < 0:
        return
    rows = pair_of.shape[0]
    push = wp.spatial_top(contact_f[contact]) * wp.where(side == 0, 1.0, -1.0)
    ends = to_world(pos, quat, body0, point0[contact]) + to_world(pos, quat, body1, point1[contact])
    for specific in range(2):
        if specific == 0 or other >= 0:
            pair = pair_of[body % rows, wp.where(specific == 0, rows, other % rows)]
            if pair >= 0:
                wp.atomic_add(force, body // rows, pair, push)
                wp.atomic_add(moment, body // rows, pair, 0.5 * wp.length(push) * ends)
                wp.atomic_add(weight, body // rows, pair, wp.length(push))


@wp.kernel
def normalise_contacts(weight: wp.array2d[float], moment: wp.array2d[wp.vec3]):
    world, pair = wp.tid()
    if weight[world, pair] > 0.0:
        moment[world, pair] = moment[world, pair] / weight[world, pair]
