"""Teacher-student distillation by DAgger (Ross et al., 2011)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from unilab_core import UserError
from unilab_core.errors import located
from unilab_core.masks import select
from unilab_core.runs import Run
from unilab_rl.algorithms.mlp import MlpPolicy, MlpPolicyCfg
from unilab_rl.algorithms.optimizers import ClippedAdam, cosine_decay, updates_due
from unilab_rl.algorithms.rollout_buffer import RolloutBuffer, gather
from unilab_rl.checkpoints import read_checkpoint
from unilab_rl.config import AlgoCfg
from unilab_rl.contracts import Algorithm, AlgorithmSpec, Clocks, Experience, TaskShape
from unilab_rl.policies import NetworkPolicy, policy_from_record
from unilab_rl.signature import ABSENT, Signature, differences, format_differences


class DistillCfg(AlgoCfg):
    """The `algo` section of distillation."""

    name: str = "distill"
    """The algorithm's name, which selects these keys."""
    teacher: str = Field(min_length=1)
    """The teacher's run or checkpoint, of any algorithm. The student's run copies its weights."""
    actor: MlpPolicyCfg = MlpPolicyCfg()
    teacher_half_life: int = Field(default=10_000, ge=1)
    """The half-life, in environment steps, of DAgger's β: the chance that the teacher acts."""
    capacity: int = Field(default=200_000, ge=1, le=10**13)
    """The number of recent transitions that the student learns from."""
    batch_size: int = Field(default=512, ge=1, le=2**24)
    """The transitions in one update, on each rank."""
    learning_rate: float = Field(default=2e-3, gt=0)
    """Adam's initial learning rate."""
    final_lr_ratio: float = Field(default=0.05, ge=0, le=1)
    """The final learning rate of the cosine schedule, as a fraction of the initial one."""
    max_gradient_norm: float = Field(default=1.0, gt=0)
    """The norm to which the gradient is clipped."""

    def teachers(self) -> Sequence[str]:
        return [self.teacher]


