"""The height scanner and the depth camera, against plain MuJoCo's rays."""

import math

import mujoco
import numpy as np
import pytest
import torch

from support import BACKENDS, close
from unilab_core import ManagerBasedEnv, ManagerEnvCfg, UserError, mdp
from unilab_core.managers import ObservationGroup, ObservationTerm, Term
from unilab_core.sim import (
    Backend,
    DepthCamera,
    DepthCameraCfg,
    EntityCfg,
    HeightScanner,
    HeightScannerCfg,
    Scene,
    SceneCfg,
    TerrainCfg,
)
from unilab_core.sim.backends.mujoco import MujocoBackend
from unilab_core.spatial import quat_from_euler

ROBOT = """<mujoco><worldbody>
  <camera name="tower" pos="1 -2 2" euler="50 0 0"/>
  <body name="head" pos="0 0 .6"><freejoint/><geom size=".05" group="1"/>
    <camera name="eye" pos=".01 0 .02" xyaxes="0 -1 0 .5 0 1" fovy="70"/>
    <camera name="chase" mode="trackcom"/>
    <body pos=".3 0 -.1"><joint axis="0 0 1" pos="-.3 0 0"/>
      <geom type="box" size=".04 .07 .04" group="1" contype="0" conaffinity="0"/></body>
  </body></worldbody></mujoco>"""
BALL = """<mujoco><worldbody><body name="ball" pos="-9 0 .05"><freejoint/>
  <geom size=".05" condim="6" friction="1 .1 .1"/></body></worldbody></mujoco>"""
YARD = """<mujoco><asset>
    <mesh name="wedge" vertex="0 0 0  1 0 0  0 1 0  1 1 0  1 0 .3  1 1 .3"/>
    <hfield name="bumps" nrow="2" ncol="3" size=".5 .5 .2 .1" elevation="0 1 .3 .6 .2 .9"/>
  </asset><worldbody>
    <geom type="plane" size="1 1 1" pos="0 0 -.1" rgba="0 0 0 0"/>
    <geom type="mesh" mesh="wedge" pos="1 0 0"/>
    <geom type="hfield" hfield="bumps" pos="1.5 -.6 0"/>
    <body><geom type="box" size=".3 .3 .25" pos=".6 .2 0"/></body>
    <geom type="box" size="3 3 .01" pos="0 0 2" contype="0" conaffinity="0" group="1"/>
  </worldbody></mujoco>"""
TERRAIN = TerrainCfg(levels=1, tile_size=3.2, spawn_size=0.8, block_size=0.4)
ENTITIES = {"robot": EntityCfg(ROBOT)}
SCAN = HeightScannerCfg("robot", "head", size=(1.2, 0.9), spacing=0.3, offset=(0.2, 0.1))
YAWS = [0.3, -1.0, 2.0, 0.8]


def scatter(scene, stride):
    pos = torch.tensor([[0.913 + stride * index, 0.07 * index, 0.6] for index in range(4)])
    angles = torch.tensor([[0.2, -0.1, yaw] for yaw in YAWS])
    scene["robot"].root.write_pose_w(pos, quat_from_euler(angles))
    scene["robot"].joints().write_pos(torch.tensor([[0.0], [0.3], [-0.3], [3.0]]))


def posed(scene, index):
    data = mujoco.MjData(scene.model)
    data.qpos = scene.state.qpos[index].numpy()
    mujoco.mj_forward(scene.model, data)
    return data


def expected_scan(scene, index, model):
    data, yaw, hits = posed(scene, index), YAWS[index], []
    ground, down = np.array([1, 0, 0, 0, 0, 0], np.uint8), np.array([0, 0, -1.0])
    for ahead in (-0.4, -0.1, 0.2, 0.5, 0.8):
        for left in (-0.35, -0.05, 0.25, 0.55):
            x = data.qpos[0] + ahead * math.cos(yaw) - left * math.sin(yaw)
            y = data.qpos[1] + ahead * math.sin(yaw) + left * math.cos(yaw)
            length = mujoco.mj_ray(model, data, np.array([x, y, 5]), down, ground, 1, -1, None)
            hits.append([x, y, 5 - length])
    return hits


