"""Reads a ManoSharpaData Parquet recording, with the objects and supports that it names."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unilab_chord.hands.sharpa import HUMAN_SLOT_LINKS
from unilab_chord.recordings.objects import ObjectLink, read_urdf
from unilab_chord.scene.assets import find_asset, search_folders
from unilab_chord.scene.reference import (
    MAX_BODIES,
    MAX_FRAMES,
    SIDES,
    UNIT_TOLERANCE,
    Hinge,
    Motion,
    Reference,
    Support,
)
from unilab_core import UserError
from unilab_core.errors import located

_NUM_SLOTS = len(HUMAN_SLOT_LINKS)


class ColumnReader:
    """Checked access to a recording's one row. Errors name the column and the frame."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._metadata = pq.read_metadata(path)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"not a Parquet file, or cut short ({error})") from error
        if self._metadata.num_rows != 1:
            raise UserError(f"a recording is one row, and this has {self._metadata.num_rows}.")
        self.names = set(self._metadata.schema.to_arrow_schema().names)
        self.frames = self.length("object_body_position")
        if not 2 <= self.frames <= MAX_FRAMES:
            raise UserError(
                f"column object_body_position has {self.frames:,} frames; "
                f"2 to {MAX_FRAMES:,} are supported."
            )

    def value(self, name: str) -> Any:
        return self._cell(name)[0].as_py()

    def items(self, name: str) -> list[Any]:
        value = self.value(name)
        return value if isinstance(value, list) else [] if value is None else [value]

    def length(self, name: str) -> int:
        cell = self._cell(name)
        return (pc.list_value_length(cell)[0].as_py() or 0) if _is_list(cell) else 0

    def series(self, name: str, *shape: int) -> np.ndarray:
        """Return a finite column, (frames, *shape), rounded to float32 and held as float64."""
        if (length := self.length(name)) != self.frames:
            hint = "" if length else " Use the `processed` stage, not a `_loaded` one."
            raise UserError(
                f"column {name} has {length} frames, and object_body_position {self.frames}.{hint}"
            )
        values = pc.list_flatten(self._cell(name))
        for size in shape:
            lengths = pc.list_value_length(values).fill_null(0) if _is_list(values) else [0]
            self.require(name, np.asarray(lengths) == size, f"does not have shape {shape}")
            values = pc.list_flatten(values)
        try:
            numbers = values.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowException as error:
            raise UserError(f"column {name} does not hold numbers of shape {shape}.") from error
        self.require(name, np.isfinite(numbers), "holds NaN, infinity or null")
        return numbers.astype(float).reshape(self.frames, *shape)

    def unit_series(self, name: str, *shape: int, where: np.ndarray | bool = True) -> np.ndarray:
        """Return a `series` of unit vectors `where` it is used, and of zeros elsewhere."""
        values = self.series(name, *shape)
        length = np.linalg.norm(values, axis=-1)
        used = np.broadcast_to(where, length.shape)
        self.require(name, ~used | (abs(length - 1) < UNIT_TOLERANCE), "is not of unit length")
        return np.where(used[..., None], values / np.maximum(length, 1e-9)[..., None], 0.0)

    def require(self, name: str, good: np.ndarray, problem: str) -> None:
        if not good.all():
            frame = int(good.argmin()) * self.frames // good.size
            raise UserError(f"column {name} {problem} at frame {frame}.")

    def _cell(self, name: str) -> pa.Array:
        if name not in self.names:
            raise UserError(f"there is no column {name}, so this is not ManoSharpaData.")
        try:
            with pq.ParquetFile(self._path, metadata=self._metadata) as file:
                return file.read([name]).column(0).combine_chunks()
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"column {name} is damaged ({error})") from error


def _is_list(array: pa.Array) -> bool:
    return isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


@dataclass(frozen=True)
class ParquetAssets:
    """The files that a recording refers to."""

    urdfs: list[Path]
    meshes: list[Path]
    support: Path | None


def find_assets(path: Path, object_urdf: Path | None) -> ParquetAssets:
    path = path.absolute()
    with located(str(path)):
        columns = ColumnReader(path)
        if not 1 <= (bodies := columns.length("object_body_names")) <= MAX_BODIES:
            raise UserError(
                f"column object_body_names lists {bodies} bodies; 1 to {MAX_BODIES} are supported."
            )
        if object_urdf:
            return ParquetAssets([object_urdf], [], _find_support_file(path))
        urdfs = _find_files(columns, "object_urdf_paths", path) or [
            _find_articulated_urdf(path, str(columns.value("object_name")))
        ]
        return ParquetAssets(
            urdfs, _find_files(columns, "object_mesh_paths", path), _find_support_file(path)
        )


