"""Refuses networks, batches and replays that cannot fit in memory, before they are allocated."""

from typing import Any

import torch

from unilab_rl.algorithms.flash_sac.config import FlashSacCfg
from unilab_rl.config import TrainSetup
from unilab_rl.machine.hardware import USABLE_SHARE, free_bytes, names_the_cpu
from unilab_rl.machine.memory import Need, require_room
from unilab_rl.replay.buffer import ReplayShape
from unilab_rl.replay.layout import ObservationLayout

# Weights, their target or average, two of their gradient, and Adam's two moments, in float32.
_BYTES_PER_WEIGHT = 6 * 4


def require_room_to_start(setup: TrainSetup[Any]) -> None:
    """What can be told before the task prepares its files, which may take minutes."""
    if names_the_cpu(setup.train.device):
        needs = [*_learner_needs(setup, 0, 0, 0), _replay_need(setup, 0, 0)]
        require_room(needs, free_bytes(torch.device("cpu")), "on cpu", "at least")


def require_room_to_learn(
    setup: TrainSetup[Any], layout: ObservationLayout, action_size: int, device: torch.device
) -> None:
    free = free_bytes(device)
    needs = _learner_needs(setup, layout.actor_size, layout.critic_size, action_size)
    replay = _replay_need(setup, layout.width, action_size)
    if replay.bytes <= USABLE_SHARE * free:  # otherwise `Batcher` refuses it, and says what fits
        needs.append(replay)
    require_room(needs, free, f"on {device}", "about")


def _learner_needs(
    setup: TrainSetup[Any], actor_obs: int, critic_obs: int, actions: int
) -> list[Need]:
    """A plugin's actor is taken to be the size of the stock one."""
    algo = setup.algo
    assert isinstance(algo, FlashSacCfg)
    actor, critic, inputs = algo.actor, algo.critic, critic_obs + actions
    actor_weights = actor.width * (actor_obs + 8 * actor.width * actor.blocks + 2 * actions)
    critic_weights = 2 * critic.width * (inputs + 8 * critic.width * critic.blocks + critic.atoms)

    # Floats held for each transition at an update's peak. Both s and s′ pass through a trunk,
    # whose blocks each keep 11 activations of its width for the backward pass.
    in_actor, in_critic = (2 * net.width * (11 * net.blocks + 5) for net in (actor, critic))
    hidden = max(2 * in_critic, in_actor + in_critic)
    if setup.train.precision != "fp32":
        hidden //= 2
    floats = hidden + 14 * critic.atoms + 2 * actor_obs + 6 * inputs

    of_actor = f"algo.actor.width ({actor.width:,}) or blocks ({actor.blocks})"
    of_critic = (
        f"algo.critic.width ({critic.width:,}), algo.critic.atoms ({critic.atoms:,}) "
        f"or algo.critic.blocks ({critic.blocks})"
    )
    of_batch = f"algo.batch_size ({algo.batch_size:,}), or else {of_critic}"
    return [
        Need("The actor", _BYTES_PER_WEIGHT * actor_weights, of_actor),
        Need("The critic", _BYTES_PER_WEIGHT * critic_weights, of_critic),
        Need("An update", 4 * floats * algo.batch_size, of_batch),
    ]


def _replay_need(setup: TrainSetup[Any], observations: int, actions: int) -> Need:
    cfg = setup.replay
    shape = ReplayShape(cfg.capacity, setup.env.num_envs, cfg.n_step, observations, actions)
    return Need("Replay", shape.bytes, f"replay.capacity ({cfg.capacity:,})")
