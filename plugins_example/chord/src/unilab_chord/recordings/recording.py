"""Reads a ManoSharpaData recording, with the objects and supports that it names."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unilab_chord.assets import find_articulated_urdf, find_asset, find_support_file
from unilab_chord.hands.anatomy import HUMAN_SLOT_LINKS, SIDES
from unilab_chord.recordings.columns import Columns
from unilab_chord.recordings.objects import Link, read_urdf
from unilab_chord.reference import MAX_BODIES, Hinge, Motion, Reference, Support
from unilab_core import UserError
from unilab_core.errors import located

_SLOTS = len(HUMAN_SLOT_LINKS)


@dataclass(frozen=True)
class Assets:
    urdfs: list[Path]
    meshes: list[Path]
    support: Path | None


def find_assets(path: Path, object_urdf: Path | None) -> Assets:
    path = path.absolute()
    with located(str(path)):
        columns = Columns(path)
        if not 1 <= (bodies := columns.length("object_body_names")) <= MAX_BODIES:
            raise UserError(
                f"column object_body_names lists {bodies} bodies; 1 to {MAX_BODIES} are supported."
            )
        if object_urdf:
            return Assets([object_urdf], [], find_support_file(path))
        urdfs = _files(columns, "object_urdf_paths", path) or [
            find_articulated_urdf(path, str(columns.value("object_name")))
        ]
        return Assets(urdfs, _files(columns, "object_mesh_paths", path), find_support_file(path))


def read_recording(path: Path, joints: tuple[str, ...], object_urdf: Path | None) -> Reference:
    """Everything is checked before the slow work of splitting meshes begins."""
    assets = find_assets(path, object_urdf)
    supports = _supports(assets.support) if assets.support else ()
    with located(str(path)):
        columns = Columns(path)
        names = columns.items("object_body_names")
        links, hinge = _read_objects(assets, len(names))
        order = list(range(len(names)))
        if hinge and names == [links[1].name, links[0].name]:
            order.reverse()  # the parent comes first
        motion = _read_motion(columns, joints, order, hinge is not None)
        radii = _positive(columns, "object_mesh_radius", len(names))
    bodies = (link.solid(radii[index]) for link, index in zip(links, order, strict=True))
    return Reference(motion, tuple(bodies), supports, hinge)


def _supports(file: Path) -> tuple[Support, ...]:
    try:
        from unilab_chord.recordings.supports import read_supports
    except ImportError as error:
        raise UserError(
            f"Reading {file} needs usd-core, which has no release for some platforms and Pythons."
        ) from error
    return read_supports(file)


def _files(columns: Columns, name: str, recording: Path) -> list[Path]:
    written = columns.items(name)
    with located(f"column {name}"):
        return [find_asset(str(stored), recording) for stored in written]


def _read_objects(assets: Assets, bodies: int) -> tuple[list[Link], Hinge | None]:
    read = [
        read_urdf(urdf, assets.meshes[index:], published_hinge=True)
        for index, urdf in enumerate(assets.urdfs)
    ]
    links = [link for some, _ in read for link in some]
    if len(read) > 1 and any(hinge for _, hinge in read):
        raise UserError("column object_urdf_paths: an articulated object must be the only one.")
    if len(links) != bodies:
        raise UserError(
            f"column object_body_names lists {bodies} bodies, and "
            f"{', '.join(map(str, assets.urdfs))} describes {len(links)}."
        )
    return links, read[0][1]


def _read_motion(
    columns: Columns, joints: tuple[str, ...], order: list[int], articulated: bool
) -> Motion:
    # A recording of one hand may leave the other's columns empty.
    recorded = (f"robot_{side}_wrist_position" for side in SIDES)
    present = [name in columns.names and columns.length(name) > 0 for name in recorded]
    sides = tuple(side for side, there in zip(SIDES, present, strict=True) if there) or SIDES
    hands = [
        _read_hand(columns, side, joints) | _read_contacts(columns, side, order) for side in sides
    ]
    angles = (
        columns.series("object_articulation")[:, None]
        if articulated
        else np.zeros((columns.frames, 0))
    )
    return Motion(
        _positive(columns, "fps", 1)[0],
        sides,
        joints,
        HUMAN_SLOT_LINKS,
        object_pos=columns.series("object_body_position", len(order), 3)[:, order],
        object_quat=columns.unit_series("object_body_wxyz", len(order), 4)[:, order],
        hinge_pos=angles,
        **{name: np.stack([hand[name] for hand in hands], 1) for name in hands[0]},
    )


def _read_hand(columns: Columns, side: str, joints: tuple[str, ...]) -> dict[str, np.ndarray]:
    hand = {
        "wrist_pos": columns.series(f"robot_{side}_wrist_position", 3),
        "wrist_quat": columns.unit_series(f"robot_{side}_wrist_wxyz", 4),
    }
    column = f"{side}_robot_finger_joint_names"
    names = [str(name).removeprefix(f"{side}_") for name in columns.items(column)]
    for joint in joints:
        if joint not in names:
            raise UserError(f"column {column} lacks the hand's joint {side}_{joint}.")
    angles = columns.series(f"robot_{side}_finger_joints", len(names))
    return hand | {"finger_pos": angles[:, [names.index(joint) for joint in joints]]}


def _read_contacts(columns: Columns, side: str, order: list[int]) -> dict[str, np.ndarray]:
    prefix = f"mano_{side}_object_contact"
    parts = np.zeros((columns.frames, _SLOTS), int)
    points = normals = np.zeros((*parts.shape, 3))
    if columns.length(ids := f"{prefix}_part_ids"):
        parts = columns.series(ids, _SLOTS).astype(int)
        columns.require(ids, (parts >= 0) & (parts <= len(order)), "names no body")
        points = columns.series(f"{prefix}_positions", _SLOTS, 3) * (parts > 0)[..., None]
        normals = columns.unit_series(f"{prefix}_normals", _SLOTS, 3, where=parts > 0)
    bodies = np.array([-1, *np.argsort(order)])[parts]
    return {"contact_pos": points, "contact_normal": normals, "contact_body": bodies}


def _positive(columns: Columns, name: str, count: int) -> list[float]:
    values = columns.items(name)
    if [isinstance(v, int | float) and 0 < v < math.inf for v in values] != [True] * count:
        raise UserError(f"column {name} must be {count} positive number(s), not {values}.")
    return [float(np.float32(value)) for value in values]
