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
  warmup_steps: 3200
  warmup_actions: uniform
  updates_per_step: 2.0
  max_minutes: null
  checkpoint_every: 100000
  keep_checkpoints: 5
  save_replay: true
  log_every: 6144
  loggers:
  - tensorboard
  device: cpu
  threads: 1
  collector: inline
  compile: false
  cuda_graph: true
  precision: auto
algo:
  name: ppo
  actor:
    group: null
    hidden:
    - 4
    history: 1
    recurrent: true
    memory_size: 3
    sequence_steps: 2
  critic:
    hidden:
    - 4
    normalize_returns: true
    clip: 0.2
  rollout_steps: 2
  spread_time_outs: true
  epochs: 5
  minibatches: 1
  gamma: 0.98
  gae_lambda: 0.95
  clip: 0.2
  entropy_weight: 0.002
  initial_std: 1.0
  learning_rate: 0.001
  target_kl: 0.01
  max_gradient_norm: 1.0
replay:
  capacity: 200000
  n_step: 3
  compact_critic: false
  reward: null
eval:
  episodes: 2
  every: 50000
  max_steps: 100000
