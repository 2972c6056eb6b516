from pathlib import Path

import pytest

from support import close
from unilab_core import UserError
from unilab_viz.config import ViserCfg
from unilab_viz.model_view import ModelView

FALLING = """
<mujoco><option timestep="0.001" gravity="0 0 -2"/>
<worldbody><body><joint type="slide"/><geom size=".1"/></body></worldbody></mujoco>"""


def test_a_model_keeps_its_own_time_step_and_gravity():
    (path := Path("model.xml")).write_text(FALLING)
    with ModelView(path, ViserCfg(port=0)).app as app:
        app.step(10)
        close(app.scene.state.qvel, [[-2 * 0.001 * 10]])


@pytest.mark.parametrize(
    ("text", "message"),
    [("<mujoco>", r"model\.xml"), (FALLING.replace("0.001", "0"), "model's dt")],
    ids=["cut short", "no time step"],
)
def test_a_broken_model_is_refused(text, message):
    (path := Path("model.xml")).write_text(text)
    with pytest.raises(UserError, match=message):
        ModelView(path, ViserCfg(port=0))
