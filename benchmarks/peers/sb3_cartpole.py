"""Seconds until Stable-Baselines3's SAC swings the pole up, for the seed given."""

import sys
import time

import numpy as np
import psutil
import torch
from stable_baselines3 import SAC

from unilab_core import make
from unilab_core.envs import GymnasiumEnv

torch.set_num_threads(1)
model = SAC(
    "MlpPolicy",
    GymnasiumEnv(make("cartpole", {"env.num_envs": 1})),
    learning_rate=2e-3,
    learning_starts=1_000,
    gamma=0.97,
    tau=0.02,
    n_steps=3,
    policy_kwargs={"net_arch": [64, 64]},
    seed=int(sys.argv[1]),
)
judge = make("cartpole", {"env.num_envs": 64})
while model.num_timesteps < 60_000:
    model.learn(1_000, reset_num_timesteps=False)
    state = judge.reset(seed=1)
    while not state.done.any():
        state = judge.step(model.predict(state.obs["actor"].numpy(), deterministic=True)[0])
    if state.info["metrics"]["success_rate"].mean() >= 0.9:
        print(time.time() - psutil.Process().create_time())
        break
else:
    print(np.inf)
