"""Starts a new run from an earlier one's weights."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from unilab_core import Setup, UserError
from unilab_core.config import Overrides, merge, read_yaml
from unilab_core.errors import located, notify, notify_once
from unilab_core.files import user_path
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl.config import TrainSetup
from unilab_rl.contracts import Algorithm, AlgorithmSpec
from unilab_rl.networks import group_of
from unilab_rl.runs.checkpoints import read_checkpoint
from unilab_rl.runs.differences import ABSENT, differences, listed
from unilab_rl.runs.meaning import Meaning
from unilab_rl.runs.policies import policy_from_record

_FLAG = "--init-from"
_CRITIC_SIZES = ("width", "blocks", "atoms")


def read_source(run: str) -> dict[str, Any]:
    with located(_FLAG):
        return read_checkpoint(Run.open(run).checkpoint)


def configure_training(
    task: str, preset: str, file: Path | None, overrides: Overrides
) -> TrainSetup[Any]:
    """The config, in which what the user left open is as in any run that this one learns from."""
    setup = configure(TrainSetup, task, preset, file, overrides)
    written = read_yaml(user_path(file)) if file else {}
    # A run's own config has null for the files that it then found or made.
    stated = {key: value for key, value in (written.get("task") or {}).items() if value is not None}
    asked = merge([{**written, "task": stated}, overrides])
    if not (inherited := _critic_sizes_to_keep(setup, asked) | _task_values_to_keep(setup, asked)):
        return setup
    keys = " ".join(f"{key}={value}" for key, value in inherited.items())
    notify_once(f"As in the run that this starts from, {keys}.")
    return configure(TrainSetup, task, preset, file, merge([inherited, overrides]))


def _critic_sizes_to_keep(setup: TrainSetup[Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """A preset may have changed since. A size that the user gives is left to be refused."""
    if not setup.train.init_from:
        return {}
    with located(_FLAG):
        then = {"algo": Run.open(setup.train.init_from).written_section("algo")}
    old, new, typed = map(_critic_sizes, (then, setup.model_dump(), asked))
    return {
        f"algo.critic.{key}": size
        for key, size in old.items()
        if key not in typed and size != new.get(key, size)
    }


def _task_values_to_keep(setup: TrainSetup[Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    task, given = setup.task, asked.get("task") or {}
    own = task.model_dump(mode="json")
    found: dict[str, Any] = {}
    for source in filter(None, (setup.train.init_from, *setup.algo.teachers())):
        with suppress(UserError):  # its weights serve without its task or its files
            # What a chosen preset changes is the user's choice too.
            usual = configure(Setup, task.name, overrides={"task": given}).task
            keys = set(task.inherited_keys(given)) - set(given)
            unset = {key for key in keys if getattr(task, key) == getattr(usual, key)}
            if unset and (earlier := Run.open(source).setup(Setup).task).name == task.name:
                values = earlier.model_dump(mode="json", include=unset)
                found |= {f"task.{key}": v for key, v in values.items() if v != own[key]}
    return found


def _critic_sizes(config: Mapping[str, Any]) -> dict[str, Any]:
    critic = (config.get("algo") or {}).get("critic") or {}
    return {key: critic[key] for key in _CRITIC_SIZES if key in critic}


def start_from(run: str, algorithm: Algorithm, spec: AlgorithmSpec) -> None:
    """Load the policy that `run` stands for, and what else of its weights the algorithm wants."""
    checkpoint = read_source(run)
    record = checkpoint["policy"]
    is_same_algorithm = record["algo"]["name"] == spec.setup.algo.name
    try:
        load_weights(algorithm.policy, record["weights"], "policy")
        algorithm.start_from(checkpoint["algorithm"] if is_same_algorithm else None)
    except (UserError, RuntimeError) as error:
        causes = _likely_causes(record, algorithm.policy, spec)
        raise UserError(f"{_FLAG} {run}: {error}{causes}") from error
    if is_same_algorithm:
        _tell_of_settings(record["algo"], spec.setup.algo.model_dump(mode="json"))
    if spec.description is not None:
        Meaning.in_checkpoint(checkpoint).tell_of_layout(spec.description)


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], name: str) -> None:
    """All of them or none. Sizes that differ are named."""
    then, now = (
        {key: list(tensor.shape) for key, tensor in tensors.items() if isinstance(tensor, Tensor)}
        for tensors in (weights, network.state_dict())
    )
    if found := list(differences(then, now)):
        raise UserError(f"The {name}'s sizes differ:{listed(found)}")
    network.load_state_dict(weights)


def _tell_of_settings(then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Those that the loaded weights were learned under, or that they take the place of."""
    found = [d for d in differences(then, now) if d.then is not ABSENT]
    if of_networks := [d for d in found if d.path[0] in ("actor", "critic")]:
        notify(f"The weights were learned with another `algo`:{listed(of_networks)}")
    if starts := [f"algo.{d.key}" for d in found if d.key.startswith("initial_")]:
        notify(f"What that run had learned takes the place of {' and '.join(starts)}.")


def _likely_causes(record: Mapping[str, Any], policy: nn.Module, spec: AlgorithmSpec) -> str:
    """The task's sizes and the networks' keys that are not as they were."""
    then = _sizes(record["shape"], record["algo"])
    now = _sizes(vars(spec.shape), spec.setup.algo.model_dump(mode="json"))
    # A key that only one algorithm has says no more than their names do, and null is as {}.
    found = [
        d for d in differences(then, now) if ABSENT not in (d.then, d.now) and (d.then or d.now)
    ]
    causes = f"\nSince that run:{listed(found)}" if found else ""
    if (saw := policy_from_record(record).group) != (sees := group_of(policy)):
        causes += f"\nThat policy saw another group than {sees!r}: set algo.actor.group={saw}."
    return causes


def _sizes(shape: Mapping[str, Any], algo: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "observations": dict(shape["observation_sizes"]),
        "actions": shape["action_size"],
        "algo": {key: algo[key] for key in ("name", "actor", "critic") if key in algo},
    }
