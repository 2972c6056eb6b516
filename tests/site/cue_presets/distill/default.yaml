train: {total_steps: 4800}
algo:
  actor: {hidden: [16], memory_size: 8, sequence_steps: 4}
  teacher_half_life: 320
  capacity: 1600
  batch_size: 64
  learning_rate: 0.02
