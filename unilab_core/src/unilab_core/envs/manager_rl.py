"""A reinforcement-learning task written as terms."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from unilab_core.config.models import EnvCfg, term_changes, without_terms
from unilab_core.contracts.environment import StepOutcome
from unilab_core.contracts.overlays import Overlay
from unilab_core.envs.array_rl import ArrayRLEnv
from unilab_core.envs.base import physics_log
from unilab_core.managers.cfg import ManagerEnvCfg
from unilab_core.managers.runtime import (
    ManagerRuntime,
    describe_terms,
    draw_overlays,
    move_on,
    restart_worlds,
)


class ManagerRLEnv(ArrayRLEnv):
    """A step runs actions and physics, terminations, rewards, metrics, commands, periodic events
    and observations, in that order.
    """

    runtime: ManagerRuntime
    """What the task's terms receive."""

    def __init__(self, cfg: ManagerEnvCfg, env: EnvCfg = EnvCfg(), seed: int = 0) -> None:
        self.runtime = runtime = ManagerRuntime(cfg, env, seed)
        self.scene = runtime.scene
        super().__init__(
            without_terms(env, term_changes(env)),
            rng=runtime.rng,
            step_dt=runtime.step_dt,
            observation_sizes=runtime.observations.sizes,
            action_size=runtime.actions.size,
            episode_seconds=cfg.episode_seconds,
        )
        self.weighted_terms = runtime.rewards.names
        self.cases = tuple(cfg.cases)
        self.update_curriculum(0)

    def update_curriculum(self, environment_steps: int) -> tuple[int, ...]:
        return self.runtime.curricula.update(environment_steps)

    def assign_cases(self, cases: Tensor) -> None:
        self.runtime.case.copy_(cases)

    def records(self) -> dict[str, Tensor]:
        return {name: read() for name, read in self.runtime.records.items()}

    def score_if_diverged(self, metric: str) -> float | None:
        term = self.runtime.cfg.metrics.get(metric)
        if term is None or term.if_diverged is None:
            return super().score_if_diverged(metric)
        return term.if_diverged

    def state_dict(self) -> dict[str, Any]:
        terms = {path: term.state_dict() for path, term in self.runtime.stateful.items()}
        return {**super().state_dict(), "terms": terms}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for path, term in self.runtime.stateful.items():
            if state["terms"].get(path):
                term.load_state_dict(state["terms"][path])

    def overlays(self) -> dict[str, Overlay]:
        return draw_overlays(self.runtime)

    def describe(self) -> dict[str, Any]:
        return super().describe() | self.scene.describe() | describe_terms(self.runtime)

    def close(self) -> None:
        self.scene.close()

    def _step_worlds(self, action: Tensor) -> StepOutcome:
        runtime = self.runtime
        runtime.actions.act(action, runtime.cfg.substeps)
        causes = runtime.terminations.compute()
        reward, reward_terms = runtime.rewards.compute()
        diverged = self.scene.state.diverged | ~reward.isfinite()
        info: dict[str, Any] = {
            "reward_terms": reward_terms,
            "reward_weights": runtime.rewards.weights,
            "terminations": causes,
            "metrics": runtime.metrics.compute(diverged),
            "log": {**runtime.curricula.publish(), **physics_log(self.scene)},
        }
        for log in runtime.logs:
            info["log"].update(log())
        obs, ends = move_on(runtime), runtime.terminations
        return StepOutcome(obs, reward, ends.terminated, ends.truncated, diverged, info)

    def _observation_terms(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.runtime.observations.by_term(obs)

    def _rewards_as_failures(self, outcome: StepOutcome) -> tuple[Tensor, dict[str, Tensor]]:
        rewards = self.runtime.rewards
        values = rewards.as_failure()
        reward = self.step_dt * (rewards.weights @ values)
        return reward, dict(zip(rewards.names, values, strict=True))

    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        return restart_worlds(self.runtime, mask)
