"""Starting a new run from an earlier run's weights and task, as `--init-from` does."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from unilab_core import Setup, UserError
from unilab_core.config import Overrides, merge, migrate_config, read_yaml
from unilab_core.errors import located, notify, notify_once
from unilab_core.files import user_path
from unilab_core.runs import Run
from unilab_core.tasks import configure
from unilab_rl.checkpoints import read_checkpoint
from unilab_rl.config import TrainSetup, budget_overrides
from unilab_rl.contracts import Algorithm, AlgorithmSpec
from unilab_rl.migrations import inherited_critic_sizes
from unilab_rl.policies import NetworkPolicy, load_weights, policy_from_record
from unilab_rl.signature import ABSENT, Signature, differences, format_differences

_FLAG = "--init-from"


def read_source(run: str) -> dict[str, Any]:
    """Return the checkpoint that `--init-from` names."""
    with located(_FLAG):
        return read_checkpoint(Run.open(run).checkpoint)


def configure_training(
    task: str, preset: str, file: Path | None, overrides: Overrides
) -> TrainSetup[Any]:
    """Return a new run's config, whose unset task keys come from the runs it learns from."""
    overrides = merge([_own_paths_of_source(file, merge([overrides])), overrides])
    setup = configure(TrainSetup, task, preset, file, overrides)
    written = migrate_config(read_yaml(user_path(file)), setup.task.migrations) if file else {}
    # A run's own config has null for the files that it found or made.
    stated = {key: value for key, value in (written.get("task") or {}).items() if value is not None}
    requested = merge([{**written, "task": stated}, overrides])
    inherited = _inherited_algo_values(setup, requested) | _inherited_task_values(setup, requested)
    if inherited:
        keys = " ".join(f"{key}={value}" for key, value in inherited.items())
        notify_once(f"As in the run that this one learns from, {keys}.")
    elif not setup.train.early_stop:  # Nothing could change, so the presets need no second reading.
        return setup
    implied = inherited | budget_overrides(requested)
    return configure(TrainSetup, task, preset, file, merge([implied, overrides]))


def _own_paths_of_source(file: Path | None, given: Mapping[str, Any]) -> dict[str, str | None]:
    """Point a config at its run's own files, if that run is also the one to start from."""
    if not file or not (source := (given.get("train") or {}).get("init_from")):
        return {}
    with located(_FLAG):
        run = Run.open(str(source))
        if user_path(file).resolve() != (run.folder / "config.yaml").resolve():
            return {}
        inherited = run.setup(Setup).task.inherited_keys(given.get("task") or {})
        return {
            key: path
            for key, path in run.own_paths().items()
            if key.removeprefix("task.") in inherited
        }


def _inherited_algo_values(setup: TrainSetup[Any], requested: Mapping[str, Any]) -> dict[str, Any]:
    if not setup.train.init_from:
        return {}
    with located(_FLAG):
        source = Run.open(setup.train.init_from)
        return inherited_critic_sizes(source, setup.model_dump(), requested)


def _inherited_task_values(setup: TrainSetup[Any], requested: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides that take task keys from `train.init_from` and from any teacher."""
    task, given = setup.task, requested.get("task") or {}
    own = task.model_dump(mode="json")
    found: dict[str, Any] = {}
    for source in filter(None, (setup.train.init_from, *setup.algo.teachers())):
        with suppress(UserError):  # a run's weights are usable even without its task or files
            # What a chosen preset changes is the user's choice too.
            default = configure(Setup, task.name, overrides={"task": given}).task
            keys = set(task.inherited_keys(given)) - set(given)
            unset = {key for key in keys if getattr(task, key) == getattr(default, key)}
            if unset and (earlier := Run.open(source).setup(Setup).task).name == task.name:
                values = earlier.model_dump(mode="json", include=unset)
                found |= {f"task.{key}": v for key, v in values.items() if v != own[key]}
    return found


def warm_start(run: str, algorithm: Algorithm, spec: AlgorithmSpec) -> None:
    """Load the policy of `run`, and whichever of its other weights the algorithm takes."""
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
        _notify_of_algo_changes(record["algo"], spec.setup.algo.model_dump(mode="json"))
    if spec.description is not None:
        Signature.from_checkpoint(checkpoint).notify_of_layout_changes(spec.description)


def _notify_of_algo_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Name the changed keys that the loaded weights were learned under, or that they overrule."""
    found = [d for d in differences(old, new) if d.old is not ABSENT]
    if network_changes := [d for d in found if d.path[0] in ("actor", "critic")]:
        notify(
            f"The weights were learned with another `algo`:{format_differences(network_changes)}"
        )
    if overruled := [f"algo.{d.key}" for d in found if d.key.startswith("initial_")]:
        notify(f"What that run had learned takes the place of {' and '.join(overruled)}.")


def _likely_causes(record: Mapping[str, Any], policy: nn.Module, spec: AlgorithmSpec) -> str:
    """Return, for an error message, the task's sizes and the networks' keys that changed."""
    old = _sizes(record["shape"], record["algo"])
    new = _sizes(vars(spec.shape), spec.setup.algo.model_dump(mode="json"))
    # A key that only one algorithm has adds nothing to their names. Null equals {}.
    found = [d for d in differences(old, new) if ABSENT not in (d.old, d.new) and (d.old or d.new)]
    causes = f"\nSince that run:{format_differences(found)}" if found else ""
    old_group = policy_from_record(record).group
    new_group = NetworkPolicy(policy, spec.shape.observation_sizes, spec.shape.action_size).group
    if old_group != new_group:
        remedy = f"set algo.actor.group={old_group}"
        causes += f"\nThat policy saw another group than {new_group!r}: {remedy}."
    return causes


def _sizes(shape: Mapping[str, Any], algo: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "observations": dict(shape["observation_sizes"]),
        "actions": shape["action_size"],
        "algo": {key: algo[key] for key in ("name", "actor", "critic") if key in algo},
    }
