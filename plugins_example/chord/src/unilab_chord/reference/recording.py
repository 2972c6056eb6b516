"""Reads a ManoSharpaData recording, with the object and supports that it names."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from unilab_chord.hands.anatomy import HUMAN_SLOT_LINKS, JOINTS, SIDES
from unilab_chord.reference.assets import find_asset, find_support_file
from unilab_chord.reference.columns import Columns
from unilab_chord.reference.model import Motion, Reference
from unilab_chord.reference.objects import read_object
from unilab_chord.reference.supports import read_supports
from unilab_core import UserError
from unilab_core.errors import located

_SLOTS = len(HUMAN_SLOT_LINKS)


def read_recording(path: Path) -> Reference:
    path = path.absolute()
    with located(str(path)):
        columns = Columns(path)
        bodies, urdfs = columns.length("object_body_names"), columns.length("object_urdf_paths")
        if bodies != 1 or urdfs != 1:
            raise UserError(
                f"only one rigid object is supported; object_body_names lists {bodies} "
                f"and object_urdf_paths {urdfs}."
            )
        motion = _read_motion(columns)
        radius = _positive(columns, "object_mesh_radius")
        assets = []
        for column in ("object_urdf_paths", "object_mesh_paths"):
            with located(f"column {column}"):
                assets.append(find_asset(str(_single(columns, column)), path))
    support_file = find_support_file(path)
    supports = read_supports(support_file) if support_file else ()
    return Reference(motion, read_object(assets[0], assets[1], radius), supports)


def _read_motion(columns: Columns) -> Motion:
    hands = [_read_hand(columns, side) for side in SIDES]
    return Motion(
        fps=_positive(columns, "fps"),
        object_pos=columns.series("object_body_position", 1, 3)[:, 0],
        object_quat=columns.unit_series("object_body_wxyz", 1, 4)[:, 0],
        **{name: np.stack([hand[name] for hand in hands], 1) for name in hands[0]},
    )


def _read_hand(columns: Columns, side: str) -> dict[str, np.ndarray]:
    hand = {
        "wrist_pos": columns.series(f"robot_{side}_wrist_position", 3),
        "wrist_quat": columns.unit_series(f"robot_{side}_wrist_wxyz", 4),
    }
    names = columns.value(f"{side}_robot_finger_joint_names") or []
    for joint in JOINTS:
        if f"{side}_{joint}" not in names:
            raise UserError(f"column {side}_robot_finger_joint_names lacks {side}_{joint}.")
    order = [names.index(f"{side}_{joint}") for joint in JOINTS]
    hand["finger_pos"] = columns.series(f"robot_{side}_finger_joints", len(names))[:, order]

    contact = f"mano_{side}_object_contact"
    if columns.length(f"{contact}_part_ids") == 0:
        nothing = np.zeros((columns.frames, _SLOTS, 3))
        return hand | {"contact_pos": nothing, "contact_normal": nothing}
    touching = columns.series(f"{contact}_part_ids", _SLOTS) > 0
    return hand | {
        "contact_pos": columns.series(f"{contact}_positions", _SLOTS, 3) * touching[..., None],
        "contact_normal": columns.unit_series(f"{contact}_normals", _SLOTS, 3, where=touching),
    }


def _single(columns: Columns, name: str) -> Any:
    value = columns.value(name)
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _positive(columns: Columns, name: str) -> float:
    value = _single(columns, name)
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UserError(f"column {name} must be one positive number, not {value!r}.")
    return float(np.float32(value))
