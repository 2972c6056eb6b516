env:
  num_envs: 32
  threads: 1
train:
  total_steps: 48_000
  warmup_steps: 2_048
  updates_per_step: 2
  threads: 1
  precision: auto
algo:
  actor: {width: 32, blocks: 1}
  critic: {width: 24, blocks: 2, atoms: 31}
  batch_size: 256
  gamma: 0.95
  tau: 0.3
  learning_rate: 5.0e-3
  final_lr_ratio: 0.02
  policy_tau: 0.1
replay:
  capacity: 200_000
eval:
  every: 10_000
