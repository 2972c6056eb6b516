"""The refinement that keeps retargeted hands in range and out of everything."""

import csv
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh

from support import close
from unilab_chord import cli, write_reference
from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.hands.sharpa import SHARPA
from unilab_chord.recordings.clips import load_reference
from unilab_chord.recordings.storage import save_reference
from unilab_chord.retargeting.solver import refine_motion
from unilab_chord.retargeting.table import add_flat_feet
from unilab_chord.scene.building import Collisions


def measured(path, table_height):
    """The motion, its joints' excess over their ranges, and each frame's depth by plain MuJoCo."""
    reference = load_reference(str(path), SHARPA.joints)
    motion, rig = reference.motion, Rig(HandModel.find(None), reference.motion.sides)
    spec, everything = rig.mjspec.copy(), {"contype": 0, "conaffinity": 255}
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], pos=[0, 0, table_height], **everything
    )
    thing = spec.worldbody.add_body(mocap=True)
    for index, hull in enumerate(reference.bodies[0].hulls):
        spec.add_mesh(name=str(index), uservert=hull.ravel())
        thing.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=str(index), **everything)
    hand, depths = HandKinematics(rig, spec.compile()), []
    for frame in range(len(motion)):
        hand.data.mocap_pos, hand.data.mocap_quat = (
            motion.object_pos[frame],
            motion.object_quat[frame],
        )
        hand.set_frame(motion, frame)
        mujoco.mj_collision(hand.model, hand.data)
        depths.append(-hand.data.contact.dist.min(initial=0))
    lower, upper = hand.model.jnt_range[hand.fingers[0]].T
    excess = np.maximum(lower - motion.finger_pos, motion.finger_pos - upper).max()
    return motion, excess, np.array(depths)


def test_robot_joints_change_only_where_they_must():
    source = load_reference("two_objects", SHARPA.joints).motion.between(0, 40)
    trimesh.creation.box([0.06, 0.08, 0.08]).export("wider.obj")  # by 6 mm on each gripped side
    angles = source.finger_pos[:, 0].copy()
    angles[:3, SHARPA.joints.index("pinky_DIP")] = -0.3
    arrays = {
        "object_pos": source.object_pos[:, 0],
        "object_quat": source.object_quat[:, 0],
        "right_wrist_pos": source.wrist_pos[:, 0],
        "right_wrist_quat": source.wrist_quat[:, 0],
        "right_finger_pos": angles,
    }
    options = {"fps": 30, "objects": "wider.obj", "mass": 0.3, "table_height": 0.5}
    _, excess, depths = measured(write_reference("plain.npz", arrays, fit=False, **options), 0.5)
    assert (excess, depths.max() > 0.005) == (pytest.approx(0.3), True)
    motion, excess, fitted = measured(write_reference("fitted.npz", arrays, **options), 0.5)
    assert excess <= 1e-9
    assert fitted.max() < 0.002
    close(motion.wrist_pos[depths == 0, 0], source.wrist_pos[depths == 0, 0], 1e-9)
    close(motion.wrist_pos[:, 0], source.wrist_pos[:, 0], 0.01)


def hovering():
    """Two straight hands, far above the objects and half a metre apart."""
    reference = load_reference("two_objects", SHARPA.joints)
    still = {name: values[[0] * 3] for name, values in reference.motion.arrays().items()}
    still["wrist_pos"][:], still["wrist_quat"][:] = [[0, 0, 1], [0, 0.5, 1]], [1, 0, 0, 0]
    still["finger_pos"][:] = 0
    return replace(reference, motion=replace(reference.motion, **still))


def with_crossed_fingers():
    reference = hovering()
    for joint, angle in {"index_MCP_AA": 0.15, "middle_MCP_AA": -0.15}.items():
        reference.motion.finger_pos[1:, 0, SHARPA.joints.index(joint)] = angle
    return reference


def overlaps(motion):
    """How deep the hands are in themselves and each other in each frame, by plain MuJoCo."""
    rig = Rig(HandModel.find(None), motion.sides, collisions=Collisions(self_collision=True))
    hands, depths = HandKinematics(rig), []
    for frame in range(len(motion)):
        hands.set_frame(motion, frame)
        mujoco.mj_collision(hands.model, hands.data)
        depths.append(-hands.data.contact.dist.min(initial=0))
    return np.array(depths)


