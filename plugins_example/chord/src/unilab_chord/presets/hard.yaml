# For references with stretches that the default recipe does not learn, such as spins and pinches.
task:
  start_moving: true
  hard_start_share: 0.5
  train_grip: 1.25
  stages:
    - first_frame_share: 0.2
train:
  total_steps: 750_000
  checkpoint_every: 150_000
algo:
  final_lr_ratio: 0.1
  policy_tau: 0.01
eval:
  every: 75_000
