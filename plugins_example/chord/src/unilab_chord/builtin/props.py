"""What the built-in references share: a clock, a table, boxes and a tracker's error."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import ConvexHull

from unilab_chord.hands.anatomy import JOINTS, LINKS
from unilab_chord.reference import Motion, RigidBody, Support

FPS, TABLE_TOP = 30, 0.5
TIME = np.arange(3 * FPS + 1) / FPS
TABLE = Support(
    round=True,
    pos=np.array([0, 0, TABLE_TOP - 0.01]),
    quat=np.array([1.0, 0, 0, 0]),
    half_size=np.array([0.25, 0.25, 0.01]),
)
_ERROR_SECONDS, _ERROR_SEED = 0.4, 2


def ramp(start: float, end: float) -> np.ndarray:
    """A smooth step from 0 to 1 between two times, (frames, 1)."""
    share = np.clip((TIME - start) / (end - start), 0, 1)[:, None]
    return share**2 * (3 - 2 * share)


def boxes(mass: float, *placed: tuple[np.ndarray, np.ndarray]) -> RigidBody:
    """One body of even density, from boxes given by their centres and half sizes."""
    signs = np.array(list(product((-1, 1), repeat=3)))
    faces = ConvexHull(signs).simplices
    faces = np.where(np.linalg.det(signs[faces])[:, None] < 0, faces[:, ::-1], faces)
    centres, halves = map(np.array, zip(*placed, strict=True))
    masses = mass * halves.prod(1) / halves.prod(1).sum()
    com = masses @ centres / mass
    spread = np.diag(masses @ halves**2 / 3) + (centres - com).T * masses @ (centres - com)
    hulls = tuple(centre + signs * half for centre, half in placed)
    vertices = np.concatenate(hulls)
    return RigidBody(
        mass,
        com,
        inertia=np.trace(spread) * np.eye(3) - spread,
        radius=float(np.linalg.norm(vertices - com, axis=1).max()),
        vertices=vertices,
        faces=np.concatenate([faces + 8 * index for index in range(len(hulls))]),
        hulls=hulls,
    )


def with_tracking_error(motion: Motion, wrist_rms: float, finger_rms: float) -> Motion:
    """The hands drift, in metres and radians; the objects and the contacts stay true."""
    rng = np.random.default_rng(_ERROR_SEED)

    def drift(size: int) -> np.ndarray:
        noise = rng.standard_normal((len(motion), 2, size))
        smooth = gaussian_filter1d(noise, _ERROR_SECONDS * FPS, axis=0)
        return smooth / np.sqrt(np.mean(smooth**2))

    wrist_pos = motion.wrist_pos + wrist_rms / np.sqrt(3) * drift(3)
    fingers = motion.finger_pos + finger_rms * drift(len(JOINTS))
    lower, upper = np.transpose([link.limits for link in LINKS])
    return replace(motion, wrist_pos=wrist_pos, finger_pos=np.clip(fingers, lower, upper))
