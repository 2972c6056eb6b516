"""Finds out whether a recording still holds, and which tensors it should now read."""

from collections.abc import Mapping
from itertools import chain, compress

from torch import Tensor

from unilab_core.compiling.state import Attribute, Snapshot, same
from unilab_core.compiling.trees import flatten


class Guard:
    """A recording holds while everything but the tensors' contents is as it was.

    Most attributes are *still*, and are compared by identity, all at once. One that has been seen
    to change is *moving*: it is taken apart at each call, and may hold new tensors of the old
    layout.
    """

    difference = ""
    """What made the recording not hold, the last time that it did not."""

    def __init__(self, snapshot: Snapshot, given: Mapping[int, Tensor]) -> None:
        """`given` are the tensors that the recording reads, by buffer."""
        self._attributes, self._given = snapshot.attributes, dict(given)
        self._addresses = {buffer: tensor.data_ptr() for buffer, tensor in given.items()}
        self._owners = [vars(owner) for owner, _ in snapshot.owners.values()]
        self._sizes = list(map(len, self._owners))
        self._divide(moving=set())

    def inputs(self) -> dict[int, Tensor] | None:
        """The tensors of the moving attributes, by buffer, or None if the recording fails."""
        if list(map(len, self._owners)) != self._sizes:
            self.difference = "the set of its objects' attributes"
            return None
        if not self._still.holds():
            changed = filter(Attribute.has_changed, self._attributes)
            self._divide({*self._moving.attributes, *changed})
        # Sending a tensor to another process moves it, for one.
        if list(map(Tensor.data_ptr, self._fixed)) != self._fixed_addresses:
            self.difference = "where a tensor is in memory"
            return None
        found = self._moving.inputs()
        if isinstance(found, str):
            self.difference = found
            return None
        return found

    def _divide(self, moving: set[Attribute]) -> None:
        is_still = [each not in moving for each in self._attributes]
        still = list(compress(self._attributes, is_still))
        self._still = _Still(self._owners, is_still, still)
        self._moving = _Moving([a for a in self._attributes if a in moving], still, self._given)
        fixed = self._given.keys() - self._moving.places_by_buffer.keys()
        self._fixed = [self._given[buffer] for buffer in fixed]
        self._fixed_addresses = [self._addresses[buffer] for buffer in fixed]


class _Still:
    def __init__(
        self, owners: list[dict[str, object]], is_still: list[bool], still: list[Attribute]
    ) -> None:
        """`is_still` has an entry for each of the owners' attributes, in order."""
        self._attribute_views, self._is_still = [owner.values() for owner in owners], is_still
        containers = {id(each): each for attribute in still for each, _ in attribute.containers}
        self._container_views = [
            each.values() if isinstance(each, dict) else each for each in containers.values()
        ]
        self._expected = self._values()

    def holds(self) -> bool:
        return same(self._values(), self._expected)

    def _values(self) -> list[object]:
        values = compress(chain.from_iterable(self._attribute_views), self._is_still)
        return [*values, *chain.from_iterable(self._container_views)]


class _Moving:
    """A *place* is an index into the list of all these attributes' tensors."""

    def __init__(
        self, attributes: list[Attribute], still: list[Attribute], given: Mapping[int, Tensor]
    ) -> None:
        self.attributes = attributes
        self._names = [(vars(each.owner), each.name) for each in attributes]
        self._layout = [entry for each in attributes for entry in each.layout]
        tensors = [tensor for each in attributes for tensor in each.tensors]
        places = {id(tensor): place for place, tensor in enumerate(tensors)}
        self.places_by_buffer = {
            buffer: places[id(tensor)] for buffer, tensor in given.items() if id(tensor) in places
        }
        # Attributes that held one tensor were recorded as one, so they must go on sharing it.
        self._also_still = [t for each in still for t in each.tensors if id(t) in places]
        pairs = enumerate(places[id(tensor)] for tensor in tensors + self._also_still)
        self._twins = [(one, other) for one, other in pairs if one != other]

    def inputs(self) -> dict[int, Tensor] | str:
        """Their tensors by buffer, or else what is different."""
        layout: list[object] = []
        tensors: list[Tensor] = []
        flatten([owner.get(name) for owner, name in self._names], layout, tensors)
        if layout != self._layout:
            return str(next(filter(_has_another_layout, self.attributes), ""))
        tensors += self._also_still
        if any(tensors[one] is not tensors[other] for one, other in self._twins):
            return "which attributes share a tensor"
        return {buffer: tensors[place] for buffer, place in self.places_by_buffer.items()}


def _has_another_layout(attribute: Attribute) -> bool:
    layout: list[object] = []
    flatten([vars(attribute.owner).get(attribute.name)], layout, [])
    return layout != attribute.layout
