"""A run of another package's algorithm plays like any other."""

from pathlib import Path

import torch

from support import close
from unilab_core import Setup
from unilab_core.runs import Run
from unilab_core.tasks import build
from unilab_rl import train
from viz.test_renderers import MINE, shown_in


def test_play_acts_with_the_saved_weights():
    typed = ["algo.name=reward_weighted", "train.total_steps=64", "eval.max_steps=1"]
    train("cartpole", typed, run_dir="run")
    saved = torch.load(Run.open("run").checkpoint)["policy"]["weights"]
    seen = []

    class Watching:
        def __init__(self, scene, config, spacing):
            self.joints = next(iter(scene.entities.values())).joints()

        is_closed = property(lambda self: len(seen) >= 2)

        def render(self):
            seen.append(self.joints.vel)

        def close(self):
            pass

    shown_in(Watching, "run", MINE, "env.num_envs=2")
    with build(Run(Path("run")).setup(Setup, {"env.num_envs": 2, "env.mode": "play"})) as env:
        obs = env.reset().obs["actor"]
        env.step(torch.tanh(obs @ saved["0.weight"].T + saved["0.bias"]))
        close(seen[1], next(iter(env.scene.entities.values())).joints().vel)
