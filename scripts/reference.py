"""Writes what is generated from the code: python scripts/reference.py

That is the tables of docs/configuration.md, and the list of what users may rely on.
"""

import argparse
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from unilab_chord.actor import ResidualOptions
from unilab_chord.config import ChordCfg, Stage
from unilab_chord.hands.spec import HandSpec
from unilab_classic.gymnasium_task import GymnasiumCfg
from unilab_core import hookspecs
from unilab_rl.config import TrainSetup
from unilab_viz.config import ViserCfg

ROOT = Path(__file__).parent.parent
MARK = "<!-- The rest is written by scripts/reference.py. -->\n"
SECTIONS = {
    "Every task": [("", TrainSetup.specialised({})), ("viser.", ViserCfg)],
    "`chord_bimanual`": [
        ("task.", ChordCfg),
        ("task.stages.N.", Stage),
        ("algo.actor.options.", ResidualOptions),
    ],
    "`hand.yaml`": [("", HandSpec)],
    "`gymnasium`": [("task.", GymnasiumCfg)],
}
PUBLIC_MODULES = [
    "unilab_core",
    *(
        f"unilab_core.{name}"
        for name in (
            "cli",
            "envs",
            "errors",
            "hookspecs",
            "managers",
            "masks",
            "mdp",
            "overlays",
            "paths",
            "plugins",
            "runs",
            "sim",
            "spatial",
            "tasks",
            "terminal",
            "testing",
        )
    ),
    "unilab_rl",
    "unilab_chord",
]


def keys(prefix: str, model: type[BaseModel]) -> Iterator[tuple[str, str, str]]:
    """Each key, its default and its meaning."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from keys(f"{prefix}{name}.", type(field.default))
        elif prefix + name not in ("task", "task.name"):
            default = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
            shown = "required" if field.is_required() else f"`{json.dumps(default)}`"
            yield (
                prefix + name,
                shown if len(shown) < 30 else "",
                " ".join((field.description or "").split()),
            )


def configuration_page() -> str:
    lines = []
    for title, models in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += ["| `{}` | {} | {} |".format(*row) for model in models for row in keys(*model)]
    by_hand = (ROOT / "docs/configuration.md").read_text(encoding="utf-8").partition(MARK)[0]
    return by_hand + MARK + "\n".join(lines) + "\n"


def public_surface() -> list[str]:
    lines = [
        f"key {title.strip('`')} {row[0]}"
        for title in SECTIONS
        for model in SECTIONS[title]
        for row in keys(*model)
    ]
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            lines += _described(f"{module.__name__}.{name}", getattr(module, name))
    lines += [f"hook {name}" for name in vars(hookspecs) if name.startswith("unilab_")]
    lines += [
        f"task {e.name}"
        for e in entry_points(group="unilab.tasks")
        if e.module.startswith("unilab_")
    ]
    for entry in entry_points(group="console_scripts"):
        if entry.name.startswith("unilab-"):
            with (
                patch.object(argparse.ArgumentParser, "parse_args", _caught),
                patch.object(argparse.ArgumentParser, "parse_known_args", _caught),
                patch.object(argparse.ArgumentParser, "parse_intermixed_args", _caught),
            ):
                try:
                    entry.load()()
                except _Parser as caught:
                    lines += _flags(entry.name, caught.args[0])
    return sorted(set(lines))


class _Parser(Exception):
    pass


def _caught(parser: argparse.ArgumentParser, *arguments: object) -> None:
    raise _Parser(parser)


def _flags(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:  # noqa: SLF001
        yield from (f"flag {command} {flag}" for flag in action.option_strings if flag != "-h")
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)


def _described(path: str, value: object) -> Iterator[str]:
    """The name with its parameters, and a class's own public members."""
    parameters = ""
    if inspect.isfunction(value) or inspect.isclass(value):
        with suppress(ValueError):
            parameters = f"({', '.join(inspect.signature(value).parameters)})"
    yield f"name {path}{parameters}"
    if inspect.isclass(value):
        for name, member in vars(value).items():
            if not name.startswith(("_", "test_", "model_")):
                yield from _described(f"{path}.{name}", member)


if __name__ == "__main__":
    (ROOT / "docs/configuration.md").write_text(configuration_page(), encoding="utf-8")
    # Lines are only ever added: a signature that has grown keeps its released form beside it.
    listed = ROOT / "tests/public_surface.txt"
    lines = {*listed.read_text(encoding="utf-8").splitlines(), *public_surface()}
    listed.write_text("\n".join(sorted(lines)) + "\n", encoding="utf-8")
