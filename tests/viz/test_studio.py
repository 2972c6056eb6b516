import math
from types import SimpleNamespace
from unittest.mock import MagicMock

import mujoco
import numpy as np
import pytest

from core.scenes import BALL
from unilab_viz.drawing import grid_offsets
from unilab_viz.studio import Studio


@pytest.mark.parametrize("worlds", [1, 4, 50])
@pytest.mark.parametrize("aspect", [0.4, 2.0])
def test_every_world_is_in_frame_wherever_it_has_gone(worlds, aspect):
    camera = MagicMock(fov=1.0, aspect=aspect)
    server = MagicMock(initial_camera=SimpleNamespace(fov=1.0))
    server.get_clients.return_value = {0: SimpleNamespace(camera=camera)}
    poses, offsets = np.zeros((worlds, 2, 7)), grid_offsets(worlds, 0.3)
    studio = Studio(server, mujoco.MjModel.from_xml_string(BALL), poses[0])
    poses[-1, 1, :3] = [1, -2, 0]
    studio.frame(poses, offsets)

    ahead = camera.look_at - camera.position
    right = np.cross(ahead, [0, 0, 1])
    axes = np.array([right, np.cross(right, ahead), ahead])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    surfaces = (poses[:, 1:, :3] + offsets[:, None] + 0.1 * np.vstack([axes, -axes])).reshape(-1, 3)
    seen = (surfaces - camera.position) @ axes.T
    share_of_frame = np.abs(seen[:, :2]) / seen[:, 2:] / math.tan(0.5) / [aspect, 1]
    assert share_of_frame.min() >= 0
    assert 0.5 < share_of_frame.max() < 1
