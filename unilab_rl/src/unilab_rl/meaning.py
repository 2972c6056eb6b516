"""What a checkpoint's weights depend on, and whether a run still provides it.

Only what was recorded is compared, so a later release may describe more and still open the run.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple, Self

from unilab_core import ArrayRLEnv, UserError
from unilab_core.runs import Run
from unilab_core.task_files import HOME
from unilab_core.terminal import notify
from unilab_rl.config import TrainSetup

RESUMABLE = (
    "train.total_steps",
    "train.max_minutes",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.save_replay",
    "train.log_every",
    "train.device",
    "train.threads",
    "train.collector",
    "train.compile",
    "train.cuda_graph",
    "env.threads",
    "eval.*",
)
"""The keys that leave the meaning of the saved weights, replay and clocks as it is."""

_MOST_NAMED, _LONGEST_VALUE = 8, 160


class Difference(NamedTuple):
    path: tuple[str, ...]
    then: Any
    now: Any

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def __str__(self) -> str:
        return f"{self.key} was {_brief(self.then)}, and is now {_brief(self.now)}"


@dataclass(frozen=True)
class Meaning:
    """Plain values, as a checkpoint keeps them."""

    layout: dict[str, Any]
    """The `describe()` of the evaluation's environment, without its tables."""
    settings: dict[str, Any]
    """The run's config, with paths relative to its own files."""

    @classmethod
    def of(cls, run: Run, env: ArrayRLEnv) -> Self:
        return cls(_layout(env), _settings(run))

    @classmethod
    def in_checkpoint(cls, checkpoint: Mapping[str, Any]) -> Self:
        """One that recorded nothing agrees with everything."""
        return cls(**checkpoint.get("meaning", {"layout": {}, "settings": {}}))

    def require_settings_to_resume(self, run: Run) -> None:
        changed = _differences(self.settings, _settings(run))
        _refuse_settings(run, [difference for difference in changed if is_fixed(difference.key)])

    def require_layout_to_resume(self, env: ArrayRLEnv) -> None:
        _refuse_layout(list(_differences(self.layout, _layout(env))))

    def require_to_act(self, run: Run, env: ArrayRLEnv, exactly: bool) -> None:
        """Unless `exactly`, a change around the policy only gets a notice: it may be a test."""
        changed = _differences(self.settings.get("task", {}), _settings(run)["task"], ("task",))
        _refuse_settings(run, list(changed))
        found = [d for d in _differences(self.layout, _layout(env)) if _reaches_the_actor(d.path)]
        _refuse_layout([d for d in found if exactly or _is_interface(d.path)])
        if found:
            notify(f"Unlike in training:{_listed(found)}")


def is_fixed(key: str) -> bool:
    return not any(fnmatch(key, free) for free in RESUMABLE)


def _reaches_the_actor(path: Sequence[str]) -> bool:
    return path[0] != "observations" or tuple(path[1:2]) in ((), ("actor",))


def _is_interface(path: Sequence[str]) -> bool:
    """Whether it decides what a number that the policy reads or writes stands for."""
    if path[0] == "observations":
        return path[-1] != "delay"
    if path[0] == "actions":
        return len(path) <= 3  # What a term nests deeper is its controller's own.
    return path[0] in ("control_hz", "joints")


def _settings(run: Run) -> dict[str, Any]:
    def movable(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: movable(inner) for key, inner in value.items()}
        if isinstance(value, str) and Path(value).is_relative_to(run.folder / HOME):
            return Path(value).relative_to(run.folder).as_posix()
        return value

    return movable(run.setup(TrainSetup).model_dump(mode="json"))


def _layout(env: ArrayRLEnv) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        """Tables follow from the task's files and keys, which are checked by themselves."""
        return value.tolist() if getattr(value, "ndim", 2) < 2 else None

    layout = json.loads(json.dumps(env.describe(), default=plain))
    layout["actions"] = [term for term in layout.get("actions", ()) if term.get("size") != 0]
    return layout


def _differences(then: Any, now: Any, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from _differences(then[key], now.get(key), (*path, key))
    elif (names := _term_names(then)) and (names_now := _term_names(now)):
        if names != names_now:
            yield Difference(path, names, names_now)
        later = dict(zip(names_now, now, strict=True))
        for name, term in zip(names, then, strict=True):
            yield from _differences(term, later.get(name, term), (*path, name))
    elif not _same(then, now):
        yield Difference(path, then, now)


def _term_names(value: Any) -> list[str]:
    """Those of a list of terms, and otherwise none."""
    if not isinstance(value, list) or not all(isinstance(v, dict) and "name" in v for v in value):
        return []
    names = [str(term["name"]) for term in value]
    # A group may repeat a name of the group that it extends.
    return [name + "'" * names[:index].count(name) for index, name in enumerate(names)]


def _same(then: Any, now: Any) -> bool:
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return not any(any(_differences(*pair)) for pair in zip(then, now, strict=True))
    if isinstance(then, float) and isinstance(now, float):
        # Another machine may round a computed value differently.
        return math.isclose(then, now, rel_tol=1e-6, abs_tol=1e-12) or str(then) == str(now)
    return then == now


def _refuse_layout(found: Sequence[Difference]) -> None:
    if found:
        raise UserError(
            f"The checkpoint's weights were learned in another layout:{_listed(found)}\n"
            "Restore the task's code and keys, or train again."
        )


def _refuse_settings(run: Run, found: Sequence[Difference]) -> None:
    if found:
        raise UserError(
            f"{run.folder / 'config.yaml'} is not the config that the checkpoint was trained "
            f"with:{_listed(found)}\nRestore these values. An evaluation takes others as KEY=VALUE."
        )


def _listed(found: Sequence[Difference]) -> str:
    lines = [*map(str, found[:_MOST_NAMED])]
    if len(found) > _MOST_NAMED:
        lines.append(f"and {len(found) - _MOST_NAMED} more")
    return "".join(f"\n  {line}" for line in lines)


def _brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
