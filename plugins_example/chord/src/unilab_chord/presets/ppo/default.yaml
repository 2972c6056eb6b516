train:
  total_steps: 300_000
  collector: inline
algo:
  rollout_steps: 24
  gamma: 0.95
  initial_std: 0.1 # more would shake the object out of the hand
  entropy_weight: 0
eval:
  every: 50_000
