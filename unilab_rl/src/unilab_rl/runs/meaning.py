"""What a checkpoint's weights depend on, and whether a run still provides it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, Self

from unilab_core import ArrayRLEnv, TaskCfg, UserError
from unilab_core.config import migrate_config
from unilab_core.errors import located, notify
from unilab_core.runs import Run
from unilab_core.tasks import validate
from unilab_rl.config import TrainSetup
from unilab_rl.runs.differences import ABSENT, Difference, differences, listed

RESUMABLE = (
    "train.total_steps",
    "train.max_minutes",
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
    "eval.*",
)
"""The keys that leave the meaning of the saved weights, replay and clocks as it is."""

_RECORDED = "The config that the checkpoint was trained with"
_UP_TO_THE_RUN = re.compile(rf"^.*[/\\](?={Run.TASK_FILES}\b)")


@dataclass(frozen=True)
class Meaning:
    """Plain values, as a checkpoint keeps them."""

    layout: dict[str, Any]
    """The `describe()` of the evaluation's environment, without its tables."""
    settings: dict[str, Any]
    """The run's config, in the keys of the release that saved the checkpoint."""

    @classmethod
    def of(cls, run: Run, env: ArrayRLEnv) -> Self:
        return cls(layout_of(env.describe()), run.written_setup(TrainSetup).model_dump(mode="json"))

    @classmethod
    def in_checkpoint(cls, checkpoint: Mapping[str, Any]) -> Self:
        """One that recorded nothing agrees with everything."""
        return cls(**checkpoint.get("meaning", {"layout": {}, "settings": {}}))

    def settings_for(self, task: TaskCfg) -> dict[str, Any]:
        """The settings in today's keys. Those of another task than this are left out."""
        is_the_same = self.settings.get("task", {}).get("name") == task.name
        with located(_RECORDED):
            return migrate_config(self.settings, task.migrations if is_the_same else None)

    def require_settings_to_resume(self, run: Run) -> None:
        _refuse_settings(run, [d for d in self._changed_settings(run) if is_fixed(d.key)])

    def require_layout_to_resume(self, env: ArrayRLEnv) -> None:
        _judge_layout(self._changed_layout(env.describe()), exactly=True)

    def require_to_act(self, run: Run, env: ArrayRLEnv, group: str, exactly: bool) -> None:
        """Unless `exactly`, a change around the policy only gets a notice: it may be a test."""
        _refuse_settings(run, [d for d in self._changed_settings(run) if d.path[0] == "task"])
        found = self._changed_for_a_policy(env.describe(), group)
        if env.cases and not exactly:  # a controller's own tables are those of its first case
            found = [d for d in found if d.path[0] != "actions" or len(d.path) <= 3]
        _judge_layout(found, exactly)

    def require_layout_to_act(self, description: Mapping[str, Any], group: str) -> None:
        """For a policy that reads the observation group `group`."""
        _judge_layout(self._changed_for_a_policy(description, group), exactly=False)

    def tell_of_layout(self, description: Mapping[str, Any]) -> None:
        """For weights that go on learning, to which any change may be meant."""
        if found := self._changed_layout(description):
            notify(f"Unlike in the run that this starts from:{listed(found)}")

    def _changed_for_a_policy(self, description: Mapping[str, Any], group: str) -> list[Difference]:
        return [
            difference
            for difference in self._changed_layout(description)
            if difference.path[0] != "observations" or difference.path[1:2] in ((), (group,))
        ]

    def _changed_settings(self, run: Run) -> list[Difference]:
        """Both are read by today's models, so that a key added since has its default in both."""
        if not self.settings:
            return []
        now = run.setup(TrainSetup)
        if (name := self.settings["task"]["name"]) != now.task.name:
            return [Difference(("task", "name"), name, now.task.name)]
        recorded, own = self.settings_for(now.task), run.own_paths()
        with located(_RECORDED):
            then = validate(TrainSetup, now.task.name, recorded, own)
        return list(differences(then.model_dump(), now.model_dump()))

    def _changed_layout(self, description: Mapping[str, Any]) -> list[Difference]:
        """A later release may describe more, so only what a term has gained is worth a word."""
        found = differences(self.layout, layout_of(description)) if self.layout else ()
        in_a_term = {"actions": 3, "observations": 4}
        return [
            d
            for d in found
            if d.then is not ABSENT
            or (len(d.path) == in_a_term.get(d.path[0]) and d.path[-1] != "params")
        ]


def is_fixed(key: str) -> bool:
    return not any(fnmatch(key, free) for free in RESUMABLE)


def _is_interface(path: Sequence[str]) -> bool:
    """Whether it decides what a number that the policy reads or writes stands for."""
    if path[0] == "observations":
        return not {"delay", "params"} & set(path[3:4])
    if path[0] == "actions":
        # What a term nests deeper is its controller's own.
        return len(path) <= 3 and tuple(path[2:]) != ("delay",)
    return path[0] in ("control_hz", "joints")


def _judge_layout(found: Sequence[Difference], exactly: bool) -> None:
    changed = [difference for difference in found if difference.then is not ABSENT]
    if refused := [d for d in changed if exactly or _is_interface(d.path)]:
        raise UserError(
            f"The checkpoint's weights were learned in another layout:{listed(refused)}\n"
            "Restore the task's code and keys, or train again."
        )
    if found:
        notify(f"Unlike in training:{listed(found)}")


def _refuse_settings(run: Run, found: Sequence[Difference]) -> None:
    if found:
        raise UserError(
            f"{run.folder / 'config.yaml'} is not the config that the checkpoint was trained "
            f"with:{listed(found)}\nRestore these values. An evaluation takes others as KEY=VALUE."
        )


def layout_of(description: Mapping[str, Any]) -> dict[str, Any]:
    """An environment's `describe()` in plain values, without its tables."""
    layout = _plain(description)
    if isinstance(terms := layout.get("actions"), list):
        # A term that takes no values may exist in one mode only.
        layout["actions"] = [t for t in terms if not isinstance(t, dict) or t.get("size") != 0]
    return layout


def _plain(value: Any) -> Any:
    """Tables become None: they follow from the task's files and keys, which are checked."""
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str):
        return str(_UP_TO_THE_RUN.sub("", value, count=1))
    if hasattr(value, "ndim"):
        return _plain(value.tolist()) if value.ndim < 2 else None
    return value if type(value) in (bool, int, float) else None
