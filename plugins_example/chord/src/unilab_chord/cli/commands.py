"""The arguments of `unilab-chord`, and what each of its commands does."""

import argparse
import gc
import json
import shlex
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

from unilab_chord.cli.object_flags import add_object_flags, values_by_object
from unilab_core import UserError
from unilab_core.cli import explain_unrecognized, reporting_errors
from unilab_core.errors import located, printable
from unilab_core.files import user_path

_CONVENTIONS = {
    "units": (("m", "cm", "mm"), "of the arrays and meshes; a URDF is in metres"),
    "up": (("z", "y"), "the world's axis that points up"),
    "quat": (("wxyz", "xyzw"), "the order of the quaternions"),
    "keypoint_order": (("openpose", "mano"), "the order of a hand's 21 keypoints"),
}
_USUAL_FPS = 30.0
_OF_ARRAYS = ("fps", "object", "mass", "friction", "start", "end", "table_height", "no_table")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-chord", description="Prepare CHORD references.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    inspect = commands.add_parser("inspect", help="show what was read, and what will hurt training")
    inspect.add_argument(
        "reference", metavar="REFERENCE", help="as for task.reference, or arrays to import"
    )
    inspect.add_argument("--object-urdf", metavar="FILE", help="as for task.object_urdf")
    inspect.add_argument(
        "--arm", metavar="MODEL", help="as for task.arm: show what is out of reach"
    )
    inspect.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as task.arm_base")
    _add_array_arguments(inspect)
    inspect.set_defaults(run=_inspect)

    make = commands.add_parser("import", help="write a reference from plain arrays")
    make.add_argument(
        "arrays",
        metavar="ARRAYS.npz",
        type=user_path,
        help="written by numpy.savez, or a folder of them with a clips.csv",
    )
    make.add_argument(
        "output", metavar="REFERENCE.npz", type=user_path, help="the file to write, or the folder"
    )
    _add_array_arguments(make)
    make.add_argument(
        "--table",
        metavar="NUMBER",
        type=float,
        nargs="+",
        help="X Y LENGTH WIDTH [YAW] of the table, in metres and radians, with z up "
        "(default: as large as the recording allows)",
    )
    make.add_argument(
        "--no-fit", action="store_true", help="only retarget, even into the object or the table"
    )
    make.set_defaults(run=_import)

    plan = commands.add_parser("plan", help="search for hand motions that carry the objects")
    plan.add_argument(
        "reference", metavar="REFERENCE", help="as for task.reference, or a folder of clips"
    )
    plan.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as task.end_frame=90")
    plan.add_argument("--json", action="store_true", help="print one JSON object only")
    plan.set_defaults(run=_plan)

    hand = commands.add_parser("hand", help="draft a hand's spec from its MJCF or URDF")
    hand.add_argument("model", metavar="MODEL", type=user_path, help="one hand, of 3 to 5 digits")
    hand.add_argument("other", metavar="OTHER", type=user_path, nargs="?", help="its other side")
    hand.add_argument("output", metavar="OUT.yaml", type=user_path, help="the file to write")
    hand.add_argument("--side", choices=("right", "left"), help="of MODEL (default: by its shape)")
    hand.set_defaults(run=_hand)

    for command in (inspect, make):
        command.add_argument("--hand-model", metavar="PATH", help="as for task.hand_model")
    args, rest = parser.parse_known_args(argv)
    # Beside subcommands, argparse leaves over any KEY=VALUE that follows a flag.
    if rest and args.run not in (_plan, _inspect):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if any(word.startswith("-") for word in rest):
        parser.error(explain_unrecognized(rest, argv))
    if rest:
        args.overrides += rest
    with reporting_errors():
        args.run(args)


