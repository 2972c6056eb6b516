version: 1
seed: 0
env:
  num_envs: 2
  backend: mujoco
  auto_reset: true
  mode: train
  threads: 1
  sim: {}
  commands: {}
  actions: {}
  observations: {}
  events: {}
  terminations: {}
  rewards: {}
  metrics: {}
  curricula: {}
  compile: auto
task:
  name: quadruped_velocity
train:
  total_steps: 16
  init_from: null
  warmup_steps: 4
  warmup_actions: uniform
  updates_per_step: 2.0
  max_minutes: null
  checkpoint_every: 200000
  keep_checkpoints: 5
  save_replay: true
  log_every: 12800
  loggers:
  - tensorboard
  device: cpu
  threads: 1
  collector: inline
  compile: false
  cuda_graph: true
  precision: fp32
algo:
  name: flash_sac
  actor:
    name: flash_sac
    width: 4
    blocks: 1
    options: null
  critic:
    width: 4
    blocks: 1
    atoms: 11
    value_bound: 5.0
  batch_size: 2
  gamma: 0.97
  tau: 0.05
  learning_rate: 0.0015
  final_lr_ratio: 0.1
  lr_horizon: null
  actor_every: 2
  mean_penalty: 0.003
  guidance: 0.0
  guidance_half_life: 2000
  policy_tau: 0.02
  initial_temperature: 0.003
  target_std: 0.12
  max_noise_hold: 4
replay:
  capacity: 20
  n_step: 3
  compact_critic: true
  reward: null
eval:
  episodes: 2
  every: 500000
  max_steps: 20
