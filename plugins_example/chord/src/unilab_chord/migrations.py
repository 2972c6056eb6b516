"""Reads what earlier releases stored as today's. The files stay as they are."""

import hashlib
import json
from typing import Any

import numpy as np

from unilab_chord.recordings.selection import Selection
from unilab_core import Migration

OF_SETTINGS = (
    # Version 1 gained these keys one by one, and a run from before each behaved like this.
    Migration(
        implied={
            "references": None,
            "arm": None,
            "arm_base": None,
            "arm_flange": None,
            "arm_mount": None,
            "plan": False,
            "plan_anchor": True,
            "plan_seed": 0,
            "plan_file": None,
            "disturbance": 0.0,
            "practice_disturbance": 1.0,
            "practice_slack": 0.0,
            "practice_grip": 0.0,
            "interface": "joints",
            "tracker": None,
        }
    ),
)


def earlier_purpose(selection: Selection) -> str | None:
    """The digest that a plan of version 1 or 2 holds if it was made for `selection`.

    Stored files fix the formula, so it names every field, and must give the same bytes whatever
    the fields are called today. It is None for objects that those releases could not simulate.
    """
    whole, motion, hinge = selection.whole, selection.whole.motion, selection.whole.hinge
    fixed_then: list[tuple[object, str, float]] = [(body, "friction", 1.0) for body in whole.bodies]
    fixed_then += [(hinge, "friction", 0.1), (hinge, "damping", 0.0)]
    if any(getattr(part, name, value) != value for part, name, value in fixed_then):
        return None
    numbers: list[object] = [motion.fps, motion.wrist_pos, motion.wrist_quat, motion.finger_pos]
    numbers += [motion.object_pos, motion.object_quat, motion.hinge_pos]
    numbers += [motion.contact_pos, motion.contact_normal, motion.contact_body]
    for body in whole.bodies:
        numbers += [body.mass, body.com, body.inertia, *body.hulls]
    for support in whole.supports:
        numbers += [support.round, support.pos, support.quat, support.half_size]
    if hinge:
        numbers += [hinge.pos, hinge.quat, hinge.axis, hinge.limits]
    described = [_earlier_settings(selection), _earlier_hand(selection), motion.sides]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for values in numbers:
        digest.update(np.asarray(values, "<f8").tobytes())
    return digest.hexdigest()


def _earlier_settings(selection: Selection) -> dict[str, Any]:
    cfg = selection.cfg
    settings: dict[str, Any] = {
        "start_frame": cfg.start_frame,
        "end_frame": cfg.end_frame,
        "speed": cfg.speed,
        "keep_idle_hand": cfg.keep_idle_hand,
        "self_collision": cfg.self_collision,
        "hull_vertices": cfg.hull_vertices,
        "wrist": cfg.wrist,
        "hinge_limit": cfg.hinge_limit,
        "plan_anchor": cfg.plan_anchor,
        "plan_seed": cfg.plan_seed,
    }
    if arm := selection.arm:
        # Adding zero turns −0 into 0.
        shape = [(np.round(values, 4) + 0.0).tolist() for values in (arm.geometry, arm.flange.pose)]
        settings |= {"arm_base": cfg.arm_base, "arm_mount": cfg.arm_mount}
        settings["arm"] = [arm.joints, *shape]
    return settings


def _earlier_hand(selection: Selection) -> dict[str, Any]:
    spec = selection.model.spec
    return {
        "version": spec.version,
        "palm": spec.palm,
        "joints": spec.joints,
        "fingertips": spec.fingertips,
        "contact_links": spec.contact_links,
        "never_colliding": spec.never_colliding,
        "finger_kp": spec.finger_kp,
        "finger_kd": spec.finger_kd,
        "finger_effort": spec.finger_effort,
        **({"wrist": spec.wrist} if any(spec.wrist) else {}),
    }
