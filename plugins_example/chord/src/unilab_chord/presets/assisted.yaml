# The published resets and virtual object controller, on a shortened curriculum, with no grip.
task:
  plan: false
  grip: 0
  start_in_grasp: false
  settle_steps: 8
  stages:
    - {start: 0, assist: 1, first_frame_share: 0}
    - {start: 20_800, assist: 0.75, first_frame_share: 0}
    - {start: 36_400, assist: 0.5, first_frame_share: 0}
    - {start: 52_000, assist: 0.25, first_frame_share: 0}
    - {start: 67_600, assist: 0.1, first_frame_share: 0}
    - {start: 83_200, assist: 0.05, first_frame_share: 0.1}
    - {start: 98_800, assist: 0.025, first_frame_share: 0.1}
    - {start: 114_400, assist: 0.01, first_frame_share: 0.1}
    - {start: 130_000, assist: 0, first_frame_share: 0.1}
    - {start: 150_000, assist: 0, first_frame_share: 0.5}
train:
  total_steps: 240_000
algo:
  actor:
    options:
      residual_lr_multiplier: 0.03
