"""`unilab-chord`: its arguments, and what each command does.

Each command imports what it needs as it runs, so that `--help` is quick.
"""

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
from typing import Any

from unilab_core import UserError
from unilab_core.cli import explain_unrecognized, reporting_errors
from unilab_core.errors import located, printable
from unilab_core.files import atomic_write, user_path

_CONVENTIONS = {
    "units": (("m", "cm", "mm"), "the units of the arrays and meshes; a URDF is in metres"),
    "object_units": (("m", "cm", "mm"), "the units of the objects' positions"),
    "mesh_units": (("m", "cm", "mm"), "the units of the meshes"),
    "up": (("z", "y"), "the world's axis that points up"),
    "quat": (("wxyz", "xyzw"), "the order of the quaternions"),
    "keypoint_order": (("openpose", "mano"), "the order of a hand's 21 keypoints"),
}
_INDIRECT_DEFAULTS = {
    "object_units": "--units",
    "mesh_units": "--units",
    "quat": "wxyz, where the recording shows it",
}
_DEFAULT_FPS = 30.0
_ARRAY_FLAGS = ("fps", "object", "mass", "friction", "start", "end", "table_height", "no_table")
_OBJECT_FLAGS = {
    "object": ("FILE", str, "a mesh or URDF; once for each object"),
    "mass": ("KG", float, "the mass of the mesh before it; a URDF has its own"),
    "friction": ("MU", float, "the friction coefficient of the object before it (default: 1)"),
}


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

    importer = commands.add_parser("import", help="write a reference from plain arrays")
    importer.add_argument(
        "arrays",
        metavar="ARRAYS.npz",
        type=user_path,
        help="written by numpy.savez, or a folder of them with a clips.csv",
    )
    importer.add_argument(
        "output",
        metavar="REFERENCE.npz",
        type=user_path,
        help="the file to write or, for a folder or --split, the folder",
    )
    _add_array_arguments(importer)
    importer.add_argument(
        "--table",
        metavar="NUMBER",
        type=float,
        nargs="+",
        help="X Y LENGTH WIDTH [YAW] of the table, in metres and radians, with z up "
        "(default: as large as the recording allows)",
    )
    importer.add_argument(
        "--no-fit",
        action="store_true",
        help="skip the refinement that keeps the hands out of the objects and the table",
    )
    importer.set_defaults(run=_import)

    plan = commands.add_parser("plan", help="optimise hand motions that carry the objects")
    plan.add_argument(
        "reference", metavar="REFERENCE", help="as for task.reference, or a folder of clips"
    )
    plan.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as task.end_frame=90")
    plan.add_argument("--json", action="store_true", help="print one JSON object only")
    plan.set_defaults(run=_plan)

    demos = commands.add_parser("demos", help="make a dataset of varied demonstrations")
    demos.add_argument("reference", metavar="REFERENCE", help="as for task.reference")
    demos.add_argument("folder", metavar="FOLDER", type=user_path, help="the dataset to fill")
    demos.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as demos.yaw=20")
    demos.add_argument(
        "--episodes", metavar="N", type=int, required=True, help="how many it should hold"
    )
    demos.add_argument(
        "--instruction", metavar="TEXT", help="what the robot does (default: the reference's name)"
    )
    demos.add_argument("--no-images", action="store_true", help="leave out the cameras")
    demos.add_argument("--json", action="store_true", help="print one JSON object only")
    demos.set_defaults(run=_demos)

    hand = commands.add_parser("hand", help="draft a hand's spec from its MJCF or URDF")
    hand.add_argument("model", metavar="MODEL", type=user_path, help="one hand, of 3 to 5 digits")
    hand.add_argument(
        "other", metavar="OTHER", type=user_path, nargs="?", help="the model of the other hand"
    )
    hand.add_argument("output", metavar="OUT.yaml", type=user_path, help="the file to write")
    hand.add_argument(
        "--side", choices=("right", "left"), help="the side of MODEL (default: by its shape)"
    )
    hand.set_defaults(run=_hand)

    for command in (inspect, importer):
        command.add_argument("--hand-model", metavar="PATH", help="as for task.hand_model")
    args, rest = parser.parse_known_args(argv)
    # Beside subcommands, argparse leaves over any KEY=VALUE that follows a flag.
    if rest and args.run not in (_plan, _inspect, _demos):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if any(word.startswith("-") for word in rest):
        parser.error(explain_unrecognized(rest, argv))
    if rest:
        args.overrides += rest
    with reporting_errors():
        args.run(args)


