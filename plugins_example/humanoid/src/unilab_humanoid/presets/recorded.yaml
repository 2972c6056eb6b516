# Implied by task.motion: a real clip takes longer than the built-in walk.
task: {steer_free_limbs: false}
train: {total_steps: 3_000_000}
algo:
  critic: {width: 128}
  optimizer: soap
  learning_rate: 0.02
  final_lr_ratio: 0.015
  actor_every: 1
  gamma: 0.98
  target_std: 0.14
  # More of either learns sooner at first, and then holds back the steps that prevent a fall.
  smoothness: 0.005
  guidance_half_life: 1_000
