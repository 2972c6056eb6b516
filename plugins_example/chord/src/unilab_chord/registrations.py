"""What CHORD offers through UniLab's hooks. Each import waits until a config asks for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from unilab_core import hookimpl


def _deferred(module: str, name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(import_module(f"unilab_chord.{module}"), name)(*args, **kwargs)

    return call


def _current_weights(term_names: Sequence[str], step_dt: float) -> Callable[[Any, Any], Any]:
    """Reward replayed transitions with the current stage's weights."""
    return lambda terms, weights: step_dt * (terms @ weights)


@hookimpl
def unilab_actors() -> dict[str, Callable[..., Any]]:
    return {"chord_residual": _deferred("actor", "ResidualActor")}


@hookimpl
def unilab_param_groups() -> dict[str, Callable[..., Any]]:
    return {"chord_residual": _deferred("actor", "param_groups")}


@hookimpl
def unilab_feedback_actions() -> dict[str, Callable[..., Any]]:
    return {
        "chord_relative": _deferred("mdp.relative", "RelativeAction"),
        "chord_residual": _deferred("mdp.actions", "ResidualAction"),
        "chord_steering": _deferred("mdp.actions", "SteeringAction"),
        "chord_wrist_torque": _deferred("mdp.actions", "WristTorque"),
        "chord_virtual_object": _deferred("mdp.actions", "VirtualObjectController"),
    }


@hookimpl
def unilab_replay_rewards() -> dict[str, Callable[..., Any]]:
    return {"chord_stage_weights": _current_weights}


@hookimpl
def unilab_curriculum_publishers() -> dict[str, Callable[..., Any]]:
    # This import cannot be deferred, since the function's annotations choose its arguments.
    from unilab_chord.mdp.playback import publish_stage

    return {"chord_stage": publish_stage}
