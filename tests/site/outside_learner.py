"""An algorithm and a logger, as a researcher's own package would bring them.

The algorithm regresses its policy on its own noisy actions, weighted by their rewards.
"""

import json

import torch
from torch import nn

from unilab_core import hookimpl
from unilab_core.runs import Folder
from unilab_rl import AlgoCfg, Algorithm, Logger


class RewardWeightedCfg(AlgoCfg):
    noise: float = 0.3
    temperature: float = 0.05
    learning_rate: float = 0.02
    steps_per_update: int = 2


class RewardWeighted(Algorithm):
    config = RewardWeightedCfg

    def __init__(self, spec):
        self.cfg, self.ranks = spec.setup.algo, spec.ranks
        self.policy = self.new_policy(self.cfg, spec.shape)
        self.adam = torch.optim.Adam(self.policy.parameters(), self.cfg.learning_rate)
        self.steps = []

    @classmethod
    def new_policy(cls, cfg, shape):
        inputs = shape.observation_sizes["actor"]
        return nn.Sequential(nn.Linear(inputs, shape.action_size), nn.Tanh())

    def act(self, obs, rng, environment_steps):
        mean = self.policy(obs["actor"])
        return (mean + self.cfg.noise * torch.randn(mean.shape, generator=rng)).clamp(-1, 1)

    def record(self, step):
        self.steps.append((step.obs["actor"], step.action, step.reward))

    def update(self, clocks):
        if len(self.steps) < self.cfg.steps_per_update:
            return
        obs, action, reward = map(torch.cat, zip(*self.steps, strict=True))
        self.steps.clear()
        weights = (reward / self.cfg.temperature).softmax(0)
        loss = weights @ (self.policy(obs) - action).square().sum(1)
        self.adam.zero_grad()
        loss.backward()
        self.ranks.average([parameter.grad for parameter in self.policy.parameters()])
        self.adam.step()
        yield {"regression": loss.detach()}

    def state_dict(self):
        return {"policy": self.policy.state_dict(), "adam": self.adam.state_dict()}

    def load_state_dict(self, state):
        self.policy.load_state_dict(state["policy"])
        self.adam.load_state_dict(state["adam"])


class JsonLines(Logger):
    def __init__(self, spec):
        self.stream = Folder(spec.folder).append("scalars.jsonl")

    def log(self, scalars, environment_steps):
        line = json.dumps({"step": environment_steps, **scalars})
        self.stream.write(f"{line}\n".encode())

    def close(self):
        self.stream.close()


@hookimpl
def unilab_algorithms():
    return {"reward_weighted": RewardWeighted}


@hookimpl
def unilab_loggers():
    return {"json_lines": JsonLines}
