"""The packages' source as griffe reads it, and which of its names are public."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[2]

# A name that several modules export is described under the first of them.
OF_PYDANTIC = ("model_config", "model_post_init")
PUBLIC_MODULES = [
    "unilab_core",
    "unilab_core.archives",
    "unilab_core.cli",
    "unilab_core.config",
    "unilab_core.contracts.context",
    "unilab_core.contracts.environment",
    "unilab_core.contracts.playing",
    "unilab_core.envs",
    "unilab_core.errors",
    "unilab_core.files",
    "unilab_core.hookspecs",
    "unilab_core.managers",
    "unilab_core.masks",
    "unilab_core.mdp",
    "unilab_core.overlays",
    "unilab_core.paths",
    "unilab_core.plugins",
    "unilab_core.robots",
    "unilab_core.runs",
    "unilab_core.sim",
    "unilab_core.spatial",
    "unilab_core.tasks",
    "unilab_core.terminal",
    "unilab_core.testing",
    "unilab_rl",
    "unilab_chord",
]
HOOKS_MODULE = "unilab_core.hookspecs"


@cache
def packages() -> griffe.ModulesCollection:
    """Every package of the repository, parsed and not imported."""
    folders = sorted([*ROOT.glob("unilab_*/src"), *ROOT.glob("plugins_example/*/src")])
    loader = griffe.GriffeLoader(search_paths=folders, allow_inspection=False)
    for folder in folders:
        for package in folder.glob("unilab_*/__init__.py"):
            loader.load(package.parent.name, try_relative_path=False)
    loader.resolve_aliases(external=False)
    return loader.modules_collection


def definition(path: str) -> griffe.Object:
    """What a dotted path stands for, through any number of imports and renamings."""
    module_path, _, name = path.rpartition(".")
    module = packages()[module_path]
    member = module.members[name]
    if member.is_alias:
        return definition(member.target_path)
    if member.is_module and module.imports.get(name, path) != path:
        # griffe lets a submodule hide an imported function of the same name.
        return definition(module.imports[name])
    renamed = member.value if member.is_attribute else None
    if isinstance(renamed, griffe.ExprName) and renamed.canonical_path.startswith("unilab_"):
        return definition(renamed.canonical_path)
    return member


def exported_names(module: str) -> list[str]:
    """The module's `__all__`."""
    return sorted(map(str, packages()[module].exports))


def hook_names() -> list[str]:
    return sorted(
        name
        for name in packages()[HOOKS_MODULE].members
        if name.startswith("unilab_") and name not in packages().members
    )


def class_named(name: str) -> griffe.Class:
    """The one class of that name, in whichever module defines it."""
    modules = _with_submodules(*packages().members.values())
    defined = (module.members[name] for module in modules if name in module.members)
    found = [member for member in defined if not member.is_alias and member.is_class]
    if len(found) != 1:
        raise LookupError(f"Expected one class named {name}, and found {found}.")
    return found[0]


def _with_submodules(*modules: griffe.Module) -> Iterator[griffe.Module]:
    for module in modules:
        yield module
        defined = (member for member in module.members.values() if not member.is_alias)
        yield from _with_submodules(*(member for member in defined if member.is_module))


def lineage(cls: griffe.Class) -> list[griffe.Class]:
    """The class and its bases that are ours, in the order in which members are looked up."""
    return [cls, *cls.mro()]


def declarations(cls: griffe.Class) -> dict[str, list[griffe.Object]]:
    """Each member's declarations through the class's lineage, the one in force first."""
    declared: dict[str, list[griffe.Object]] = {}
    for owner in lineage(cls):
        for name, member in owner.members.items():
            if not member.is_alias:
                declared.setdefault(name, []).append(member)
    return declared


def public_members(cls: griffe.Class) -> dict[str, list[griffe.Object]]:
    """Those of `declarations` that a user may rely on."""
    return {name: found for name, found in declarations(cls).items() if _is_public(name, found)}


def _is_public(name: str, declared: list[griffe.Object]) -> bool:
    is_documented = any(member.docstring for member in declared)
    if name == "__init__" or name.startswith(("test_", *OF_PYDANTIC)):
        return False
    if name.startswith("__"):
        return is_documented
    if name.startswith("_"):
        return "abstractmethod" in declared[0].labels
    return is_documented or not all(map(_is_only_set_in_init, declared))


def _is_only_set_in_init(member: griffe.Object) -> bool:
    init = member.parent.members.get("__init__")
    if not (member.is_attribute and init and init.lineno):
        return False
    return init.lineno <= member.lineno <= init.endlineno and "class-attribute" not in member.labels
