# The default recipe with a plan: the policy sees its errors from the plan, and corrects them.
task:
  interface: relative
  hard_start_share: 0.5
  stages:
    - first_frame_share: 0.3
  # Only the objects must follow the recording, so that the policy is free to change its grasp.
  reward_weights:
    object_margin: 20
    fingertip_slip: -6
    action_size: -0.02
    object_keypoints: 0
    object_position: 0
    hand_keypoints: 0
    finger_joints: 0
    wrench_support: 0
    missed_contact: 0
    unintended_contact: 0
    termination: 0 # a failure already forfeits every later step's margin
    action_rate: 0
train:
  total_steps: 120_000
  early_stop: true
  warmup_steps: 6_000
  updates_per_step: 4 # on two cores, the learner then keeps pace with the physics
  checkpoint_every: 60_000
algo:
  gamma: 0.96
  final_lr_ratio: 0.2
  policy_tau: 0.005
  target_std: 0.2
  mean_penalty: 0.001
  actor:
    options:
      initial_std: 0.25
      residual_lr_multiplier: 1
eval:
  every: 60_000
