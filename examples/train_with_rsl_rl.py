"""Train a UniLab task with rsl_rl's PPO runner. It needs `pip install rsl-rl-lib`.

python train_with_rsl_rl.py [ITERATIONS]
"""

import sys

import torch
from rsl_rl.runners import OnPolicyRunner

from unilab_core import make
from unilab_core.envs import RslRlVecEnv

torch.set_num_threads(1)
torch.manual_seed(0)
env = make("cartpole", {"env.num_envs": 64})
network = {"class_name": "MLPModel", "hidden_dims": [64, 64], "obs_normalization": True}
settings = {
    "num_steps_per_env": 24,
    "save_interval": 100,
    "obs_groups": {"actor": ["actor"], "critic": ["actor"]},
    "actor": {**network, "distribution_cfg": {"class_name": "GaussianDistribution"}},
    "critic": {**network},
    "algorithm": {"class_name": "PPO", "gamma": 0.98, "entropy_coef": 0.002},
}
runner = OnPolicyRunner(RslRlVecEnv(env), settings, log_dir="runs/rsl_rl")
runner.learn(int(sys.argv[1]) if sys.argv[1:] else 260, init_at_random_ep_len=True)

policy = runner.get_inference_policy()
eval_env = RslRlVecEnv(make("cartpole", {"env.num_envs": 64, "seed": 1}))
done = torch.tensor(False)
with torch.no_grad():
    while not done.any():
        _, _, done, extras = eval_env.step(policy(eval_env.get_observations()))
print(
    f"The pole ended upright in {extras['log']['Episode/success_rate'].mean():.0%} of 64 episodes."
)
