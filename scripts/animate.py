"""Record a GIF of a run's policy in the viewer: python scripts/animate.py RUN docs/hands.gif

It needs Playwright and `chromium`.
"""

import io
import shutil
import sys

from PIL import Image
from playwright.sync_api import sync_playwright

from unilab_core.runs import Run
from unilab_core.tasks import build
from unilab_viz.config import PlaySetup
from unilab_viz.gui import open_server
from unilab_viz.player import Player
from unilab_viz.viewer import Viewer

STEPS_PER_FRAME, MAX_FRAMES = 3, 45

run = Run.open(sys.argv[1])
setup = run.setup(PlaySetup, ["env.num_envs=1", "env.mode=play"])
player, frames = Player(build(setup), run.load_policy(), pause_on_done=True), []
viewer = Viewer(player, open_server("127.0.0.1", 0))
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
    )
    page = browser.new_page(viewport={"width": 900, "height": 380})
    page.goto(f"http://127.0.0.1:{viewer.server.get_port()}")
    for overlay in player.env.overlays():
        page.get_by_label(overlay, exact=True).uncheck()
    page.add_style_tag(content=".mantine-Notification-root {display: none}")
    page.wait_for_timeout(2000)
    while not player.paused and len(frames) < MAX_FRAMES:
        viewer.draw()
        page.wait_for_timeout(300)
        shot = page.screenshot(clip={"x": 40, "y": 30, "width": 500, "height": 330})
        frames.append(Image.open(io.BytesIO(shot)).convert("RGB"))
        for _ in range(STEPS_PER_FRAME):
            if not player.paused:
                player.step()
viewer.server.stop()

palette = frames[len(frames) // 2].quantize(64, Image.Quantize.FASTOCTREE)
first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
milliseconds = 1000 * STEPS_PER_FRAME * player.env.step_dt
first.save(sys.argv[2], save_all=True, append_images=rest, duration=milliseconds, loop=0)
