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

import numpy as np
import psutil
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from core.scenes import config, started
from support import close, command, wait_for
from unilab_core import make, mdp
from unilab_core.managers import RewardTerm, Term, TerminationTerm
from unilab_core.runs import Run
from unilab_rl import resume, train
from unilab_viz.config import ViserCfg
from unilab_viz.model_view import ModelView
from unilab_viz.player import Player
from unilab_viz.playing import Checkpoints
from unilab_viz.viewer import Viewer
from viz.races import gantry_x, local_server, race, staggered

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
PATIENCE_MS = 120_000
MODEL = """
<mujoco><worldbody><body><joint name="&lt;img src=x id=injected&gt;" type="slide" range="-1 1"/>
<geom size=".1"/></body></worldbody></mujoco>"""
ELBOW = """
<mujoco><option gravity="0 0 -10"/><worldbody><body>
  <joint name="elbow" type="slide" range="-3 -0.07"/><geom size=".1" mass=".1"/></body></worldbody>
<actuator><position joint="elbow" kp="10" kv="2"/></actuator></mujoco>"""
SKIP_DRAWING = """
for (const call of ["Arrays", "Elements", "ArraysInstanced", "ElementsInstanced"])
    WebGL2RenderingContext.prototype["draw" + call] = () => {};"""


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
def visiting(browser, port, draws=False):
    """Open a page. Without a GPU, drawing the 3D view is most of the cost, so it is optional."""
    with closing(browser.new_page(viewport={"width": 560, "height": 1000})) as page:
        page.set_default_timeout(PATIENCE_MS)
        if not draws:
            page.add_init_script(SKIP_DRAWING)
        page.goto(f"http://127.0.0.1:{port}/?fixedDpr=0.1")
        yield page


@pytest.fixture(scope="module")
def server():
    with local_server() as server:
        server.scene.configure_default_lights(cast_shadow=False)
        yield server


@pytest.fixture(scope="module")
def shared_page(browser, server):
    with visiting(browser, server.get_port()) as page:
        yield page


@pytest.fixture
def page(shared_page, server):
    """Yield the one page of the one server, and empty it afterwards. No script on it may fail."""
    errors = []
    shared_page.on("pageerror", record := lambda error: errors.append(error))
    yield shared_page
    server.gui.reset()
    server.scene.reset()
    expect(shared_page.get_by_role("button", name="Reset", exact=True)).to_have_count(0)
    shared_page.remove_listener("pageerror", record)
    assert not errors


@contextmanager
def in_a_thread(loop, stop):
    (thread := threading.Thread(target=loop)).start()
    try:
        yield
    finally:
        stop()
        thread.join()


@contextmanager
def watching(server, env, policy=None, pause_on_done=False, grid=False):
    viewer = Viewer(Player(env, policy, pause_on_done), server, grid)
    with in_a_thread(viewer.run, lambda: setattr(viewer, "running", False)):
        yield viewer.player
    viewer.cameras.enabled = False


@pytest.fixture
def posing(server, monkeypatch):
    """Return a context in which a model's view runs on the shared server."""
    monkeypatch.setattr("unilab_viz.renderer.open_server", lambda host, port: server)
    monkeypatch.setattr(server, "stop", lambda: None)

    @contextmanager
    def run(model):
        Path("model.xml").write_text(model)
        view = ModelView(Path("model.xml"), ViserCfg())
        renderer = view.app.renderer
        with in_a_thread(view.run, lambda: setattr(renderer, "is_closed", True)):
            yield renderer, view.app.backend
        renderer.cameras.enabled = False

    return run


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
    """Return the first plot's curves by label, as the page holds them."""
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
def test_pause_on_done_holds_the_terminal_state(server, page, auto_reset, task, ending):
    settings = {"num_envs": 1, "mode": "play", "threads": 1}
    task = {"reference": "lift_and_turn", **task}
    twin = make("chord_bimanual", {"env": {**settings, "auto_reset": False}, "task": task})
    twin.reset()
    while not twin.step(torch.zeros(1, twin.action_size)).done:
        pass
    env = make("chord_bimanual", {"env": {**settings, "auto_reset": auto_reset}, "task": task})
    with watching(server, env, pause_on_done=True) as player:
        expect(page.get_by_text(ending)).to_be_visible()
        control(page, "Contact forces").check()
        expect(page.get_by_text("object_margin")).to_be_visible()
        expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
        assert torch.equal(env.scene.state.qpos, twin.scene.state.qpos)
        close(player.history.latest.physics["qpos"], twin.scene.state.qpos, 0)
        terminal = player.history.latest
        type_into(page, "Episode step", 2)
        expect(page.get_by_text("Step 2, 0.10 s")).to_be_visible()
        assert player.history.latest is terminal
        assert torch.equal(env.scene.state.qpos, twin.scene.state.qpos)
        press(page, "Reset")
        wait_for(lambda: player.history.latest is not terminal)
        expect(page.get_by_text(ending)).to_be_visible()


