"""From `task.references` to the selections that one policy learns together."""

from pathlib import Path
from urllib.parse import unquote

import numpy as np

from unilab_chord.builtin import BUILT_INS
from unilab_chord.recordings.loading import find_reference, recordings_under, references_in
from unilab_chord.recordings.selection import Selection
from unilab_chord.reference import Hinge
from unilab_chord.settings import ChordSettings
from unilab_core import UserError
from unilab_core.errors import located
from unilab_core.files import user_path
from unilab_core.runs import Run

MOST_CLIPS = 10_000


def selections_of(cfg: ChordSettings) -> dict[str, Selection]:
    """By name, in the order of the names. Without `references`, there is one."""
    if cfg.references is None:
        return {Path(cfg.reference).stem: Selection.of(cfg)}
    # A run's own `reference` gives way to the clips that it is evaluated on.
    is_a_runs = Path(cfg.reference).parent.name == Run.TASK_FILES
    if cfg.reference != ChordSettings().reference and not is_a_runs:
        raise UserError(
            "task.reference and task.references are both set. For one recording in place of a "
            f"run's own, give task.references={cfg.reference}."
        )
    selections: dict[str, Selection] = {}
    for name, source in named_references(cfg.references).items():
        plan = user_path(cfg.plan_file) / f"{name}.npz" if cfg.plan_file else None
        own = {"reference": source, "plan_file": str(plan) if plan and plan.is_file() else None}
        first = next(iter(selections.values()), None)
        with located(f"the clip {name}"):
            selections[name] = Selection.of(cfg.model_copy(update=own), first)
    _require_alike(selections)
    return selections


def is_a_library(name: str) -> bool:
    """Whether it is a folder of clips, and not one above a single Parquet recording."""
    if name in BUILT_INS or not (folder := user_path(name)).is_dir():
        return False
    recordings = recordings_under(folder)
    return len(recordings) > 1 if recordings else bool(references_in(folder))


def named_references(given: str | tuple[str, ...]) -> dict[str, str]:
    """Each as `task.reference` would take it. A folder stands for all that are in it."""
    named: dict[str, str] = {}
    for entry in [given] if isinstance(given, str) else given:
        for source in _sources(entry):
            if (name := _name_of(source)) in named:
                raise UserError(
                    f"task.references has two clips named {name}: {named[name]} and {source}."
                )
            named[name] = source
    if len(named) > MOST_CLIPS:
        raise UserError(f"task.references has {len(named):,} clips; {MOST_CLIPS:,} are supported.")
    return dict(sorted(named.items()))


def _sources(entry: str) -> list[str]:
    if entry in BUILT_INS:
        return [entry]
    if not (folder := user_path(entry)).is_dir():
        return [str(find_reference(entry, "task.references"))]
    if not (found := recordings_under(folder) or references_in(folder)):
        raise UserError(f"task.references: {folder} holds no .npz reference and no Parquet file.")
    return list(map(str, found))


def _name_of(source: str) -> str:
    """A Parquet file is known by its sequence."""
    path = Path(source)
    sequences = [part for part in path.parent.parts if part.startswith("sequence_id=")]
    if sequences and path.suffix.lower() != ".npz":
        return Path(unquote(sequences[-1].partition("=")[2])).name
    return path.stem


def _turn_alike(one: Hinge, other: Hinge) -> bool:
    return np.array_equal(one.axis, other.axis) and np.array_equal(one.limits, other.limits)


def _require_same_dynamics(names: str, one: Hinge, other: Hinge) -> None:
    """The scene's variants share their joints."""
    for name, unit in {"friction": "N·m", "damping": "N·m·s/rad"}.items():
        if (first := getattr(one, name)) != (second := getattr(other, name)):
            raise UserError(
                f"The hinges of {names} differ in their {name}, {first:g} and {second:g} {unit}, "
                "which the clips of task.references must share. Give their URDFs the same "
                "<dynamics>, and import them again."
            )


def _require_alike(selections: dict[str, Selection]) -> None:
    """One policy has one size of observation and of action."""

    def cast(selection: Selection) -> str:
        reference = selection.reference
        things = "a hinged object" if reference.hinge else f"{len(reference.bodies)} object(s)"
        return f"the {' and '.join(reference.motion.sides)} hand with {things}"

    (name, first), *others = selections.items()
    for other_name, other in others:
        if cast(other) != cast(first):
            raise UserError(
                "The clips of task.references must have the same hands and as many objects. "
                f"{name} has {cast(first)}, and {other_name} has {cast(other)}."
            )
        hinges = [each.reference.hinge for each in (first, other)]
        if hinges[0] and hinges[1] and not _turn_alike(hinges[0], hinges[1]):
            raise UserError(
                f"The hinges of {name} and {other_name} differ in their axes or limits, which the "
                "clips of task.references must share."
            )
        if hinges[0] and hinges[1]:
            _require_same_dynamics(f"{name} and {other_name}", hinges[0], hinges[1])
    if others and first.arm and not first.cfg.arm_base:
        raise UserError(
            "An arm stands in one place for all of task.references, so give task.arm_base. "
            "`unilab-chord inspect REFERENCE task.arm=MODEL` finds one for a clip."
        )
