"""Finds a motion's contacts from the hands' and the objects' shapes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from unilab_chord.hands.kinematics import PosedHands
from unilab_chord.recordings.objects import sample_surface
from unilab_chord.reference import Motion, RigidBody, rotations
from unilab_core.sim import geom_mesh, usable_cores

CONTACT_RANGE = 0.01
_POINTS_PER_LINK, _LINKS_AT_ONCE = 128, 2000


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
    centres = on_links.mean(-2)
    radii = np.linalg.norm(on_links - centres[..., None, :], axis=-1).max(-1)
    origins, axes = _link_frames(motion, hands, links)
    touched, least = np.full(origins.shape[:-1], -1), np.full(origins.shape[:-1], np.inf)
    contact_pos, contact_normal = np.zeros((2, *origins.shape))
    for index, (points, normals) in enumerate(surfaces):
        tree, body_origins = KDTree(points), motion.object_pos[:, index]
        body_axes = rotations(motion.object_quat[:, index]).as_matrix()
        origins_b = (origins - body_origins[:, None, None]) @ body_axes[:, None]
        axes_b = body_axes.swapaxes(1, 2)[:, None, None] @ axes
        # Most links are far from the body in most frames, which one point of each shows.
        centres_b = origins_b + (axes_b @ centres[..., None])[..., 0]
        apart = tree.query(centres_b, distance_upper_bound=radii.max() + CONTACT_RANGE)[0]
        candidates = np.argwhere(apart < radii + CONTACT_RANGE)
        for first in range(0, len(candidates), _LINKS_AT_ONCE):
            which = tuple(candidates[first : first + _LINKS_AT_ONCE].T)
            points_b = origins_b[which][:, None] + on_links[which[1:]] @ axes_b[which].swapaxes(
                1, 2
            )
            gaps = tree.query(points_b, distance_upper_bound=CONTACT_RANGE, workers=usable_cores())[
                0
            ]
            won = gaps.min(-1) < least[which]
            near, which = np.isfinite(gaps[won])[..., None], tuple(part[won] for part in which)
            samples = tree.query((points_b[won] * near).sum(1) / near.sum(1))[1]
            least[which], touched[which], turn = gaps.min(-1)[won], index, body_axes[which[0]]
            contact_pos[which] = body_origins[which[0]] + (turn @ points[samples, :, None])[..., 0]
            contact_normal[which] = (turn @ normals[samples, :, None])[..., 0]
    return replace(
        motion,
        slot_links=names,
        contact_body=touched,
        contact_pos=contact_pos,
        contact_normal=contact_normal,
    )


def _link_frames(
    motion: Motion, hands: PosedHands, links: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (H, S) links' origins, (T, H, S, 3), and axes, (T, H, S, 3, 3), in the world."""
    origins, axes = [], []
    for frame in range(len(motion)):
        hands.pose_at(motion, frame)
        origins.append(hands.data.xpos[links])
        axes.append(hands.data.xmat[links])
    return np.array(origins), np.reshape(axes, (len(motion), *links.shape, 3, 3))
