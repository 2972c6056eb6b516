env:
  num_envs: 256
train:
  total_steps: 600_000
  warmup_steps: 2_560
  warmup_actions: policy
  updates_per_step: 4
  checkpoint_every: 500_000
  log_every: 51_200
  threads: 1
  collector: process
  precision: auto
algo:
  actor: {name: calm, width: 128, blocks: 1}
  critic: {name: mlp, width: 256, blocks: 1}
  batch_size: 256
  gamma: 0.96
  tau: 0.1
  learning_rate: 1.0e-3
  final_lr_ratio: 0.1
  initial_temperature: 0.001
  mean_penalty: 0.003
  policy_tau: 0.02
  target_std: 0.09
  max_noise_hold: 2
  smoothness: 0.03
  # The suggestion falls over by itself, so it must never outweigh the critics.
  guidance: 0.05
  guidance_half_life: 5_000
replay:
  capacity: 400_000
  n_step: 3
  compact_critic: true
eval:
  episodes: 128
  every: 0
