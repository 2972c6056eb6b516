version: 1
seed: 0
env:
  num_envs: 1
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
task:
  name: chord_bimanual
  reference: lift.npz
  references: null
  object_urdf: null
  hand_model: hand.yaml
  arm: arm.xml
  arm_base:
  - -0.45
  - 0.0
  - 0.01
  - 0.0
  arm_flange: null
  arm_mount: null
  arm_speed_limits: 0.15
  arm_acceleration_limits: 5.0
  keep_idle_hand: false
  self_collision: true
  hull_vertices: 32
  start_frame: 0
  end_frame: null
  speed: 1.0
  plan: true
  plan_anchor: true
  plan_seed: 0
  plan_budget: 0.2
  plan_file: null
  disturbance: 0.0
  train_disturbance: 1.0
  train_slack: 0.0
  interface: relative
  tracker: null
  cameras: null
  wrist: tracking
  start_in_grasp: true
  start_moving: false
  hard_start_share: 0.5
  grip: 1.0
  train_grip: 0.0
  settle_steps: 0
  stages:
  - start: 0
    assist: 0.0
    first_frame_share: 0.3
    reward_weights: {}
  assist_inertia_cap: 2.5
  hinge_limit: 0.3
  reward_weights:
    object_keypoints: 0.0
    object_position: 0.0
    hand_keypoints: 0.0
    finger_joints: 0.0
    wrench_support: 0.0
    missed_contact: 0.0
    unintended_contact: 0.0
    termination: 0.0
    action_rate: 0.0
    action_size: -0.02
    object_margin: 20.0
    fingertip_slip: -6.0
  eval_jitter: 0.003
task_version: 3
train:
  total_steps: 8
  init_from: null
  warmup_steps: 2
  warmup_actions: policy
  updates_per_step: 4.0
  max_minutes: null
  early_stop: false
  checkpoint_every: 60000
  keep_checkpoints: 5
  save_replay: true
  log_every: 2000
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
    name: chord_residual
    width: 2
    blocks: 1
    options:
      residual_lr_multiplier: 1
      initial_std: 0.25
  critic:
    width: 2
    blocks: 1
    atoms: 5
    value_bound: 5.0
  batch_size: 2
  gamma: 0.96
  tau: 0.02
  learning_rate: 0.0006
  final_lr_ratio: 0.2
  lr_horizon: null
  actor_every: 2
  mean_penalty: 0.001
  guidance: 0.0
  guidance_half_life: 2000
  policy_tau: 0.005
  initial_temperature: 0.001
  target_std: 0.2
  max_noise_hold: 16
replay:
  capacity: 20
  n_step: 3
  compact_critic: true
  reward: chord_stage_weights
eval:
  episodes: 1
  every: 60000
  max_steps: 100000
