"""`--object`, `--mass` and `--friction`, whose order says which object a value is for."""

import argparse
from pathlib import Path
from typing import Any

from unilab_core import UserError

_FLAGS = {
    "object": ("FILE", str, "a mesh or URDF; once for each object"),
    "mass": ("KG", float, "of the mesh before it; a URDF has its own"),
    "friction": ("MU", float, "of the object before it, with all that it touches (default: 1)"),
}


class _InOrder(argparse.Action):
    """Appends the value to its own list, and the flag's name to `object_flags`."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or []), values])
        namespace.object_flags = [*namespace.object_flags, self.dest]


def add_object_flags(group: argparse._ArgumentGroup) -> None:
    group.set_defaults(object_flags=[])
    for name, (metavar, kind, meaning) in _FLAGS.items():
        group.add_argument(f"--{name}", metavar=metavar, type=kind, action=_InOrder, help=meaning)


def values_by_object(args: argparse.Namespace, name: str) -> float | list[float | None] | None:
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
