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

    def __init__(self, snapshot: Snapshot, buffers: Mapping[int, int]) -> None:
        """`buffers` has the number of each tensor that the recording reads, by its `id`."""
        self._snapshot, self._buffers = snapshot, buffers
        self._owners = [vars(owner) for owner, _ in snapshot.owners.values()]
        self._sizes = list(map(len, self._owners))
        self._moving: list[Attribute] = []
        self._still = snapshot.attributes
        self._arrange()

    def inputs(self) -> dict[int, Tensor] | None:
        """The tensors of the moving attributes, by buffer, or None if the recording fails."""
        if list(map(len, self._owners)) != self._sizes:
            self.difference = "the set of its objects' attributes"
            return None
        if not same(self._still_values(), self._expected):
            self._moving += [each for each in self._still if each.has_changed()]
            self._still = [each for each in self._still if each not in self._moving]
            self._arrange()
        layout: list[object] = []
        tensors: list[Tensor] = []
        flatten([attributes.get(name) for attributes, name in self._places], layout, tensors)
        if layout != self._layout:
            self.difference = str(next(filter(_has_another_layout, self._moving), ""))
            return None
        tensors += self._pinned
        if any(tensors[one] is not tensors[other] for one, other in self._twins):
            self.difference = "which attributes share a tensor"
            return None
        return {buffer: tensors[index] for buffer, index in self._read}

    def _still_values(self) -> list[object]:
        values = compress(chain.from_iterable(self._attribute_views), self._is_still)
        return [*values, *chain.from_iterable(self._container_views)]

    def _arrange(self) -> None:
        moving, buffers = set(self._moving), self._buffers
        self._attribute_views = [attributes.values() for attributes in self._owners]
        self._is_still = [each not in moving for each in self._snapshot.attributes]
        containers = {id(held): held for each in self._still for held, _ in each.containers}
        self._container_views = [
            held.values() if isinstance(held, dict) else held for held in containers.values()
        ]
        self._expected = self._still_values()

        self._places = [(vars(each.owner), each.name) for each in self._moving]
        self._layout = [entry for each in self._moving for entry in each.layout]
        tensors = [tensor for each in self._moving for tensor in each.tensors]
        firsts = {id(tensor): index for index, tensor in enumerate(tensors)}
        self._read = [(buffers[key], index) for key, index in firsts.items() if key in buffers]
        # Attributes that held one tensor were recorded as one, so they must go on sharing it.
        still = (tensor for each in self._still for tensor in each.tensors)
        self._pinned = [tensor for tensor in still if id(tensor) in firsts]
        pairs = enumerate(firsts[id(tensor)] for tensor in tensors + self._pinned)
        self._twins = [(one, other) for one, other in pairs if one != other]


def _has_another_layout(attribute: Attribute) -> bool:
    layout: list[object] = []
    flatten([vars(attribute.owner).get(attribute.name)], layout, [])
    return layout != attribute.layout
