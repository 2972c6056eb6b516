"""Finds a selection's plan: in its run, in the user's cache, or by searching."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import lru_cache, partial
from pathlib import Path

import mujoco
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from unilab_chord.control.plan import Plan, read_plan, store_plan
from unilab_chord.migrations import earlier_purpose
from unilab_chord.planning.digests import name_the_same_inputs, purpose_of
from unilab_chord.recordings.selection import Selection
from unilab_chord.settings import ChordSettings
from unilab_core import EnvCfg, Setup, UserError
from unilab_core.errors import printable
from unilab_core.files import cached, digest_of, user_path
from unilab_core.runs import Run

Abandon = Callable[[], bool]

_METHOD = 5
"""Raise this when the search would find other plans. Those kept in runs stay valid."""


def find_plan(
    selection: Selection, env: EnvCfg | None = None, abandon: Abandon = lambda: False
) -> Plan:
    """`env` gives a search its threads. It raises `CancelledError` once `abandon` is true."""
    file = selection.cfg.plan_file
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    if file and user_path(file).is_dir():  # of a run on many clips
        own = user_path(file) / f"{Path(selection.cfg.reference).stem}.npz"
        file = str(own) if own.is_file() else None
    if file:
        plan = read_plan(user_path(file))
        if _is_for(selection, plan, user_path(file)):
            _require_same_shape(plan, selection, file)
            return plan
        console.print(
            "The stored plan is for another recording or other settings, and is not used."
        )
    search = partial(_search, selection, env.threads if env else 0, console, abandon)
    return cached(f"plans/{plan_digest(selection)}.npz", search, read_plan, store_plan)


def plan_digest(selection: Selection) -> str:
    """Of everything that decides which plan is found."""
    return digest_of([purpose_of(selection), _METHOD, mujoco.__version__])


def _is_for(selection: Selection, plan: Plan, file: Path) -> bool:
    """A run's plan is for the run's own selection, whatever digest the file holds."""
    if (own := _settings_in_its_run(file)) is None:
        inputs = selection.cfg, selection.whole, selection.model.spec, selection.arm
        return plan.purpose in (purpose_of(selection), earlier_purpose(*inputs))
    if name_the_same_inputs(selection.cfg, own):
        return True
    return purpose_of(selection) == purpose_of(Selection.of(own))


def _settings_in_its_run(file: Path) -> ChordSettings | None:
    """Those of the clip that `file` is the plan of, if a run's manifest says that it is one."""
    homes = [folder for folder in file.absolute().parents[:2] if folder.name == Run.TASK_FILES]
    if not homes or not (run := Run(homes[0].parent)).is_created:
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
    """Once for all of a run's clips, since opening it checks every file that it has."""
    settings: ChordSettings = run.setup(Setup).task
    return settings


def _require_same_shape(plan: Plan, selection: Selection, file: str) -> None:
    planned, recorded = plan.motion, selection.reference.motion
    for name in ("finger_pos", "object_pos", "hinge_pos"):
        if (found := getattr(planned, name).shape) != (wanted := getattr(recorded, name).shape):
            raise UserError(f"{file}: motion/{name} must have shape {wanted}, not {found}.")
    joints = len(selection.arm.joints) if selection.arm else 0
    if (plan.arms.pos.shape[2] if plan.arms else 0) != joints:
        raise UserError(f"{file}: arms/pos must have {joints} joints.")


def _search(selection: Selection, threads: int, console: Console, abandon: Abandon) -> Plan:
    from unilab_chord.planning.planner import make_plan

    steps, name = len(selection.reference.motion), Path(selection.cfg.reference).stem
    console.print(f"Planning {steps} control steps of {printable(name)}, to be cached.")
    start = time.monotonic()
    columns = TextColumn("Planning budget"), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)

        def on_progress(share: float) -> None:
            if abandon():
                raise CancelledError
            bar.update(task, completed=share)

        plan = make_plan(selection, purpose_of(selection), threads, on_progress)
    console.print(f"Planned in {time.monotonic() - start:.0f} s.")
    return plan