def _add_array_arguments(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("plain arrays")
    group.add_argument("--fps", type=float, help="their frames per second")
    add_object_flags(group)
    group.add_argument("--start", metavar="FRAME", type=int, help="the first to keep, from 0")
    group.add_argument("--end", metavar="FRAME", type=int, help="the last to keep")
    group.add_argument("--table-height", metavar="METRES", type=float, help="of the table's top")
    group.add_argument("--no-table", action="store_true", help="even under an object at rest")
    for name, (choices, meaning) in _CONVENTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        usual = "wxyz, where the recording shows it" if name == "quat" else choices[0]
        group.add_argument(flag, choices=choices, help=f"{meaning} (default: {usual})")


def _conventions(args: argparse.Namespace) -> dict[str, str]:
    return {name: getattr(args, name) for name in _CONVENTIONS if getattr(args, name)}


def _inspect(args: argparse.Namespace) -> None:
    from unilab_chord.cli.inspection import contents, problems
    from unilab_chord.cli.plan_report import settings_for
    from unilab_chord.cli.reach import reach_report
    from unilab_chord.hands.models import HandModel
    from unilab_chord.recordings.loading import load_reference
    from unilab_chord.recordings.selection import Selection

    if _holds_plain_arrays(user_path(args.reference)):
        _inspect_arrays(args)
        return
    for name in (*_OF_ARRAYS, *_CONVENTIONS):
        if (value := getattr(args, name)) is not None and value is not False:
            flag = f"--{name.replace('_', '-')}"
            raise UserError(f"{flag} is for plain arrays, which {args.reference} does not hold.")
    flags = {name: getattr(args, name) for name in ("hand_model", "object_urdf", "arm")}
    keys = [f"task.{key}={json.dumps(v, ensure_ascii=False)}" for key, v in flags.items() if v]
    cfg = settings_for(args.reference, [*keys, *args.overrides])
    model = HandModel.find(cfg.hand_model)
    reference = load_reference(args.reference, model.spec.joints, cfg.object_urdf)
    urdf = user_path(cfg.object_urdf) if cfg.object_urdf else None
    _show(*contents(args.reference, reference, urdf), "")
    found = list(problems(reference, model, cfg.self_collision))
    if found or not cfg.arm:
        _show(*found or ["Nothing was found that would hurt training."])
    if cfg.arm and (selection := Selection.of(cfg)).arm:
        _show(*reach_report(selection, selection.arm))


def _holds_plain_arrays(path: Path) -> bool:
    from unilab_chord.recordings.stored import is_reference

    return path.suffix.lower() == ".npz" and zipfile.is_zipfile(path) and not is_reference(path)


def _inspect_arrays(args: argparse.Namespace) -> None:
    from unilab_chord.cli.inspection import array_report
    from unilab_chord.hands.models import HandModel
    from unilab_chord.recordings.arrays import load_arrays
    from unilab_chord.recordings.conventions import Conventions
    from unilab_chord.recordings.given_objects import given_objects
    from unilab_chord.recordings.reading import read_arrays

    if args.arm or args.overrides:
        raise UserError("--arm and KEY=VALUE are for a reference. Import these arrays first.")
    if args.object_urdf:
        raise UserError("--object-urdf is for Parquet recordings; plain arrays take --object.")
    files = [user_path(file) for file in args.object or []]
    mass, friction = (values_by_object(args, name) for name in ("mass", "friction"))
    objects = given_objects(files, mass, friction) if files else []
    with located(args.reference):
        reading = read_arrays(
            load_arrays(user_path(args.reference)),
            replace(Conventions(**_conventions(args)), quat=args.quat),
            HandModel.find(args.hand_model),
            fps=_USUAL_FPS if args.fps is None else args.fps,
            objects=objects,
            table_height=args.table_height,
            no_table=args.no_table,
            start=args.start,
            end=args.end,
        )
    assumed = f" With no --fps, {_USUAL_FPS:g} is assumed." if args.fps is None else ""
    _show(f"{args.reference} holds plain arrays, for `unilab-chord import`.{assumed}")
    _show(*array_report(reading))
    if unweighed := [str(each.file) for each in objects if each.lacks_mass]:
        _show(f"Importing will need a --mass for {', '.join(unweighed)}.")


def _import(args: argparse.Namespace) -> None:
    with _loading():
        from unilab_chord.importing import write_reference
        from unilab_chord.recordings.arrays import load_arrays

    options = {
        "fps": args.fps,
        "objects": args.object,
        "mass": values_by_object(args, "mass"),
        "friction": values_by_object(args, "friction"),
        "start": args.start,
        "end": args.end,
        "table": args.table,
        "table_height": args.table_height,
        "hand_model": args.hand_model,
        "no_table": args.no_table,
        "fit": not args.no_fit,
        **_conventions(args),
    }
    hand = [f"task.hand_model={args.hand_model}"] if args.hand_model else []
    next_step = f"Next: {shlex.join(['unilab-chord', 'plan', str(args.output), *hand])}"
    if args.arrays.is_dir():
        from unilab_chord.cli.folders import IMPORTED, import_folder

        ledger = import_folder(args.arrays, args.output, options)
        _show(f"Imported {ledger.count(IMPORTED)} of {len(ledger.rows)} clips: {ledger.path}")
        _show(next_step)
        ledger.require_no_failure()
        return
    if missing := [f"--{name}" for name in ("fps", "object") if getattr(args, name) is None]:
        raise UserError(f"the following arguments are required: {', '.join(missing)}")
    _require_new(args.output)
    with located(str(args.arrays)):
        path = write_reference(args.output, load_arrays(args.arrays), **options)
    _show(f"Wrote {path}. {next_step}")


def _plan(args: argparse.Namespace) -> None:
    start = time.monotonic()
    with redirect_stdout(sys.stderr):
        with _loading():
            from unilab_chord.cli.plan_report import plan_and_score, report_lines
            from unilab_chord.recordings.libraries import is_a_library

        if not (is_many := is_a_library(args.reference)):
            report = plan_and_score(args.reference, args.overrides)
    if is_many:
        _plan_folder(args, start)
    elif args.json:
        print(json.dumps(report | {"seconds": time.monotonic() - start}))
    else:
        _show(*report_lines(report), _training(f"task.reference={args.reference}", args))


def _plan_folder(args: argparse.Namespace, start: float) -> None:
    from unilab_chord.cli.folders import IMPORTED, SOLVED, import_for_planning, plan_folder
    from unilab_chord.cli.plan_report import settings_for

    folder, ledgers = user_path(args.reference), []
    with redirect_stdout(sys.stderr):
        if any(map(_holds_plain_arrays, folder.iterdir())):
            hand = settings_for(args.reference, args.overrides).hand_model
            ledgers.append(import_for_planning(folder, hand))
            folder = ledgers[0].path.parent
            if not ledgers[0].count(IMPORTED):
                ledgers[0].require_no_failure()
        ledgers.append(ledger := plan_folder(folder, args.overrides))
    if args.json:
        counts = {"solved": ledger.count(SOLVED), "clips": len(ledgers[0].rows)}
        print(json.dumps(counts | {"table": str(ledger.path), "seconds": time.monotonic() - start}))
    else:
        _show(f"Solved {ledger.count(SOLVED)} of {len(ledgers[0].rows)} clips: {ledger.path}")
        _show(_training(f"task.references={folder}", args))
    for each in ledgers:
        each.require_no_failure()


def _training(recordings: str, args: argparse.Namespace) -> str:
    command = ["unilab-train", "--task", "chord_bimanual", recordings, *args.overrides]
    return f"Next: {shlex.join(command)}"


def _hand(args: argparse.Namespace) -> None:
    from unilab_chord.hands.drafting import draft_spec, with_other_side
    from unilab_core.files import atomic_write

    if args.output.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"A hand spec's name must end in .yaml, and {args.output} does not.")
    _require_new(args.output)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_spec(args.model, args.output.parent, args.side)
    if args.other:
        draft = with_other_side(draft, args.other, args.output.parent)
    with atomic_write(args.output) as stream:
        stream.write(draft.spec.to_yaml().encode())
    option = shlex.join(["--hand-model", str(args.output)])
    _show(*draft.guesses, f"Wrote {args.output}. Next: unilab-chord import … {option}")


@contextmanager
def _loading() -> Iterator[None]:
    """Modules are never garbage. Searching them for it costs a second, and more at exit."""
    collecting, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded:
            gc.freeze()
        if collecting:
            gc.enable()


def _require_new(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists already. Remove it, or choose another name.")


def _show(*lines: object) -> None:
    print(*map(printable, lines), sep="\n", flush=True)
