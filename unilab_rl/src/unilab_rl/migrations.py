"""Support for the files of earlier releases, which are converted as they are read.

No other module knows the versions of a checkpoint. The stored files are never rewritten.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.runs import Run

CHECKPOINT_VERSION = 3
_CRITIC_SIZES = ("name", "width", "blocks", "atoms")


def require_known_version(path: Path, version: object) -> None:
    """Refuse a checkpoint or a saved replay buffer from a later release."""
    if version not in range(1, CHECKPOINT_VERSION + 1):
        raise UserError(
            f"{path} has format version {version}; this release reads 1 to {CHECKPOINT_VERSION}."
        )


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint of any version in the current format."""
    if checkpoint["version"] < 3 and "learner" in checkpoint:
        checkpoint = _from_version_2(checkpoint)
    # An empty signature agrees with every run, so only the networks' sizes are checked.
    checkpoint.setdefault("meaning", {"layout": {}, "settings": {}})
    if "policy" in checkpoint and checkpoint["policy"]["algo"]["name"] == "flash_sac":
        checkpoint["algorithm"]["memory"].setdefault("scale_weights", None)
    return checkpoint


def _from_version_2(old: dict[str, Any]) -> dict[str, Any]:
    """Convert a checkpoint of version 1 or 2, both of which are always FlashSAC's."""
    best, spec = old.get("kept"), old["actor_spec"]
    actor = {"name": old["actor_name"]} | {key: spec[key] for key in ("width", "blocks", "options")}
    policy = {
        "algo": {"name": "flash_sac", "actor": actor},
        # The rest of the task's shape was not recorded, and the policy does not need it.
        "shape": {
            "observation_sizes": {"actor": spec["observation_size"]},
            "action_size": spec["action_size"],
            "step_dt": float("nan"),
        },
        "weights": {f"actor.{k}": v for k, v in (best or old["learner"])["policy"].items()},
    }
    unchanged = old.keys() & {"id", "clocks", "ranks", "history", "meaning"}
    return {key: old[key] for key in unchanged} | {
        "algorithm": {"learner": old["learner"], "memory": old["memory"]},
        "policy": policy,
        "kept_at": best["environment_steps"] if best else None,
    }


def require_whole_config(
    run: Run, sections: Collection[str], checkpoint: Mapping[str, Any]
) -> None:
    """Refuse a truncated `config.yaml` if the checkpoint has no signature to compare it with."""
    if not checkpoint["meaning"]["settings"] and "eval" not in sections:
        raise UserError(f"{run.folder / 'config.yaml'} is cut short: it has no eval section.")


def inherited_critic_sizes(
    source: Run, config: Mapping[str, Any], requested: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the overrides that give a new run's `config` the critic sizes of `source`.

    A preset's sizes may have changed since `source` was trained. Those that the user has
    `requested` are not overridden.
    """
    old, new, given = map(
        _critic_sizes, (source.written_section("algo"), config["algo"], requested.get("algo"))
    )
    if old:
        old.setdefault("name", "flash_sac")  # the only critic before there was a choice
    return {
        f"algo.critic.{key}": size
        for key, size in old.items()
        if key not in given and size != new.get(key, size)
    }


def _critic_sizes(algo: Mapping[str, Any] | None) -> dict[str, Any]:
    critic = (algo or {}).get("critic") or {}
    return {key: critic[key] for key in _CRITIC_SIZES if key in critic}


def inputs_predate_run(run: Path, files: Sequence[Path]) -> bool:
    """Return whether `files` are untouched since a sweep's run, which has no digest, began."""
    began = (run / Run.MANIFEST).stat().st_mtime
    return all(max(file.stat().st_mtime, file.stat().st_ctime) <= began for file in files)
