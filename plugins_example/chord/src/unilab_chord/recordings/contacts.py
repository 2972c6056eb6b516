"""Labels a motion's contacts from the shapes of the hands and the objects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.recordings.meshes import sample_surface
from unilab_chord.scene.geometry import as_rotation
from unilab_chord.scene.reference import Motion, RigidBody
from unilab_core.sim import geom_mesh, usable_cores

_CONTACT_RANGE = 0.01
_POINTS_PER_LINK, _BATCH_SIZE = 128, 2000


def link_surfaces(hands: HandKinematics, links: np.ndarray) -> np.ndarray:
    """Return points on the collision shapes of (...) links, in their frames, (..., n, 3)."""
    model, surfaces = hands.model, []
    for link in links.ravel():
        points = []
        collides = (model.geom_bodyid == link) & (model.geom_contype != 0)
        for geom in np.flatnonzero(collides).tolist():
            on_geom = sample_surface(*geom_mesh(model, geom), _POINTS_PER_LINK)[0]
            points.append(as_rotation(model.geom_quat[geom]).apply(on_geom) + model.geom_pos[geom])
        found = np.concatenate(points or [np.zeros((1, 3))])
        surfaces.append(found[np.linspace(0, len(found) - 1, _POINTS_PER_LINK).astype(int)])
    return np.reshape(surfaces, (*links.shape, -1, 3))


def label_contacts(motion: Motion, hands: HandKinematics, bodies: Sequence[RigidBody]) -> Motion:
    """Return the motion with a contact slot for each contact link, on the nearest body.

    The link's points within 1 cm of that body are averaged, and then snapped to its surface.
    """
    names = hands.rig.spec.contact_links
    links = hands.body_ids(*names)
    on_links = link_surfaces(hands, links)
    surfaces = [sample_surface(body.vertices, body.faces) for body in bodies]
    centers, workers = on_links.mean(-2), usable_cores()
    radii = np.linalg.norm(on_links - centers[..., None, :], axis=-1).max(-1)
    origins, axes = _link_frames(motion, hands, links)
    touched, nearest_gap = np.full(origins.shape[:-1], -1), np.full(origins.shape[:-1], np.inf)
    contact_pos, contact_normal = np.zeros((2, *origins.shape))
    for index, (points, normals) in enumerate(surfaces):
        tree, body_origins = KDTree(points), motion.object_pos[:, index]
        body_axes = as_rotation(motion.object_quat[:, index]).as_matrix()
        origins_b = (origins - body_origins[:, None, None]) @ body_axes[:, None]
        axes_b = body_axes.swapaxes(1, 2)[:, None, None] @ axes
        # Most links are far from the body in most frames, which one point of each shows.
        centers_b = origins_b + (axes_b @ centers[..., None])[..., 0]
        distances = tree.query(centers_b, distance_upper_bound=radii.max() + _CONTACT_RANGE)[0]
        candidates = np.argwhere(distances < radii + _CONTACT_RANGE)
        for first in range(0, len(candidates), _BATCH_SIZE):
            chosen = tuple(candidates[first : first + _BATCH_SIZE].T)
            turned = on_links[chosen[1:]] @ axes_b[chosen].swapaxes(1, 2)
            points_b = origins_b[chosen][:, None] + turned
            gaps, _ = tree.query(points_b, distance_upper_bound=_CONTACT_RANGE, workers=workers)
            closer = gaps.min(-1) < nearest_gap[chosen]
            near, chosen = (
                np.isfinite(gaps[closer])[..., None],
                tuple(part[closer] for part in chosen),
            )
            samples = tree.query((points_b[closer] * near).sum(1) / near.sum(1))[1]
            nearest_gap[chosen], touched[chosen], turn = (
                gaps.min(-1)[closer],
                index,
                body_axes[chosen[0]],
            )
            contact_pos[chosen] = (
                body_origins[chosen[0]] + (turn @ points[samples, :, None])[..., 0]
            )
            contact_normal[chosen] = (turn @ normals[samples, :, None])[..., 0]
    return replace(
        motion,
        slot_links=names,
        contact_body=touched,
        contact_pos=contact_pos,
        contact_normal=contact_normal,
    )


def _link_frames(
    motion: Motion, hands: HandKinematics, links: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the world origins, (T, H, S, 3), and axes, (T, H, S, 3, 3), of the (H, S) links."""
    origins, axes = [], []
    for frame in range(len(motion)):
        hands.set_frame(motion, frame)
        origins.append(hands.data.xpos[links])
        axes.append(hands.data.xmat[links])
    return np.array(origins), np.reshape(axes, (len(motion), *links.shape, 3, 3))
