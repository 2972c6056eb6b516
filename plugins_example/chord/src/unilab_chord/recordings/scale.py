"""Checks the units of the objects' positions and meshes against the hands'."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from unilab_chord.recordings.arrays import METERS_PER_UNIT, Capture, Conventions, Finding, RobotHand
from unilab_chord.recordings.objects import MAX_OBJECT_SIZE
from unilab_chord.recordings.poses import MAX_RADIANS
from unilab_chord.recordings.resting import NamedMesh
from unilab_chord.scene.geometry import as_rotation

_MAX_DISTANCE, _DOUBTFUL_DISTANCE, _TYPICAL_DISTANCE = 2.0, 0.5, (0.03, 0.3)
"""These bound the metres between a wrist and an object, where they come closest."""
_MIN_SIZE, _MAX_SIZE = 0.006, 1.5


def check_scale(
    written: Capture, shapes: Sequence[NamedMesh], given: Conventions
) -> Iterator[Finding]:
    """Check a capture's units. `shapes` are its free objects', in metres, if they are known."""
    for side, hand in written.hands.items():
        if isinstance(hand, RobotHand) and (largest := abs(hand.finger_pos).max()) > MAX_RADIANS:
            yield Finding(
                f"{side}_finger_pos reaches {largest:.0f}; give it in radians.", fatal=True
            )
    distance = _nearest_approach(written, shapes, given, given)
    seen = f"The wrist comes no nearer to an object than {distance:.3g} m."
    is_absurd = distance > _MAX_DISTANCE or (
        distance < _MIN_SIZE and given.units != "m" and not written.keypoints()
    )
    is_doubtful = is_absurd or distance > _DOUBTFUL_DISTANCE
    better = _units_that_meet(written, shapes, given) if is_doubtful else None
    if better:
        # Positions that a flag has shrunk gather at the origin, which may be within arm's reach.
        fatal = is_absurd or given.of_objects != "m"
        yield Finding(f"{seen} Pass {_flags_to_change(given, better)}.", fatal)
    elif is_absurd:
        advice = "Give hands and objects in one world frame, and check --units and --object-units."
        yield Finding(f"{seen} {advice}", fatal=True)
        return
    reading = better or given
    if reading.of_meshes == given.of_meshes:  # Otherwise the advice rescales the meshes too.
        for shape, wrists_b in zip(shapes, _wrists_b(written.converted(reading)), strict=False):
            yield from _check_size(shape, wrists_b, given)


def _wrists_b(capture: Capture) -> list[np.ndarray]:
    """Return the wrists' positions, (T, H, 3), in each free object's frame."""
    wrists = np.stack([hand.wrist_pos for hand in capture.hands.values()], 1)
    poses = zip(capture.object_pos.swapaxes(0, 1), capture.object_quat.swapaxes(0, 1), strict=True)
    return [(wrists - pos[:, None]) @ as_rotation(quat).as_matrix() for pos, quat in poses]


def _nearest_approach(
    written: Capture, shapes: Sequence[NamedMesh], given: Conventions, tried: Conventions
) -> float:
    """Return the least metres from a wrist to an object, with the `tried` units for the `given`."""
    local = _wrists_b(written.converted(tried))
    rescaled = METERS_PER_UNIT[tried.of_objects] / METERS_PER_UNIT[given.of_objects]
    # A mesh may lie far from its origin, or be in other units, so any may be the object's place.
    offsets = local + [
        at - factor * shape.vertices.mean(0)
        for at, shape in zip(local, shapes, strict=False)
        for factor in (1, rescaled)
    ]
    return float(np.linalg.norm(offsets, axis=-1).min())


def _units_that_meet(
    written: Capture, shapes: Sequence[NamedMesh], given: Conventions
) -> Conventions | None:
    """Return the units that bring a wrist nearest to an object, if any bring it within reach."""
    low, high = _TYPICAL_DISTANCE
    hand_units = list(METERS_PER_UNIT)
    if written.keypoints():  # The hand's length has confirmed its units.
        low, hand_units = 0, [given.units]
    distances = {}
    for of_hands, of_objects in product(hand_units, METERS_PER_UNIT):
        tried = replace(given, units=of_hands, object_units=of_objects)
        if low <= (distance := _nearest_approach(written, shapes, given, tried)) <= high:
            distances[tried] = distance
    return min(distances, key=lambda tried: distances[tried], default=None)


def _flags_to_change(given: Conventions, better: Conventions) -> str:
    flags = [f"--units {better.units}"] if better.units != given.units else []
    if better.of_objects != (given.object_units or better.units):
        flags.append(f"--object-units {better.of_objects}")
    return " ".join(flags)


def _check_size(shape: NamedMesh, wrists_b: np.ndarray, given: Conventions) -> Iterator[Finding]:
    low, high = shape.vertices.min(0), shape.vertices.max(0)
    size = float((high - low).max())
    if _MIN_SIZE <= size <= _MAX_SIZE:
        return
    margin = 0.1 * size
    engulfs = ((low - margin < wrists_b) & (wrists_b < high + margin)).all()
    if shape.in_urdf:
        units, advice = "m", "A URDF is always in metres, so check its <mesh>'s `scale`."
    else:
        units, advice = given.of_meshes, _mesh_advice(size / METERS_PER_UNIT[given.of_meshes])
    yield Finding(
        f"{shape.name} is {size:.3g} m long, when read in {units}. {advice}",
        # A broom is long but slender, and a bead in metres may be meant.
        fatal=bool(
            size > MAX_OBJECT_SIZE
            or (size < _MIN_SIZE and units != "m")
            or (engulfs and np.median(high - low) > _MAX_SIZE)
        ),
    )


def _mesh_advice(length: float) -> str:
    """Name the units in which a mesh of this `length`, as it was written, has a likely size."""
    choices = [
        f"--mesh-units {units} to make it {length * meters:.3g} m"
        for units, meters in METERS_PER_UNIT.items()
        if _MIN_SIZE <= length * meters <= _MAX_SIZE
    ]
    return f"Pass {', or '.join(choices)}." if choices else "No --mesh-units fits; rescale it."
