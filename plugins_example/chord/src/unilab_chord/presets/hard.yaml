# For references with stretches that the default recipe does not learn, such as spins in the hand.
task:
  start_moving: true
  hard_start_share: 0.5
  stages:
    - first_frame_share: 0.2
train:
  total_steps: 1_500_000
  checkpoint_every: 150_000
algo:
  policy_tau: 0.005
eval:
  every: 150_000
