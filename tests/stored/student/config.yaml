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
task:
  name: cartpole
train:
  total_steps: 14
  init_from: null
  warmup_steps: 2
  warmup_actions: uniform
  updates_per_step: 2.0
  max_minutes: null
  checkpoint_every: 100000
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
  precision: auto
algo:
  name: distill
  teacher: ppo
  actor:
    group: null
    hidden:
    - 4
    history: 2
    recurrent: false
    memory_size: 64
    sequence_steps: 24
  teacher_half_life: 10000
  capacity: 20
  batch_size: 2
  learning_rate: 0.002
  final_lr_ratio: 0.05
  max_gradient_norm: 1.0
replay:
  capacity: 200000
  n_step: 3
  compact_critic: false
  reward: null
eval:
  episodes: 2
  every: 10000
  max_steps: 100000
