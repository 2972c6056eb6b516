"""Experience as the learner needs it: replay, the observations' layout and the reward's scale."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab_core import UserError, plugins
from unilab_core.masks import select
from unilab_rl.config import TrainSetup
from unilab_rl.experience import EnvShape, Experience
from unilab_rl.flash_sac.learner import Batch
from unilab_rl.flash_sac.reward_scale import RewardScale
from unilab_rl.hardware import USABLE_SHARE, free_bytes, sent_to
from unilab_rl.ranks import Ranks
from unilab_rl.replay.buffer import Replay, ReplayShape
from unilab_rl.replay.relabel import Relabeller
from unilab_rl.replay.renewal import ScaleRenewal


class Memory:
    def __init__(
        self, setup: TrainSetup[Any], env: EnvShape, device: torch.device, ranks: Ranks
    ) -> None:
        cfg, algo, num_envs = setup.replay, setup.algo, setup.env.num_envs
        self._env, self._device, self._ranks = env, device, ranks
        # Replay is each rank's own, but the statistics are of all ranks' worlds.
        worlds = num_envs * ranks.count
        self.scale = RewardScale(worlds, algo.gamma, algo.critic.value_bound).to(device)
        self.relabeller: Relabeller | None = None
        channels = 1
        if cfg.reward is not None:
            factory, channels = plugins.resolve("unilab_replay_rewards", cfg.reward), len(env.terms)
            if not env.terms:
                raise UserError("replay.reward needs weighted reward terms; this task has none.")
            combine = factory(env.terms, env.step_dt)
            self.relabeller = Relabeller(combine, channels, worlds, algo.gamma).to(device)
        shape = ReplayShape(
            cfg.capacity, num_envs, cfg.n_step, env.layout.width, env.action_size, channels
        )
        # Saving a GPU's replay passes it through the host.
        for home in {device, torch.device("cpu") if setup.train.save_replay else device}:
            _require_room(shape, home)
        self.replay = Replay(shape, algo.gamma, device)
        self._renewal = ScaleRenewal(self.scale, shape.rows)
        self._stage: tuple[int, ...] | None = None

    def begin(self, obs: Tensor) -> None:
        self.replay.begin(obs.to(self._device))

    def add(self, step: Experience) -> None:
        action, reward, terminated, truncated, final_obs, obs = (
            sent_to(self._device, tensor) for tensor in step.tensors
        )
        everyone = self._ranks.concatenate
        done, stored = everyone(terminated | truncated), reward.unsqueeze(1)
        changed = self._stage is not None and step.stage != self._stage
        self._stage = step.stage
        if changed:
            self.replay.drop_pending()
        # Divergence earns far less than any return, and would shrink all other rewards if counted.
        diverged = sent_to(self._device, step.info["diverged"])
        if self.relabeller is not None:
            weights = sent_to(self._device, step.info["reward_weights"])
            self.relabeller.follow(weights, self.scale, changed)
            terms = [step.info["reward_terms"][name] for name in self._env.terms]
            stored = sent_to(self._device, torch.stack(terms, 1))
            self.relabeller.observe(everyone(select(diverged, 0, stored)), done)
            reward = self.relabeller(stored)
        counted = everyone(select(diverged, 0, reward))
        self.scale.observe(counted, done)
        if self.relabeller is None and "reward_weights" in step.info:
            self._renewal.observe(counted, done, step.info["reward_weights"])
        self.replay.add(action, stored, terminated, truncated, final_obs, obs)

    def sample(self, size: int, rng: torch.Generator) -> Batch:
        obs, action, stored, discount = self.replay.sample(size, rng)
        reward = stored[:, 0] if self.relabeller is None else self.relabeller(stored)
        return Batch(*self._env.layout.unpack(obs), action, reward / self.scale.divisor, discount)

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
