"""The viewer in a real browser."""

import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from support import close, command, refusal, wait_for
from unilab_core import make
from unilab_core.runs import Run
from unilab_rl import resume, train
from unilab_viz import cli
from unilab_viz.checkpoints import Checkpoints
from unilab_viz.config import ViserCfg
from unilab_viz.model_view import ModelView
from unilab_viz.player import Player
from unilab_viz.viewer import Viewer

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
PATIENCE_MS = 120_000
MODEL = """
<mujoco><worldbody><body><joint name="&lt;img src=x id=injected&gt;" type="slide" range="-1 1"/>
<geom size=".1"/></body></worldbody></mujoco>"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no `chromium` on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--enable-unsafe-swiftshader"]
        )


@contextmanager
def page_of(browser, server, loop, stop):
    """Without a GPU the browser draws on the CPU, so it gets few pixels, no shadows and time."""
    server.scene.configure_default_lights(cast_shadow=False)
    thread = threading.Thread(target=loop)
    thread.start()
    try:
        with closing(browser.new_page(viewport={"width": 560, "height": 1000})) as page:
            page.set_default_timeout(PATIENCE_MS)
            page.goto(f"http://127.0.0.1:{server.get_port()}/?fixedDpr=0.1")
            yield page
    finally:
        stop()
        thread.join()


@contextmanager
def watching(browser, env, run=None, **cfg):
    cfg = ViserCfg(port=0, **cfg)
    player = Player(env, run and Checkpoints(run, env, cfg.follow_training), cfg.pause_on_done)
    with (
        closing(Viewer(player, cfg)) as viewer,
        page_of(
            browser, viewer.server, viewer.run, lambda: setattr(viewer, "running", False)
        ) as page,
    ):
        yield player, page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def control(page, label):
    return page.get_by_label(label, exact=True)


def type_into(page, label, value):
    box = (
        page.get_by_text(label, exact=True)
        .locator("xpath=following::input[not(@type='hidden')]")
        .first
    )
    box.fill(str(value))


@pytest.mark.parametrize(
    ("auto_reset", "task", "ending"),
    [
        (False, {"end_frame": 6}, "Finished: reference_ended"),
        (True, {"start_frame": 20, "grip": 0, "plan": False}, "Failed: object_"),
    ],
)
def test_pause_on_done_holds_the_terminal_state(browser, auto_reset, task, ending):
    settings = {"num_envs": 1, "mode": "play", "threads": 1}
    twin = make("chord_bimanual", {"env": {**settings, "auto_reset": False}, "task": task})
    twin.reset()
    while not twin.step(torch.zeros(1, 56)).done:
        pass
    env = make("chord_bimanual", {"env": {**settings, "auto_reset": auto_reset}, "task": task})
    with watching(browser, env, pause_on_done=True) as (player, page):
        expect(page.get_by_text(ending)).to_be_visible()
        control(page, "Contact forces").check()
        expect(page.get_by_text("wrench_support")).to_be_visible()
        time.sleep(0.5)
        assert torch.equal(env.scene.state.qpos, twin.scene.state.qpos)
        close(player.latest.physics["qpos"], twin.scene.state.qpos, 0)
        terminal = player.latest
        type_into(page, "Episode step", 2)
        expect(page.get_by_text("Step 2, 0.10 s")).to_be_visible()
        assert player.latest is terminal
        press(page, "Reset")
        wait_for(lambda: player.latest is not terminal)
        expect(page.get_by_text(ending)).to_be_visible()


def test_pause_step_reset_and_the_choice_of_world(browser):
    with watching(browser, make("cartpole", {"env.num_envs": 3})) as (player, page):
        press(page, "Pause")
        expect(page.get_by_text("Paused")).to_be_visible()
        press(page, "Reset")
        expect(page.get_by_text("Step 0,")).to_be_visible()
        press(page, "Step")
        expect(page.get_by_text("Step 1,")).to_be_visible()
        assert player.env.episode_steps.tolist() == [1, 1, 1]
        type_into(page, "World", 2)
        control(page, "All worlds").check()
        press(page, "Play")
        wait_for(lambda: player.world == 2 and player.env.episode_steps[0] > 3)


def test_checkpoints_can_be_followed_and_chosen(browser):
    short = {"train.total_steps": 64, "train.checkpoint_every": 32, "eval.episodes": 1}
    train("cartpole", short, run_dir="run")
    env = make("cartpole", {"env.num_envs": 1})
    with watching(browser, env, Run.open("run"), follow_training=True) as (player, page):
        first = player.checkpoints.current.policy
        resume("run", {"train.total_steps": 96})
        expect(control(page, "Checkpoint").first).to_have_value(re.compile(r"096\.pt"))
        newest = player.checkpoints.current.policy
        control(page, "Checkpoint").first.click()
        page.get_by_role("option", name="032.pt").click()
        wait_for(lambda: player.checkpoints.current.policy not in (first, newest))
        expect(control(page, "Follow training")).not_to_be_checked()


def test_a_slider_poses_a_model_whose_names_stay_text(browser):
    Path("model.xml").write_text(MODEL)
    view = ModelView(Path("model.xml"), ViserCfg(port=0))
    window = view.app.renderer
    with page_of(
        browser, window.server, view.run, lambda: setattr(window, "is_closed", True)
    ) as page:
        type_into(page, "<img src=x id=injected>", 0.5)
        wait_for(lambda: view.app.backend.state.qpos[0, 0] == 0.5)
        assert page.locator("#injected").count() == 0
        press(page, "Quit")
        wait_for(lambda: window.is_closed)


@contextmanager
def serving(*arguments):
    with subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("Open "))
            yield process, int(re.search(r"http://127\.0\.0\.1:(\d+)", line)[1])
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()


def test_it_prints_the_port_bound_and_ctrl_c_frees_it():
    Path("model.xml").write_text(MODEL)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        asked = taken.getsockname()[1]
        with serving("unilab-view", "model.xml", f"viser.port={asked}") as (process, port):
            listening = [
                c.laddr
                for c in psutil.Process(process.pid).net_connections()
                if c.status == "LISTEN"
            ]
            assert listening == [("127.0.0.1", port)] != [("127.0.0.1", asked)]
    with serving("unilab-view", "--task", "cartpole_collect", f"viser.port={port}") as (_, again):
        assert again == port


def test_mistakes_are_named(capsys):
    assert "no model at" in refusal(cli.view, capsys, "absent.xml")
    assert "viser.pause_on_done" in refusal(
        cli.play, capsys, "--task", "cartpole", "--policy", "zero", "viser.pause=1"
    )
