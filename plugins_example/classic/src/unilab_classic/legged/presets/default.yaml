env:
  num_envs: 256
train:
  total_steps: 1_800_000
  warmup_steps: 2_560
  warmup_actions: policy
  updates_per_step: 3
  checkpoint_every: 200_000
  log_every: 12_800
  threads: 1
  collector: process
  precision: auto
algo:
  actor: {name: calm, width: 128, blocks: 1}
  critic: {width: 64, blocks: 1}
  batch_size: 256
  gamma: 0.95
  tau: 0.05
  learning_rate: 1.5e-3
  final_lr_ratio: 0.1
  initial_temperature: 0.003
  mean_penalty: 0.003
  policy_tau: 0.02
  target_std: 0.09
  guidance: 8.0
  guidance_half_life: 700
  max_noise_hold: 4
replay:
  capacity: 400_000
  n_step: 3
  compact_critic: true
eval:
  episodes: 128
  every: 0 # only at the start and the end, since 20 s in every env take long