def test_pause_step_reset_and_the_choice_of_env(server, page):
    with watching(server, make("cartpole", {"env.num_envs": 3})) as player:
        press(page, "Pause")
        expect(page.get_by_text("Paused")).to_be_visible()
        press(page, "Reset")
        expect(page.get_by_text("Step 0,")).to_be_visible()
        press(page, "Step")
        expect(page.get_by_text("Step 1,")).to_be_visible()
        assert player.env.episode_steps.tolist() == [1, 1, 1]
        type_into(page, "Env", 2)
        control(page, "All envs").check()
        press(page, "Play")
        wait_for(lambda: player.env_id == 2 and player.env.episode_steps[0] > 3)


def test_two_pages_study_one_episode(browser, server, page):
    name = "<img src=x id=injected>"
    cfg = config(
        terminations={name: TerminationTerm(lambda runtime: gantry_x(runtime) > 0.015)},
        rewards={name: RewardTerm(lambda runtime: torch.full((3,), 100.0), weight=-0.002)},
    )
    env = started(cfg, auto_reset=False)
    with (
        watching(server, env, policy=staggered, pause_on_done=True) as player,
        visiting(browser, server.get_port(), draws=True) as other,
    ):
        for each in (page, other):
            expect(each.get_by_text(f"Failed: {name}")).to_be_visible()
        terminal = player.history.latest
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
        assert player.history.latest is terminal

        other.close()
        control(page, "Pause on done").uncheck()
        press(page, "Reset")
        expect(page.get_by_text("Step 0,")).to_be_visible()
        wait_for(lambda: np.isnan(first_plot(page)[name]).all())


def test_checkpoints_can_be_followed_and_chosen(server, page):
    short = {"train.total_steps": 64, "train.checkpoint_every": 32, "eval.episodes": 1}
    short["eval.max_steps"] = 1
    train("cartpole", short, run_dir="run")
    env = make("cartpole", {"env.num_envs": 1})
    env.max_episode_steps = 10  # A new checkpoint waits for the end of the episode.
    checkpoints = Checkpoints(Run.open("run"), env, following=True)
    with watching(server, env, checkpoints):
        first = checkpoints.current.policy
        resume("run", {"train.total_steps": 96})
        expect(control(page, "Checkpoint").first).to_have_value(re.compile(r"096\.pt"))
        newest = checkpoints.current.policy
        control(page, "Checkpoint").first.click()
        page.get_by_role("option", name="032.pt").click()
        wait_for(lambda: checkpoints.current.policy not in (first, newest))
        expect(control(page, "Follow training")).not_to_be_checked()


def test_a_slider_poses_a_model_whose_names_stay_text(posing, page):
    with posing(MODEL) as (renderer, backend):
        type_into(page, "<img src=x id=injected>", 0.5)
        wait_for(lambda: backend.state.qpos[0, 0] == 0.5)
        assert page.locator("#injected").count() == 0
        press(page, "Quit")
        wait_for(lambda: renderer.is_closed)


def test_a_negative_angle_can_be_typed_and_becomes_a_target_when_simulating(posing, page):
    with posing(ELBOW) as (_, backend):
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


def test_a_slider_drives_a_command_until_it_is_let_go(server, page):
    ranges = {"forward": (1, 2), "hold_seconds": (0.02, 0.02)}
    env = started(config(commands={"go": Term(mdp.VelocityCommand, ranges)}))
    command = env.runtime.commands["go"]
    with watching(server, env):
        type_into(page, "Forward, m/s", 0.25)
        wait_for(lambda: command.value[0].tolist() == [0.25, 0, 0])
        expect(control(page, "Drive")).to_be_checked()
        control(page, "Drive").uncheck()
        wait_for(lambda: command.value[0, 0] >= 1)


