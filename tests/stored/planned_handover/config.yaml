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
  reference: handover
  references: null
  object_urdf: null
  hand_model: null
  arm: null
  arm_base: null
  arm_flange: null
  arm_mount: null
  keep_idle_hand: false
  self_collision: true
  hull_vertices: 32
  start_frame: 0
  end_frame: null
  speed: 1.0
  plan: true
  plan_anchor: true
  plan_seed: 0
  plan_budget: 0.1
  plan_file: null
  disturbance: 0.0
  practice_disturbance: 1.0
  practice_slack: 0.0
  interface: joints
  tracker: null
  wrist: tracking
  start_in_grasp: true
  start_moving: false
  hard_start_share: 0.0
  grip: 1.0
  practice_grip: 0.0
  settle_steps: 0
  stages:
  - start: 0
    assist: 0.0
    first_frame_share: 0.5
    reward_weights: {}
  assist_inertia_cap: 2.5
  hinge_limit: 0.3
  reward_weights:
    object_keypoints: 20.0
    object_position: 40.0
    hand_keypoints: 0.25
    finger_joints: 0.25
    wrench_support: 10.0
    missed_contact: -1.0
    unintended_contact: -10.0
    termination: -100.0
    action_rate: -0.005
    action_size: -0.002
  eval_jitter: 0.003
task_version: 2
train:
  total_steps: 8
  init_from: null
  warmup_steps: 2
  warmup_actions: policy
  updates_per_step: 2.0
  max_minutes: null
  checkpoint_every: 50000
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
      residual_lr_multiplier: 0.1
      initial_std: 0.05
  critic:
    width: 2
    blocks: 1
    atoms: 5
    value_bound: 5.0
  batch_size: 2
  gamma: 0.95
  tau: 0.02
  learning_rate: 0.0006
  final_lr_ratio: 0.5
  lr_horizon: null
  actor_every: 2
  mean_penalty: 0.05
  guidance: 0.0
  guidance_half_life: 2000
  policy_tau: 0.02
  initial_temperature: 0.001
  target_std: 0.05
  max_noise_hold: 16
replay:
  capacity: 20
  n_step: 3
  compact_critic: true
  reward: chord_stage_weights
eval:
  episodes: 1
  every: 20000
  max_steps: 100000
