"""What an import makes of masses, frictions, hinges, keypoints and frames."""

import shutil
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
import trimesh

from support import ROOT, close, refusal
from unilab_chord import cli, write_reference
from unilab_chord.control.plan import read_plan
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.builtin import BUILT_INS
from unilab_chord.recordings.storage import read_reference, save_reference
from unilab_chord.scene.building import Collisions, add_objects, add_stage, compile_standalone
from unilab_core import UserError, make

FRAMES = 12
IMPORT = ["import", "clip.npz", "made.npz", "--fps=20", "--hand-model=hand.yaml", "--no-fit"]
LINK = """<link name="{}"><inertial><mass value="0.2"/><inertia ixx="1e-4" iyy="1e-4" izz="1e-4"/>
</inertial><collision><geometry><box size=".04 .04 .04"/></geometry></collision></link>"""
JOINT = """<joint name="lid" type="revolute"><parent link="a"/><child link="b"/>{}
<origin xyz="0.05 0 0"/><axis xyz="0 0 1"/><limit lower="0" upper="2"/></joint>"""
CLAW = {"task.hand_model": "hand.yaml", "task.plan": False, "env.num_envs": 2}


def clip(objects=1, height=0.0):
    """The claw holds the first of some 4 cm cubes, which slide along y by 1 mm a frame."""
    slide = np.outer(np.arange(FRAMES), [0, 0.001, 0]) + np.array([0, 0, height])
    upright = np.tile([1.0, 0, 0, 0], (FRAMES, 1))
    return {
        "object_pos": np.stack([np.add(slide, [0.2 * i, 0, 0.02]) for i in range(objects)], 1),
        "object_quat": np.stack([upright] * objects, 1),
        "left_wrist_pos": np.add(slide, [0, 0, 0.09]),
        "left_wrist_quat": upright,
        "left_finger_pos": np.tile([0, 0.06, 0, -0.06], (FRAMES, 1)),
    }


def written(name="made.npz", arrays=None, objects="a.stl", **options):
    options |= {"fps": 20, "hand_model": "hand.yaml", "fit": False}
    return read_reference(write_reference(name, arrays or clip(), objects=objects, **options))


def hinged(dynamics, name="made.npz"):
    links = LINK.format("a") + LINK.format("b")
    Path("lid.urdf").write_text(f"<robot>{links}{JOINT.format(dynamics)}</robot>")
    return written(name, clip() | {"hinge_pos": np.zeros(FRAMES)}, "lid.urdf")


def compiled(reference, spec=None):
    spec, collisions = spec or mujoco.MjSpec(), Collisions()
    add_objects(spec, reference, collisions)
    add_stage(spec, reference.supports, collisions)
    return compile_standalone(spec)


@pytest.fixture
def files(claw, capsys):
    for name in ("a.stl", "b.stl"):
        trimesh.creation.box([0.04] * 3).export(name)
    Path("c.urdf").write_text(f"<robot>{LINK.format('c')}</robot>")
    np.savez("clip.npz", **clip(2))
    capsys.readouterr()


def flags(words):
    """Each file's name is given its --object."""
    return [f"--object={word}" if word[0] in "abc" else word for word in words.split()]


@pytest.mark.parametrize(
    ("words", "masses", "frictions", "said"),
    [
        ("a.stl --mass .3 b.stl --mass .7", [0.3, 0.7], [1, 1], "0.7 kg, friction 1 (the default"),
        ("a.stl --mass .3 --friction .5 b.stl --mass .7", [0.3, 0.7], [0.5, 1], "friction 0.5."),
        ("a.stl --mass .3 b.stl --mass .7 --friction .5", [0.3, 0.7], [1, 0.5], "friction 0.5."),
        ("a.stl b.stl --mass .3 --mass .7", [0.3, 0.7], [1, 1], "a.stl: 0.3 kg"),
        ("--mass .3 a.stl --mass .7 b.stl", [0.3, 0.7], [1, 1], "a.stl: 0.3 kg"),
        ("a.stl b.stl --mass .3 --friction 2", [0.3, 0.3], [2, 2], "each of the 2 meshes"),
        ("c.urdf --friction .4 b.stl --mass .7", [0.2, 0.7], [0.4, 1], "0.2 kg by its URDF"),
        ("c.urdf b.stl --mass .7", [0.2, 0.7], [1, 1], "not for a URDF"),
        ("c.urdf --mass 1 b.stl --mass .7", [0.2, 0.7], [1, 1], "not used for c.urdf"),
    ],
)
def test_each_object_gets_its_own_values(files, words, masses, frictions, said, capsys):
    cli.main([*IMPORT, *flags(words)])
    bodies = read_reference(Path("made.npz")).bodies
    assert ([b.mass for b in bodies], [b.friction for b in bodies]) == (masses, frictions)
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.stl b.stl", "a.stl has no mass"),
        ("a.stl --mass .3 b.stl", "b.stl has no mass"),
        ("c.urdf --mass .3 b.stl", "b.stl has no mass"),
        ("a.stl --mass .3 --mass .7 b.stl", "not clear which"),
        ("a.stl b.stl --mass 1 --mass 1 --mass 1", "not clear which"),
        ("c.urdf b.stl --mass .3 --friction .5", "for b.stl or for all"),
        ("a.stl --mass 50 b.stl --mass .05", "If that is grams, pass --mass 0.05"),
        ("a.stl b.stl --mass .00005", "lighter than air"),
        ("a.stl b.stl --mass 0", "mass must be a positive number"),
        ("a.stl b.stl --mass .1 --friction nan", "friction must be a positive number"),
        ("a.stl b.stl --mass .1 --friction 50", "at most 10"),
        ("a.stl b.stl --mass .1 --table 0 0 1 1", "needs --table-height"),
        ("a.stl b.stl --mass .1 --start 5 --end 12", "frames 0 to 11"),
        ("a.stl b.stl --mass .1 --start 5 --end 5", "in order"),
    ],
)
def test_a_missing_or_unclear_value_is_refused(files, words, message, capsys):
    assert message in refusal(cli.main, capsys, *IMPORT, *flags(words))
    assert not Path("made.npz").exists()


