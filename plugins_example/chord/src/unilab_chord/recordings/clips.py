"""Loads the task's *clips*: the frames of each reference that are played, with their robot."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import numpy as np

from unilab_chord.hands.arms import ArmModel
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import WRIST_GAINS, Rig
from unilab_chord.recordings.builtin import BUILT_INS
from unilab_chord.recordings.storage import read_reference
from unilab_chord.scene.building import STEP_DT, Collisions
from unilab_chord.scene.reference import Hinge, Reference
from unilab_chord.settings import ChordSettings
from unilab_core import UserError
from unilab_core.errors import located
from unilab_core.files import user_path
from unilab_core.runs import Run

_MAX_LISTED = 20
_MAX_CLIPS = 10_000


@dataclass(frozen=True)
class ReferenceClip:
    """The part of a reference that a config selects, with the robot that performs it."""

    cfg: ChordSettings
    model: HandModel
    whole: Reference
    """The reference as it was recorded."""
    reference: Reference
    """The selected frames and hands, resampled to the control rate."""
    recorded_frames: np.ndarray
    """The fractional frame of the recording at each control step, (T,)."""
    rig: Rig
    """The hands on floating wrists, even if there is an `arm`."""
    arm: ArmModel | None

    @classmethod
    def load(cls, cfg: ChordSettings, like: Self | None = None) -> Self:
        """Load `cfg.reference`. The robot is shared with a clip that it is `like`, if given."""
        model = like.model if like else HandModel.find(cfg.hand_model)
        arm = like.arm if like else ArmModel.read(cfg.arm, cfg.arm_flange) if cfg.arm else None
        whole = load_reference(cfg.reference, model.spec.joints, cfg.object_urdf)
        chosen = whole.motion.between(cfg.start_frame, cfg.end_frame)
        motion = chosen.resampled(STEP_DT, cfg.speed)
        if not cfg.keep_idle_hand:
            motion = motion.without_idle_hand()
        collisions = Collisions(
            cfg.self_collision,
            cfg.hull_vertices,
            solid_supports=cfg.plan,
            exact_object_hulls=cfg.plan,
        )
        shared = like.rig if like and like.rig.sides == motion.sides else None
        return cls(
            cfg,
            model,
            whole,
            replace(whole, motion=motion),
            cfg.start_frame + chosen.frames_played(STEP_DT, cfg.speed),
            shared or Rig(model, motion.sides, WRIST_GAINS[cfg.wrist], collisions),
            arm,
        )

    def slowed(self, steps: np.ndarray | None) -> Self:
        """Return the clip with these of its fractional steps as its steps, or with None itself."""
        if steps is None:
            return self
        motion = self.reference.motion
        return replace(
            self,
            reference=replace(self.reference, motion=motion.at_frames(steps, motion.fps)),
            recorded_frames=np.interp(steps, np.arange(len(motion)), self.recorded_frames),
        )

    @property
    def hinge_limit(self) -> float | None:
        """The hinge's error at which an episode fails, or None if there is no such limit."""
        return self.cfg.hinge_limit if self.reference.hinge else None


def load_reference(name: str, joints: tuple[str, ...], object_urdf: str | None = None) -> Reference:
    """Load what `name` stands for as `task.reference`, with its angles in the order of `joints`."""
    path = None if name in BUILT_INS else find_reference(name)
    if path and path.suffix.lower() != ".npz":
        # Arrow is slow to import, and only recordings need it.
        from unilab_chord.recordings.parquet import read_parquet

        return read_parquet(path, joints, user_path(object_urdf) if object_urdf else None)
    if object_urdf:
        raise UserError(f"task.object_urdf is for Parquet recordings; {name} holds its objects.")
    reference = read_reference(path) if path else BUILT_INS[name]()
    with located(name):
        return replace(reference, motion=reference.motion.with_joint_order(joints))


def find_reference(name: str, key: str = "task.reference") -> Path:
    """Return the file `name`, or the one Parquet recording below that folder."""
    path = user_path(name)
    if not path.exists():
        raise UserError(
            f"{key}={name} is not a file, a folder or a built-in. "
            f"Built-ins: {', '.join(BUILT_INS)}."
        )
    found = find_parquet_files(path) if path.is_dir() else [path]
    if len(found) == 1:
        return found[0]
    if not found:
        raise UserError(f"There is no Parquet file under {path}.")
    listed = "".join(f"\n  {path}" for path in found[:_MAX_LISTED])
    more = f"\n  and {len(found) - _MAX_LISTED} more" if len(found) > _MAX_LISTED else ""
    raise UserError(f"{path} holds {len(found)} recordings. Choose one:{listed}{more}")


def find_parquet_files(folder: Path) -> list[Path]:
    """Return the Parquet files below a folder, except in datasets written by evaluations."""
    datasets = {info.parent.parent for info in folder.rglob("meta/info.json")}
    files = _with_suffix(folder.rglob("*"), ".parquet")
    return [file for file in files if datasets.isdisjoint(file.parents)]


