from pathlib import Path

import mujoco
import numpy as np
import torch

from support import close
from unilab_core.sim import EntityCfg, Scene, SceneCfg, TerrainCfg
from unilab_rl.scene_files import as_mjb

BALL = '<mujoco><worldbody><body><freejoint/><geom size=".1"/></body></worldbody></mujoco>'


def test_an_exported_scene_holds_its_terrain():
    scene = Scene(SceneCfg({"ball": EntityCfg(BALL)}, terrain=TerrainCfg(levels=1)))
    Path("scene.mjb").write_bytes(as_mjb(scene.model))
    model = mujoco.MjModel.from_binary_path("scene.mjb")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    above = np.array([[8 * column + 2.45, 0.63, 1] for column in range(4)])
    down = np.array([0, 0, -1.0])
    heights = [1 - mujoco.mj_ray(model, data, start, down, None, 1, -1, None) for start in above]
    assert min(heights) > 0
    close(scene.terrain.height_at(torch.tensor(above[:, :2]).float()), heights)
