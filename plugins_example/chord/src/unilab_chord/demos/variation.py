"""How one demonstration differs from the recording, and the motion that it should then follow."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, field_validator
from scipy.ndimage import gaussian_filter1d

from unilab_chord.control.scene import FRICTION_FACTORS, MASS_FACTORS
from unilab_chord.hands.rig import Rig
from unilab_chord.scene.geometry import (
    add_steps,
    blend_poses,
    pose_to_world,
    quat_to_matrix,
    rotate,
    smoothstep,
    yaw_quat,
)
from unilab_chord.scene.reference import Motion, Reference, RigidBody
from unilab_core import Config

NUM_SIZES = 7
"""Sizes are spread evenly over their range, since each needs a scene in the dataset."""
_APPROACH_STEPS, _ACROSS_SHARE, _DESCENT_FROM = 30, 0.75, 0.25
"""The approach goes across in this share of its steps, and down from that share on."""
_HOME_HEIGHT = 0.1
"""The robot starts around the recording's first pose, but this many metres higher."""
_TURN_PER_METRE, _CURL_PER_METRE = 3.0, 2.0
"""A start's radians at the wrist and at each finger joint, per metre of `demos.start`."""


class DemosCfg(Config):
    """The `demos` section: the ranges from which each episode is drawn."""

    shift: float = Field(default=0.15, ge=0, le=2)
    """The objects' largest shift along the world's x and y, in metres."""
    yaw: float = Field(default=45.0, ge=0, le=180)
    """Their largest turn about the vertical, in degrees."""
    size: float = Field(default=0.15, ge=0, le=0.5)
    """The largest change of their size, as a fraction."""
    mass: tuple[PositiveFloat, PositiveFloat] = MASS_FACTORS
    """The range of the factor on their mass, whatever their size."""
    friction: tuple[PositiveFloat, PositiveFloat] = FRICTION_FACTORS
    """The range of the factor on every friction."""
    start: float = Field(default=0.05, ge=0, le=0.5)
    """The largest shift of each wrist's start along each axis, in metres. Its angles vary too."""
    budget: float = Field(default=200.0, ge=0, le=10_000)
    """The control steps that an episode's repair may simulate, for each step of the episode."""

    @field_validator("mass", "friction")
    @classmethod
    def _check_range(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] > bounds[1]:
            raise ValueError(f"it must rise, and is {list(bounds)}.")
        return bounds

    @property
    def sizes(self) -> list[float]:
        """The factors on the objects' size."""
        return np.unique(1 + self.size * np.linspace(-1, 1, NUM_SIZES)).round(6).tolist()


@dataclass(frozen=True)
class Variation:
    """One episode's draw."""

    shift: np.ndarray
    """The objects' shift along x and y, in metres, (2,)."""
    yaw: float
    """Their turn about the vertical through where they start, in radians."""
    size: float
    mass: float
    friction: float
    start: np.ndarray
    """The step from each hand's home pose to its start, (H, 6 + J)."""

    @classmethod
    def sample(cls, cfg: DemosCfg, rig: Rig, rng: np.random.Generator) -> Self:
        scales = np.repeat([1, _TURN_PER_METRE, _CURL_PER_METRE], [3, 3, len(rig.spec.joints)])
        return cls(
            shift=rng.uniform(-cfg.shift, cfg.shift, 2),
            yaw=np.radians(rng.uniform(-cfg.yaw, cfg.yaw)),
            size=float(rng.choice(cfg.sizes)),
            mass=rng.uniform(*cfg.mass),
            friction=rng.uniform(*cfg.friction),
            start=cfg.start * scales * rng.uniform(-1, 1, (len(rig.sides), len(scales))),
        )

    def narrowed(self, share: float) -> Self:
        """Return the draw with only a share of its placement and of its start."""
        return replace(
            self, shift=share * self.shift, yaw=share * self.yaw, start=share * self.start
        )


def resized_objects(reference: Reference, size: float) -> Reference:
    """Return the reference with its objects scaled about their origins, at the same mass."""
    hinge = reference.hinge and replace(reference.hinge, pos=size * reference.hinge.pos)
    return replace(
        reference, bodies=tuple(_resized(b, size) for b in reference.bodies), hinge=hinge
    )


def _resized(body: RigidBody, size: float) -> RigidBody:
    return replace(
        body,
        com=size * body.com,
        inertia=size**2 * body.inertia,
        radius=size * body.radius,
        vertices=size * body.vertices,
        hulls=tuple(size * hull for hull in body.hulls),
    )