def test_a_slider_chooses_among_a_models_keyframes(page, posing):
    keys = '<keyframe><key name="near" qpos="-1"/><key name="far" qpos="-2"/></keyframe></mujoco>'
    with posing(ELBOW.replace("</mujoco>", keys)) as (_, backend):
        expect(page.get_by_text("near", exact=True)).to_be_visible()
        type_into(page, "Keyframe", 1)
        expect(page.get_by_text("far", exact=True)).to_be_visible()
        wait_for(lambda: backend.state.qpos[0, 0] == -2)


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


def test_ctrl_c_frees_the_printed_port_and_the_viewer_needs_no_discovery(browser, monkeypatch):
    Path("model.xml").write_text(MODEL)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        asked = taken.getsockname()[1]
        with serving("unilab-view", "model.xml", f"viser.port={asked}") as (process, port):
            connections = psutil.Process(process.pid).net_connections()
            assert [c.laddr for c in connections if c.status == "LISTEN"] == [("127.0.0.1", port)]
            assert port != asked

    monkeypatch.setenv("UNILAB_PLUGINS", "")
    with serving("unilab-view", "--task", "cartpole_collect", f"viser.port={port}") as (_, again):
        assert again == port
        with visiting(browser, port) as page:
            press(page, "Pause")
            expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
            expect(page.get_by_role("button", name="Quit")).to_have_count(0)


DELAY_CAMERA_REPORTS = """() => {
    const send = window.sendOnTime = Worker.prototype.postMessage;
    window.lateReports = 0;
    Worker.prototype.postMessage = function (data, ...rest) {
        if (data?.message?.type !== "ViewerCameraMessage") return send.call(this, data, ...rest);
        window.lastReportAt = performance.now();
        setTimeout(() => { send.call(this, data, ...rest); window.lateReports += 1; }, 400);
    };
}"""


def test_the_camera_keeps_its_robot_and_distance_though_the_page_reports_late(server, page):
    env = make("legged_velocity", {"env.num_envs": 5, "task.terrain": "rough", "env.mode": "play"})
    with watching(server, env) as player:
        expect(control(page, "Camera follows")).to_be_visible()
        (camera,) = (client.camera for client in server.get_clients().values())

        def distance():
            return np.linalg.norm(camera.position - camera.look_at)

        wait_for(lambda: distance() < 4 and time.time() > camera.update_timestamp + 0.3)
        as_first_aimed = distance()
        page.evaluate(DELAY_CAMERA_REPORTS)
        control(page, "Camera follows").check()
        for env_id in (4, 0, 3, 0, 4, 1, 4, 2):
            type_into(page, "Env", env_id)
            wait_for(lambda env_id=env_id: player.env_id == env_id)
            page.wait_for_function(f"lateReports > {page.evaluate('lateReports')}")
        press(page, "Pause")
        expect(page.get_by_text("Paused")).to_be_visible()
        page.wait_for_function("performance.now() > lastReportAt + 1000")  # All have arrived.
        robot = env.scene["robot"].root.pos_w[2].numpy()
        wait_for(lambda: np.linalg.norm(camera.look_at - robot) < 0.3)
        assert np.linalg.norm(camera.position - robot) < 4
        close(distance(), as_first_aimed, 0.01)
    page.evaluate("() => { Worker.prototype.postMessage = sendOnTime; }")


def test_the_step_slider_keeps_its_keys_and_shows_the_step_in_force(server, page):
    with watching(server, race(auto_reset=False), staggered, grid=True) as player:
        wait_for(lambda: player.blocked)
        expect(page.get_by_text("Step 4,")).to_be_visible()
        page.evaluate("document.addEventListener('keydown', () => window.reachedCamera = true)")
        page.get_by_role("slider").press("ArrowLeft")
        expect(page.get_by_text("Step 3,")).to_be_visible()
        assert not page.evaluate("window.reachedCamera")
        type_into(page, "Episode step", 400)
        expect(box_of(page, "Episode step")).to_have_value("4")
        type_into(page, "Env", 400)
        expect(box_of(page, "Env")).to_have_value("2")
