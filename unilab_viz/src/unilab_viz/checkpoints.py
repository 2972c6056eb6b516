"""Which of a run's checkpoints is playing."""

from dataclasses import replace

from unilab_core import UserError
from unilab_core.runs import Run
from unilab_viz.player import Player


class Checkpoints:
    def __init__(self, run: Run, player: Player) -> None:
        self._run, self._player = run, player
        self.current = run.checkpoint.name
        self.problem = ""
        """Why the last switch failed. Training may prune a checkpoint at any moment."""

    def names(self) -> list[str]:
        """Oldest first, and with the current one even if its file has gone."""
        return sorted({self.current, *(path.name for path in self._run.checkpoints())})

    def switch(self, name: str) -> None:
        if name != self.current and name in self.names():
            try:
                chosen = replace(self._run, chosen=self._run.folder / "checkpoints" / name)
                self._player.policy, self.current, self.problem = chosen.load_policy(), name, ""
            except UserError as error:
                self.problem = str(error)
