# mypy: ignore-errors
"""Adds up Newton's contacts between sets of geoms."""

from collections.abc import Mapping, Sequence

import numpy as np
import warp as wp

from unilab_core.contracts.backend import GeomPair
from unilab_core.sim.backends.newton.kernels import to_world

wp.set_module_options({"enable_backward": False})


@wp.struct
class GeomSets:
    first_pair: int
    """The column of the first of these pairs among all that are sensed."""
    is_sensed: wp.array2d[bool]
    is_other: wp.array2d[bool]
    """Both are (pairs, shapes in a world)."""


def geom_sets(
    pairs: Sequence[GeomPair],
    first_pair: int,
    geom_shapes: Mapping[int, int],
    shapes_per_world: int,
    device: wp.Device,
) -> GeomSets:
    members = np.zeros((2, len(pairs), shapes_per_world), bool)
    for index, pair in enumerate(pairs):
        for side, geoms in enumerate(pair):
            if geoms is None:
                members[side, index] = True
            else:
                members[side, index, [geom_shapes[g] for g in geoms if g in geom_shapes]] = True
    sets = GeomSets()
    sets.first_pair = first_pair
    sets.is_sensed, sets.is_other = (wp.array(side, dtype=bool, device=device) for side in members)
    return sets


@wp.kernel
def sum_geom_contacts(
    count: wp.array[int],
    shape0: wp.array[int],
    shape1: wp.array[int],
    point0: wp.array[wp.vec3],
    point1: wp.array[wp.vec3],
    contact_f: wp.array[wp.spatial_vector],
    shape_body: wp.array[int],
    pos: wp.array2d[float],
    quat: wp.array2d[float],
    sets: GeomSets,
    force: wp.array2d[wp.vec3],
    moment: wp.array2d[wp.vec3],
    weight: wp.array2d[float],
):
    contact, side = wp.tid()
    first, second = shape0[contact], shape1[contact]
    if contact >= count[0] or first < 0 or second < 0:
        return
    shapes = sets.is_sensed.shape[1]
    world = first // shapes
    sensed = wp.where(side == 0, first, second) % shapes
    other = wp.where(side == 0, second, first) % shapes
    push = wp.spatial_top(contact_f[contact]) * wp.where(side == 0, 1.0, -1.0)
    ends = to_world(pos, quat, shape_body[first], point0[contact])
    ends += to_world(pos, quat, shape_body[second], point1[contact])
    for index in range(sets.is_sensed.shape[0]):
        if sets.is_sensed[index, sensed] and sets.is_other[index, other]:
            pair = sets.first_pair + index
            wp.atomic_add(force, world, pair, push)
            wp.atomic_add(moment, world, pair, 0.5 * wp.length(push) * ends)
            wp.atomic_add(weight, world, pair, wp.length(push))
