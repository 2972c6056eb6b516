# mypy: ignore-errors
"""Warp kernels that convert between the backend interface's conventions and Newton's.

Newton's quaternions are xyzw. The velocities and torques of its ball joints are in the parent's
frame, and those of its free joints are in the world frame, about the centre of mass.
"""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np
import warp as wp

from unilab_core.sim.backends.base import GeomPair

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
    """Newton orders joints differently, so `q_start` and `qd_start` are its own addresses."""
    body: int
    """The child body's row, which also indexes `com`: each env's centres of mass in body frames."""
    reference: float
    """The MuJoCo coordinate of a hinge or slide at which Newton's coordinate is zero."""


@wp.func
def read3(values: wp.array2d[float], env: int, start: int):
    return wp.vec3(values[env, start], values[env, start + 1], values[env, start + 2])


@wp.func
def write3(values: wp.array2d[float], env: int, start: int, vector: wp.vec3):
    for axis in range(3):
        values[env, start + axis] = vector[axis]


@wp.func
def read_xyzw(values: wp.array2d[float], env: int, start: int):
    return wp.quat(read3(values, env, start), values[env, start + 3])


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
    env, index = wp.tid()
    if not mask[env]:
        return
    joint = joints[index]
    if joint.kind != FREE and joint.kind != BALL:
        q[env, joint.q_start] = qpos[env, joint.coordinate] - joint.reference
        qd[env, joint.qd_start] = qvel[env, joint.dof]
        return
    linear = wp.where(joint.kind == FREE, 3, 0)
    at = joint.coordinate + linear
    rotation = wp.normalize(wp.quat(read3(qpos, env, at + 1), qpos[env, at]))
    for axis in range(4):
        q[env, joint.q_start + linear + axis] = rotation[axis]
    ang_vel = wp.quat_rotate(rotation, read3(qvel, env, joint.dof + linear))
    write3(qd, env, joint.qd_start + linear, ang_vel)
    if joint.kind == FREE:
        write3(q, env, joint.q_start, read3(qpos, env, joint.coordinate))
        transport = wp.cross(ang_vel, wp.quat_rotate(rotation, com[env, joint.body]))
        write3(qd, env, joint.qd_start, read3(qvel, env, joint.dof) + transport)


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
    env, index = wp.tid()
    joint = joints[index]
    if not wp.isfinite(q[env, joint.q_start] + qd[env, joint.qd_start]):
        diverged[env] = True
    if joint.kind != FREE and joint.kind != BALL:
        qpos[env, joint.coordinate] = q[env, joint.q_start] + joint.reference
        qvel[env, joint.dof] = qd[env, joint.qd_start]
        return
    linear = wp.where(joint.kind == FREE, 3, 0)
    at = joint.coordinate + linear
    rotation = read_xyzw(q, env, joint.q_start + linear)
    qpos[env, at] = rotation[3]
    write3(qpos, env, at + 1, read3(q, env, joint.q_start + linear))
    ang_vel = read3(qd, env, joint.qd_start + linear)
    write3(qvel, env, joint.dof + linear, wp.quat_rotate_inv(rotation, ang_vel))
    if joint.kind == FREE:
        write3(qpos, env, joint.coordinate, read3(q, env, joint.q_start))
        transport = wp.cross(ang_vel, wp.quat_rotate(rotation, com[env, joint.body]))
        write3(qvel, env, joint.dof, read3(qd, env, joint.qd_start) - transport)


@wp.kernel
def efforts_to_newton(
    joints: wp.array[Joint],
    com: wp.array2d[wp.vec3],
    q: wp.array2d[float],
    effort: wp.array2d[float],
    joint_f: wp.array2d[float],
):
    env, index = wp.tid()
    joint = joints[index]
    if joint.kind == BALL:
        rotation = read_xyzw(q, env, joint.q_start)
        write3(
            joint_f, env, joint.qd_start, wp.quat_rotate(rotation, read3(effort, env, joint.dof))
        )
    elif joint.kind == FREE:
        rotation = read_xyzw(q, env, joint.q_start + 3)
        force = read3(effort, env, joint.dof)
        torque = wp.quat_rotate(rotation, read3(effort, env, joint.dof + 3))
        write3(joint_f, env, joint.qd_start, force)
        write3(
            joint_f,
            env,
            joint.qd_start + 3,
            torque - wp.cross(wp.quat_rotate(rotation, com[env, joint.body]), force),
        )
    else:
        joint_f[env, joint.qd_start] = effort[env, joint.dof]


@wp.kernel
def narrow_force_ranges(
    addresses: wp.array2d[int],
    speeds: wp.array[float],
    qvel: wp.array2d[float],
    at_stall: wp.array2d[wp.vec2],
    force_ranges: wp.array2d[wp.vec2],
):
    """Apply torque-speed curves. A row of `addresses` is (DOF, actuator, solver's actuator)."""
    env, motor = wp.tid()
    ratio = qvel[env, addresses[motor, 0]] / speeds[motor]
    available = wp.vec2(wp.clamp(1.0 + ratio, 0.0, 1.0), wp.clamp(1.0 - ratio, 0.0, 1.0))
    stall = at_stall[env, addresses[motor, 1]]
    force_ranges[env, addresses[motor, 2]] = wp.cw_mul(available, stall)


