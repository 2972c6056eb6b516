# What `task.references` changes in the default recipe. Most plans already hold, so training meets
# rougher envs than an evaluation's, and weakened grasps, to have failures to learn from.
task:
  interface: grasp
  train_disturbance: 1.5
  train_slack: 0.9
  stages:
    - first_frame_share: 0.7
  reward_weights:
    object_keypoints: 10
    object_position: 10
    object_margin: 0
    wrench_support: 0
    missed_contact: 0
    unintended_contact: 0
    termination: -1200
    action_rate: -1
    action_size: 0
train:
  total_steps: 600_000
  updates_per_step: 4
  checkpoint_every: 200_000
algo:
  gamma: 0.97
  final_lr_ratio: 0.2
  policy_tau: 0.005
  target_std: 0.2
  mean_penalty: 0.0002
  actor:
    options:
      initial_std: 0.25
      residual_lr_multiplier: 1
eval:
  episodes: 16
  every: 200_000
