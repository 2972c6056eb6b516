"""The penetration sensor, on spheres whose overlaps can be worked out by hand."""

import pytest
import torch

from core.scenes import GROUND
from support import close
from unilab_core import UserError
from unilab_core.sim import (
    ContactSensorCfg,
    EntityCfg,
    PenetrationSensorCfg,
    Scene,
    SceneCfg,
    SimCfg,
)

JAWS = """
<mujoco><worldbody><body name="frame"><joint name="lift" type="slide" axis="0 0 1"/>
  <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
  <body name="left" pos="-.2 0 1"><joint name="left" type="slide" axis="1 0 0"/>
    <geom size=".1"/></body>
  <body name="right" pos=".2 0 1"><joint name="right" type="slide" axis="1 0 0"/>
    <geom size=".1"/></body>
</body></worldbody></mujoco>"""
POST = """
<mujoco><worldbody><body name="post" pos=".5 0 1"><geom size="{}"/></body></worldbody></mujoco>"""


def scene_with(sensors, num_envs=1, variants=()):
    entities = {
        "ground": EntityCfg(GROUND),
        "jaws": EntityCfg(JAWS),
        "post": EntityCfg(POST.format(0.1), variants=variants),
    }
    return Scene(SceneCfg(entities, sensors), SimCfg(), num_envs=num_envs, threads=1)


def pose(scene, rows):
    scene["jaws"].joints(["lift", "left", "right"]).write_pos(torch.tensor(rows))


def test_it_reads_the_deepest_overlap_with_itself_and_the_chosen_others():
    others = {"self": [], "post": ["post"], "ground": ["ground"], "all": ["post", "ground"]}
    sensors = {name: PenetrationSensorCfg("jaws", others[name]) for name in others}
    scene = scene_with(sensors | {"touch": ContactSensorCfg("jaws", "right", other="post")}, 5)
    pose(scene, [[0, 0, 0], [0, 0.21, 0], [0, 0, 0.12], [-0.93, 0, 0], [0, 0.39, 0.14]])
    for name, millimetres in {
        "self": [0, 10, 0, 0, 50],
        "post": [0, 10, 20, 0, 50],
        "ground": [0, 10, 0, 30, 50],
        "all": [0, 10, 20, 30, 50],
    }.items():
        close(1000 * scene.sensor(name).depth, millimetres, 1e-3)
    scene.step()
    assert scene.sensor("touch").force_w[:, 0, 0].any(1).tolist() == [0, 0, 1, 0, 1]
    _, left, right = scene["jaws"].joints(["lift", "left", "right"]).pos[1]
    assert left - right < 0.2099
    close(scene.sensor("self").depth[1], left - right - 0.2, 1e-6)


def test_it_reads_each_envs_own_variant():
    scene = scene_with({"depth": PenetrationSensorCfg("jaws", ["post"])}, 2, [POST.format(0.13)])
    pose(scene, [[0, 0, 0.11]] * 2)
    close(scene.sensor("depth").depth, [0.01, 0.04])
    scene.variants["post"].choose(torch.tensor([1, 0]))
    pose(scene, [[0, 0, 0.11]] * 2)
    close(scene.sensor("depth").depth, [0.04, 0.01])


def test_a_mistaken_entity_is_named():
    with pytest.raises(UserError, match=r"sensor 'depth'.*'pots'.*post"):
        scene_with({"depth": PenetrationSensorCfg("jaws", ["pots"])})
