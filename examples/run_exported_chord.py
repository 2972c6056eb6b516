"""Run an exported CHORD student with NumPy, MuJoCo and onnxruntime alone.

    unilab-train --task chord_bimanual --run-dir teacher
    unilab-train --task chord_bimanual --run-dir student --preset deployable algo.teacher=teacher
    unilab-export student
    python examples/run_exported_chord.py student/export

The hands float, or are on arms if the teacher was trained with `task.arm`. The objects start 1 cm
from their recorded places, and are seen only by a noisy, delayed tracker.
"""

import json
import sys
from collections import deque
from functools import partial
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

SHIFT = np.array([0.007, -0.007, 0])
TRACKER_NOISE, TRACKER_DELAY = np.repeat([0.003, np.radians(2)], 3), 2
ASSUMED_DELAY = 1
"""The delay that the controller assumes: the middle of task.tracker.delay, rounded down."""
UP = np.array([0, 0, 1.0])


def quat_mul(*quats):
    result = np.array([1.0, 0, 0, 0])
    for quat in quats:
        mujoco.mju_mulQuat(result, result.copy(), quat)
    return result


def from_rotvec(rotvec):
    quat = np.array([1.0, 0, 0, 0])
    mujoco.mju_quatIntegrate(quat, rotvec, 1)
    return quat


def rotate(quat, vector):
    mujoco.mju_rotVecQuat(result := np.zeros(3), vector, quat)
    return result


def rotvec_between(quat, target):
    """Return the rotation vector from `quat` to `target`, in the world frame."""
    mujoco.mju_subQuat(in_own_frame := np.zeros(3), target, quat)
    return rotate(quat, in_own_frame)


def magnitudes(errors):
    """Return the scaled distance, height and angle of (hands, 6) translations and rotations."""
    shifts, rotvecs = errors[:, :3] / 0.02, errors[:, 3:] / 0.2
    lengths, angles = np.linalg.norm([shifts, rotvecs], axis=2)
    return np.c_[lengths, shifts[:, 2], angles].clip(-5, 5)


def ids(find, names, hands):
    """Return the IDs of parts that the metadata lists hand by hand, (hands, parts of each)."""
    return np.reshape([find(f"hands/{name}").id for name in names], (hands, -1))


def damped_least_squares(jacobian, error, damping):
    """Return the joint step that best removes `error`, and stays small near a singularity."""
    gram = jacobian @ jacobian.T + damping**2 * np.eye(len(error))
    return jacobian.T @ np.linalg.solve(gram, error)


class FloatingWrists:
    """Wrists that each float on three slides and a ball joint. Arrays are (hands, ...)."""

    def __init__(self, model, data, action):
        self.data, self.gains = data, action["gains"]
        hands, names = len(action["sides"]), action["joints"]
        balls = ids(model.joint, names["balls"], hands)
        self.slides = model.jnt_qposadr[ids(model.joint, names["slides"], hands)]
        self.balls = model.jnt_qposadr[balls] + np.arange(4)
        self.ball_dofs = model.jnt_dofadr[balls] + np.arange(3)
        self.servos = ids(model.actuator, names["slides"], hands)

    def place(self, pos, quat):
        """Put the palms at poses in the world frame, before an episode."""
        self.data.qpos[self.slides], self.data.qpos[self.balls] = pos, quat

    def poses(self):
        """Return the palms' positions and quaternions in the world frame, from the encoders."""
        return self.data.qpos[self.slides], self.data.qpos[self.balls]

    def set_targets(self, pos, quat, lin_vel_w, ang_vel_b):
        """Aim the palms at poses in the world frame, with velocities in m/s and rad/s."""
        lag = self.gains["linear_kd"] / self.gains["linear_kp"]
        self.data.ctrl[self.servos] = pos + lag * lin_vel_w
        self.target_quat, self.target_ang_vel_b = quat, ang_vel_b

    def before_substep(self):
        """Turn the balls by a PD torque, since the scene has no servos on them."""
        gains, data, limit = self.gains, self.data, self.gains["wrist_effort"]
        for hand, target in enumerate(self.target_quat):
            mujoco.mju_subQuat(error := np.zeros(3), target, data.qpos[self.balls[hand]])
            torque = gains["angular_kp"] * error + gains["angular_kd"] * self.target_ang_vel_b[hand]
            data.qfrc_applied[self.ball_dofs[hand]] = torque.clip(-limit, limit)


