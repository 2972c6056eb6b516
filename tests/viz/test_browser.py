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
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from core.scenes import config, started
from support import close, command, refusal, wait_for
from unilab_core import make
from unilab_core.managers import RewardTerm, TerminationTerm
from unilab_core.runs import Run
from unilab_rl import resume, train
from unilab_viz import cli
from unilab_viz.checkpoints import Checkpoints
from unilab_viz.config import ViserCfg
from unilab_viz.model_view import ModelView
from unilab_viz.player import Player
from unilab_viz.viewer import Viewer
from viz.races import gantry_x, race, staggered

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
PATIENCE_MS = 120_000
MODEL = """
<mujoco><worldbody><body><joint name="&lt;img src=x id=injected&gt;" type="slide" range="-1 1"/>
<geom size=".1"/></body></worldbody></mujoco>"""
ELBOW = """
<mujoco><option gravity="0 0 -10"/><worldbody><body>
  <joint name="elbow" type="slide" range="-3 -0.07"/><geom size=".1" mass=".1"/></body></worldbody>
<actuator><position joint="elbow" kp="10" kv="2"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no `chromium` on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--enable-unsafe-swiftshader"]
        )


@pytest.fixture
def panel_only(browser):
    """A browser whose pages skip the 3D view's drawing, which is most of a test's time."""

    def new_page(**options):
        page = browser.new_page(**options)
        page.add_init_script("""
            for (const call of ["Arrays", "Elements", "ArraysInstanced", "ElementsInstanced"])
                WebGL2RenderingContext.prototype["draw" + call] = () => {};""")
        return page

    return SimpleNamespace(new_page=new_page)


@contextmanager
def visiting(browser, url):
    with closing(browser.new_page(viewport={"width": 560, "height": 1000})) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.goto(url)
        yield page


@contextmanager
def page_of(browser, server, loop, stop):
    """Without a GPU the browser draws on the CPU, so it gets few pixels, no shadows and time."""
    server.scene.configure_default_lights(cast_shadow=False)
    thread = threading.Thread(target=loop)
    thread.start()
    try:
        with visiting(browser, f"http://127.0.0.1:{server.get_port()}/?fixedDpr=0.1") as page:
            yield page
    finally:
        stop()
        thread.join()


@contextmanager
def watching(browser, env, policy=None, **cfg):
    cfg = ViserCfg(port=0, **cfg)
    player = Player(env, policy, cfg.pause_on_done)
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


def box_of(page, label):
    return (
        page.get_by_text(label, exact=True)
        .locator("xpath=following::input[not(@type='hidden')]")
        .first
    )


def type_into(page, label, value):
    box_of(page, label).fill(str(value))


def first_plot(page):
    """Its curves by label, as the page holds them."""
    return page.evaluate("""() => {
        const {series, data} = Object.values(window.__viserTestpoints.uplots)[0].chart;
        return Object.fromEntries(series.map((line, index) => [line.label, [...data[index]]]));
    }""")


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


def test_two_pages_study_one_episode(panel_only):
    name = "<img src=x id=injected>"
    cfg = config(
        terminations={name: TerminationTerm(lambda runtime: gantry_x(runtime) > 0.015)},
        rewards={name: RewardTerm(lambda runtime: torch.full((3,), 100.0), weight=-0.002)},
    )
    env = started(cfg, auto_reset=False)
    with (
        watching(panel_only, env, policy=staggered, pause_on_done=True) as (player, page),
        visiting(panel_only, page.url) as other,
    ):
        for each in (page, other):
            expect(each.get_by_text(f"Failed: {name}")).to_be_visible()
        terminal = player.latest
        type_into(other, "Episode step", 2)
        expect(page.get_by_text("Step 2,")).to_be_visible()
        expect(box_of(page, "Episode step")).to_have_value("2")
        wait_for(lambda: first_plot(page)["past the shown step"] == [0, 0, 1, 1, 1])
        close(first_plot(page)["seconds"], [0.02, 0.04, 0.04, 0.06, 0.08])
        close(first_plot(page)[name], [0.02 * -0.002 * 100] * 5)
        assert page.locator("#injected").count() == 0

        press(page, "Play")
        expect(other.get_by_text(f"Failed: {name}")).to_be_visible()
        expect(box_of(other, "Episode step")).to_have_value("4")
        expect(other.get_by_role("button", name="Step", exact=True)).to_be_disabled()
        assert player.latest is terminal

        other.close()
        control(page, "Pause on done").uncheck()
        press(page, "Reset")
        expect(page.get_by_text("Step 0,")).to_be_visible()
        wait_for(lambda: np.isnan(first_plot(page)[name]).all())


def test_checkpoints_can_be_followed_and_chosen(browser):
    short = {"train.total_steps": 64, "train.checkpoint_every": 32, "eval.episodes": 1}
    train("cartpole", short, run_dir="run")
    env = make("cartpole", {"env.num_envs": 1})
    checkpoints = Checkpoints(Run.open("run"), env, following=True)
    with watching(browser, env, checkpoints) as (_, page):
        first = checkpoints.current.policy
        resume("run", {"train.total_steps": 96})
        expect(control(page, "Checkpoint").first).to_have_value(re.compile(r"096\.pt"))
        newest = checkpoints.current.policy
        control(page, "Checkpoint").first.click()
        page.get_by_role("option", name="032.pt").click()
        wait_for(lambda: checkpoints.current.policy not in (first, newest))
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


def test_a_negative_angle_can_be_typed_and_becomes_a_target_when_simulating(panel_only):
    Path("model.xml").write_text(ELBOW)
    view = ModelView(Path("model.xml"), ViserCfg(port=0))
    window, backend = view.app.renderer, view.app.backend
    with page_of(
        panel_only, window.server, view.run, lambda: setattr(window, "is_closed", True)
    ) as page:
        expect(box := box_of(page, "elbow")).to_have_value("-0.07")
        box.fill("-1")
        wait_for(lambda: backend.state.qpos[0, 0] == -1)
        box.clear()
        box.press_sequentially("-0")
        expect(page.get_by_text("now at -0.070")).to_be_visible()
        box.press_sequentially(".5")
        wait_for(lambda: backend.state.qpos[0, 0] == -0.5)
        expect(box).to_have_value("-0.5")

        control(page, "Simulate").check()
        box.fill("-2")
        # Gravity's 1 N pulls the 10 N/m servo 0.1 m past its target.
        expect(page.get_by_text("now at -2.100")).to_be_visible()
        expect(box).to_have_value("-2")
        control(page, "Simulate").uncheck()
        expect(box).to_have_value("-2.1")

        page.locator(".multi-slider-thumb").hover()
        page.mouse.down()
        page.mouse.move(0, 0, steps=2)
        page.mouse.up()
        expect(box).to_have_value("-3")
        assert backend.state.qpos[0, 0] == -3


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


def test_the_command_gives_the_full_viewer_even_with_discovery_off(browser, monkeypatch):
    monkeypatch.setenv("UNILAB_PLUGINS", "")
    with (
        serving("unilab-view", "--task", "cartpole", "viser.port=0") as (_, port),
        visiting(browser, f"http://127.0.0.1:{port}") as page,
    ):
        page.get_by_role("button", name="Pause", exact=True).click()
        expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
        expect(page.get_by_role("button", name="Quit")).to_have_count(0)


def test_mistakes_are_named(capsys):
    assert "no model at" in refusal(cli.view, capsys, "absent.xml")
    assert "viser.pause_on_done" in refusal(
        cli.play, capsys, "--task", "cartpole", "--policy", "zero", "viser.pause=1"
    )


LATE_REPORTS = """const send = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (data, ...rest) {
    if (data?.message?.type !== "ViewerCameraMessage") return send.call(this, data, ...rest);
    setTimeout(() => send.call(this, data, ...rest), 400);
    window.lateReports = (window.lateReports ?? 0) + 1;
};"""


def test_the_camera_stays_on_its_robot_though_the_page_reports_late(panel_only):
    def new_page(**options):
        page = panel_only.new_page(**options)
        page.add_init_script(LATE_REPORTS)
        return page

    env = make("legged_velocity", {"env.num_envs": 5, "task.terrain": "rough", "env.mode": "play"})
    cfg = ViserCfg(port=0)
    with closing(Viewer(player := Player(env, None, False), cfg)) as viewer:
        late, stop = SimpleNamespace(new_page=new_page), lambda: setattr(viewer, "running", False)
        with page_of(late, viewer.server, viewer.run, stop) as page:
            control(page, "Camera follows").check()
            for world in (4, 0, 3, 0, 4, 1, 4, 2):
                type_into(page, "World", world)
                time.sleep(0.25)
            press(page, "Pause")
            wait_for(lambda: player.paused and player.world == 2)
            time.sleep(1.5)  # for the page's own last word
            (client,) = viewer.server.get_clients().values()
            robot = env.scene["robot"].root.pos_w[2].numpy()
            assert page.evaluate("window.lateReports") > 0
            wait_for(lambda: np.linalg.norm(client.camera.look_at - robot) < 0.3)
            assert np.linalg.norm(client.camera.position - robot) < 4


def test_the_step_slider_keeps_its_keys_and_shows_the_step_in_force(panel_only):
    with watching(panel_only, race(auto_reset=False), staggered, grid=True) as (player, page):
        wait_for(lambda: player.stuck)
        expect(page.get_by_text("Step 4,")).to_be_visible()
        page.evaluate("document.addEventListener('keydown', () => window.reachedCamera = true)")
        page.get_by_role("slider").press("ArrowLeft")
        expect(page.get_by_text("Step 3,")).to_be_visible()
        assert not page.evaluate("window.reachedCamera")
        type_into(page, "Episode step", 400)
        expect(box_of(page, "Episode step")).to_have_value("4")
        type_into(page, "World", 400)
        expect(box_of(page, "World")).to_have_value("2")
