"""Colour cameras, against the geometry of a pinhole."""

from ctypes.util import find_library
from dataclasses import replace

import numpy as np
import pytest
import torch

from support import BACKENDS, close
from unilab_core import EnvCfg, ManagerBasedEnv, ManagerEnvCfg, UserError, mdp
from unilab_core.managers import EventTerm
from unilab_core.sim import ColorCameraCfg, EntityCfg, Scene, SceneCfg

pytestmark = pytest.mark.skipif(not find_library("OSMesa"), reason="OSMesa is not installed")

BOX = """<mujoco><worldbody><body name="box" pos="2 0 0"><freejoint/>
  <geom name="box" type="box" size=".001 {0} {0}" rgba="1 0 0 1"/></body></worldbody></mujoco>"""
HEAD = """<mujoco><worldbody><body name="head"><joint name="neck" axis="0 0 1"/>
  <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
  <camera name="eye" xyaxes="0 -1 0 0 0 1" fovy="90"/></body></worldbody></mujoco>"""
ENTITIES = {"box": EntityCfg(BOX.format(0.5)), "robot": EntityCfg(HEAD)}
# At 90°, the image's 40 rows span 4 m where the box is, 2 m away: ten pixels to the metre.
FIXED = ColorCameraCfg(width=60, height=40, fovy=90)


def scene_with(camera, entities=ENTITIES, backend="mujoco"):
    return Scene(SceneCfg(entities, {"camera": camera}), num_envs=2, backend=backend)


def red_box(image):
    """The first and last row, then column, that are red."""
    red, green, _ = np.moveaxis(np.asarray(image, int), 2, 0)
    rows, columns = np.nonzero(red > green + 50)
    return [rows.min(), rows.max(), columns.min(), columns.max()]


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_env_is_seen_where_a_pinhole_would_put_it(backend):
    scene = scene_with(FIXED, backend=backend)
    root = scene["box"].root
    root.write_pose_w(root.pos_w.new_tensor([[2, 0, 0], [2, 1, 1]]), root.quat_w)
    images = scene.cameras["camera"].rgb.cpu()
    assert (images.shape, images.dtype) == ((2, 40, 60, 3), torch.uint8)
    assert red_box(images[0]) == [15, 24, 25, 34]
    assert red_box(images[1]) == [5, 14, 15, 24]  # up, and to the left


@pytest.mark.parametrize(
    "camera",
    [
        replace(FIXED, entity="robot", camera="eye", fovy=None),
        replace(FIXED, entity="robot", body="head"),
        replace(FIXED, entity="robot", body="head", look_at=(5, 0, 0), up=(1, 0, 1)),
    ],
)
def test_a_camera_turns_with_its_body(camera):
    scene = scene_with(camera)
    scene["robot"].joints().write_pos(torch.tensor([[0], [np.pi / 2]]))
    root = scene["box"].root
    quats = torch.tensor([[1, 0, 0, 0], [0.5**0.5, 0, 0, 0.5**0.5]])
    root.write_pose_w(torch.tensor([[2.0, 0, 0], [1, 2, 0]]), quats)
    ahead, turned = scene.cameras["camera"].rgb
    assert red_box(ahead) == [15, 24, 25, 34]
    assert red_box(turned) == [15, 24, 35, 44]


def test_each_env_shows_its_own_variant():
    scene = scene_with(FIXED, {"box": EntityCfg(BOX.format(0.5), variants=[BOX.format(1)])})
    scene["box"].variants.choose(torch.tensor([1, 0]))
    assert [*map(red_box, scene.cameras["camera"].rgb)] == [[10, 29, 20, 39], [15, 24, 25, 34]]


def test_events_change_the_look_of_only_the_envs_that_reset():
    events = {
        "light": EventTerm(mdp.randomize_lighting),
        "paint": EventTerm(mdp.randomize_colors, {"entity": "box"}),
    }
    scene = SceneCfg(ENTITIES, {"camera": FIXED})
    with ManagerBasedEnv(ManagerEnvCfg(scene=scene, events=events), EnvCfg(num_envs=2)) as env:
        env.reset(seed=0)
        camera, appearance = env.scene.cameras["camera"], env.scene.appearance
        before = camera.rgb
        close(before[:, 0, 0], 255 * appearance.background, 1)
        env.reset(torch.tensor([False, True]))
        after = camera.rgb
        assert torch.equal(after[0], before[0])
        assert (after[1, [0, 20], [0, 30]] != before[1, [0, 20], [0, 30]]).any(1).all()
        appearance.geom_colors[:] = torch.tensor([0, 0, 1.0])
        red, _, blue = camera.rgb[0, 20, 30].int()
        assert blue > red + 50


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"body": "head"}, "need `entity`"),
        ({"look_at": (0, 0, 3)}, "off the line"),
        ({"look_at": (1, 0, 0), "quat": (1, 0, 0, 0)}, "takes the place of `quat`"),
        ({"width": 5000}, "at most 4096"),
    ],
)
def test_a_camera_that_cannot_be_is_refused_by_name(changes, cause):
    with pytest.raises(UserError, match=f"sensor 'camera'.*{cause}"):
        scene_with(replace(FIXED, **changes))
