env: {num_envs: 32}
train: {total_steps: 6400, threads: 1}
eval: {episodes: 64, every: 0}
