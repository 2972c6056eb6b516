"""Finds a clip's plan in its run, in the user's cache or by planning, by a digest of its inputs."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from unilab_chord.control.plan import Plan, read_plan, save_plan
from unilab_chord.migrations import legacy_input_digest
from unilab_chord.recordings.clips import ReferenceClip
from unilab_chord.settings import ChordSettings
from unilab_core import Setup, UserError
from unilab_core.errors import printable
from unilab_core.files import cached, digest_of, user_path
from unilab_core.runs import Run

_PLANNER_VERSION = 6
"""Raise this when the planner would find other plans. The plans of runs stay valid."""
_PLAN_KEYS = (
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
_LIMIT_KEYS = ("arm_speed_limits", "arm_acceleration_limits")
"""It depends on these too, where they are given."""
_SOURCE_KEYS = ("reference", "object_urdf", "hand_model", "arm", "arm_flange")
"""The keys that say where the rest is read from."""
_BOOKKEEPING = ("name", "path", "bvh", "_sizes")
"""These words mark a model's arrays that say where things are kept, which a copy changes."""
_MANTISSA_BITS, _NEGLIGIBLE = 14, 1e-9


def find_plan(
    clip: ReferenceClip, threads: int = 0, is_cancelled: Callable[[], bool] = lambda: False
) -> Plan:
    """Return the clip's plan, planning on `threads` threads if none is stored or cached.

    With 0 it uses every usable core. It raises `CancelledError` once `is_cancelled` returns true.
    """
    file = clip.cfg.plan_file
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    if file and user_path(file).is_dir():  # A run on many clips has a folder of plans.
        own = user_path(file) / f"{Path(clip.cfg.reference).stem}.npz"
        file = str(own) if own.is_file() else None
    if file:
        plan = read_plan(user_path(file))
        if _matches(clip, plan, user_path(file)):
            _require_same_shape(plan, clip, file)
            return plan
        console.print(
            "The stored plan is for another recording or other settings, and is not used."
        )
    plan_anew = partial(_plan_with_progress, clip, threads, console, is_cancelled)
    return cached(f"plans/{cache_key(clip)}.npz", plan_anew, read_plan, save_plan)


def cache_key(clip: ReferenceClip) -> str:
    """Return a digest of everything that decides which plan is found."""
    return digest_of([input_digest_of(clip), _PLANNER_VERSION, mujoco.__version__])


def _matches(clip: ReferenceClip, plan: Plan, file: Path) -> bool:
    """Return whether a stored plan is for the clip. A run's own plan is, whatever its digest."""
    if (own := _settings_in_its_run(file)) is None:
        inputs = clip.cfg, clip.whole, clip.model.spec, clip.arm
        return plan.input_digest in (input_digest_of(clip), legacy_input_digest(*inputs))
    if _name_same_inputs(clip.cfg, own):
        return True
    return input_digest_of(clip) == input_digest_of(ReferenceClip.load(own))


def _settings_in_its_run(file: Path) -> ChordSettings | None:
    """Return the settings of the clip whose plan `file` is, if a run's manifest lists it."""
    folders = [folder for folder in file.absolute().parents[:2] if folder.name == Run.TASK_FILES]
    if not folders or not (run := Run(folders[0].parent)).is_created:
        return None
    cfg = _settings_of(run, run.files.path("config.yaml").stat().st_ctime_ns)
    if not (cfg.plan and cfg.plan_file):
        return None
    if cfg.references is None:
        return cfg if file.samefile(cfg.plan_file) else None
    clip = Path(str(cfg.references), file.name)
    is_listed = file.parent.samefile(cfg.plan_file) and clip.is_file()
    return cfg.model_copy(update={"reference": str(clip)}) if is_listed else None


@lru_cache(maxsize=4)
def _settings_of(run: Run, written_at: int) -> ChordSettings:
    """Read a run's settings once for all its clips, since that checks every file it has."""
    settings: ChordSettings = run.setup(Setup).task
    return settings


