"""Writes a policy, and what it takes to run it, in formats that need no UniLab."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor, nn

from unilab_core.runs import Run, atomic_write
from unilab_rl.config import TrainSetup
from unilab_rl.environments import build_env
from unilab_rl.policy import ActorPolicy, load_policy

VERSION = 1


class _Deterministic(nn.Module):
    def __init__(self, actor: nn.Module) -> None:
        super().__init__()
        self.actor = actor

    def forward(self, obs: Tensor) -> Tensor:
        return self.actor(obs)[0].tanh()


def export(run: Path | str, output: Path | str | None = None) -> Path:
    """Do what `unilab-export` does, and return the folder written: `RUN/export` by default."""
    opened = Run.open(run)
    setup, checkpoint = opened.setup(TrainSetup), opened.checkpoint
    files = {"policy.onnx": _as_onnx(load_policy(checkpoint))}
    with build_env(setup, mode="eval", num_envs=1) as env:
        description = env.describe()
        if hasattr(env, "scene"):
            files["scene.mjb"] = _as_mjb(env.scene.model)
    metadata = {
        "version": VERSION,
        "task": setup.task.name,
        "checkpoint": checkpoint.name,
        "mujoco_version": mujoco.mj_versionString(),
        **description,
        "observations": description["observations"]["actor"],
    }
    tables: dict[str, Any] = {}

    def set_aside(tensor: Tensor) -> dict[str, str]:
        name = f"table_{len(tables)}"
        tables[name] = tensor.numpy(force=True)
        return {"table": name}

    files["metadata.json"] = json.dumps(metadata, indent=2, default=set_aside).encode()
    folder = Path(output).expanduser() if output else opened.folder / "export"
    folder.mkdir(parents=True, exist_ok=True)
    if tables:
        with atomic_write(folder / "tables.npz") as stream:
            np.savez_compressed(stream, **tables)
    for name, contents in files.items():
        with atomic_write(folder / name) as stream:
            stream.write(contents)
    return folder


def _as_onnx(policy: ActorPolicy) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _Deterministic(policy.actor).eval(),
            (torch.zeros(2, policy.spec.observation_size),),
            input_names=["obs"],
            output_names=["action"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()


def _as_mjb(model: mujoco.MjModel) -> bytes:
    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, buffer=buffer)
    return buffer.tobytes()
