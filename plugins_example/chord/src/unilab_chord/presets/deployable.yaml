# A student that needs only encoders and an object tracker. Name its teacher with algo.teacher=RUN,
# and give it the teacher's own keys of `task`.
task:
  tracker: {}
train:
  total_steps: 150_000
  updates_per_step: 4
algo:
  name: distill
  actor:
    history: 4
eval:
  every: 75_000
