version: 1
seed: 0
env:
  num_envs: 2
  backend: mujoco
  auto_reset: true
  mode: train
  threads: 0
  stop_at_nan: false
  sim: {}
  commands: {}
  actions: {}
  observations: {}
  events: {}
  terminations: {}
  rewards: {}
  metrics: {}
  curricula: {}
task:
  name: motion_tracking
  robot: humanoid
  robot_model: null
  motion: walk.csv
  motion_fps: 50.0
  motion_quat: null
  motion_as_written: false
  motion_start: 0.0
  motion_end: null
  scenery: null
  feedforward: true
  clock: true
  training_substeps: 2
  disturbance: 0.0
task_version: 3
train:
  total_steps: 16
  init_from: null
  warmup_steps: 4
  warmup_actions: policy
  updates_per_step: 2.0
  max_minutes: null
  early_stop: false
  checkpoint_every: 500000
  keep_checkpoints: 5
  save_replay: true
  log_every: 51200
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
    name: calm
    width: 4
    blocks: 1
    options: null
  critic:
    name: mlp
    width: 4
    blocks: 1
    atoms: 11
    value_bound: 5.0
  batch_size: 2
  gamma: 0.96
  tau: 0.1
  learning_rate: 0.001
  final_lr_ratio: 0.1
  lr_horizon: null
  actor_every: 2
  mean_penalty: 0.003
  smoothness: 0.03
  guidance: 0.05
  guidance_half_life: 5000
  policy_tau: 0.02
  initial_temperature: 0.001
  target_std: 0.09
  max_noise_hold: 2
replay:
  capacity: 20
  n_step: 3
  compact_critic: true
  reward: null
eval:
  episodes: 2
  every: 0
  max_steps: 20

# The reward weights in force at the latest step, as keys that can change them:
#   env.rewards.anchor_pos.weight=0.5
#   env.rewards.anchor_orientation.weight=1.5
#   env.rewards.body_pos.weight=2.0
#   env.rewards.body_orientation.weight=1.0
#   env.rewards.body_lin_vel.weight=1.0
#   env.rewards.body_ang_vel.weight=1.0
#   env.rewards.balance.weight=3.0
#   env.rewards.action_rate.weight=-0.2
