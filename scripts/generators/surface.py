"""The lines of tests/public_surface.txt: what users may rely on."""

import argparse
import inspect
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from unittest.mock import patch

from generators.configuration import SECTIONS, keys
from generators.sources import (
    OF_PYDANTIC,
    PUBLIC_MODULES,
    ROOT,
    definition,
    hook_names,
    public_members,
)

LIST = ROOT / "tests/public_surface.txt"


def public_surface() -> list[str]:
    lines = [f"key {title.strip('`')} {key.name}" for title in SECTIONS for key in keys(title)]
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            lines += _described(f"{module.__name__}.{name}", getattr(module, name))
    lines += [f"hook {name}" for name in hook_names()]
    for entry in entry_points(group="unilab.tasks"):
        if entry.module.startswith("unilab_"):
            lines.append(f"task {entry.name}")
    for entry in entry_points(group="console_scripts"):
        if entry.name.startswith("unilab-"):
            lines += _flags(entry.name, _parser_of(entry))
    return sorted(set(lines))


def _described(path: str, value: object) -> Iterator[str]:
    """The name, and a class's public members, whichever of our classes it has them from."""
    yield _line(path, value)
    if inspect.isclass(value):
        for name in _member_names(path, value):
            yield _line(f"{path}.{name}", inspect.getattr_static(value, name, None))


def _member_names(path: str, cls: type) -> set[str]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("unilab_")]
    hidden = ("_", "test_", *OF_PYDANTIC)
    names = {name for base in ours for name in vars(base) if not name.startswith(hidden)}
    # Only the source shows the attributes that instances are given.
    source = definition(path)
    return names | public_members(source).keys() if source.is_class else names


def _line(path: str, value: object) -> str:
    if inspect.isfunction(value) or inspect.isclass(value):
        with suppress(ValueError):
            return f"name {path}({', '.join(inspect.signature(value).parameters)})"
    return f"name {path}"


class _Parsing(Exception):
    """Stops a command as it starts to parse, and carries its parser out."""


def _parser_of(command: EntryPoint) -> argparse.ArgumentParser:
    def stop(parser: argparse.ArgumentParser, *arguments: object) -> None:
        raise _Parsing(parser)

    methods = dict.fromkeys(["parse_args", "parse_known_args", "parse_intermixed_args"], stop)
    with patch.multiple(argparse.ArgumentParser, **methods):
        try:
            command.load()()
        except _Parsing as parsing:
            return parsing.args[0]
    raise RuntimeError(f"{command.name} parses no arguments.")


def _flags(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:  # noqa: SLF001
        yield from (f"flag {command} {flag}" for flag in action.option_strings if flag != "-h")
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)
