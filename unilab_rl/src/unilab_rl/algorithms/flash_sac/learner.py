"""One FlashSAC update: actor, temperature, critics, target."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unilab_core import plugins
from unilab_core.hookspecs import ParamGroup
from unilab_rl.algorithms.flash_sac.actor import actor_spec, build_actor, squashed_sample
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.critic import Critics
from unilab_rl.algorithms.flash_sac.graphs import Graphed
from unilab_rl.algorithms.flash_sac.layers import project, write_gradients_in_place
from unilab_rl.algorithms.flash_sac.optimizer import ScheduledAdam, check_groups
from unilab_rl.contracts import Ranks
from unilab_rl.machine.allocator import keep_freed_memory
from unilab_rl.machine.hardware import keep_compiled_code_apart, restore_generator
from unilab_rl.machine.ranks import ALONE


@dataclass(frozen=True)
class Batch:
    """B transitions. Observations stack s above s′, as the batch-normalised passes need them."""

    actor_obs: Tensor
    """(2B, actor size)."""
    critic_obs: Tensor
    """(2B, critic size). Under guidance it ends with the suggested action."""
    action: Tensor
    """(B, action size)."""
    reward: Tensor
    """The discounted sum over each transition's window, (B,)."""
    discount: Tensor
    """γ to the power of the window's length, or 0 where the episode terminated, (B,)."""


@dataclass(frozen=True)
class Sizes:
    actor_obs: int
    critic_obs: int
    action: int


