"""Whatever plain MuJoCo compiles from a file, a scene has the same numbers or says what differs."""

import gc
import shutil
import warnings
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
import trimesh

from core.models import differences, write, write_assets, write_box, write_image
from support import BACKENDS, NEWTON, close
from unilab_core import UserError
from unilab_core.sim import (
    ContactSensorCfg,
    EntityCfg,
    ModelWarning,
    Scene,
    SceneCfg,
    SimCfg,
    copy_model,
    load_model,
)

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("ignore:compiler attribute 'settotalmass'"),
]
GYMNASIUM = sorted(Path(gymnasium.__file__).parent.glob("envs/mujoco/assets/*.xml"))
ARM = """<mujoco>{}<worldbody><site name="hook" pos="0 0 2"/>
<body name="arm" pos="0 0 1" euler=".1 .2 .3">
  <joint name="j" range="-1 1" limited="true" springdamper=".1 1"/><site name="tip" pos=".2 0 0"/>
  <geom name="a" type="capsule" fromto="0 0 0 .2 0 0" size=".02"/>
  <geom name="look" size=".03" contype="0" conaffinity="0" group="2" mass=".2"/>
  <body name="weight" pos=".2 0 0"><geom size=".01"/>
    <inertial pos="0 0 0" mass=".3" fullinertia="2e-3 2e-3 3e-3 1e-4 0 0"/></body></body>
<body name="free" pos="1 0 1"><freejoint/>
  <geom type="box" size=".1 .2 .3" pos=".1 0 0" euler=".3 0 0"/></body>
</worldbody>{}</mujoco>"""
COMPILERS = [
    'angle="radian" eulerseq="ZYX"',
    'inertiafromgeom="true"',
    'inertiagrouprange="0 1"',
    'settotalmass="7"',
    'settotalmass="7" boundmass="1" boundinertia=".01" inertiafromgeom="true" alignfree="true"',
    'boundmass="1" boundinertia=".01" balanceinertia="true"',
    'autolimits="false"',
    'discardvisual="true"',
    'alignfree="true"',
]
SECTIONS = [
    '<size nuser_geom="2" nuser_body="1" nuserdata="3" nkey="2"/>',
    '<statistic meansize="2" extent="3" center="1 2 3"/><visual><map znear=".2"/></visual>',
    '<equality><weld body1="free" body2="world"/><connect body1="arm" anchor="0 0 1"/></equality>',
    '<contact><exclude body1="world" body2="arm"/><pair geom1="a" geom2="look"/></contact>',
    '<sensor><framepos objtype="body" objname="arm" reftype="body" refname="world"/></sensor>',
    '<custom><numeric name="n" data="1 2"/><tuple name="t">'
    '<element objtype="body" objname="arm"/></tuple></custom>',
    '<tendon><spatial name="t"><site site="hook"/><site site="tip"/></spatial></tendon>'
    '<actuator><motor tendon="t"/><position joint="j" dampratio="1" inheritrange="1"/></actuator>'
    '<keyframe><key qpos=".1 1 2 3 1 0 0 0" ctrl="1 .1"/></keyframe>',
    '<compiler><lengthrange mode="all" uselimit="true"/></compiler>'
    '<actuator><motor joint="j"/></actuator>',
    '<worldbody><body mocap="true" pos="3 0 0"><geom size=".1"/></body>'
    '<replicate count="2" offset="0 1 0"><body pos="5 0 0"><joint/><geom size=".1"/></body>'
    '</replicate><flexcomp name="cloth" type="grid" count="2 2 1" dim="2" pos="7 0 0">'
    '<edge equality="true"/></flexcomp></worldbody>',
]
DRONE = """<mujoco><option {}</option><worldbody><geom type="plane" size="0 0 1" pos="0 0 -20"/>
<body name="drone"><freejoint/><geom type="box" size=".2 .2 .02" mass=".5" euler="10 0 0"/></body>
</worldbody></mujoco>"""


