from pathlib import Path

import numpy as np
import pytest
import trimesh

from unilab_chord import write_reference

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


@pytest.fixture(scope="session")
def box_lift(data):
    return data / "assets/human_motion_data/synthetic"


@pytest.fixture(scope="session")
def whisk(data):
    return data / "assets/human_motion_data/video"


@pytest.fixture
def claw():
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
    return {"task.hand_model": "hand.yaml", "task.reference": "lift.npz", "env.num_envs": 2}
