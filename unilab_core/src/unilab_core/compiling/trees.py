"""Values that only hold others: tuples, lists, sets, deques, dictionaries, frozen dataclasses."""

from collections import deque
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, Literal

from torch import Tensor

Kind = Literal["tensor", "plain", "sequence", "mapping", "record", "other"]


def _kind_of(cls: type) -> Kind:
    if issubclass(cls, Tensor):
        return "tensor"
    if issubclass(cls, int | float | str | None):
        return "plain"
    if issubclass(cls, tuple | list | set | deque):
        return "sequence"
    if issubclass(cls, dict):
        return "mapping"
    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return "record" if is_frozen and cls.__dictoffset__ else "other"


kind_of: Callable[[type], Kind] = cache(_kind_of)


def items_of(value: Any) -> Collection[Any] | None:
    """A live view of what `value` holds, or None if it is a leaf."""
    kind = kind_of(type(value))
    if kind == "sequence":
        return value
    if kind == "mapping":
        return value.values()
    return vars(value).values() if kind == "record" else None


def mapped(value: Any, change: Callable[[Any], Any], copies: dict[int, Any] | None = None) -> Any:
    """A copy of the tree, with `change` applied to each leaf that is no plain value.

    `copies` has what stands for each container, by its `id`. With it, shared ones stay shared.
    """
    cls = type(value)
    kind = kind_of(cls)
    if kind == "plain":
        return value
    if kind in ("tensor", "other"):
        return change(value)
    if copies and id(value) in copies:
        return copies[id(value)]
    result: Any
    if kind == "sequence":
        items = [mapped(item, change, copies) for item in value]
        result = deque(items, value.maxlen) if cls is deque else getattr(cls, "_make", cls)(items)
    elif kind == "mapping":
        result = value.copy()
        result.update({key: mapped(item, change, copies) for key, item in value.items()})
    else:
        result = instance_of(cls, mapped(vars(value), change, copies))
    if copies is not None:
        copies[id(value)] = result
    return result


def instance_of(cls: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    vars(instance).update(attributes)
    return instance


def flatten(values: Collection[Any], layout: list[Any], tensors: list[Tensor]) -> None:
    """Append the trees' tensors to `tensors`, and all but their contents to `layout`."""
    for value in values:
        kind = kind_of(type(value))
        if kind == "tensor":
            tensors.append(value)
            layout += value.shape, value.stride(), value.dtype
        elif kind == "plain":
            layout.append(value)
        elif kind == "other":
            layout.append(id(value))
        elif kind == "sequence":
            layout.append(len(value))
            flatten(value, layout, tensors)
        else:
            items = value if kind == "mapping" else vars(value)
            layout.append(tuple(items))
            flatten(items.values(), layout, tensors)


def tensors_in(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    flatten([value], [], tensors)
    return tensors