def test_a_list_has_a_place_for_each_object(files, capsys):
    Path("raw").mkdir()
    for name in ("a.stl", "c.urdf"):
        shutil.copy(name, "raw")
    rows = {"each": "c|a,|0.7,0.4|", "all": "a|a,0.3,0.5", "many": "a|a,1|1|1,", "none": "a|a,,"}
    for name in rows:
        shutil.copy("clip.npz", f"raw/{name}.npz")
    lines = [f"{name},{cells}" for name, cells in rows.items()]
    Path("raw/clips.csv").write_text("\n".join(["clip,object,mass,friction", *lines]))
    said = refusal(cli.main, capsys, "import", "raw", "out", *IMPORT[3:])
    assert "many: failed. mass has 3 value(s) for 2 object(s)" in said
    assert "a.stl has no mass" in said
    for name, values in {"each": [(0.2, 0.4), (0.7, 1)], "all": [(0.3, 0.5)] * 2}.items():
        assert [
            (b.mass, b.friction) for b in read_reference(Path(f"out/{name}.npz")).bodies
        ] == values


@pytest.mark.parametrize("friction", [0.3, 1.0, 1.5])
@pytest.mark.parametrize("table", [None, 0.3])
def test_every_contact_of_an_object_has_its_friction(files, friction, table):
    arrays = clip(height=(table or 0) - 0.001)
    reference = written(arrays=arrays, mass=0.1, friction=friction, table_height=table)
    model = compiled(reference, Rig(HandModel.find("hand.yaml"), ("left",)).mjspec.copy())
    data, cube = mujoco.MjData(model), model.body("body_0").id
    data.qpos[:3] = arrays["left_wrist_pos"][0] + [0.005, 0, 0]
    mujoco.mj_forward(model, data)
    bodies = model.geom_bodyid[data.contact.geom]
    of_cube = (bodies == cube).any(1)
    assert set(bodies[of_cube].ravel()) > {0, cube}  # the stage, and a finger
    close(data.contact.friction[of_cube, :2], friction)
    assert model.geom_priority.any() == (friction != 1)


def slid(env):
    """How far the objects go once they are pushed off at 1 m/s, well away from the hand."""
    root = env.scene["objects"].root
    start = torch.tensor([[1.0, 0, 0.02]] * 2)
    root.write_pose_w(start, torch.tensor([[1.0, 0, 0, 0]] * 2))
    root.write_vel_w(torch.tensor([[1.0, 0, 0]] * 2), torch.zeros(2, 3))
    env.scene.step(60)
    return root.pos_w[:, 0] - 1


def test_each_clip_slides_as_far_as_its_own_friction_allows(files):
    """That is v² / (2 μ g). The clips differ in nothing else."""
    for friction in (0.2, 0.4):
        written(f"clips/{friction}.npz", mass=0.1, friction=friction)
    env = make("chord_bimanual", CLAW | {"task.references": "clips"})
    env.scene["objects"].variants.choose(torch.tensor([0, 1]))
    close(slid(env), [0.255, 0.127], 0.015)


@pytest.mark.slow
@pytest.mark.newton
def test_an_object_slides_as_far_on_newton(files):
    written(mass=0.1, friction=0.2)
    env = make("chord_bimanual", CLAW | {"task.reference": "made.npz", "env.backend": "newton"})
    close(slid(env), 0.255, 0.015)


