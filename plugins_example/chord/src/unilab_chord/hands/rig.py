"""Puts hands on floating wrists, with the task's drives in place of the model's own."""

from dataclasses import dataclass

import mujoco
import numpy as np

from unilab_chord.hands.generated import set_point_mass
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.motors import Motor, Motors, add_servo, motors_of
from unilab_chord.physics.surfaces import Collisions, Surface
from unilab_core import UserError


@dataclass(frozen=True)
class WristGains:
    linear_kp: float
    linear_kd: float
    angular_kp: float
    angular_kd: float
    feed_velocity: bool


WRISTS = {
    "tracking": WristGains(300.0, 35.0, 25.0, 1.5, feed_velocity=True),
    "published": WristGains(25.0, 6.0, 25.0, 6.0, feed_velocity=False),
}
WRIST_EFFORT = 45.0


class Rig:
    """Each hand is world → three slides → ball → palm, so its wrist joints hold its world pose.

    Lists of names run through one hand, then the next.
    """

    def __init__(
        self,
        model: HandModel,
        sides: tuple[str, ...],
        gains: WristGains = WRISTS["tracking"],
        collisions: Collisions | None = None,
    ) -> None:
        self.model, self.spec, self.sides, self.gains = model, model.spec, sides, gains
        self.collisions = collisions or Collisions()
        spec = self.spec
        self._name_wrists()
        self.fingers = self.named(*spec.joints)
        self.palms = self.named(spec.palm)
        self.keypoints = self.named(spec.palm, *spec.fingertips)
        self.contact_links = self.named(*spec.contact_links)

        self.mjspec = mujoco.MjSpec()
        self.mjspec.compiler.degree = False
        hands = [model.load(side) for side in sides]
        self.motors = [motors_of(hand, spec) for hand in hands]
        """One for each hand."""
        if len({len(motors.each) for motors in self.motors}) > 1:
            raise UserError("The two hands of the spec differ in how many motors they have.")
        each_hand = list(zip(sides, hands, self.motors, strict=True))
        self.servos = tuple(f"{side}_{m.name}" for side, _, ours in each_hand for m in ours.each)
        """The fingers' actuators, one for each motor."""
        for side, hand, motors in each_hand:
            self._adapt(hand, side, motors)
            try:
                self._mount(hand, side)
            except ValueError as error:  # such as a name that the wrist or the arm has too
                raise UserError(f"The {side} hand cannot be mounted: {error}") from error
        for name in (*self.slides, *self.balls, *self.fingers):
            self.mjspec.joint(name).armature = 0.01
        self._drive_wrists()
        for side, _, motors in each_hand:
            for motor, share in zip(motors.each, motors.shares, strict=True):
                sided = motor._replace(name=f"{side}_{motor.name}")
                add_servo(self.mjspec, sided, share * spec.finger_kp, share * spec.finger_kd)
        if self.collisions.self_collision:
            for pair in spec.never_colliding:
                for first, second in zip(*map(self.named, pair), strict=True):
                    self.mjspec.add_exclude(bodyname1=first, bodyname2=second)

    @property
    def points(self) -> np.ndarray:
        """Each hand's wrist and fingertips, in its `keypoints`' frames, (H, 1 + digits, 3)."""
        return np.array([self.model.points[side] for side in self.sides])

    def named(self, *names: str) -> tuple[str, ...]:
        return tuple(f"{side}_{name}" for side in self.sides for name in names)

    def motor_positions(self, angles: np.ndarray) -> np.ndarray:
        """The fingers' (..., H, J) angles as their servos take them, (..., H, M)."""
        each = [motors.positions(angles[..., hand, :]) for hand, motors in enumerate(self.motors)]
        return np.stack(each, -2)

    def motor_changes(self, changes: np.ndarray) -> np.ndarray:
        """Changes of the wrists and fingers, (..., H, 6 + J), with the motors' for the fingers'."""
        each = [
            changes[..., hand, 6:] @ motors.moments.T for hand, motors in enumerate(self.motors)
        ]
        return np.concatenate([changes[..., :6], np.stack(each, -2)], -1)

    def _name_wrists(self) -> None:
        self.slides = self.named("wrist_x", "wrist_y", "wrist_z")
        self.balls = self.named("wrist_ball")
        self.arm_joints: tuple[str, ...] = ()

    def _drive_wrists(self) -> None:
        for name in self.slides:
            slide = Motor(name, None, (-WRIST_EFFORT, WRIST_EFFORT))
            add_servo(self.mjspec, slide, self.gains.linear_kp, self.gains.linear_kd)

    def _bare_palm(self, hand: mujoco.MjSpec) -> mujoco.MjsBody:
        """At its parent's origin, with no joint of its own."""
        palm = hand.body(self.spec.palm)
        for joint in palm.joints:
            hand.delete(joint)
        palm.pos, palm.quat = [0, 0, 0], [1, 0, 0, 0]
        palm.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        return palm

    def _mount(self, hand: mujoco.MjSpec, side: str) -> None:
        # The ball is on the palm, since Newton cannot import it on one body with the slides.
        carriage = self.mjspec.worldbody.add_body(name=f"{side}_carriage", gravcomp=1)
        set_point_mass(carriage, 3e-4)
        slide, ball = mujoco.mjtJoint.mjJNT_SLIDE, mujoco.mjtJoint.mjJNT_BALL
        for name, axis in zip("xyz", np.eye(3), strict=True):
            carriage.add_joint(
                name=f"{side}_wrist_{name}", type=slide, axis=axis, frictionloss=0.01
            )
        palm = self._bare_palm(hand)
        wrist = palm.add_joint(
            name="wrist_ball", type=ball, damping=self.gains.angular_kd, frictionloss=0.01
        )
        # It has taken the hand's <default>, which is meant for fingers.
        wrist.limited, wrist.pos, wrist.ref = mujoco.mjtLimited.mjLIMITED_FALSE, [0, 0, 0], 0
        wrist.stiffness, wrist.springdamper = np.zeros_like(wrist.stiffness), [0, 0]
        carriage.add_frame().attach_body(palm, f"{side}_", "")

    def _adapt(self, hand: mujoco.MjSpec, side: str, motors: Motors) -> None:
        self._adapt_links(hand, Surface.RIGHT_HAND if side == "right" else Surface.LEFT_HAND)
        for actuator in hand.actuators:
            hand.delete(actuator)
        servoed = {motor.name for motor in motors.each if motor.gear is None}
        for joint in hand.joints:
            joint.solref_limit = [-10000, -10]
            if joint.name in servoed:
                joint.frictionloss, joint.damping = 0, np.zeros_like(joint.damping)

    def _adapt_links(self, robot: mujoco.MjSpec, surface: Surface) -> None:
        for mesh in robot.meshes:
            self.collisions.limit_hull(mesh)
        for geom in robot.geoms:
            if geom.contype or geom.conaffinity:
                self.collisions.set_surface(geom, surface)
        for body in robot.bodies[1:]:
            body.gravcomp = 1
