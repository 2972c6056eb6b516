# The CPU recipe: a tracking wrist and a plan, with a small learner on top.
env:
  num_envs: 64
task:
  plan: true
  reward_weights:
    object_position: 15
    # The other terms are flat near the failure limits, where a policy would otherwise linger.
    object_margin: 30
  stages:
    - first_frame_share: 0.5
train:
  total_steps: 150_000
  warmup_steps: 5_000
  warmup_actions: policy
  updates_per_step: 2
  checkpoint_every: 50_000
  threads: 1
  collector: process
  precision: auto
algo:
  actor:
    name: chord_residual
    width: 64
    blocks: 1
    options:
      residual_lr_multiplier: 0.1
  critic:
    width: 64
    blocks: 1
  batch_size: 256
  gamma: 0.95
  tau: 0.02
  learning_rate: 6.0e-4
  mean_penalty: 0.003
  policy_tau: 0.02
  initial_temperature: 0.001
  target_std: 0.1
replay:
  capacity: 400_000
  n_step: 3
  compact_critic: true
  reward: chord_stage_weights
eval:
  every: 25_000
