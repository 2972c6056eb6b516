"""One brief use of each dependency. `make lowest` runs these on the declared lower bounds."""

from pathlib import Path

import numpy as np
import onnx
import torch
import trimesh
from onnx.reference import ReferenceEvaluator

from support import curves, succeed, summary
from unilab_chord.recordings.meshes import load_mesh
from unilab_core.runs import Run

BRIEF = ["train.total_steps=32", "train.warmup_steps=16", "train.log_every=8", "env.num_envs=2"]


def test_the_main_job_plans_trains_resumes_plots_and_exports(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    job = ["--task", "chord_bimanual", "--run-dir", "run", "eval.episodes=2"]
    succeed("unilab-train", *job, *BRIEF)
    succeed("unilab-train", "--resume", "run", "train.total_steps=40")
    assert summary("run")["environment_steps"] == 40
    assert curves("run")["Learner/updates"][-1][0] == 40
    assert "Loss/critic" in succeed("tensorboard", "--inspect", "--logdir", "run")

    succeed("unilab-eval", "run", "--plot", "episodes.png")
    assert Path("episodes.png").read_bytes().startswith(b"\x89PNG")

    succeed("unilab-export", "run")
    model = onnx.load("run/export/policy.onnx")
    obs = torch.ones(3, model.graph.input[0].type.tensor_type.shape.dim[1].dim_value)
    (action,) = ReferenceEvaluator(model).run(None, {"obs": obs.numpy()})
    np.testing.assert_allclose(action, Run.open("run").load_policy()({"actor": obs}), atol=1e-5)


def test_a_glb_is_read_with_its_nodes_transforms():
    scene = trimesh.Scene()
    lifted = trimesh.transformations.translation_matrix([0, 0, 1])
    scene.add_geometry(trimesh.creation.box([0.2, 0.4, 0.6]), transform=lifted)
    scene.export("box.glb")
    bounds = load_mesh(Path("box.glb")).bounds
    np.testing.assert_allclose(bounds, [[-0.1, -0.2, 0.7], [0.1, 0.2, 1.3]], atol=1e-6)
