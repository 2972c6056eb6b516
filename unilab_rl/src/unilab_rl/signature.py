"""A checkpoint's signature: the config and the environment layout that its weights depend on."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, NamedTuple, Self

from unilab_core import ArrayRLEnv, TaskCfg, UserError
from unilab_core.config import migrate_config
from unilab_core.errors import located, notify
from unilab_core.runs import Run
from unilab_core.tasks import validate
from unilab_rl.config import TrainSetup

ABSENT = object()
"""The value of a key that exists on only one side of a `Difference`."""
_MAX_LISTED, _MAX_VALUE_LENGTH = 8, 160

RESUMABLE_KEYS = (
    "train.total_steps",
    "train.max_minutes",
    "train.early_stop",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.save_replay",
    "train.log_every",
    "train.loggers",
    "train.device",
    "train.threads",
    "train.collector",
    "train.compile",
    "train.cuda_graph",
    "env.threads",
    "env.stop_at_nan",
    "eval.*",
)
"""The keys that a resumed run may change, since no saved state depends on them."""

_RECORDED_CONFIG = "The config that the checkpoint was trained with"
_RUN_FOLDER_PREFIX = re.compile(rf"^.*[/\\](?={Run.TASK_FILES}\b)")


class Difference(NamedTuple):
    """One value that differs between two nested structures."""

    path: tuple[str, ...]
    old: Any
    new: Any

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def __str__(self) -> str:
        return f"{self.key} was {_abbreviate(self.old)}, and is now {_abbreviate(self.new)}"


def differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    """Yield the differences between two nested structures of plain values.

    A list of terms, each with a `name`, is compared by its order and then term by term.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), (*path, str(key)))
    elif (names := _term_names(old)) and (new_names := _term_names(new)):
        if names != new_names:
            yield Difference(path, names, new_names)
        new_terms = dict(zip(new_names, new, strict=True))
        for name, term in zip(names, old, strict=True):
            yield from differences(term, new_terms.get(name, term), (*path, name))
    elif not _is_equal(old, new):
        yield Difference(path, old, new)


def format_differences(found: Sequence[Difference]) -> str:
    """Return the first few differences on indented lines, to follow a colon."""
    lines = [*map(str, found[:_MAX_LISTED])]
    if len(found) > _MAX_LISTED:
        lines.append(f"and {len(found) - _MAX_LISTED} more")
    return "".join(f"\n  {line}" for line in lines)


def _term_names(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(v, dict) and "name" in v for v in value):
        return []
    names = [str(term["name"]) for term in value]
    # A group may repeat a name of the group that it extends.
    return [name + "'" * names[:index].count(name) for index, name in enumerate(names)]


def _is_equal(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return not any(any(differences(*pair)) for pair in zip(old, new, strict=True))
    if isinstance(old, float) and isinstance(new, float):
        # Another machine may round a computed value differently.
        return math.isclose(old, new, rel_tol=1e-6, abs_tol=1e-12) or str(old) == str(new)
    return old == new


def _abbreviate(value: Any) -> str:
    text = "absent" if value is ABSENT else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}…"


