train:
  total_steps: 6_000_000
  log_every: 24_576
  collector: inline
algo:
  rollout_steps: 16
  gamma: 0.95
  gae_lambda: 0.9
  initial_std: 0.25
  entropy_weight: 0
  target_kl: 0.03
