"""Writes a policy, and what it takes to run it, in formats that need no UniLab."""

import io
import json
import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from torch import Tensor

from unilab_core import ArrayRLEnv, UserError
from unilab_core.config import Overrides
from unilab_core.envs import export_metadata
from unilab_core.errors import notify
from unilab_core.files import user_path
from unilab_core.hookspecs import Policy
from unilab_core.runs import Folder, Run
from unilab_rl.collection.environments import build_env
from unilab_rl.config import TrainSetup
from unilab_rl.evaluation.evaluator import Evaluator
from unilab_rl.exporting.onnx import as_onnx
from unilab_rl.networks import state_size_of
from unilab_rl.runs.policies import SavedPolicy
from unilab_rl.scene_files import as_mjb

VERSION = 1
_POLICY, _METADATA, _SCENE, _TABLES = "policy.onnx", "metadata.json", "scene.mjb", "tables.npz"


def export(run: Path | str, output: Path | str | None = None, overrides: Overrides = ()) -> Path:
    """Do what `unilab-export` does, and return the folder written: `RUN/export` by default."""
    opened = Run.open(run)
    setup, checkpoint = opened.setup(TrainSetup, overrides), opened.checkpoint
    policy = opened.load_policy()
    with build_env(setup, mode="eval", num_envs=1) as env:
        try:
            _require_fit(policy, opened, setup, env)
        except UserError:
            if not overrides:
                raise
            # What they change is meant, as in an evaluation, but nothing else may have changed.
            _require_fit_without_overrides(policy, opened, setup)
            opened.load_policy(env)
        if len(env.cases) > 1:
            notify(f"An export holds one case, {env.cases[0]}. Choose another with KEY=VALUE.")
        group, state_size = "actor", 0
        if isinstance(policy, SavedPolicy):
            group, state_size = policy.group, state_size_of(policy.network)
        files = {_POLICY: as_onnx(policy, env.observation_sizes[group])}
        description = export_metadata(env, group)
        if hasattr(env, "scene"):
            files[_SCENE] = as_mjb(env.scene.model)
    metadata = {
        "version": VERSION,
        "task": setup.task.name,
        "checkpoint": checkpoint.name,
        "mujoco_version": mujoco.mj_versionString(),
        "observation_group": group,
        "state_size": state_size,
        **description,
    }
    tables: dict[str, Any] = {}

    def set_aside(tensor: Tensor) -> dict[str, str]:
        name = f"table_{len(tables)}"
        tables[name] = tensor.numpy(force=True)
        return {"table": name}

    files[_METADATA] = json.dumps(metadata, indent=2, default=set_aside).encode()
    if tables:
        np.savez_compressed(archive := io.BytesIO(), **tables)
        files[_TABLES] = archive.getvalue()
    folder = user_path(output) if output else opened.files.path("export")
    folder.mkdir(parents=True, exist_ok=True)
    _replace_export(Folder(folder), files)
    return folder


def _require_fit(policy: Policy, run: Run, setup: TrainSetup[Any], env: ArrayRLEnv) -> None:
    if not isinstance(policy, SavedPolicy):
        run.load_policy(env)  # Another trainer's has only the check that any policy may have.
        return
    try:
        policy.check_against(run, env, exactly=True)
    except UserError:
        # A description may depend on the worlds, so only an evaluation's own can settle it.
        with closing(Evaluator(setup)) as evaluator:
            policy.check_against(run, evaluator.env, exactly=True)


def _require_fit_without_overrides(policy: Policy, run: Run, changed: TrainSetup[Any]) -> None:
    """But for the backend, since the run's own may not be at hand."""
    setup = run.setup(TrainSetup, {"env.backend": changed.env.backend})
    with build_env(setup, mode="eval", num_envs=1) as env:
        _require_fit(policy, run, setup, env)


def _replace_export(folder: Folder, files: Mapping[str, bytes]) -> None:
    earlier = _earlier_export(folder, has_scene=_SCENE in files)
    for name in sorted(files.keys() - earlier):
        if os.path.lexists(folder.root / name):
            raise UserError(
                f"{folder.root / name} is not part of an earlier export, so it is not replaced. "
                "Move it, or choose another --output."
            )
    # All are written before any is put in place, so a full disk cannot mix two exports.
    with ExitStack() as drafts:
        for name, contents in files.items():
            stream = drafts.enter_context(folder.write(name))
            stream.write(contents)
            stream.flush()
    for name in earlier - files.keys():
        folder.remove(name)


def _earlier_export(folder: Folder, has_scene: bool) -> set[str]:
    """The names of its files, going by its metadata, which need not tell of a task's scene."""
    try:
        text = folder.path(_METADATA).read_text(encoding="utf-8")
        metadata = json.loads(text)
    except (OSError, ValueError):
        return set()
    if not isinstance(metadata, dict) or not {"checkpoint", "mujoco_version"} <= metadata.keys():
        return set()
    optional = {
        _SCENE: has_scene or "physics_dt" in metadata,
        _TABLES: '"table": "table_0"' in text,
    }
    return {_POLICY, _METADATA, *(name for name, present in optional.items() if present)}
