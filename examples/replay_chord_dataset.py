"""Play an episode's joint targets open-loop in plain MuJoCo, and compare the objects' poses.

unilab-eval --task chord_bimanual --policy zero --dataset data
python examples/replay_chord_dataset.py data [EPISODE]
"""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np
from pyarrow import parquet


def read_episode(folder, index):
    """Return the episode's MuJoCo model, and its columns as (frames, size) arrays."""
    filters = [("episode_index", "=", index)]
    (row,) = parquet.read_table(folder / "meta" / "episodes", filters=filters).to_pylist()
    columns = parquet.read_table(folder / "data", filters=filters).to_pydict()
    model = mujoco.MjModel.from_binary_path(str(folder / row["scene"]))
    return model, {name: np.array(values) for name, values in columns.items()}


def simulate(model, episode, layout):
    """Return the objects' poses before each step, in the dataset's layout."""
    action = layout["actions"][0]
    names, gains, hands = action["joints"], action["gains"], len(action["sides"])
    bodies = [i for i in range(model.nbody) if model.body(i).name.startswith("objects/")]
    mass_factor, friction_factor = episode["control.mass_and_friction"][0]
    model.geom_friction[:, 0] *= friction_factor
    model.body_mass[bodies] *= mass_factor
    model.body_inertia[bodies] *= mass_factor
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    data.qpos, data.qvel = episode["observation.qpos"][0], episode["observation.qvel"][0]

    wrist_joints = names["arms"]["joints"] if names["arms"] else names["slides"]
    groups = ([model.actuator(f"hands/{n}").id for n in g] for g in (wrist_joints, names["motors"]))
    servos = np.hstack([np.reshape(group, (hands, -1)) for group in groups])
    balls, poses = [data.joint(f"hands/{name}") for name in names["balls"]], []
    column = "action" if layout["version"] > 1 else "control.joint_targets"
    for frame, row in enumerate(episode[column]):
        mujoco.mj_kinematics(model, data)
        poses.append(np.hstack([data.xpos[bodies], data.xquat[bodies]]).ravel())
        targets = row.reshape(hands, -1)
        # A floating wrist's quaternion is the target of a torque, and not of a servo.
        data.ctrl[servos] = np.delete(targets, np.s_[3:7], 1) if balls else targets
        for _ in range(round(1 / (layout["control_hz"] * layout["physics_dt"]))):
            for hand, ball in enumerate(balls):
                mujoco.mju_subQuat(error := np.zeros(3), targets[hand, 3:7], ball.qpos)
                feedforward = episode["control.wrist_torque"][frame].reshape(hands, 3)[hand]
                limit = gains["wrist_effort"]
                ball.qfrc_applied = np.clip(
                    gains["angular_kp"] * error + feedforward, -limit, limit
                )
            mujoco.mj_step(model, data)
    return np.array(poses)


def main(folder, index=0):
    model, episode = read_episode(Path(folder), int(index))
    layout = json.loads(Path(folder, "meta", "unilab.json").read_bytes())
    errors = (simulate(model, episode, layout) - episode["observation.object_poses"]).reshape(-1, 7)
    millimetres = 1000 * np.linalg.norm(errors[:, :3], axis=1).max()
    print(f"Largest difference in position: {millimetres:.3f} mm")


if __name__ == "__main__":
    main(*sys.argv[1:])
