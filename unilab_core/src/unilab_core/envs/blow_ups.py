"""Explaining a NaN or an infinity: its env, its source and its joint, and the steps before it."""

import shlex
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import mujoco
import numpy as np
from torch import Tensor

from unilab_core.errors import UserError
from unilab_core.sim.model.loading import copy_model
from unilab_core.sim.scene import Scene

_SAVED_STEPS = 50


def fastest_joint(model: mujoco.MjModel, qvel: Tensor) -> str:
    """Return a sentence that names the fastest joint in one env's last finite `qvel`, (nv,).

    An unstable joint speeds up over several steps, but the NaN reaches all of its robot at once.
    """
    speeds = qvel.abs().numpy(force=True)
    if not speeds.any():
        return "A step earlier, nothing moved."
    joint = model.joint(model.dof_jntid[speeds.argmax()])
    name = joint.name or f"that of {model.body(joint.bodyid[0]).name}"
    return f"A step earlier its fastest joint was {name}, at {speeds.max():.3g} rad/s or m/s."


class FirstBlowUp:
    """Keeps the first env whose physics diverges in a series of steps, without a device sync."""

    def __init__(self) -> None:
        self._found: tuple[Tensor, Tensor] | None = None
        """The env's index, or -1, and its last finite `qvel`."""

    def record(self, info: Mapping[str, Any]) -> None:
        """Take note of one step's `info`."""
        if "qvel_before" in info:
            happened, env = info["non_finite"]["physics"].byte().max(0, keepdim=True)
            latest = env.where(happened.bool(), -1), info["qvel_before"][env]
            (env, qvel), (earlier_env, earlier_qvel) = latest, self._found or latest
            stands = earlier_env >= 0
            self._found = earlier_env.where(stands, env), earlier_qvel.where(stands, qvel)

    def explain(self, env: Any) -> str:
        """Return sentences that name the env and its joint in `env`'s scene, or "" if none."""
        if self._found is None or (index := int(self._found[0])) < 0:
            return ""
        joint = fastest_joint(env.scene.model, self._found[1][0])
        return f"Physics first blew up in env {index}. {joint}"


class NanGuard:
    """Implements `env.stop_at_nan`. It keeps recent states, and waits for the device each step."""

    def __init__(self) -> None:
        self._recent: deque[dict[str, Tensor]] = deque(maxlen=_SAVED_STEPS)

    def remember(self, scene: Scene | None) -> None:
        """Keep the state from which a step is about to begin."""
        if scene:
            state, control = scene.state, scene.backend.control
            values = {"qpos": state.qpos, "qvel": state.qvel, "ctrl": control.ctrl}
            self._recent.append({name: values[name].clone() for name in values})

    def check(
        self, scene: Scene | None, diverged: Tensor, sources: Mapping[str, Tensor], steps: Tensor
    ) -> None:
        """Raise a `UserError` for the first env that `diverged`, after `steps` of its episode."""
        if not diverged.any():
            return
        env = int(diverged.nonzero()[0])
        names, step = [name for name in sources if sources[name][env]], int(steps[env])
        message = f"Env {env} went non-finite in {', '.join(names)}, in step {step} of its episode."
        if scene:
            if "physics" in names:
                message += f" {fastest_joint(scene.model, self._recent[-1]['qvel'][env])}"
            saved = shlex.quote(str(self._save(scene, env, step)))
            message += f"\nThe steps before it are the keyframes of: unilab-view {saved}"
        raise UserError(message)

    def check_reset(self, observations: Mapping[str, Tensor], mask: Tensor) -> None:
        """Raise a `UserError` if a masked env starts with one of these terms non-finite."""
        for name, values in observations.items():
            if (envs := (mask & ~values.isfinite().all(1)).nonzero()).numel():
                raise UserError(f"Env {int(envs[0])} went non-finite in {name}, as it was reset.")

    def _save(self, scene: Scene, env: int, step: int) -> Path:
        """Write the scene as MJCF, with a keyframe for each remembered step of the episode."""
        spec = scene.spec()
        spec.compile()  # which attaches the entities' own keyframes, so that they can be deleted
        for key in spec.keys:
            spec.delete(key)
        spec.nkey = 0
        states = list(self._recent)[-step:]
        for index, state in enumerate(states, start=step - len(states) + 1):
            values = {name: np.nan_to_num(state[name][env].numpy(force=True)) for name in state}
            spec.add_key(name=f"before step {index}", **values)
        return copy_model(spec, Path(mkdtemp(prefix="unilab-nan-"), "scene.xml"))
