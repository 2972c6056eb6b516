import json
import shutil
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest
import torch
import trimesh

from support import ROOT, close, succeed
from unilab_core.runs import Run
from unilab_rl import evaluate, export, train
from unilab_rl.scene_files import as_mjb

pytestmark = pytest.mark.slow


def test_the_onnx_policy_acts_as_the_checkpoint_does():
    train("toy", run_dir="run")
    folder, obs = export("run"), np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    (action,) = onnxruntime.InferenceSession(folder / "policy.onnx").run(None, {"obs": obs})
    close(action, Run.open("run").load_policy()({"actor": torch.tensor(obs)}))
    assert json.loads((folder / "metadata.json").read_bytes())["control_hz"] == 2


def test_an_exported_scene_keeps_its_meshes_and_not_where_they_lay():
    mesh = Path("private", "cube.stl").absolute()
    mesh.parent.mkdir()
    trimesh.creation.box([1, 1, 1]).export(mesh)
    model = mujoco.MjModel.from_xml_string(f'<mujoco><asset><mesh file="{mesh}"/></asset></mujoco>')
    Path("scene.mjb").write_bytes(as_mjb(model))
    assert b"private" in model.paths
    assert b"private" not in Path("scene.mjb").read_bytes()
    close(abs(mujoco.MjModel.from_binary_path("scene.mjb").mesh_vert), np.full((8, 3), 0.5))


def test_an_exported_cartpole_policy_swings_up_without_unilab():
    """The run is stored, since learning it takes minutes; its config.yaml repeats it."""
    shutil.copytree(ROOT / "tests/rl/trained_cartpole", "run")
    assert evaluate("run")["success_rate"] >= 0.9
    succeed("unilab-export", "run")
    assert "within" in succeed("python", ROOT / "examples/run_exported_cartpole.py", "run/export")