@dataclass(frozen=True)
class Signature:
    """What a checkpoint records of its run, in plain values. An empty one agrees with any run."""

    layout: dict[str, Any]
    """The `describe()` of the evaluation environment, without its tables."""
    settings: dict[str, Any]
    """The run's config, in the keys of the release that saved the checkpoint."""

    @classmethod
    def of(cls, run: Run, env: ArrayRLEnv) -> Self:
        return cls(layout_of(env.describe()), run.written_setup(TrainSetup).model_dump(mode="json"))

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any]) -> Self:
        return cls(**checkpoint["meaning"])

    def migrated_settings(self, task: TaskCfg) -> dict[str, Any]:
        """Return the settings in the current keys. Another task's section is not converted."""
        is_same_task = self.settings.get("task", {}).get("name") == task.name
        with located(_RECORDED_CONFIG):
            return migrate_config(self.settings, task.migrations if is_same_task else None)

    def check_config_to_resume(self, run: Run) -> None:
        """Refuse a `config.yaml` that differs in anything but `RESUMABLE_KEYS`."""
        found = [d for d in self._config_changes(run) if not is_resumable(d.key)]
        _refuse_config(run, found, continuing_advice(run, {}))

    def check_layout_to_resume(self, run: Run, env: ArrayRLEnv) -> None:
        """Refuse an environment whose layout differs at all."""
        try:
            _report_layout(self._layout_changes(env.describe()), strict=True)
        except UserError as error:
            raise UserError(f"{error} {continuing_advice(run, {})}") from None

    def check_policy(self, run: Run, env: ArrayRLEnv, group: str, strict: bool) -> None:
        """Refuse a run or an environment that does not suit a policy which observes `group`.

        Unless `strict`, a change outside the policy's interface gets only a notice, since it may
        be a deliberate test of robustness.
        """
        found = [d for d in self._config_changes(run) if d.path[0] == "task"]
        _refuse_config(run, found, "An evaluation takes others as KEY=VALUE.")
        found = self._policy_changes(env.describe(), group)
        if env.cases and not strict:  # a controller describes only its first case
            found = [d for d in found if d.path[0] != "actions" or len(d.path) <= 3]
        _report_layout(found, strict)

    def check_teacher(self, description: Mapping[str, Any], group: str) -> None:
        """Refuse an environment that changes the interface of a teacher which observes `group`."""
        _report_layout(self._policy_changes(description, group), strict=False)

    def notify_of_layout_changes(self, description: Mapping[str, Any]) -> None:
        """List every change and refuse none, for weights that will be trained further."""
        if found := self._layout_changes(description):
            notify(f"Unlike in the run that this starts from:{format_differences(found)}")

    def _policy_changes(self, description: Mapping[str, Any], group: str) -> list[Difference]:
        """Return the layout's changes, except those in other observation groups than `group`."""
        return [
            difference
            for difference in self._layout_changes(description)
            if difference.path[0] != "observations" or difference.path[1:2] in ((), (group,))
        ]

    def _config_changes(self, run: Run) -> list[Difference]:
        """Compare both configs through the current model, so that a new key has its default."""
        if not self.settings:
            return []
        new = run.setup(TrainSetup)
        if (name := self.settings["task"]["name"]) != new.task.name:
            return [Difference(("task", "name"), name, new.task.name)]
        recorded, own = self.migrated_settings(new.task), run.own_paths()
        with located(_RECORDED_CONFIG):
            old = validate(TrainSetup, new.task.name, recorded, own)
        return list(differences(old.model_dump(), new.model_dump()))

    def _layout_changes(self, description: Mapping[str, Any]) -> list[Difference]:
        """Return the layout's changes, without entries that a later release may have added.

        An added entry counts only if it is a term's own, as `actions.TERM.KEY` is.
        """
        found = differences(self.layout, layout_of(description))
        term_entry_depth = {"actions": 3, "observations": 4}
        return [
            d
            for d in found
            if d.old is not ABSENT
            or (len(d.path) == term_entry_depth.get(d.path[0]) and d.path[-1] != "params")
        ]


def continuing_advice(run: Run, changes: Mapping[str, Any]) -> str:
    """Return the command that starts a new run from this one's weights, with these `changes`."""
    keys = [f"{key}={json.dumps(changes[key], ensure_ascii=False)}" for key in changes]
    source, config = run.chosen or run.folder, run.folder / "config.yaml"
    command = ["unilab-train", "--init-from", str(source), "--config", str(config), *keys]
    return (
        "If the observations, actions and networks keep their sizes, a new run can go on from "
        f"these weights:\n  {shlex.join(command)}"
    )


def is_resumable(key: str) -> bool:
    return any(fnmatch(key, pattern) for pattern in RESUMABLE_KEYS)


def _is_policy_interface(path: Sequence[str]) -> bool:
    """Return whether a layout entry decides what the policy's inputs or outputs stand for."""
    if path[0] == "observations":
        return not {"delay", "params"} & set(path[3:4])
    if path[0] == "actions":
        # Entries nested deeper than the term's own belong to its controller.
        return len(path) <= 3 and tuple(path[2:]) != ("delay",)
    return path[0] in ("control_hz", "joints")


def _report_layout(found: Sequence[Difference], strict: bool) -> None:
    changed = [difference for difference in found if difference.old is not ABSENT]
    if refused := [d for d in changed if strict or _is_policy_interface(d.path)]:
        raise UserError(
            "The checkpoint's weights were learned in another layout:"
            f"{format_differences(refused)}\nRestore the task's code and keys, or train again."
        )
    if found:
        notify(f"Unlike in training:{format_differences(found)}")


def _refuse_config(run: Run, found: Sequence[Difference], advice: str) -> None:
    if found:
        raise UserError(
            f"{run.folder / 'config.yaml'} is not the config that the checkpoint was trained "
            f"with:{format_differences(found)}\n"
            f"Restore these values. {advice}"
        )


def layout_of(description: Mapping[str, Any]) -> dict[str, Any]:
    """Return an environment's `describe()` in plain values, without its tables."""
    layout = _to_plain(description)
    if isinstance(terms := layout.get("actions"), list):
        # An action term of size zero may exist in one mode only.
        layout["actions"] = [t for t in terms if not isinstance(t, dict) or t.get("size") != 0]
    return layout


def _to_plain(value: Any) -> Any:
    """Convert to plain values. Tables become None, since they follow from checked files."""
    if isinstance(value, Mapping):
        return {str(key): _to_plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_plain, value))
    if isinstance(value, str):
        return str(_RUN_FOLDER_PREFIX.sub("", value, count=1))
    if hasattr(value, "ndim"):
        return _to_plain(value.tolist()) if value.ndim < 2 else None
    return value if type(value) in (bool, int, float) else None
