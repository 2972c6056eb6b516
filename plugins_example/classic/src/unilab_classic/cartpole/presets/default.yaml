env:
  num_envs: 32
  threads: 1
train:
  total_steps: 60_000
  warmup_steps: 3_200
  updates_per_step: 2
  threads: 1
  precision: auto
algo:
  actor: {width: 32, blocks: 1}
  critic: {width: 64, blocks: 1}
  batch_size: 256
  gamma: 0.97
  tau: 0.05
  learning_rate: 2.0e-3
  final_lr_ratio: 0.1
replay:
  capacity: 200_000
  n_step: 3
eval:
  every: 10_000
