"""Writes the tables of docs/configuration.md from the configs: python scripts/config_tables.py

They are committed, and not built with the site, so that they also read as plain Markdown.
"""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from unilab_chord.actor import ResidualOptions
from unilab_chord.config import ChordCfg
from unilab_chord.demos.variation import DemosCfg
from unilab_chord.hands.spec import HandSpec
from unilab_chord.settings import CamerasCfg, Stage, TrackerCfg
from unilab_classic.gymnasium_task import GymnasiumCfg
from unilab_classic.legged.task import LeggedCfg
from unilab_core.robots import Gains, Robot
from unilab_humanoid.config import TrackingCfg
from unilab_rl.algorithms.distill import DistillCfg
from unilab_rl.algorithms.ppo import PpoCfg
from unilab_rl.config import TrainSetup
from unilab_viz.config import ViserCfg

PAGE = Path(__file__).parent.parent / "docs/configuration.md"
MARK = "<!-- The rest is written by scripts/config_tables.py. -->\n"
LONGEST_DEFAULT = 29
# Under each heading, the prefixes of the keys and the models that hold them.
SECTIONS = {
    "Every task": {"": TrainSetup.specialised({}), "viser.": ViserCfg},
    "`algo.name=ppo`": {"algo.": PpoCfg},
    "`algo.name=distill`": {"algo.": DistillCfg},
    "`chord_bimanual`": {
        "task.": ChordCfg,
        "task.stages.N.": Stage,
        "task.tracker.": TrackerCfg,
        "task.cameras.": CamerasCfg,
        "algo.actor.options.": ResidualOptions,
    },
    "`unilab-chord demos`": {"demos.": DemosCfg},
    "`hand.yaml`": {"": HandSpec},
    "`legged_velocity`": {"task.": LeggedCfg},
    "`motion_tracking`": {"task.": TrackingCfg},
    "A robot's YAML file": {"": Robot, "gains.JOINTS.": Gains},
    "`gymnasium`": {"task.": GymnasiumCfg},
}


def rows(model: type[BaseModel], prefix: str) -> Iterator[str]:
    descriptions = docstrings(model)
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from rows(type(field.default), f"{prefix}{name}.")
        elif prefix + name not in ("task", "task.name"):
            if name not in descriptions:
                raise LookupError(f"{model.__name__}.{name} needs a docstring.")
            yield f"| `{prefix}{name}` | {default(field)} | {descriptions[name]} |"


def docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return each key's docstring. pydantic could read them, but would slow every command."""
    found = {}
    for owner in reversed(model.__mro__):
        if owner.__module__.startswith("unilab") and "[" not in owner.__name__:
            try:
                (definition,) = ast.parse(inspect.getsource(owner)).body
            except OSError:  # The class was made at run time, and only inherits.
                continue
            for key, text in pairwise(definition.body):
                if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[key.target.id] = " ".join(text.value.value.split())
    return found


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
    shown = f"`{json.dumps(value)}`"
    return shown if len(shown) <= LONGEST_DEFAULT else ""


def page() -> str:
    lines = []
    for heading, models in SECTIONS.items():
        lines += ["", f"## {heading}", "", "| Key | Default | Description |", "|---|---|---|"]
        lines += [row for prefix, model in models.items() for row in rows(model, prefix)]
    introduction = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return introduction + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
