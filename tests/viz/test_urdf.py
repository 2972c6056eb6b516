from pathlib import Path

import numpy as np
import pytest
import trimesh

from unilab_core import SimApp, UserError
from unilab_core.sim import EntityCfg, SceneCfg
from unilab_viz.geometry import build_visuals
from unilab_viz.model_view import load_for_viewing

COLLISION = '<collision><geometry><box size="3 3 3"/></geometry></collision>'


def visual(file):
    return f'<visual><geometry><mesh filename="package://robot/{file}"/></geometry></visual>'


@pytest.mark.parametrize(
    ("shapes", "edge"),
    [(visual("a.stl"), 2), (visual("a.stl") + COLLISION, 2), (visual("a.dae") + COLLISION, 3)],
    ids=["visual", "both", "unreadable visual"],
)
def test_a_link_shows_its_visual_shapes_if_they_can_be_read(shapes, edge):
    Path("robot").mkdir()
    trimesh.creation.box([2, 2, 2]).export("robot/a.stl")
    (path := Path("robot/a.urdf")).write_text(f'<robot><link name="a">{shapes}</link></robot>')
    with SimApp(SceneCfg({"robot": EntityCfg(load_for_viewing(path))})) as app:
        (shape,) = build_visuals(app.scene.model)
    assert np.ptp(shape.mesh.vertices, axis=0) == pytest.approx([edge] * 3, abs=1e-5)


def test_a_broken_file_is_named():
    Path("a.urdf").write_text("<robot>")
    with pytest.raises(UserError, match=r"a\.urdf.*line 1"):
        load_for_viewing(Path("a.urdf"))
