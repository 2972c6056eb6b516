"""The hooks that join UniLab's parts and its plugins.

Every hook returns a mapping from names to factories. A config selects one by name when an
environment or a learner is built, so nothing is dispatched per step, and a plugin changes nothing
for a task that does not name it. Import heavy modules inside the factories: every installed
plugin's module is imported at the first look-up.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from unilab_core.contracts.actors import ActorSpec, ParamGroup, Policy, RecurrentPolicy

if TYPE_CHECKING:
    from torch import Tensor, nn

    from unilab_core.contracts.backend import Backend, BackendSpec
    from unilab_core.contracts.context import Context
    from unilab_core.contracts.rendering import DrawnScene, Renderer, RenderSettings
    from unilab_core.contracts.terms import FeedbackAction

__all__ = ["ActorSpec", "ParamGroup", "Policy", "RecurrentPolicy"]

hookspec = pluggy.HookspecMarker("unilab")
hookimpl = pluggy.HookimplMarker("unilab")
"""Marks a plugin's function as its answer to the hook of the same name."""


@hookspec
def unilab_backends() -> Mapping[str, Callable[[BackendSpec], Backend]]:
    """Physics engines. Fires when a scene is built; `env.backend` selects."""
    raise NotImplementedError


@hookspec
def unilab_renderers() -> Mapping[str, Callable[[DrawnScene, RenderSettings, float], Renderer]]:
    """Viewers. `RenderCfg.renderer` selects for `SimApp`, and `viser.renderer` for `unilab-play`.

    The factory is called as `factory(scene, config, spacing)`, with metres between worlds. A
    renderer that is also an `InteractiveRenderer` runs the playing itself.
    """
    raise NotImplementedError


@hookspec
def unilab_feedback_actions() -> Mapping[str, Callable[..., FeedbackAction]]:
    """Action terms that update controls at every physics substep.

    Fires when an environment is built with `ActionTerm("name", params)`. The factory is called as
    `factory(runtime, **params)`, with the handles that its annotations ask for.
    """
    raise NotImplementedError


@hookspec
def unilab_curriculum_publishers() -> Mapping[
    str, Callable[[Context[Any]], Mapping[str, float | Tensor]]
]:
    """Sources of scalars for `info["log"]`, where each key gains the prefix `Curriculum/`.

    Fires when an environment is built with the name in `curriculum_publishers`. The publisher
    is then called once per step, with the handles that its annotations ask for.
    """
    raise NotImplementedError


@hookspec
def unilab_algorithms() -> Mapping[str, type[Any]]:
    """Learning algorithms, as subclasses of `unilab_rl.Algorithm`.

    Fires when a trainer's config is read; `algo.name` selects. The class's `config` gives the
    other keys of the `algo` section.
    """
    raise NotImplementedError


@hookspec
def unilab_loggers() -> Mapping[str, Callable[[Any], Any]]:
    """Loggers, as factories from a `unilab_rl.LoggerSpec` to a `unilab_rl.Logger`.

    Fires when a run starts or resumes; `train.loggers` selects.
    """
    raise NotImplementedError


@hookspec
def unilab_actors() -> Mapping[str, Callable[[ActorSpec], nn.Module]]:
    """Actor networks. Fires when a learner or a policy is built; `algo.actor.name` selects.

    An actor maps observations (batch, observation_size) to the mean and log standard deviation
    of a Gaussian, each (batch, action_size). The learner squashes its samples with tanh.
    """
    raise NotImplementedError


@hookspec
def unilab_param_groups() -> Mapping[str, Callable[[Any, ActorSpec], Sequence[ParamGroup]]]:
    """Optimizer groups by actor name, as `groups(actor, spec)`. Fires when a learner is built.

    Each trainable parameter must be in exactly one group. An actor with no entry has one group.
    """
    raise NotImplementedError


@hookspec
def unilab_replay_rewards() -> Mapping[
    str, Callable[[Sequence[str], float], Callable[[Tensor, Tensor], Tensor]]
]:
    """Ways to turn stored raw terms into a reward. Fires when a learner is built with
    `replay.reward` set; without that key, replay stores the reward and no plugin is asked.

    `factory(term_names, step_dt)` returns `combine(terms, weights)`, which maps (batch, terms) and
    the task's current weights, (terms,), to (batch,). It must be linear in `terms`, since they
    are sums over n-step windows.
    """
    raise NotImplementedError


@hookspec
def unilab_policy_loaders() -> Mapping[str, Callable[[Path], Policy]]:
    """Loaders of a checkpoint's deterministic policy.

    Fires in `Run.load_policy`, and so in evaluating, playing and exporting; the `algo.name` in the
    run's config selects. An algorithm from `unilab_algorithms` has one already.
    """
    raise NotImplementedError


@hookspec
def unilab_config_sections() -> Mapping[str, str]:
    """The top-level sections that a package adds to configs, each with the commands that read it.

    An example is `{"camera": "my-record"}`. Fires when a preset, a file or an override has a
    section that the command in hand does not read. It must import nothing heavy.
    """
    raise NotImplementedError
