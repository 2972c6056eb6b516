env: {num_envs: 4}
train: {total_steps: 200, warmup_steps: 40, log_every: 20, checkpoint_every: 80, threads: 1}
algo:
  actor: {width: 8, blocks: 1}
  critic: {width: 8, blocks: 1, atoms: 21}
  batch_size: 16
replay: {capacity: 400, n_step: 3}
eval: {episodes: 4, every: 100}
