"""The tree of a compiled model's bodies, by their IDs."""

from collections.abc import Sequence

import mujoco
import numpy as np


def lineage(model: mujoco.MjModel, body: int) -> list[int]:
    """From the outermost body that is not the world, down to `body`."""
    return [*lineage(model, model.body_parentid[body]), int(body)] if body else []


def jointed_leaves(model: mujoco.MjModel) -> list[int]:
    """The bodies that have a joint, and carry no other that has."""
    jointed = np.flatnonzero(model.body_jntnum).tolist()
    carrying = {body for link in jointed for body in lineage(model, link)[:-1]}
    return [body for body in jointed if body not in carrying]


def common_ancestor(model: mujoco.MjModel, bodies: Sequence[int]) -> int:
    """The innermost body that is or carries each of them, which may be the world."""
    lineages = [set(lineage(model, body)) for body in bodies]
    return max(set.intersection(*lineages), default=0) if lineages else 0
