"""The built wheels, in environments that have the third-party packages but none of ours."""

import os
import site
import subprocess
import venv
from pathlib import Path

import pytest

from support import ROOT, succeed

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("packages")]
PARTS = [
    "unilab_core",
    "unilab_rl",
    "unilab_viz",
    "plugins_example/chord",
    "plugins_example/classic",
    "plugins_example/humanoid",
]
CORE_ALONE = """
import unilab_core as u
from unilab_core.sim import EntityCfg, SceneCfg
ball = '<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>'
scene = SceneCfg({"ball": EntityCfg(ball)})
u.SimApp(scene).step()
print(u.ManagerBasedEnv(u.ManagerEnvCfg(scene=scene)).reset(), u.__file__)
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    for part in PARTS:  # each wheel is built from its sdist
        succeed("python", "-m", "build", "--no-isolation", "--outdir", folder, ROOT / part)
    return folder


@pytest.fixture
def install(dist, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    venv.create("env", symlinks=True)
    (packages,) = Path("env").glob("lib/*/site-packages")
    for theirs in Path(site.getsitepackages()[0]).iterdir():
        if "unilab" not in theirs.name and theirs.name != "__pycache__":
            (packages / theirs.name).symlink_to(theirs)
    return lambda *names: inside(
        "python", "-m", "pip", "install", "--no-index", "--find-links", dist, *names
    ).check_returncode()


def inside(name, *arguments):
    return subprocess.run(
        [f"env/bin/{name}", *map(os.fspath, arguments)], capture_output=True, text=True
    )


def test_core_alone_simulates(install):
    install("unilab-core")
    assert "env/lib" in inside("python", "-c", CORE_ALONE).stdout
    assert "No tasks are installed" in inside("unilab-tasks").stdout


def test_the_main_job_needs_its_package_and_no_viewer(install):
    job = ["--task", "chord_bimanual", "train.total_steps=8", "env.num_envs=2", "eval.episodes=2"]
    job += ["task.end_frame=12", "train.collector=inline"]
    install("unilab-core", "unilab-rl")
    assert "No installed package provides the task" in inside("unilab-train", *job).stderr
    install("unilab-chord")
    assert "mppe_cm" in inside("unilab-train", *job).stdout
