"""Finds a motion's contacts from the hands' and the objects' shapes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.recordings.objects import sample_surface
from unilab_chord.reference import Motion, RigidBody, rotations
from unilab_core.sim import geom_mesh

CONTACT_RANGE = 0.01
_POINTS_PER_LINK = 128


def link_surfaces(hands: PosedHands, links: np.ndarray) -> np.ndarray:
    """Points on the collision shapes of (...) links, in their frames, (..., points, 3)."""
    model, surfaces = hands.model, []
    for link in links.ravel():
        points = []
        for geom in np.flatnonzero(
            (model.geom_bodyid == link) & (model.geom_contype != 0)
        ).tolist():
            on_geom = sample_surface(*geom_mesh(model, geom), _POINTS_PER_LINK)[0]
            points.append(rotations(model.geom_quat[geom]).apply(on_geom) + model.geom_pos[geom])
        found = np.concatenate(points or [np.zeros((1, 3))])
        surfaces.append(found[np.linspace(0, len(found) - 1, _POINTS_PER_LINK).astype(int)])
    return np.reshape(surfaces, (*links.shape, -1, 3))


def label_contacts(motion: Motion, hands: PosedHands, bodies: Sequence[RigidBody]) -> Motion:
    """One slot per contact link, on the body that the link comes nearest.

    The link's points within 1 cm of that body are averaged, then snapped to its surface.
    """
    names = hands.rig.spec.contact_links
    links = hands.bodies(*names)
    on_links = link_surfaces(hands, links)
    surfaces = [sample_surface(body.vertices, body.faces) for body in bodies]
    trees = [KDTree(points) for points, _ in surfaces]
    touched = np.full((len(motion), *links.shape), -1)
    contact_pos, contact_normal = np.zeros((2, *touched.shape, 3))
    for frame in range(len(motion)):
        hands.pose_at(motion, frame)
        points_w = hands.points_w(links[..., None], on_links)
        least = np.full(links.shape, np.inf)
        for index, (tree, (points, normals)) in enumerate(zip(trees, surfaces, strict=True)):
            origin = motion.object_pos[frame, index]
            axes = rotations(motion.object_quat[frame, index]).as_matrix()
            points_b = (points_w - origin) @ axes
            gaps = tree.query(points_b, distance_upper_bound=CONTACT_RANGE)[0]
            won = gaps.min(-1) < least
            near = np.isfinite(gaps[won])[..., None]
            samples = tree.query((points_b[won] * near).sum(1) / near.sum(1))[1]
            least[won], touched[frame, won] = gaps.min(-1)[won], index
            contact_pos[frame, won] = origin + points[samples] @ axes.T
            contact_normal[frame, won] = normals[samples] @ axes.T
    return replace(
        motion,
        slot_links=names,
        contact_body=touched,
        contact_pos=contact_pos,
        contact_normal=contact_normal,
    )