class Arms:
    """Wrists that are each on an arm with position servos. Arrays are (hands, ...)."""

    def __init__(self, model, data, action, start_angles):
        self.model, self.data, self.settings = model, data, action["joints"]["arms"]
        hands, names = len(action["sides"]), self.settings["joints"]
        joints = ids(model.joint, names, hands)
        self.encoders, self.dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        self.servos = ids(model.actuator, names, hands)
        self.palms = ids(model.body, self.settings["palms"], hands)[:, 0]
        limited = model.jnt_limited[joints][..., None]
        self.limits = np.where(limited, model.jnt_range[joints], [-np.inf, np.inf])
        self.scratch = mujoco.MjData(model)  # Kinematics needs the model, but not the simulation.
        self.joint_targets = start_angles.copy()
        self.requests, self.last_step = self.joint_targets, np.zeros_like(start_angles)

    def place(self, pos, quat):
        """Put the palms at poses in the world frame, near the plan's start, before an episode."""
        for hand, angles in enumerate(self.joint_targets):
            self.joint_targets[hand] = self.inverse_kinematics(hand, angles, pos[hand], quat[hand])
        self.requests = self.joint_targets
        self.data.qpos[self.encoders] = self.data.ctrl[self.servos] = self.joint_targets

    def poses(self):
        """Return the palms' positions and quaternions in the world frame, from the encoders."""
        each_arm = enumerate(self.data.qpos[self.encoders])
        pos, quat, _ = zip(*(self.forward_kinematics(*arm) for arm in each_arm), strict=True)
        return np.array(pos), np.array(quat)

    def set_targets(self, pos, quat, lin_vel_w, ang_vel_b):
        """Aim the palms at poses in the world frame, with velocities in m/s and rad/s."""
        lag = self.settings["lag_seconds"]  # The servos trail by this long, so they aim ahead.
        # Solving from the encoders instead would let a load drag the targets along.
        requests = np.zeros_like(self.requests)
        for hand, angles in enumerate(self.requests):
            turn = from_rotvec(lag * ang_vel_b[hand])
            ahead = pos[hand] + lag * lin_vel_w[hand], quat_mul(quat[hand], turn)
            requests[hand] = self.inverse_kinematics(hand, angles, *ahead)
        self.joint_targets, self.requests = self.within_rate_limits(requests), requests
        self.data.ctrl[self.servos] = self.joint_targets

    def within_rate_limits(self, requests):
        """Return the next targets, within any limits on the joints' speed and acceleration."""
        if not (limits := self.settings.get("rate_limits")):
            return requests
        max_step, max_change = (
            np.reshape(limits[n], requests.shape) for n in ("max_step", "max_change")
        )
        lag = self.requests - self.joint_targets
        braking = np.sqrt(max_change * abs(lag))
        step = requests - self.requests + np.clip(lag / 2, -braking, braking)
        step = step.clip(self.last_step - max_change, self.last_step + max_change)
        self.last_step = step.clip(-max_step, max_step)
        return (self.joint_targets + self.last_step).clip(*np.moveaxis(self.limits, -1, 0))

    def before_substep(self):
        """Do nothing, since the scene's servos hold the targets and bear the arms' weight."""

    def forward_kinematics(self, hand, angles):
        """Return a palm's position, quaternion and (6, joints) Jacobian, in the world frame."""
        model, scratch, palm = self.model, self.scratch, self.palms[hand]
        scratch.qpos[self.encoders[hand]] = angles
        mujoco.mj_kinematics(model, scratch)
        mujoco.mj_comPos(model, scratch)
        jacobian = np.zeros((6, model.nv))
        mujoco.mj_jacBody(model, scratch, jacobian[:3], jacobian[3:], palm)
        return scratch.xpos[palm].copy(), scratch.xquat[palm].copy(), jacobian[:, self.dofs[hand]]

    def inverse_kinematics(self, hand, angles, target_pos, target_quat):
        """Return an arm's `angles`, in radians, moved towards a palm pose in the world frame."""
        damping, most_turn = self.settings["damping"], self.settings["most_turn"]
        weights = np.repeat([1, self.settings["lever"]], 3)
        for _ in range(self.settings["iterations"]):
            pos, quat, jacobian = self.forward_kinematics(hand, angles)
            error = weights * np.r_[target_pos - pos, rotvec_between(quat, target_quat)]
            jacobian, room = weights[:, None] * jacobian, self.limits[hand].T - angles
            wanted = damped_least_squares(jacobian, error, damping)
            # Joints that would pass a limit stop at it, and the others make up for them.
            is_free = wanted.clip(*room) == wanted
            stopped = np.where(is_free, 0, wanted.clip(*room))
            rest = damped_least_squares(jacobian * is_free, error - jacobian @ stopped, damping)
            step = (stopped + rest).clip(*room)
            angles = angles + step * most_turn / max(abs(step).max(), most_turn)
        return angles


