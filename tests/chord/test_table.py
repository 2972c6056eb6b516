"""The table of an import. A 10 cm cube lies at the origin, on a table 50 cm high, and is lifted."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import close
from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.builtin import body_of_boxes
from unilab_chord.retargeting.table import fit_table, make_table, supports_resting_objects
from unilab_chord.scene.reference import Motion, Reference
from unilab_core import UserError

TOP, FRAMES, FINGER = 0.5, 60, 0.008
LIFT = np.outer(np.clip(np.arange(FRAMES) - 10, 0, 10), [0, 0, 0.02]) + np.array([0, 0, 0.55])


def recording(points=(), path=LIFT, half=(0.05, 0.05, 0.05)):
    """The keypoints stay high above the table, but for one that visits the `points`."""
    keypoints = np.ones((FRAMES, 1, 21, 3))
    keypoints[: len(points), 0, 8] = np.reshape(points, (-1, 3))
    upright, none = np.tile([1.0, 0, 0, 0], (FRAMES, 1, 1)), np.zeros((FRAMES, 1, 0, 3))
    wrist = keypoints[:, :, 0].copy(), upright, np.zeros((FRAMES, 1, 4))
    objects = path[:, None], upright, np.zeros((FRAMES, 0))
    motion = Motion(30, ("left",), (), (), *wrist, *objects, none, none, none[..., 0], keypoints)
    return Reference(motion, (body_of_boxes(0.2, (np.zeros(3), np.array(half))),))


def row(x, depth, yaw=0.0):
    """Points along a line at `x`, turned about the origin."""
    points = [[x, y, TOP - depth] for y in np.linspace(-0.35, 0.35, FRAMES // 2)]
    return Rotation.from_rotvec([0, 0, yaw]).apply(points)


def corners(table):
    signs = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]])
    turn = Rotation.from_quat(table.quat, scalar_first=True)
    return (table.pos + turn.apply(signs * table.half_size))[:, :2]


def fitted(reference, hands=None):
    return fit_table(reference, TOP, hands)


def stays_up(table, x, y):
    """Whether plain MuJoCo keeps the cube on the table for a second."""
    pos, quat, size = (" ".join(map(str, v)) for v in (table.pos, table.quat, table.half_size))
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><worldbody><geom type="box" pos="{pos}" quat="{quat}" size="{size}"/>
        <body pos="{x} {y} 0.55"><freejoint/><geom type="box" size=".05 .05 .05"/></body>
        </worldbody></mujoco>"""
    )
    mujoco.mj_step(model, data := mujoco.MjData(model), 500)
    return data.qpos[2] > 0.545


@pytest.mark.parametrize("depth", [-0.045, 0.1], ids=["well above it", "far beneath it"])
def test_with_nothing_in_the_way_it_reaches_30_cm_past_the_path(depth):
    table = fitted(recording(row(0.1, depth)))
    close([*table.pos, *table.half_size, *table.quat], [0, 0, 0.49, 0.3, 0.3, 0.01, 1, 0, 0, 0])


def test_a_hand_that_lies_on_it_leaves_it_8_cm_around_the_object():
    reached = corners(fitted(recording(row(0.1, -0.005))))
    assert min(*reached.max(0), *-reached.min(0)) >= 0.05 + 0.08


def test_farther_out_it_gives_way_to_a_low_hand():
    reached = corners(fitted(recording(row(0.2, -0.035))))
    close([reached.min(0), reached.max(0)], [[-0.3, -0.3], [0.2 - FINGER, 0.3]])


def test_it_ends_a_fingers_radius_before_a_keypoint():
    reached = corners(fitted(recording(row(0.1, 0.015))))
    close([reached.min(0), reached.max(0)], [[-0.3, -0.3], [0.1 - FINGER, 0.3]])


def test_it_turns_to_lie_between_two_hands_and_stays_within_its_bounds():
    yaw = np.radians(30)
    table = fitted(recording([*row(0.1, 0.015, yaw), *row(-0.1, 0.015, yaw)]))
    close(table.quat, [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])
    close(table.half_size[0], 0.1 - FINGER)
    assert 0.27 < abs(corners(table)).max() <= 0.3


def test_an_object_overhangs_where_fingers_reach_under_it():
    table = fitted(recording([*row(0.07, 0.01), *row(-0.07, 0.01)], half=(0.15, 0.1, 0.05)))
    close(table.half_size[:2], [0.07 - FINGER, 0.3])


@pytest.mark.parametrize(("radius", "depth"), [(0.058, 0.004), (0.03, 0.01)])
def test_noise_beside_the_object_leaves_it_room_to_be_moved(radius, depth):
    around = np.linspace(0, 2 * np.pi, FRAMES)
    ring = np.stack([radius * np.cos(around), radius * np.sin(around), 0 * around + TOP - depth], 1)
    table = fitted(recording(ring))
    assert all(stays_up(table, *shift) for shift in 0.02 * np.vstack([np.eye(2), -np.eye(2)]))


def test_a_finger_that_is_surely_there_takes_the_room_but_not_the_support():
    table = fitted(recording(fingers := row(0.025, 0.02)))
    offsets = Rotation.from_quat(table.quat, scalar_first=True).inv().apply(fingers - table.pos)
    close((abs(offsets) - table.half_size)[:, :2].max(1).min(), FINGER)
    assert stays_up(table, 0, 0)


def test_it_lies_under_every_place_where_the_object_rests():
    path = LIFT.copy()
    path[30:, 0], path[45:, 2] = 0.4, 0.55
    table = fitted(recording([*row(-0.1, 0.015), *row(0.5, 0.015)], path))
    close(np.unique(corners(table)[:, 0].round(6)), [-0.1 + FINGER, 0.5 - FINGER])


def test_it_leaves_room_for_an_object_that_is_lowered_past_its_edge():
    path = LIFT.copy()
    path[25:, 0], path[30:, 2] = 0.2, np.linspace(0.75, 0.3, 30)
    table = fitted(recording(path=path))
    close(corners(table)[:, 0].max(), 0.2 - 0.05 - FINGER, 0.002)


def test_a_robots_hand_counts_by_its_surface(claw):
    """The claw's nearer finger is 3 cm from its palm and 8 mm in radius."""
    motion = recording().motion
    wrist_pos = np.tile([0.2, 0, TOP + 0.04], (FRAMES, 1, 1))
    motion = replace(motion, wrist_pos=wrist_pos, keypoints=0 * motion.keypoints)
    hands = HandKinematics(Rig(HandModel.find("hand.yaml"), ("left",)))
    table = fitted(replace(recording(), motion=motion), hands)
    close(corners(table)[:, 0].max(), 0.2 - 0.03 - 0.008 - FINGER, 0.003)


def test_a_given_table_is_taken_as_it_is():
    table = make_table([0.2, 0, 0.6, 0.1, np.pi / 2], TOP)
    close([corners(table).min(0), corners(table).max(0)], [[0.15, -0.3], [0.25, 0.3]])
    assert not supports_resting_objects(table, recording())
    assert supports_resting_objects(make_table([0.2, 0, 0.6, 0.1], TOP), recording())


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        ([0, 0, 1], "X Y LENGTH WIDTH"),
        ([0, np.nan, 1, 1], "X Y LENGTH WIDTH"),
        ([0, 0, 1, 0], "must be positive"),
        ([0, 0, 1, 1, 90], "90° is 1.5708"),
    ],
)
def test_a_mistaken_table_is_refused(numbers, message):
    with pytest.raises(UserError, match=message):
        make_table(numbers, TOP)
