"""Train a UniLab task with Stable-Baselines3's SAC. It needs `pip install stable-baselines3`."""

import numpy as np
import torch
from stable_baselines3 import SAC

from unilab_core import make
from unilab_core.envs import GymnasiumEnv

torch.set_num_threads(1)
env = GymnasiumEnv(make("cartpole", {"env.num_envs": 1}))
model = SAC(
    "MlpPolicy",
    env,
    learning_rate=2e-3,
    learning_starts=1_000,
    gamma=0.97,
    tau=0.02,
    n_steps=3,
    policy_kwargs={"net_arch": [64, 64]},
    seed=0,
)
model.learn(20_000)

successes = []
for episode in range(20):
    (obs, info), done = env.reset(seed=episode), False
    while not done:
        obs, _, terminated, truncated, info = env.step(model.predict(obs, deterministic=True)[0])
        done = terminated or truncated
    successes.append(info["success_rate"])
print(f"The pole ended upright in {np.mean(successes):.0%} of {len(successes)} episodes.")
