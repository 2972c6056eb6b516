"""FlashSAC's update: the actor, the temperature, the critics and the target critics, in turn."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unilab_core import plugins
from unilab_core.hookspecs import ParamGroup
from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.algorithms.flash_sac.layers import accumulate_gradients_in_place, project_weights
from unilab_rl.algorithms.flash_sac.networks import (
    actor_spec,
    build_actor,
    build_critics,
    sample_tanh_gaussian,
)
from unilab_rl.algorithms.optimizers import GroupedAdam, checked_groups, cosine_decay
from unilab_rl.contracts import Ranks
from unilab_rl.devices import restore_generator, separate_compile_cache
from unilab_rl.distributed import SINGLE_PROCESS
from unilab_rl.memory import retain_freed_memory

_GRAPH_WARMUP_CALLS = 3


class Batch(NamedTuple):
    """B transitions. Observations stack s above s′, since batch norm must see both in one pass."""

    actor_obs: Tensor
    """The actor's observations, (2B, size)."""
    critic_obs: Tensor
    """The critic's observations, (2B, size). Under guidance they end with the suggested action."""
    action: Tensor
    """The action taken in s, (B, action size)."""
    reward: Tensor
    """The scaled n-step reward, (B,)."""
    discount: Tensor
    """γ to the power of the steps from s to s′, or 0 where the episode terminated, (B,)."""


class Sizes(NamedTuple):
    actor_obs: int
    critic_obs: int
    action: int


