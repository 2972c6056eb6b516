"""Reads a motion from a CSV file, as NumPy, pandas or a spreadsheet saves it."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unilab_core import UserError
from unilab_core.errors import notify_once
from unilab_humanoid.motion import (
    MAX_FRAMES,
    MotionClip,
    format_names,
    normalize_name,
    require_frame_width,
)

_LAFAN1_FPS = 30
_MAX_LINE_LENGTH = 100_000
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#{3,}[,;\t])")
# These match column names after `normalize_name`.
_INDEX_COLUMN = re.compile(r"|(frame|step)(s|id|idx|index|no|num|number)?|index|idx|unnamed0")
_TIME_COLUMN = re.compile(r"(?:t|time|timestamp|elapsed)(s|secs?|seconds|ms)?|secs?|seconds")
_QUAT_COLUMN = re.compile(r"q[wxyz]$|quat|rot|ori")
_ROOT_COLUMN = re.compile(
    r"(root|base|pelvis)?"
    r"(p|position|trans(late|lation)?|q|quat(ernion)?|rot(ation)?|ori(entation)?)?[wxyz0-3]m?"
)


def read_csv_motion(
    path: Path, joints: Sequence[str], fps: float | None, as_written: bool
) -> MotionClip:
    """Read a motion. Without a header, the columns are position, quaternion xyzw and joints."""
    table = _CsvTable(path)
    header = table.header or [f"column {index}" for index in range(table.width)]
    keys, joint_keys = list(map(normalize_name, header)), set(map(normalize_name, joints))
    index_columns = [column for column, key in enumerate(keys) if _INDEX_COLUMN.fullmatch(key)]
    time_columns = [column for column, key in enumerate(keys) if _TIME_COLUMN.fullmatch(key)]
    columns = [c for c in range(table.width) if c not in index_columns + time_columns]
    columns = _drop_extra_columns(columns, header, joint_keys)
    require_frame_width(len(columns), joints)
    if fps is None and not time_columns and not as_written:
        raise UserError(
            "it has no column of times, so give its frame rate as task.motion_fps. "
            f"The retargeted LAFAN1 has {_LAFAN1_FPS}."
        )

    root_columns, quat_is_named = _root_columns(columns, keys, joint_keys)
    joint_columns = [column for column in columns if column not in root_columns]
    values = table.numbers([*root_columns, *joint_columns])
    rows = np.arange(len(values))
    if not as_written:
        # A column named `step` may count footsteps.
        if counters := [c for c in index_columns if not keys[c].startswith("step")]:
            counter = max(counters, key=lambda column: keys[column].startswith("frame"))
            rows = _rows_by_frame_number(table.numbers([counter])[:, 0])
        if time_columns and (np.diff(table.numbers(time_columns[:1])[rows, 0]) < 0).all():
            rows = rows[::-1]
    if fps is None and time_columns:
        per_second = 1000 if keys[time_columns[0]].endswith("ms") else 1
        fps = _fps_from_times(table.numbers(time_columns[:1])[rows, 0] / per_second)

    names: tuple[str, ...] | None = tuple(header[column] for column in joint_columns)
    if all(header[c][-1].isdigit() and keys[c] not in joint_keys for c in joint_columns):
        names = _joint_names_in_comments(table.comments, joint_keys)
    pos, quat, joint_pos = np.split(values[rows], [3, 7], axis=1)
    return MotionClip(
        fps or _LAFAN1_FPS, pos, quat, joint_pos, names, None if quat_is_named else "xyzw"
    )


def _drop_extra_columns(columns: list[int], header: list[str], joint_keys: set[str]) -> list[int]:
    """Leave out velocities, contacts and the like, if the names identify the whole pose."""
    keys = {column: normalize_name(header[column]) for column in columns}
    used = [c for c in columns if keys[c] in joint_keys or _ROOT_COLUMN.fullmatch(keys[c])]
    if len(used) != 7 + len(joint_keys) or used == columns:
        return columns
    unused = [header[column] for column in columns if column not in used]
    notify_once(f"The motion's columns {format_names(unused)} are not used.")
    return used


def _root_columns(
    columns: list[int], keys: list[str], joint_keys: set[str]
) -> tuple[list[int], bool]:
    """Return the columns of x, y, z and wxyz, and whether names gave the quaternion's order."""

    def by_axis(candidates: list[int], axes: str) -> list[int] | None:
        by_letter = {keys[column].removesuffix("m")[-1:]: column for column in candidates}
        return [by_letter[axis] for axis in axes] if by_letter.keys() == set(axes) else None

    not_joints = [column for column in columns if keys[column] not in joint_keys]
    root = not_joints if len(not_joints) == 7 else columns[:7]
    quat = [column for column in root if _QUAT_COLUMN.search(keys[column])]
    quat = quat if len(quat) == 4 else root[3:]
    pos = [column for column in root if column not in quat]
    wxyz = by_axis(quat, "wxyz")
    return [*(by_axis(pos, "xyz") or pos), *(wxyz or [quat[3], *quat[:3]])], wxyz is not None


