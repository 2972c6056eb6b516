# Applies over `default` when task.terrain=rough.
train:
  total_steps: 3_000_000
  updates_per_step: 5 # the physics is slower here, which leaves the learner more time
algo:
  gamma: 0.97
  guidance_half_life: 1_000
