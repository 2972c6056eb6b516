"""Which of a run's checkpoints is playing, and which is to play next."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from unilab_core import ArrayRLEnv, ManagerBasedEnv, UserError
from unilab_core.contracts.playing import LoadedCheckpoint
from unilab_core.hookspecs import RecurrentPolicy
from unilab_core.runs import Run


class Checkpoints:
    """A run's `CheckpointPolicy`. It changes only when told, so an episode is one checkpoint's."""

    def __init__(self, run: Run, env: ArrayRLEnv | ManagerBasedEnv, following: bool) -> None:
        self._run, self._env, self.following = run, env, following
        self.current: LoadedCheckpoint | None = None
        """None while a training that is being followed has saved nothing."""
        self.upcoming: LoadedCheckpoint | None = None
        self.problem = ""
        """Why the last one asked for did not load. Training may prune a checkpoint at any time."""
        self._refused: Path | None = None
        if run.chosen or run.checkpoints():
            self.upcoming = self._load(run.checkpoint)
            self.hand_over()
        elif not following:
            raise UserError(
                f"The run {run.folder} has no checkpoint yet. "
                "With viser.follow_training=true the viewer waits for one."
            )

    def __call__(self, obs: Mapping[str, Tensor]) -> Tensor:
        assert self.current is not None
        return self.current.policy(obs)

    def forget(self, worlds: Tensor | None = None) -> None:
        if self.current and isinstance(self.current.policy, RecurrentPolicy):
            self.current.policy.forget(worlds)

    def paths(self) -> dict[str, Path]:
        """By name, oldest first, and with those that are loaded even if their files have gone."""
        loaded = [each.path for each in (self.current, self.upcoming) if each]
        return dict(sorted((path.name, path) for path in (*loaded, *self._run.checkpoints())))

    def follow(self, following: bool) -> None:
        self.following, self.upcoming, self._refused, self.problem = following, None, None, ""

    def choose(self, name: str) -> None:
        path = self.paths().get(name)
        self.follow(False)
        if path:
            self._prepare(path)
        else:
            self.problem = f"{name} is no longer there."

    def poll(self) -> None:
        saved = self._run.checkpoints() if self.following or not self.current else []
        if saved and saved[-1] != self._refused:
            self._prepare(saved[-1])

    def hand_over(self) -> None:
        """Put the upcoming checkpoint in charge, with the curricula as far on as it had come."""
        if self.upcoming:
            self.current, self.upcoming = self.upcoming, None
            if isinstance(self._env, ArrayRLEnv):
                steps = re.search(r"step_(\d+)", self.current.path.name)
                self._env.update_curriculum(int(steps[1]) if steps else 0)

    def _prepare(self, path: Path) -> None:
        if not any(each and each.path.name == path.name for each in (self.current, self.upcoming)):
            try:
                self.upcoming, self.problem = self._load(path), ""
            except UserError as error:
                self._refused, self.problem = path, str(error)

    def _load(self, path: Path) -> LoadedCheckpoint:
        return LoadedCheckpoint(path, replace(self._run, chosen=path).load_policy(self._env))
