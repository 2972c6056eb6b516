# The published task and recipe, for Newton on a CUDA GPU with 48 GiB. Convergence is unmeasured.
seed: 42
env:
  num_envs: 4096
  backend: newton
  sim: {disable: [multiccd]}
task:
  plan: false
  wrist: published
  grip: 0
  start_in_grasp: false
  start_moving: false
  hard_start_share: 0
  settle_steps: 20
  keep_idle_hand: true
  self_collision: true
  hull_vertices: 64
  assist_inertia_cap: null
  hinge_limit: null
  eval_jitter: 0
  reward_weights: {object_position: 0, object_margin: 0}
  stages:
    - {start: 0, assist: 1, first_frame_share: 0}
    - {start: 19_660_800, assist: 0.75, first_frame_share: 0}
    - {start: 34_406_400, assist: 0.5, first_frame_share: 0}
    - {start: 49_152_000, assist: 0.25, first_frame_share: 0}
    - {start: 63_897_600, assist: 0.1, first_frame_share: 0}
    - {start: 78_643_200, assist: 0.05, first_frame_share: 0.1}
    - {start: 93_388_800, assist: 0.025, first_frame_share: 0.1}
    - {start: 108_134_400, assist: 0.01, first_frame_share: 0.1}
    - {start: 122_880_000, assist: 0, first_frame_share: 0.1}
    - {start: 137_625_600, assist: 0, first_frame_share: 0.1}
    - {start: 200_007_680, assist: 0, first_frame_share: 0.5}
train:
  total_steps: 250_003_456
  warmup_steps: 409_600
  updates_per_step: 8
  checkpoint_every: 10_000_000
  log_every: 409_600
  save_replay: false
  device: cuda
  precision: fp16
  collector: inline
algo:
  actor:
    width: 256
    blocks: 2
    options: {residual_lr_multiplier: 0.1, initial_std: 0.1}
  critic: {width: 512, blocks: 2}
  batch_size: 2048
  gamma: 0.99
  tau: 0.01
  learning_rate: 3.0e-4
  final_lr_ratio: 0.5
  lr_horizon: 488_288
  mean_penalty: 0
  policy_tau: 1
  initial_temperature: 0.01
  target_std: 0.1
  max_noise_hold: 16
replay:
  capacity: 4_194_304
  n_step: 3
eval:
  episodes: 4096
  every: 25_000_000
