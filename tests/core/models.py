"""Models that use much of MJCF, and a comparison of everything that MuJoCo compiles."""

from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

# Names gain their entity's prefix, files their folder, and SimCfg decides the memory.
NOT_NUMBERS = ("_", "name", "nname", "npaths", "nbuffer", "narena", "signature")


def differences(ours, theirs, tolerance=1e-9):
    """The names of the sizes, arrays, options and statistics in which two models differ."""
    found = []
    for a, b in ((ours, theirs), (ours.opt, theirs.opt), (ours.stat, theirs.stat)):
        for name in dir(b):
            if name.startswith(NOT_NUMBERS) or name.endswith(("pathadr", "contenttypeadr")):
                continue
            x, y = getattr(a, name), getattr(b, name)
            if isinstance(y, np.ndarray | int | float) and not (
                np.shape(x) == np.shape(y) and np.allclose(x, y, tolerance, tolerance / 1000)
            ):
                found.append(name)
    return found


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_box(name, *extents):
    return write(name, trimesh.creation.box(extents).export(file_type="stl"))


def write_image(name, shade):
    path = write(name, b"")
    Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3) + shade).save(path)


def write_skin(name, body):
    """One triangle, bound to `body`, in MuJoCo's binary format."""
    ints, floats = (lambda *v: np.int32(v).tobytes()), (lambda *v: np.float32(v).tobytes())
    surface = ints(3, 0, 1, 1) + floats(0, 0, 0, 1, 0, 0, 0, 1, 0) + ints(0, 1, 2)
    bone = body.encode().ljust(40, b"\0") + floats(0, 0, 0, 1, 0, 0, 0) + ints(3, 0, 1, 2)
    write(name, surface + bone + floats(1, 1, 1))


def write_assets(folder, body, part_compiler=""):
    """Files of every kind, some under one name. Returns the MJCF for the top and for a body."""
    for index, name in enumerate(("meshes/part.stl", "more/extra.stl", "tool/shapes/part.stl")):
        write_box(f"{folder}/{name}", 0.01, 0.02, 0.03 + index / 100)
    faces = ("right", "left", "up", "down", "front", "back")
    images = ("images/paint", "meshes/hills", "tool/paint", *(f"images/{face}" for face in faces))
    for shade, name in enumerate(images):
        write_image(f"{folder}/{name}.png", shade)
    write_skin(f"{folder}/meshes/glove.skn", body)
    write(f"{folder}/more/more.xml", '<mujoco><asset><mesh file="extra.stl"/></asset></mujoco>')
    write(
        f"{folder}/tool/tool.xml",
        f"""<mujoco><compiler meshdir="shapes" {part_compiler}/>
        <asset><mesh file="part.stl"/><texture type="2d" file="paint.png"/></asset>
        <worldbody><body name="tool" euler="10 20 30"><geom type="mesh" mesh="part"/></body>
        </worldbody></mujoco>""",
    )
    top = f"""<compiler meshdir="meshes" texturedir="images"/><include file="more/more.xml"/>
    <asset><model name="tool" file="tool/tool.xml"/><mesh file="part.stl"/>
      <texture type="2d" file="paint.png"/><hfield file="hills.png" size="1 1 1 1"/>
      <texture name="cube" {" ".join(f'file{face}="{face}.png"' for face in faces)}/></asset>
    <deformable><skin file="glove.skn"/></deformable>"""
    inside = """<geom type="mesh" mesh="part"/>
    <geom type="mesh" mesh="extra" pos=".0123456789 0 0"/>
    <attach model="tool" body="tool" prefix="t_"/>"""
    return top, inside
