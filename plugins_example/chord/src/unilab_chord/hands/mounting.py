"""Puts hands on arms, with the task's servos in place of the arms' own."""

from collections import Counter

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from unilab_chord.hands.arms import ArmModel
from unilab_chord.hands.chains import Chains
from unilab_chord.hands.digits import StraightHand
from unilab_chord.hands.motors import Motor, add_servo
from unilab_chord.hands.rig import Rig
from unilab_chord.physics.surfaces import Surface
from unilab_chord.reference import quaternions

BANDWIDTH = 40.0
"""rad/s. Each servo is critically damped, for its joint's mean inertia."""
LAG_SECONDS = 2 / BANDWIDTH
"""How far such a servo trails a steady motion, and so how far ahead it aims."""
_POSTURES = 16


class MountedRig(Rig):
    """Each hand is base → the arm's hinges → flange → palm. It has no slides and no balls."""

    def __init__(
        self,
        floating: Rig,
        arm: ArmModel,
        bases: np.ndarray,
        mount: tuple[float, ...] | None = None,
    ) -> None:
        """`bases` are x, y, z and yaw, (H, 4). `mount` is the palm's pose in the flange's frame."""
        self.arm, self.bases, self._palm_pose = arm, bases, mount
        super().__init__(floating.model, floating.sides, floating.gains, floating.collisions)

    def _name_wrists(self) -> None:
        self.slides = self.balls = ()
        self.arm_joints = self.named(*(f"arm_{name}" for name in self.arm.joints))

    def _mount(self, hand: mujoco.MjSpec, side: str) -> None:
        arm, (*pos, yaw) = self.arm.spec.copy(), self.bases[self.sides.index(side)]
        self._adapt_links(arm, Surface.RIGHT_ARM if side == "right" else Surface.LEFT_ARM)
        base = self.mjspec.worldbody.add_frame(
            pos=pos, quat=[np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
        )
        base.attach_body(arm.worldbody.first_body(), f"{side}_arm_", "")
        mount = np.array(self._palm_pose or self._usual_mount(hand, side))
        flange = self.arm.flange
        body = self.mjspec.body(f"{side}_arm_{flange.body}")
        plate = body.add_body(
            name=f"{side}_arm_mount_plate", pos=flange.pose[:3], quat=flange.pose[3:]
        )
        holder = plate.add_frame(pos=mount[:3], quat=mount[3:])
        holder.attach_body(self._bare_palm(hand), f"{side}_", "")

    def _usual_mount(self, hand: mujoco.MjSpec, side: str) -> list[float]:
        """The fingers point out of the flange, which the back of the wrist touches."""
        model, spec = hand.copy().compile(), self.spec
        straight = StraightHand(model, model.body(spec.palm).id)
        wrist_b, *tips = self.model.points[side]
        links = {model.body(name).id: tip for name, tip in zip(spec.fingertips, tips, strict=True)}
        digits = [straight.digit(link, straight.in_world(link, links[link])) for link in links]
        forward = sum(digit.tip - digit.base for digit in digits[len(digits) > 2 :])
        turn = Rotation.align_vectors([[0, 0, 1]], [forward])[0]
        shapes = straight.shapes_moving_with(straight.palm)
        ours = [
            straight.in_frame_of(straight.palm, shapes[b]) for b in shapes if b >= straight.palm
        ]
        wrist, *corners = turn.apply(np.vstack([wrist_b, *ours]))
        back = min(point[2] for point in (wrist, *corners))
        return [-wrist[0], -wrist[1], -back, *quaternions(turn)]

    def _drive_wrists(self) -> None:
        model = self.mjspec.copy().compile()
        joints = np.array([model.joint(name).id for name in self.arm_joints])
        palms = np.array([model.body(name).id for name in self.palms])
        self.chains = Chains.of(model, joints.reshape(len(palms), -1), palms)
        efforts, dofs = np.tile(self.arm.efforts, (len(palms), 1)), model.jnt_dofadr[joints]
        each = zip(self.arm_joints, efforts, _mean_inertias(model, joints), dofs, strict=True)
        for name, (least, most), inertia, dof in each:
            kd = max(2 * BANDWIDTH * inertia - model.dof_damping[dof], 0)
            add_servo(self.mjspec, Motor(name, None, (least, most)), BANDWIDTH**2 * inertia, kd)
        if self.collisions.self_collision:
            for first, second in _always_touching(model, joints):
                self.mjspec.add_exclude(bodyname1=first, bodyname2=second)


def _postures(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    """Seeded angles throughout the joints' ranges, (postures, joints)."""
    lower, upper = np.where(
        model.jnt_limited[joints], model.jnt_range[joints].T, [[-np.pi], [np.pi]]
    )
    return np.random.default_rng(0).uniform(lower, upper, (_POSTURES, len(joints)))


def _always_touching(model: mujoco.MjModel, joints: np.ndarray) -> list[tuple[str, str]]:
    """Pairs of links whose shapes overlap in most postures, as at a base or around a wrist."""
    data, counts = mujoco.MjData(model), Counter[tuple[int, int]]()
    on_an_arm = (model.geom_contype & (Surface.RIGHT_ARM | Surface.LEFT_ARM)) != 0
    for posture in _postures(model, joints):
        data.qpos[model.jnt_qposadr[joints]] = posture
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        geoms = data.contact.geom
        bodies = np.sort(model.geom_bodyid[geoms[on_an_arm[geoms].any(1)]], 1)
        counts.update({(a, b) for a, b in bodies.tolist()})
    return [
        (model.body(a).name, model.body(b).name)
        for (a, b), count in sorted(counts.items())
        if count > _POSTURES / 2 and model.body_rootid[a] == model.body_rootid[b]
    ]


def _mean_inertias(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    """What each joint turns, in kg·m², over postures throughout the ranges."""
    data, mass, inertias = mujoco.MjData(model), np.zeros((model.nv, model.nv)), []
    for posture in _postures(model, joints):
        data.qpos[model.jnt_qposadr[joints]] = posture
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_makeM):
            stage(model, data)
        mujoco.mj_fullM(model, data, mass)
        inertias.append(mass.diagonal()[model.jnt_dofadr[joints]])
    return np.mean(inertias, 0)