def scene_of(model, sim=None, backend="mujoco", **entity):
    cfg = SceneCfg({"robot": EntityCfg(model, **entity)})
    return Scene(cfg, sim or SimCfg.from_model(model), backend=backend, threads=1)


def plain(path):
    return mujoco.MjModel.from_xml_path(str(Path(path).absolute()))


def assert_same_everywhere(path):
    """As an entity, and as the copy that a run would keep."""
    expected = plain(path)
    assert differences(scene_of(path).model, expected) == []
    assert differences(plain(copy_model(path, Path("copy/model.xml"))), expected) == []


@pytest.mark.parametrize("path", GYMNASIUM, ids=lambda path: path.stem)
def test_gymnasiums_models_compile_and_move_as_in_plain_mujoco(path):
    assert_same_everywhere(path)
    scene, model = scene_of(path), plain(path)
    data = mujoco.MjData(model)
    data.ctrl = scene.backend.control.ctrl[0] = 0.25
    scene.step(10)
    mujoco.mj_step(model, data, 10)
    close(scene.state.qpos[0], data.qpos, 1e-4)


@pytest.mark.slow
def test_real_robots_compile_as_in_plain_mujoco(data):
    paths = sorted(data.glob("robots/*/*.xml"))
    assert len(paths) > 10
    for path in paths:
        assert_same_everywhere(path)


@pytest.mark.parametrize("settings", COMPILERS)
def test_compiler_settings_hold(settings):
    assert_same_everywhere(write("arm.xml", ARM.format(f"<compiler {settings}/>", "")))


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section[1:8])
def test_every_section_holds(section):
    assert_same_everywhere(write("arm.xml", ARM.format("", section)))


def test_each_entity_keeps_its_own_settings_and_the_users_spec_is_untouched():
    heavy = ARM.format('<compiler settotalmass="70"/><size nuser_geom="1"/>', "")
    light = ARM.format('<compiler angle="radian"/><default><geom user="1 2"/></default>', "")
    spec = mujoco.MjSpec.from_string(heavy)
    scene = Scene(SceneCfg({"heavy": EntityCfg(spec), "light": EntityCfg(light)}))
    alone = [spec.compile(), mujoco.MjModel.from_xml_string(light)]
    assert alone[0].body_mass.sum() == pytest.approx(70)
    close(scene.model.body_mass[1:], np.concatenate([model.body_mass[1:] for model in alone]))
    close(scene.model.jnt_range, np.concatenate([model.jnt_range for model in alone]))


def test_bodies_that_fusestatic_would_remove_get_a_warning():
    with pytest.warns(ModelWarning, match="fusestatic.*weight"):
        scene = scene_of(ARM.format('<compiler fusestatic="true"/>', ""))
    assert scene["robot"].bodies("weight").names == ("weight",)


def test_a_floating_model_keeps_its_keyframes():
    model = """<mujoco><worldbody><body pos="0 0 1"><geom size=".1"/>
    <body><joint/><geom size=".1"/></body></body></worldbody>
    <keyframe><key qpos=".5"/></keyframe></mujoco>"""
    close(scene_of(model, floating=True).model.key_qpos, [[0, 0, 1, 1, 0, 0, 0, 0.5]])


def test_keyframes_need_no_names():
    model = """<mujoco><worldbody><body><joint/><geom size=".1"/></body></worldbody>
    <keyframe><key qpos=".5"/><key qpos=".25"/></keyframe></mujoco>"""
    close(scene_of(model).model.key_qpos, [[0.5], [0.25]])


def test_a_model_that_does_not_compile_is_named():
    path = write("bad.xml", ARM.format("", "").replace("2e-3 2e-3 3e-3", "1e-3 1e-3 9e-3"))
    with pytest.raises(UserError, match=r"bad\.xml.*inertia"):
        scene_of(path)


