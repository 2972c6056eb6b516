# What `task.plan` changes in the default recipe. With the grasp found there is less to learn, the
# default's exploration would shake a small object out of it, and any drift from the plan is a loss.
task:
  reward_weights:
    object_position: 40
train:
  total_steps: 60_000
algo:
  target_std: 0.05
  mean_penalty: 0.05
  actor:
    options:
      initial_std: 0.05
eval:
  every: 20_000
