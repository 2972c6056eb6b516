"""Run an exported cart-pole policy without UniLab: python run_exported_cartpole.py RUN/export"""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

folder = Path(sys.argv[1])
metadata = json.loads((folder / "metadata.json").read_bytes())
policy = onnxruntime.InferenceSession(folder / "policy.onnx")
model = mujoco.MjModel.from_binary_path(str(folder / "scene.mjb"))
data = mujoco.MjData(model)

(push,) = metadata["actions"]
pushed = data.joint(f"{push['entity']}/{push['joints'][0]}")
substeps = round(1 / metadata["control_hz"] / metadata["physics_dt"])
data.qpos = metadata["joints"]["cartpole"]["default_pos"]

state_size = metadata.get("state_size", 0)
hidden_state = {"state": np.zeros((1, state_size), np.float32)} if state_size else {}
angles = []
for _ in range(round(10 * metadata["control_hz"])):
    cart, angle = data.qpos
    terms = {
        "cart_pos": [cart],
        "pole_direction": [np.sin(angle), np.cos(angle)],
        "joint_vel": data.qvel,
    }
    obs = np.concatenate([terms[term["name"]] for term in metadata["observations"]])
    action, *next_state = policy.run(None, {"obs": obs[None].astype(np.float32), **hidden_state})
    hidden_state = dict(zip(hidden_state, next_state, strict=True))
    pushed.qfrc_applied = push["offset"] + push["scale"] * action[0]
    mujoco.mj_step(model, data, substeps)
    angles.append(np.arccos(np.cos(data.qpos[1])))

worst = max(angles[-round(2 * metadata["control_hz"]) :])
print(f"In the last two seconds the pole stayed within {worst:.3f} rad of upright.")
sys.exit(0 if worst < 0.2 else 1)
