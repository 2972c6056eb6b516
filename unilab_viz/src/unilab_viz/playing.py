"""Plays a run's checkpoints, or the zero action, in the renderer that the config names."""

import re
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from unilab_core import ArrayRLEnv, ManagerBasedEnv, UserError, plugins
from unilab_core.contracts.playing import InteractiveRenderer, LoadedCheckpoint, Playback
from unilab_core.hookspecs import RecurrentPolicy
from unilab_core.runs import Run
from unilab_core.sim import RenderCfg, Renderer
from unilab_core.tasks import build
from unilab_viz.config import PlaySetup
from unilab_viz.geometry import ENV_SPACING_IN_RADII, body_poses, moving_bounds
from unilab_viz.player import CHECKPOINT_POLL_SECONDS, Player, RateLimiter, scene_of

_MAX_FRAME_SECONDS = 1 / 30
"""The time between renders while paused, or while the simulation is behind real time."""


def play(setup: PlaySetup[Any], run: Run | None) -> None:
    """Play until the renderer closes. Without a `run`, the action is zero."""
    cfg = setup.viser
    open_renderer = plugins.resolve("unilab_renderers", cfg.renderer)
    render_cfg = RenderCfg(renderer=cfg.renderer, host=cfg.host, port=cfg.port)
    with build(setup) as env:
        scene = scene_of(env)
        policy = Checkpoints(run, env, cfg.follow_training) if run else None
        if policy and policy.current is None:
            print("Waiting for the run's first checkpoint.", flush=True)
        _, radius = moving_bounds(scene.model, body_poses(scene)[0])
        with closing(open_renderer(scene, render_cfg, ENV_SPACING_IN_RADII * radius)) as renderer:
            if isinstance(renderer, InteractiveRenderer):
                renderer.take_over(Playback(env, policy, cfg.pause_on_done, cfg.grid))
            else:
                _play_in_real_time(Player(env, policy, cfg.pause_on_done), renderer)


def _play_in_real_time(player: Player, renderer: Renderer) -> None:
    """Drop frames if the renderer is slow. Render while paused too, so that it handles events."""
    rate = RateLimiter(player.env.step_dt)
    next_frame = next_poll = next_step = time.monotonic()
    while not renderer.is_closed:
        now = time.monotonic()
        if now < next_step or now >= next_frame:
            renderer.render()
            next_frame = time.monotonic() + _MAX_FRAME_SECONDS
            if renderer.is_closed:
                return
        time.sleep(max(next_step - time.monotonic(), 0))
        now = time.monotonic()
        if now >= next_poll:
            player.poll_checkpoints()
            next_poll = now + CHECKPOINT_POLL_SECONDS
        if player.playing:
            rate.tick(now)
            player.step()
            next_step = rate.next_step_time
        else:
            rate.reset()
            next_step = now + _MAX_FRAME_SECONDS


class Checkpoints:
    """A run's policy. `CheckpointPolicy`, the protocol that it implements, explains each member."""

    def __init__(self, run: Run, env: ArrayRLEnv | ManagerBasedEnv, following: bool) -> None:
        self._run, self._env, self.following = run, env, following
        self.current: LoadedCheckpoint | None = None
        self.upcoming: LoadedCheckpoint | None = None
        self.problem = ""
        self._failed_path: Path | None = None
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

    def forget(self, mask: Tensor | None = None) -> None:
        """Clear a recurrent policy's hidden state in the masked envs, or in all of them."""
        if self.current and isinstance(self.current.policy, RecurrentPolicy):
            self.current.policy.forget(mask)

    def paths(self) -> dict[str, Path]:
        paths = (*self._loaded_paths(), *self._run.checkpoints())
        return dict(sorted((path.name, path) for path in paths))

    def follow(self, following: bool) -> None:
        self.following, self.upcoming, self._failed_path, self.problem = following, None, None, ""

    def choose(self, name: str) -> None:
        path = self.paths().get(name)
        self.follow(False)
        if path:
            self._preload(path)
        else:
            self.problem = f"{name} is no longer there."

    def poll(self) -> None:
        saved = self._run.checkpoints() if self.following or not self.current else []
        if saved and saved[-1] != self._failed_path:
            self._preload(saved[-1])

    def hand_over(self) -> None:
        if self.upcoming:
            self.current, self.upcoming = self.upcoming, None
            if isinstance(self._env, ArrayRLEnv):
                steps = re.search(r"step_(\d+)", self.current.path.name)
                self._env.update_curriculum(int(steps[1]) if steps else 0)

    def _loaded_paths(self) -> list[Path]:
        return [checkpoint.path for checkpoint in (self.current, self.upcoming) if checkpoint]

    def _preload(self, path: Path) -> None:
        if all(loaded.name != path.name for loaded in self._loaded_paths()):
            try:
                self.upcoming, self.problem = self._load(path), ""
            except UserError as error:  # Training may prune a checkpoint at any time.
                self._failed_path, self.problem = path, str(error)

    def _load(self, path: Path) -> LoadedCheckpoint:
        return LoadedCheckpoint(path, replace(self._run, chosen=path).load_policy(self._env))
