"""The attributes of an environment, and of every object that it holds."""

import sys
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import chain
from operator import is_
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from pydantic import BaseModel
from torch import Tensor, nn

from unilab_core.compiling.marks import NotRecordableError
from unilab_core.compiling.trees import flatten, items_of, kind_of

_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "scipy", "mujoco", "gymnasium", "warp"}
_LIBRARIES -= {"__main__"}


def holds_state(cls: type, opaque: tuple[type, ...]) -> bool:
    """Whether its instances' attributes are followed."""
    if issubclass(cls, SimpleNamespace | nn.Module):
        return True
    is_frozen = issubclass(cls, BaseModel) and cls.model_config.get("frozen", False)
    is_a_librarys = cls.__module__.partition(".")[0] in _LIBRARIES
    if is_frozen or is_a_librarys or issubclass(cls, (type, Enum, *opaque)):
        return False
    if getattr(cls, "__slots__", None) and not issubclass(cls, BaseModel):
        raise NotRecordableError(f"{cls.__name__} has slots, which cannot be followed")
    return bool(cls.__dictoffset__)


@dataclass(eq=False)
class Attribute:
    """One attribute, as it was when a snapshot was taken."""

    owner: Any
    name: str
    value: Any
    containers: list[tuple[Any, list[Any]]]
    """The lists, sets, deques, dictionaries and cells in `value`, each with what it held."""
    layout: list[Any]
    tensors: list[Tensor]

    def __str__(self) -> str:
        return f"{type(self.owner).__name__}.{self.name}"

    def has_changed(self) -> bool:
        return vars(self.owner).get(self.name, self) is not self.value or not all(
            same(contents(container), held) for container, held in self.containers
        )

    def restore(self) -> None:
        vars(self.owner)[self.name] = self.value
        for container, held in self.containers:
            refill(container, held)

    def containers_now(self) -> list[Any]:
        containers: list[tuple[Any, list[Any]]] = []
        list(_leaves([vars(self.owner)[self.name]], containers))
        return [container for container, _ in containers]


class Snapshot:
    """Follows attributes, containers, bound methods, partials and closures, but not globals."""

    def __init__(self, root: Any, opaque: tuple[type, ...]) -> None:
        self.opaque = opaque
        self.attributes: list[Attribute] = []
        self.owners: dict[int, tuple[Any, set[str]]] = {}
        """Each object, with the names of its attributes, by its `id`."""
        self._enclosed: dict[int, Attribute] = {}
        """What each function keeps. A replay could not change that, so a step may not."""
        waiting = [root]
        while waiting:
            found = waiting.pop()
            if isinstance(found, MethodType):
                waiting.append(found.__self__)
            elif isinstance(found, partial | FunctionType) and id(found) not in self._enclosed:
                self._enclosed[id(found)] = _noted(_Enclosure(found), "kept", waiting)
            elif id(found) not in self.owners and holds_state(type(found), opaque):
                self.owners[id(found)] = found, set(vars(found))
                self.attributes += [_noted(found, name, waiting) for name in vars(found)]

    def rebound(self) -> list[tuple[Any, str]]:
        """The owner and the name of each attribute that was since given a value."""
        for each in self._enclosed.values():
            if each.has_changed():
                raise NotRecordableError(f"{each.owner} keeps state outside any attribute")
        for each in self.attributes:
            if each.name not in vars(each.owner):
                raise NotRecordableError(f"it deletes {each}")
        changed = (
            each for each in self.attributes if vars(each.owner)[each.name] is not each.value
        )
        return [(each.owner, each.name) for each in changed] + self.additions()

    def additions(self) -> list[tuple[Any, str]]:
        return [
            (owner, name)
            for owner, names in self.owners.values()
            for name in vars(owner)
            if name not in names
        ]

    def restore(self) -> None:
        for attribute in chain(self.attributes, self._enclosed.values()):
            if attribute.has_changed():
                attribute.restore()
        for owner, name in self.additions():
            del vars(owner)[name]


class _Enclosure:
    def __init__(self, function: Any) -> None:
        self._function = function
        if isinstance(function, partial):
            self.kept: tuple[Any, ...] = function.func, function.args, function.keywords
        else:
            self.kept = function.__closure__, function.__defaults__, function.__kwdefaults__

    def __str__(self) -> str:
        return str(getattr(getattr(self._function, "func", self._function), "__qualname__", "?"))


def _noted(owner: Any, name: str, waiting: list[Any]) -> Attribute:
    """The attribute as it is now. The objects in it are added to `waiting`."""
    attribute = Attribute(owner, name, vars(owner)[name], [], [], [])
    flatten([attribute.value], attribute.layout, attribute.tensors)
    waiting += _leaves([attribute.value], attribute.containers)
    return attribute


def same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(is_, these, those))


def refill(container: Any, items: list[Any]) -> None:
    """With what `contents` gives."""
    if isinstance(container, CellType):
        (container.cell_contents,) = items
        return
    container.clear()
    if isinstance(container, dict):
        container.update(zip(items[::2], items[1::2], strict=True))
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def contents(container: Any) -> list[Any]:
    """A dictionary's are its keys and values in turn."""
    if isinstance(container, CellType):
        return [] if container == CellType() else [container.cell_contents]
    return list(chain(*container.items()) if isinstance(container, dict) else container)


def _leaves(values: Collection[Any], containers: list[tuple[Any, list[Any]]]) -> Iterator[Any]:
    """The objects in these trees. Their containers that can change are added to `containers`."""
    for value in values:
        if isinstance(value, list | set | deque | dict | CellType):
            containers.append((value, contents(value)))
        items = contents(value) if isinstance(value, CellType) else items_of(value)
        if items is not None:
            yield from _leaves(items, containers)
        elif kind_of(type(value)) == "other":
            yield value
