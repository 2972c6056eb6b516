"""Lets a package export names without importing their modules until they are used."""

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_exports(package: str, file: str) -> Callable[[str], Any]:
    """Return a `__getattr__` that carries out the imports in `file`, each on first use.

    Those are written under `if TYPE_CHECKING`, so type checkers and the run time share one list.
    """
    home_of = {
        imported.name: node.module
        for node in ast.walk(ast.parse(Path(file).read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module
        for imported in node.names
    }

    def load(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(home_of[name]), name)

    return load