class Distill(Algorithm):
    """The teacher labels every step, while the student takes over more and more of the acting."""

    config = DistillCfg
    policy: MlpPolicy
    replay: RolloutBuffer
    _teacher: NetworkPolicy
    # `act` leaves these for `record`.
    _label: Tensor
    _next_state: Tensor

    def __init__(self, spec: AlgorithmSpec) -> None:
        cfg: DistillCfg = spec.setup.algo
        shape, device, num_envs = spec.shape, spec.device, spec.setup.env.num_envs
        self._spec, self._cfg = spec, cfg
        self.policy = self.new_policy(cfg, shape).to(device)
        networks = [self.policy.parameters()]
        self.optimizer = ClippedAdam(networks, cfg.learning_rate, cfg.max_gradient_norm, spec.ranks)
        fields = {
            "obs": (shape.observation_sizes[self.policy.group],),
            "state": (self.policy.state_size,),
            "label": (shape.action_size,),
        }
        # A stored history was normalised with old statistics, so burn-in steps rebuild it.
        self._burn_in = cfg.actor.history - 1
        steps = max(math.ceil(cfg.capacity / num_envs), self._burn_in + cfg.actor.sequence_length)
        self.replay = RolloutBuffer(
            steps, num_envs, fields, device, f"algo.capacity ({cfg.capacity:,})"
        )
        self._state = torch.zeros(num_envs, self.policy.state_size, device=device)
        self._beta = 1.0
        # A resumed run takes its teacher from the checkpoint, since the teacher's run may be gone.
        self._teacher_record: Mapping[str, Any] | None = None
        if not spec.resuming:
            self._load_teacher(_checked_teacher_record(spec))

    def _load_teacher(self, record: Mapping[str, Any]) -> None:
        self._teacher_record, self._teacher = record, policy_from_record(record)
        self._teacher.network.to(self._spec.device)

    @classmethod
    def check(cls, setup: Any) -> None:
        _read_teacher(setup.algo.teacher)

    @classmethod
    def new_policy(cls, cfg: DistillCfg, shape: TaskShape) -> MlpPolicy:
        default_group = "student" if "student" in shape.observation_sizes else "actor"
        return MlpPolicy(cfg.actor, shape, default_group)

    def begin(self, obs: Mapping[str, Tensor]) -> None:
        self.replay.end_episodes()
        self._state.zero_()
        self._teacher.forget()

    def act(
        self, obs: Mapping[str, Tensor], rng: torch.Generator, environment_steps: int
    ) -> Tensor:
        inputs = obs[self.policy.group].to(self._spec.device)
        action, self._next_state = self.policy.step(inputs, self._state)
        self._label = self._teacher(obs)
        self._beta = 0.5 ** (environment_steps / self._cfg.teacher_half_life)
        uniform = torch.rand(len(action), generator=rng, device=rng.device)
        return select(uniform < self._beta, self._label, action.to(rng.device))

    def record(self, step: Experience) -> None:
        inputs = step.obs[self.policy.group].to(self._spec.device)
        ended = (step.terminated | step.truncated).to(self._spec.device)
        self.replay.add(obs=inputs, state=self._state, label=self._label, ended=ended)
        self.policy.normalizer.update(inputs, self._spec.ranks)
        self._state.copy_(select(ended, 0, self._next_state))
        self._teacher.forget(ended)

    def update(self, clocks: Clocks) -> Iterator[Mapping[str, Tensor]]:
        cfg, train = self._cfg, self._spec.setup.train
        steps_per_batch = min(cfg.batch_size // self.replay.num_envs, self.replay.steps)
        if len(self.replay) < max(self._burn_in + cfg.actor.sequence_length, steps_per_batch):
            return
        decay = cosine_decay(clocks.environment_steps / train.total_steps, cfg.final_lr_ratio)
        self.optimizer.learning_rate.fill_(cfg.learning_rate * decay)
        for _ in range(updates_due(train.updates_per_step, clocks.iterations)):
            loss = self._imitation_loss(self._sample_indices())
            self.optimizer.backward(loss)
            self.optimizer.step()
            yield {"imitation": loss.detach()}

    def _sample_indices(self) -> Tensor:
        """Return the buffer indices of a random batch, (burn-in + sequence length, batch)."""
        replay, length, rng = self.replay, self._cfg.actor.sequence_length, self._spec.rng
        batch = (math.ceil(self._cfg.batch_size / length),)
        length += self._burn_in
        first_steps, env_ids = (
            torch.randint(choices, batch, generator=rng, device=rng.device)
            for choices in (len(replay) - length + 1, replay.num_envs)
        )
        return replay.sequence_indices(first_steps, env_ids, length)

    def _imitation_loss(self, indices: Tensor) -> Tensor:
        """Return the mean squared difference from the teacher's actions."""
        obs, ended, label = (
            gather(self.replay[name], indices) for name in ("obs", "ended", "label")
        )
        if first := self._burn_in:
            state = self.policy.history_after(obs[:first], ended[:first])
        else:
            state = gather(self.replay["state"], indices[0])
        action = self.policy.unroll(obs[first:], state, ended[first:])
        return (action - label[first:]).square().mean()

    def scalars(self) -> dict[str, float]:
        return {
            "LearningRate/all": self.optimizer.learning_rate.item(),
            "Learner/teacher_share": self._beta,
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy.state_dict(),
            "descent": self.optimizer.state_dict(),
            "teacher": self._teacher_record,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.optimizer.load_state_dict(state["descent"])
        self._load_teacher(state["teacher"])


def _read_teacher(run: str) -> dict[str, Any]:
    with located("algo.teacher"):
        return read_checkpoint(Run.open(run).checkpoint)


def _checked_teacher_record(spec: AlgorithmSpec) -> Mapping[str, Any]:
    """Return the policy record of `algo.teacher`, after checking that it can act in this task."""
    checkpoint = _read_teacher(spec.setup.algo.teacher)
    signature = Signature.from_checkpoint(checkpoint)
    try:
        teacher = policy_from_record(checkpoint["policy"])
        if spec.description is not None:
            signature.check_teacher(spec.description, teacher.group)
        teacher.require_sizes(spec.shape.observation_sizes, spec.shape.action_size)
    except UserError as error:
        keys = (
            {"task": signature.migrated_settings(spec.setup.task).get("task", {})},
            {"task": spec.setup.task.model_dump(mode="json")},
        )
        found = [d for d in differences(*keys) if d.old is not ABSENT and len(d.path) == 2]
        causes = f"\nSince the teacher's run:{format_differences(found)}" if found else ""
        raise UserError(f"algo.teacher: {error}{causes}") from error
    return checkpoint["policy"]
