"""What a training run saves in its folder, and restores from it."""

import json
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from unilab_core import UserError
from unilab_core.folders import Folder
from unilab_core.runs import CHECKPOINTS, Run
from unilab_rl.meaning import Meaning
from unilab_rl.training.checkpoints import read_archive, write_archive
from unilab_rl.training.keeper import Keeper, Table
from unilab_rl.training.trainer import Trainer

SUMMARY, SUMMARY_VERSION = "summary.json", 1


@dataclass
class History:
    """What a run knows of itself beyond the trainer's state."""

    wall_seconds: float = 0.0
    evaluations: list[dict[str, float]] = field(default_factory=list)
    """Scores, each with its `environment_steps` and `wall_seconds`."""


class RunStore:
    def __init__(self, run: Run, trainer: Trainer, keep: int, keeper: Keeper | None = None) -> None:
        self._keeper = keeper
        self._run, self._trainer, self._keep = run, trainer, keep
        self._files, self._replay_name = Folder(run.folder), f"replay_{trainer.ranks.index}.pt"
        self.checkpoint_id = ""
        self.history = History()

    def restore(self, checkpoint: dict[str, Any]) -> bool:
        """Load a checkpoint, and say whether its replay was found too."""
        try:
            self._trainer.load_state_dict(checkpoint)
            self.history = History(**checkpoint["history"])
            if self._keeper and checkpoint.get("kept"):
                self._keeper.load_state_dict(checkpoint["kept"])
        except (RuntimeError, KeyError) as error:
            cause = " ".join(str(error).splitlines()[:2])
            raise UserError(
                f"The checkpoint does not fit the run's config and task as they now are: {cause}"
            ) from error
        try:
            saved = read_archive(self._files.path(Path(CHECKPOINTS, self._replay_name)), mmap=True)
        except UserError:
            saved = {}
        # The ranks must begin updating together, so all of them load or none does.
        found = all(self._trainer.ranks.gather(saved.get("checkpoint_id") == checkpoint["id"]))
        if found:
            self._trainer.memory.replay.load_state_dict(saved["replay"])
        return found

    def set_aside_later_checkpoints(self) -> None:
        """A run resumed from an earlier point keeps, but no longer counts, what came after it."""
        now = self._run.checkpoint_path(self._trainer.clocks.environment_steps)
        for path in self._run.checkpoints():
            if path > now:
                self._files.set_aside(Path(CHECKPOINTS, path.name))

    def remove_drafts(self) -> None:
        for within in (".", CHECKPOINTS):
            self._files.remove_drafts(within)

    def save_checkpoint(self, meaning: Meaning) -> None:
        trainer, self.checkpoint_id = self._trainer, uuid.uuid4().hex
        trainer.require_finite()
        contents = {**trainer.state_dict(), "id": self.checkpoint_id}
        contents["kept"] = self._keeper.state_dict() if self._keeper else None
        contents |= {"history": asdict(self.history), "meaning": asdict(meaning)}
        path = self._run.checkpoint_path(trainer.clocks.environment_steps)
        write_archive(self._files, path.name, contents)
        replays = [f"replay_{rank}.pt" for rank in range(trainer.ranks.count)]
        for stale in (*(old.name for old in self._run.checkpoints()[: -self._keep]), *replays):
            self._files.remove(Path(CHECKPOINTS, stale))

    def save_replay(self, checkpoint_id: str) -> None:
        """It belongs to the checkpoint just saved, and to no other."""
        self._trainer.ranks.announce("save_replay", checkpoint_id)
        replay = self._trainer.memory.replay.state_dict()
        contents = {"checkpoint_id": checkpoint_id, "replay": replay}
        write_archive(self._files, self._replay_name, contents)

    def write_summary(self, stopped_by: str | None, table: Table | None = None) -> dict[str, Any]:
        """`stopped_by` is None while the run is under way."""
        clocks = self._trainer.clocks
        scores = {entry["environment_steps"]: entry for entry in self.history.evaluations}
        summary = {
            "version": SUMMARY_VERSION,
            **asdict(clocks),
            "stopped_by": stopped_by,
            "untrained": scores.get(0),
            "trained": scores.get(clocks.environment_steps),
            **asdict(self.history),
        }
        if self._keeper:
            summary |= {"kept_at": self._keeper.kept_at, "table": table}
        with self._files.write(SUMMARY) as stream:
            stream.write(json.dumps(summary, indent=2).encode())
        return summary
