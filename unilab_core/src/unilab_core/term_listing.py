"""`unilab-tasks NAME --terms`: a task's terms, as the keys that change them."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from unilab_core import tasks
from unilab_core.config.models import Setup
from unilab_core.errors import UserError
from unilab_core.managers.runtime import ManagerRuntime
from unilab_core.managers.tuned_values import is_plain, is_settings
from unilab_core.managers.tuning import settings_of, terms_of

_LONGEST_VALUE = 200


def term_lines(setup: Setup[Any]) -> list[str]:
    """Each term's name, and under it a `KEY=VALUE` for each of its plain settings."""
    one_world = setup.env.model_copy(update={"num_envs": 1})
    with tasks.build(setup.model_copy(update={"env": one_world})) as env:
        runtime = getattr(env, "runtime", None)
        if not isinstance(runtime, ManagerRuntime):
            raise UserError(f"The task {setup.task.name!r} is not written as terms.")
        # A curriculum may have set its first weights already.
        weights = dict(zip(runtime.rewards.names, runtime.rewards.weights.tolist(), strict=True))
    lines = []
    for path, term in terms_of(runtime.cfg):
        settings = settings_of(term, path[0])
        if path[0] == "rewards":
            settings["weight"] = float(f"{weights[path[1]]:.6g}")
        key = ".".join(name.replace(".", r"\.") for name in ("env", *path))
        lines.append(".".join(path))
        for name, value in settings.items():
            lines += _assignments(f"{key}.{name}", value)
    return lines


def _assignments(key: str, value: Any) -> Iterator[str]:
    if is_settings(value):
        for field in fields(value):
            yield from _assignments(f"{key}.{field.name}", getattr(value, field.name))
    elif is_plain(value):
        text = (
            value
            if isinstance(value, str)
            else json.dumps(value, separators=(",", ":"), default=dict)
        )
        yield f"  {key}={text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + '…'}"