class Robot:
    """The simulated hardware: encoders, servos and a camera."""

    def __init__(self, folder, action, plan):
        self.model = model = mujoco.MjModel.from_binary_path(str(folder / "scene.mjb"))
        self.data, self.feed_velocity = mujoco.MjData(model), action["gains"]["feed_velocity"]
        hands, names = len(action["sides"]), action["joints"]
        if names["arms"]:
            self.wrists = Arms(model, self.data, action, plan["start_arm_pos"][0])
        else:
            self.wrists = FloatingWrists(model, self.data, action)
        self.fingers = model.jnt_qposadr[ids(model.joint, names["fingers"], hands)]
        self.motors = ids(model.actuator, names["motors"], hands)
        count = plan["object_pos"].shape[1]
        self.bodies = [model.body(f"objects/body_{index}").id for index in range(count)]
        self.rng, self.readings = np.random.default_rng(0), deque(maxlen=TRACKER_DELAY + 1)

        qpos, roots = self.data.qpos, plan["anchor"].shape[2]
        shifts = np.outer(plan["anchor"].any((0, 1)), SHIFT)
        # A hand that starts near an object is moved with it, or it could start inside it.
        wrist_pos = plan["start_wrist_pos"][0] + plan["start_anchor"] @ shifts
        self.wrists.place(wrist_pos, plan["start_wrist_quat"][0])
        qpos[self.fingers] = plan["start_finger_pos"][0]
        poses = plan["start_object_pos"][0, :roots] + shifts, plan["start_object_quat"][0, :roots]
        objects = np.concatenate([np.hstack(poses).ravel(), plan["start_hinge_pos"][0]])
        qpos[-len(objects) :] = objects

    def true_poses(self):
        mujoco.mj_kinematics(self.model, self.data)
        return np.hstack([self.data.xpos[self.bodies], self.data.xquat[self.bodies]])

    def tracked_poses(self):
        poses = self.true_poses()
        for pose in poses:
            noise = self.rng.normal(0, TRACKER_NOISE)
            pose[:3], pose[3:] = pose[:3] + noise[:3], quat_mul(from_rotvec(noise[3:]), pose[3:])
        self.readings.append(poses)
        return self.readings[0]

    def drive(self, targets, lin_vel, ang_vel, substeps):
        """Simulate one control step. `targets` has each hand's position, quaternion and motors."""
        pos, quat, motors = np.split(targets, [3, 7], axis=1)
        velocities = self.feed_velocity * lin_vel, self.feed_velocity * ang_vel
        self.wrists.set_targets(pos, quat, *velocities)
        self.data.ctrl[self.motors] = motors
        for _ in range(substeps):
            self.wrists.before_substep()
            mujoco.mj_step(self.model, self.data)


