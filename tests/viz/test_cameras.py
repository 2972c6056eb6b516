import math
from types import SimpleNamespace
from unittest.mock import MagicMock

import mujoco
import numpy as np
import pytest

from core.scenes import BALL
from unilab_viz.scene_view import CameraRig


@pytest.mark.parametrize("num_envs", [1, 4, 50])
@pytest.mark.parametrize("aspect", [0.4, 2.0])
def test_every_env_is_in_frame_wherever_it_has_gone(num_envs, aspect):
    camera = MagicMock(fov=1.0, aspect=aspect)
    server = MagicMock(initial_camera=SimpleNamespace(fov=1.0))
    server.get_clients.return_value = {0: SimpleNamespace(camera=camera)}
    server.get_event_loop().call_soon_threadsafe = lambda function, *args: function(*args)
    poses = np.zeros((num_envs, 2, 7))
    rig = CameraRig(server, mujoco.MjModel.from_xml_string(BALL), poses[0])
    offsets = rig.env_offsets(num_envs, 0.3)
    poses[-1, 1, :3] = [1, -2, 0]
    rig.frame(poses, offsets)

    ahead = camera.look_at - camera.position
    right = np.cross(ahead, [0, 0, 1])
    axes = np.array([right, np.cross(right, ahead), ahead])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    surfaces = (poses[:, 1:, :3] + offsets[:, None] + 0.1 * np.vstack([axes, -axes])).reshape(-1, 3)
    seen = (surfaces - camera.position) @ axes.T
    fraction_of_frame = np.abs(seen[:, :2]) / seen[:, 2:] / math.tan(0.5) / [aspect, 1]
    assert fraction_of_frame.min() >= 0
    assert 0.5 < fraction_of_frame.max() < 1