def expected_image(scene, index, name, groups=None):
    """Depths and points of an image 8 by 6 that reaches 3 m."""
    model, data = scene.model, posed(scene, index)
    camera, frame = model.camera(name), data.camera(name)
    focal = 3 / math.tan(math.radians(camera.fovy[0]) / 2)
    depths, points = np.zeros((6, 8)), np.zeros((6, 8, 3))
    for row, column in np.ndindex(6, 8):
        ray = frame.xmat.reshape(3, 3) @ [(column - 3.5) / focal, (2.5 - row) / focal, -1]
        length = mujoco.mj_ray(
            model, data, frame.xpos, ray, groups, 1, camera.bodyid[0] or -1, None
        )
        depths[row, column] = length if 0 <= length < 3 else 3
        points[row, column] = frame.xpos + depths[row, column] * ray
    return depths, points


def camera(name=None, **settings):
    return DepthCameraCfg("robot", name, **{"width": 8, "height": 6, "max_distance": 3} | settings)


@pytest.fixture(scope="module", params=BACKENDS)
def on_terrain(request):
    sensors = {"scan": SCAN, "eye": camera("eye"), "tower": camera("tower")}
    entities = {**ENTITIES, "ball": EntityCfg(BALL)}
    scene = Scene(SceneCfg(entities, sensors, TERRAIN), num_envs=4, backend=request.param)
    yield scene
    scene.close()


def test_a_scan_follows_position_and_yaw(on_terrain):
    scatter(on_terrain, 3.2)
    scanner = on_terrain.sensor("scan", HeightScanner)
    assert scanner.shape == (5, 4)
    close(scanner.hits_w, [expected_scan(on_terrain, w, on_terrain.model) for w in range(4)])


@pytest.mark.parametrize("name", ["eye", "tower"])
def test_each_pixel_is_a_ray(on_terrain, name):
    scatter(on_terrain, 3.2)
    on_terrain.step(3)
    sensor = on_terrain.sensor(name, DepthCamera)
    images = [expected_image(on_terrain, index, f"robot/{name}") for index in range(4)]
    depths, points = map(np.array, zip(*images, strict=True))
    close(sensor.depth, depths, 1e-4)
    close(sensor.hits_w, points, 1e-4)
    assert depths.max() == 3
    assert name == "tower" or 0.2 < depths[0].min() < 0.35 < depths[3].min()


def test_a_ball_rests_at_mujocos_height_on_every_kind_of_tile(on_terrain):
    xy = np.array([[0.93, 0.47], [3.2 + 0.7, 0.1], [6.4 + 0.95, 0.1], [9.6 + 0.8, 0.4]])
    ground = on_terrain.terrain.height_at(torch.tensor(xy).float()).numpy()
    assert (ground > 0.01).all()
    on_terrain.reset()
    ball = on_terrain["ball"].root
    ball.write_pose_w(np.column_stack([xy, ground + 0.055]), ball.quat_w)
    references = [posed(on_terrain, index) for index in range(4)]
    for data in references:
        mujoco.mj_step(on_terrain.model, data, 60)
    on_terrain.step(60)
    close(ball.pos_w[:, 2], [data.body("ball/ball").xpos[2] for data in references], 1e-3)
    close(ball.pos_w[:, 2], ground + 0.05, 4e-3)
    close(ball.lin_vel_w[:, 2], 0, 0.01)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_scan_finds_a_users_own_ground(backend):
    cfg = SceneCfg({**ENTITIES, "yard": EntityCfg(YARD)}, {"scan": SCAN})
    scene = Scene(cfg, num_envs=4, backend=backend)
    scatter(scene, 0.2)
    solid = scene.model.__copy__()
    floor = solid.geom("yard/unnamed_geom_0")
    floor.rgba, floor.size = 1, 9
    expected = [expected_scan(scene, index, solid) for index in range(4)]
    close(scene.sensor("scan", HeightScanner).hits_w, expected, 1e-4)


def test_a_scan_sees_what_stands_on_the_terrain():
    crate = EntityCfg('<mujoco><worldbody><geom type="box" size=".1 .1 .3"/></worldbody></mujoco>')
    line = HeightScannerCfg("robot", "head", size=(0.4, 0), spacing=0.2)
    scene = Scene(SceneCfg({**ENTITIES, "crate": crate}, {"scan": line}, TERRAIN))
    close(scene.sensor("scan", HeightScanner).hits_w, [[[-0.2, 0, 0], [0, 0, 0.3], [0.2, 0, 0]]])


