"""The public API is the `__all__` of the modules that docs/api renders."""

import ast
import re
import tomllib
from collections import Counter
from importlib import import_module

import griffe
import pytest

from support import ROOT

MODULES = [
    module
    for page in sorted(ROOT.glob("docs/api/*.md"))
    for module in re.findall(r"^::: (\S+)$", page.read_text(encoding="utf-8"), re.M)
]
SOURCES = [*ROOT.glob("unilab_*/src"), *ROOT.glob("plugins_example/*/src")]


def test_each_name_has_one_path():
    objects = Counter(
        (name, id(getattr(module, name)))
        for module in map(import_module, MODULES)
        for name in module.__all__
    )
    assert len(objects) > 100
    assert [name for (name, _), paths in objects.items() if paths > 1] == []


def test_import_linter_allows_the_same_modules():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    contracts = settings["tool"]["importlinter"]["contracts"]
    (contract,) = (each for each in contracts if each.get("id") == "public-core")
    allowed = {rule.partition(" -> ")[2] for rule in contract["ignored_imports"]}
    assert allowed == {module for module in MODULES if module.startswith("unilab_core.")}


@pytest.mark.parametrize("folder", [*SOURCES, ROOT / "examples"], ids=lambda path: path.parent.name)
def test_other_packages_import_only_public_names(folder):
    """import-linter sees modules, and this the names in them."""
    own = tuple(package.name for package in folder.glob("unilab_*"))
    internal = [
        f"{file.name}: {node.module}.{name.name}"
        for file in folder.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("unilab_")
        for name in node.names
        if not node.module.startswith(own)
        and f"{node.module}.{name.name}" not in MODULES
        and not (node.module in MODULES and name.name in import_module(node.module).__all__)
    ]
    assert internal == []


@pytest.mark.slow
def test_every_public_name_has_a_docstring():
    loader = griffe.GriffeLoader(search_paths=SOURCES, allow_inspection=False)
    for package in {module.partition(".")[0] for module in MODULES}:
        loader.load(package, try_relative_path=False)
    paths = [f"{module}.{name}" for module in MODULES for name in import_module(module).__all__]
    assert [path for path in paths if not loader.modules_collection[path].has_docstring] == []
