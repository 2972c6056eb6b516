"""Walk an exported `legged_velocity` policy in the vendor's own scene, without UniLab.

python walk_exported_robot.py RUN/export unitree_go1/scene.xml --forward 0.8
"""

import argparse
import json
import sys
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime


class Controller:
    """The deployed controller, which maps the IMU and the encoders to the servos' targets."""

    def __init__(self, folder, model):
        self.metadata = json.loads((folder / "metadata.json").read_bytes())
        self.policy = onnxruntime.InferenceSession(folder / "policy.onnx")
        (self.action_term,) = self.metadata["actions"]
        self.joints = self.action_term["joints"]
        self.action = np.zeros(len(self.joints))
        state_size = self.metadata.get("state_size", 0)
        self.hidden_state = {"state": np.zeros((1, state_size), np.float32)} if state_size else {}

        actuators, self.held = {}, {}
        for joint in self.metadata["entities"]["robot"]["joints"]:
            servo = joint["actuators"][0]
            actuators[joint["name"]] = model.actuator(servo["name"]).id
            make_position_servo(model, actuators[joint["name"]], servo)
            if joint["name"] not in self.joints:
                self.held[actuators[joint["name"]]] = joint["default_pos"]
        self.actuators = [actuators[name] for name in self.joints]

    def act(self, data, command):
        obs = [self.observe(term, data, command) for term in self.metadata["observations"]]
        inputs = {"obs": np.concatenate(obs, dtype=np.float32)[None], **self.hidden_state}
        actions, *next_state = self.policy.run(None, inputs)
        self.action, self.hidden_state = (
            actions[0],
            dict(zip(self.hidden_state, next_state, strict=True)),
        )
        term = self.action_term
        data.ctrl[list(self.held)] = list(self.held.values())
        data.ctrl[self.actuators] = term["offset"] + term["scale"] * self.action

    def observe(self, term, data, command):
        if term["history"] > 1:
            sys.exit(f"This example keeps no history, which {term['name']} needs.")
        joints = [data.joint(name) for name in term["joint_names"] or ()]
        match term["name"]:
            case "ang_vel":
                reading = data.qvel[3:6]
            case "gravity":
                reading = in_base_frame(data, [0, 0, -1])
            case "joint_pos":
                reading = np.concatenate([joint.qpos for joint in joints]) - term["offset"]
            case "joint_vel":
                reading = np.concatenate([joint.qvel for joint in joints])
            case "last_action":
                reading = self.action
            case "command":
                reading = command
            case "moving":
                reading = [float(np.any(command))]
            case "phase":
                angle = (
                    2 * np.pi * data.time / self.metadata["commands"]["gait"]["params"]["period"]
                )
                reading = np.array([np.sin(angle), np.cos(angle)])
            case other:
                sys.exit(f"This example cannot sense {other}. Export a blind policy.")
        return as_input(term, reading)


def as_input(term, reading):
    return term["scale"] * np.clip(reading, *term.get("clip", (-np.inf, np.inf)))


def make_position_servo(model, actuator, servo):
    """Turn the vendor's actuator, even a plain motor, into the position servo used in training."""
    model.actuator_biastype[actuator] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_gear[model.actuator_outadr[actuator], 0] = 1
    model.actuator_gainprm[actuator, 0] = servo["kp"]
    model.actuator_biasprm[actuator, :3] = 0, -servo["kp"], -servo["kd"]
    targets, effort = servo["ctrl_range"] or (-np.inf, np.inf), servo["effort_limit"] or np.inf
    model.actuator_ctrllimited[actuator] = model.actuator_forcelimited[actuator] = True
    model.actuator_ctrlrange[actuator] = targets
    model.actuator_forcerange[actuator] = -effort, effort


def in_base_frame(data, vector):
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, data.qpos[3:7])
    return rotation.reshape(3, 3).T @ vector


def walk(folder, scene, command, seconds):
    """Yield MuJoCo's data after each control step."""
    model = mujoco.MjModel.from_xml_path(str(scene))
    data, controller = mujoco.MjData(model), Controller(folder, model)
    robot, rate = controller.metadata["entities"]["robot"], controller.metadata["control_hz"]
    data.qpos[:7] = [*robot["root"]["default_pos"], *robot["root"]["default_quat"]]
    for joint in robot["joints"]:
        data.joint(joint["name"]).qpos = joint["default_pos"]
    for _ in range(round(seconds * rate)):
        controller.act(data, command)
        mujoco.mj_step(model, data, round(1 / rate / model.opt.timestep))
        yield data


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export", type=Path)
    parser.add_argument("scene", type=Path, help="the robot on a floor, as its vendor wrote it")
    parser.add_argument("--forward", type=float, default=0.8, help="m/s")
    parser.add_argument("--sideways", type=float, default=0.0, help="m/s to the left")
    parser.add_argument("--yaw", type=float, default=0.0, help="rad/s")
    parser.add_argument("--seconds", type=float, default=60.0)
    args = parser.parse_args()

    command, velocities = np.array([args.forward, args.sideways, args.yaw]), []
    for data in walk(args.export, args.scene, command, args.seconds):
        if in_base_frame(data, [0, 0, 1])[2] < 0.5:
            sys.exit(f"It fell after {data.time:.1f} s.")
        velocities.append([*in_base_frame(data, data.qvel[:3])[:2], data.qvel[5]])
    forward, sideways, yaw = np.mean(velocities, 0)
    error = np.linalg.norm((velocities - command)[:, :2], axis=1).mean()
    print(
        f"It walked for {args.seconds:g} s at {forward:.2f} m/s forward, {sideways:.2f} m/s "
        f"sideways and {yaw:.2f} rad/s, with a mean error of {error:.2f} m/s."
    )
    sys.exit(0 if error <= 0.2 else 1)


if __name__ == "__main__":
    main()
