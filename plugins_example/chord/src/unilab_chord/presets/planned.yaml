# The recipe for `task.interface=joints` with a plan. The default's exploration would shake a small
# object out of the planned grasp, and any drift from the plan is a loss.
task:
  interface: joints
  reward_weights:
    object_position: 40
    object_margin: 0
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
