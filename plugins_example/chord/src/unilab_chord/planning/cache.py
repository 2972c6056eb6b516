"""Finds a selection's plan: in its run, in the user's cache, or by searching."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from unilab_chord.planning.plan import Plan, read_plan, store_plan
from unilab_chord.planning.venue import Venue
from unilab_chord.recordings.selection import Selection
from unilab_core import EnvCfg, UserError
from unilab_core.paths import user_path
from unilab_core.terminal import printable

Abandon = Callable[[], bool]

_METHOD = 2
"""Raise this when the search would find other plans. Those kept in runs stay valid."""
_SETTINGS = {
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
}
_DECIMALS = 4
_ARM_SETTINGS = {"arm_base", "arm_mount"}


def find_plan(
    selection: Selection, env: EnvCfg | None = None, abandon: Abandon = lambda: False
) -> Plan:
    """`env` says where a search would run. It raises `CancelledError` once `abandon` is true."""
    purpose, file = _purpose(selection), selection.cfg.plan_file
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    if file and not user_path(file).is_dir():  # a folder's plans are for `references`
        if (plan := read_plan(user_path(file))).purpose == purpose:
            _require_same_shape(plan, selection, file)
            return plan
        console.print(
            "The stored plan is for another recording or other settings, and is not used."
        )
    cached = user_cache_path("unilab") / "plans" / f"{plan_digest(selection, env)}.npz"
    cached.parent.mkdir(parents=True, exist_ok=True)
    # The runs of a sweep wait for one search, and do not repeat it.
    with FileLock(cached.with_suffix(".lock")):
        try:
            return read_plan(cached)
        except UserError:
            venue = Venue.of(selection, env)
            store_plan(_search(selection, purpose, venue, console, abandon), cached)
        return read_plan(cached)


def plan_digest(selection: Selection, env: EnvCfg | None = None) -> str:
    """Of everything that decides which plan is found."""
    method = f"{_METHOD} {Venue.of(selection, env).backend}"
    return _digest([_purpose(selection).encode(), method.encode(), *_robot_contents(selection)])


def _require_same_shape(plan: Plan, selection: Selection, file: str) -> None:
    planned, recorded = plan.motion, selection.reference.motion
    for name in ("finger_pos", "object_pos", "hinge_pos"):
        if (found := getattr(planned, name).shape) != (wanted := getattr(recorded, name).shape):
            raise UserError(f"{file}: motion/{name} must have shape {wanted}, not {found}.")
    joints = len(selection.arm.joints) if selection.arm else 0
    if (plan.arms.pos.shape[2] if plan.arms else 0) != joints:
        raise UserError(f"{file}: arms/pos must have {joints} joints.")


def _search(
    selection: Selection, purpose: str, venue: Venue, console: Console, abandon: Abandon
) -> Plan:
    from unilab_chord.planning.planner import make_plan

    steps, name = len(selection.reference.motion), Path(selection.cfg.reference).stem
    console.print(f"Planning {steps} control steps of {printable(name)}, to be cached.")
    start, columns = (
        time.monotonic(),
        (TextColumn("Search budget"), BarColumn(), TimeElapsedColumn()),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)

        def on_progress(share: float) -> None:
            if abandon():
                raise CancelledError
            bar.update(task, completed=share)

        plan = make_plan(selection, purpose, venue, on_progress)
    console.print(f"Planned in {time.monotonic() - start:.0f} s.")
    return plan


def _purpose(selection: Selection) -> str:
    """The same for a recording as it was given and as its run keeps it, on any machine."""
    whole = selection.whole
    settings = selection.cfg.model_dump(mode="json", include=_SETTINGS)
    spec = selection.model.spec
    left_out = {"right", "left"} if any(spec.wrist) else {"right", "left", "wrist"}
    hand = spec.model_dump(mode="json", exclude=left_out)
    numbers: list[object] = [whole.motion.fps, *whole.motion.arrays().values()]
    for body in whole.bodies:
        numbers += [body.mass, body.com, body.inertia, *body.hulls]
    for part in (*whole.supports, *([whole.hinge] if whole.hinge else [])):
        numbers += vars(part).values()
    if arm := selection.arm:
        settings |= selection.cfg.model_dump(mode="json", include=_ARM_SETTINGS)
        settings["arm"] = [
            arm.joints,
            *(_rounded(v).tolist() for v in (arm.geometry, arm.flange.pose)),
        ]
    text = json.dumps([settings, hand, whole.motion.sides], sort_keys=True)
    return _digest([text.encode(), *(np.asarray(n, "<f8").tobytes() for n in numbers)])


def _robot_contents(selection: Selection) -> list[bytes]:
    robots = [selection.rig.mjspec, *([selection.arm.spec] if selection.arm else [])]
    models = [robot.copy().compile() for robot in robots]
    kinds = "body_pos body_quat body_mass jnt_axis jnt_pos jnt_range geom_pos geom_quat geom_size"
    kinds += " geom_type mesh_vert"
    if selection.model.spec.keeps_couplings:
        kinds += " eq_data wrap_prm jnt_stiffness jnt_actfrcrange actuator_forcerange"
        kinds += " qpos_spring dof_damping dof_frictionloss site_pos tendon_stiffness"
        kinds += " tendon_lengthspring tendon_damping tendon_range"
    arrays = [getattr(model, name) for model in models for name in kinds.split()]
    arrays += [selection.arm.efforts] if selection.arm else []
    # Rounded, so that a run's copy of the generated hands finds the same plans as they do.
    return [_rounded(values).tobytes() for values in arrays]


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.round(values, _DECIMALS) + 0.0  # which is never −0


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()
