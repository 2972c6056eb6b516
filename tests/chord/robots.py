"""Hands and an arm of no vendor, with names that give nothing away."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

NAMES = ("kiwi", "date", "plum", "apple", "fig")
"""From the thumb to the little finger."""
INERTIAL = """<inertial><mass value="{}"/>
<inertia ixx="1e-5" iyy="1e-5" izz="1e-5" ixy="0" ixz="0" iyz="0"/></inertial>"""


def numbers(values):
    return " ".join(f"{value:.8g}" for value in values)


def write_urdf_hand(name, side="right", digits=5, frame=None, prefix="", ratio=1.2):
    """Two links on each digit, whose second joint mimics its first. The thumb can also swing.

    In `frame`, the fingers point along z and close towards x. Each distal link is 4 cm long.
    """
    frame, y = frame or Rotation.identity(), 1 if side == "right" else -1

    def link(name, size, center, mass=0.02, turn=None):
        origin = (
            f'xyz="{numbers(center)}" rpy="{numbers(turn.as_euler("xyz") if turn else [0] * 3)}"'
        )
        shape = f'<origin {origin}/><geometry><box size="{numbers(size)}"/></geometry>'
        contents = f"{INERTIAL.format(mass)}<collision>{shape}</collision>"
        return f'<link name="{prefix}{name}">{contents}</link>'

    def joint(child, parent, pos, turn=None, axis=(0, 1, 0), upper=1.3, extra=""):
        rpy = numbers(turn.as_euler("xyz") if turn else [0] * 3)
        return f"""<joint name="{prefix}{child}_j" type="revolute"><parent link="{prefix}{parent}"/>
        <child link="{prefix}{child}"/><origin xyz="{numbers(pos)}" rpy="{rpy}"/>{extra}
        <axis xyz="{numbers(axis)}"/>
        <limit lower="0" upper="{upper}" effort="0.8" velocity="5"/></joint>"""

    parts = []
    for index, digit in enumerate(NAMES[:digits]):
        mimic = f'<mimic joint="{prefix}{digit}_a_j" multiplier="{ratio}"/>'
        own = [
            link(f"{digit}_a", (0.016, 0.016, 0.045), (0, 0, 0.0225)),
            link(f"{digit}_b", (0.014, 0.014, 0.04), (0, 0, 0.02)),
            joint(f"{digit}_b", f"{digit}_a", (0, 0, 0.045), extra=mimic),
        ]
        if index:
            knuckle = frame.apply([0, y * (0.055 - 0.022 * index), 0.09])
            own.append(joint(f"{digit}_a", "plate", knuckle, frame))
        else:
            splayed = Rotation.from_euler("zx", [-y * np.pi / 2, -y * 1.1])
            own += [
                link("swing", (0.01,) * 3, (0, 0, 0)),
                joint(
                    "swing", "plate", frame.apply([0.01, y * 0.03, 0.025]), frame, (0, 0, -y), 1.8
                ),
                joint(f"{digit}_a", "swing", (0, y * 0.02, 0), splayed),
            ]
        parts.append((digit, "".join(own)))
    palm = link("plate", (0.02, 0.085, 0.09), frame.apply([0, 0, 0.045]), 0.3, frame)
    body = "".join(text for _, text in sorted(parts))
    Path(name).write_text(f'<robot name="hand">{palm}{body}</robot>')
    return name


def write_arm(name="arm.xml", tool=""):
    """Six hinges, which reach 0.9 m from a shoulder 0.2 m up. Each may exert 60 N·m."""
    links = [("0 0 1", 0.2), ("0 1 0", 0.4), ("0 1 0", 0.2), ("0 0 1", 0.2), ("0 1 0", 0.05)]
    links.append(("0 0 1", 0.05))
    text, rise = "", 0
    for index, (axis, length) in enumerate(links):
        text += f"""<body name="l{index}" pos="0 0 {rise}">
        <joint name="j{index}" axis="{axis}" range="-170 170" armature=".05"/>
        <geom type="cylinder" fromto="0 0 0 0 0 {length}" size=".025"/>"""
        rise = length
    motors = "".join(f'<motor joint="j{i}" gear="30" ctrlrange="-2 2"/>' for i in range(6))
    Path(name).write_text(
        f"""<mujoco><worldbody>{text}<site name="end" pos="0 0 .05"/>{tool}{"</body>" * 6}
        </worldbody><actuator>{motors}</actuator></mujoco>"""
    )
    return name
