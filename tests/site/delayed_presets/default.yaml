env: {num_envs: 16}
train: {total_steps: 9600, warmup_steps: 320, threads: 1, save_replay: false}
algo:
  actor: {width: 16, blocks: 1}
  critic: {width: 32, blocks: 1, atoms: 51}
  batch_size: 128
  gamma: 0.8
  tau: 0.1
  learning_rate: 0.01
replay: {capacity: 10000}
eval: {episodes: 64, every: 0}
