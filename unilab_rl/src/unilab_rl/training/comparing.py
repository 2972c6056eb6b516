"""The function behind `unilab-compare`, which reads what runs have stored and runs nothing."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from unilab_core import UserError
from unilab_core.runs import Run
from unilab_rl.config import TrainSetup
from unilab_rl.training.run_folder import SUMMARY

Columns = dict[str, list[Any]]
"""Each run's value, or None where it has none, by name."""


def compare_runs(folders: Sequence[str]) -> dict[str, Columns]:
    """Return the `scores` of the runs' last evaluations, and the `config` keys that differ.

    A reward's weight counts as the key that would set it, also where the task's code gave it.
    """
    runs = [Run.open(folder) for folder in folders]
    if checkpoints := [str(run.chosen) for run in runs if run.chosen]:
        raise UserError(f"Give runs' folders. `unilab-eval {checkpoints[0]}` scores a checkpoint.")
    config = _side_by_side([_config(run) for run in runs])
    differing = {key: row for key, row in config.items() if row.count(row[0]) < len(row)}
    return {"scores": _side_by_side([_last_scores(run) for run in runs]), "config": differing}


def _last_scores(run: Run) -> dict[str, Any]:
    path = run.files.path(SUMMARY)
    if not path.exists():  # until the first checkpoint
        return {}
    try:
        return dict(json.loads(path.read_bytes())["evaluations"][-1])
    except IndexError:
        return {}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged.") from error


def _config(run: Run) -> dict[str, Any]:
    values = dict(_dotted(run.written_setup(TrainSetup).model_dump(mode="json")))
    weights = run.reward_weights()
    return values | {f"env.rewards.{name}.weight": weights[name] for name in weights}


def _dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _side_by_side(runs: Sequence[Mapping[str, Any]]) -> Columns:
    return {name: [run.get(name) for run in runs] for run in runs for name in run}