@pytest.mark.parametrize(
    ("part_compiler", "tolerance"), [("", 1e-9), ('boundmass="2" inertiafromgeom="true"', 1e-4)]
)
def test_files_of_every_kind_are_found_and_travel(part_compiler, tolerance):
    top, inside = write_assets("my robot", "base", part_compiler)
    body = f'<worldbody><body name="base"><joint/>{inside}</body></worldbody>'
    path = write("my robot/robot.xml", f"<mujoco>{top}{body}</mujoco>")
    expected = plain(path)
    assert (expected.nmesh, expected.ntex, expected.nhfield, expected.nskin) == (3, 3, 1, 1)
    cfg = SceneCfg({"robot": EntityCfg(path)}, {"touch": ContactSensorCfg("robot")})
    assert differences(Scene(cfg, SimCfg.from_model(path)).model, expected) == []
    copy_model(path, Path("copy/robot.xml"))
    shutil.rmtree("my robot")
    gc.collect()
    copied = plain(Path("copy").rename("moved") / "robot.xml")
    assert set(differences(copied, expected, tolerance)) <= (
        {"bvh_aabb"} if part_compiler else set()
    )


def test_strippath_and_assets_in_memory_hold():
    mesh = write_box("meshes/part.stl", 0.1, 0.2, 0.3)
    model = """<mujoco><compiler meshdir="meshes" strippath="true"/>
    <asset><mesh file="/elsewhere/part.stl"/></asset>
    <worldbody><body><joint/><geom type="mesh" mesh="part"/></body></worldbody></mujoco>"""
    assert_same_everywhere(write("robot.xml", model))
    text = model.replace("/elsewhere/", "").replace('meshdir="meshes" strippath="true"', "")
    spec = mujoco.MjSpec.from_string(text, assets={"part.stl": mesh.read_bytes()})
    assert differences(plain(copy_model(spec, Path("held/a.xml"))), plain("robot.xml")) == []


def test_simcfg_can_say_every_option_and_has_mujocos_defaults():
    options = [name for name in dir(mujoco.MjOption) if not name.startswith("_")]
    capacities = ["max_contacts", "max_constraints", "memory_kb"]
    assert len(SimCfg.model_fields) == len(options) + len(capacities)
    assert SimCfg.from_model("<mujoco/>") == SimCfg(dt=0.002, integrator="Euler")
    with pytest.raises(UserError, match="Did you mean 'eulerdamp'"):
        SimCfg().overridden({"disable": ["eulerdamping"]})


def test_a_replaced_option_gets_a_warning():
    option = 'timestep=".002" density="1.2" integrator="RK4"><flag contact="disable"/>'
    with pytest.warns(ModelWarning) as caught:
        scene_of(DRONE.format(option), SimCfg())
    (message,) = (str(warning.message) for warning in caught)
    for part in ("'robot'", "dt is 0.005, not 0.002", "density is 0.0, not 1.2", "rk4", "contact"):
        assert part in message


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_drone_falls_through_air_as_in_plain_mujoco(backend):
    text = DRONE.format('density="1.2" viscosity=".02" wind="1 0 0" integrator="implicitfast">')
    scene, model = scene_of(text, backend=backend), mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(model)
    scene.step(250)
    mujoco.mj_step(model, data, 250)
    assert data.qpos[2] > -9.81 / 8 + 0.02
    close(scene.state.qpos[0], data.qpos, 2e-3)