@pytest.mark.parametrize(
    ("dynamics", "friction", "damping", "said"),
    [
        ('<dynamics friction="0.02" damping="0.3"/>', 0.02, 0.3, "0.02 N·m, damping 0.3 N·m·s/rad"),
        ('<dynamics damping="0.3"/>', 0, 0.3, "armature 0.01 kg·m²"),
        ("", 0.1, 0, "no <dynamics>, so it gets the default friction of 0.1 N·m"),
    ],
)
def test_a_hinge_has_its_urdfs_dynamics(files, dynamics, friction, damping, said, capsys):
    joint = compiled(hinged(dynamics)).joint("hinge")
    close([joint.frictionloss, joint.damping, joint.armature], [[friction], [damping], [0.01]])
    assert said in capsys.readouterr().err
    cli.main(["inspect", "made.npz", "--hand-model=hand.yaml"])
    assert f"friction {friction} N·m, damping {damping} N·m·s/rad" in capsys.readouterr().out


def test_hinges_that_cannot_be_simulated_are_refused(files):
    with pytest.raises(UserError, match=r"lid\.urdf.* must not be negative"):
        hinged('<dynamics friction="-1"/>')
    hinged("", "clips/stiff.npz")
    hinged('<dynamics friction="0.02"/>', "clips/loose.npz")
    with pytest.raises(UserError, match=r"loose and stiff differ in their friction, 0.02 and 0.1"):
        make("chord_bimanual", CLAW | {"task.references": "clips"})


def test_a_given_table_is_stored_and_shown(files, capsys):
    np.savez("clip.npz", **clip(height=0.3))
    table = ["--table", "-0.5", "0", "0.4", "0.2", "0.5", "--table-height", "0.3"]
    cli.main([*IMPORT, *flags("a.stl --mass .1 --friction .6"), *table])
    shape = "0.400 × 0.200 m, yaw 0.500 rad, centred at (-0.500, 0.000), top at 0.3 m"
    said = capsys.readouterr().err
    assert f"Table: {shape} (as given)" in said
    assert "beyond the edge of --table" in said
    cli.main(["inspect", "made.npz", "--hand-model=hand.yaml"])
    shown = capsys.readouterr().out
    assert all(words in shown for words in (shape, "friction 0.6", "Keypoints: none"))


def test_a_recording_is_cut_before_it_is_checked_and_keeps_its_frame_numbers(files, capsys):
    arrays = clip()
    arrays["object_quat"][[0, 11]], arrays["left_wrist_pos"][6] = 0, np.nan
    motion = written(arrays=arrays, mass=0.1, start=3, end=9).motion
    close(motion.object_pos[:, 0, 1], 0.001 * np.arange(3, 10))
    said = capsys.readouterr().err
    assert "left_wrist_pos is lost in frame 6:" in said
    assert "Frame 3 of the recording is frame 0 of the reference." in said
    with pytest.raises(UserError, match="not of unit length at frame 11"):
        written(arrays=arrays, mass=0.1, start=3)


def test_keypoints_follow_their_hand_through_cuts_and_resampling():
    motion = BUILT_INS["two_objects"]().motion
    assert (motion.keypoints.shape, list(motion.has_keypoints)) == ((91, 2, 21, 3), [False] * 2)
    assert motion.between(3, 9).keypoints.shape == (7, 2, 21, 3)
    keypoints, touched = np.zeros((91, 2, 21, 3)), motion.contact_body.copy()
    keypoints[:, 1], touched[:, 0] = np.arange(91)[:, None, None], -1
    motion = replace(motion, keypoints=keypoints, contact_body=touched)
    assert list(motion.has_keypoints) == [False, True]
    played = motion.without_idle_hand().between(10, 16).resampled(0.05, 1)
    assert played.keypoints.shape == (5, 1, 21, 3)
    close(played.keypoints[:, 0, 4, 2], [10, 11.5, 13, 14.5, 16])


def test_files_from_before_keypoints_and_frictions_are_read():
    stored = ROOT / "tests/stored/version_2/task_files"
    reference = read_reference(stored / "reference.npz")
    assert [body.friction for body in reference.bodies] == [1]
    for motion in (reference.motion, read_plan(stored / "plan.npz").motion):
        assert motion.keypoints.shape == (len(motion), 2, 21, 3)
        assert not motion.has_keypoints.any()


def test_a_hinge_of_version_1_keeps_the_friction_that_it_was_simulated_with():
    save_reference(BUILT_INS["open_lid"](), path := Path("lid.npz"))
    with np.load(path) as stored:
        old = {k: v for k, v in stored.items() if not k.endswith(("friction", "damping", "points"))}
    assert old["version"] == 2
    np.savez(path, **old | {"version": 1})
    before, reference = path.read_bytes(), read_reference(path)
    assert (reference.hinge.friction, reference.hinge.damping) == (0.1, 0)
    assert [body.friction for body in reference.bodies] == [1, 1]
    assert path.read_bytes() == before
    np.savez(path, **old)
    with pytest.raises(UserError, match="body0/friction is missing"):
        read_reference(path)
