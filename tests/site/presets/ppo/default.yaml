algo:
  actor: {hidden: [8], memory_size: 4, sequence_steps: 4}
  critic: {hidden: [8]}
  rollout_steps: 7
  epochs: 2
  minibatches: 2