def test_a_camera_on_a_body_sees_its_groups():
    eye = mujoco.MjModel.from_xml_string(ROBOT).camera("eye")
    pose = {"pos": tuple(eye.pos), "quat": tuple(2 * eye.quat)}
    sensors = {"eye": camera(body="head", fovy=70, groups=(0,), **pose)}
    scene = Scene(SceneCfg(ENTITIES, sensors, TERRAIN))
    depths, _ = expected_image(scene, 0, "robot/eye", np.array([1, 0, 0, 0, 0, 0], np.uint8))
    close(scene.sensor("eye", DepthCamera).depth[0], depths, 1e-4)


def test_terms_and_overlays_over_a_plane():
    sensors = {"scan": SCAN, "eye": camera(body="head", width=1, height=2, fovy=90, groups=(0,))}
    terms = {
        "scan": ObservationTerm(mdp.height_scan, {"sensor": "scan", "offset": 0.5}),
        "clipped": ObservationTerm(mdp.height_scan, {"sensor": "scan", "clip": (0, 0.2)}),
        "height": ObservationTerm(mdp.height_above_terrain, {"entity": "robot"}),
        "depth": ObservationTerm(mdp.depth, {"sensor": "eye"}),
    }
    cfg = ManagerEnvCfg(
        scene=SceneCfg(ENTITIES, sensors, TerrainCfg(kinds=("flat",))),
        observations={"actor": ObservationGroup(terms)},
        overlays={
            "scan": Term(mdp.scan_points, {"sensor": "scan"}),
            "depth": Term(mdp.depth_points, {"sensor": "eye"}),
        },
    )
    with ManagerBasedEnv(cfg) as env:
        # The lower pixel's ray falls by half of what it advances, from 0.6 m.
        close(env.reset()["actor"][0], [0.1] * 20 + [0.2] * 20 + [0.6, 3, 1.2])
        assert env.describe()["ray_sensors"]["scan"]["spacing"] == 0.3
        scan, depth = env.overlays().values()
        close(scan.pos_w[0, 0], [-0.4, -0.35, 0])
        close(depth.pos_w[0, 1], [1.2, 0, 0])
        assert depth.visible[0].tolist() == [False, True]
        with pytest.raises(UserError, match=r"HeightScanner, not DepthCamera\. Choices: eye"):
            env.scene.sensor("scan", DepthCamera)


def test_an_env_that_is_not_finite_spoils_no_other(on_terrain):
    on_terrain.reset()
    sensor = on_terrain.sensor("eye", DepthCamera)
    before = sensor.depth
    root = on_terrain["robot"].root
    root.write_pose_w(torch.nan, torch.nan, torch.tensor([True, False, False, False]))
    close(sensor.depth[1:], before[1:])
    on_terrain.reset()


@pytest.mark.parametrize(
    ("sensor", "message"),
    [
        (camera(), "either `camera` or `body`"),
        (camera("eye", pos=(0, 0, 1)), "has its own"),
        (camera("ey"), "Choices: tower, eye, chase"),
        (camera("chase"), "must be fixed"),
        (camera(body="hed"), "Did you mean 'head'"),
        (camera("eye", width=0), "count pixels"),
        (camera("eye", fovy=180), "between 0 and 180"),
        (camera("eye", groups=(6,)), "from 0 to 5"),
        (HeightScannerCfg("robt", "head"), "Unknown entity"),
        (HeightScannerCfg("robot", "head", size=(1, 0.25)), "multiple of the spacing"),
        (SCAN, "no ground to scan"),
    ],
)
def test_mistakes_are_named(sensor, message):
    with pytest.raises(UserError, match=f"sensor 'it': .*{message}"):
        Scene(SceneCfg(ENTITIES, {"it": sensor}))


def test_a_backend_without_rays_refuses_a_camera_but_scans_terrain(monkeypatch):
    monkeypatch.setattr(MujocoBackend, "ray_caster", Backend.ray_caster)
    scanner = Scene(SceneCfg(ENTITIES, {"scan": SCAN}, TERRAIN)).sensor("scan", HeightScanner)
    close(scanner.hits_w[0, 5], [-0.1, -0.05, 0])
    with pytest.raises(UserError, match="MujocoBackend casts no rays"):
        Scene(SceneCfg(ENTITIES, {"eye": camera("eye")}))
