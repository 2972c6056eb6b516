"""Exports, and their metadata. Expected values are read from the XML by hand."""

import json
import math
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest
import torch
import trimesh

from support import ROOT, close, succeed
from unilab_core import ManagerBasedEnv, ManagerEnvCfg, UserError, make, mdp
from unilab_core.envs import deployment
from unilab_core.managers import ObservationGroup, ObservationTerm, Term, measured
from unilab_core.runs import Run
from unilab_core.sim import Entity, EntityCfg, Scene, SceneCfg, Servo, SimCfg, TerrainCfg
from unilab_rl import evaluate, export
from unilab_rl.cli.export import main
from unilab_rl.environments import to_mjb

CARTPOLE_RUN = ROOT / "tests/rl/trained_cartpole"
BALL = '<mujoco><worldbody><body><freejoint/><geom size=".1"/></body></worldbody></mujoco>'

ARM = """
<mujoco><compiler angle="radian"/><worldbody><body name="base" pos="0 0 1"><freejoint/>
  <geom size=".1"/>
  <body><joint name="a" range="-1 2" damping=".3" armature=".02"/><geom size=".1"/>
  <body><joint name="b" type="slide" actuatorfrcrange="-4 4"/><geom size=".1"/>
  <body><joint name="c" axis="1 0 0"/><geom size=".1"/>
  <body><joint name="d" axis="0 1 0"/><geom size=".1"/></body></body></body></body></body>
</worldbody><actuator>
  <motor name="push" joint="b" gear="3" forcerange="-2 2"/>
  <position name="turn" joint="a" gear="2" kp="10" kv="1" forcerange="-5 5" ctrlrange="-2 4"/>
</actuator></mujoco>"""


@pytest.mark.slow
def test_the_onnx_policy_acts_as_the_checkpoint_does(copy_of_run):
    copy_of_run("toy")
    folder, obs = export("run"), np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    (action,) = onnxruntime.InferenceSession(folder / "policy.onnx").run(None, {"obs": obs})
    close(action, Run.open("run").load_policy()({"actor": torch.tensor(obs)}))
    assert json.loads((folder / "metadata.json").read_bytes())["control_hz"] == 2


def test_an_exported_scene_keeps_its_meshes_and_not_where_they_lay():
    mesh = Path("private", "cube.stl").absolute()
    mesh.parent.mkdir()
    trimesh.creation.box([1, 1, 1]).export(mesh)
    model = mujoco.MjModel.from_xml_string(f'<mujoco><asset><mesh file="{mesh}"/></asset></mujoco>')
    Path("scene.mjb").write_bytes(to_mjb(model))
    assert b"private" in model.paths
    assert b"private" not in Path("scene.mjb").read_bytes()
    close(abs(mujoco.MjModel.from_binary_path("scene.mjb").mesh_vert), np.full((8, 3), 0.5))


@pytest.fixture(scope="module")
def cartpole_export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    main([str(CARTPOLE_RUN), "--output", str(folder)])
    return folder


@pytest.mark.slow
@pytest.mark.xdist_group("rl_export")
def test_an_exported_cartpole_policy_swings_up_without_unilab(cartpole_export):
    """The run is stored, since learning it takes minutes; its config.yaml repeats it."""
    assert evaluate(CARTPOLE_RUN)["success_rate"] >= 0.9
    assert "within" in succeed(
        "python", ROOT / "examples/run_exported_cartpole.py", cartpole_export
    )


def test_an_exported_scene_holds_its_terrain():
    scene = Scene(SceneCfg({"ball": EntityCfg(BALL)}, terrain=TerrainCfg(levels=1)))
    Path("scene.mjb").write_bytes(to_mjb(scene.model))
    model = mujoco.MjModel.from_binary_path("scene.mjb")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    above = np.array([[8 * column + 2.45, 0.63, 1] for column in range(4)])
    down = np.array([0, 0, -1.0])
    heights = [1 - mujoco.mj_ray(model, data, start, down, None, 1, -1, None) for start in above]
    assert min(heights) > 0
    close(scene.terrain.height_at(torch.tensor(above[:, :2]).float()), heights)


def arm():
    model = mujoco.MjSpec.from_string(ARM)
    servos = {"c": Servo(kp=7, kd=0.5, effort_limit=9)}
    return SceneCfg({"arm": EntityCfg(model, pos=(2, 0, 0), joint_pos={"a": 0.5}, servos=servos)})


def picked(entry, keys):
    return [entry[key] for key in keys.split()]


@measured("world", "m")
def place(runtime, entity: Entity):
    return entity.root.pos_w


def undeclared(runtime):
    return torch.zeros(runtime.num_envs, 2)


