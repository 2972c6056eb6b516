"""Updates per second of the FlashSAC learner in PyPI's `unilab-rl`, with its own defaults."""

import sys
import time

import torch
from uni_rl.algos.flash_sac.learner import FlashSACLearner

device = sys.argv[1]
learner = FlashSACLearner(504, 56, 514, device, use_amp=device == "cuda")
sizes = {"obs": 504, "next_obs": 504, "critic": 514, "next_critic": 514, "actions": 56}
batch = {name: torch.rand(1024, size, device=device) for name, size in sizes.items()}
batch |= {name: torch.zeros(1024, device=device) for name in ("rewards", "dones", "truncated")}


def two_updates():
    if device == "cuda":
        cycle = {"updates_per_step": 2, "policy_frequency": 2, "target_frequency": 1}
        learner.update_cycle(batch, **cycle, policy_before_critic=True, read_metrics=True)
        return
    half = {name: rows[:512] for name, rows in batch.items()}
    learner.update_actor(half)
    for _ in range(2):
        learner.update_critic(half)
        learner.soft_update_target()


for _ in range(3):
    two_updates()
start, updates = time.perf_counter(), 0
while (elapsed := time.perf_counter() - start) < 3:
    two_updates()
    updates += 2
print(updates / elapsed)
