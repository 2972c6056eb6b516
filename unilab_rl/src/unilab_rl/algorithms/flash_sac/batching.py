"""Turns experience into the learner's batches: it packs, stores, relabels and scales it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_core import UserError, plugins
from unilab_core.masks import select
from unilab_rl.algorithms.flash_sac.learner import Batch
from unilab_rl.algorithms.flash_sac.relabel import Relabeller
from unilab_rl.algorithms.flash_sac.renewal import ScaleRenewal
from unilab_rl.algorithms.flash_sac.reward_scale import RewardScale
from unilab_rl.contracts import AlgorithmSpec, Experience
from unilab_rl.machine.hardware import USABLE_SHARE, free_bytes, sent_to, statistics_on
from unilab_rl.replay.buffer import Replay, ReplayShape
from unilab_rl.replay.layout import ObservationLayout

_STEPS_BETWEEN_LAYOUT_CHECKS = 100


class Batcher:
    def __init__(self, spec: AlgorithmSpec, layout: ObservationLayout) -> None:
        setup, env, device, ranks = spec.setup, spec.shape, spec.device, spec.ranks
        cfg, algo, num_envs = setup.replay, setup.algo, setup.env.num_envs
        self._terms, self._layout = env.reward_terms, layout
        self._device, self._ranks = device, ranks
        # Replay is each rank's own, but the statistics are of all ranks' worlds.
        worlds = num_envs * ranks.count
        self.scale = statistics_on(device, RewardScale(worlds, algo.gamma, algo.critic.value_bound))
        self.relabeller: Relabeller | None = None
        channels = 1
        if cfg.reward is not None:
            factory = plugins.resolve("unilab_replay_rewards", cfg.reward)
            channels = len(self._terms)
            if not self._terms:
                raise UserError("replay.reward needs weighted reward terms; this task has none.")
            combine = factory(self._terms, env.step_dt)
            self.relabeller = statistics_on(
                device, Relabeller(combine, channels, worlds, algo.gamma)
            )
        shape = ReplayShape(
            cfg.capacity, num_envs, cfg.n_step, layout.width, env.action_size, channels
        )
        # Saving a GPU's replay passes it through the host.
        for home in {device, torch.device("cpu") if setup.train.save_replay else device}:
            _require_room(shape, home)
        self.replay = Replay(shape, algo.gamma, device)
        self._renewal = ScaleRenewal(self.scale, shape.rows)
        self._stage: tuple[int, ...] | None = None
        self._steps = 0

    def begin(self, obs: Mapping[str, Tensor]) -> None:
        self._layout.check(obs)
        self.replay.begin(self._layout.pack(obs).to(self._device))

    def add(self, step: Experience) -> None:
        if self._steps % _STEPS_BETWEEN_LAYOUT_CHECKS == 0:
            self._layout.check(step.next_obs)
        self._steps += 1
        new_stage = self._stage is not None and step.stage != self._stage
        self._stage = step.stage
        if new_stage:
            self.replay.drop_pending()
        terminated, truncated = self._here(step.terminated), self._here(step.truncated)
        self.replay.add(
            action=self._here(step.action),
            reward=self._take_reward(step, terminated | truncated, new_stage),
            terminated=terminated,
            truncated=truncated,
            final_obs=self._here(self._layout.pack(step.final_obs)),
            obs=self._here(self._layout.pack(step.next_obs)),
        )

    def _take_reward(self, step: Experience, done: Tensor, new_stage: bool) -> Tensor:
        """Bring the scale up to date. Returns what replay stores: the reward, or its raw terms."""
        everyone, info = self._ranks.concatenate, step.info
        reward, done = self._here(step.reward), everyone(done)
        stored = reward.unsqueeze(1)
        # Divergence earns far less than any return, and would shrink all other rewards if counted.
        diverged = self._here(info["diverged"])
        if self.relabeller is not None:
            self.relabeller.follow(self._here(info["reward_weights"]), self.scale, new_stage)
            stored = self._here(
                torch.stack([info["reward_terms"][name] for name in self._terms], 1)
            )
            self.relabeller.observe(everyone(select(diverged, 0, stored)), done)
            reward = self.relabeller(stored)
        counted = everyone(select(diverged, 0, reward))
        self.scale.observe(counted, done)
        if self.relabeller is None and "reward_weights" in info:
            self._renewal.observe(counted, done, info["reward_weights"])
        return stored

    def _here(self, tensor: Tensor) -> Tensor:
        return sent_to(self._device, tensor)

    def sample(self, size: int, rng: torch.Generator) -> Batch:
        obs, action, stored, discount = self.replay.sample(size, rng)
        reward = stored[:, 0] if self.relabeller is None else self.relabeller(stored)
        return Batch(*self._layout.unpack(obs), action, reward / self.scale.divisor, discount)

    def state_dict(self) -> dict[str, Any]:
        """Everything but replay, which is large and is saved apart."""
        terms = self.relabeller.state_dict() if self.relabeller is not None else None
        scale = {"scale": self.scale.state_dict(), "scale_weights": self._renewal.weights}
        return {"stage": self._stage, **scale, "terms": terms}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stage = state["stage"]
        self.scale.load_state_dict(state["scale"])
        self._renewal.weights = state.get("scale_weights")
        if self.relabeller is not None:
            self.relabeller.load_state_dict(state["terms"])


def _require_room(shape: ReplayShape, device: torch.device) -> None:
    usable = USABLE_SHARE * free_bytes(device)
    if shape.bytes > usable:
        raise UserError(
            f"Replay needs {shape.bytes / 1e9:,.1f} GB on {device}, where {usable / 1e9:,.1f} GB "
            f"can be used. Lower replay.capacity from {shape.capacity:,} to "
            f"{int(shape.capacity * usable / shape.bytes):,} or less."
        )