def test_crossed_fingers_are_parted():
    reference = with_crossed_fingers()
    assert (overlaps(reference.motion) > 0.005).tolist() == [False, True, True]
    motion = refine_motion(reference, HandModel.find(None), {})
    assert overlaps(motion).max() < 0.001
    close(motion.wrist_pos, reference.motion.wrist_pos, 0.001)
    close(motion.finger_pos[:, 1], 0, 1e-9)


def test_a_hand_is_kept_out_of_the_other():
    reference = hovering()
    reference.motion.wrist_pos[:, 1] = [0.02, 0, 1]
    assert overlaps(reference.motion).min() > 0.005
    motion = refine_motion(reference, HandModel.find(None), {})
    assert overlaps(motion).max() < 0.0015
    close(motion.wrist_pos, reference.motion.wrist_pos, 0.03)


@pytest.mark.parametrize("name", ["two_objects", "open_lid"])
def test_parallel_fingers_that_overlap_do_not_cost_the_grasp(name):
    reference = load_reference(name, SHARPA.joints)
    reference = replace(reference, motion=reference.motion.resampled(0.05, 0.5))
    motion = refine_motion(reference, HandModel.find(None), {})
    assert overlaps(reference.motion).max() > 0.002 > 0.001 > overlaps(motion).max()
    close(motion.wrist_pos, reference.motion.wrist_pos, 0.003)


def test_inspect_reports_a_hand_that_is_inside_itself_if_it_will_collide(capsys):
    save_reference(with_crossed_fingers(), Path("crossed.npz"))
    cli.main(["inspect", "crossed.npz"])
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "enetration" in line)
    assert line.startswith("Self-penetration: over 3 mm in frames 1–2.")
    assert all(link in line for link in ("right_index", "right_middle"))
    cli.main(["inspect", "crossed.npz", "task.self_collision=false"])
    assert "enetration" not in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("clip", ["banana_145446", "gelatin_box_144429", "wood_block_151757"])
def test_a_noisy_human_hand_becomes_a_motion_that_the_robot_could_make(data, clip):
    rows = csv.DictReader((data / "dexycb/clips.csv").read_text().splitlines())
    row, arrays = (
        next(r for r in rows if r["clip"] == clip),
        dict(np.load(data / f"dexycb/{clip}.npz")),
    )
    keypoints = arrays["right_keypoints"] = np.random.default_rng(0).normal(
        arrays["right_keypoints"], 0.002
    )
    height, mesh = float(row["table_height"]), data / f"dexycb/meshes/{row['object']}.obj"
    options = {"fps": 30, "objects": mesh, "mass": float(row["mass"]), "table_height": height}
    motion, excess, depths = measured(write_reference("fitted.npz", arrays, **options), height)
    assert excess <= 1e-9
    assert np.mean(depths <= 0.002) >= 0.95
    assert np.abs(np.diff(motion.finger_pos, axis=0)).max() < 0.25
    assert np.linalg.norm(motion.wrist_pos[:, 0] - keypoints[:, 0], axis=1).mean() < 0.03


@pytest.mark.parametrize(("off_centre", "rolling", "footed"), [(2, 0, 1), (0, 0, 0), (2, 1, 0)])
def test_a_can_that_lay_still_gets_a_foot_only_if_it_would_roll(off_centre, rolling, footed):
    """A foot of height h is about √(2 r h) wide on each side: 5.5 mm for the lowest."""
    reference = load_reference("two_objects", SHARPA.joints)
    mesh = trimesh.creation.cylinder(radius=0.03, height=0.1, sections=128)
    can, com = mesh.vertices[:, [2, 0, 1]], np.array([0, off_centre / 1000, 0])
    body = replace(reference.bodies[0], vertices=can, faces=mesh.faces, hulls=(can,), com=com)
    motion = reference.motion
    pos, quat = motion.object_pos.copy(), motion.object_quat.copy()
    pos[:, 0], quat[:, 0] = [0, -0.13, 0.53], [1, 0, 0, 0]
    pos[:, 0, 1] += rolling * 0.002 * np.arange(len(pos))
    motion = replace(motion, object_pos=pos, object_quat=quat)
    given = replace(reference, motion=motion, bodies=(body, reference.bodies[1]))
    result, feet = add_flat_feet(given, 0.5)
    assert feet == ({0: 0.0005} if footed else {})
    (hull,) = result.bodies[0].hulls
    sole = hull[hull[:, 2] < -0.03 + 1e-6]
    close(sole[:, 2], -0.03)
    close(sole[:, 1].max(), footed * np.sqrt(0.03**2 - 0.0295**2), 1e-4)