class Learner:
    def __init__(
        self,
        cfg: FlashSacCfg,
        sizes: Sizes,
        planned_updates: int,
        device: torch.device,
        seed: int,
        precision: str = "fp32",
        compiled: bool = False,
        graphed: bool = False,
        ranks: Ranks = ALONE,
        rng: torch.Generator | None = None,
    ) -> None:
        self.cfg, self.device = cfg, device
        self.actor_spec = actor_spec(cfg.actor, sizes.actor_obs, sizes.action)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.actor = build_actor(cfg.actor.name, self.actor_spec).to(device)
            self.critics = Critics(cfg.critic, sizes.critic_obs + sizes.action).to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False).train()
        self.policy = copy.deepcopy(self.actor) if cfg.policy_tau < 1 else self.actor
        """A running average of the actor, which is steadier than any one update's weights."""
        self.log_alpha = nn.Parameter(
            torch.tensor(math.log(cfg.initial_temperature), device=device)
        )
        self._guidance = torch.zeros((), device=device)
        self.target_entropy = sizes.action / 2 * math.log(2 * math.pi * math.e * cfg.target_std**2)
        self.rng = rng or torch.Generator(device).manual_seed(seed)

        grouping = plugins.find("unilab_param_groups", cfg.actor.name)
        whole_actor = [ParamGroup("all", list(self.actor.parameters()))]
        actor_groups = grouping(self.actor, self.actor_spec) if grouping else whole_actor
        groups = {
            "actor": check_groups(self.actor, actor_groups),
            "critic": [ParamGroup("all", list(self.critics.parameters()))],
            "temperature": [ParamGroup("all", [self.log_alpha])],
        }
        horizon = cfg.lr_horizon or max(planned_updates, 1)
        self.optimizers = {
            name: ScheduledAdam(members, cfg.learning_rate, cfg.final_lr_ratio, horizon, ranks)
            for name, members in groups.items()
        }
        write_gradients_in_place(self.actor)
        write_gradients_in_place(self.critics)
        if device.type == "cpu":
            keep_freed_memory()
        self._target_parameters: list[Tensor] = list(self.targets.parameters())
        self._averaged = [
            [value for value in network.state_dict().values() if value.is_floating_point()]
            for network in (self.policy, self.actor)
        ]
        self.scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._no_scaler = torch.amp.GradScaler(device.type, enabled=False)
        half = torch.float16 if precision == "fp16" else torch.bfloat16
        self._autocast = partial(
            torch.autocast, device.type, half, enabled=precision != "fp32", cache_enabled=False
        )
        if compiled:
            keep_compiled_code_apart()
        self._actor_loss = torch.compile(self.actor_loss) if compiled else self.actor_loss
        self._critic_loss = torch.compile(self.critic_loss) if compiled else self.critic_loss
        full_step, critic_step = partial(self._step, True), partial(self._step, False)
        self._full_step = Graphed(full_step, device) if graphed else full_step
        self._critic_step = Graphed(critic_step, device) if graphed else critic_step

    def update(self, batch: Batch, index: int, noise: Tensor | None = None) -> dict[str, Tensor]:
        """Run update number `index` on a batch whose rewards are scaled, and return its losses.

        `noise`, (2, B, action size), replaces the standard normal draws for a and for a′.
        """
        if noise is None:
            noise = torch.randn(2, *batch.action.shape, generator=self.rng, device=self.device)
        for name, optimizer in self.optimizers.items():
            optimizer.schedule(index if name == "critic" else index // self.cfg.actor_every)
        if self.cfg.guidance:
            self._guidance.fill_(self.cfg.guidance * 0.5 ** (index / self.cfg.guidance_half_life))
        is_actors_turn = index % self.cfg.actor_every == 0
        step = self._full_step if is_actors_turn else self._critic_step
        # A CUDA graph takes its inputs as bare tensors.
        fields = batch.actor_obs, batch.critic_obs, batch.action, batch.reward, batch.discount
        return step(noise, *fields)

    def _step(self, with_actor: bool, noise: Tensor, *fields: Tensor) -> dict[str, Tensor]:
        """The part of an update that runs wholly on the device."""
        batch, losses = Batch(*fields), {}
        if with_actor:
            self.actor.train()
            self.critics.eval()
            with self._autocast():
                actor_loss, entropy = self._actor_loss(batch, noise[0])
            self.optimizers["actor"].minimise(actor_loss, self.scaler)
            project(self.actor)
            self.actor.eval()
            self.critics.train()
            if self.policy is not self.actor:
                torch._foreach_lerp_(self._averaged[0], self._averaged[1], self.cfg.policy_tau)
            alpha_loss = self.log_alpha.exp() * (entropy - self.target_entropy)
            self.optimizers["temperature"].minimise(alpha_loss, self._no_scaler)
            losses = {"actor": actor_loss, "temperature": alpha_loss, "entropy": entropy}
        with self._autocast():
            losses["critic"] = self._critic_loss(batch, noise[1])
        self.optimizers["critic"].minimise(losses["critic"], self.scaler)
        project(self.critics)
        with torch.no_grad():
            online = self.optimizers["critic"].parameters
            torch._foreach_lerp_(self._target_parameters, online, self.cfg.tau)
        return {name: loss.detach() for name, loss in losses.items()}

    def actor_loss(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        """mean(α·log π − min Q), and the entropy. s′ only feeds the actor's batch statistics."""
        size = len(batch.action)
        mean, log_std = self.actor(batch.actor_obs)
        action, log_prob = squashed_sample(mean[:size], log_std[:size], noise)
        logits = self.critics(torch.cat([batch.critic_obs[:size], action], 1))
        value = self.critics.value(logits.softmax(1)).min(0).values
        alpha = self.log_alpha.detach().exp()
        loss = alpha * log_prob - value
        if self.cfg.mean_penalty:
            loss = loss + self.cfg.mean_penalty * mean[:size].float().square().sum(1)
        if self.cfg.guidance:
            suggestion = batch.critic_obs[:size, -action.shape[1] :]
            departure = mean[:size].float().tanh() - suggestion
            loss = loss + self._guidance * departure.square().sum(1)
        return loss.mean(), -log_prob.detach().mean()

    def critic_loss(self, batch: Batch, noise: Tensor) -> Tensor:
        """Both critics' cross-entropy against one target distribution."""
        inputs, target = self.bootstrap(batch, noise)
        log_probabilities = self.critics(inputs, slice(len(batch.action))).log_softmax(1)
        return -(target * log_probabilities).sum(1).mean()

    @torch.no_grad()
    def bootstrap(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The critics' inputs [(s, a); (s′, a′)], and the target distribution, (atoms, B)."""
        size = len(batch.action)
        mean, log_std = self.actor(batch.actor_obs[size:])
        next_action, log_prob = squashed_sample(mean, log_std, noise)
        inputs = torch.cat([batch.critic_obs, torch.cat([batch.action, next_action])], 1)
        both = self.targets(inputs, slice(size, None)).softmax(1)
        first_value, second_value = self.targets.value(both)
        lower = torch.where(first_value <= second_value, both[0], both[1])
        soft_atoms = self.targets.atoms - self.log_alpha.exp() * log_prob
        returns = batch.reward + batch.discount * soft_atoms
        return inputs, self.targets.project_onto_atoms(returns, lower)

    def running_statistics(self) -> list[Tensor]:
        """What the networks learn from their own rank's batches, rather than from gradients."""
        networks = dict.fromkeys([self.actor, self.policy, self.critics, self.targets])
        return [b for network in networks for b in network.buffers() if b.is_floating_point()]

    def state_dict(self) -> dict[str, Any]:
        return {
            **{name: part.state_dict() for name, part in self._parts().items()},
            "log_alpha": self.log_alpha.detach(),
            "rng": self.rng.get_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.log_alpha.detach().copy_(state["log_alpha"])
        restore_generator(self.rng, state["rng"])

    def _parts(self) -> dict[str, Any]:
        adams = {f"{name}_adam": optimizer for name, optimizer in self.optimizers.items()}
        networks = {name: getattr(self, name) for name in ("actor", "policy", "critics", "targets")}
        return {**networks, **adams, "scaler": self.scaler}
