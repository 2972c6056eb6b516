from pathlib import Path

import mujoco
import pytest
import torch
import trimesh

from core.scenes import BALL
from support import BACKENDS, close, succeed
from unilab_core import SimApp, UserError, hookimpl, plugins
from unilab_core.sim import EntityCfg, RenderCfg, SceneCfg, Servo, SimCfg, geom_mesh

SCENE, FAKE = SceneCfg({"ball": EntityCfg(BALL)}), RenderCfg(renderer="fake")
URDF = """
<robot name="arm">
  <link name="base"><inertial><mass value="1"/>
    <inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial></link>
  <link name="arm"><collision><origin xyz=".3 0 0"/>
    <geometry><mesh filename="meshes/part.stl"/></geometry></collision></link>
  <joint name="yaw" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/>
    <limit lower="-2" upper="2" effort="50" velocity="1"/></joint>
</robot>"""


@pytest.fixture
def events():
    """What the renderer named `fake` is asked to do. It closes itself after three frames."""
    log = []

    class Window:
        is_closed = property(lambda self: log.count("render") >= 3)

        def __init__(self, scene, config, spacing):
            log.append(f"open {spacing}")

        def render(self):
            log.append("render")

        def close(self):
            log.append("close window")

    class Plugin:
        @hookimpl
        def unilab_renderers(self):
            return {"fake": Window}

    with plugins.registered(Plugin()):
        yield log


def test_it_runs_until_the_window_closes(events):
    with SimApp(SCENE, render=FAKE) as app:
        app.run(substeps=2, fps=1000)
        close(app.scene["ball"].root.lin_vel_w[0, 2], -9.81 * 6 * app.backend.dt)


def test_a_new_window_keeps_the_backend_and_closing_takes_the_window_first(events):
    app = SimApp(SCENE, render_spacing=2.0, render=FAKE)
    backend = app.backend
    backend.close = lambda: events.append("close backend")
    app.open(FAKE)
    app.close()
    app.close()
    assert app.backend is backend
    assert events == ["open 2.0", "close window", "open 2.0", "close window", "close backend"]


def test_without_a_window_it_steps_but_cannot_render():
    with SimApp(SCENE, SimCfg(dt=0.01)) as app:
        app.step(3)
        close(app.scene["ball"].root.lin_vel_w, [[0, 0, -9.81 * 0.03]])
        with pytest.raises(UserError, match="no window"):
            app.render()


@pytest.mark.slow
def test_it_imports_no_manager_or_environment():
    code = "import sys; from unilab_core import SimApp; print(*sys.modules)"
    loaded = succeed("python", "-c", code).split()
    assert not {"unilab_core.managers", "unilab_core.envs", "newton", "viser"} & set(loaded)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("package", ["", "package://arm_description/"])
def test_a_urdf_entity_finds_its_meshes_and_takes_servos(package, backend):
    Path("my robot/meshes").mkdir(parents=True)
    trimesh.creation.box([0.1] * 3).export("my robot/meshes/part.stl")
    Path("my robot/arm.urdf").write_text(URDF.replace("meshes/", f"{package}meshes/"))
    scene = SceneCfg({"arm": EntityCfg("my robot/arm.urdf", servos={"yaw": Servo(40, 4)})})
    with SimApp(scene, backend=backend) as app:
        app.scene["arm"].joints().set_ctrl(torch.tensor(1.0))
        app.step(300)
        close(app.scene["arm"].joints().pos, [[1]], 1e-3)


@pytest.mark.parametrize(
    ("kind", "volume"),
    [("box", 48), ("sphere", 4.19), ("ellipsoid", 25.1), ("cylinder", 12.57), ("capsule", 16.76)],
)
def test_a_geoms_triangles_enclose_its_volume(kind, volume):
    xml = f'<mujoco><worldbody><geom type="{kind}" size="1 2 3"/></worldbody></mujoco>'
    mesh = trimesh.Trimesh(*geom_mesh(mujoco.MjModel.from_xml_string(xml), 0))
    assert mesh.volume == pytest.approx(volume, rel=0.04)
