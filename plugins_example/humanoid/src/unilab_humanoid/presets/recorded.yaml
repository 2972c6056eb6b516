# Implied by task.motion: a real clip takes longer than the built-in walk.
task: {steer_free_limbs: false}
train: {total_steps: 3_000_000}