def resized_motion(reference: Reference, size: float, max_drop: float) -> Motion:
    """Return the motion for objects of another size.

    An object grows about the point below its centre that is level with its lowest one, so it still
    rests where it did. A hand moves as its contacts do, and keeps that offset while it is free.
    It goes down by at most `max_drop` metres.
    """
    motion, frames = reference.motion, np.arange(len(reference.motion))
    pivots = _pivots(reference)
    touched_pivots = pivots[frames[:, None, None], motion.contact_body.clip(min=0)]
    contact_shifts = (size - 1) * (motion.contact_pos - touched_pivots) * motion.touching[..., None]
    wrist_pos = motion.wrist_pos.copy()
    for hand, counts in enumerate(motion.touching.sum(2).T):
        if len(holding := np.flatnonzero(counts)):
            shifts = contact_shifts[holding, hand].sum(1) / counts[holding, None]
            shifts[:, 2] = shifts[:, 2].clip(min=-max_drop)
            by_axis = [np.interp(frames, holding, axis) for axis in shifts.T]
            wrist_pos[:, hand] += gaussian_filter1d(by_axis, 4, mode="nearest").T
    return replace(
        motion,
        wrist_pos=wrist_pos,
        object_pos=pivots + size * (motion.object_pos - pivots),
        contact_pos=motion.contact_pos + contact_shifts,
    )


def _pivots(reference: Reference) -> np.ndarray:
    """Return the point about which each body grows, which a lid shares with its base, (T, B, 3)."""
    motion, bodies = reference.motion, reference.bodies
    pivots = motion.object_pos + rotate(motion.object_quat, np.array([b.com for b in bodies]))
    upwards_b = quat_to_matrix(motion.object_quat)[..., 2, :]
    for index, body in enumerate(bodies):
        depths = (upwards_b[:, index] @ np.concatenate(body.hulls).T).min(1)
        pivots[:, index, 2] = motion.object_pos[:, index, 2] + depths
    if reference.hinge:
        pivots[:, 0, 2] = pivots[..., 2].min(1)
        pivots[:, 1] = pivots[:, 0]
    return pivots


def placement_of(variation: Variation, reference: Reference) -> np.ndarray:
    """Return the pose that takes the recording's world to the episode's, (7,)."""
    motion, turn = reference.motion, yaw_quat(variation.yaw)
    centres = np.array([body.com for body in reference.bodies])
    pivot = (motion.object_pos[0] + rotate(motion.object_quat[0], centres)).mean(0)
    return np.concatenate([pivot - rotate(turn, pivot) + [*variation.shift, 0], turn])


def moved(motion: Motion, placement: np.ndarray) -> Motion:
    """Return the whole motion, shifted and turned by a (7,) pose."""
    objects, turn = pose_to_world(placement, motion.object_poses()), placement[3:]
    return replace(
        motion.with_hand_poses(pose_to_world(placement, motion.hand_poses())),
        object_pos=objects[..., :3],
        object_quat=objects[..., 3:],
        contact_pos=placement[:3] + rotate(turn, motion.contact_pos),
        contact_normal=rotate(turn, motion.contact_normal),
    )


def start_poses(variation: Variation, recorded: Motion, rig: Rig) -> np.ndarray:
    """Return the hands' first poses, which do not depend on where the objects are, (H, 7 + J)."""
    poses = add_steps(recorded.hand_poses()[0], variation.start)
    poses[:, 2] += _HOME_HEIGHT
    for pose, transmission in zip(poses, rig.transmissions, strict=True):
        pose[7:] = transmission.project(pose[7:])
    return poses


def with_approach(motion: Motion, start: np.ndarray) -> Motion:
    """Return the motion after some steps in which the hands come from their (H, 7 + J) `start`."""
    steps, goal = np.arange(_APPROACH_STEPS), motion.hand_poses()[0]
    across = smoothstep(steps, 0, _ACROSS_SHARE * _APPROACH_STEPS)[:, None]
    down = smoothstep(steps, _DESCENT_FROM * _APPROACH_STEPS, _APPROACH_STEPS)[:, None]
    approach = blend_poses(start * np.ones((len(steps), 1, 1)), goal, across)
    approach[..., 2] = start[:, 2] + down * (goal[:, 2] - start[:, 2])
    frames = np.append(0 * steps, np.arange(len(motion)))
    longer = replace(motion, **{name: values[frames] for name, values in motion.arrays().items()})
    longer.contact_body[steps] = -1
    return longer.with_hand_poses(np.concatenate([approach, motion.hand_poses()]))