def _joint_names_in_comments(comments: list[str], joint_keys: set[str]) -> tuple[str, ...] | None:
    """Return the joints in the order in which the comments list them, if they do."""
    text = "\n".join(comments)
    splits = re.findall(r"\w+", text), re.split(r"[,;:|\t\n]", text)
    found = (
        tuple(word for word in words if normalize_name(word) in joint_keys) for words in splits
    )
    names = max(found, key=len)
    return names if len(names) > len(joint_keys) / 2 else None


def _rows_by_frame_number(frames: np.ndarray) -> np.ndarray:
    """Return the indices that sort the frame numbers, which may have no gap or duplicate."""
    rows = np.argsort(frames, kind="stable")
    steps = np.diff(frames[rows])
    if (uneven := (steps == 0) | (steps > 1.5 * steps.min(initial=np.inf))).any():
        at = (steps == 0).argmax() if 0 in steps else uneven.argmax()
        before, after = frames[rows][at : at + 2]
        raise UserError(
            f"its frame {before:g} is followed by {after:g}. Make its frames one even sequence."
        )
    return rows


def _fps_from_times(times: np.ndarray) -> float:
    steps = np.diff(times)
    if not len(steps) or not (abs(steps - steps.mean()) < steps.mean() / 2).all():
        raise UserError(
            "its times do not rise evenly. Fill the gaps, or give task.motion_fps to ignore them."
        )
    return float(1 / steps.mean())


class _CsvTable:
    """A text table. Rows are parsed on demand, so that one of the wrong kind is refused quickly."""

    header: list[str] | None
    comments: list[str]
    """The comment lines above the first row, without their #."""

    def __init__(self, path: Path) -> None:
        lines = _read_lines(path)
        self._rows = rows = {n: line for n, line in lines.items() if not _is_comment(line)}
        if len(rows) < 2:
            raise UserError("it has fewer than two rows.")
        first, second, *_ = rows
        self._separator = next((mark for mark in ";\t," if mark in rows[max(rows)].strip()), " ")
        self.comments = [line.lstrip("# ") for number, line in lines.items() if number < first]
        cells = _split(rows[first], self._separator)
        self.width = len(cells)
        self._parse_row(second, columns=())  # This catches a title in place of the first row.
        if _is_header(cells):
            self.header = cells
            del rows[first]
        else:
            # NumPy writes a header as a comment, with whichever separator it was given.
            splits = (_split(line, mark) for line in reversed(self.comments) for mark in ";\t, ")
            self.header = next((names for names in splits if len(names) == self.width), None)

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return these columns, (rows, columns). They must be finite; others may hold anything."""
        return np.array([self._parse_row(line, columns) for line in self._rows])

    def _parse_row(self, line: int, columns: Sequence[int]) -> list[float]:
        cells = _split(self._rows[line], self._separator)
        if len(cells) != self.width:
            raise UserError(
                f"line {line} has {len(cells)} values, and the first has {self.width}. Only a "
                "header may come before the frames, so start a title or a note with #."
            )
        numbers = []
        for column in columns:
            number = _parse_number(cell := cells[column])
            if number is None or not math.isfinite(number):
                content = repr(cell[:30]) if cell else "nothing"
                raise UserError(
                    f"line {line}, column {column + 1} holds {content}. Every value must be a "
                    "finite number."
                )
            numbers.append(number)
        return numbers


def _read_lines(path: Path) -> dict[int, str]:
    """Return the lines that are not blank, by their numbers from 1."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(
            "it is not an .npz, a .pkl or UTF-8 text. If it is a table, save it as CSV in UTF-8."
        ) from None
    if text.count("\n") > MAX_FRAMES:
        raise UserError(f"it has over {MAX_FRAMES:,} lines, the most that are read.")
    lines = {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")}
    if max(map(len, lines.values()), default=0) > _MAX_LINE_LENGTH:
        raise UserError(f"it has a line of over {_MAX_LINE_LENGTH:,} characters.")
    if lines.get(1, "").lstrip('"').lower().startswith("sep="):  # Excel may write this first.
        del lines[1]
    return lines


def _is_comment(line: str) -> bool:
    # A spreadsheet's #N/A or #REF! in the first column marks a bad frame, which must not vanish.
    return line.lstrip().startswith("#") and not _SPREADSHEET_ERROR.match(line.lstrip())


def _is_header(cells: list[str]) -> bool:
    """Return whether the cells are mostly words, or are pandas' default column numbers."""
    filled = [cell for cell in cells if cell]
    words = sum(_parse_number(cell) is None for cell in filled)
    return words > len(filled) / 2 or filled == [str(index) for index in range(len(filled))]


def _split(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise UserError(f"it is not a table of numbers: {error}.") from None
    cells = [cell.strip() for cell in cells]
    return cells[:-1] if cells and not cells[-1] else cells


def _parse_number(cell: str) -> float | None:
    try:
        # A comma that remains within a cell is a decimal comma.
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