def test_each_observation_has_its_slice_frame_and_joints():
    robot = {"entity": "arm"}
    first = {"pos": ObservationTerm(mdp.joint_pos, {**robot, "joints": ["c", "[ab]"]}, history=2)}
    terms = {
        "vel": ObservationTerm(mdp.joint_vel, robot, scale=0.1, delay=1),
        "down": ObservationTerm(mdp.gravity_b, robot),
        "goal": ObservationTerm(mdp.command, {"name": "velocity"}),
        "place": ObservationTerm(place, robot),
        "own": ObservationTerm(undeclared),
    }
    groups = {"first": ObservationGroup(first), "actor": ObservationGroup(terms, extends="first")}
    commands = {"velocity": Term(mdp.VelocityCommand)}
    with ManagerBasedEnv(ManagerEnvCfg(scene=arm(), commands=commands, observations=groups)) as env:
        layout, described = (
            deployment.policy_observations(env, "actor"),
            env.describe()["observations"],
        )
    assert [picked(entry, "start size frame joint_names offset") for entry in layout] == [
        [0, 6, "joint", ["c", "a", "b"], [0, 0.5, 0]],
        [6, 4, "joint", ["a", "b", "c", "d"], [0, 0, 0, 0]],
        [10, 3, "root", None, None],
        [13, 3, "root", None, None],
        [16, 3, "world", None, None],
        [19, 2, None, None, None],
    ]
    assert picked(layout[0], "history history_order joints") == [2, "oldest_first", ["c", "[ab]"]]
    assert picked(layout[1], "scale delay") == [0.1, 1]
    assert [entry["units"] for entry in layout[-2:]] == ["m", None]
    for entry, recorded in zip(layout, described["actor"], strict=True):
        assert recorded.items() < entry.items()
        assert "frame" not in recorded


def test_a_wrong_frame_lists_the_right_ones():
    with pytest.raises(UserError, match="world, root, joint"):
        measured("base")


def test_gains_and_efforts_are_those_at_the_joint():
    entity = deployment.entities(Scene(arm()))["arm"]
    root = picked(entity["root"], "body free default_pos default_quat")
    assert root == ["base", True, [2, 0, 1], [1, 0, 0, 0]]
    a, b, c, d = entity["joints"]
    assert picked(a, "name default_pos limits damping armature") == ["a", 0.5, [-1, 2], 0.3, 0.02]
    assert picked(b, "units limits") == ["m", None]
    keys = "name kp kd effort_limit ctrl_range"
    assert picked(*a["actuators"], keys) == ["turn", 10 * 2**2, 1 * 2**2, 5 * 2, [-2, 4]]
    assert picked(*b["actuators"], keys) == ["push", 0, 0, 4, None]
    assert picked(*c["actuators"], keys)[1:] == [7, 0.5, 9, None]
    assert d["actuators"] == []


def test_go1(data):
    path = data / "robots/unitree_go1/go1.xml"
    cfg = SceneCfg({"go1": EntityCfg(path, joint_pos={"*_calf_joint": -1.8})})
    go1 = deployment.entities(Scene(cfg, SimCfg.from_model(path)))["go1"]
    assert picked(go1["root"], "body default_pos") == ["trunk", pytest.approx([0, 0, 0.445])]
    assert len(go1["joints"]) == 12
    hip, calf = go1["joints"][0], go1["joints"][11]
    keys = "name limits damping armature"
    assert picked(hip, keys) == ["FR_hip_joint", [-0.863, 0.863], 1, 0.01]
    assert picked(calf, keys) == ["RL_calf_joint", [-2.818, -0.888], 2, 0.01]
    assert calf["default_pos"] == pytest.approx(-1.8)
    keys = "name kp kd effort_limit ctrl_range"
    assert picked(*hip["actuators"], keys) == ["FR_hip", 100, 0, 23.7, [-0.863, 0.863]]
    assert picked(*calf["actuators"], keys) == ["RL_calf", 100, 0, 35.55, [-2.818, -0.888]]


def test_a_task_without_terms_declares_nothing():
    with make("cartpole_direct", ["env.num_envs=1"]) as env:
        layout = deployment.policy_observations(env, "actor")
    assert [picked(entry, "start frame") for entry in layout] == [[0, None], [1, None], [3, None]]


@pytest.mark.slow
@pytest.mark.xdist_group("rl_export")
def test_a_stored_runs_export_has_its_slices_and_joints(cartpole_export):
    metadata = json.loads((cartpole_export / "metadata.json").read_bytes())
    assert [entry["start"] for entry in metadata["observations"]] == [0, 1, 3]
    slider, hinge = metadata["entities"]["cartpole"]["joints"]
    assert picked(slider, "limits damping") == [[-2, 2], 0.05]
    assert hinge["default_pos"] == pytest.approx(math.pi)
    assert metadata["joints"]["cartpole"]["names"] == ["slider", "hinge"]


def test_a_keyframe_places_the_root_and_a_motors_input_range_limits_its_effort():
    model = """<mujoco><worldbody><body pos="0 0 1"><freejoint/><geom size=".1"/>
      <body><joint name="a"/><geom size=".1"/></body></body></worldbody>
      <actuator><motor joint="a" gear="40" ctrlrange="-1 .5"/></actuator>
      <keyframe><key name="low" qpos="0 0 .25 0 0 0 1 0"/></keyframe></mujoco>"""
    entity = deployment.entities(Scene(SceneCfg({"it": EntityCfg(model, keyframe="low")})))["it"]
    assert picked(entity["root"], "default_pos default_quat") == [[0, 0, 0.25], [0, 0, 0, 1]]
    assert entity["joints"][0]["actuators"][0]["effort_limit"] == 40