class Follower:
    """Follows the plan, with its anchoring and feedback. Tables are (frames, hands, ...)."""

    def __init__(self, action, plan):
        self.plan, self.limits = plan, np.repeat(action["gains"]["most_correction"], [3, 3, 1])
        self.measured_offsets = [[] for _ in range(plan["anchor"].shape[2])]
        self.corrections = np.zeros((len(action["sides"]), 7))

    def targets(self, frame, poses):
        """Return each hand's position, quaternion and motors, given tracked (bodies, 7) poses."""
        self._measure_object_offsets(frame, poses)
        return [self._corrected(frame, hand, poses) for hand in range(len(self.corrections))]

    def _measure_object_offsets(self, frame, poses):
        plan, then = self.plan, max(frame - ASSUMED_DELAY, 0)
        for root, seen in enumerate(self.measured_offsets):
            if frame == 0 or plan["untouched"][frame, root]:
                shift = poses[root, :2] - plan["start_object_pos"][then, root, :2]
                yaw = rotvec_between(plan["start_object_quat"][then, root], poses[root, 3:])[2]
                seen.append([*shift, yaw])

    def _anchored(self, weights, planned, quat):
        """Return a planned pose, shifted and yawed by the objects' measured initial offsets."""
        pos, total_yaw = planned.copy(), 0.0
        for root, (weight, seen) in enumerate(zip(weights, self.measured_offsets, strict=True)):
            x, y, yaw = np.mean(seen, 0)
            lever = planned - self.plan["object_pos"][0, root]
            pos += weight * (np.array([x, y, 0]) + rotate(from_rotvec(yaw * UP), lever) - lever)
            total_yaw += weight * yaw
        return pos, quat_mul(from_rotvec(total_yaw * UP), quat)

    def _hinge_error(self, then, poses):
        """Return the planned hinge angle minus the one measured from the bodies' orientations."""
        planned = self.plan["start_object_quat"][then]
        base, lid = (rotvec_between(planned[body], poses[body, 3:]) for body in (0, -1))
        return (self.plan["hinge_axis"][then] @ (base - lid)).sum()

    def _corrected(self, frame, hand, poses):
        plan, now, then = self.plan, (frame, hand), max(frame - ASSUMED_DELAY, 0)
        weights, root = plan["anchor"][now], plan["attended"][now].argmax()
        planned = plan["start_object_pos"][then, root], plan["start_object_quat"][then, root]
        pivot, goal = self._anchored(weights, *planned)
        of_body = pivot - poses[root, :3], rotvec_between(poses[root, 3:], goal)
        error = np.hstack([*of_body, self._hinge_error(then, poses)])
        total = plan["retention"][now] * self.corrections[hand] + plan["feedback_gain"][now] * error
        self.corrections[hand] = total.clip(-self.limits, self.limits)

        shift, rotvec, angle = np.split(self.corrections[hand], [3, 6])
        slide, twist, curl = np.split(angle * plan["hinge_motion"][now], [3, 6])
        pos, quat = self._anchored(weights, plan["drive_pos"][now], plan["drive_quat"][now])
        pos, quat = pos + rotate(quat, slide), quat_mul(quat, from_rotvec(twist))
        rotation = from_rotvec(rotvec)
        pos, quat = pivot + shift + rotate(rotation, pos - pivot), quat_mul(rotation, quat)
        return pos, quat, plan["drive_fingers"][now] + curl


