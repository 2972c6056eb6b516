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
  name: legged_velocity
  robot: biped.yaml
  robot_model: null
  recipe: null
  terrain: flat
  step_height: 0.08
task_version: 2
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
  log_every: 102400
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
  gamma: 0.97
  tau: 0.05
  learning_rate: 0.001
  final_lr_ratio: 0.1
  lr_horizon: null
  actor_every: 2
  mean_penalty: 0.003
  smoothness: 0.015
  guidance: 0.1
  guidance_half_life: 4000
  policy_tau: 0.02
  initial_temperature: 0.003
  target_std: 0.09
  max_noise_hold: 4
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
#   env.rewards.alive.weight=14.0
#   env.rewards.fall.weight=-300.0
#   env.rewards.knees.weight=-2.0
#   env.rewards.lin_vel.weight=3.0
#   env.rewards.yaw_rate.weight=1.5
#   env.rewards.lin_vel_error.weight=-10.0
#   env.rewards.yaw_rate_error.weight=-7.0
#   env.rewards.in_step.weight=4.0
#   env.rewards.swing.weight=-9.0
#   env.rewards.slip.weight=-1.0
#   env.rewards.height.weight=-15.0
#   env.rewards.tilt.weight=-20.0
#   env.rewards.action_rate.weight=-0.5
#   env.rewards.posture.weight=-1.0
#   env.rewards.joint_limits.weight=-10.0
#   env.rewards.torque.weight=-0.0001
#   env.rewards.acceleration.weight=-2e-06
