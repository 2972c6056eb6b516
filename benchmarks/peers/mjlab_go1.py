"""Steps per second of mjlab's Go1 on flat ground, on the CPU, for the number of worlds given."""

import sys
import time

import mjlab.tasks  # noqa: F401 (it registers them)
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg

cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-Go1")
cfg.scene.num_envs = worlds = int(sys.argv[1])
assert (cfg.decimation, cfg.sim.mujoco.timestep) == (4, 0.005)
env = ManagerBasedRlEnv(cfg, device="cpu")
actions = 0.1 * torch.randn(20, worlds, 12)
env.reset()
for action in actions:
    env.step(action)
start, steps = time.perf_counter(), 0
while (elapsed := time.perf_counter() - start) < 4:
    env.step(actions[steps % len(actions)])
    steps += 1
print(worlds * steps / elapsed)
