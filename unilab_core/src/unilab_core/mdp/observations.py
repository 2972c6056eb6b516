"""Observation terms, and overlays of the ray sensors. `_b` is the frame of the entity's root."""

import torch
from torch import Tensor

from unilab_core.managers.context import Command, TermContext
from unilab_core.managers.observations import measured
from unilab_core.overlays import Points
from unilab_core.sim.entity import Entity
from unilab_core.sim.joints import Joints
from unilab_core.sim.rays import DepthCamera, HeightScanner
from unilab_core.sim.sensors import ContactSensor, Sensors


@measured("joint", "rad or m", from_default=True)
def joint_pos(runtime: TermContext, entity: Entity, joints: Joints, biased: bool = True) -> Tensor:
    """Return the joint positions minus their defaults, in rad or m, (num_envs, joints).

    They include the encoders' bias. With `biased=False`, as for a critic, they are the true ones.
    """
    return (joints.to_encoder(joints.pos) if biased else joints.pos) - joints.default_pos


@measured("joint", "rad/s or m/s")
def joint_vel(runtime: TermContext, entity: Entity, joints: Joints) -> Tensor:
    """Return the joint velocities in rad/s or m/s, (num_envs, joints)."""
    return joints.vel


@measured("joint", "N·m or N")
def joint_effort(runtime: TermContext, entity: Entity, joints: Joints) -> Tensor:
    """Return the torque or force applied in the last substep, in N·m or N, (num_envs, joints)."""
    return joints.effort


@measured("world", "m")
def root_height(runtime: TermContext, entity: Entity) -> Tensor:
    """Return the root's height above z = 0 in metres, (num_envs,)."""
    return entity.root.pos_w[:, 2]


@measured("root", "m/s")
def root_lin_vel_b(runtime: TermContext, entity: Entity) -> Tensor:
    """Return the root's linear velocity in its own frame, in m/s, (num_envs, 3)."""
    return entity.root.lin_vel_b


@measured("root", "rad/s")
def root_ang_vel_b(runtime: TermContext, entity: Entity) -> Tensor:
    """Return the root's angular velocity in its own frame, in rad/s, (num_envs, 3)."""
    return entity.root.ang_vel_b


@measured("root", "1")
def gravity_b(runtime: TermContext, entity: Entity) -> Tensor:
    """Return the projected gravity: its unit direction in the root's frame, (num_envs, 3)."""
    return entity.root.gravity_b


@measured(units="1")
def last_action(runtime: TermContext) -> Tensor:
    """Return the policy's last action, or zero after a reset, (num_envs, action_size)."""
    return runtime.actions.current


def command(runtime: TermContext, name: Command) -> Tensor:
    """Return the `value` of the named command."""
    return name.value  # type: ignore[attr-defined]


def sensor(runtime: TermContext, entity: Entity, sensors: Sensors) -> Tensor:
    """Return the readings of the model's own sensors, concatenated, (num_envs, total size)."""
    return sensors.values


def in_contact(runtime: TermContext, sensor: ContactSensor, threshold: float = 1.0) -> Tensor:
    """Return whether each sensed part's contact force exceeds `threshold` N, (num_envs, parts)."""
    return (torch.linalg.vector_norm(sensor.force_w, dim=-1) > threshold).any(-1)


@measured(units="m")
def height_scan(
    runtime: TermContext,
    sensor: HeightScanner,
    offset: float = 0.0,
    clip: tuple[float, float] | None = (-1.0, 1.0),
) -> Tensor:
    """Return the body's height above each scan point, less `offset`, in metres, (num_envs, points).

    With the standing height as `offset`, level ground reads 0 and a step up is negative.
    """
    heights = sensor.pos_w[:, 2:] - sensor.hits_w[..., 2] - offset
    return heights if clip is None else heights.clamp(*clip)


@measured("world", "m")
def height_above_terrain(runtime: TermContext, entity: Entity) -> Tensor:
    """Return the root's height above the terrain directly below it, in metres, (num_envs,)."""
    pos = entity.root.pos_w
    return pos[:, 2] - runtime.scene.terrain.height_at(pos[:, :2])


@measured(units="m")
def depth(runtime: TermContext, sensor: DepthCamera) -> Tensor:
    """Return a depth camera's image, in metres along its axis, (num_envs, height, width)."""
    return sensor.depth


def scan_points(runtime: TermContext, sensor: HeightScanner) -> Points:
    """Return an overlay of the points where a height scanner meets the ground."""
    return Points(sensor.hits_w, radius=0.012)


def depth_points(runtime: TermContext, sensor: DepthCamera) -> Points:
    """Return an overlay of the points that a depth camera sees within its range."""
    in_range = sensor.depth.flatten(1) < sensor.max_distance
    return Points(sensor.hits_w.flatten(1, 2), in_range, colour=(60, 200, 255), radius=0.012)
