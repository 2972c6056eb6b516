"""Reads checkpoints of earlier versions as today's. The files stay as they are."""

from typing import Any


def from_version_2(old: dict[str, Any]) -> dict[str, Any]:
    """These were all FlashSAC's. Version 1 differs only in having no `kept` and no `meaning`."""
    kept, spec = old.get("kept"), old["actor_spec"]
    actor = {"name": old["actor_name"]} | {key: spec[key] for key in ("width", "blocks", "options")}
    policy = {
        "algo": {"name": "flash_sac", "actor": actor},
        # The policy needs no more of the task's shape, and no more was recorded.
        "shape": {
            "observation_sizes": {"actor": spec["observation_size"]},
            "action_size": spec["action_size"],
            "step_dt": float("nan"),
        },
        "weights": {f"actor.{k}": v for k, v in (kept or old["learner"])["policy"].items()},
    }
    unchanged = old.keys() & {"id", "clocks", "ranks", "history", "meaning"}
    return {key: old[key] for key in unchanged} | {
        "algorithm": {"learner": old["learner"], "memory": old["memory"]},
        "policy": policy,
        "kept_at": kept["environment_steps"] if kept else None,
    }
