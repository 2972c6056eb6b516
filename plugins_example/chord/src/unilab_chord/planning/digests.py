"""What a plan depends on, and a digest of it."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from unilab_chord.recordings.selection import Selection
from unilab_chord.settings import ChordSettings
from unilab_core.files import digest_of

_SETTINGS = (
    "start_frame",
    "end_frame",
    "speed",
    "keep_idle_hand",
    "self_collision",
    "hull_vertices",
    "wrist",
    "hinge_limit",
    "plan_anchor",
    "plan_seed",
    "plan_budget",
    "arm_base",
    "arm_mount",
)
"""The keys whose values a plan depends on."""
_SOURCES = ("reference", "object_urdf", "hand_model", "arm", "arm_flange")
"""The keys that say where the rest is read from."""
_BOOKKEEPING = ("name", "path", "bvh", "_sizes")
"""In the names of a model's arrays that say where things are kept, which a copy changes."""
_BITS, _NEGLIGIBLE = 14, 1e-9


def name_the_same_inputs(one: ChordSettings, other: ChordSettings) -> bool:
    """If so their digests are equal, and nothing need be read to know it."""

    def inputs(cfg: ChordSettings) -> list[Any]:
        sources = [getattr(cfg, key) for key in _SOURCES]
        paths = [name and Path(name).absolute() for name in sources]
        return [*paths, *(getattr(cfg, key) for key in _SETTINGS)]

    return inputs(one) == inputs(other)


def purpose_of(selection: Selection) -> str:
    """The same for a recording and a robot as they were given, and as a run keeps them."""
    arm = selection.arm
    inputs = {
        "settings": {key: getattr(selection.cfg, key) for key in _SETTINGS},
        "reference": selection.whole,
        "hand": selection.model.spec.model_dump(exclude={"right", "left", "pair_by_shape"}),
        "rig": _compiled(selection.rig.mjspec),
        "arm": arm and (_compiled(arm.spec), arm.efforts, arm.flange.body, arm.flange.pose),
    }
    return digest_of(inputs, _rounded)


def _compiled(robot: mujoco.MjSpec) -> dict[str, np.ndarray]:
    """Arrays of zeros are left out, since a later MuJoCo has more of them."""
    model = robot.copy().compile()
    names = (name for name in dir(model) if not any(word in name for word in _BOOKKEEPING))
    members = {name: getattr(model, name) for name in names}
    return {name: v for name, v in members.items() if isinstance(v, np.ndarray) and v.any()}


def _rounded(values: np.ndarray) -> np.ndarray:
    """To about four digits, so that a run's six-digit copy of the generated hands is as they are.

    The digits are binary, since numbers that people write would sit on decimal ties.
    """
    if values.dtype.kind != "f":
        return values
    fraction, exponent = np.frexp(np.where(np.abs(values) < _NEGLIGIBLE, 0.0, values))
    return np.asarray(np.ldexp(np.round(np.ldexp(fraction, _BITS)), exponent - _BITS))