def _add_array_arguments(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("plain arrays")
    group.add_argument("--fps", type=float, help="the frames per second")
    _add_object_flags(group)
    group.add_argument("--start", metavar="FRAME", type=int, help="the first frame to keep, from 0")
    group.add_argument("--end", metavar="FRAME", type=int, help="the last frame to keep")
    group.add_argument(
        "--split",
        action="store_true",
        help="cut a long take where its objects rest, into a reference for each manipulation",
    )
    group.add_argument(
        "--table-height", metavar="METRES", type=float, help="the height of the table's top"
    )
    group.add_argument(
        "--no-table", action="store_true", help="add no table, even under an object at rest"
    )
    for name, (choices, help_text) in _CONVENTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        default = _INDIRECT_DEFAULTS.get(name, choices[0])
        group.add_argument(flag, choices=choices, help=f"{help_text} (default: {default})")


def _conventions(args: argparse.Namespace) -> dict[str, str]:
    return {name: getattr(args, name) for name in _CONVENTIONS if getattr(args, name)}


def _inspect(args: argparse.Namespace) -> None:
    from unilab_chord.cli.inspection import describe_reach, describe_reference, find_problems
    from unilab_chord.cli.plan_report import configure_task
    from unilab_chord.hands.models import HandModel
    from unilab_chord.recordings.clips import ReferenceClip, load_reference

    if _holds_plain_arrays(user_path(args.reference)):
        _inspect_arrays(args)
        return
    for name in (*_ARRAY_FLAGS, "split", *_CONVENTIONS):
        if (value := getattr(args, name)) is not None and value is not False:
            flag = f"--{name.replace('_', '-')}"
            raise UserError(f"{flag} is for plain arrays, which {args.reference} does not hold.")
    flags = {name: getattr(args, name) for name in ("hand_model", "object_urdf", "arm")}
    keys = [f"task.{key}={json.dumps(v, ensure_ascii=False)}" for key, v in flags.items() if v]
    cfg = configure_task(args.reference, [*keys, *args.overrides])
    model = HandModel.find(cfg.hand_model)
    reference = load_reference(args.reference, model.spec.joints, cfg.object_urdf)
    urdf = user_path(cfg.object_urdf) if cfg.object_urdf else None
    _show(*describe_reference(args.reference, reference, urdf), "")
    found = list(find_problems(reference, model, cfg.self_collision))
    if found or not cfg.arm:
        _show(*found or ["Nothing was found that would hurt training."])
    if cfg.arm and (clip := ReferenceClip.load(cfg)).arm:
        _show(*describe_reach(clip, clip.arm))


def _holds_plain_arrays(path: Path) -> bool:
    from unilab_chord.recordings.storage import is_reference

    return path.suffix.lower() == ".npz" and zipfile.is_zipfile(path) and not is_reference(path)


def _inspect_arrays(args: argparse.Namespace) -> None:
    from unilab_chord.cli.inspection import describe_arrays
    from unilab_chord.hands.models import HandModel
    from unilab_chord.recordings.arrays import Conventions, load_arrays
    from unilab_chord.recordings.checks import read_arrays
    from unilab_chord.recordings.objects import object_options

    if args.arm or args.overrides:
        raise UserError("--arm and KEY=VALUE are for a reference. Import these arrays first.")
    if args.object_urdf:
        raise UserError("--object-urdf is for Parquet recordings; plain arrays take --object.")
    if args.split and not args.object:
        raise UserError("--split needs --object, to see where the objects rest.")
    files = [user_path(file) for file in args.object or []]
    mass, friction = (_values_by_object(args, name) for name in ("mass", "friction"))
    objects = object_options(files, mass, friction) if files else []
    with located(args.reference):
        checked = read_arrays(
            load_arrays(user_path(args.reference)),
            replace(Conventions(**_conventions(args)), quat=args.quat),
            HandModel.find(args.hand_model),
            fps=_DEFAULT_FPS if args.fps is None else args.fps,
            objects=objects,
            table_height=args.table_height,
            no_table=args.no_table,
            start=args.start,
            end=args.end,
        )
    assumed = f" With no --fps, {_DEFAULT_FPS:g} is assumed." if args.fps is None else ""
    _show(f"{args.reference} holds plain arrays, for `unilab-chord import`.{assumed}")
    _show(*describe_arrays(checked, args.split))
    if without_mass := [str(each.file) for each in objects if each.lacks_mass]:
        _show(f"Importing will need a --mass for {', '.join(without_mass)}.")


def _import(args: argparse.Namespace) -> None:
    with _without_garbage_collection():
        from unilab_chord.recordings.arrays import load_arrays
        from unilab_chord.retargeting.importing import write_reference

    options = {
        "fps": args.fps,
        "objects": args.object,
        "mass": _values_by_object(args, "mass"),
        "friction": _values_by_object(args, "friction"),
        "start": args.start,
        "end": args.end,
        "split": args.split,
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

        results = import_folder(args.arrays, args.output, options)
        _show(f"Imported {results.count(IMPORTED)} of {len(results.rows)} clips: {results.path}")
        _show(next_step)
        results.require_no_failure()
        return
    if missing := [f"--{name}" for name in ("fps", "object") if getattr(args, name) is None]:
        raise UserError(f"the following arguments are required: {', '.join(missing)}")
    if args.split:
        from unilab_chord.cli.folders import import_take

        import_take(args.arrays, args.output, options).require_no_failure()
        _show(f"Wrote the cuts to {args.output}. {next_step}")
        return
    _require_new(args.output)
    with located(str(args.arrays)):
        path = write_reference(args.output, load_arrays(args.arrays), **options)
    _show(f"Wrote {path}. {next_step}")


def _plan(args: argparse.Namespace) -> None:
    start = time.monotonic()
    with redirect_stdout(sys.stderr):
        with _without_garbage_collection():
            from unilab_chord.cli.plan_report import plan_and_score, report_lines
            from unilab_chord.recordings.clips import is_clip_folder

        if not (is_many := is_clip_folder(args.reference)):
            report = plan_and_score(args.reference, args.overrides)
    if is_many:
        _plan_folder(args, start)
    elif args.json:
        print(json.dumps(report | {"seconds": time.monotonic() - start}))
    else:
        _show(*report_lines(report), _training_hint(f"task.reference={args.reference}", args))


def _plan_folder(args: argparse.Namespace, start: float) -> None:
    from unilab_chord.cli.folders import IMPORTED, SOLVED, import_for_planning, plan_folder
    from unilab_chord.cli.plan_report import configure_task

    folder, tables = user_path(args.reference), []
    with redirect_stdout(sys.stderr):
        if any(map(_holds_plain_arrays, folder.iterdir())):
            hand = configure_task(args.reference, args.overrides).hand_model
            tables.append(import_for_planning(folder, hand))
            folder = tables[0].path.parent
            if not tables[0].count(IMPORTED):
                tables[0].require_no_failure()
        tables.append(results := plan_folder(folder, args.overrides))
    if args.json:
        counts = {"solved": results.count(SOLVED), "clips": len(tables[0].rows)}
        print(
            json.dumps(counts | {"table": str(results.path), "seconds": time.monotonic() - start})
        )
    else:
        _show(f"Solved {results.count(SOLVED)} of {len(tables[0].rows)} clips: {results.path}")
        _show(_training_hint(f"task.references={folder}", args))
    for each in tables:
        each.require_no_failure()


def _training_hint(recordings: str, args: argparse.Namespace) -> str:
    command = ["unilab-train", "--task", "chord_bimanual", recordings, *args.overrides]
    return f"Next: {shlex.join(command)}"


def _demos(args: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr):
        with _without_garbage_collection():
            from unilab_chord.cli.demonstrations import make_demos, report_lines

        report = make_demos(
            args.reference,
            args.folder,
            args.episodes,
            args.instruction,
            not args.no_images,
            args.overrides,
        )
    if args.json:
        print(json.dumps(report))
    else:
        _show(*report_lines(report, args.folder))


def _hand(args: argparse.Namespace) -> None:
    from unilab_chord.hands.drafting import draft_pair, draft_spec

    if args.output.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"A hand spec's name must end in .yaml, and {args.output} does not.")
    _require_new(args.output)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    if args.other:
        draft = draft_pair(args.model, args.other, args.output.parent, args.side)
    else:
        draft = draft_spec(args.model, args.output.parent, args.side)
    with atomic_write(args.output) as stream:
        stream.write(draft.spec.to_yaml().encode())
    option = shlex.join(["--hand-model", str(args.output)])
    _show(*draft.report, f"Wrote {args.output}. Next: unilab-chord import … {option}")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the collector while modules load. Scanning them costs a second, and more at exit."""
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


class _InOrder(argparse.Action):
    """Appends a value to its flag's own list, and the flag's name to `object_flags`."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or []), values])
        namespace.object_flags = [*namespace.object_flags, self.dest]


def _add_object_flags(group: argparse._ArgumentGroup) -> None:
    group.set_defaults(object_flags=[])
    for name, (metavar, kind, help_text) in _OBJECT_FLAGS.items():
        group.add_argument(f"--{name}", metavar=metavar, type=kind, action=_InOrder, help=help_text)


def _values_by_object(args: argparse.Namespace, name: str) -> float | list[float | None] | None:
    """Return the `mass` or the `friction` as `write_reference` takes it.

    Where values stand between the objects, each is for the object before it. Where the objects
    stand together, one value is for all of them, and several are for each in turn.
    """
    values, flags, files = getattr(args, name), args.object_flags, args.object or []
    if values is None:
        return None
    owners = [flags[:at].count("object") - 1 for at, flag in enumerate(flags) if flag == name]
    places = [at for at, flag in enumerate(flags) if flag == "object"]
    together = not places or places[-1] - places[0] < len(places)
    if together and len(values) == 1:
        kinds = {Path(file).suffix.lower() == ".urdf" for file in files}
        if name == "friction" and len(kinds) > 1 and owners[0] >= 0:
            raise UserError(
                f"--friction may be for {files[-1]} or for all the objects. Give one after each "
                "--object, or put it before the first to mean all."
            )
        return values[0]
    if owners == [-1]:
        return values[0]
    in_turn = together or owners == list(range(-1, len(files) - 1))
    if not files or (in_turn and len(values) == len(files)):
        return values
    if together or owners[0] < 0 or len(set(owners)) < len(owners):
        raise UserError(
            f"It is not clear which of {len(files)} object(s) each of {len(values)} --{name} flags "
            "is for. Give --object FILE --mass KG [--friction MU] for each object in turn."
        )
    by_owner = dict(zip(owners, values, strict=True))
    return [by_owner.get(index) for index in range(len(files))]
