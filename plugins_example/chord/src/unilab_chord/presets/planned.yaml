# What `task.plan` changes in the default recipe. With the grasp found there is less to learn, and
# the default's exploration would shake a small object out of it.
train:
  total_steps: 60_000
algo:
  target_std: 0.05
  actor:
    options:
      initial_std: 0.05
eval:
  every: 20_000