class TestNewton:
    pytestmark = list(NEWTON)

    @pytest.mark.parametrize(("limit", "kept"), [("", 162), ('maxhullvert="20"', 20)])
    def test_a_hull_keeps_its_vertices(self, limit, kept):
        trimesh.creation.icosphere(2, 0.1).export("ball.stl")
        model = f"""<mujoco><asset><mesh file="ball.stl" {limit}/></asset>
        <worldbody><body><freejoint/><geom type="mesh" mesh="ball"/></body></worldbody></mujoco>"""
        scene = scene_of(model, SimCfg(), "newton")
        assert scene.backend._solver.mj_model.mesh_graph[0] == kept  # noqa: SLF001

    def test_a_height_field_from_an_image_keeps_its_heights(self):
        write_image("terrain/hills.png", 0)
        ground = """<asset><hfield file="hills.png" size="1 1 1 1"/></asset>
        <worldbody><geom type="hfield" hfield="hills" pos="0 0 -5"/></worldbody>"""
        path = write("terrain/model.xml", ARM.format("", ground))
        solver = scene_of(path, SimCfg(), "newton").backend._solver  # noqa: SLF001
        close(solver.mj_model.hfield_data, plain(path).hfield_data)

    @pytest.mark.parametrize(
        ("section", "named"),
        [
            ('<option solver="PGS"/>', "pgs"),
            ('<option fricmix="min"/>', "fricmix"),
            ('<actuator><pid joint="j" kp="1"/></actuator>', "pid"),
        ],
    )
    def test_what_it_lacks_is_refused_by_name(self, section, named):
        with warnings.catch_warnings(action="ignore"), pytest.raises(UserError, match=named):
            scene_of(ARM.format("", section), backend="newton")


ESCAPES = {
    "include": '<include file="../../../outside/more.xml"/>',
    "include in an include": '<include file="relay.xml"/>',
    "attached model": '<asset><model name="m" file="{outside}/more.xml"/></asset>',
    "mesh": '<asset><mesh file="{outside}/part.stl"/></asset>',
    "backslashes": r'<asset><mesh file="..\..\..\outside\part.stl"/></asset>',
    "meshdir": '<compiler meshdir="{outside}"/><asset><mesh file="part.stl"/></asset>',
    "strippath": '<compiler assetdir="{outside}" strippath="true"/>'
    '<asset><mesh file="a/part.stl"/></asset>',
    "link to a folder": '<asset><mesh file="door/part.stl"/></asset>',
    "link to a file": '<include file="link.xml"/>',
    "package": '<asset><mesh file="package://any/outside/part.stl"/></asset>',
    "file address": '<asset><mesh file="file://{outside}/part.stl"/></asset>',
    "cube face": '<asset><texture name="t" fileup="{outside}/part.stl"/></asset>',
    "flex": '<worldbody><flexcomp name="f" type="mesh" file="door/part.stl"/></worldbody>',
}


@pytest.fixture
def stored():
    """A folder among a run's files, with ways out of it."""
    outside = write_box("outside/part.stl", 1, 1, 1).parent.absolute()
    write("outside/more.xml", "<mujoco><worldbody/></mujoco>")
    write("run/task_files.json", "{}")
    write_box("run/task_files/shared/own.stl", 1, 1, 1)
    relay = '<mujoco><include file="../../../outside/more.xml"/></mujoco>'
    folder = write("run/task_files/robot/relay.xml", relay).parent
    (folder / "door").symlink_to(outside)
    (folder / "link.xml").symlink_to(outside / "more.xml")
    return folder


@pytest.mark.parametrize("way", ESCAPES)
def test_a_model_in_a_run_reads_nothing_outside(stored, way):
    text = f"<mujoco>{ESCAPES[way].format(outside=Path('outside').absolute())}</mujoco>"
    with pytest.raises(UserError, match="leads outside"):
        scene_of(write(stored / "model.xml", text), SimCfg())


def test_a_model_in_a_run_reads_the_runs_other_folders(stored):
    write(stored / "model.xml", '<mujoco><asset><mesh file="../shared/own.stl"/></asset></mujoco>')
    Path("latest").symlink_to("run")
    assert load_model("latest/task_files/robot/model.xml").compile().nmesh == 1


def test_a_model_whose_geom_has_solmix_loads():
    xml = '<mujoco><worldbody><geom size="1" solmix="0.25"/></worldbody></mujoco>'
    scene = Scene(SceneCfg({"rock": EntityCfg(xml)}), SimCfg())
    assert scene.model.ngeom == 1
    scene.close()
