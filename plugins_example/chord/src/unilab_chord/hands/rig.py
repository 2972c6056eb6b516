"""Puts both hands on floating wrists, with the task's drives in place of the model's own."""

from dataclasses import dataclass

import mujoco
import numpy as np

from unilab_chord.hands.anatomy import JOINTS, PALM, SIDES, both
from unilab_chord.hands.generated import set_point_mass
from unilab_chord.hands.models import load_hand
from unilab_chord.surfaces import HULL_VERTICES, Surface, set_surface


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
FINGER_KP, FINGER_KD, FINGER_EFFORT = 1.7, 0.1, 10.0

SLIDES = both("wrist_x", "wrist_y", "wrist_z")
BALLS = both("wrist_ball")
FINGERS = both(*JOINTS)
PALMS = both(PALM)


def rig_hands(folder: str | None, gains: WristGains) -> mujoco.MjSpec:
    """Each hand is world → three slides → ball → palm, so its wrist joints hold its world pose."""
    rig = mujoco.MjSpec()
    rig.compiler.degree = False
    for side in SIDES:
        # The ball is on the palm, since Newton cannot import it on one body with the slides.
        carriage = rig.worldbody.add_body(name=f"{side}_carriage", gravcomp=1)
        set_point_mass(carriage, 3e-4)
        for name, axis in zip("xyz", np.eye(3), strict=True):
            carriage.add_joint(
                name=f"{side}_wrist_{name}",
                type=mujoco.mjtJoint.mjJNT_SLIDE,
                axis=axis,
                frictionloss=0.01,
            )
        hand = _stripped(load_hand(side, folder), side)
        hand.body(PALM).add_joint(
            name="wrist_ball",
            type=mujoco.mjtJoint.mjJNT_BALL,
            damping=gains.angular_kd,
            frictionloss=0.01,
        )
        rig.attach(hand, prefix=f"{side}_", frame=carriage.add_frame())
    for joint in rig.joints:
        joint.armature = 0.01
    for name in SLIDES:
        _add_servo(rig, name, gains.linear_kp, gains.linear_kd, WRIST_EFFORT)
    for name in FINGERS:
        _add_servo(rig, name, FINGER_KP, FINGER_KD, FINGER_EFFORT)
    return rig


def _stripped(hand: mujoco.MjSpec, side: str) -> mujoco.MjSpec:
    """The hand's bodies and shapes, without the side in their names: attaching adds it."""
    for element in (*hand.actuators, *hand.excludes):
        hand.delete(element)
    for element in (*hand.bodies[1:], *hand.joints):
        element.name = element.name.removeprefix(f"{side}_")
    for mesh in hand.meshes:
        mesh.maxhullvert = HULL_VERTICES
    for geom in hand.geoms:
        if geom.contype or geom.conaffinity:
            set_surface(geom, Surface.RIGHT_HAND if side == "right" else Surface.LEFT_HAND)
    for joint in hand.joints:
        joint.frictionloss, joint.solref_limit = 0, [-10000, -10]
        joint.damping = np.zeros_like(joint.damping)
    for body in hand.bodies[1:]:
        body.gravcomp = 1
    return hand


def _add_servo(rig: mujoco.MjSpec, name: str, kp: float, kd: float, effort: float) -> None:
    joint = rig.joint(name)
    joint.actgravcomp, joint.actfrcrange = True, [-effort, effort]
    servo = rig.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    servo.set_to_position(kp=kp, kv=kd)
