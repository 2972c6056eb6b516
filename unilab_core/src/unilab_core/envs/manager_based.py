"""The environments whose tasks are written as terms, with and without rewards."""

import reprlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab_core.config.models import EnvCfg, term_changes, without_terms
from unilab_core.envs.base import ArrayRLEnv, BatchedEnv, StepOutcome, non_finite, physics_log
from unilab_core.envs.blow_ups import FirstBlowUp, NanGuard
from unilab_core.errors import UserError
from unilab_core.managers.cfg import ManagerEnvCfg
from unilab_core.managers.context import Slider
from unilab_core.managers.isolation import StepSeeder
from unilab_core.managers.runtime import ManagerRuntime
from unilab_core.masks import EnvIds, as_mask, maybe_any
from unilab_core.overlays import Overlay


class ManagerRLEnv(ArrayRLEnv):
    """A reinforcement-learning task written as terms.

    A step runs actions and physics, terminations, rewards, metrics, commands, periodic events and
    observations, in that order.
    """

    runtime: ManagerRuntime
    """The context that the task's terms receive."""

    def __init__(self, cfg: ManagerEnvCfg, env: EnvCfg = EnvCfg(), seed: int = 0) -> None:
        self.runtime = runtime = ManagerRuntime(cfg, env, seed)
        self.scene, cfg = runtime.scene, runtime.cfg
        super().__init__(
            without_terms(env, term_changes(env)),
            rng=runtime.rng,
            step_dt=runtime.step_dt,
            observation_sizes=runtime.observations.sizes,
            action_size=runtime.actions.size,
            episode_seconds=cfg.episode_seconds,
        )
        self.weighted_terms = runtime.rewards.names
        self.cases, self.record_names = tuple(cfg.cases), cfg.record_names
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
        return {name: draw() for name, draw in self.runtime.overlays.items()}

    def sliders(self) -> dict[str, Sequence[Slider]]:
        return self.runtime.sliders()

    def steer(self, command: str, values: Sequence[float] | None) -> None:
        self.runtime.steer(command, values)

    def describe(self) -> dict[str, Any]:
        return super().describe() | self.runtime.describe()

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
        obs, terminations = runtime.finish_step(), runtime.terminations
        return StepOutcome(
            obs, reward, terminations.terminated, terminations.truncated, diverged, info
        )

    def _observation_terms(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.runtime.observations.by_term(obs)

    def _rewards_as_failures(self, outcome: StepOutcome) -> tuple[Tensor, dict[str, Tensor]]:
        rewards = self.runtime.rewards
        values = rewards.failure_values()
        reward = self.step_dt * (rewards.weights @ values)
        return reward, dict(zip(rewards.names, values, strict=True))

    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        return self.runtime.reset_envs(mask)


class ManagerBasedEnv(BatchedEnv):
    """Observations and actions without episodes, for viewing, teleoperation and collecting data.

    An env continues until it is reset. `episode_seconds`, metrics and logs are not used.
    """

    runtime: ManagerRuntime
    """The context that the task's terms receive."""

    def __init__(self, cfg: ManagerEnvCfg, env: EnvCfg = EnvCfg(), seed: int = 0) -> None:
        if cfg.rewards or cfg.terminations:
            raise UserError(
                "ManagerBasedEnv has no rewards or terminations, and this config has "
                f"{', '.join([*cfg.rewards, *cfg.terminations])}. Use ManagerRLEnv."
            )
        self.runtime = runtime = ManagerRuntime(cfg, env, seed)
        self.scene = runtime.scene
        super().__init__(
            env.num_envs,
            runtime.device,
            runtime.step_dt,
            observation_sizes=runtime.observations.sizes,
            action_size=runtime.actions.size,
        )
        runtime.curricula.update(0)
        self._started = False
        self._seeder = StepSeeder(runtime.rng)
        self._diverged = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self._unreported = self._diverged
        self._first_blow_up = FirstBlowUp()
        self._nan_guard = NanGuard() if env.stop_at_nan else None
        self._steps = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)

    @property
    def diverged(self) -> Tensor:
        """The envs that have had a NaN or an infinity since their last reset, (num_envs,) bool.

        Their observations are meaningless, even if finite. A warning names them too: at once on the
        CPU, and on closing on a GPU.
        """
        return self._diverged

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> dict[str, Tensor]:
        """Reset the selected envs, or all at the first call, and return all envs' observations."""
        mask = as_mask(env_ids if self._started else None, self.num_envs, self.device)
        if seed is not None:
            self._seeder.reseed(seed, mask)
        self._started, self._diverged = True, self._diverged & ~mask
        self._steps.masked_fill_(mask, 0)
        obs = self.runtime.reset_envs(mask)
        if self._nan_guard:
            self._nan_guard.check_reset(self.runtime.observations.by_term(obs), mask)
        return obs

    def step(self, action: Tensor | np.ndarray) -> dict[str, Tensor]:
        """Apply an action, (num_envs, action_size), clamped to [-1, 1], and return observations."""
        if not self._started:
            raise UserError("Call reset() before step().")
        action, qvel_before = self._as_action(action), self.scene.state.qvel.clone()
        self._steps += 1
        if self._nan_guard:
            self._nan_guard.remember(self.scene)
        with self._seeder.next_step():
            self.runtime.actions.act(action, self.runtime.cfg.substeps)
            obs = self.runtime.finish_step()
        sources = {
            "action": non_finite(action),
            "physics": self.scene.state.diverged & ~self._diverged,
            "observations": non_finite(action[:, :0], *obs.values()),
        }
        diverged = sources["action"] | sources["physics"] | sources["observations"]
        if self._nan_guard:
            self._nan_guard.check(self.scene, diverged, sources, self._steps)
        if maybe_any(diverged):
            self._first_blow_up.record({"non_finite": sources, "qvel_before": qvel_before})
        self._unreported = self._unreported | (diverged & ~self._diverged)
        self._diverged = self._diverged | diverged
        if self.device.type == "cpu":
            self._warn_of_divergence()
        return obs

    def overlays(self) -> dict[str, Overlay]:
        return {name: draw() for name, draw in self.runtime.overlays.items()}

    def sliders(self) -> dict[str, Sequence[Slider]]:
        return self.runtime.sliders()

    def steer(self, command: str, values: Sequence[float] | None) -> None:
        self.runtime.steer(command, values)

    def describe(self) -> dict[str, Any]:
        return super().describe() | self.runtime.describe()

    def close(self) -> None:
        self.scene.close()
        self._warn_of_divergence()

    def _warn_of_divergence(self) -> None:
        if self._unreported.any():
            envs = self._unreported.nonzero()[:, 0].tolist()
            self._unreported = torch.zeros_like(self._unreported)
            cause, self._first_blow_up = self._first_blow_up.explain(self), FirstBlowUp()
            warnings.warn(
                f"Envs {reprlib.repr(envs)} diverged, and their observations mean nothing "
                f"until they are reset. `env.diverged` marks such envs. {cause}".strip(),
                RuntimeWarning,
                stacklevel=3,
            )
