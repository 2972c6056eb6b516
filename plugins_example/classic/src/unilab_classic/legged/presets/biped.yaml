# Applies over `default` for a robot with two feet.
train:
  total_steps: 5_000_000
  updates_per_step: 5
  checkpoint_every: 500_000
  log_every: 102_400
algo:
  actor: {width: 192}
  critic: {name: mlp, width: 256}
  learning_rate: 1.0e-3
  gamma: 0.97
  smoothness: 0.015
  # The suggestion falls over by itself, so it must never outweigh the critics.
  guidance: 0.1
  guidance_half_life: 4_000
replay:
  capacity: 1_000_000
