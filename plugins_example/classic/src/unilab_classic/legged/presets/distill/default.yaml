train:
  total_steps: 400_000
  updates_per_step: 4
  collector: inline
algo:
  actor: {history: 5}
