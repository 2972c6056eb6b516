"""What a training run saves in its folder."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.runs import Run
from unilab_rl.contracts import Clocks, Saved
from unilab_rl.machine.ranks import TorchRanks
from unilab_rl.runs.checkpoints import read_archive, write_archive

SUMMARY, SUMMARY_VERSION = "summary.json", 1


@dataclass
class History:
    """What a run knows of itself beyond what it has learned."""

    wall_seconds: float = 0.0
    evaluations: list[dict[str, float]] = field(default_factory=list)
    """Scores, each with its `environment_steps` and `wall_seconds`."""

    def scores_at(self, environment_steps: int) -> dict[str, float] | None:
        by_step = {entry["environment_steps"]: entry for entry in self.evaluations}
        return by_step.get(environment_steps)


class RunStore:
    """All the ranks save and restore their replays together. The rest is for the first alone."""

    def __init__(self, run: Run, ranks: TorchRanks, keep_checkpoints: int) -> None:
        self._run, self._files, self._ranks, self._keep = run, run.files, ranks, keep_checkpoints
        self._checkpoint_id = ""

    def continue_from(self, environment_steps: int) -> None:
        """Set later checkpoints aside, and clear what a kill left half written."""
        now = self._run.checkpoint_path(environment_steps)
        for path in self._run.checkpoints():
            if path > now:
                self._files.set_aside(Path(Run.CHECKPOINTS, path.name))
        for within in (".", Run.CHECKPOINTS):
            self._files.remove_drafts(within)

    def save_checkpoint(self, contents: Mapping[str, Any], environment_steps: int) -> None:
        self._checkpoint_id = uuid.uuid4().hex
        path = self._run.checkpoint_path(environment_steps)
        write_archive(self._files, path.name, {**contents, "id": self._checkpoint_id})
        too_old = [old.name for old in self._run.checkpoints()[: -self._keep]]
        for stale in (*too_old, *map(_replay_name, range(self._ranks.count))):
            self._files.remove(Path(Run.CHECKPOINTS, stale))

    def save_replay(self, replay: Saved) -> None:
        """It belongs to the checkpoint just saved, and to no other."""
        checkpoint_id = self._ranks.from_first(self._checkpoint_id)
        contents = {"checkpoint_id": checkpoint_id, "replay": replay.state_dict()}
        write_archive(self._files, _replay_name(self._ranks.index), contents)

    def restore_replay(self, replay: Saved, checkpoint_id: str) -> bool:
        """Returns whether that checkpoint's was found."""
        name = Path(Run.CHECKPOINTS, _replay_name(self._ranks.index))
        try:
            saved = read_archive(self._files.path(name), mmap=True)
        except UserError:
            saved = {}
        # The ranks must begin updating together, so all of them load or none does.
        found = all(self._ranks.gather(saved.get("checkpoint_id") == checkpoint_id))
        if found:
            replay.load_state_dict(saved["replay"])
        return found

    def write_summary(
        self, clocks: Clocks, history: History, stopped_by: str | None, more: Mapping[str, Any]
    ) -> dict[str, Any]:
        """`stopped_by` is None while the run is under way."""
        summary = {
            "version": SUMMARY_VERSION,
            **asdict(clocks),
            "stopped_by": stopped_by,
            "untrained": history.scores_at(0),
            "trained": history.scores_at(clocks.environment_steps),
            **asdict(history),
            **more,
        }
        with self._files.write(SUMMARY) as stream:
            stream.write(json.dumps(summary, indent=2).encode())
        return summary


def _replay_name(rank: int) -> str:
    return f"replay_{rank}.pt"
