"""The base environments, which handle time limits, final observations, resets and divergence."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from unilab_core.config.migrations import migrate_state
from unilab_core.config.models import EnvCfg, no_terms_error, term_changes
from unilab_core.envs.blow_ups import NanGuard
from unilab_core.errors import UserError, unknown
from unilab_core.managers.context import Slider
from unilab_core.managers.isolation import StepSeeder
from unilab_core.masks import EnvIds, as_mask, maybe_any, select
from unilab_core.overlays import Overlay
from unilab_core.sim.scene import Scene

_Groups = dict[str, Tensor]
# A learner bootstraps past a time limit, so a short episode is penalised as a longer one.
_MIN_PENALIZED_STEPS, _PENALIZED_STEPS_WITHOUT_LIMIT = 100, 1000


@dataclass(frozen=True)
class ArrayEnvState:
    """The result of a step or a reset. Later steps never overwrite its tensors."""

    obs: dict[str, Tensor]
    """The observations by group, (num_envs, size).

    After an auto-reset, they are the new episode's.
    """
    reward: Tensor
    """The step's reward, (num_envs,)."""
    terminated: Tensor
    """Whether the episode failed or was completed, (num_envs,) bool."""
    truncated: Tensor
    """Whether the episode timed out, (num_envs,) bool. It is never set with `terminated`."""
    final_obs: dict[str, Tensor]
    """The observations before any reset. They equal `obs` where the episode continues."""
    info: dict[str, Any]
    """Further results of a step.

    - `reward_terms`: each term's value, (num_envs,), unweighted and not multiplied by dt.
    - `reward_weights`: the current weights of the environment's `weighted_terms`, if it has any.
    - `terminations`: each termination term's value, (num_envs,) bool.
    - `metrics`: each metric's score for the episode so far, (num_envs,).
    - `diverged`: the envs that had a NaN or an infinity, (num_envs,) bool. They are terminated,
      with zero observations and a reward that is no better than any failure's.
    - `non_finite` and `qvel_before`, in a step in which an env may have diverged: a mask for each
      source, and the velocities from which the step began, (num_envs, nv).
    - `log`: values by tag. Trainers plot the latest of a scalar, such as `Curriculum/*`, and the
      mean over steps and envs of a (num_envs,) tensor.
    """

    @property
    def done(self) -> Tensor:
        """Whether the episode was terminated or truncated, (num_envs,) bool."""
        return self.terminated | self.truncated


@dataclass(frozen=True)
class StepOutcome:
    """A task's report of one control step. `ArrayEnvState` has the shapes."""

    obs: dict[str, Tensor]
    """The observations after the step, by group."""
    reward: Tensor
    """The step's reward, already multiplied by dt if the task does so."""
    terminated: Tensor
    """The envs whose episode failed or was completed."""
    truncated: Tensor | None = None
    """The envs whose episode the task truncates. The time limit is applied on top."""
    diverged: Tensor | None = None
    """The envs whose physics had a NaN or an infinity.

    Rewards and observations are checked anyway.
    """
    info: dict[str, Any] = field(default_factory=dict)
    """Any of the entries of `ArrayEnvState.info`. Those left out are empty."""


