"""Exporting a policy as ONNX, with the metadata and the scene needed to run it without UniLab."""

import io
import json
import logging
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor, nn

from unilab_core import ArrayRLEnv, UserError
from unilab_core.config import Overrides
from unilab_core.envs import export_metadata
from unilab_core.errors import notify
from unilab_core.files import user_path
from unilab_core.hookspecs import Policy
from unilab_core.runs import Folder, Run
from unilab_rl.config import TrainSetup
from unilab_rl.environments import build_env, scene_of, to_mjb
from unilab_rl.evaluation.evaluator import Evaluator
from unilab_rl.policies import SavedPolicy

_FORMAT_VERSION = 1
_POLICY, _METADATA, _SCENE, _TABLES = "policy.onnx", "metadata.json", "scene.mjb", "tables.npz"


def export(run: Path | str, output: Path | str | None = None, overrides: Overrides = ()) -> Path:
    """Export a run's policy as `unilab-export` does, and return the folder written.

    `run` is a run's folder or one checkpoint, and `output` defaults to `RUN/export`.
    """
    opened = Run.open(run)
    setup, checkpoint = opened.setup(TrainSetup, overrides), opened.checkpoint
    policy = opened.load_policy()
    with build_env(setup, mode="eval", num_envs=1) as env:
        try:
            _check_signature(policy, opened, setup, env)
        except UserError:
            if not overrides:
                raise
            # What the overrides change is deliberate, but nothing else may have changed.
            _check_signature_without_overrides(policy, opened, setup)
            opened.load_policy(env)
        if len(env.cases) > 1:
            notify(f"An export holds one case, {env.cases[0]}. Choose another with KEY=VALUE.")
        if isinstance(policy, SavedPolicy):
            network, group, state_size = policy.network, policy.group, policy.state_size
        else:
            network, group, state_size = _ExternalPolicy(policy), "actor", 0
        files = {_POLICY: _to_onnx(network, env.observation_sizes[group], state_size)}
        description = export_metadata(env, group)
        if scene := scene_of(env):
            files[_SCENE] = to_mjb(scene.model)
    metadata = {
        "version": _FORMAT_VERSION,
        "task": setup.task.name,
        "checkpoint": checkpoint.name,
        "mujoco_version": mujoco.mj_versionString(),
        "observation_group": group,
        "state_size": state_size,
        **description,
    }
    tables: dict[str, Any] = {}

    def store_table(tensor: Tensor) -> dict[str, str]:
        name = f"table_{len(tables)}"
        tables[name] = tensor.numpy(force=True)
        return {"table": name}

    files[_METADATA] = json.dumps(metadata, indent=2, default=store_table).encode()
    if tables:
        np.savez_compressed(archive := io.BytesIO(), **tables)
        files[_TABLES] = archive.getvalue()
    folder = user_path(output) if output else opened.files.path("export")
    folder.mkdir(parents=True, exist_ok=True)
    _replace_export(Folder(folder), files)
    return folder


def _check_signature(policy: Policy, run: Run, setup: TrainSetup[Any], env: ArrayRLEnv) -> None:
    if not isinstance(policy, SavedPolicy):
        run.load_policy(env)  # another trainer's policy gets only the check that it brings
        return
    try:
        policy.check_against(run, env, strict=True)
    except UserError:
        # The signature came from the evaluation's envs, and may depend on their number.
        with closing(Evaluator(setup)) as evaluator:
            policy.check_against(run, evaluator.env, strict=True)


def _check_signature_without_overrides(policy: Policy, run: Run, changed: TrainSetup[Any]) -> None:
    """Check the run's own config, but on the new backend, since its own may not be installed."""
    setup = run.setup(TrainSetup, {"env.backend": changed.env.backend})
    with build_env(setup, mode="eval", num_envs=1) as env:
        _check_signature(policy, run, setup, env)


def _replace_export(folder: Folder, files: Mapping[str, bytes]) -> None:
    """Write `files`, replacing only those of an earlier export."""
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
    """Return the names of the files of the export in `folder`, as its metadata implies them."""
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


class _ExternalPolicy(nn.Module):
    """Another trainer's policy, which must be a function of `actor` made of torch operations."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: Tensor) -> Tensor:
        return self.policy({"actor": obs})


def _to_onnx(network: nn.Module, observation_size: int, state_size: int) -> bytes:
    inputs = {"obs": torch.zeros(2, observation_size)}
    if state_size:
        inputs["state"] = torch.zeros(2, state_size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["action", "next_state"] if state_size else ["action"],
            # torch infers that the state's batch axis is the observation's, and reuses its name.
            dynamic_shapes=[{0: "batch"}, {0: torch.export.Dim.DYNAMIC}][: len(inputs)],
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _strip_source_paths(model)
    return model.SerializeToString()


def _strip_source_paths(message: Any) -> None:
    """Remove the notes in which torch records each node's source file on this machine."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _strip_source_paths(part)
