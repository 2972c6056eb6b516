"""The attributes of an environment, and of every object that it holds."""

import sys
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import is_
from types import MethodType, SimpleNamespace
from typing import Any

from pydantic import BaseModel
from torch import Tensor

from unilab_core.compiling.marks import NotRecordableError
from unilab_core.compiling.trees import flatten, items_of, kind_of

_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "scipy", "mujoco", "gymnasium", "warp"}
_LIBRARIES -= {"__main__"}


def holds_state(cls: type, opaque: tuple[type, ...]) -> bool:
    """Whether its instances' attributes are followed. Configs are frozen, so theirs are not."""
    if cls is SimpleNamespace:
        return True
    is_a_librarys = cls.__module__.partition(".")[0] in _LIBRARIES
    is_closed = issubclass(cls, (BaseModel, type, *opaque))
    return bool(cls.__dictoffset__) and not is_a_librarys and not is_closed


@dataclass(eq=False)
class Attribute:
    """One attribute, as it was when a snapshot was taken."""

    owner: Any
    name: str
    value: Any
    containers: list[tuple[Any, list[Any]]]
    """The lists, sets, deques and dictionaries in `value`, each with what it held."""
    layout: list[Any]
    tensors: list[Tensor]

    def __str__(self) -> str:
        return f"{type(self.owner).__name__}.{self.name}"

    def has_changed(self) -> bool:
        return vars(self.owner).get(self.name, self) is not self.value or not all(
            same(_contents(container), held) for container, held in self.containers
        )

    def restore(self) -> None:
        vars(self.owner)[self.name] = self.value
        for container, held in self.containers:
            container.clear()
            if isinstance(container, dict):
                container.update(zip(held[::2], held[1::2], strict=True))
            else:
                (container.update if isinstance(container, set) else container.extend)(held)


class Snapshot:
    """Follows attributes, containers, partials and bound methods, but not closures or globals."""

    def __init__(self, root: Any, opaque: tuple[type, ...]) -> None:
        self.attributes: list[Attribute] = []
        self.owners: dict[int, tuple[Any, set[str]]] = {}
        """Each object, with the names of its attributes, by its `id`."""
        waiting = [root]
        while waiting:
            found = waiting.pop()
            if isinstance(found, partial):
                waiting += _leaves([found.func, found.args, found.keywords], [])
            elif isinstance(found, MethodType):
                waiting.append(found.__self__)
            elif id(found) not in self.owners and holds_state(type(found), opaque):
                self.owners[id(found)] = found, set(vars(found))
                for name, value in vars(found).items():
                    attribute = Attribute(found, name, value, [], [], [])
                    flatten([value], attribute.layout, attribute.tensors)
                    waiting += _leaves([value], attribute.containers)
                    self.attributes.append(attribute)

    def changes(self) -> list[tuple[Any, str]]:
        """The owner and the name of each attribute that was since changed or added."""
        changed = [(each.owner, each.name) for each in self.attributes if each.has_changed()]
        for owner, name in changed:
            if name not in vars(owner):
                raise NotRecordableError(f"it deletes {type(owner).__name__}.{name}")
        return changed + self.additions()

    def additions(self) -> list[tuple[Any, str]]:
        return [
            (owner, name)
            for owner, names in self.owners.values()
            for name in vars(owner)
            if name not in names
        ]

    def restore(self) -> None:
        for attribute in self.attributes:
            if attribute.has_changed():
                attribute.restore()
        for owner, name in self.additions():
            del vars(owner)[name]


def same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(is_, these, those))


def _contents(container: Any) -> list[Any]:
    return list(chain(*container.items()) if isinstance(container, dict) else container)


def _leaves(values: Collection[Any], containers: list[tuple[Any, list[Any]]]) -> Iterator[Any]:
    """The objects in these trees. Their containers that can change are added to `containers`."""
    for value in values:
        if isinstance(value, list | set | deque | dict):
            containers.append((value, _contents(value)))
        if (items := items_of(value)) is not None:
            yield from _leaves(items, containers)
        elif kind_of(type(value)) == "other":
            yield value
