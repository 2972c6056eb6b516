"""Record a scripted controller on `ManagerBasedEnv`: python examples/collect_data.py FILE.npz"""

import sys

import numpy as np

from unilab_core import make

observations, actions = [], []
with make("cartpole_collect", {"env.num_envs": 8}) as env:
    obs = env.reset()["actor"].numpy()
    for _ in range(200):
        # Pump the pole's swing, and pull the cart back to the middle.
        cart, _, cosine, cart_speed, pole_speed = obs.T
        action = np.clip(-0.5 * cosine * pole_speed - 0.5 * cart - 0.3 * cart_speed, -1, 1)[:, None]
        observations.append(obs)
        actions.append(action)
        obs = env.step(action)["actor"].numpy()

np.savez(sys.argv[1], observations=observations, actions=actions)
print(f"Saved {len(actions)} steps of {env.num_envs} envs to {sys.argv[1]}")
