"""Plays a task in whichever renderer the config names."""

import time
from contextlib import closing
from typing import Any

from unilab_core import plugins
from unilab_core.contracts.playing import InteractiveRenderer, Playback
from unilab_core.runs import Run
from unilab_core.sim import RenderCfg, Renderer, Scene
from unilab_core.tasks import build
from unilab_viz.checkpoints import Checkpoints
from unilab_viz.config import PlaySetup
from unilab_viz.geometry import RADII_BETWEEN_WORLDS, body_poses, moving_bounds
from unilab_viz.pace import Pace
from unilab_viz.player import SECONDS_BETWEEN_POLLS, Player, scene_of

_SECONDS_BETWEEN_FRAMES = 1 / 30
"""While nothing moves, or the steps are late."""


def play(setup: PlaySetup[Any], run: Run | None) -> None:
    """Until the renderer closes. With no `run`, the action is zero."""
    cfg = setup.viser
    open_renderer = plugins.resolve("unilab_renderers", cfg.renderer)
    window = RenderCfg(renderer=cfg.renderer, host=cfg.host, port=cfg.port)
    with build(setup) as env:
        scene = scene_of(env)
        policy = Checkpoints(run, env, cfg.follow_training) if run else None
        if policy and policy.current is None:
            print("Waiting for the run's first checkpoint.", flush=True)
        with closing(open_renderer(scene, window, _spacing(scene))) as renderer:
            if isinstance(renderer, InteractiveRenderer):
                renderer.take_over(Playback(env, policy, cfg.pause_on_done, cfg.grid))
            else:
                _play_in_real_time(Player(env, policy, cfg.pause_on_done), renderer)


def _spacing(scene: Scene) -> float:
    """Metres between worlds."""
    _, radius = moving_bounds(scene.model, body_poses(scene)[0, :, :3])
    return RADII_BETWEEN_WORLDS * radius


def _play_in_real_time(player: Player, renderer: Renderer) -> None:
    """A slow renderer loses frames, not speed. A still scene is rendered too, for its events."""
    pace = Pace(player.env.step_dt)
    next_frame = next_poll = next_step = time.monotonic()
    while not renderer.is_closed:
        now = time.monotonic()
        if now < next_step or now >= next_frame:
            renderer.render()
            next_frame = time.monotonic() + _SECONDS_BETWEEN_FRAMES
            if renderer.is_closed:
                return
        time.sleep(max(next_step - time.monotonic(), 0))
        now = time.monotonic()
        if now >= next_poll:
            player.poll_checkpoints()
            next_poll = now + SECONDS_BETWEEN_POLLS
        if player.playing:
            pace.tick(now)
            player.step()
            next_step = pace.due
        else:
            pace.rest()
            next_step = now + _SECONDS_BETWEEN_FRAMES
