algo:
  actor: {hidden: [16], memory_size: 8, sequence_steps: 4}
  critic: {hidden: [16]}
  rollout_steps: 8
  epochs: 3
  minibatches: 2
  target_kl: 0.05
