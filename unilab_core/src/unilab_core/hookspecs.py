"""The hooks that join UniLab's packages and plugins, and the types that they exchange.

Every hook returns a mapping from names to factories. A config selects one by name when an
environment or a learner is built, so nothing is dispatched per step, and a plugin changes nothing
for a task that does not name it. Import heavy modules inside the factories: every installed
plugin's module is imported at the first look-up. This module does not import torch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import pluggy

if TYPE_CHECKING:
    from torch import Tensor, nn

__all__ = ["ActorSpec", "ParamGroup", "Policy", "RecurrentPolicy"]

hookspec = pluggy.HookspecMarker("unilab")
hookimpl = pluggy.HookimplMarker("unilab")
"""The decorator that marks a plugin's function as implementing the hook of the same name."""

Policy = Callable[[Mapping[str, "Tensor"]], "Tensor"]
"""A function from observation groups, each (num_envs, size), to actions in [-1, 1]."""


@runtime_checkable
class RecurrentPolicy(Protocol):
    """A `Policy` with a hidden state, whose actions depend on the episode so far."""

    def forget(self, mask: Tensor | None = None) -> None:
        """Reset the hidden state of the masked envs, (num_envs,) bool. None resets all."""


@dataclass(frozen=True)
class ActorSpec:
    """The sizes and options from which an actor network is built."""

    observation_size: int
    """The number of observation values that the actor reads for one env."""
    action_size: int
    """The number of action values for one env."""
    width: int
    """The width of a hidden layer, from `algo.actor.width`."""
    blocks: int
    """The depth of the network in blocks, from `algo.actor.blocks`."""
    options: Mapping[str, Any]
    """The actor's own settings, from `algo.actor.options`. The actor must check them."""


@dataclass(frozen=True)
class ParamGroup:
    """An optimizer's parameter group, with its own multiple of the scheduled learning rate."""

    name: str
    """The group's name in logs, as in `LearningRate/actor/NAME`."""
    parameters: Sequence[nn.Parameter]
    """The actor's parameters that belong to the group."""
    lr_multiplier: float = 1.0
    """The factor on the scheduled learning rate."""


@hookspec
def unilab_backends() -> Mapping[str, Callable[..., Any]]:
    """Provide physics engines, as factories from a `sim.BackendSpec` to a `sim.Backend`.

    It is called when a scene is built, and `env.backend` selects one.
    """
    raise NotImplementedError


@hookspec
def unilab_renderers() -> Mapping[str, Callable[..., Any]]:
    """Provide viewers, as `factory(scene, config, spacing)` that returns a `sim.Renderer`.

    `RenderCfg.renderer` selects one for `SimApp`, and `viser.renderer` for `unilab-play`. `config`
    is a `RenderCfg`, and `spacing` is the distance between envs in metres. A renderer that is also
    an `InteractiveRenderer` runs the playback loop itself.
    """
    raise NotImplementedError


@hookspec
def unilab_feedback_actions() -> Mapping[str, Callable[..., Any]]:
    """Provide action terms that update controls at every physics substep.

    It is called when an environment is built with `ActionTerm("name", params)`. `factory(runtime,
    **params)` gets the handles that its annotations ask for, and returns a `FeedbackAction`.
    """
    raise NotImplementedError


@hookspec
def unilab_curriculum_publishers() -> Mapping[str, Callable[..., Mapping[str, float | Tensor]]]:
    """Provide functions whose scalars are logged in `info["log"]`, under `Curriculum/`.

    It is called when an environment is built with the name in `curriculum_publishers`. The
    publisher is then called once per step, with the runtime and the handles that its annotations
    ask for.
    """
    raise NotImplementedError


@hookspec
def unilab_algorithms() -> Mapping[str, type[Any]]:
    """Provide learning algorithms, as subclasses of the trainer's `Algorithm`.

    It is called when a trainer's config is read, and `algo.name` selects one. The class's `config`
    defines the other keys of the `algo` section.
    """
    raise NotImplementedError


@hookspec
def unilab_loggers() -> Mapping[str, Callable[[Any], Any]]:
    """Provide loggers, as factories from the trainer's `LoggerSpec` to its `Logger`.

    It is called when a run starts or resumes, and `train.loggers` selects some.
    """
    raise NotImplementedError


@hookspec
def unilab_actors() -> Mapping[str, Callable[[ActorSpec], nn.Module]]:
    """Provide actor networks. `algo.actor.name` selects one when a learner or policy is built.

    An actor maps observations, (batch, observation_size), to the mean and log standard deviation of
    a Gaussian, each (batch, action_size). The learner squashes its samples with tanh.
    """
    raise NotImplementedError


@hookspec
def unilab_param_groups() -> Mapping[str, Callable[[Any, ActorSpec], Sequence[ParamGroup]]]:
    """Provide optimizer parameter groups by actor name, as `groups(actor, spec)`.

    It is called when a learner is built. Each trainable parameter must be in exactly one group. An
    actor with no entry has one group.
    """
    raise NotImplementedError


@hookspec
def unilab_replay_rewards() -> Mapping[
    str, Callable[[Sequence[str], float], Callable[[Tensor, Tensor], Tensor]]
]:
    """Provide ways to recompute rewards from the raw terms in the replay buffer.

    It is called when a learner is built with `replay.reward` set. Without that key, the buffer
    stores the reward itself.

    `factory(term_names, step_dt)` returns `combine(terms, weights)`, which maps (batch, terms) and
    the task's current weights, (terms,), to (batch,). It must be linear in `terms`, since they are
    sums over n-step windows.
    """
    raise NotImplementedError


@hookspec
def unilab_policy_loaders() -> Mapping[str, Callable[[Path], Policy]]:
    """Provide functions that load a checkpoint's deterministic policy.

    It is called by `Run.load_policy`, and so in evaluating, playing and exporting. The `algo.name`
    in the run's config selects one. An algorithm from `unilab_algorithms` has one already.
    """
    raise NotImplementedError


@hookspec
def unilab_config_sections() -> Mapping[str, str]:
    """Declare a package's top-level config sections, each with the commands that read it.

    An example is `{"camera": "my-record"}`. It is called when a preset, a file or an override has a
    section that the current command does not read. It must import nothing heavy.
    """
    raise NotImplementedError
