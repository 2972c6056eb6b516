"""docs/api.md, from the docstrings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from textwrap import indent

import griffe

from generators.configuration import tabulated_models
from generators.signatures import declaration, parameters
from generators.sources import (
    HOOKS_MODULE,
    PUBLIC_MODULES,
    ROOT,
    declarations,
    definition,
    exported_names,
    hook_names,
    lineage,
    packages,
    public_members,
)

PAGE = ROOT / "docs/api.md"
INTRODUCTION = """\
# API reference

<!-- Written by scripts/reference.py, from the docstrings. -->

Every public name. One that several modules export is described once, and the index leads to it.
A class also has the members of the classes that it extends.
[Environments](environments.md) gives the conventions for units, frames and shapes."""
MARKED_LABELS = ("abstractmethod", "classmethod", "staticmethod", "property")


@dataclass(frozen=True)
class Entry:
    """A definition, under its first public path."""

    module: str
    name: str
    source: griffe.Object
    anchor: str

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(frozen=True)
class Member:
    """A class's member. An override with no docstring has that of what it overrides."""

    source: griffe.Object
    docstring: str


def api_page() -> str:
    paragraphs = [INTRODUCTION, _index()]
    for module in PUBLIC_MODULES:
        paragraphs += [f"## `{module}`", _docstring(packages()[module])]
        described_here = [entry for entry in _entries().values() if entry.module == module]
        for entry in described_here:
            paragraphs += [f"### `{entry.path}`", *_description(entry)]
        if not described_here:
            paragraphs.append(f"It exports {_links(module)}.")
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def names_without_docstring() -> list[str]:
    missing = [module for module in PUBLIC_MODULES if not _docstring(packages()[module])]
    for entry in _entries().values():
        if not _docstring(entry.source):
            missing.append(entry.path)
        if entry.source.is_class:
            bare = [member for member in _members(entry.source) if not member.docstring]
            missing += [f"{entry.path}.{member.source.name}" for member in bare]
    return missing


def _names(module: str) -> list[str]:
    names = exported_names(module)
    return sorted({*names, *hook_names()}) if module == HOOKS_MODULE else names


@cache
def _entries() -> dict[str, Entry]:
    """By the path at which each is defined."""
    entries: dict[str, Entry] = {}
    slugs = [_slug(module) for module in PUBLIC_MODULES]
    for module in PUBLIC_MODULES:
        for name in _names(module):
            source = definition(f"{module}.{name}")
            if source.path not in entries:
                # Markdown numbers the headings that differ only in case or dots.
                slug = _slug(module + name)
                anchor = f"{slug}-{slugs.count(slug)}" if slug in slugs else slug
                slugs.append(slug)
                entries[source.path] = Entry(module, name, source, anchor)
    return entries


def _slug(heading: str) -> str:
    return heading.replace(".", "").lower()


def _index() -> str:
    rows = [f"| [`{module}`](#{_slug(module)}) | {_links(module)} |" for module in PUBLIC_MODULES]
    return "\n".join(["| Module | Names |", "|---|---|", *rows])


def _links(module: str) -> str:
    return ", ".join(_link(name, definition(f"{module}.{name}")) for name in _names(module))


def _link(name: str, source: griffe.Object) -> str:
    return f"[`{name}`](#{_entries()[source.path].anchor})"


def _docstring(source: griffe.Object) -> str:
    return source.docstring.value if source.docstring else ""


def _description(entry: Entry) -> Iterator[str]:
    if entry.source.is_class:
        yield from _class_description(entry.name, entry.source)
    else:
        yield f"`{declaration(entry.name, entry.source)}`"
        yield _docstring(entry.source)


def _class_description(name: str, cls: griffe.Class) -> Iterator[str]:
    constructor = next(iter(declarations(cls).get("__init__", [])), None)
    heading = f"`class {name}({parameters(constructor)})`" if constructor else f"`class {name}`"
    if bases := _extended(cls):
        heading += f", extends {', '.join(bases)}"
    yield heading
    yield _docstring(cls)
    if constructor:
        yield _docstring(constructor)
    if _has_tabulated_keys(cls) and any(map(_is_key, cls.members.values())):
        yield "Its keys are in [Configuration](configuration.md)."
    yield "\n".join(map(_item, _members(cls)))


def _extended(cls: griffe.Class) -> list[str]:
    """The nearest public bases as links, and other libraries' bases by their paths."""
    owners = _described_with(cls)
    shown = []
    for owner in owners:
        for base in owner.bases:
            path = base.canonical_path
            if not path.startswith("unilab_"):
                if path not in ("abc.ABC", "typing.Generic"):
                    shown.append(f"`{path}`")
            elif entry := _entries().get(definition(path).path):
                shown.append(_link(entry.name, entry.source))
    return list(dict.fromkeys(shown))


def _described_with(cls: griffe.Class) -> list[griffe.Class]:
    """The class, and those of its bases whose members no other entry gives."""
    public_bases = [base for base in cls.mro() if base.path in _entries()]
    elsewhere = {owner.path for base in public_bases for owner in lineage(base)}
    return [owner for owner in lineage(cls) if owner.path not in elsewhere]


def _members(cls: griffe.Class) -> list[Member]:
    """What the class's entry lists: attributes and properties, then methods."""
    owners = {owner.path for owner in _described_with(cls)}
    members = []
    for declared in public_members(cls).values():
        source = next((member for member in declared if member.docstring), declared[-1])
        if source.parent.path in owners and not (_is_key(source) and _has_tabulated_keys(cls)):
            # An assignment that overrides an annotated attribute says less than it does.
            is_bare = declared[0].is_attribute and declared[0].annotation is None
            members.append(Member(source if is_bare else declared[0], _docstring(source)))
    return sorted(members, key=lambda member: member.source.is_function)


def _is_key(member: griffe.Object) -> bool:
    return member.is_attribute and bool(member.annotation) and "property" not in member.labels


def _has_tabulated_keys(cls: griffe.Class) -> bool:
    return cls.path in tabulated_models()


def _item(member: Member) -> str:
    source = member.source
    labels = [label for label in MARKED_LABELS if label in source.labels]
    marks = f" ({', '.join(labels).replace('abstractmethod', 'abstract')})" if labels else ""
    item = f"- `{declaration(source.name, source)}`{marks}"
    return f"{item}: {indent(member.docstring, '  ').lstrip()}" if member.docstring else item
