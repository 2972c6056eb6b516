version: 1
seed: 0
env:
  num_envs: 32
  backend: mujoco
  auto_reset: true
  mode: train
  threads: 1
  sim: {}
task:
  name: cartpole
train:
  total_steps: 40000
  warmup_steps: 3200
  warmup_actions: uniform
  updates_per_step: 2.0
  max_minutes: null
  checkpoint_every: 100000
  keep_checkpoints: 5
  save_replay: true
  log_every: 2000
  device: cpu
  threads: 1
  collector: inline
  compile: false
  cuda_graph: true
  precision: auto
algo:
  name: flash_sac
  actor:
    name: flash_sac
    width: 32
    blocks: 1
    options: null
  critic:
    width: 32
    blocks: 1
    atoms: 101
    value_bound: 5.0
  batch_size: 256
  gamma: 0.97
  tau: 0.05
  learning_rate: 0.002
  final_lr_ratio: 0.1
  lr_horizon: null
  actor_every: 2
  mean_penalty: 0.0
  policy_tau: 1.0
  initial_temperature: 0.01
  target_std: 0.15
  max_noise_hold: 16
replay:
  capacity: 200000
  n_step: 3
  compact_critic: false
  reward: null
eval:
  episodes: 64
  every: 10000
  max_steps: 100000
