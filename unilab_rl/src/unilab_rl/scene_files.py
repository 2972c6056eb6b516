"""A scene's model as a file that plain MuJoCo opens."""

import re

import mujoco
import numpy as np

from unilab_core.sim import Scene


def as_mjb(model: mujoco.MjModel) -> bytes:
    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, buffer=buffer)
    # The assets are inside it, so their paths say only where they lay on this machine.
    paths = model.paths.split(b"\0")
    names = (re.split(rb"[/\\]", path)[-1].ljust(len(path), b"\0") for path in paths)
    return buffer.tobytes().replace(model.paths, b"\0".join(names))


def variants_in(scene: Scene, world: int) -> dict[str, int]:
    """As `Scene.model_with` takes them."""
    return {name: int(variants.index[world]) for name, variants in scene.variants.items()}
