"""The tables of docs/configuration.md."""

import ast
import inspect
import json
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from generators.sources import ROOT, class_named

PAGE = ROOT / "docs/configuration.md"
MARK = "<!-- The rest is written by scripts/reference.py. -->\n"
# Under each heading, the prefixes of keys and the names of the models that hold them.
SECTIONS = {
    "Every task": {"": "TrainSetup", "viser.": "ViserCfg"},
    "`algo.name=ppo`": {"algo.": "PpoCfg"},
    "`algo.name=distill`": {"algo.": "DistillCfg"},
    "`chord_bimanual`": {
        "task.": "ChordCfg",
        "task.stages.N.": "Stage",
        "algo.actor.options.": "ResidualOptions",
    },
    "`hand.yaml`": {"": "HandSpec"},
    "`legged_velocity`": {"task.": "LeggedCfg"},
    "A legged robot's YAML file": {"": "LeggedRobot", "gains.JOINTS.": "Gains"},
    "`motion_tracking`": {"task.": "TrackingCfg"},
    "A humanoid's YAML file": {"": "Humanoid", "gains.JOINTS.": "Gains"},
    "`gymnasium`": {"task.": "GymnasiumCfg"},
}
LONGEST_DEFAULT = 29


class Key(NamedTuple):
    name: str
    default: str
    meaning: str
    model: type[BaseModel]


def keys(section: str) -> Iterator[Key]:
    for prefix, name in SECTIONS[section].items():
        model = getattr(import_module(class_named(name).module.path), name)
        # The `algo` section's keys are the default algorithm's.
        yield from _keys_of(model.specialised({}) if name == "TrainSetup" else model, prefix)


def _keys_of(model: type[BaseModel], prefix: str) -> Iterator[Key]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _keys_of(type(field.default), f"{prefix}{name}.")
        elif prefix + name not in ("task", "task.name"):
            meaning = " ".join(_docstrings(model).get(name, "").split())
            yield Key(prefix + name, _default(field), meaning, model)


@cache
def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Of each key. pydantic could read them, but would take a second at every command's start."""
    found: dict[str, str] = {}
    for owner in reversed(model.__mro__):
        if owner.__module__.startswith("unilab") and "[" not in owner.__name__:
            try:
                (definition,) = ast.parse(inspect.getsource(owner)).body
            except OSError:  # made at run time, so it has only what it inherits
                continue
            for key, text in pairwise(definition.body):
                if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[key.target.id] = text.value.value
    return found


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
    shown = f"`{json.dumps(default)}`"
    return shown if len(shown) <= LONGEST_DEFAULT else ""


@cache
def tabulated_models() -> set[str]:
    """Where the models whose keys are on the page are defined, and their bases."""
    models = {key.model for section in SECTIONS for key in keys(section)}
    bases = {base for model in models for base in model.__mro__}
    return {f"{base.__module__}.{base.__name__}" for base in bases}


def keys_without_meaning() -> list[str]:
    return [
        f"{key.name} ({section.strip('`')})"
        for section in SECTIONS
        for key in keys(section)
        if not key.meaning
    ]


def configuration_page() -> str:
    lines = []
    for section in SECTIONS:
        lines += ["", f"## {section}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{key.name}` | {key.default} | {key.meaning} |" for key in keys(section)]
    by_hand = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return by_hand + MARK + "\n".join(lines) + "\n"
