env:
  num_envs: 64
train:
  total_steps: 300_000
  log_every: 6_144
algo:
  actor: {hidden: [64, 64]}
  critic: {hidden: [64, 64]}
  rollout_steps: 24
  gamma: 0.98
  initial_std: 1.0
eval:
  every: 50_000
