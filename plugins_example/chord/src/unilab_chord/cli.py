"""`unilab-chord`."""

import argparse
import zipfile
from pathlib import Path

from unilab_core.cli import reporting_errors
from unilab_core.errors import UserError, located


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unilab-chord", description="Prepare CHORD references.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    inspect = commands.add_parser("inspect", help="show what was read, and what will hurt training")
    inspect.add_argument("reference", metavar="REFERENCE", help="as for task.reference")
    inspect.add_argument("--object-urdf", metavar="FILE", help="as for task.object_urdf")
    inspect.set_defaults(run=_inspect)

    make = commands.add_parser("import", help="write a reference from plain arrays")
    make.add_argument("arrays", metavar="ARRAYS.npz", type=Path, help="written by numpy.savez")
    make.add_argument("output", metavar="REFERENCE.npz", type=Path, help="the file to write")
    make.add_argument("--fps", type=float, required=True, help="the arrays' frames per second")
    make.add_argument(
        "--object",
        metavar="FILE",
        action="append",
        required=True,
        help="a mesh or URDF; once for each object",
    )
    make.add_argument("--mass", type=float, default=0.3, help="of each mesh, in kg (default: 0.3)")
    make.add_argument("--table-height", metavar="METRES", type=float, help="default: no table")
    make.set_defaults(run=_import)

    for command in (inspect, make):
        command.add_argument("--hand-model", metavar="PATH", help="as for task.hand_model")
    args = parser.parse_args(argv)
    with reporting_errors():
        args.run(args)


def _inspect(args: argparse.Namespace) -> None:
    from unilab_chord.hands.models import HandModel
    from unilab_chord.hands.rig import Rig
    from unilab_chord.inspection import contents, problems
    from unilab_chord.reference.loading import load_reference

    model = HandModel.find(args.hand_model)
    reference = load_reference(args.reference, model.spec.joints, args.object_urdf)
    urdf = Path(args.object_urdf) if args.object_urdf else None
    print(*contents(args.reference, reference, urdf), sep="\n", end="\n\n", flush=True)
    found = list(problems(reference, Rig(model, reference.motion.sides)))
    if not reference.motion.touching.any():
        found.append(
            "No hand touches an object. Check the units, and the quaternions' order (wxyz)."
        )
    print(*found or ["Nothing was found that would hurt training."], sep="\n")


def _import(args: argparse.Namespace) -> None:
    import numpy as np

    from unilab_chord import write_reference

    if args.output.exists():
        raise UserError(f"{args.output} exists already. Remove it, or choose another name.")
    with located(str(args.arrays)):
        try:
            with np.load(args.arrays, allow_pickle=False) as file:
                arrays = dict(file)
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UserError("not a whole .npz file of numeric arrays.") from error
        options = {
            name: getattr(args, name) for name in ("fps", "mass", "table_height", "hand_model")
        }
        path = write_reference(args.output, arrays, objects=args.object, **options)
    print(f"Wrote {path}. Check it with `unilab-chord inspect`.")
