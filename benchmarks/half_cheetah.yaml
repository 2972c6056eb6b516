# FlashSAC's recipe for CPU simulators, with smaller networks and batches.
task: {id: HalfCheetah-v4}
train: {total_steps: 100_000, threads: 1}
algo:
  actor: {width: 32, blocks: 1}
  critic: {width: 64, blocks: 1}
  batch_size: 128
  lr_horizon: 1_000_000
eval: {episodes: 10, every: 25_000}
