"""Prints pip constraints that hold every dependency of the given parts at its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

for part in sys.argv[1:]:
    project = tomllib.loads(Path(part, "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for requirement in project["dependencies"]:
        if bound := re.match(r"([\w.-]+)(?:\[\w+\])?>=([\d.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
        elif not requirement.startswith("unilab-"):
            sys.exit(f"{part} gives no lower bound for {requirement}")