class Learner:
    """FlashSAC's networks and optimizers. It knows only tensors."""

    def __init__(
        self,
        cfg: FlashSacCfg,
        sizes: Sizes,
        planned_updates: int,
        device: torch.device,
        rng: torch.Generator,
        precision: str = "fp32",
        compiled: bool = False,
        cuda_graph: bool = False,
        ranks: Ranks = SINGLE_PROCESS,
    ) -> None:
        self.cfg, self.device, self.rng = cfg, device, rng
        self.actor = build_actor(cfg.actor, sizes.actor_obs, sizes.action).to(device)
        self.critics = build_critics(cfg.critic, sizes.critic_obs + sizes.action).to(device)
        # The target critics stay in train mode, so they normalise by each batch's own statistics.
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False).train()
        self.ema_actor = copy.deepcopy(self.actor) if cfg.policy_tau < 1 else self.actor
        """The actor's moving average, which is steadier than the weights of any one update."""
        log_alpha = math.log(cfg.initial_temperature)
        self.log_alpha = nn.Parameter(torch.tensor(log_alpha, device=device))
        self.target_entropy = sizes.action / 2 * math.log(2 * math.pi * math.e * cfg.target_std**2)
        self._guidance_weight = torch.zeros((), device=device)

        optimizer = partial(GroupedAdam, ranks=ranks, soap=cfg.optimizer == "soap")
        self.optimizers = {
            "actor": optimizer(self._actor_groups(sizes)),
            "critic": optimizer([ParamGroup("all", list(self.critics.parameters()))]),
            "temperature": optimizer([ParamGroup("all", [self.log_alpha])]),
        }
        self._lr_horizon = cfg.lr_horizon or max(planned_updates, 1)
        self._apply_schedules(0)
        self._target_parameters: list[Tensor] = list(self.target_critics.parameters())
        self._ema_tensors, self._actor_tensors = (
            [value for value in network.state_dict().values() if value.is_floating_point()]
            for network in (self.ema_actor, self.actor)
        )

        # The rest is there for speed.
        accumulate_gradients_in_place(self.actor)
        accumulate_gradients_in_place(self.critics)
        if device.type == "cpu":
            retain_freed_memory()
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._no_scaler = torch.amp.GradScaler(device.type, enabled=False)
        half = torch.float16 if precision == "fp16" else torch.bfloat16
        self._autocast = partial(
            torch.autocast, device.type, half, enabled=precision != "fp32", cache_enabled=False
        )
        if compiled:
            separate_compile_cache()
        self._actor_loss = torch.compile(self.actor_loss) if compiled else self.actor_loss
        self._critic_loss = torch.compile(self.critic_loss) if compiled else self.critic_loss
        full_step, critic_step = partial(self._step, True), partial(self._step, False)
        self._full_step = CudaGraphed(full_step, device) if cuda_graph else full_step
        self._critic_step = CudaGraphed(critic_step, device) if cuda_graph else critic_step

    def update(self, batch: Batch, index: int, noise: Tensor | None = None) -> dict[str, Tensor]:
        """Run update number `index`, and return its losses.

        `noise`, (2, B, action size), replaces the standard normal samples for a and for a′.
        """
        if noise is None:
            noise = torch.randn(2, *batch.action.shape, generator=self.rng, device=self.device)
        self._apply_schedules(index)
        actor_steps, since_actor_step = divmod(index, self.cfg.actor_every)
        if since_actor_step == 0:
            losses = self._full_step(noise, *batch)
            self.optimizers["actor"].adapt_bases(actor_steps)
        else:
            losses = self._critic_step(noise, *batch)
        self.optimizers["critic"].adapt_bases(index)
        return losses

    def _step(self, with_actor: bool, noise: Tensor, *fields: Tensor) -> dict[str, Tensor]:
        """Run the part of an update that a CUDA graph can capture, which takes bare tensors."""
        batch, losses = Batch(*fields), {}
        if with_actor:
            losses["actor"], entropy = self._update_actor(batch, noise[0])
            losses["temperature"] = self._update_temperature(entropy)
            losses["entropy"] = entropy
        losses["critic"] = self._update_critics(batch, noise[1])
        self._update_target_critics()
        return {name: loss.detach() for name, loss in losses.items()}

    def _update_actor(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        # Only this pass has the actor's batch norm in train mode, and the critics' in eval mode.
        self.actor.train()
        self.critics.eval()
        with self._autocast():
            loss, entropy = self._actor_loss(batch, noise)
        self.optimizers["actor"].minimize(loss, self._scaler)
        project_weights(self.actor)
        self.actor.eval()
        self.critics.train()
        if self.ema_actor is not self.actor:
            torch._foreach_lerp_(self._ema_tensors, self._actor_tensors, self.cfg.policy_tau)
        return loss, entropy

    def _update_temperature(self, entropy: Tensor) -> Tensor:
        loss = self.log_alpha.exp() * (entropy - self.target_entropy)
        self.optimizers["temperature"].minimize(loss, self._no_scaler)
        return loss

    def _update_critics(self, batch: Batch, noise: Tensor) -> Tensor:
        with self._autocast():
            loss = self._critic_loss(batch, noise)
        self.optimizers["critic"].minimize(loss, self._scaler)
        project_weights(self.critics)
        return loss

    @torch.no_grad()
    def _update_target_critics(self) -> None:
        online = self.optimizers["critic"].parameters
        torch._foreach_lerp_(self._target_parameters, online, self.cfg.tau)

    def actor_loss(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return mean(α·log π(a|s) − min(Q₁, Q₂)) with a ~ π(s), and the entropy."""
        size = len(batch.action)
        mean, log_std = self.actor(batch.actor_obs)  # with s′, for the batch statistics
        action, log_prob = sample_tanh_gaussian(mean[:size], log_std[:size], noise)
        logits = self.critics(torch.cat([batch.critic_obs[:size], action], 1))
        min_q = self.critics.q_values(logits.softmax(1)).min(0).values
        alpha = self.log_alpha.detach().exp()
        loss = alpha * log_prob - min_q

        # These terms are not in the paper, and are off by default.
        if self.cfg.mean_penalty:
            loss = loss + self.cfg.mean_penalty * mean[:size].float().square().sum(1)
        if self.cfg.smoothness:
            change = (mean[size:] - mean[:size]).float().square().sum(1)
            loss = loss + self.cfg.smoothness * change * (batch.discount > 0)
        if self.cfg.guidance:
            suggestion = batch.critic_obs[:size, -action.shape[1] :]
            error = mean[:size].float().tanh() - suggestion
            loss = loss + self._guidance_weight * error.square().sum(1)
        return loss.mean(), -log_prob.detach().mean()

    def critic_loss(self, batch: Batch, noise: Tensor) -> Tensor:
        """Return the cross-entropy of both critics against one target distribution."""
        inputs, target = self.critic_target(batch, noise)
        log_probabilities = self.critics(inputs, slice(len(batch.action))).log_softmax(1)
        return -(target * log_probabilities).sum(1).mean()

    @torch.no_grad()
    def critic_target(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the critics' inputs [(s, a); (s′, a′)], and the target distribution, (atoms, B).

        The target is the distribution of the target critic with the lower Q(s′, a′), with each
        atom z moved to r + γⁿ·(z − α·log π(a′|s′)) and projected back onto the support.
        """
        size, critics = len(batch.action), self.target_critics
        mean, log_std = self.actor(batch.actor_obs[size:])
        next_action, next_log_prob = sample_tanh_gaussian(mean, log_std, noise)
        inputs = torch.cat([batch.critic_obs, torch.cat([batch.action, next_action])], 1)
        probabilities = critics(inputs, slice(size, None)).softmax(1)
        q1, q2 = critics.q_values(probabilities)
        pessimistic = torch.where(q1 <= q2, probabilities[0], probabilities[1])
        soft_atoms = critics.atoms - self.log_alpha.exp() * next_log_prob
        returns = batch.reward + batch.discount * soft_atoms
        return inputs, critics.categorical_projection(returns, pessimistic)

    def _apply_schedules(self, index: int) -> None:
        """Set the learning rates and the guidance weight for update number `index`."""
        cfg = self.cfg
        for name, optimizer in self.optimizers.items():
            own_steps = index if name == "critic" else index // cfg.actor_every
            decay = cosine_decay(own_steps / self._lr_horizon, cfg.final_lr_ratio)
            optimizer.set_learning_rate(cfg.learning_rate * decay)
        if cfg.guidance:
            self._guidance_weight.fill_(cfg.guidance * 0.5 ** (index / cfg.guidance_half_life))

    def _actor_groups(self, sizes: Sizes) -> list[ParamGroup]:
        if grouping := plugins.find("unilab_param_groups", self.cfg.actor.name):
            spec = actor_spec(self.cfg.actor, sizes.actor_obs, sizes.action)
            return checked_groups(self.actor, grouping(self.actor, spec))
        return [ParamGroup("all", list(self.actor.parameters()))]

    def running_statistics(self) -> list[Tensor]:
        """Return the batch-norm statistics, which each rank learns from its own batches."""
        networks = dict.fromkeys([self.actor, self.ema_actor, self.critics, self.target_critics])
        return [b for network in networks for b in network.buffers() if b.is_floating_point()]

    def state_dict(self) -> dict[str, Any]:
        return {
            **{name: part.state_dict() for name, part in self._stateful_parts().items()},
            "log_alpha": self.log_alpha.detach(),
            "rng": self.rng.get_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            part.load_state_dict(state[name])
        self.log_alpha.detach().copy_(state["log_alpha"])
        restore_generator(self.rng, state["rng"])

    def _stateful_parts(self) -> dict[str, Any]:
        return {
            "actor": self.actor,
            "policy": self.ema_actor,
            "critics": self.critics,
            "targets": self.target_critics,
            **{f"{name}_adam": optimizer for name, optimizer in self.optimizers.items()},
            "scaler": self._scaler,
        }


class CudaGraphed:
    """A function captured as a CUDA graph, which spares the host hundreds of kernel launches.

    The function must take tensors of fixed shapes and never read them on the host. Each call
    overwrites the results of the one before.
    """

    def __init__(self, function: Callable[..., dict[str, Tensor]], device: torch.device) -> None:
        self._function, self._device, self._calls = function, device, 0
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        self._calls += 1
        if self._calls == 1:
            # Warming up on the very buffers that are captured leaves nothing to compile again.
            self._inputs = [torch.empty_like(tensor) for tensor in inputs]
        for static, tensor in zip(self._inputs, inputs, strict=True):
            static.copy_(tensor)
        with torch.cuda.device(self._device):
            if self._calls <= _GRAPH_WARMUP_CALLS:
                return self._warm_up()
            if self._calls == _GRAPH_WARMUP_CALLS + 1:
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._outputs = self._function(*self._inputs)
            self._graph.replay()
        return self._outputs

    def _warm_up(self) -> dict[str, Tensor]:
        """Run the function on the side stream, to allocate and compile before the capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs
