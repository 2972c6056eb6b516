"""A `package://` address means the same file to core's models and to CHORD's objects."""

from pathlib import Path

import pytest

from core.models import write, write_box
from unilab_chord.scene.assets import find_asset
from unilab_core import UserError
from unilab_core.sim import load_model, resolve_address

ADDRESS = "package://arm/meshes/part.stl"
URDF = f"""<robot name="arm"><mujoco><compiler meshdir="shapes" strippath="false"/></mujoco>
<link name="a"><collision><geometry><mesh filename="{ADDRESS}"/></geometry></collision></link>
</robot>"""
BEST_FIRST = [
    "robot/urdf/shapes/meshes/part.stl",
    "robot/urdf/meshes/part.stl",
    "robot/meshes/part.stl",
    "robot/urdf/shapes/arm/meshes/part.stl",
    "robot/urdf/arm/meshes/part.stl",
    "robot/urdf/shapes/part.stl",
    "robot/urdf/part.stl",
]


@pytest.mark.parametrize("best", range(len(BEST_FIRST)))
def test_both_find_the_best_match(best):
    urdf = Path(write("robot/urdf/arm.urdf", URDF)).absolute()
    for place in BEST_FIRST[best:]:
        write_box(place, 1, 1, 1)
    expected = Path(BEST_FIRST[best]).absolute()
    assert Path(load_model(urdf).meshes[0].file) == expected
    assert find_asset(ADDRESS, urdf, "shapes") == expected


def test_a_file_address_is_its_path_and_a_plain_path_is_no_address():
    folder = Path.cwd()
    assert resolve_address("file:///models/part.stl", folder) == Path("/models/part.stl")
    assert resolve_address("file://meshes/part.stl", folder) == folder / "meshes/part.stl"
    assert resolve_address("meshes/part.stl", folder) is None


def test_an_address_in_a_run_may_not_lead_out_of_it():
    write("run/task_files.json", "{}")
    urdf = Path(write("run/task_files/arm.urdf", URDF)).absolute()
    write_box("meshes/part.stl", 1, 1, 1)
    with pytest.raises(UserError, match="leads outside"):
        load_model(urdf)
    with pytest.raises(UserError, match="leads outside"):
        find_asset(ADDRESS, urdf)
