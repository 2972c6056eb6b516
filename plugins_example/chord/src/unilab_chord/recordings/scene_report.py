"""Says what a reference's scene is made of, for `import` and `inspect`."""

from collections.abc import Iterator, Sequence

import numpy as np

from unilab_chord.recordings.given_objects import GivenObject, is_urdf
from unilab_chord.reference import Hinge, Reference, Support, rotations
from unilab_chord.scene import HINGE_ARMATURE


def imported_scene(
    reference: Reference, objects: Sequence[GivenObject], table_was_given: bool
) -> Iterator[str]:
    """Give a line for each object, the hinge and the table, which says what was assumed."""
    for index, given in enumerate(objects):
        bodies = reference.bodies if reference.hinge else reference.bodies[index : index + 1]
        mass = " + ".join(f"{body.mass:.4g}" for body in bodies)
        source = " by its URDF" if is_urdf(given.file) else ""
        assumed = " (the default; --friction sets it)" if given.friction is None else ""
        friction = f"friction {bodies[0].friction:g}{assumed}"
        yield f"Object {index}, {given.file.name}: {mass} kg{source}, {friction}."
    if reference.hinge:
        yield (
            f"Hinge: {hinge_dynamics(reference.hinge)}. The armature is added to every hinge, "
            "since MuJoCo's dry friction lets a light lid creep without it."
        )
    for table in reference.supports:
        how = "as given" if table_was_given else "sized from the recording; --table sets it"
        yield f"Table: {support_shape(table)} ({how})."
    if not reference.supports:
        yield "Table: none. The ground is at a height of 0."


def hinge_dynamics(hinge: Hinge) -> str:
    return (
        f"friction {hinge.friction:g} N·m, damping {hinge.damping:g} N·m·s/rad, "
        f"armature {HINGE_ARMATURE:g} kg·m²"
    )


def support_shape(support: Support) -> str:
    """Describe a support by the numbers that `--table` and `--table-height` take."""
    (x, y), (length, width) = support.pos[:2].round(3) + 0.0, 2 * support.half_size[:2]
    place = f"centred at ({x:.3f}, {y:.3f}), top at {support.top:.4g} m"
    if support.round:
        return f"{width:.3f} m across, {place}"
    along = rotations(support.quat).as_matrix()[:, 0]
    return f"{length:.3f} × {width:.3f} m, yaw {np.arctan2(along[1], along[0]):.3f} rad, {place}"