def find_npz_files(folder: Path) -> list[Path]:
    return _with_suffix(folder.glob("*"), ".npz")


def _with_suffix(paths: Iterable[Path], suffix: str) -> list[Path]:
    named = (path for path in paths if path.suffix.lower() == suffix and path.name[0] != ".")
    return sorted(path for path in named if path.is_file())


def load_clips(cfg: ChordSettings) -> dict[str, ReferenceClip]:
    """Load the task's clips, sorted by name. Without `task.references` there is one."""
    if cfg.references is None:
        return {Path(cfg.reference).stem: ReferenceClip.load(cfg)}
    # A run's own `reference` gives way to the clips that it is evaluated on.
    belongs_to_a_run = Path(cfg.reference).parent.name == Run.TASK_FILES
    if cfg.reference != ChordSettings().reference and not belongs_to_a_run:
        raise UserError(
            "task.reference and task.references are both set. For one recording in place of a "
            f"run's own, give task.references={cfg.reference}."
        )
    clips: dict[str, ReferenceClip] = {}
    for name, source in list_references(cfg.references).items():
        plan = user_path(cfg.plan_file) / f"{name}.npz" if cfg.plan_file else None
        own = {"reference": source, "plan_file": str(plan) if plan and plan.is_file() else None}
        first = next(iter(clips.values()), None)
        with located(f"the clip {name}"):
            clips[name] = ReferenceClip.load(cfg.model_copy(update=own), first)
    _check_compatible(clips)
    return clips


def is_clip_folder(name: str) -> bool:
    """Return whether `name` is a folder of clips, and not one above a single recording."""
    if name in BUILT_INS or not (folder := user_path(name)).is_dir():
        return False
    recordings = find_parquet_files(folder)
    return len(recordings) > 1 if recordings else bool(find_npz_files(folder))


def list_references(given: str | tuple[str, ...]) -> dict[str, str]:
    """Return each reference by its clip's name. A folder stands for all that it holds."""
    named: dict[str, str] = {}
    for entry in [given] if isinstance(given, str) else given:
        for source in _expand_folder(entry):
            if (name := _clip_name(source)) in named:
                raise UserError(
                    f"task.references has two clips named {name}: {named[name]} and {source}."
                )
            named[name] = source
    if len(named) > _MAX_CLIPS:
        raise UserError(f"task.references has {len(named):,} clips; {_MAX_CLIPS:,} are supported.")
    return dict(sorted(named.items()))


def _expand_folder(entry: str) -> list[str]:
    if entry in BUILT_INS:
        return [entry]
    if not (folder := user_path(entry)).is_dir():
        return [str(find_reference(entry, "task.references"))]
    if not (found := find_parquet_files(folder) or find_npz_files(folder)):
        raise UserError(f"task.references: {folder} holds no .npz reference and no Parquet file.")
    return list(map(str, found))


def _clip_name(source: str) -> str:
    """Return a file's stem or, for a Parquet recording, the name of its sequence."""
    path = Path(source)
    sequences = [part for part in path.parent.parts if part.startswith("sequence_id=")]
    if sequences and path.suffix.lower() != ".npz":
        return Path(unquote(sequences[-1].partition("=")[2])).name
    return path.stem


def _check_same_hinge(names: str, one: Hinge, other: Hinge) -> None:
    """Refuse hinges that differ, since the scene's variants share their joints."""
    if not (np.array_equal(one.axis, other.axis) and np.array_equal(one.limits, other.limits)):
        raise UserError(
            f"The hinges of {names} differ in their axes or limits, which the clips of "
            "task.references must share."
        )
    for name, unit in {"friction": "N·m", "damping": "N·m·s/rad"}.items():
        if (first := getattr(one, name)) != (second := getattr(other, name)):
            raise UserError(
                f"The hinges of {names} differ in their {name}, {first:g} and {second:g} {unit}, "
                "which the clips of task.references must share. Give their URDFs the same "
                "<dynamics>, and import them again."
            )


def _check_compatible(clips: dict[str, ReferenceClip]) -> None:
    """Refuse clips that one scene and one policy cannot serve."""

    def describe(clip: ReferenceClip) -> str:
        reference = clip.reference
        objects = "a hinged object" if reference.hinge else f"{len(reference.bodies)} object(s)"
        return f"the {' and '.join(reference.motion.sides)} hand with {objects}"

    (name, first), *others = clips.items()
    for other_name, other in others:
        if describe(other) != describe(first):
            raise UserError(
                "The clips of task.references must have the same hands and as many objects. "
                f"{name} has {describe(first)}, and {other_name} has {describe(other)}."
            )
        hinges = [each.reference.hinge for each in (first, other)]
        if hinges[0] and hinges[1]:
            _check_same_hinge(f"{name} and {other_name}", hinges[0], hinges[1])
    if others and first.arm and not first.cfg.arm_base:
        raise UserError(
            "An arm stands in one place for all of task.references, so give task.arm_base. "
            "`unilab-chord inspect REFERENCE task.arm=MODEL` finds one for a clip."
        )
