"""Mounts hands on floating wrists, with the task's servos in place of the model's actuators."""

from dataclasses import dataclass

import mujoco
import numpy as np

from unilab_chord.hands.models import HandModel
from unilab_chord.hands.motors import Motor, Transmission, add_servo, find_transmission
from unilab_chord.hands.sharpa import set_point_mass
from unilab_chord.scene.building import CollisionGroup, Collisions
from unilab_chord.scene.reference import Motion
from unilab_core import UserError


@dataclass(frozen=True)
class WristGains:
    """The gains of a floating wrist's PD controller."""

    linear_kp: float
    linear_kd: float
    angular_kp: float
    angular_kd: float
    feed_velocity: bool
    """Whether the target's velocity is fed forward."""


WRIST_GAINS = {
    "tracking": WristGains(300.0, 35.0, 25.0, 1.5, feed_velocity=True),
    "published": WristGains(25.0, 6.0, 25.0, 6.0, feed_velocity=False),
}
"""The gains for each value of `task.wrist`."""
WRIST_EFFORT = 45.0
"""A floating wrist's limit on each axis, in N or N·m."""


class Rig:
    """The robot: for each hand, three slides and a ball joint that hold the palm's world pose.

    Each tuple of names lists one hand's parts, then the other's.
    """

    slides: tuple[str, ...] = ()
    balls: tuple[str, ...] = ()
    arm_joints: tuple[str, ...] = ()

    def __init__(
        self,
        model: HandModel,
        sides: tuple[str, ...],
        gains: WristGains = WRIST_GAINS["tracking"],
        collisions: Collisions | None = None,
    ) -> None:
        spec = model.spec
        self.model, self.spec, self.sides, self.gains = model, spec, sides, gains
        self.collisions = collisions or Collisions()
        self._name_wrist_joints()
        self.fingers = self.named(*spec.joints)
        self.palms = self.named(spec.palm)
        self.keypoint_links = self.named(spec.palm, *spec.fingertips)
        self.contact_links = self.named(*spec.contact_links)

        hands = [model.load(side) for side in sides]
        self.transmissions = [find_transmission(hand, spec) for hand in hands]
        if len({len(transmission.motors) for transmission in self.transmissions}) > 1:
            raise UserError("The two hands of the spec differ in how many motors they have.")
        self.mjspec = mujoco.MjSpec()
        self.mjspec.compiler.degree = False
        for side, hand, transmission in zip(sides, hands, self.transmissions, strict=True):
            self._adapt_hand(hand, side, transmission)
            try:
                self._mount(hand, side)
            except ValueError as error:  # The wrist or the arm may have one of the hand's names.
                raise UserError(f"The {side} hand cannot be mounted: {error}") from error
        for name in (*self.slides, *self.balls, *self.fingers):
            self.mjspec.joint(name).armature = 0.01
        self._add_wrist_servos()
        self.servos = self._add_finger_servos()
        if self.collisions.self_collision:
            for pair in spec.never_colliding:
                for first, second in zip(*map(self.named, pair), strict=True):
                    self.mjspec.add_exclude(bodyname1=first, bodyname2=second)

    @property
    def joints(self) -> tuple[str, ...]:
        """Every joint, in the order of `joint_values`."""
        return self.slides + self.balls + self.arm_joints + self.fingers

    @property
    def points(self) -> np.ndarray:
        """The wrists and fingertips in the frames of the `keypoint_links`, (H, 1 + digits, 3)."""
        return np.array([self.model.points[side] for side in self.sides])

    def named(self, *names: str) -> tuple[str, ...]:
        """Return the rig's names for some of the spec's, hand by hand."""
        return tuple(f"{side}_{name}" for side in self.sides for name in names)

    def to_motors(self, angles: np.ndarray) -> np.ndarray:
        """Convert (..., H, J) joint angles to (..., H, M) motor positions."""
        by_hand = enumerate(self.transmissions)
        return np.stack([each.to_motors(angles[..., hand, :]) for hand, each in by_hand], -2)

    def steps_to_motors(self, steps: np.ndarray) -> np.ndarray:
        """Convert (..., H, 6 + J) steps of the wrists and the joints to (..., H, 6 + M)."""
        by_hand = enumerate(self.transmissions)
        motors = np.stack([steps[..., hand, 6:] @ each.moments.T for hand, each in by_hand], -2)
        return np.concatenate([steps[..., :6], motors], -1)

    def _name_wrist_joints(self) -> None:
        self.slides = self.named("wrist_x", "wrist_y", "wrist_z")
        self.balls = self.named("wrist_ball")

    def _add_wrist_servos(self) -> None:
        for name in self.slides:
            slide = Motor(name, None, (-WRIST_EFFORT, WRIST_EFFORT))
            add_servo(self.mjspec, slide, self.gains.linear_kp, self.gains.linear_kd)

    def _add_finger_servos(self) -> tuple[str, ...]:
        """Add a servo for each motor, and return their names."""
        names, kp, kd = [], self.spec.finger_kp, self.spec.finger_kd
        for side, transmission in zip(self.sides, self.transmissions, strict=True):
            for motor, scale in zip(transmission.motors, transmission.gain_scales, strict=True):
                names.append(f"{side}_{motor.name}")
                add_servo(self.mjspec, motor._replace(name=names[-1]), scale * kp, scale * kd)
        return tuple(names)

    def _mount(self, hand: mujoco.MjSpec, side: str) -> None:
        # The ball is on the palm, since Newton cannot import it on one body with the slides.
        carriage = self.mjspec.worldbody.add_body(name=f"{side}_carriage", gravcomp=1)
        set_point_mass(carriage, 3e-4)
        slide, ball = mujoco.mjtJoint.mjJNT_SLIDE, mujoco.mjtJoint.mjJNT_BALL
        for name, axis in zip("xyz", np.eye(3), strict=True):
            carriage.add_joint(
                name=f"{side}_wrist_{name}", type=slide, axis=axis, frictionloss=0.01
            )
        palm = self._detach_palm(hand)
        wrist = palm.add_joint(
            name="wrist_ball", type=ball, damping=self.gains.angular_kd, frictionloss=0.01
        )
        # The new joint has taken the hand's <default>, which is meant for fingers.
        wrist.limited, wrist.pos, wrist.ref = mujoco.mjtLimited.mjLIMITED_FALSE, [0, 0, 0], 0
        wrist.stiffness, wrist.springdamper = np.zeros_like(wrist.stiffness), [0, 0]
        carriage.add_frame().attach_body(palm, f"{side}_", "")

    def _detach_palm(self, hand: mujoco.MjSpec) -> mujoco.MjsBody:
        """Return the palm, at its parent's origin and with no joint of its own."""
        palm = hand.body(self.spec.palm)
        for joint in palm.joints:
            hand.delete(joint)
        palm.pos, palm.quat = [0, 0, 0], [1, 0, 0, 0]
        palm.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        return palm

    def _adapt_hand(self, hand: mujoco.MjSpec, side: str, transmission: Transmission) -> None:
        self._adapt_links(hand, CollisionGroup[f"{side.upper()}_HAND"])
        for actuator in hand.actuators:
            hand.delete(actuator)
        servoed = {motor.name for motor in transmission.motors if motor.gear is None}
        for joint in hand.joints:
            joint.solref_limit = [-10000, -10]
            if joint.name in servoed:
                joint.frictionloss, joint.damping = 0, np.zeros_like(joint.damping)

    def _adapt_links(self, robot: mujoco.MjSpec, group: CollisionGroup) -> None:
        """Give the links the task's contact settings and gravity compensation."""
        for mesh in robot.meshes:
            self.collisions.limit_hull(mesh)
        for geom in robot.geoms:
            if geom.contype or geom.conaffinity:
                self.collisions.configure(geom, group)
        for body in robot.bodies[1:]:
            body.gravcomp = 1


def joint_values(motion: Motion, frame: int, arms: np.ndarray | None) -> list[np.ndarray]:
    """Return the value of each of `Rig.joints` in a frame. `arms` has any arms' angles, (H, A)."""
    floating = [*motion.wrist_pos[frame].ravel(), *motion.wrist_quat[frame]]
    return [*(floating if arms is None else arms.ravel()), *motion.finger_pos[frame].ravel()]
