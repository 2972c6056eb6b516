"""`unilab_core.spatial` against scipy."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from support import close
from unilab_core import spatial

RANDOM = np.random.default_rng(0)
FIRST, SECOND = (Rotation.from_quat(RANDOM.normal(size=(20, 4))) for _ in range(2))
VECTORS = RANDOM.normal(size=(20, 3))


def wxyz(rotation):
    return torch.tensor(np.roll(rotation.as_quat(canonical=True), 1, axis=-1))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_quaternion_and_its_negative_are_the_same_rotation(sign):
    quat, vectors = sign * wxyz(FIRST), torch.tensor(VECTORS)
    close(spatial.quat_canonical(quat), wxyz(FIRST))
    close(spatial.quat_to_rotvec(quat), FIRST.as_rotvec())
    close(spatial.quat_angle(quat, wxyz(SECOND)), (FIRST.inv() * SECOND).magnitude())
    close(spatial.rotate(quat, vectors), FIRST.apply(VECTORS))
    close(spatial.rotate_inv(quat, vectors), FIRST.inv().apply(VECTORS))


def test_a_product_applies_its_second_factor_first():
    product = spatial.quat_mul(wxyz(FIRST), wxyz(SECOND))
    close(spatial.quat_canonical(product), wxyz(FIRST * SECOND))


def test_euler_angles_are_roll_pitch_and_yaw_about_fixed_axes():
    quat = spatial.quat_from_euler(torch.tensor(VECTORS))
    close(spatial.quat_canonical(quat), wxyz(Rotation.from_euler("xyz", VECTORS)))
