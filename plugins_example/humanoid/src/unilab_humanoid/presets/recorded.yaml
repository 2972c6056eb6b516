# Implied by task.motion: a real clip takes longer than the built-in walk.
train: {total_steps: 3_000_000}
algo:
  actor_every: 1
  # More of either learns sooner at first, and then holds back the steps that prevent a fall.
  smoothness: 0.005
  guidance_half_life: 2_000