def _require_same_shape(plan: Plan, clip: ReferenceClip, file: str) -> None:
    last = len(clip.reference.motion) - 1
    if plan.slowed_steps is not None and not np.isclose(plan.slowed_steps[-1], last):
        raise UserError(f"{file}: slowed_steps must end at {last}.")
    planned, recorded = plan.motion, clip.slowed(plan.slowed_steps).reference.motion
    for name in ("finger_pos", "object_pos", "hinge_pos"):
        if (found := getattr(planned, name).shape) != (wanted := getattr(recorded, name).shape):
            raise UserError(f"{file}: motion/{name} must have shape {wanted}, not {found}.")
    joints = len(clip.arm.joints) if clip.arm else 0
    if (plan.arms.pos.shape[2] if plan.arms else 0) != joints:
        raise UserError(f"{file}: arms/pos must have {joints} joints.")


def _plan_with_progress(
    clip: ReferenceClip, threads: int, console: Console, is_cancelled: Callable[[], bool]
) -> Plan:
    from unilab_chord.planning.planner import make_plan

    steps, name = len(clip.reference.motion), Path(clip.cfg.reference).stem
    console.print(f"Planning {steps} control steps of {printable(name)}, to be cached.")
    start = time.monotonic()
    columns = TextColumn("Planning budget"), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)

        def on_progress(share: float) -> None:
            if is_cancelled():
                raise CancelledError
            bar.update(task, completed=share)

        plan = make_plan(clip, input_digest_of(clip), threads, on_progress)
    console.print(f"Planned in {time.monotonic() - start:.0f} s.")
    return plan


def _name_same_inputs(one: ChordSettings, other: ChordSettings) -> bool:
    """Return whether two configs have the same inputs, without reading any of their files."""

    def inputs(cfg: ChordSettings) -> list[Any]:
        sources = [getattr(cfg, key) for key in _SOURCE_KEYS]
        paths = [name and Path(name).absolute() for name in sources]
        return [*paths, *(getattr(cfg, key) for key in _PLAN_KEYS + _LIMIT_KEYS)]

    return inputs(one) == inputs(other)


def input_digest_of(clip: ReferenceClip) -> str:
    """Return a digest of a plan's inputs, which is the same for a run's copies of them."""
    arm, limits = clip.arm, [key for key in _LIMIT_KEYS if getattr(clip.cfg, key)]
    inputs = {
        "settings": {key: getattr(clip.cfg, key) for key in (*_PLAN_KEYS, *limits)},
        "reference": clip.whole,
        "hand": clip.model.spec.model_dump(
            exclude={"right", "left", "pair_by_shape"}, exclude_none=True
        ),
        "rig": _model_arrays(clip.rig.mjspec),
        "arm": arm and (_model_arrays(arm.spec), arm.efforts, arm.flange.body, arm.flange.pose),
    }
    return digest_of(inputs, _rounded)


def _model_arrays(robot: mujoco.MjSpec) -> dict[str, np.ndarray]:
    """Return a model's arrays, but for those of zeros, since a later MuJoCo has more of them."""
    model = robot.copy().compile()
    names = (name for name in dir(model) if not any(word in name for word in _BOOKKEEPING))
    members = {name: getattr(model, name) for name in names}
    return {name: v for name, v in members.items() if isinstance(v, np.ndarray) and v.any()}


def _rounded(values: np.ndarray) -> np.ndarray:
    """Round to about four digits, so that a six-digit copy of a model has the same digest.

    The digits are binary, since numbers that people write would sit on decimal ties.
    """
    if values.dtype.kind != "f":
        return values
    fraction, exponent = np.frexp(np.where(np.abs(values) < _NEGLIGIBLE, 0.0, values))
    return np.asarray(
        np.ldexp(np.round(np.ldexp(fraction, _MANTISSA_BITS)), exponent - _MANTISSA_BITS)
    )
