"""Distillation, as the trainer sees it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_core.masks import select
from unilab_rl.algorithms.distill.config import DistillCfg
from unilab_rl.algorithms.distill.teacher import fitting_teacher, read_teacher, teacher_on_device
from unilab_rl.algorithms.perceptron.descent import Descent
from unilab_rl.algorithms.perceptron.network import Perceptron
from unilab_rl.algorithms.perceptron.tape import Tape, gather
from unilab_rl.contracts import Algorithm, AlgorithmSpec, Clocks, Experience, TaskShape
from unilab_rl.runs.policies import NetworkPolicy


class Distill(Algorithm):
    """The student soon does the driving, and learns what the teacher would do where it gets to."""

    config = DistillCfg
    policy: Perceptron
    replay: Tape
    _teacher: NetworkPolicy
    # From `act`, for `record`.
    _label: Tensor
    _next_state: Tensor

    def __init__(self, spec: AlgorithmSpec) -> None:
        cfg: DistillCfg = spec.setup.algo
        shape, device, worlds = spec.shape, spec.device, spec.setup.env.num_envs
        self._spec, self._cfg = spec, cfg
        self.policy = self.new_policy(cfg, shape).to(device)
        networks = [self.policy.parameters()]
        self._descent = Descent(networks, cfg.learning_rate, cfg.max_gradient_norm, spec.ranks)
        fields = {
            "obs": (shape.observation_sizes[self.policy.group],),
            "state": (self.policy.state_size,),
            "label": (shape.action_size,),
        }
        # A stored history has the normalisation of its day, so it is made again from the steps.
        self._lead_in = 0 if cfg.actor.recurrent else cfg.actor.history - 1
        steps = max(math.ceil(cfg.capacity / worlds), self._lead_in + cfg.actor.window)
        self.replay = Tape(steps, worlds, fields, device, f"algo.capacity ({cfg.capacity:,})")
        self._state = torch.zeros(worlds, self.policy.state_size, device=device)
        self._teacher_share = 1.0
        # A checkpoint brings its own teacher, whose run may since have moved or trained on.
        self._teacher_record: Mapping[str, Any] | None = None
        if not spec.resuming:
            self._hire(fitting_teacher(spec))

    def _hire(self, record: Mapping[str, Any]) -> None:
        self._teacher_record, self._teacher = record, teacher_on_device(record, self._spec)

    @classmethod
    def check(cls, setup: Any) -> None:
        read_teacher(setup.algo.teacher)

    @classmethod
    def new_policy(cls, cfg: DistillCfg, shape: TaskShape) -> Perceptron:
        usual_group = "student" if "student" in shape.observation_sizes else "actor"
        return Perceptron(cfg.actor, shape, usual_group)

    def begin(self, obs: Mapping[str, Tensor]) -> None:
        self.replay.cut()
        self._state.zero_()
        self._teacher.forget()

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        seen = obs[self.policy.group].to(self._spec.device)
        own, self._next_state = self.policy.step(seen, self._state)
        self._label = self._teacher(obs)
        self._teacher_share = 0.5 ** (environment_steps / self._cfg.teacher_half_life)
        draws = torch.rand(len(own), generator=rng, device=rng.device)
        return select(draws < self._teacher_share, self._label, own.to(rng.device))

    def record(self, step: Experience) -> None:
        seen = step.obs[self.policy.group].to(self._spec.device)
        ended = (step.terminated | step.truncated).to(self._spec.device)
        self.replay.add(obs=seen, state=self._state, label=self._label, ended=ended)
        self.policy.normalizer.observe(seen, self._spec.ranks)
        self._state.copy_(select(ended, 0, self._next_state))
        self._teacher.forget(ended)

    def update(self, clocks: Clocks) -> Iterator[Mapping[str, Tensor]]:
        cfg, train = self._cfg, self._spec.setup.train
        steps_in_a_batch = min(cfg.batch_size // self.replay.worlds, self.replay.steps)
        if len(self.replay) < max(self._lead_in + cfg.actor.window, steps_in_a_batch):
            return
        cosine = (1 + math.cos(math.pi * min(clocks.environment_steps / train.total_steps, 1))) / 2
        share = cfg.final_lr_ratio + (1 - cfg.final_lr_ratio) * cosine
        self._descent.rate.fill_(cfg.learning_rate * share)
        ratio = train.updates_per_step
        for _ in range(int(ratio * clocks.iterations) - int(ratio * (clocks.iterations - 1))):
            loss = self._imitation_loss(self._sample())
            self._descent.differentiate(loss)
            self._descent.step()
            yield {"imitation": loss.detach()}

    def _sample(self) -> Tensor:
        """Places in replay, (lead-in + window, batch)."""
        replay, length, rng = self.replay, self._cfg.actor.window, self._spec.rng
        batch = (math.ceil(self._cfg.batch_size / length),)
        length += self._lead_in
        first_steps, worlds = (
            torch.randint(choices, batch, generator=rng, device=rng.device)
            for choices in (len(replay) - length + 1, replay.worlds)
        )
        return replay.windows(first_steps, worlds, length)

    def _imitation_loss(self, places: Tensor) -> Tensor:
        """The mean squared difference from the teacher's actions."""
        obs, ended, label = (
            gather(self.replay[name], places) for name in ("obs", "ended", "label")
        )
        if first := self._lead_in:
            state = self.policy.history_after(obs[:first], ended[:first])
        else:
            state = gather(self.replay["state"], places[0])
        action = self.policy.unroll(obs[first:], state, ended[first:])
        return (action - label[first:]).square().mean()

    def scalars(self) -> dict[str, float]:
        return {
            "LearningRate/all": self._descent.rate.item(),
            "Learner/teacher_share": self._teacher_share,
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy.state_dict(),
            "descent": self._descent.state_dict(),
            "teacher": self._teacher_record,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self._descent.load_state_dict(state["descent"])
        self._hire(state["teacher"])