class BatchedEnv:
    """A batch of envs, with or without rewards. Spaces describe one env, and tensors hold all."""

    num_envs: int
    """The number of parallel envs."""
    device: torch.device
    """The device of every tensor."""
    step_dt: float
    """The control timestep in seconds."""
    observation_sizes: dict[str, int]
    """The number of values in each observation group, for one env."""
    action_size: int
    """The number of action values for one env."""
    scene: Scene
    """The entities and sensors. It is absent if the physics is not UniLab's."""
    observation_space: spaces.Dict
    """One env's observation space: an unbounded box for each group."""
    action_space: spaces.Box
    """One env's action space, [-1, 1] in each value."""

    def __init__(
        self,
        num_envs: int,
        device: torch.device,
        step_dt: float,
        observation_sizes: Mapping[str, int],
        action_size: int,
    ) -> None:
        self.num_envs = num_envs
        self.device = device
        self.step_dt = step_dt
        self.action_size = action_size
        self.action_space = spaces.Box(-1.0, 1.0, (action_size,))
        self._declare_observations(observation_sizes)

    def overlays(self) -> Mapping[str, Overlay]:
        """Return what a viewer should draw over the current scene. Only viewers call it."""
        return {}

    def sliders(self) -> Mapping[str, Sequence[Slider]]:
        """Return the sliders of each command that a user may drive, by the command's name."""
        return {}

    def steer(self, command: str, values: Sequence[float] | None) -> None:
        """Hold a command at its sliders' `values` in every env, from the next observation on.

        With None, the task takes over again when it next samples the command.
        """
        raise UserError(unknown("command with sliders", command, self.sliders()))

    def describe(self) -> dict[str, Any]:
        """Describe what a program without UniLab needs to run a policy."""
        sizes = self.observation_sizes
        return {
            "control_hz": 1 / self.step_dt,
            "observations": {name: [{"name": name, "size": sizes[name]}] for name in sizes},
            "actions": [{"name": "action", "size": self.action_size}],
        }

    def close(self) -> None:
        """Release the simulation. Calling it again does nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _declare_observations(self, sizes: Mapping[str, int]) -> None:
        self.observation_sizes = dict(sizes)
        self.observation_space = spaces.Dict(
            [(name, spaces.Box(-np.inf, np.inf, (size,))) for name, size in sizes.items()]
        )

    def _as_action(self, action: Tensor | np.ndarray) -> Tensor:
        tensor = torch.as_tensor(action, dtype=torch.float32, device=self.device)
        expected = (self.num_envs, self.action_size)
        if tensor.shape != expected:
            raise UserError(f"The action must have shape {expected}, not {tuple(tensor.shape)}.")
        return tensor.detach().clamp(-1, 1)


class ArrayRLEnv(BatchedEnv, ABC):
    """A batch of envs with episodes. A subclass supplies `_step_worlds` and `_reset_worlds`."""

    weighted_terms: tuple[str, ...] = ()
    """The names of the reward terms, where the reward is dt × Σ weight × term."""
    cases: tuple[str, ...] = ()
    """The names of the scenarios that an evaluation scores separately, such as clips."""
    record_names: Mapping[str, Sequence[str]] = {}
    """The name of each value in those of the `records` that have names."""
    auto_reset: bool
    """Whether `step` resets the envs whose episodes have ended."""
    rng: torch.Generator
    """The seeded generator, which is the only source of randomness that a task should use."""
    max_episode_steps: int | None
    """The time limit in control steps, if there is one."""
    episode_steps: Tensor
    """The number of steps taken in each env's episode, (num_envs,). It is updated in place."""

    def __init__(
        self,
        env: EnvCfg,
        *,
        rng: torch.Generator,
        step_dt: float,
        observation_sizes: Mapping[str, int],
        action_size: int,
        episode_seconds: float | None = None,
    ) -> None:
        if changes := term_changes(env):
            raise no_terms_error(list(changes))
        super().__init__(env.num_envs, rng.device, step_dt, observation_sizes, action_size)
        self.auto_reset = env.auto_reset
        self.rng = rng
        self.max_episode_steps = (
            None if episode_seconds is None else max(1, round(episode_seconds / step_dt))
        )
        self.episode_steps = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        self._age_offset: Tensor | None = None
        self._state: ArrayEnvState | None = None
        self._seeder = StepSeeder(rng)
        self._nan_guard = NanGuard() if env.stop_at_nan else None
        self._penalty = _DivergencePenalty(self.num_envs, self.device, self.max_episode_steps)

    @abstractmethod
    def _step_worlds(self, action: Tensor) -> StepOutcome:
        """Advance every env by one control step, under an action that is clamped to [-1, 1].

        `action` is (num_envs, action_size). Reset no env here: `step` handles time limits,
        divergence and resets.
        """

    @abstractmethod
    def _reset_worlds(self, mask: Tensor) -> dict[str, Tensor]:
        """Start new episodes in the masked envs, (num_envs,) bool, and return the observations.

        Return every group, each (num_envs, size), though only the masked envs' rows are used.
        Sample from `rng`, so that a seed repeats the start.
        """

    def update_curriculum(self, environment_steps: int) -> tuple[int, ...]:
        """Tell the task how many steps training has taken. The trainer owns that clock.

        Returns the curriculum's stages, which differ from the last ones when the task has changed.
        """
        return ()

    def assign_cases(self, cases: Tensor) -> None:
        """Give each env one of `cases` to play from its next reset, as (num_envs,) indices."""
        raise UserError(f"{type(self).__name__} has `cases`, so it must define `assign_cases`.")

    def records(self) -> Mapping[str, Tensor]:
        """Return columns for a dataset, each (num_envs, ...). Only a dataset's writer calls it.

        Those named `observation.*` are read before a step, and the others after it. One that has
        the name of a stock column, such as `action`, takes its place.
        """
        return {}

    def score_if_diverged(self, metric: str) -> float | None:
        """Return a diverged episode's score: by default, 0 if `success` is in the name.

        With None the episode keeps the score that it had, and an evaluation replaces that by the
        mean of the episodes that did not diverge.
        """
        return 0.0 if "success" in metric else None

    @property
    def state(self) -> ArrayEnvState:
        """The result of the last step or reset."""
        if self._state is None:
            raise UserError("Call reset() first.")
        return self._state

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> ArrayEnvState:
        """Start new episodes in `env_ids`, as indices or a mask. The first call starts all."""
        mask = as_mask(env_ids if self._state else None, self.num_envs, self.device)
        if seed is not None:
            self._seeder.reseed(seed, mask)
            if mask.all():  # a seed repeats a rollout, whatever came before it
                self._penalty.clear()
        if self._state is None:
            obs = self._fresh_observations(mask)
            reward = torch.zeros(self.num_envs, device=self.device)
            self._state = ArrayEnvState(obs, reward, ~mask, ~mask, obs, {"log": {}})
        else:
            old = replace(self._state, final_obs=_clone(self._state.final_obs))
            obs = self._restart(mask, _clone(old.obs))
            self._state = replace(
                old,
                obs=obs,
                reward=select(mask, 0, old.reward),
                terminated=old.terminated & ~mask,
                truncated=old.truncated & ~mask,
                final_obs={name: select(mask, obs[name], old.final_obs[name]) for name in obs},
            )
        return self._state

    def shorten_episodes(self, steps: Tensor) -> None:
        """Bring the time limit of each env's current episode closer by `steps`, (num_envs,).

        This spreads out the time-outs of envs that began together.
        """
        self._age_offset = steps.to(self.episode_steps, copy=True)

    def step(self, action: Tensor | np.ndarray) -> ArrayEnvState:
        """Apply an action, (num_envs, action_size), which is clamped to [-1, 1]."""
        if self._state is None:
            raise UserError("Call reset() before step().")
        action = self._as_action(action)
        self.episode_steps += 1
        scene = getattr(self, "scene", None)
        before = {"qvel_before": scene.state.qvel.clone()} if scene else {}
        if self._nan_guard:
            self._nan_guard.remember(scene)
        with self._seeder.next_step():
            outcome = self._step_worlds(action)
        diverged = non_finite(outcome.reward.unsqueeze(1), action, *outcome.obs.values())
        if outcome.diverged is not None:
            diverged |= outcome.diverged
        self._penalty.observe(select(diverged, 0, outcome.reward), outcome.terminated)
        terminated = outcome.terminated | diverged
        truncated = self._timed_out(outcome) & ~terminated
        info: dict[str, Any] = {"reward_terms": {}, "terminations": {}, "metrics": {}, "log": {}}
        outcome = replace(outcome, info=info | outcome.info | {"diverged": diverged})
        if maybe_any(diverged):
            outcome.info["non_finite"] = sources = self._non_finite_sources(outcome, action)
            outcome.info.update(before)
            if self._nan_guard:
                self._nan_guard.check(scene, diverged, sources, self.episode_steps)
            outcome = self._contain_divergence(outcome, self._state.info.get("metrics", {}))
        obs = final_obs = outcome.obs
        if self.auto_reset and maybe_any(done := terminated | truncated):
            final_obs = _clone(obs)
            obs = self._restart(done, final_obs)
        self._state = ArrayEnvState(
            obs, outcome.reward, terminated, truncated, final_obs, outcome.info
        )
        return self._state

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the environment. Episodes are not kept."""
        seeder = self._seeder
        return {"rng": self.rng.get_state(), "step_draws": [seeder.seed, seeder.steps]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.rng.set_state(state["rng"])
        state = migrate_state(state, ArrayRLEnv.state_dict(self))
        self._seeder.seed, self._seeder.steps = state["step_draws"]

    def _restart(self, mask: Tensor, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        self.episode_steps.masked_fill_(mask, 0)
        if self._age_offset is not None:
            self._age_offset = select(mask, 0, self._age_offset)
        fresh = self._fresh_observations(mask)
        return {name: select(mask, fresh[name], obs[name]) for name in obs}

    def _fresh_observations(self, mask: Tensor) -> dict[str, Tensor]:
        obs = self._reset_worlds(mask)
        if self._nan_guard:
            self._nan_guard.check_reset(self._observation_terms(obs), mask)
        return obs

    def _timed_out(self, outcome: StepOutcome) -> Tensor:
        truncated = outcome.truncated
        if truncated is None:
            truncated = torch.zeros_like(outcome.terminated)
        if self.max_episode_steps is None:
            return truncated
        age = self.episode_steps
        if self._age_offset is not None:
            age = age + self._age_offset
        return truncated | (age >= self.max_episode_steps)

    def _non_finite_sources(self, outcome: StepOutcome, action: Tensor) -> dict[str, Tensor]:
        """Return a mask for each source of NaNs.

        Terms count only if action and physics were finite.
        """
        sources = {"action": non_finite(action)}
        scene = getattr(self, "scene", None)
        physics = scene.state.diverged if scene else outcome.diverged
        if physics is not None:
            sources["physics"] = physics & ~sources["action"]
        inputs_finite = ~torch.stack(list(sources.values())).any(0)
        rewards = {f"rewards.{name}": term for name, term in outcome.info["reward_terms"].items()}
        terms = (rewards or {"reward": outcome.reward}) | self._observation_terms(outcome.obs)
        return sources | {
            name: inputs_finite & non_finite(term.reshape(self.num_envs, -1).float())
            for name, term in terms.items()
        }

    def _observation_terms(self, obs: _Groups) -> dict[str, Tensor]:
        return {f"observations.{group}": values for group, values in obs.items()}

    def _contain_divergence(self, outcome: StepOutcome, scores_before: _Groups) -> StepOutcome:
        """Turn the diverged envs into failures, and replace their non-finite numbers."""
        info, diverged = outcome.info, outcome.info["diverged"]
        task_reward, terms = self._rewards_as_failures(outcome)
        reward = select(diverged, self._penalty.reward(task_reward), outcome.reward)
        terms = {name: select(diverged, terms[name], v) for name, v in info["reward_terms"].items()}
        if self.weighted_terms and "reward_weights" in info:
            weighted = {name: terms[name] for name in self.weighted_terms}
            weights = self.step_dt * info["reward_weights"].float()
            terms |= _terms_summing_to(reward, weighted, weights, diverged)
        metrics = {
            name: select(diverged, self._failing_score(name, scores_before.get(name)), score)
            for name, score in info["metrics"].items()
        }
        return replace(
            outcome,
            obs={name: select(diverged, 0, values) for name, values in outcome.obs.items()},
            reward=reward,
            info=info | {"reward_terms": terms, "metrics": metrics},
        )

    def _rewards_as_failures(self, outcome: StepOutcome) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the reward, and its finite terms, that the task would give for failing now."""
        terms = outcome.info["reward_terms"]
        return outcome.reward, {name: torch.zeros_like(terms[name]) for name in terms}

    def _failing_score(self, metric: str, before: Tensor | None) -> Tensor | float:
        if (declared := self.score_if_diverged(metric)) is not None:
            return declared
        return 0.0 if before is None else select(self.episode_steps == 1, 0, before)


