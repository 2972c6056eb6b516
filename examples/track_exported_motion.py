"""Play an exported `motion_tracking` policy in the vendor's own scene, without UniLab.

python track_exported_motion.py RUN/export unitree_g1/scene.xml

It takes the servos' gains from the export, through walk_exported_robot.py beside it.
"""

import argparse
import json
import sys
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
from walk_exported_robot import as_input, make_position_servo

MAX_HEIGHT_ERROR = 0.25


class Controller:
    """The deployed controller, which maps the IMU and the encoders to the servos' targets."""

    def __init__(self, folder, model):
        self.metadata = json.loads((folder / "metadata.json").read_bytes())
        if self.metadata.get("state_size"):
            sys.exit("This example does not support recurrent policies.")
        self.policy = onnxruntime.InferenceSession(folder / "policy.onnx")
        (term,) = self.metadata["actions"]
        self.joints, self.controlled = term["joints"], term["steered"]
        self.scale = np.array(term["scale"])
        with np.load(folder / "tables.npz") as tables:
            rows = term["reference"].items()
            self.reference = {name: tables[at["table"]].astype(float) for name, at in rows}
        self.action = np.zeros(len(self.controlled))

        described = {joint["name"]: joint for joint in self.metadata["entities"]["robot"]["joints"]}
        servos = [described[name]["actuators"][0] for name in self.joints]
        self.actuators = [model.actuator(servo["name"]).id for servo in servos]
        for actuator, servo in zip(self.actuators, servos, strict=True):
            make_position_servo(model, actuator, servo)

    def at(self, frame):
        return {name: table[frame] for name, table in self.reference.items()}

    def act(self, data, frame):
        """Set the servos' targets for the step from `frame` to the next."""
        self.action = self.policy.run(None, {"obs": self.observe(data, frame)[None]})[0][0]
        targets = self.at(frame + 1)["targets"].copy()
        targets[self.controlled] += self.scale * self.action
        data.ctrl[self.actuators] = targets

    def observe(self, data, frame):
        now, goal = self.at(frame), self.at(frame + 1)
        orientation, rotvec = data.qpos[3:7], np.empty(3)
        mujoco.mju_subQuat(rotvec, now["root_quat"], orientation)
        pos = np.concatenate([data.joint(name).qpos for name in self.joints])
        vel = np.concatenate([data.joint(name).qvel for name in self.joints])
        readings = {
            "goal_joint_pos": goal["joint_pos"][self.controlled],
            "goal_joint_vel": goal["joint_vel"][self.controlled],
            "goal_root_vel": (goal["root_vel"].reshape(2, 3) @ matrix(goal["root_quat"])).ravel(),
            "root_turn": rotvec,
            "gravity": -matrix(orientation)[2],
            "spin_error": data.qvel[3:6] - now["root_vel"][3:] @ matrix(now["root_quat"]),
            "joint_error": (pos - now["joint_pos"])[self.controlled],
            "joint_vel_error": (vel - now["joint_vel"])[self.controlled],
            "last_action": self.action,
        }
        terms = self.metadata["observations"]
        for term in (term for term in terms if term["name"] == "clock"):
            angles = 2 * np.pi * frame / np.array(term["params"]["periods"])
            readings["clock"] = np.concatenate([np.sin(angles), np.cos(angles)])
        return np.concatenate([as_input(t, readings[t["name"]]) for t in terms], dtype=np.float32)


def matrix(quat):
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, quat)
    return rotation.reshape(3, 3)


def pose(data, joints, frame):
    data.qpos[:7] = [*frame["root_pos"], *frame["root_quat"]]
    data.qvel[:6] = [*frame["root_vel"][:3], *frame["root_vel"][3:] @ matrix(frame["root_quat"])]
    for name, pos, vel in zip(joints, frame["joint_pos"], frame["joint_vel"], strict=True):
        data.joint(name).qpos, data.joint(name).qvel = pos, vel


def track(folder, model):
    """Yield MuJoCo's data after each control step, with a second one in the reference's pose."""
    controller, data, target = Controller(folder, model), mujoco.MjData(model), mujoco.MjData(model)
    substeps = round(1 / controller.metadata["control_hz"] / model.opt.timestep)
    pose(data, controller.joints, controller.at(0))
    for frame in range(len(controller.reference["targets"]) - 1):
        controller.act(data, frame)
        mujoco.mj_step(model, data, substeps)
        pose(target, controller.joints, controller.at(frame + 1))
        for state in (data, target):
            mujoco.mj_kinematics(model, state)
        yield data, target


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export", type=Path)
    parser.add_argument("scene", type=Path, help="the robot on a floor, as its vendor wrote it")
    parser.add_argument("--scenery", type=Path, help="the run's task.scenery, if it had one")
    args = parser.parse_args()

    scene = mujoco.MjSpec.from_file(str(args.scene))
    if args.scenery:
        scenery = mujoco.MjSpec.from_file(str(args.scenery))
        scene.attach(scenery, prefix="scenery/", frame=scene.worldbody.add_frame())
    model, errors = scene.compile(), []
    for data, target in track(args.export, model):
        offsets = (data.xpos - target.xpos)[model.body_weldid > 0]
        if abs(offsets[:, 2]).max() > MAX_HEIGHT_ERROR:
            sys.exit(f"It lost the motion after {data.time:.1f} s.")
        errors.append(np.linalg.norm(offsets, axis=1).mean())
    print(
        f"It finished the {data.time:.1f} s, with its bodies a mean of "
        f"{100 * np.mean(errors):.1f} cm from where they were recorded."
    )


if __name__ == "__main__":
    main()
