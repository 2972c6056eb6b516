env:
  num_envs: 256
train:
  total_steps: 400_000
  warmup_steps: 2_560
  warmup_actions: policy
  updates_per_step: 4
  checkpoint_every: 500_000
  log_every: 51_200
  threads: 1
  collector: process
  precision: auto
algo:
  actor: {name: calm, width: 192, blocks: 1}
  critic: {name: mlp, width: 128, blocks: 1}
  batch_size: 256
  gamma: 0.98
  tau: 0.1
  optimizer: soap
  learning_rate: 0.008
  final_lr_ratio: 0.03
  actor_every: 1
  initial_temperature: 0.001
  mean_penalty: 0.003
  policy_tau: 0.02
  target_std: 0.14
  max_noise_hold: 2
  # More of these learns sooner at first, and then holds back the steps that prevent a fall.
  smoothness: 0.005
  guidance: 0.05
  guidance_half_life: 1_000
replay:
  capacity: 400_000
  n_step: 3
  compact_critic: true
eval:
  episodes: 128
  every: 0
