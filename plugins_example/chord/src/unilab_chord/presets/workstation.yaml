# The default task, with native MuJoCo on every core and a wider learner on CUDA. Never run.
env:
  num_envs: 512
train:
  total_steps: 10_000_000
  warmup_steps: 51_200
  updates_per_step: 4
  checkpoint_every: 1_000_000
  log_every: 51_200
  device: cuda
  precision: bf16
algo:
  actor: {width: 128, blocks: 2}
  critic: {width: 256, blocks: 2}
  batch_size: 1024
  gamma: 0.97
  tau: 0.01
  learning_rate: 3.0e-4
replay:
  capacity: 2_000_000
eval:
  every: 500_000