def _find_support_file(recording: Path) -> Path | None:
    partitions = dict(unquote(part).partition("=")[::2] for part in recording.parent.parts)
    sequence = partitions.get("sequence_id", recording.stem)
    robot = partitions.get("robot_name", "sharpa_wave")
    candidates = (
        folder / inside / name
        for name in (f"{sequence}_{robot}_support.usda", f"{sequence}_support.usda")
        for folder in search_folders(recording)
        for inside in ("reconstructed_stage", "")
    )
    return next(filter(Path.is_file, candidates), None)


def _find_articulated_urdf(recording: Path, object_name: str) -> Path:
    candidates = [recording.parent / f"{object_name}.urdf"]
    for dataset in search_folders(recording)[1:]:
        urdfs = dataset / "object_assets" / "urdfs"
        candidates.append(urdfs / dataset.name / f"{object_name}.urdf")
        candidates.append(urdfs / "arctic" / f"{object_name}_art.urdf")
    if (found := next(filter(Path.is_file, candidates), None)) is None:
        raise UserError(
            "column object_urdf_paths is empty, which means an articulated object, and there is "
            f"no {' or '.join(map(str, candidates))}. Name the file with task.object_urdf."
        )
    return found


def read_parquet(path: Path, joints: tuple[str, ...], object_urdf: Path | None) -> Reference:
    """Read a recording. All of it is checked before the slow decomposition of its meshes."""
    assets = find_assets(path, object_urdf)
    supports = _read_support_file(assets.support) if assets.support else ()
    with located(str(path)):
        columns = ColumnReader(path)
        names = columns.items("object_body_names")
        links, hinge = _read_objects(assets, len(names))
        order = list(range(len(names)))
        if hinge and names == [links[1].name, links[0].name]:
            order.reverse()  # The parent comes first.
        motion = _read_motion(columns, joints, order, hinge is not None)
        radii = _read_positive(columns, "object_mesh_radius", len(names))
    bodies = (link.to_rigid_body(radii[index]) for link, index in zip(links, order, strict=True))
    return Reference(motion, tuple(bodies), supports, hinge)


def _read_support_file(file: Path) -> tuple[Support, ...]:
    try:
        from unilab_chord.recordings.usd import read_supports
    except ImportError as error:
        raise UserError(
            f"Reading {file} needs usd-core, which has no release for some platforms and Pythons."
        ) from error
    return read_supports(file)


def _find_files(columns: ColumnReader, name: str, recording: Path) -> list[Path]:
    written = columns.items(name)
    with located(f"column {name}"):
        return [find_asset(str(stored), recording) for stored in written]


def _read_objects(assets: ParquetAssets, bodies: int) -> tuple[list[ObjectLink], Hinge | None]:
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
    columns: ColumnReader, joints: tuple[str, ...], order: list[int], articulated: bool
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
        _read_positive(columns, "fps", 1)[0],
        sides,
        joints,
        HUMAN_SLOT_LINKS,
        object_pos=columns.series("object_body_position", len(order), 3)[:, order],
        object_quat=columns.unit_series("object_body_wxyz", len(order), 4)[:, order],
        hinge_pos=angles,
        **{name: np.stack([hand[name] for hand in hands], 1) for name in hands[0]},
    )


def _read_hand(columns: ColumnReader, side: str, joints: tuple[str, ...]) -> dict[str, np.ndarray]:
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


def _read_contacts(columns: ColumnReader, side: str, order: list[int]) -> dict[str, np.ndarray]:
    prefix = f"mano_{side}_object_contact"
    parts = np.zeros((columns.frames, _NUM_SLOTS), int)
    points = normals = np.zeros((*parts.shape, 3))
    if columns.length(ids := f"{prefix}_part_ids"):
        parts = columns.series(ids, _NUM_SLOTS).astype(int)
        columns.require(ids, (parts >= 0) & (parts <= len(order)), "names no body")
        points = columns.series(f"{prefix}_positions", _NUM_SLOTS, 3) * (parts > 0)[..., None]
        normals = columns.unit_series(f"{prefix}_normals", _NUM_SLOTS, 3, where=parts > 0)
    bodies = np.array([-1, *np.argsort(order)])[parts]
    return {"contact_pos": points, "contact_normal": normals, "contact_body": bodies}


def _read_positive(columns: ColumnReader, name: str, count: int) -> list[float]:
    values = columns.items(name)
    if [isinstance(v, int | float) and 0 < v < math.inf for v in values] != [True] * count:
        raise UserError(f"column {name} must be {count} positive number(s), not {values}.")
    return [float(np.float32(value)) for value in values]
