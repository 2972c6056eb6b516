import io
import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

from unilab_chord import write_reference
from unilab_rl import train

FINGER = """
<body name="{0}_base" pos="{1} 0 0"><joint name="{0}_1" axis="0 1 0" range="-60 60"/>
  <geom type="capsule" fromto="0 0 0 0 0 -.04" size=".008"/>
  <body name="{0}_tip" pos="0 0 -.04"><joint name="{0}_2" axis="0 1 0" range="-60 60"/>
    <geom type="capsule" fromto="0 0 0 0 0 -.03" size=".008"/></body></body>"""
CLAW = f"""
<mujoco><worldbody><body name="palm" pos="1 2 3" euler="10 0 0"><freejoint/>
  <geom type="box" size=".04 .02 .01"/>{FINGER.format("a", 0.03)}{FINGER.format("b", -0.03)}
</body></worldbody></mujoco>"""
CLAW_SPEC = """
right: claw.xml
left: claw.xml
palm: palm
joints: [a_1, a_2, b_1, b_2]
fingertips: {a_tip: [0, 0, -0.038], b_tip: [0, 0, -0.038]}
contact_links: [palm, a_tip, b_tip]
"""
CLAW_KEYS = {"task.hand_model": "hand.yaml", "task.reference": "lift.npz", "env.num_envs": 2}
BRIEF = {
    "train.total_steps": 8,
    "train.collector": "inline",
    "train.precision": "fp32",
    "replay.capacity": 1000,
    "eval.episodes": 2,
}


@pytest.fixture(scope="session")
def box_lift(data):
    return data / "assets/human_motion_data/synthetic"


@pytest.fixture(scope="session")
def whisk(data):
    return data / "assets/human_motion_data/video"


def write_claw_lift():
    """A two-fingered hand, of no vendor, lifts a cube off the ground by 5 cm."""
    Path("claw.xml").write_text(CLAW)
    Path("hand.yaml").write_text(CLAW_SPEC)
    trimesh.creation.box([0.04] * 3).export("cube.stl")
    rise = np.outer(np.linspace(0, 0.05, 20), [0, 0, 1])
    upright = np.tile([1, 0, 0, 0], (20, 1))
    arrays = {
        "object_pos": np.add(rise, [0, 0, 0.02]),
        "object_quat": upright,
        "left_wrist_pos": np.add(rise, [0, 0, 0.09]),
        "left_wrist_quat": upright,
        "left_finger_pos": np.tile([0, 0.06, 0, -0.06], (20, 1)),
    }
    write_reference(
        "lift.npz", arrays, fps=20, objects="cube.stl", mass=0.05, hand_model="hand.yaml"
    )


@pytest.fixture(scope="session")
def claw_files(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("claw")):
        write_claw_lift()
    return folder


@pytest.fixture
def claw(claw_files):
    """Put the claw's files in the working directory, and return the keys that use them."""
    shutil.copytree(claw_files, ".", dirs_exist_ok=True)
    return dict(CLAW_KEYS)


@pytest.fixture(scope="session")
def trained_claw(claw_files, tmp_path_factory):
    """A brief run on the claw, made with an empty cache. Its inputs and that cache are gone."""
    folder, out, err = tmp_path_factory.mktemp("trained"), io.StringIO(), io.StringIO()
    inputs = shutil.copytree(claw_files, folder / "inputs")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.chdir(inputs)
        patch.setenv("XDG_CACHE_HOME", str(inputs / "cache"))
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        summary = train("chord_bimanual", CLAW_KEYS | BRIEF, run_dir=folder / "run")
    shutil.rmtree(inputs)
    return SimpleNamespace(
        folder=folder / "run", summary=summary, out=out.getvalue(), err=err.getvalue()
    )


@pytest.fixture
def claw_run(trained_claw):
    """Copy that run to `run`. Tests that use it share the `xdist_group` of this name."""
    shutil.copytree(trained_claw.folder, "run")
    return trained_claw
