"""Runs the files of docs/your-own-robot.md, and checks the Panda in plain MuJoCo."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

from support import NEWTON, ROOT, succeed, summary
from test_manual import BRIEF, blocks
from unilab_core import EnvCfg, ManagerRLEnv
from unilab_rl.cli.train import main

PAGE = ROOT / "docs/your-own-robot.md"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::unilab_core.sim.ModelWarning")]


@pytest.fixture
def robot(data, monkeypatch):
    """Set up the reader's folder, and yield the model's path in it."""
    files = re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S)
    assert [name for name, _ in files] == ["panda_task.py", "drive.py", "pyproject.toml"]
    for name, contents in files:
        Path(name).write_text(contents, encoding="utf-8")
    Path("franka_emika_panda").symlink_to(data / "robots/franka_emika_panda")
    monkeypatch.syspath_prepend(Path.cwd())
    yield Path("franka_emika_panda/panda.xml")
    sys.modules.pop("panda_task", None)


def in_plain_mujoco(env):
    """Yield each env's state in turn."""
    model = env.scene.model
    data = mujoco.MjData(model)
    for qpos in env.scene.state.qpos.cpu():
        data.qpos = qpos
        mujoco.mj_forward(model, data)
        yield data


def fingertips(data):
    hand = data.body("panda/hand")
    return hand.xpos + hand.xmat.reshape(3, 3) @ [0, 0, 0.103], hand.xquat.copy()


def test_the_panda_reaches_every_pose_and_lifts_every_cube(robot):
    script = runpy.run_path("drive.py")
    with ManagerRLEnv(script["panda_cfg"](robot), EnvCfg(num_envs=64, threads=1)) as env:
        env.reset(seed=0)
        goal, model = env.runtime.commands["goal"], env.scene.model
        wanted_pos, wanted_quat = goal.pos.double().numpy(), goal.quat.double().numpy()
        assert model.opt.timestep == 0.002
        assert (np.ptp(wanted_pos, axis=0) > 0.2).all()

        script["reach"](env)
        pos, quat = map(np.array, zip(*map(fingertips, in_plain_mujoco(env)), strict=True))
        errors = np.linalg.norm(pos - wanted_pos, axis=1)
        angles = 2 * np.arccos(np.abs((quat * wanted_quat).sum(1)).clip(max=1))
        print(f"Worst pose: {1000 * errors.max():.3f} mm and {angles.max():.4f} rad")
        assert errors.max() < 0.02
        assert angles.max() < 0.05

        script["pick_up"](env)
        heights, cube = [], model.body("cube/cube").id
        for data in in_plain_mujoco(env):
            pairs = model.geom_bodyid[data.contact.geom]
            touching = {model.body(b).name for b in pairs[(pairs == cube).any(1)].flat}
            assert touching == {"cube/cube", "panda/left_finger", "panda/right_finger"}
            heights.append(data.xpos[cube, 2])
        forces = env.scene.sensor("grip").force_w.norm(dim=-1)
        print(f"Cubes: {min(heights):.4f} to {max(heights):.4f} m. Least force: {forces.min()} N")
        assert 0.2 < min(heights) <= max(heights) < 0.23
        assert forces.min() > 0.03 * 9.81 / 2


@pytest.mark.parametrize("backend", ["mujoco", pytest.param("newton", marks=NEWTON)])
def test_the_zero_action_holds_the_hand_where_home_puts_it(robot, backend):
    home = mujoco.MjData(mujoco.MjModel.from_xml_path(str(robot)))
    home.qpos = home.model.key("home").qpos
    cfg = runpy.run_path("panda_task.py")["panda_cfg"](robot)
    with ManagerRLEnv(cfg, EnvCfg(num_envs=1, threads=1, backend=backend)) as env:
        env.reset()
        for _ in range(25):
            env.step(torch.zeros(1, 7))
        joints = env.scene["panda"].joints().pos[0].cpu()
        np.testing.assert_allclose(joints[:7], home.qpos[:7], atol=1e-4)
        np.testing.assert_allclose(joints[7:], 0.02, atol=1e-3)


def test_the_pages_commands_run(robot, monkeypatch, capsys):
    drive, install, train = (
        shlex.split(line)
        for kind, code in blocks(PAGE)
        if kind == "sh"
        for line in code.splitlines()
    )
    assert (drive[0], train[0]) == ("python", "unilab-train")
    monkeypatch.setattr(sys, "argv", drive[1:])
    runpy.run_path(drive[1], run_name="__main__")
    assert "Height of the cube" in capsys.readouterr().out

    succeed(*install, "--no-build-isolation", "--no-index", "--target", "site")
    # Only the installed copy can then be imported.
    Path("panda_task.py").unlink()
    del sys.modules["panda_task"]
    monkeypatch.syspath_prepend(Path("site").absolute())
    main([*train[1:], *BRIEF])
    assert summary("runs/panda")["updates"] > 0
    assert Path("runs/panda/task_files/robot/model.xml").is_file()
