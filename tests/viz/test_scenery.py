"""Terrain and textures, as far as they can be checked without a browser."""

import io
from types import SimpleNamespace
from unittest.mock import MagicMock

import mujoco
import numpy as np
import pytest
import torch
import trimesh

from support import close, wait_for
from unilab_core import EnvCfg, ManagerEnvCfg, ManagerRLEnv, mdp
from unilab_core.managers import ActionTerm, EventTerm, ObservationGroup, ObservationTerm
from unilab_core.sim import EntityCfg, Scene, SceneCfg, TerrainCfg
from unilab_viz.geometry import build_visuals, has_terrain
from unilab_viz.player import Player
from unilab_viz.scene_view import InstancedMeshes, to_glb
from unilab_viz.viewer import Viewer
from viz.races import local_server

BALL = """<body pos="0 0 1"><freejoint/><geom size=".1"/>
  <body><joint name="spin"/><geom size=".1"/></body></body>"""
ASSETS = """
<texture name="t" type="2d" builtin="checker" rgb1="1 0 0" rgb2="0 0 1" width="4" height="4"/>
<material name="per_metre" texture="t" texrepeat="5 5" texuniform="true"/>
<material name="per_geom" texture="t" texrepeat="6 4"/>
<hfield name="hill" size="2 3 .5 .1" nrow="2" ncol="2" elevation="0 1 0 0"/>
<mesh name="m" vertex="0 0 0 1 0 0 0 2 0 0 0 3" face="0 2 1 0 1 3 0 3 2 1 2 3"
  texcoord="0 0 .25 0 0 .5 .75 .75"/>"""


def model_of(bodies):
    xml = f"<mujoco><asset>{ASSETS}</asset><worldbody>{bodies}</worldbody></mujoco>"
    return mujoco.MjModel.from_xml_string(xml)


def test_a_height_field_is_ground():
    (hill,) = build_visuals(model_of('<geom type="hfield" hfield="hill" pos="10 0 0"/>'))
    assert hill.is_ground
    assert hill.flat_shading
    close(
        np.array([hill.mesh.vertices.min(0), hill.mesh.vertices.max(0)]), [[8, -3, 0], [12, 3, 0.5]]
    )


def test_many_static_boxes_are_one_node_that_is_never_moved():
    box = '<body pos="{} 0 0"><geom type="box" size=".1 .1 .1" rgba="{} 0 1 1"/></body>'
    model = model_of("".join(box.format(n, n / 999) for n in range(1000)))
    (boxes,) = build_visuals(model)
    column, row = (boxes.mesh.uv * len(boxes.texture)).astype(int).T
    red = boxes.texture[row, column, 0]
    assert np.abs(red - 255 * boxes.mesh.vertices[:, 0].round() / 999).max() < 0.51

    server = MagicMock()
    server.scene.add_batched_glb.return_value = handle = MagicMock(spec=[])
    InstancedMeshes(server, "/scene", [boxes]).show(np.zeros((4, model.nbody, 7)), np.ones((4, 3)))
    assert server.scene.add_batched_glb.call_count == 1
    assert not hasattr(handle, "batched_positions")


@pytest.mark.parametrize(("kind", "expected"), [("stairs", True), ("flat", False)])
def test_generated_ground_is_terrain_however_few_its_shapes(kind, expected):
    ball = EntityCfg(f"<mujoco><worldbody>{BALL}</worldbody></mujoco>")
    scene = Scene(SceneCfg({"ball": ball}, terrain=TerrainCfg(kinds=(kind,), levels=1)))
    assert has_terrain(scene.model) == expected


def test_a_table_or_a_plain_floor_is_no_terrain():
    model = model_of(f'<geom type="plane" size="0 0 1"/><geom type="box" size="9 9 .1"/>{BALL}')
    assert not has_terrain(model)
    assert [shape.is_ground for shape in build_visuals(model)] == [False] * 3


@pytest.mark.parametrize(("material", "repeats"), [("per_metre", [10, 15]), ("per_geom", [6, 4])])
def test_a_planes_texture_repeats(material, repeats):
    """MuJoCo repeats a uniform texture `texrepeat` times in two metres."""
    (floor,) = build_visuals(model_of(f'<geom type="plane" size="2 3 1" material="{material}"/>'))
    assert floor.is_ground
    close(np.ptp(floor.mesh.uv, axis=0), repeats)
    assert {tuple(pixel) for pixel in floor.texture.reshape(-1, 3)} == {(255, 0, 0), (0, 0, 255)}


def test_a_mesh_takes_its_own_texture_coordinates_to_the_page():
    model = model_of('<body><freejoint/><geom type="mesh" mesh="m" material="per_geom"/></body>')
    (shape,) = build_visuals(model)
    (sent,) = trimesh.load(io.BytesIO(to_glb(shape)), "glb", process=False).geometry.values()
    close(sent.vertices.round(4), [[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]])
    # trimesh counts from the bottom of the image, and MuJoCo from its top.
    close(sent.visual.uv, [[0, 1], [0.25, 1], [0, 0.5], [0.75, 0.25]])
    assert np.array_equal(sent.visual.material.baseColorTexture, shape.texture)


def apart(runtime, mask):
    places = torch.tensor([[0.0, 0, 1], [8, 16, 1]])
    runtime.scene["ball"].root.write_pose_w(places, torch.tensor([1.0, 0, 0, 0]), mask)


def test_on_terrain_envs_are_where_they_are_and_the_camera_keeps_to_one(monkeypatch):
    ball = EntityCfg(mujoco.MjSpec.from_string(f"<mujoco><worldbody>{BALL}</worldbody></mujoco>"))
    cfg = ManagerEnvCfg(
        scene=SceneCfg({"ball": ball}, terrain=TerrainCfg(kinds=("stairs", "rough"), levels=3)),
        actions={"spin": ActionTerm(mdp.JointEffortAction, {"entity": "ball", "scale": 1})},
        observations={"actor": ObservationGroup({"a": ObservationTerm(mdp.last_action)})},
        events={"apart": EventTerm(apart)},
    )
    player = Player(ManagerRLEnv(cfg, EnvCfg(num_envs=2)), None, pause_on_done=False)
    handles = []

    def add_and_keep(*args, **options):
        handles.append(add(*args, **options))
        return handles[-1]

    with local_server() as server:
        add = server.scene.add_batched_meshes_simple
        monkeypatch.setattr(server.scene, "add_batched_meshes_simple", add_and_keep)
        viewer = Viewer(player, server, grid=True)
        places = sorted(handle.batched_positions.tolist() for handle in handles)
        assert places == 2 * [[[0, 0, 0]]] + 2 * [[[0, 0, 1], [8, 16, 1]]]
        start = server.initial_camera
        close(np.array(start.look_at), [0, 0, 1])
        assert np.linalg.norm(np.subtract(start.position, start.look_at)) < 1

        camera = SimpleNamespace(position=np.zeros(3), look_at=np.array([0, 0, 1.0]))
        monkeypatch.setattr(server, "get_clients", lambda: {0: SimpleNamespace(camera=camera)})
        player.history.select_env(1)
        viewer.draw()
        wait_for(lambda: camera.look_at[0] != 0)
        close(camera.position, [8, 16, 0])
