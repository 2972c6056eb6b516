# FlashSAC's recipe for CPU simulators, stopped a tenth of the way through its schedule.
task: {id: HalfCheetah-v4}
train: {total_steps: 100_000, threads: 1, precision: auto, compile: true}
algo:
  actor: {width: 128, blocks: 2}
  critic: {width: 256, blocks: 2}
  batch_size: 512
  lr_horizon: 1_000_000
eval: {episodes: 50, every: 25_000}