def reward_shares(info: Mapping[str, Any], terms: Sequence[str], dt: float) -> dict[str, Tensor]:
    """Return each of the `weighted_terms`' part of a step's reward, dt × weight × term.

    The parts are signed, each (num_envs,), and add up to the reward.
    """
    if not terms or "reward_weights" not in info:
        return {}
    values = torch.stack([info["reward_terms"][name] for name in terms])
    return dict(zip(terms, dt * info["reward_weights"].unsqueeze(1) * values, strict=True))


def non_finite(*tensors: Tensor) -> Tensor:
    """Return the envs with a NaN or an infinity in any of these (num_envs, size) tensors."""
    totals = reduce(torch.add, [values.sum(1) for values in tensors])
    return (totals - totals).isnan()  # a third of the time that `isfinite` takes


class _DivergencePenalty:
    """The reward for diverging, which must beat neither failing nor continuing.

    It is the lowest reward seen in any step, and at most 0. Where steps cost more than they earn,
    ending early would be a gain, so the cost of a whole episode is added.
    """

    def __init__(self, num_envs: int, device: torch.device, episode_steps: int | None) -> None:
        self._penalized_steps = max(
            episode_steps or _PENALIZED_STEPS_WITHOUT_LIMIT, _MIN_PENALIZED_STEPS
        )
        self._lowest, self._total = torch.zeros(2, num_envs, device=device)
        self._steps = 0

    def clear(self) -> None:
        self._lowest.zero_()
        self._total.zero_()
        self._steps = 0

    def observe(self, reward: Tensor, terminated: Tensor) -> None:
        """Record one step's rewards, which are 0 in the envs that diverged."""
        self._lowest.clamp_(max=reward.detach())
        self._total += torch.where(terminated, 0, reward.detach())
        self._steps += 1

    def reward(self, task_reward: Tensor) -> Tensor:
        """Return each env's reward if it diverged in a step whose reward was `task_reward`."""
        worst_step = torch.minimum(task_reward.nan_to_num(0, 0, 0), self._lowest.min())
        running_cost = (self._total.min() / self._steps).clamp_max(0)
        return (worst_step + self._penalized_steps * running_cost).nan_to_num()


def _terms_summing_to(
    reward: Tensor, terms: dict[str, Tensor], weights: Tensor, diverged: Tensor
) -> dict[str, Tensor]:
    """Adjust `terms` so that Σ weight × term equals `reward` in the diverged envs.

    The replay buffer may recompute a reward from its terms, and must not lose the penalty when it
    does. The term with the largest weight absorbs the difference.
    """
    values = torch.stack(list(terms.values())).float()
    largest = torch.arange(len(weights), device=weights.device) == weights.abs().argmax()
    per_reward = torch.where(largest & (weights != 0), 1 / weights, 0).unsqueeze(1)
    adjusted = (values + per_reward * (reward - weights @ values)).nan_to_num()
    return {
        name: select(diverged, new, terms[name]) for name, new in zip(terms, adjusted, strict=True)
    }


def physics_log(scene: Scene) -> dict[str, Tensor]:
    return {"Physics/overflows": scene.backend.state.overflows.sum()}


def _clone(obs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy observations to keep them over a reset, which may refill the same buffers."""
    return {name: values.clone() for name, values in obs.items()}
