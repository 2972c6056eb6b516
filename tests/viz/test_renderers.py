"""A third-party renderer, reached through the hook that the built-in one uses."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from support import close, refusal
from unilab_core import Setup, hookimpl, plugins, tasks
from unilab_core.contracts.playing import CheckpointPolicy
from unilab_core.runs import Run
from unilab_core.sim import RenderCfg
from unilab_viz import cli, playing
from unilab_viz.viewer import Viewer
from viz.races import distance, race

RUN, MINE = Run(Path("run")), "viser.renderer=mine"
STEP_DT = 0.02


class Clock:
    """A stand-in for `time` that advances only in `sleep`."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class Plain:
    """A minimal `Renderer` that records the time and the first gantry's position at each frame."""

    frames, seconds_per_frame = 7, 0.0

    def __init__(self, scene, config, spacing):
        self.scene, self.config, self.spacing = scene, config, spacing
        self.times, self.places, self.closings = [], [], 0

    @property
    def is_closed(self):
        return len(self.times) >= self.frames

    def render(self):
        self.times.append(playing.time.monotonic())
        self.places.append(float(self.scene["gantry"].joints("x").pos[0, 0]))
        playing.time.sleep(self.seconds_per_frame)

    def close(self):
        self.closings += 1


@pytest.fixture(autouse=True)
def _a_run_that_pushes_a_gantry(monkeypatch):
    """A checkpoint holds its constant action, and the task is a race."""

    def load_policy(run, env=None):
        push = float(run.checkpoint.read_text())
        return lambda obs: torch.tensor([[push, 0]] * 3)

    monkeypatch.setattr(Run, "load_policy", load_policy)
    monkeypatch.setattr(playing, "build", lambda setup: race())
    monkeypatch.setattr(playing, "time", Clock())
    Run.create(RUN.folder, tasks.configure(Setup, "cartpole"))
    RUN.checkpoint_path(100).write_text("1")


def shown_in(renderer, *arguments, command=cli.play):
    """Run the command, and return the instances of `renderer` that it opened."""
    opened = []

    def factory(*given):
        opened.append(renderer(*given))
        return opened[-1]

    offer = SimpleNamespace(unilab_renderers=hookimpl(lambda: {"mine": factory}))
    with plugins.registered(offer):
        command(list(arguments))
    return opened


def test_a_plain_renderer_sees_the_policy_in_real_time_until_it_closes():
    (window,) = shown_in(Plain, "run", MINE, "viser.port=9")
    close(window.places, [distance(0, step) for step in (0, 1, 2, 3, 4, 0, 1)])
    close(window.times[1:], [STEP_DT * frame for frame in range(6)])
    assert (window.config, window.closings) == (RenderCfg(renderer="mine", port=9), 1)
    assert window.spacing > 0


def test_a_slow_renderer_skips_frames_and_keeps_time(monkeypatch):
    class Slow(Plain):
        frames, seconds_per_frame = 21, 3 * STEP_DT

    env = race({"terminations": {}})
    steps, step = [], env.step
    monkeypatch.setattr(env, "step", lambda action: steps.append(1) or step(action))
    monkeypatch.setattr(playing, "build", lambda setup: env)
    (window,) = shown_in(Slow, "run", MINE)
    assert window.times[-1] == pytest.approx(20 * 3 * STEP_DT)
    assert len(steps) == pytest.approx(20 * 3, abs=3)


def test_a_paused_scene_is_still_rendered():
    (window,) = shown_in(Plain, "run", MINE, "viser.pause_on_done=true")
    close(window.places, [distance(0, step) for step in (0, 1, 2, 3, 4, 4, 4)])


def test_a_plain_renderer_waits_for_a_followed_runs_first_checkpoint():
    class Patient(Plain):
        frames = 60

        def render(self):
            super().render()
            if len(self.times) == 3:
                RUN.checkpoint_path(200).write_text("0.5")

    RUN.checkpoint_path(100).unlink()
    (window,) = shown_in(Patient, "run", MINE, "viser.follow_training=true")
    assert window.places[:3] == [0, 0, 0]
    close(next(filter(None, window.places)), distance(1, 1))


def test_viewing_a_task_takes_a_renderer_from_the_users_file():
    Path("mine.yaml").write_text("viser: {renderer: mine}")
    (window,) = shown_in(Plain, "--task", "cartpole", "--config", "mine.yaml", command=cli.view)
    assert window.places == [0] * 7


def test_an_interactive_renderer_runs_the_playing_and_chooses_checkpoints():
    class Interactive(Plain):
        def take_over(self, playback):
            assert isinstance(playback.policy, CheckpointPolicy)
            assert (playback.grid, playback.pause_on_done) == (True, False)
            for name in playback.policy.paths():
                playback.policy.choose(name)
                playback.policy.hand_over()
                playback.env.step(playback.policy(playback.env.reset().obs))
                self.render()

    RUN.checkpoint_path(200).write_text("0.5")
    (window,) = shown_in(Interactive, "run", MINE, "viser.grid=true")
    close(window.places, [distance(0, 1), distance(1, 1)])
    assert window.closings == 1


def test_a_stored_run_does_not_choose_the_renderer(monkeypatch, capsys):
    with Path("run/config.yaml").open("a") as config:
        config.write("viser: {renderer: mine}\n")
    viewers = []
    monkeypatch.setattr(Viewer, "run", lambda viewer: viewers.append(viewer))
    assert shown_in(Plain, "run", "viser.port=0") == []
    assert viewers[0].player.checkpoints.current.path.name == "step_000000000100.pt"
    assert "is not used" in capsys.readouterr().out


def test_a_renderer_that_cannot_be_used_is_named(capsys):
    assert "Did you mean 'viser'" in refusal(cli.play, capsys, "run", "viser.renderer=visor")
    assert "need the viser renderer" in refusal(cli.view, capsys, "model.xml", MINE)


def test_a_missing_model_and_a_misspelt_key_are_named(capsys):
    assert "no model at" in refusal(cli.view, capsys, "absent.xml")
    task = ["--task", "cartpole", "--policy", "zero"]
    assert "viser.pause_on_done" in refusal(cli.play, capsys, *task, "viser.pause=1")