@wp.kernel
def clear_efforts(mask: wp.array[bool], actuated: wp.array2d[float], applied: wp.array2d[float]):
    env, dof = wp.tid()
    if mask[env]:
        actuated[env, dof] = 0.0
        applied[env, dof] = 0.0


@wp.kernel
def publish_bodies(
    body_q: wp.array[wp.transform],
    body_qd: wp.array[wp.spatial_vector],
    pos: wp.array2d[float],
    quat: wp.array2d[float],
    velocity: wp.array2d[float],
):
    body = wp.tid()
    rotation = wp.transform_get_rotation(body_q[body])
    write3(pos, body, 0, wp.transform_get_translation(body_q[body]))
    quat[body, 0] = rotation[3]
    write3(quat, body, 1, wp.vec3(rotation[0], rotation[1], rotation[2]))
    write3(velocity, body, 0, wp.spatial_top(body_qd[body]))
    write3(velocity, body, 3, wp.spatial_bottom(body_qd[body]))


@wp.kernel
def record_faults(
    flags: wp.array[int],
    bad_acceleration: int,
    overflow_bits: int,
    diverged: wp.array[bool],
    overflows: wp.array[int],
    kinds_seen: wp.array[int],
):
    env = wp.tid()
    if (flags[env] & bad_acceleration) != 0:
        diverged[env] = True
    if (flags[env] & overflow_bits) != 0:
        overflows[env] += 1
        kinds_seen[env] = kinds_seen[env] | (flags[env] & overflow_bits)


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
    """Sum contacts by body. `pair_of[row, other row]` is a pair or -1; its last column is "any"."""
    contact, side = wp.tid()
    if contact >= count[0] or shape0[contact] < 0 or shape1[contact] < 0:
        return
    body0, body1 = shape_body[shape0[contact]], shape_body[shape1[contact]]
    body, other = wp.where(side == 0, body0, body1), wp.where(side == 0, body1, body0)
    if body < 0:
        return
    rows = pair_of.shape[0]
    contact_force = wp.spatial_top(contact_f[contact]) * wp.where(side == 0, 1.0, -1.0)
    ends = to_world(pos, quat, body0, point0[contact]) + to_world(pos, quat, body1, point1[contact])
    for specific in range(2):
        if specific == 0 or other >= 0:
            pair = pair_of[body % rows, wp.where(specific == 0, rows, other % rows)]
            if pair >= 0:
                wp.atomic_add(force, body // rows, pair, contact_force)
                wp.atomic_add(moment, body // rows, pair, 0.5 * wp.length(contact_force) * ends)
                wp.atomic_add(weight, body // rows, pair, wp.length(contact_force))


@wp.kernel
def normalize_contacts(weight: wp.array2d[float], moment: wp.array2d[wp.vec3]):
    env, pair = wp.tid()
    if weight[env, pair] > 0.0:
        moment[env, pair] = moment[env, pair] / weight[env, pair]


@wp.struct
class GeomSets:
    first_pair: int
    """The column of the first geom pair among all sensed pairs."""
    is_sensed: wp.array2d[bool]
    is_other: wp.array2d[bool]
    """Like `is_sensed`, a mask of (pairs, shapes in one env)."""


def make_geom_sets(
    pairs: Sequence[GeomPair],
    first_pair: int,
    geom_shapes: Mapping[int, int],
    shapes_per_env: int,
    device: wp.Device,
) -> GeomSets:
    members = np.zeros((2, len(pairs), shapes_per_env), bool)
    for index, pair in enumerate(pairs):
        for side, geoms in enumerate(pair):
            if geoms is None:
                members[side, index] = True
            else:
                members[side, index, [geom_shapes[g] for g in geoms if g in geom_shapes]] = True
    sets = GeomSets()
    sets.first_pair = first_pair
    sets.is_sensed, sets.is_other = (wp.array(side, dtype=bool, device=device) for side in members)
    return sets


@wp.kernel
def sum_geom_contacts(
    count: wp.array[int],
    shape0: wp.array[int],
    shape1: wp.array[int],
    point0: wp.array[wp.vec3],
    point1: wp.array[wp.vec3],
    contact_f: wp.array[wp.spatial_vector],
    shape_body: wp.array[int],
    pos: wp.array2d[float],
    quat: wp.array2d[float],
    sets: GeomSets,
    force: wp.array2d[wp.vec3],
    moment: wp.array2d[wp.vec3],
    weight: wp.array2d[float],
):
    contact, side = wp.tid()
    first, second = shape0[contact], shape1[contact]
    if contact >= count[0] or first < 0 or second < 0:
        return
    shapes = sets.is_sensed.shape[1]
    env = first // shapes
    sensed = wp.where(side == 0, first, second) % shapes
    other = wp.where(side == 0, second, first) % shapes
    contact_force = wp.spatial_top(contact_f[contact]) * wp.where(side == 0, 1.0, -1.0)
    ends = to_world(pos, quat, shape_body[first], point0[contact])
    ends += to_world(pos, quat, shape_body[second], point1[contact])
    for index in range(sets.is_sensed.shape[0]):
        if sets.is_sensed[index, sensed] and sets.is_other[index, other]:
            pair = sets.first_pair + index
            wp.atomic_add(force, env, pair, contact_force)
            wp.atomic_add(moment, env, pair, 0.5 * wp.length(contact_force) * ends)
            wp.atomic_add(weight, env, pair, wp.length(contact_force))