class Controller:
    """The deployed controller, which adds the student's residual to the plan's targets."""

    def __init__(self, folder, metadata, plan, formula):
        self.network = onnxruntime.InferenceSession(str(folder / "policy.onnx"))
        self.terms, self.formula = metadata["observations"], formula
        self.plan, self.hands = plan, range(len(formula["sides"]))
        self.kind, size = formula["kind"], metadata["state_size"]
        self.state = {"state": np.zeros((1, size), np.float32)} if size else {}
        self.action = np.zeros((len(self.hands), self.formula["size"] // len(self.hands)))
        self.offsets = np.zeros((len(self.hands), len(formula.get("clip", self.action[0]))))
        self.last_targets = None
        self.follower = Follower(self.formula, plan)

    def targets(self, frame, wrist_pos, wrist_quat, fingers, poses):
        plan, hands, planned = self.plan, self.hands, self.follower.targets(frame, poses)
        errors = np.array([self._object_error(frame, hand, poses) for hand in hands])
        rotvecs = [
            rotvec_between(wrist_quat[hand], plan["wrist_quat"][frame, hand]) for hand in hands
        ]
        squeeze = np.linalg.norm(plan["squeeze"][frame], axis=1)
        readings = {
            "tracked_error": errors,
            "wrist_error": np.hstack([plan["wrist_pos"][frame] - wrist_pos, rotvecs]),
            "finger_goal": (finger_errors := plan["finger_pos"][frame] - fingers),
            "last_action": self.action,
            "offset": self.offsets,
            "planned_grasp": np.c_[plan["touching"][frame], plan["carrying"][frame], squeeze],
            "phase": np.exp(-np.square(15 * frame / (len(plan["held"]) - 1) - np.arange(16))),
        }
        if self.kind == "chord_steering":
            give = np.einsum("hmj,hj->hm", self.formula["moments"], finger_errors)
            along = (give * plan["squeeze"][frame]).sum(1) / squeeze.clip(1e-3)
            readings |= {
                "tracked_sizes": magnitudes(errors),
                "wrist_sag": magnitudes(readings["wrist_error"]),
                "finger_give": (np.c_[np.linalg.norm(give, axis=1), along] / 0.2).clip(-5, 5),
                "correction": magnitudes(self.offsets),
            }
        obs = np.concatenate([readings[term["name"]].ravel() for term in self.terms])
        action, *state = self.network.run(None, {"obs": np.float32([obs]), **self.state})
        self.state = dict(zip(self.state, state, strict=True))
        self._accumulate(frame, action.reshape(self.action.shape), errors)
        offset = self._offset
        if self.kind == "chord_relative":
            offset = partial(self._relative, wrist_pos=wrist_pos)
        self.last_targets = np.array(
            [offset(frame, h, planned[h], finger_errors[h]) for h in hands]
        )
        return self.last_targets

    def _object_error(self, frame, hand, poses):
        plan, then = self.plan, max(frame - 1 - ASSUMED_DELAY, 0)
        body = plan["held"][frame, hand].argmax()
        rotvec = rotvec_between(poses[body, 3:], plan["object_quat"][then, body])
        lever = plan["held_centre"][frame, hand] - plan["object_pos"][frame, body]
        shift = plan["object_pos"][then, body] - poses[body, :3]
        return np.concatenate([shift + lever - rotate(from_rotvec(-rotvec), lever), rotvec])

    def _accumulate(self, frame, action, errors):
        formula, clip = self.formula, np.array(self.formula.get("clip", 1))
        if self.kind == "chord_relative":
            self.action = action
            offsets = self.offsets + formula["filter_gain"] * (action - self.offsets)
        elif self.kind == "chord_steering":
            gains = formula["steering"] * action[:, :2].clip(0).repeat(3, 1)
            gains *= self.plan["carrying"][frame, :, None]
            self.action, offsets = action, formula["kept"] * self.offsets + gains * errors
        else:
            gain, scale = formula["filter_gain"], np.array(formula["scale"])
            self.action = action / (1 - abs(action) + abs(action) * gain * scale / clip)
            offsets = (1 - gain) * self.offsets + gain * scale * self.action
        self.offsets = offsets.clip(-clip, clip)

    def _relative(self, frame, hand, planned, finger_errors, wrist_pos):
        plan, formula, now, (pos, quat, motors) = self.plan, self.formula, (frame, hand), planned
        shift, turn, press, (squeeze, stiffen, bear) = np.split(self.offsets[hand], [3, 6, -3])
        if frame:
            planned_deflection = plan["drive_pos"][frame - 1, hand] - plan["wrist_pos"][now]
            deflection = self.last_targets[hand, :3] - wrist_pos[hand]
            pos = pos + formula["load_gain"] * bear * (deflection - planned_deflection)
        rotvec = formula["turn"] * turn
        shift = formula["shift"] * shift + np.cross(formula["grasp_centre"][now], rotvec)
        stiffness = formula["stiffening"] * max(stiffen, formula["softening"] * stiffen)
        curl = stiffness * plan["touching"][now] * formula["moments"][hand] @ finger_errors
        curl += squeeze * plan["squeeze"][now]
        curl += formula["press"] * press @ formula["press_directions"][now]
        pos, quat = pos + rotate(quat, shift), quat_mul(quat, from_rotvec(rotvec))
        return np.concatenate([pos, quat, motors + curl])

    def _offset(self, frame, hand, planned, finger_errors):
        plan, (pos, quat, motors) = self.plan, planned
        shift, angles, curl = np.split(self.offsets[hand], [3, 6])
        if self.kind == "chord_steering":
            pivot, (*_, stiffen, squeeze) = plan["held_centre"][frame, hand], self.action[hand]
            rotation = from_rotvec(angles)
            pos, quat = pivot + rotate(rotation, pos - pivot), quat_mul(rotation, quat)
            stiffer = self.formula["stiffening"] * max(stiffen, 0) * plan["touching"][frame, hand]
            curl = (
                stiffer * self.formula["moments"][hand] @ finger_errors
                + squeeze * plan["squeeze"][frame, hand]
            )
        else:
            quat = quat_mul(quat, *(from_rotvec(about) for about in np.diag(angles)[::-1]))
        return np.concatenate([pos + shift, quat, motors + curl])


def main(folder):
    metadata = json.loads((folder / "metadata.json").read_bytes())
    action = metadata["actions"][0]
    if metadata.get("observation_group") != "student":
        sys.exit("This runs a policy of the preset `deployable`.")
    with np.load(folder / "tables.npz") as tables:
        plan = {name: tables[at["table"]].astype(float) for name, at in action["reference"].items()}
        formula = {
            name: tables[value["table"]] if isinstance(value, dict) and "table" in value else value
            for name, value in action.items()
        }
    robot, controller = Robot(folder, action, plan), Controller(folder, metadata, plan, formula)
    substeps = round(1 / (metadata["control_hz"] * metadata["physics_dt"]))
    errors = []
    for frame in range(len(plan["drive_pos"])):
        fingers = robot.data.qpos[robot.fingers]
        targets = controller.targets(frame, *robot.wrists.poses(), fingers, robot.tracked_poses())
        robot.drive(
            targets, plan["wrist_lin_vel_w"][frame], plan["wrist_ang_vel_b"][frame], substeps
        )
        poses, (wrists, _) = robot.true_poses(), robot.wrists.poses()
        each_body = zip(poses[:, 3:], plan["object_quat"][frame], strict=True)
        differences = (
            wrists - plan["recorded_wrist_pos"][frame],
            poses[:, :3] - plan["object_pos"][frame],
            [rotvec_between(*quats) for quats in each_body],
        )
        errors.append([np.linalg.norm(vectors, axis=1).max() for vectors in differences])
    wrist, position, angle = np.max(errors, 0)
    success = wrist <= 0.15 and position <= 0.1 and angle <= 0.5
    print(f"Worst errors: wrist {wrist:.3f} m, object {position:.3f} m and {angle:.2f} rad")
    print("Success" if success else "Failure")
    return 0 if success else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
