"""The wrench reward and the grip, against cases worked by hand."""

import math

import numpy as np
import torch

from support import close
from unilab_chord.scene.wrenches import WrenchSupport, compare_supports, holding_forces

CPU = torch.device("cpu")


def test_the_basis_is_the_published_one():
    close(
        WrenchSupport(0, 1.0, CPU).basis[:, 0],
        [0.1346, -0.1415, 0.6858, 0.1123, -0.5736, 0.3872],
        1e-4,
    )
    second = np.random.default_rng(1).standard_normal(6)
    close(WrenchSupport(1, 1.0, CPU).basis[:, 0], second / np.linalg.norm(second))


def test_one_contact_supports_its_cone_and_the_torque_of_its_lever():
    support = WrenchSupport(0, 0.2, CPU)
    support.basis[:, :12] = torch.cat([torch.eye(6), -torch.eye(6)], 1)
    points, normals = torch.tensor([[0.1, 0, 0], [5, 5, 5]]), torch.tensor([[0, 0, 1.0], [0, 0, 0]])
    edge = 0.1 / math.sqrt(1.01)
    expected = [edge, edge, 1, 0, 0, edge / 2, edge, edge, 0, 0, 0.5, edge / 2]
    close(support(points, normals)[:12], expected)


def supports(*hands):
    """Each hand is a list of bodies, and each body its first few directions' support."""
    return torch.nn.functional.pad(torch.tensor([hands]).float(), (0, 512 - len(hands[0][0])))


def test_scores_of_a_partial_match():
    # Within the 10% band, 0.4 short of it, missing, and not asked for.
    scores = compare_supports(
        supports([[1, 1, 1, 0]], [[0] * 4]), supports([[1.05, 0.5, 0, 2]], [[0] * 4])
    )
    close(scores.support, (1 + math.exp(-0.16 / 0.1)) / 3)
    close(scores.missed, 1 / 3)
    close(scores.unintended, 0)


def test_scores_average_over_demanded_bodies_and_then_over_hands():
    demanded = supports([[1], [1], [0]], [[1], [0], [0]])
    scores = compare_supports(demanded, supports([[1], [0], [0]], [[1], [2], [0]]))
    close(scores.support, (0.5 + 1) / 2)
    close(scores.missed, 0.5 / 2)
    close(scores.unintended, 1 / 3 + (4 / 512 + 0) / 2)


def test_a_pinch_squeezes_with_the_weight_and_shares_it():
    levers, weight = np.array([[0.05, 0, 0], [-0.05, 0, 0]]), 0.3 * 9.81
    forces = holding_forces(levers, -20 * levers, 0.3, 0.1)
    close(forces, weight * np.array([[-1, 0, 0.5], [1, 0, 0.5]]), 0.002 * weight)


def test_two_props_share_the_weight_by_the_law_of_the_lever():
    levers = np.array([[0.1, 0, 0], [-0.3, 0, 0]])
    forces = holding_forces(levers, np.array([[0, 0, 1.0]] * 2), 1.0, 0.3)
    close(forces, [[0, 0, 0.75 * 9.81], [0, 0, 0.25 * 9.81]], 0.02)
